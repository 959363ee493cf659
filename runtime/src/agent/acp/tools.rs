//! ACP describes a tool call in updates that come in any order. This makes one call and one result of them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::dialect::Dialect;
use crate::agent::json::Lenient;
use crate::agent::streamed::tool_call;
use crate::domain::Body;

/// Far more than any agent has in flight. Past it, calls that never finished are forgotten.
const OPEN_CALLS_MAX: usize = 1024;
/// The fields of a call that are read. Others are not kept.
const FIELDS: [&str; 8] =
    ["toolCallId", "name", "title", "kind", "rawInput", "rawOutput", "content", "locations"];

#[derive(Default)]
pub(super) struct Tools {
    open: BTreeMap<String, Call>,
    /// The calls that have their result, whose later updates are ignored.
    finished: BTreeSet<String>,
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
        // A denied call may be marked as failed first, and explained afterwards.
        if status == "completed" || status == "failed" && (has_output || !call.asked) {
            let output = output(dialect, &call.fields);
            events.push(Body::ToolResult { id: id.to_owned(), output, failed: status == "failed" });
            self.open.remove(id);
            self.finished.insert(id.to_owned());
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
        let id = update["toolCallId"].text();
        if self.finished.contains(id) {
            return None;
        }
        if self.open.len() >= OPEN_CALLS_MAX && !self.open.contains_key(id) {
            self.open.pop_first();
        }
        let call = self.open.entry(id.to_owned()).or_insert_with(|| Call {
            name: dialect.tool_name(update).to_owned(),
            fields: json!({}),
            announced: false,
            asked: false,
        });
        for field in FIELDS.into_iter().filter(|field| !update[field].is_null()) {
            call.fields[field] = update[field].clone();
        }
        Some(call)
    }
}

impl Call {
    /// The call's event, unless it has been given already.
    fn announce(&mut self, id: &str) -> Option<Body> {
        if self.announced {
            return None;
        }
        self.announced = true;
        Some(tool_call(id, &self.name, input(&self.fields)))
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
