//! A model's reply, as its stream builds it up.

use serde_json::{Value, json};

use super::calls::{Call, Calls, Fragment};
use super::state::{CallState, Origin};
use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, Function, TokenUsage, is_too_deep};
use crate::limits::{EVENT_BYTES_MAX, JSON_DEPTH_MAX, MIB};

#[derive(Default)]
pub struct ModelReply {
    /// Events that are yet to be passed on.
    pub pending: Vec<Body>,
    pub finish: Option<Finish>,
    pub stop_sequence: Option<String>,
    pub usage: Option<TokenUsage>,
    /// The API has said that its stream is over.
    pub closed: bool,
    calls: Calls,
    /// The model's words, if it refuses to answer.
    refusal: String,
    /// The text so far, where it must be a JSON object and the API does not see to that.
    json_object: Option<String>,
    /// The size of all that is held until the stream's end.
    held_bytes: usize,
}

impl ModelReply {
    /// A reply whose text is held back, and passed on only if it is a JSON object.
    pub fn of_json_object() -> Self {
        Self { json_object: Some(String::new()), ..Self::default() }
    }

    pub fn add_text(&mut self, text: &str) -> Result<(), Failure> {
        let Some(held) = &mut self.json_object else {
            self.pending.push(Body::delta(text));
            return Ok(());
        };
        held.push_str(text);
        self.hold(text.len())
    }

    pub fn add_thinking(&mut self, text: &str) {
        self.pending.push(Body::Thinking { text: text.to_owned() });
    }

    pub fn add_refusal(&mut self, text: &str) -> Result<(), Failure> {
        self.refusal.push_str(text);
        self.hold(text.len())
    }

    /// Returns the state of the call that the fragment belongs to.
    pub fn add_to_call(&mut self, fragment: &Fragment<'_>) -> Result<&mut CallState, Failure> {
        self.hold(fragment.id.len() + fragment.name.len() + fragment.arguments.len())?;
        Ok(&mut self.calls.add(fragment).state)
    }

    /// Counts bytes that are kept until the stream's end, here or by its decoder.
    pub fn hold(&mut self, bytes: usize) -> Result<(), Failure> {
        self.held_bytes += bytes;
        if self.held_bytes + self.calls.count() * size_of::<Call>() > EVENT_BYTES_MAX {
            return Err(too_large());
        }
        Ok(())
    }

    /// The last events and the completion, if the reply is whole. `message_state` goes with the first
    /// call, which is the one that a caller always gets.
    pub fn end(
        self,
        offered: &[Function],
        origin: &Origin,
        message_state: CallState,
    ) -> Result<(Vec<Body>, Completion), Failure> {
        if !self.refusal.is_empty() {
            return Err(model_fault(format!("the model refused to answer: {}", self.refusal)));
        }
        let (Some(finish), true) = (self.finish, self.closed) else {
            return Err(Failure::new(ErrorKind::Crashed, "the stream ended before the answer did"));
        };
        let mut calls = self.calls.into_vec();
        let finish = match finish {
            Finish::ToolCalls if calls.is_empty() => {
                return Err(model_fault("the model ended on a tool call, but made none"));
            }
            // Some servers say `stop` after a call.
            Finish::Stop if !calls.is_empty() => Finish::ToolCalls,
            finish => finish,
        };
        // A call that was cut short must not be run.
        if finish == Finish::Length {
            calls.clear();
        }
        if let Some(Call { state, .. }) = calls.first_mut() {
            state.reasoning_content = message_state.reasoning_content;
            state.reasoning_details = message_state.reasoning_details;
        }

        let mut events = Vec::new();
        if let Some(text) = &self.json_object {
            events.push(Body::delta(if finish == Finish::Stop { json_object_in(text)? } else { text }));
        }
        for (number, call) in calls.into_iter().enumerate() {
            events.push(call_event(call, number, offered, origin)?);
        }
        Ok((events, Completion { text: None, finish, usage: self.usage }))
    }
}

fn call_event(call: Call, number: usize, offered: &[Function], origin: &Origin) -> Result<Body, Failure> {
    let Call { id, name, arguments, state } = call;
    if !offered.iter().any(|function| function.name == name) {
        return Err(model_fault(format!("the model called {name:?}, which it was not offered")));
    }
    let bad_arguments = |why: String| model_fault(format!("the model's arguments for {name} are {why}"));
    let input = match arguments.trim() {
        "" => json!({}),
        text => serde_json::from_str(text).map_err(|error| bad_arguments(format!("not JSON: {error}")))?,
    };
    if is_too_deep(&input) {
        return Err(bad_arguments(format!("over {JSON_DEPTH_MAX} levels deep")));
    }
    let id = if id.is_empty() { format!("call_{number}") } else { id };
    let event = Body::ToolCall { id, name, input, caller: true, provider_state: origin.encode(&state) };
    if event.size_bytes() > EVENT_BYTES_MAX { Err(too_large()) } else { Ok(event) }
}

/// Models put JSON in a code fence even when they are told not to.
fn json_object_in(text: &str) -> Result<&str, Failure> {
    let text = text.trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let text = fenced.map_or(text, |inner| inner.trim_start_matches("json").trim());
    if text.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() {
        return Ok(text);
    }
    Err(model_fault(
        "the model's answer is not the JSON object that `response_format` asks for; give a `json_schema`, \
         which this API enforces",
    ))
}

/// Skipping an event that cannot be read could lose a part of the answer.
pub fn parse(data: &str) -> Result<Value, Failure> {
    serde_json::from_str(data)
        .map_err(|error| model_fault(format!("the stream has an event that is not JSON: {error}")))
}

/// Empty where the field is absent or null.
pub fn text(field: &Value) -> &str {
    field.as_str().unwrap_or_default()
}

/// Adds `more` to the string at `key` of a JSON object.
pub fn append(object: &mut Value, key: &str, more: &str) {
    match &mut object[key] {
        Value::String(text) => text.push_str(more),
        other => *other = more.into(),
    }
}

pub fn stopped_for(reason: &str) -> Failure {
    model_fault(format!("the model stopped without finishing its answer: {reason}"))
}

pub fn model_fault(message: impl Into<String>) -> Failure {
    Failure::new(ErrorKind::Agent, message)
}

fn too_large() -> Failure {
    let limit = EVENT_BYTES_MAX / MIB;
    model_fault(format!("the model's reasoning and tool calls are over the limit of {limit} MiB"))
}

/// Reads one vendor's stream into a [`ModelReply`].
pub trait Decoder: Send {
    /// `data` is that of one server-sent event.
    fn read(&mut self, data: &str, reply: &mut ModelReply) -> Result<(), Failure>;

    /// What goes back with the message as a whole.
    fn take_message_state(&mut self) -> CallState {
        CallState::default()
    }
}
