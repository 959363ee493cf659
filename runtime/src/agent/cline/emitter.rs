//! The lines of `cline --json`: today's, and the `say` and `ask` lines of older versions.

use serde_json::Value;

use super::tool_output::tool_output;
use crate::agent::errors;
use crate::agent::json::{self, Lenient};
use crate::agent::protocol::{Emitter, Output};
use crate::agent::streamed::{Streamed, tool_call};
use crate::domain::{Body, Completion, ErrorKind, Failure, Outcome, TokenUsage};

/// In yolo mode the model ends the turn with this tool, whose receipt then stands in for the answer.
const SUBMIT: &str = "submit_and_exit";

#[derive(Default)]
pub(super) struct Json {
    streamed: Streamed,
    latest_text: String,
    submitted: bool,
    cause: Option<Failure>,
    /// The lines are an older version's, which has none to close the turn.
    is_older: bool,
}

impl Emitter for Json {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        let line = json::parse(line);
        match (line["type"].text(), line["say"].as_str().unwrap_or(line["ask"].text())) {
            ("agent_event", _) => self.event(&line["event"], out),
            ("run_result", _) => out.push(Output::End(self.outcome(&line))),
            ("error", _) => self.cause = Some(errors::reported(line["message"].text(), None)),
            _ if line["partial"] == true => {}
            ("say", "text") | (_, "completion_result") | ("completion_result", _) => {
                self.older_text(line["text"].text(), out)
            }
            ("say", "reasoning") => self.streamed.thinking_whole(line["text"].text(), out),
            ("ask", "api_req_failed") => {
                out.push(Output::End(Err(errors::reported(line["text"].text(), None))))
            }
            _ => {}
        }
    }

    fn finish(&mut self, exited_well: bool) -> Option<Outcome> {
        self.cause
            .take()
            .map(Err)
            .or_else(|| (self.is_older && exited_well).then(|| Ok(Completion::default())))
    }
}

impl Json {
    fn older_text(&mut self, text: &str, out: &mut Vec<Output>) {
        self.is_older = true;
        if !text.is_empty() && text != self.latest_text {
            self.streamed.paragraph(out);
            self.streamed.whole(text, out);
            self.latest_text = text.to_owned();
        }
    }

    fn event(&mut self, event: &Value, out: &mut Vec<Output>) {
        let (id, tool) = (event["toolCallId"].text(), event["toolName"].text());
        match (event["type"].text(), event["contentType"].text()) {
            ("content_start", "text") => self.streamed.piece(event["text"].text(), out),
            ("content_end", "text") => {
                self.latest_text = event["text"].text().to_owned();
                self.streamed.whole(&self.latest_text, out);
            }
            ("content_start", "reasoning") => self.streamed.thinking_piece(event["reasoning"].text(), out),
            ("content_start", "tool") => {
                self.submitted = tool == SUBMIT;
                if self.submitted && self.latest_text.is_empty() {
                    self.latest_text = event["input"]["summary"].text().to_owned();
                }
                self.streamed.tool(tool_call(id, tool, event["input"].clone()), out);
            }
            ("content_end", "tool") => {
                if tool != SUBMIT {
                    self.latest_text.clear();
                }
                let failed = !event["error"].is_null();
                self.streamed.tool(
                    Body::ToolResult { id: id.to_owned(), output: tool_output(&event["output"]), failed },
                    out,
                );
            }
            ("error", _) if event["recoverable"] != true => {
                let mut failure = errors::reported(event["error"]["message"].text(), None);
                if event["errorClass"] == "auth" {
                    failure.kind = ErrorKind::Auth;
                }
                self.cause = Some(failure);
            }
            _ => {}
        }
    }

    fn outcome(&mut self, result: &Value) -> Outcome {
        let text = result["text"].text();
        match result["finishReason"].text() {
            "completed" => {}
            "error" => return Err(self.cause.take().unwrap_or_else(|| errors::reported(text, None))),
            reason => {
                return Err(Failure::new(
                    ErrorKind::Agent,
                    format!("Cline ended the turn with the reason `{reason}`"),
                ));
            }
        }
        let usage = result.get("usage");
        Ok(Completion {
            text: Some(if self.submitted { &self.latest_text } else { text })
                .filter(|text| !text.is_empty())
                .map(str::to_owned),
            usage: usage.map(|usage| {
                TokenUsage::counted(usage["inputTokens"].count(), usage["outputTokens"].count())
            }),
            ..Completion::default()
        })
    }
}
