//! A model's reply, as its stream builds it up.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, Function, TokenUsage, is_too_deep};
use crate::limits::{EVENT_BYTES_MAX, JSON_DEPTH_MAX, MIB};

#[derive(Default)]
pub struct Reply {
    /// Events that are yet to be passed on.
    pub said: Vec<Body>,
    pub finish: Option<Finish>,
    pub usage: Option<TokenUsage>,
    /// The API has said that its stream is over.
    pub closed: bool,
    calls: BTreeMap<u64, Call>,
    call_bytes: usize,
}

#[derive(Default)]
struct Call {
    id: String,
    name: String,
    arguments: String,
}

impl Reply {
    /// Adds a piece to the call numbered `index`. What the piece lacks is empty.
    pub fn add_to_call(&mut self, index: u64, id: &str, name: &str, arguments: &str) -> Result<(), Failure> {
        let is_new = !self.calls.contains_key(&index);
        self.call_bytes += usize::from(is_new) * size_of::<Call>() + id.len() + name.len() + arguments.len();
        if self.call_bytes > EVENT_BYTES_MAX {
            return Err(bad(format!(
                "the model's tool calls are over the limit of {} MiB",
                EVENT_BYTES_MAX / MIB
            )));
        }
        let call = self.calls.entry(index).or_default();
        for (field, piece) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.push_str(piece);
            }
        }
        call.arguments.push_str(arguments);
        Ok(())
    }

    /// The calls' events and the completion, if the reply is whole.
    pub fn end(self, offered: &[Function]) -> Result<(Vec<Body>, Completion), Failure> {
        let Some(finish) = self.finish.filter(|_| self.closed) else {
            return Err(Failure::new(ErrorKind::Crashed, "the stream ended before the answer did"));
        };
        let (calls, finish) = match finish {
            // A call that was cut short must not be run.
            Finish::Length => (Vec::new(), finish),
            Finish::Stop if self.calls.is_empty() => (Vec::new(), finish),
            Finish::ToolCalls if self.calls.is_empty() => {
                return Err(bad("the model ended on a tool call, but made none"));
            }
            // Some servers say `stop` after a call.
            Finish::Stop | Finish::ToolCalls => {
                let calls = self.calls.into_iter().map(|(index, call)| call.event(index, offered));
                (calls.collect::<Result<_, _>>()?, Finish::ToolCalls)
            }
        };
        Ok((calls, Completion { text: None, finish, usage: self.usage }))
    }
}

impl Call {
    fn event(self, index: u64, offered: &[Function]) -> Result<Body, Failure> {
        let Self { id, name, arguments } = self;
        if !offered.iter().any(|function| function.name == name) {
            return Err(bad(format!("the model called {name:?}, which it was not offered")));
        }
        let input = match arguments.trim() {
            "" => json!({}),
            text => serde_json::from_str(text)
                .map_err(|error| bad(format!("the model's arguments for {name} are not JSON: {error}")))?,
        };
        if is_too_deep(&input) {
            return Err(bad(format!(
                "the model's arguments for {name} are over {JSON_DEPTH_MAX} levels deep"
            )));
        }
        let id = if id.is_empty() { format!("call_{index}") } else { id };
        Ok(Body::ToolCall { id, name, input, caller: true, provider_state: None })
    }
}

/// Skipping an event that cannot be read could lose a part of the answer.
pub fn parse(data: &str) -> Result<Value, Failure> {
    serde_json::from_str(data)
        .map_err(|error| bad(format!("the stream has an event that is not JSON: {error}")))
}

/// Empty where the field is absent or null.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

pub fn stopped_for(reason: &str) -> Failure {
    bad(format!("the model stopped without finishing its answer: {reason}"))
}

fn bad(message: impl Into<String>) -> Failure {
    Failure::new(ErrorKind::Agent, message)
}
