//! One turn on Codex's app-server: its notifications, and the calls of the caller's functions.

use jiff::Timestamp;
use serde_json::Value;

use super::items::Items;
use crate::agent::json::{self, Lenient};
use crate::agent::{Output, errors};
use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, Outcome, TokenUsage};

#[derive(Default)]
pub(super) struct Turn {
    /// Known once the turn has started.
    pub id: Option<String>,
    pub interrupted: bool,
    pub items: Items,
    /// What the thread's total has grown by.
    pub usage: Option<TokenUsage>,
    /// When the window that is spent resets.
    pub resets_at: Option<Timestamp>,
    /// The latest error after which there was no retry.
    pub cause: Option<Failure>,
    /// Calls of the caller's functions, held until the model's response is whole.
    calls: Vec<Body>,
    /// Counted by response, since the thread's total grows only once the calls are answered.
    responses_usage: Option<TokenUsage>,
}

impl Turn {
    pub fn notification(
        &mut self,
        method: &str,
        params: &Value,
        functions: &[String],
        out: &mut Vec<Output>,
    ) {
        let item = &params["item"];
        match method {
            "item/agentMessage/delta" => self.items.delta(params["delta"].text(), out),
            "item/reasoning/summaryTextDelta" | "item/reasoning/textDelta" => {
                self.items.streamed.thinking_piece(params["delta"].text(), out);
            }
            "item/started" => self.items.started(item, out),
            "item/completed" => self.items.completed(item, out),
            "error" if params["willRetry"] == true => {
                self.items.streamed.withdraw(out);
                out.push(Output::notice(message(&params["error"])));
            }
            "error" => self.cause = Some(self.failure(&params["error"])),
            // Codex asks for one call at a time, so parallel ones show only in the raw response.
            "rawResponseItem/completed"
                if item["type"] == "function_call" && functions.iter().any(|name| item["name"] == **name) =>
            {
                self.hold_call(&item["call_id"], &item["name"], json::parse(item["arguments"].text()));
            }
            "rawResponse/completed" => {
                if params["usage"].is_object() {
                    add(&mut self.responses_usage, tokens(&params["usage"]));
                }
                self.hand_over_calls(out);
            }
            "turn/completed" => out.push(Output::End(self.outcome(&params["turn"]))),
            _ => {}
        }
    }

    /// The request is never answered, so that the model does not go on without the caller's result.
    pub fn function_called(&mut self, params: &Value, out: &mut Vec<Output>) {
        // With calls held already, the end of their response is still to come.
        if self.calls.is_empty() {
            self.hold_call(&params["callId"], &params["tool"], params["arguments"].clone());
            self.hand_over_calls(out);
        }
    }

    fn hold_call(&mut self, id: &Value, name: &Value, input: Value) {
        let input = if input.is_null() { Value::Object(Default::default()) } else { input };
        self.calls.push(Body::ToolCall {
            provider_state: None,
            id: id.text().to_owned(),
            name: name.text().to_owned(),
            input,
            caller: true,
        });
    }

    fn hand_over_calls(&mut self, out: &mut Vec<Output>) {
        if !self.calls.is_empty() {
            out.extend(self.calls.drain(..).map(Output::Event));
            let usage = self.responses_usage.or(self.usage);
            out.push(Output::End(Ok(Completion { text: None, finish: Finish::ToolCalls, usage })));
        }
    }

    fn outcome(&mut self, turn: &Value) -> Outcome {
        match turn["status"].text() {
            "completed" => Ok(Completion { usage: self.usage, ..Completion::default() }),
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
            code if code == "usageLimitExceeded" || code.ends_with("SpendLimitExceeded") => ErrorKind::Quota,
            "rateLimitExceeded" => ErrorKind::RateLimited,
            "unauthorized" => ErrorKind::Auth,
            "serverOverloaded" | "internalServerError" => ErrorKind::Overloaded,
            _ => failure.kind,
        };
        failure.resets_at = self.resets_at.filter(|_| failure.kind == ErrorKind::Quota);
        failure
    }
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
