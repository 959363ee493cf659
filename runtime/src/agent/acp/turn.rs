//! One prompt's updates, and what its response makes of them.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;

use super::Dialect;
use super::tools::Tools;
use crate::agent::json::Lenient;
use crate::agent::streamed::Streamed;
use crate::agent::{Output, errors};
use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, Outcome, TokenUsage};

/// An agent that cannot be told to retry less is stopped when this many attempts have failed.
const ATTEMPTS_MAX: u32 = 3;

/// A line that carries text. Nearly all lines do, so it is read without building a `Value`.
#[derive(Deserialize)]
pub(super) struct ChunkLine<'a> {
    #[serde(borrow)]
    pub params: ChunkParams<'a>,
}

#[derive(Deserialize)]
pub(super) struct ChunkParams<'a> {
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
    /// Why the turn is to be given up.
    pub given_up: Option<Failure>,
    /// The agent has said or done something, so the conversation has a history to keep.
    pub has_output: bool,
    /// The message that the latest text belongs to.
    message_id: Option<String>,
    has_text: bool,
    /// The model has said nothing since a tool failed.
    after_failed_tool: bool,
    /// Whether tokens were counted after the latest output. Absent until any were.
    counted: Option<bool>,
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
        self.counted = self.counted.map(|_| false);
    }

    fn thought(&mut self, dialect: &dyn Dialect, text: &str, marks_retry: bool, out: &mut Vec<Output>) {
        if marks_retry {
            self.streamed.withdraw(out);
        } else if let Some(retry) = dialect.retry(text) {
            let failure = errors::reported(retry.cause, None);
            if retry.attempt < ATTEMPTS_MAX {
                out.push(Output::notice(format!("retrying after: {failure}")));
            } else {
                self.given_up = Some(failure);
            }
        } else {
            self.streamed.thinking_piece(text, out);
        }
    }

    pub fn update(&mut self, dialect: &dyn Dialect, update: &Value, out: &mut Vec<Output>) {
        match update["sessionUpdate"].text() {
            "tool_call" | "tool_call_update" => {
                self.has_output = true;
                self.counted = self.counted.map(|_| false);
                for event in self.tools.update(dialect, update) {
                    self.message_id = None;
                    self.after_failed_tool = matches!(event, Body::ToolResult { failed: true, .. });
                    self.streamed.tool(event, out);
                }
            }
            "usage_update" => self.counted = Some(true),
            _ => {}
        }
    }

    /// `result` is that of `session/prompt`.
    pub fn outcome(&mut self, dialect: &dyn Dialect, result: &Value) -> Outcome {
        let failed = |why: &str| Err(Failure::new(ErrorKind::Agent, why));
        let usage = &result["usage"];
        let output_tokens = usage["outputTokens"].count() + usage["thoughtTokens"].count();
        let tokens = TokenUsage::counted(usage["inputTokens"].count(), output_tokens);
        let has_tokens = tokens.input_tokens + tokens.output_tokens > 0;
        let cut_short = self.counted == Some(false) || usage.is_object() && !has_tokens;
        let finish = match result["stopReason"].text() {
            "end_turn" if cut_short && dialect.counts_whole_answers() => {
                return failed("the model's answer broke off before its end");
            }
            "end_turn" if self.after_failed_tool && dialect.gives_up_unmarked() => {
                return failed("the agent gave up after its tools failed");
            }
            "end_turn" => Finish::Stop,
            "max_tokens" if self.has_text => Finish::Length,
            "max_tokens" => return failed("the conversation no longer fits the model's context"),
            "max_turn_requests" => {
                return failed("the agent gave up: it was in a loop, or reached its limit of steps");
            }
            "refusal" => return failed("the agent refused the prompt"),
            "cancelled" if self.cancelling => {
                return Err(self.given_up.take().unwrap_or_else(Failure::cancelled));
            }
            other => return failed(&format!("the agent ended the turn with the reason `{other}`")),
        };
        Ok(Completion { text: None, finish, usage: has_tokens.then_some(tokens) })
    }

    /// Where the streamed answer cannot be trusted: what collects it again from the stored turn.
    pub fn read_back(&mut self, dialect: &dyn Dialect, completion: &Completion) -> Option<ReadBack> {
        let message_id = self.message_id.take().filter(|_| dialect.restarts_unmarked())?;
        Some(ReadBack { message_id, completion: completion.clone() })
    }
}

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
