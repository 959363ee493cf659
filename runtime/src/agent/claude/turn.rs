//! Claude Code's `stream-json` output, which is the same one-shot and warm.

use jiff::Timestamp;
use serde_json::Value;

use super::answer::Answer;
use super::functions::FunctionNames;
use super::structured::{self, StructuredAnswer};
use super::{control, windows};
use crate::agent::calls::{HeldCalls, reply_not_whole};
use crate::agent::errors;
use crate::agent::json::{self, Lenient};
use crate::agent::protocol::{Emitter, Output};
use crate::agent::streamed::{Streamed, tool_call};
use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, Outcome, TokenUsage};

/// The stop reasons after which Claude Code asks the model to go on where it stopped.
const CONTINUED_AFTER: [&str; 3] = ["max_tokens", "model_context_window_exceeded", "pause_turn"];
/// Words of that request, which is the only sign when no stream events are printed.
const CONTINUATION_WORDS: &str = "Resume directly";
/// Claude Code puts arguments that are not JSON under this key.
const UNPARSED_INPUT: &str = "__unparsedToolInput";

/// One turn.
#[derive(Default)]
pub(super) struct Turn {
    functions: FunctionNames,
    /// The run has been cancelled.
    pub interrupted: bool,
    /// Why iop has stopped the turn. It is reported at the `result`, when nothing acts any more.
    aborted: Option<Failure>,
    streamed: Streamed,
    answer: Answer,
    /// Present where Claude Code has been given a schema.
    structured: Option<StructuredAnswer>,
    /// The index of the current message's latest text block.
    text_block: Option<u64>,
    /// A message has started and not stopped, so it may hold more calls.
    in_message: bool,
    /// The arguments of the call that is being streamed.
    arguments: String,
    calls: HeldCalls,
    /// Counted from the stream, for a turn that ends at a call and so has no `result`.
    pub usage: Option<TokenUsage>,
    /// The CLI's own stand-in for an answer after an API error: its text and its `error`.
    api_error: Option<(String, String)>,
    /// The words with which a hook refused the prompt.
    hook_reason: Option<String>,
    /// When the window that refused a request resets.
    resets_at: Option<Timestamp>,
}

impl Emitter for Turn {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        self.read(&json::parse(line), out);
    }

    fn finish(&mut self, _exited_well: bool) -> Option<Outcome> {
        self.aborted.take().or_else(|| self.api_error.is_some().then(|| self.failure(&Value::Null))).map(Err)
    }
}

impl Turn {
    pub fn new(functions: FunctionNames, has_schema: bool) -> Self {
        Self { functions, structured: has_schema.then(StructuredAnswer::default), ..Self::default() }
    }

    pub fn read(&mut self, line: &Value, out: &mut Vec<Output>) {
        let from_subagent = line["parent_tool_use_id"].is_string();
        match line["type"].text() {
            "rate_limit_event" => self.rate_limit(&line["rate_limit_info"], out),
            "result" => out.push(Output::End(self.outcome(line))),
            _ if self.aborted.is_some() => {}
            "system" => self.system(line, out),
            "stream_event" if !from_subagent => self.stream_event(line, out),
            "assistant" if from_subagent => self.hold_calls(&line["message"], out),
            "assistant" => self.assistant(line, out),
            "user" if !from_subagent => self.user(line, out),
            _ => {}
        }
    }

    /// Ends the turn if the model has called the caller's functions, and has finished its message.
    pub fn hand_over_calls(&mut self, out: &mut Vec<Output>) {
        if !self.in_message && self.aborted.is_none() {
            self.calls.hand_over(self.usage, out);
        }
    }

    fn abort(&mut self, failure: Failure, out: &mut Vec<Output>) {
        if self.aborted.is_none() {
            self.aborted = Some(failure);
            out.push(control::interrupt());
        }
    }

    /// The current message has not ended well, so its calls may not be all that the model meant.
    fn abort_if_calls_held(&mut self, cause: Failure, out: &mut Vec<Output>) {
        if !self.calls.is_empty() {
            self.abort(reply_not_whole(cause), out);
        }
    }

    fn message_stopped_for(&mut self, reason: &str, out: &mut Vec<Output>) {
        let is_cut = CONTINUED_AFTER.contains(&reason);
        self.answer.set_continued(is_cut);
        if is_cut || reason == "refusal" {
            let cause = Failure::new(ErrorKind::Agent, format!("it stopped with the reason `{reason}`"));
            self.abort_if_calls_held(cause, out);
        }
    }

    fn system(&mut self, line: &Value, out: &mut Vec<Output>) {
        match line["subtype"].text() {
            "init" => {
                out.extend(line["session_id"].as_str().map(|id| Output::Session(id.to_owned())));
                let tools = line["tools"].items().iter().map(Lenient::text);
                out.push(Output::Tools(
                    tools
                        .filter(|tool| self.functions.function_name(tool).is_none())
                        .filter(|tool| self.structured.is_none() || *tool != structured::TOOL)
                        .map(str::to_owned)
                        .collect(),
                ));
            }
            "api_retry" => {
                let cause = match line["error_status"].http_status() {
                    Some(status) => format!("HTTP {status}"),
                    None => "a broken connection".to_owned(),
                };
                let (attempt, attempts) = (line["attempt"].count(), line["max_retries"].count());
                out.push(Output::notice(format!("retrying after {cause} ({attempt} of {attempts})")));
                self.abort_if_calls_held(stream_broke(), out);
            }
            "model_fallback" => out.push(Output::notice(line["content"].text())),
            "compact_boundary" => out.push(Output::compacted()),
            "informational" => {
                if let Some(reason) = line["prompt_submit_outcome"]["reason"].as_str() {
                    self.hook_reason = Some(reason.to_owned());
                }
            }
            _ => {}
        }
    }

    fn stream_event(&mut self, line: &Value, out: &mut Vec<Output>) {
        let event = &line["event"];
        match (event["type"].text(), event["delta"]["type"].text()) {
            ("content_block_delta", "text_delta") => {
                self.text_block = Some(event["index"].count());
                self.streamed.piece(event["delta"]["text"].text(), out);
            }
            ("content_block_delta", "thinking_delta") => {
                self.streamed.thinking_piece(event["delta"]["thinking"].text(), out);
            }
            ("content_block_start", _) => self.arguments.clear(),
            ("content_block_delta", "input_json_delta") => {
                self.arguments.push_str(event["delta"]["partial_json"].text());
            }
            ("message_start", _) => {
                self.abort_if_calls_held(stream_broke(), out);
                (self.in_message, self.text_block) = (true, None);
                self.answer.enter_message(event["message"]["id"].text());
                self.usage.get_or_insert_default().input_tokens += input_tokens(&event["message"]["usage"]);
            }
            ("message_delta", _) => {
                self.usage.get_or_insert_default().output_tokens += event["usage"]["output_tokens"].count();
                self.message_stopped_for(event["delta"]["stop_reason"].text(), out);
            }
            ("message_stop", _) => {
                self.in_message = false;
                let abandoned = &line["abandoned_blocks"];
                if abandoned.is_object() {
                    self.abandon(abandoned["from_block_index"].count(), out);
                }
                self.hand_over_calls(out);
            }
            _ => {}
        }
    }

    /// The stream has broken, and the message's blocks from this index on will be fetched again.
    fn abandon(&mut self, from_index: u64, out: &mut Vec<Output>) {
        self.abort_if_calls_held(stream_broke(), out);
        if self.text_block.is_some_and(|index| index >= from_index) {
            self.answer.abandon(from_index);
            self.streamed.withdraw(out);
            self.streamed.whole(&self.answer.text(), out);
        }
    }

    fn assistant(&mut self, line: &Value, out: &mut Vec<Output>) {
        let message = &line["message"];
        if line["is_api_error_message"] == true || line["error"].is_string() {
            self.api_error = Some((message["content"].rendered(), line["error"].text().to_owned()));
            return self.abort_if_calls_held(self.failure(line), out);
        }
        self.api_error = None;
        self.answer.enter_message(message["id"].text());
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
            self.answer.push(self.text_block.unwrap_or(0), text);
        }
        for block in blocks.iter().filter(|block| block["type"] == "tool_use") {
            if !self.is_structured(block) && self.functions.function_name(block["name"].text()).is_none() {
                self.tool(tool_call(block["id"].text(), block["name"].text(), block["input"].clone()), out);
            }
        }
        self.hold_calls(message, out);
        // Only a message that was fetched whole has its reason here.
        if let Some(reason) = message["stop_reason"].as_str() {
            self.message_stopped_for(reason, out);
        }
    }

    fn hold_calls(&mut self, message: &Value, out: &mut Vec<Output>) {
        for block in message["content"].items().iter().filter(|block| block["type"] == "tool_use") {
            let arguments = std::mem::take(&mut self.arguments);
            let Some(name) = self.functions.function_name(block["name"].text()) else { continue };
            // The streamed form is the model's own. Claude Code may have trimmed the other.
            let input = if self.in_message && !arguments.trim().is_empty() {
                json::parse(&arguments)
            } else if block["input"][UNPARSED_INPUT].is_null() {
                block["input"].clone()
            } else {
                Value::Null
            };
            if let Err(failure) = self.calls.hold(block["id"].text(), name, input) {
                self.abort(failure, out);
            }
        }
    }

    /// Tool results, and what Claude Code itself tells the model.
    fn user(&mut self, line: &Value, out: &mut Vec<Output>) {
        for block in line["message"]["content"].items() {
            if self.is_structured(block) {
                continue;
            }
            if block["type"] == "tool_result" {
                let (id, output) = (block["tool_use_id"].text().to_owned(), block["content"].rendered());
                self.tool(Body::ToolResult { id, output, failed: block["is_error"] == true }, out);
            } else if line["isSynthetic"] == true && block["text"].text().contains(CONTINUATION_WORDS) {
                self.answer.set_continued(true);
            }
        }
    }

    fn is_structured(&mut self, block: &Value) -> bool {
        self.structured.as_mut().is_some_and(|structured| structured.takes(block, || self.answer.text()))
    }

    /// What was said before one of Claude Code's tools ran is no part of the answer.
    fn tool(&mut self, body: Body, out: &mut Vec<Output>) {
        self.answer = Answer::default();
        self.streamed.tool(body, out);
    }

    fn rate_limit(&mut self, info: &Value, out: &mut Vec<Output>) {
        self.resets_at = if info["status"] == "rejected" { info["resetsAt"].unix_time() } else { None };
        let windows = windows::of_event(info);
        if !windows.is_empty() {
            out.push(Output::Quota(windows));
        }
    }

    fn outcome(&mut self, result: &Value) -> Outcome {
        if let Some(failure) = self.aborted.take() {
            return Err(failure);
        }
        let reason = result["terminal_reason"].text();
        if reason.starts_with("aborted") {
            return Err(match self.interrupted {
                true => Failure::cancelled(),
                false => Failure::new(ErrorKind::Agent, "Claude Code's turn was interrupted"),
            });
        }
        let structured = self.structured.take().and_then(|structured| structured.json);
        let is_only_unfit =
            structured.is_some() && result["subtype"] == "error_max_structured_output_retries";
        // An API error has the subtype `success`.
        if (result["is_error"] == true || result["subtype"].text().starts_with("error")) && !is_only_unfit {
            return Err(self.failure(result));
        }
        // So has a turn that a hook has ended, before the model was asked or between two tools.
        if result["prompt_ending"].is_object() {
            let words = self.hook_reason.as_deref().unwrap_or(result["result"].text());
            return Err(errors::refused_by_hook(words));
        }
        if matches!(reason, "hook_stopped" | "tool_deferred") {
            let message = "a hook in Claude Code's settings stopped the turn at a tool, before the answer";
            return Err(Failure::new(ErrorKind::Agent, message));
        }
        let finish = match result["stop_reason"].text() {
            "refusal" => return Err(Failure::new(ErrorKind::Agent, "the model refused to answer")),
            "max_tokens" => Finish::Length,
            _ => Finish::Stop,
        };
        let text = match structured {
            Some(json) => json,
            None if self.answer.has_several_blocks() => self.answer.text(),
            None => result["result"].text().to_owned(),
        };
        let usage = &result["usage"];
        let counted = usage
            .is_object()
            .then(|| TokenUsage::counted(input_tokens(usage), usage["output_tokens"].count()));
        Ok(Completion {
            text: (!text.is_empty()).then_some(text),
            finish,
            usage: if is_only_unfit { self.usage } else { counted },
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
        if failure.kind == ErrorKind::Quota {
            failure.resets_at = self.resets_at;
        }
        failure
    }
}

fn stream_broke() -> Failure {
    Failure::new(ErrorKind::Crashed, "the stream broke")
}

/// The API counts cached input apart from the rest.
fn input_tokens(usage: &Value) -> u64 {
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]
        .iter()
        .map(|key| usage[key].count())
        .sum()
}
