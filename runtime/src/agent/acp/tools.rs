//! ACP describes a tool call in updates that come in any order. This makes one call and one result of them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Dialect;
use crate::agent::json::Lenient;
use crate::agent::streamed::tool_call;
use crate::domain::Body;

#[derive(Default)]
pub(super) struct Tools {
    /// `None` once the call has its result.
    calls: BTreeMap<String, Option<Call>>,
}

struct Call {
    name: String,
    /// The latest value of each field.
    fields: Value,
    announced: bool,
    asked: bool,
}

impl Tools {
    /// The events that one update gives.
    pub fn update(&mut self, dialect: &dyn Dialect, update: &Value) -> Vec<Body> {
        let (id, mut events) = (update["toolCallId"].text(), Vec::new());
        let Some(call) = self.merge(dialect, update) else { return events };
        let status = update["status"].text();
        if !(status == "pending" && dialect.input_comes_late()) {
            events.extend(call.announce(id));
        }
        let has_output = !update["content"].is_null() || !update["rawOutput"].is_null();
        // A refusal may be marked as failed first, and explained afterwards.
        if status == "completed" || status == "failed" && (has_output || !call.asked) {
            let output = output(dialect, &call.fields);
            events.push(Body::ToolResult { id: id.to_owned(), output, failed: status == "failed" });
            self.calls.insert(id.to_owned(), None);
        }
        events
    }

    /// Takes the call in a permission request. Gives the tool's name, and the call's event if it is due.
    pub fn asked(&mut self, dialect: &dyn Dialect, asked: &Value) -> (String, Value, Option<Body>) {
        match self.merge(dialect, asked) {
            Some(call) => {
                call.asked = true;
                (call.name.clone(), call.fields.clone(), call.announce(asked["toolCallId"].text()))
            }
            None => (dialect.tool_name(asked).to_owned(), asked.clone(), None),
        }
    }

    fn merge(&mut self, dialect: &dyn Dialect, update: &Value) -> Option<&mut Call> {
        let first_seen = || {
            Some(Call {
                name: dialect.tool_name(update).to_owned(),
                fields: json!({}),
                announced: false,
                asked: false,
            })
        };
        let call =
            self.calls.entry(update["toolCallId"].text().to_owned()).or_insert_with(first_seen).as_mut()?;
        for (key, value) in update.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            call.fields[key] = value.clone();
        }
        Some(call)
    }
}

impl Call {
    fn announce(&mut self, id: &str) -> Option<Body> {
        (!std::mem::replace(&mut self.announced, true))
            .then(|| tool_call(id, &self.name, input(&self.fields)))
    }
}

/// An agent that keeps a call's input to itself still describes it, and shows an edit's changes.
pub(super) fn input(call: &Value) -> Value {
    if !call["rawInput"].is_null() {
        return call["rawInput"].clone();
    }
    let changes: Vec<_> = call["content"].items().iter().filter(|block| block["type"] == "diff").collect();
    if changes.is_empty() {
        json!({"title": call["title"]})
    } else {
        json!({"title": call["title"], "changes": changes})
    }
}

fn output(dialect: &dyn Dialect, call: &Value) -> String {
    let texts: Vec<_> =
        call["content"].items().iter().filter_map(|block| block["content"]["text"].as_str()).collect();
    if texts.is_empty() { dialect.tool_output(call) } else { texts.join("\n") }
}
