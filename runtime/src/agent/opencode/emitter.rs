//! The lines of `opencode run --format json`.

use serde_json::Value;

use crate::agent::errors;
use crate::agent::json::{self, Lenient};
use crate::agent::protocol::{Emitter, Output};
use crate::agent::streamed::{Streamed, tool_call};
use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, Outcome, TokenUsage};

/// No line closes the turn: it is whole if the process exits well after a finished step.
#[derive(Default)]
pub(super) struct RunJson {
    streamed: Streamed,
    has_started: bool,
    /// Why the latest model request ended. Absent while it goes on.
    reason: Option<String>,
    usage: Option<TokenUsage>,
}

impl Emitter for RunJson {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        let line = json::parse(line);
        let part = &line["part"];
        match line["type"].text() {
            "step_start" => {
                let broke = matches!(self.reason.take().as_deref(), None | Some("unknown"));
                if std::mem::replace(&mut self.has_started, true) && broke {
                    self.streamed.withdraw(out);
                    out.push(Output::notice("retrying after a broken stream"));
                }
            }
            "text" => {
                self.streamed.paragraph(out);
                self.streamed.whole(part["text"].text(), out);
            }
            "reasoning" => self.streamed.thinking_whole(part["text"].text(), out),
            "tool_use" => self.tool(part, out),
            "step_finish" => self.step_finished(part),
            "error" => out.push(Output::End(Err(failure(&line["error"])))),
            _ => {}
        }
    }

    fn finish(&mut self, exited_well: bool) -> Option<Outcome> {
        if !exited_well {
            return None;
        }
        let finish = match self.reason.as_deref()? {
            "length" => Finish::Length,
            reason @ ("unknown" | "error" | "content-filter") => {
                let message = format!("the model's answer broke off, for the reason `{reason}`");
                return Some(Err(Failure::new(ErrorKind::Agent, message)));
            }
            _ => Finish::Stop,
        };
        Some(Ok(Completion { text: None, finish, usage: self.usage }))
    }
}

impl RunJson {
    fn tool(&mut self, part: &Value, out: &mut Vec<Output>) {
        let (id, state) = (part["callID"].text(), &part["state"]);
        self.streamed.tool(tool_call(id, part["tool"].text(), state["input"].clone()), out);
        let failed = state["status"] == "error";
        let output = state[if failed { "error" } else { "output" }].rendered();
        self.streamed.tool(Body::ToolResult { id: id.to_owned(), output, failed }, out);
    }

    fn step_finished(&mut self, part: &Value) {
        self.reason = Some(part["reason"].text().to_owned());
        if let Some(tokens) = part.get("tokens") {
            let usage = self.usage.get_or_insert_default();
            usage.input_tokens +=
                tokens["input"].count() + tokens["cache"]["read"].count() + tokens["cache"]["write"].count();
            usage.output_tokens += tokens["output"].count() + tokens["reasoning"].count();
        }
    }
}

fn failure(error: &Value) -> Failure {
    let message = error["data"]["message"].as_str().or(error["message"].as_str()).or(error.as_str());
    let mut failure =
        errors::reported(message.unwrap_or(error["name"].text()), error["data"]["statusCode"].http_status());
    if error["name"] == "ProviderAuthError" {
        failure.kind = ErrorKind::Auth;
    }
    failure
}
