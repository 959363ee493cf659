//! Where ACP agents differ. The defaults are a plain agent's.

use serde_json::{Value, json};

use crate::Request;
use crate::conversation::Conversation;
use crate::model::{Call, Failure, INPUT_TOKENS, OUTPUT_TOKENS, Verdict};
use crate::process::Process;
use crate::rpc::error;

/// What an agent does when the model's stream breaks after some text.
#[derive(PartialEq)]
pub enum OnBroken {
    /// It never shows the lost text.
    Hide,
    /// It starts over, and marks the first new chunk with `_meta.reset`.
    Reset,
    /// It starts over, unmarked.
    Repeat,
    Fail(&'static str),
}

pub trait Dialect: Send + Sync {
    /// Its name and version.
    const INFO: (&str, &str);
    /// The ids of the options to allow once, to allow always and to reject.
    const OPTIONS: [&str; 3] = ["allow", "always", "reject"];
    const ON_BROKEN: OnBroken = OnBroken::Hide;
    /// Whether a chunk names its message.
    const MESSAGE_IDS: bool = false;
    /// Whether a call is announced bare, and gets its input in an update.
    const INPUT_COMES_LATE: bool = false;
    /// Whether a cancel waits for the answer to an open permission request.
    const CANCEL_WAITS: bool = true;
    /// Whether cached tokens are left out of `inputTokens`.
    const COUNTS_CACHED_APART: bool = false;

    fn request(&self, process: &Process, conversation: &Conversation) -> Request;

    fn verdict(&self, process: &Process, call: &Call) -> Verdict;

    /// Why a session cannot be opened.
    fn refusal(&self, _process: &Process) -> Option<Value> {
        None
    }

    /// What the reply to `session/new` or `session/load` has besides an id.
    fn session_fields(&self, _process: &Process) -> Value {
        json!({})
    }

    /// Takes a session's `mode`, `model` or other option. False if there is no such option.
    fn set_option(&mut self, _name: &str, _value: &Value) -> bool {
        false
    }

    /// Whether the prompt is one of the agent's own commands, and never reaches the model.
    fn is_command(&self, _prompt: &str) -> bool {
        false
    }

    /// Whether a rejection ends the turn, with no text.
    fn stops_when_rejected(&self) -> bool {
        false
    }

    fn call_id(&self, process: &Process, _call: &Call) -> String {
        process.id("call_")
    }

    /// A tool call's title, input and locations.
    fn call_fields(&self, process: &Process, call: &Call) -> Value {
        match call {
            Call::Edit(path) => {
                let path = process.cwd.join(path);
                json!({"title": path, "rawInput": {"filePath": path}, "locations": [{"path": path}]})
            }
            _ => json!({"title": call.subject(), "rawInput": {"command": call.subject()}, "locations": []}),
        }
    }

    fn output_fields(&self, _call: &Call, output: &str) -> Value {
        json!({"content": [{"type": "content", "content": {"type": "text", "text": output}}]})
    }

    fn error(&self, failure: Failure) -> Value {
        error(-32603, format!("Internal error: {}", failure.message()))
    }

    /// The model requests that a turn's `usage` counts, if it has one.
    fn counted(&self, _requests: u64) -> Option<u64> {
        None
    }
}

pub fn usage<D: Dialect>(requests: u64, is_cached: bool) -> Value {
    let (input, output) = (requests * INPUT_TOKENS, requests * OUTPUT_TOKENS);
    let mut usage = json!({"inputTokens": input, "outputTokens": output, "totalTokens": input + output});
    if is_cached {
        usage["cachedReadTokens"] = json!(input - 1);
        if D::COUNTS_CACHED_APART {
            usage["inputTokens"] = json!(1);
        }
    }
    usage
}

/// Asks before every tool call.
pub struct Plain;

impl Dialect for Plain {
    const INFO: (&str, &str) = ("fake-acp", "1.0.0");

    fn request(&self, _: &Process, conversation: &Conversation) -> Request {
        Request { tools: vec!["shell".into(), "edit".into()], ..conversation.request() }
    }

    fn verdict(&self, _: &Process, _: &Call) -> Verdict {
        Verdict::Ask
    }
}
