//! The agent's open permission requests, and the options with which they are answered.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::agent::json::{self, Lenient};
use crate::agent::protocol::Output;

/// Far more than any agent has calls in flight. A further request is rejected at once.
const OPEN_MAX: usize = 1024;

/// The ids of the options that say yes and no to one request.
pub(super) struct Options {
    allow: Option<Value>,
    reject: Option<Value>,
    /// The only yes on offer also allows later calls, which the agent then makes unasked.
    pub allows_always: bool,
}

impl Options {
    pub fn of(request: &Value) -> Self {
        let find = |kind: &str| {
            let option = request["options"].items().iter().find(|option| option["kind"] == kind)?;
            Some(option["optionId"].clone())
        };
        let (once, always) = (find("allow_once"), find("allow_always"));
        Self {
            allows_always: once.is_none() && always.is_some(),
            allow: once.or(always),
            reject: find("reject_once").or_else(|| find("reject_always")),
        }
    }
}

/// Each is known by its JSON-RPC id, as JSON text.
#[derive(Default)]
pub(super) struct OpenRequests(BTreeMap<String, Options>);

impl OpenRequests {
    /// False if too many are open, in which case this one has been rejected.
    pub fn add(&mut self, id: &str, options: Options, out: &mut Vec<Output>) -> bool {
        if self.0.len() >= OPEN_MAX {
            out.push(reply(id, options.reject));
            return false;
        }
        self.0.insert(id.to_owned(), options);
        true
    }

    pub fn answer(&mut self, id: &str, allow: bool, out: &mut Vec<Output>) {
        if let Some(options) = self.0.remove(id) {
            out.push(reply(id, if allow { options.allow } else { options.reject }));
        }
    }

    pub fn cancel_all(&mut self, out: &mut Vec<Output>) {
        out.extend(std::mem::take(&mut self.0).keys().map(|id| reply(id, None)));
    }
}

/// With no option to select, the outcome is `cancelled`.
pub(super) fn reply(id: &str, option: Option<Value>) -> Output {
    let outcome = match option {
        Some(option) => json!({"outcome": "selected", "optionId": option}),
        None => json!({"outcome": "cancelled"}),
    };
    Output::write(json!({"jsonrpc": "2.0", "id": json::parse(id), "result": {"outcome": outcome}}))
}
