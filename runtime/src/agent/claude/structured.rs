//! Claude Code's way to a schema: a tool of its own, whose input is the answer.

use serde_json::Value;

use crate::agent::json::Lenient;
use crate::agent::launch::Spec;

pub(super) const TOOL: &str = "StructuredOutput";
/// How Claude Code's reminder begins, when the model has answered in text.
const REMINDER: &str = "[structured-output-enforce]";

/// A tool's input is an object, so no other schema can be given.
pub(super) fn schema_of(spec: &Spec) -> Option<Value> {
    let is_free = spec.functions.iter().all(|function| function.name != TOOL);
    spec.schema
        .as_ref()
        .map(|schema| schema.to_value())
        .filter(|schema| is_free && schema["type"] == "object")
}

/// What the model has given as its answer, whatever Claude Code thinks of it. iop does its own check.
#[derive(Default)]
pub(super) struct StructuredAnswer {
    call_ids: Vec<String>,
    pub json: Option<String>,
}

impl StructuredAnswer {
    /// Says whether this block of a message is one of its own, and so no event of the run.
    pub fn takes(&mut self, block: &Value, said: impl FnOnce() -> String) -> bool {
        match block["type"].text() {
            "tool_use" if block["name"] == TOOL => {
                self.call_ids.push(block["id"].text().to_owned());
                self.json = Some(block["input"].to_string());
                true
            }
            "tool_result" => self.call_ids.iter().any(|id| block["tool_use_id"] == **id),
            "text" if block["text"].text().starts_with(REMINDER) => {
                self.json = Some(said());
                true
            }
            _ => false,
        }
    }
}
