//! Claude Code's `stream-json` output, which is the same one-shot and warm.

use jiff::Timestamp;
use serde_json::Value;

use super::{FUNCTION_PREFIX, windows};
use crate::agent::json::{self, Lenient};
use crate::agent::streamed::{Streamed, tool_call};
use crate::agent::{Emitter, Output, errors};
use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, Outcome, TokenUsage};

/// One turn.
#[derive(Default)]
pub(super) struct Turn {
    /// The names of the caller's functions.
    functions: Vec<String>,
    /// iop has asked for the turn to stop.
    pub interrupted: bool,
    streamed: Streamed,
    /// Where in its message the latest text is.
    text_block: u64,
    /// A message has started and not stopped, so it may hold more calls.
    in_message: bool,
    /// Calls of the caller's functions, held until their message is whole.
    calls: Vec<Body>,
    /// Counted from the stream, for a turn that ends at a call and so has no `result`.
    usage: Option<TokenUsage>,
    /// The CLI's own stand-in for an answer after an API error: its text and its `error`.
    api_error: Option<(String, String)>,
    /// When the window that refused a request resets.
    resets_at: Option<Timestamp>,
}

impl Emitter for Turn {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        self.read(&json::parse(line), out);
    }

    fn finish(&mut self, _exited_well: bool) -> Option<Outcome> {
        self.api_error.is_some().then(|| Err(self.failure(&Value::Null)))
    }
}

impl Turn {
    pub fn new(functions: Vec<String>) -> Self {
        Self { functions, ..Self::default() }
    }

    pub fn read(&mut self, line: &Value, out: &mut Vec<Output>) {
        let from_subagent = line["parent_tool_use_id"].is_string();
        match line["type"].text() {
            "system" => self.system(line, out),
            "stream_event" if !from_subagent => self.stream_event(line, out),
            "assistant" if from_subagent => self.hold_calls(&line["message"]),
            "assistant" => self.assistant(line, out),
            "user" if !from_subagent => self.tool_results(&line["message"], out),
            "rate_limit_event" => self.rate_limit(&line["rate_limit_info"], out),
            "result" => out.push(Output::End(self.outcome(line))),
            _ => {}
        }
    }

    /// The caller's own name for `tool`, if it is one of the caller's functions.
    pub fn function<'a>(&self, tool: &'a str) -> Option<&'a str> {
        tool.strip_prefix(FUNCTION_PREFIX).filter(|name| self.functions.iter().any(|known| known == name))
    }

    /// Ends the turn if the model has called the caller's functions, and has finished its message.
    pub fn hand_over_calls(&mut self, out: &mut Vec<Output>) {
        if !self.in_message && !self.calls.is_empty() {
            out.extend(self.calls.drain(..).map(Output::Event));
            out.push(Output::End(Ok(Completion {
                text: None,
                finish: Finish::ToolCalls,
                usage: self.usage,
            })));
        }
    }

    fn system(&mut self, line: &Value, out: &mut Vec<Output>) {
        match line["subtype"].text() {
            "init" => {
                out.extend(line["session_id"].as_str().map(|id| Output::Session(id.to_owned())));
                let tools = line["tools"].items().iter().map(Lenient::text);
                out.push(Output::Tools(
                    tools.filter(|tool| self.function(tool).is_none()).map(str::to_owned).collect(),
                ));
            }
            "api_retry" => {
                let cause = match line["error_status"].http_status() {
                    Some(status) => format!("HTTP {status}"),
                    None => "a broken connection".to_owned(),
                };
                let (attempt, attempts) = (line["attempt"].count(), line["max_retries"].count());
                out.push(Output::notice(format!("retrying after {cause} ({attempt} of {attempts})")));
            }
            "model_fallback" => out.push(Output::notice(line["content"].text())),
            _ => {}
        }
    }

    fn stream_event(&mut self, line: &Value, out: &mut Vec<Output>) {
        let event = &line["event"];
        match (event["type"].text(), event["delta"]["type"].text()) {
            ("content_block_delta", "text_delta") => {
                self.text_block = event["index"].count();
                self.streamed.piece(event["delta"]["text"].text(), out);
            }
            ("content_block_delta", "thinking_delta") => {
                self.streamed.thinking_piece(event["delta"]["thinking"].text(), out);
            }
            ("message_start", _) => {
                self.in_message = true;
                self.usage.get_or_insert_default().input_tokens += input_tokens(&event["message"]["usage"]);
            }
            ("message_delta", _) => {
                self.usage.get_or_insert_default().output_tokens += event["usage"]["output_tokens"].count();
            }
            ("message_stop", _) => {
                self.in_message = false;
                let abandoned = &line["abandoned_blocks"];
                if abandoned.is_object() && abandoned["from_block_index"].count() <= self.text_block {
                    self.streamed.withdraw(out);
                }
                self.hand_over_calls(out);
            }
            _ => {}
        }
    }

    fn assistant(&mut self, line: &Value, out: &mut Vec<Output>) {
        let message = &line["message"];
        if line["is_api_error_message"] == true || line["error"].is_string() {
            self.api_error = Some((message["content"].rendered(), line["error"].text().to_owned()));
            return;
        }
        self.api_error = None;
        let blocks = message["content"].items();
        let joined = |kind: &str| -> Option<String> {
            let mut of_kind = blocks.iter().filter(|block| block["type"] == kind).peekable();
            of_kind.peek().is_some().then(|| of_kind.map(|block| block[kind].text()).collect())
        };
        if let Some(thinking) = joined("thinking") {
            self.streamed.thinking_whole(&thinking, out);
        }
        if let Some(text) = joined("text") {
            self.streamed.whole(&text, out);
        }
        for block in blocks.iter().filter(|block| block["type"] == "tool_use") {
            if self.function(block["name"].text()).is_none() {
                self.streamed
                    .tool(tool_call(block["id"].text(), block["name"].text(), block["input"].clone()), out);
            }
        }
        self.hold_calls(message);
    }

    fn hold_calls(&mut self, message: &Value) {
        for block in message["content"].items().iter().filter(|block| block["type"] == "tool_use") {
            if let Some(name) = self.function(block["name"].text()) {
                let (id, name) = (block["id"].text().to_owned(), name.to_owned());
                self.calls.push(Body::ToolCall {
                    id,
                    name,
                    input: block["input"].clone(),
                    caller: true,
                    provider_state: None,
                });
            }
        }
    }

    fn tool_results(&mut self, message: &Value, out: &mut Vec<Output>) {
        for block in message["content"].items().iter().filter(|block| block["type"] == "tool_result") {
            let (id, output) = (block["tool_use_id"].text().to_owned(), block["content"].rendered());
            self.streamed.tool(Body::ToolResult { id, output, failed: block["is_error"] == true }, out);
        }
    }

    fn rate_limit(&mut self, info: &Value, out: &mut Vec<Output>) {
        self.resets_at = info["resetsAt"].unix_time().filter(|_| info["status"] == "rejected");
        let windows = windows::of_event(info);
        if !windows.is_empty() {
            out.push(Output::Quota(windows));
        }
    }

    fn outcome(&self, result: &Value) -> Outcome {
        if result["terminal_reason"].text().starts_with("aborted") {
            return Err(match self.interrupted {
                true => Failure::cancelled(),
                false => Failure::new(ErrorKind::Agent, "Claude Code's turn was interrupted"),
            });
        }
        // An API error has the subtype `success`.
        if result["is_error"] == true || result["subtype"].text().starts_with("error") {
            return Err(self.failure(result));
        }
        let finish = match result["stop_reason"].text() {
            "refusal" => return Err(Failure::new(ErrorKind::Agent, "the model refused to answer")),
            "max_tokens" => Finish::Length,
            _ => Finish::Stop,
        };
        let usage = &result["usage"];
        Ok(Completion {
            text: result["result"].as_str().filter(|text| !text.is_empty()).map(str::to_owned),
            finish,
            usage: usage
                .is_object()
                .then(|| TokenUsage::counted(input_tokens(usage), usage["output_tokens"].count())),
        })
    }

    fn failure(&self, result: &Value) -> Failure {
        let (said, code) = self.api_error.clone().unwrap_or_default();
        let causes =
            [result["result"].rendered(), result["errors"].rendered(), said, result["subtype"].rendered()];
        let message = causes.iter().find(|cause| !cause.is_empty()).map_or("", String::as_str);
        let mut failure = errors::reported(message, result["api_error_status"].http_status());
        if result["api_error"] == "usage_limit_reached" || self.resets_at.is_some() && code == "rate_limit" {
            failure.kind = ErrorKind::Quota;
        } else if code == "authentication_failed" {
            failure.kind = ErrorKind::Auth;
        }
        failure.resets_at = self.resets_at.filter(|_| failure.kind == ErrorKind::Quota);
        failure
    }
}

/// The API counts cached input apart from the rest.
fn input_tokens(usage: &Value) -> u64 {
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
        .iter()
        .map(|key| usage[key].count())
        .sum()
}
