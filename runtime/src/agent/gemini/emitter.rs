//! The lines of `gemini --output-format stream-json`.

use serde_json::Value;

use crate::agent::errors;
use crate::agent::json::{self, Lenient};
use crate::agent::protocol::{Emitter, Output};
use crate::agent::streamed::tool_call;
use crate::domain::{Body, Completion, Outcome, TokenUsage};

#[derive(Default)]
pub(super) struct StreamJson {
    /// Why the turn was stopped. Its `result` gives no cause then, and may even say `success`.
    stopped: Option<String>,
}

impl Emitter for StreamJson {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        let line = json::parse(line);
        match line["type"].text() {
            "message" if line["role"] == "assistant" => out.push(Body::delta(line["content"].text()).into()),
            "tool_use" => out.push(
                tool_call(line["tool_id"].text(), line["tool_name"].text(), line["parameters"].clone())
                    .into(),
            ),
            "tool_result" => {
                let output = line.get("output").unwrap_or(&line["error"]["message"]).rendered();
                let id = line["tool_id"].text().to_owned();
                out.push(Body::ToolResult { id, output, failed: line["status"] == "error" }.into());
            }
            "error" => {
                let message = line["message"].as_str().unwrap_or(line["error"]["message"].text());
                if line["severity"] == "warning" && !message.contains("Loop detected") {
                    out.push(Output::notice(message));
                } else {
                    self.stopped = Some(message.to_owned());
                }
            }
            "result" => out.push(Output::End(self.outcome(&line))),
            _ => {}
        }
    }

    fn finish(&mut self, _exited_well: bool) -> Option<Outcome> {
        self.stopped.as_ref().map(|cause| Err(errors::reported(cause, None)))
    }
}

impl StreamJson {
    fn outcome(&self, result: &Value) -> Outcome {
        let cause = result["error"]["message"].as_str().or(self.stopped.as_deref());
        if cause.is_some() || result["status"] == "error" {
            return Err(errors::reported(cause.unwrap_or_default(), None));
        }
        let stats = &result["stats"];
        let usage = stats
            .get("output_tokens")
            .map(|output| TokenUsage::counted(stats["input_tokens"].count(), output.count()));
        Ok(Completion { usage, ..Completion::default() })
    }
}
