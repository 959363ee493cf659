//! Which method to name in `authenticate`, when an agent will open no session without it.

use serde_json::Value;

use crate::agent::json::Lenient;
use crate::agent::launch::Spec;

/// In a profile's `env`: the id of the method to use.
const METHOD_VARIABLE: &str = "ACP_AUTH_METHOD";

pub(super) struct Authentication {
    /// The owner's choice.
    chosen: Option<String>,
    offered: Vec<String>,
    was_tried: bool,
}

impl Authentication {
    pub fn new(spec: &Spec) -> Self {
        Self { chosen: spec.var(METHOD_VARIABLE).map(str::to_owned), offered: Vec::new(), was_tried: false }
    }

    /// Takes the result of `initialize`. Methods of other types need a person at a terminal.
    pub fn read_offer(&mut self, result: &Value) {
        let methods = result["authMethods"].items().iter();
        let usable = methods.filter(|method| method["type"].as_str().is_none_or(|kind| kind == "agent"));
        self.offered = usable.map(|method| method["id"].text().to_owned()).collect();
    }

    /// The method to try, once. iop never guesses among several: the wrong one may open a browser,
    /// or make the agent delete the login that it has.
    pub fn take_method(&mut self) -> Option<String> {
        if self.was_tried {
            return None;
        }
        let method = match (&self.chosen, self.offered.as_slice()) {
            (Some(chosen), offered) if offered.contains(chosen) => chosen,
            (None, [only]) => only,
            _ => return None,
        };
        self.was_tried = true;
        Some(method.clone())
    }

    /// Present where it is the owner's choice that is missing or wrong.
    pub fn advice(&self) -> Option<String> {
        if self.was_tried || self.offered.is_empty() {
            return None;
        }
        Some(format!("set {METHOD_VARIABLE} in the profile's `env` to one of: {}", self.offered.join(", ")))
    }
}
