//! One prompt's updates, and what its response makes of them.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::dialect::Dialect;
use super::tools::Tools;
use super::usage;
use crate::agent::errors;
use crate::agent::json::Lenient;
use crate::agent::protocol::Output;
use crate::agent::streamed::Streamed;
use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, Outcome};

/// An agent that cannot be told to retry less is stopped when this many attempts have failed.
const ATTEMPTS_MAX: u32 = 3;

/// A line that carries text. Nearly all lines do, so it is read without building a `Value`.
#[derive(Deserialize)]
pub(super) struct ChunkLine<'a> {
    #[serde(borrow)]
    pub params: ChunkParams<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ChunkParams<'a> {
    #[serde(borrow, default)]
    pub session_id: Cow<'a, str>,
    #[serde(borrow)]
    pub update: Chunk<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Chunk<'a> {
    #[serde(rename = "sessionUpdate")]
    kind: ChunkKind,
    #[serde(borrow)]
    content: Content<'a>,
    message_id: Option<&'a str>,
    #[serde(default, rename = "_meta")]
    meta: Value,
}

#[derive(Deserialize, PartialEq)]
enum ChunkKind {
    #[serde(rename = "agent_message_chunk")]
    Message,
    #[serde(rename = "agent_thought_chunk")]
    Thought,
}

#[derive(Deserialize)]
struct Content<'a> {
    #[serde(borrow)]
    text: Cow<'a, str>,
}

#[derive(Default)]
pub(super) struct Turn {
    pub tools: Tools,
    pub streamed: Streamed,
    /// A cancel has been sent.
    pub cancelling: bool,
    /// Why iop cancels the turn by itself.
    pub abort_cause: Option<Failure>,
    /// The agent has said or done something, so the conversation has a history to keep.
    pub has_output: bool,
    /// The message that the latest text belongs to.
    message_id: Option<String>,
    has_text: bool,
    /// The model has said nothing since a tool failed.
    after_failed_tool: bool,
    /// The agent has sent a `usage_update`.
    reports_usage: bool,
    /// There has been output since the latest `usage_update`.
    has_uncounted_output: bool,
}

impl Turn {
    pub fn chunk(&mut self, dialect: &dyn Dialect, chunk: &Chunk, out: &mut Vec<Output>) {
        let text = &*chunk.content.text;
        if chunk.kind == ChunkKind::Thought {
            return self.thought(dialect, text, chunk.meta["retry"] == true, out);
        }
        if chunk.message_id != self.message_id.as_deref() {
            self.message_id = chunk.message_id.map(str::to_owned);
            if dialect.restarts_unmarked() {
                self.streamed.withdraw(out);
            }
        }
        if chunk.meta["reset"] == true {
            self.streamed.withdraw(out);
        }
        self.streamed.piece(text, out);
        (self.has_output, self.has_text, self.after_failed_tool) = (true, true, false);
        self.has_uncounted_output = true;
    }

    fn thought(&mut self, dialect: &dyn Dialect, text: &str, marks_retry: bool, out: &mut Vec<Output>) {
        if marks_retry {
            self.streamed.withdraw(out);
        } else if let Some(retry) = dialect.retry(text) {
            let failure = errors::reported(retry.cause, None);
            if retry.attempt < ATTEMPTS_MAX {
                out.push(Output::notice(format!("retrying after: {failure}")));
            } else {
                self.abort_cause = Some(failure);
            }
        } else {
            self.streamed.thinking_piece(text, out);
        }
    }

    pub fn update(&mut self, dialect: &dyn Dialect, update: &Value, out: &mut Vec<Output>) {
        match update["sessionUpdate"].text() {
            "tool_call" | "tool_call_update" => {
                self.has_output = true;
                self.has_uncounted_output = true;
                for event in self.tools.update(dialect, update) {
                    self.message_id = None;
                    self.after_failed_tool = matches!(event, Body::ToolResult { failed: true, .. });
                    self.streamed.tool(event, out);
                }
            }
            "usage_update" => (self.reports_usage, self.has_uncounted_output) = (true, false),
            _ => {}
        }
    }

    /// `result` is that of `session/prompt`.
    pub fn outcome(&mut self, dialect: &dyn Dialect, result: &Value) -> Outcome {
        let failed = |why: &str| Err(Failure::new(ErrorKind::Agent, why));
        let tokens = usage::tokens(&result["usage"]);
        let cut_short = (self.reports_usage && self.has_uncounted_output)
            || (result["usage"].is_object() && tokens.is_none());
        let finish = match result["stopReason"].text() {
            "end_turn" if cut_short && dialect.counts_whole_answers() => {
                return failed("the model's answer broke off before its end");
            }
            "end_turn" if self.after_failed_tool && dialect.gives_up_unmarked() => {
                return failed("the agent gave up after its tools failed");
            }
            "end_turn" => Finish::Stop,
            "max_tokens" if self.has_text && !dialect.max_tokens_means_overflow() => Finish::Length,
            "max_tokens" => {
                return Err(Failure::context_overflow("the conversation does not fit the model's context"));
            }
            "max_turn_requests" => {
                return failed("the agent gave up: it was in a loop, or reached its limit of steps");
            }
            "refusal" => return failed("the agent refused the prompt"),
            "cancelled" if self.cancelling => {
                return Err(self.abort_cause.take().unwrap_or_else(Failure::cancelled));
            }
            other => return failed(&format!("the agent ended the turn with the reason `{other}`")),
        };
        Ok(Completion { text: None, finish, usage: tokens })
    }

    /// Present where the streamed answer cannot be trusted, and must be read from the agent's history.
    pub fn read_back(&mut self, dialect: &dyn Dialect, completion: &Completion) -> Option<ReadBack> {
        if !dialect.restarts_unmarked() {
            return None;
        }
        Some(ReadBack { message_id: self.message_id.take()?, completion: completion.clone() })
    }
}

/// Collects one message's text while the agent replays its session.
pub(super) struct ReadBack {
    message_id: String,
    pub completion: Completion,
}

impl ReadBack {
    pub fn chunk(&mut self, chunk: &Chunk) {
        if chunk.kind == ChunkKind::Message && chunk.message_id == Some(&self.message_id) {
            self.completion.text.get_or_insert_default().push_str(&chunk.content.text);
        }
    }
}
