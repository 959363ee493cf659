//! Where the agents that speak ACP differ. The defaults are the protocol as it is specified.

use serde_json::Value;

use crate::agent::json::Lenient;

pub(in crate::agent) trait Dialect: Send + Sync {
    /// The characters that make a prompt a command when it starts with one.
    fn command_signs(&self) -> &'static [char] {
        &['/']
    }

    /// What the owner is to do when the agent is not logged in.
    fn login_advice(&self) -> &'static str {
        "log in to it on the node"
    }

    /// `call` holds the fields of a tool call as it was first seen.
    fn tool_name<'a>(&self, call: &'a Value) -> &'a str {
        call["name"].as_str().or(call["title"].as_str()).unwrap_or(call["kind"].text())
    }

    /// A pending call has no input yet.
    fn input_comes_late(&self) -> bool {
        false
    }

    /// What a finished call gave, where its `content` does not say.
    fn tool_output(&self, call: &Value) -> String {
        call["rawOutput"].rendered()
    }

    /// The files that a call would change, where it is an edit and no more.
    fn edited_files(&self, call: &Value) -> Vec<String> {
        if call["kind"] != "edit" {
            return Vec::new();
        }
        let places = call["locations"].items().iter().chain(call["content"].items());
        places.filter_map(|place| place["path"].as_str()).map(str::to_owned).collect()
    }

    /// The shell commands that a call would run, where it does no more.
    fn commands(&self, _tool: &str, call: &Value) -> Vec<String> {
        let input = &call["rawInput"];
        match input["command"].as_str() {
            Some(command) if call["kind"] == "execute" && input["args"].is_null() => vec![command.to_owned()],
            _ => Vec::new(),
        }
    }

    /// For an agent that asks even before it reads: the paths, if this call only reads.
    fn read_files(&self, _call: &Value) -> Option<Vec<String>> {
        None
    }

    /// For an agent that tells of a retry in a piece of thinking.
    fn retry<'a>(&self, _thought: &'a str) -> Option<Retry<'a>> {
        None
    }

    /// After a broken stream the text starts again with no sign, so only the stored turn is right.
    fn restarts_unmarked(&self) -> bool {
        false
    }

    /// It gives up after too many failed tools, and calls that the end of its turn.
    fn gives_up_unmarked(&self) -> bool {
        false
    }

    /// `max_tokens` says that the next request would not fit, and never that an answer was cut.
    fn max_tokens_means_overflow(&self) -> bool {
        false
    }

    /// Every whole answer of the model is counted, so text that was not counted was cut short.
    fn counts_whole_answers(&self) -> bool {
        false
    }
}

pub(in crate::agent) struct Retry<'a> {
    /// How many attempts have failed.
    pub attempt: u32,
    pub cause: &'a str,
}
