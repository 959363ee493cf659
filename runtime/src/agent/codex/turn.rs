//! One turn on Codex's app-server: its notifications, and the calls of the caller's functions.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::functions::FunctionNames;
use super::items::Items;
use crate::agent::calls::{HeldCalls, reply_not_whole};
use crate::agent::errors;
use crate::agent::json::{self, Lenient};
use crate::agent::protocol::Output;
use crate::domain::{Completion, ErrorKind, Failure, Outcome, TokenUsage};

/// How long a call's response may go on before iop asks whether its stream has failed.
const CALL_STALL_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Turn {
    /// Known once the turn has started.
    pub id: Option<String>,
    /// iop has asked Codex to stop the turn.
    pub interrupted: bool,
    /// Why iop stops the turn, unless for a cancel. It is reported when nothing acts any more.
    pub aborted: Option<Failure>,
    pub items: Items,
    /// What the thread's total has grown by.
    pub usage: Option<TokenUsage>,
    /// When the window that is spent resets.
    pub resets_at: Option<Timestamp>,
    /// The latest error after which there was no retry.
    pub cause: Option<Failure>,
    functions: FunctionNames,
    may_compact: bool,
    calls: HeldCalls,
    /// The ids of Codex's requests for the results of the held calls.
    result_requests: Vec<Value>,
    has_stalled: bool,
    /// Counted by response, since the thread's total grows only once the calls are answered.
    responses_usage: Option<TokenUsage>,
}

impl Turn {
    pub fn new(functions: FunctionNames, may_compact: bool) -> Self {
        Self { functions, may_compact, ..Self::default() }
    }

    /// Gives the outcome if this notification says that the turn has ended.
    pub fn notification(&mut self, method: &str, params: &Value, out: &mut Vec<Output>) -> Option<Outcome> {
        let item = &params["item"];
        match method {
            "turn/completed" => return Some(self.outcome(&params["turn"], out)),
            _ if self.aborted.is_some() => {}
            "item/agentMessage/delta" => self.items.delta(params["delta"].text(), out),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                self.items.streamed.thinking_piece(params["delta"].text(), out);
            }
            "item/started" if item["type"] == "contextCompaction" && !self.may_compact => {
                let message = "the messages are more than Codex sends to this model; shorten them";
                self.aborted = Some(Failure::context_overflow(message));
            }
            "item/started" => self.items.started(item, out),
            "item/completed" => self.items.completed(item, out),
            "hook/completed" => self.aborted = hook_refusal(&params["run"]),
            // A retry would go on from the calls, as if they had failed.
            "error" if !self.calls.is_empty() => {
                self.aborted = Some(reply_not_whole(self.failure(&params["error"])));
            }
            "error" if params["willRetry"] == true => {
                self.items.streamed.withdraw(out);
                out.push(Output::notice(message(&params["error"])));
            }
            "error" => self.cause = Some(self.failure(&params["error"])),
            // Codex asks for one call at a time, so parallel ones show only in the raw response.
            "rawResponseItem/completed" if item["type"] == "function_call" => {
                let input = match item["arguments"].text().trim() {
                    "" => json!({}),
                    arguments => json::parse(arguments),
                };
                // In any other namespace it is a tool of Codex's, such as `clock.sleep`.
                if matches!(item["namespace"].text(), "" | "functions") {
                    self.hold_call(&item["call_id"], &item["name"], input);
                }
            }
            "rawResponse/completed" => {
                if params["usage"].is_object() {
                    add(&mut self.responses_usage, tokens(&params["usage"]));
                }
                self.hand_over_calls(out);
            }
            _ => {}
        }
        None
    }

    /// Codex asks for a call's result. It is left waiting, so that the model does not go on without
    /// the caller's.
    pub fn function_called(&mut self, request_id: &Value, params: &Value, out: &mut Vec<Output>) {
        if self.calls.is_empty() {
            // No raw events have come, so there is no end of the response to wait for.
            let input = if params["arguments"].is_null() { json!({}) } else { params["arguments"].clone() };
            self.hold_call(&params["callId"], &params["tool"], input);
            return self.hand_over_calls(out);
        }
        self.result_requests.push(request_id.clone());
        if self.has_stalled {
            self.stalled(out);
        }
    }

    pub fn stall_timeout(&self) -> Option<Duration> {
        (!self.result_requests.is_empty()).then_some(CALL_STALL_TIMEOUT)
    }

    /// Codex reports a failed stream only once its calls have their results, so they get a stand-in.
    /// A response that is merely slow still ends in the hand-over, and the process is then ended.
    pub fn stalled(&mut self, out: &mut Vec<Output>) {
        self.has_stalled = true;
        let content = json!([{"type": "inputText", "text": "The call has not been run. Stop here."}]);
        let result = json!({"contentItems": content, "success": false});
        out.extend(
            self.result_requests.drain(..).map(|id| Output::write(json!({"id": id, "result": result}))),
        );
    }

    fn hold_call(&mut self, id: &Value, tool: &Value, input: Value) {
        if let Some(name) = self.functions.function_name(tool.text())
            && let Err(failure) = self.calls.hold(id.text(), name, input)
        {
            self.aborted.get_or_insert(failure);
        }
    }

    fn hand_over_calls(&mut self, out: &mut Vec<Output>) {
        if self.aborted.is_none() && !self.calls.is_empty() {
            self.items.append_questions(out);
            self.calls.hand_over(self.responses_usage.or(self.usage), out);
        }
    }

    fn outcome(&mut self, turn: &Value, out: &mut Vec<Output>) -> Outcome {
        if let Some(failure) = self.aborted.take() {
            return Err(failure);
        }
        match turn["status"].text() {
            "completed" => {
                self.items.append_questions(out);
                Ok(Completion { usage: self.usage, ..Completion::default() })
            }
            "interrupted" if self.interrupted => Err(Failure::cancelled()),
            _ if turn["error"].is_object() => Err(self.failure(&turn["error"])),
            status => Err(self.cause.take().unwrap_or_else(|| {
                Failure::new(ErrorKind::Agent, format!("Codex ended the turn with the status `{status}`"))
            })),
        }
    }

    fn failure(&self, error: &Value) -> Failure {
        let info = &error["codexErrorInfo"];
        let status = info.as_object().and_then(|info| info.values().next()?["httpStatusCode"].http_status());
        let mut failure = errors::reported(&message(error), status);
        failure.kind = match info.text() {
            "contextWindowExceeded" => return Failure::context_overflow(failure.message),
            code if code == "usageLimitExceeded" || code.ends_with("SpendLimitExceeded") => ErrorKind::Quota,
            "rateLimitExceeded" => ErrorKind::RateLimited,
            "unauthorized" => ErrorKind::Auth,
            "serverOverloaded" | "internalServerError" => ErrorKind::Overloaded,
            _ => failure.kind,
        };
        if failure.kind == ErrorKind::Quota {
            failure.resets_at = self.resets_at;
        }
        failure
    }
}

/// Codex calls a turn `completed` whose prompt a hook has kept from the model.
fn hook_refusal(run: &Value) -> Option<Failure> {
    let guards_prompt =
        matches!(run["eventName"].text(), "sessionStart" | "userPromptSubmit" | "preModelRequest");
    let refuses = matches!(run["status"].text(), "blocked" | "stopped");
    (guards_prompt && refuses).then(|| errors::refused_by_hook(&run["entries"].rendered()))
}

fn message(error: &Value) -> String {
    match error["additionalDetails"].as_str() {
        Some(details) => format!("{} ({details})", error["message"].text()),
        None => error["message"].text().to_owned(),
    }
}

pub(super) fn tokens(usage: &Value) -> TokenUsage {
    // Not `count`: the total of a long thread passes its bound.
    let number = |key: &str| usage[key].as_u64().unwrap_or_default();
    TokenUsage::counted(number("inputTokens"), number("outputTokens"))
}

pub(super) fn add(sum: &mut Option<TokenUsage>, more: TokenUsage) {
    let sum = sum.get_or_insert_default();
    sum.input_tokens = sum.input_tokens.saturating_add(more.input_tokens);
    sum.output_tokens = sum.output_tokens.saturating_add(more.output_tokens);
}
