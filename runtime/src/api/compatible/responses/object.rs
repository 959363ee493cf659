//! A response and its output items, as JSON.

use serde::Serialize;
use serde_json::{Value, json};

use super::stored::{RouteState, call_item_id, message_id, response_id};
use super::tools::{CUSTOM_INPUT, Origin};
use crate::api::compatible::reply::{FunctionCall, Reply};
use crate::domain::{Finish, RawJson, Request, Run, RunId, TokenUsage, ToolChoice};

/// What is the same in every form of one response.
pub struct Response {
    run: RunId,
    state: RouteState,
    settings: Settings,
}

/// What a response repeats of its request.
#[derive(Serialize)]
struct Settings {
    model: String,
    created_at: i64,
    instructions: Option<String>,
    previous_response_id: Option<String>,
    store: bool,
    parallel_tool_calls: bool,
    tools: Vec<OfferedFunction>,
    tool_choice: Value,
    text: Text,
    reasoning: Value,
    max_output_tokens: Option<u32>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    metadata: Option<RawJson>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct OfferedFunction {
    name: String,
    description: String,
    parameters: RawJson,
    strict: bool,
}

#[derive(Serialize)]
struct Text {
    format: Format,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    Text,
    JsonObject,
    JsonSchema { name: &'static str, schema: RawJson, strict: bool },
}

#[derive(Serialize)]
pub struct Object<'a> {
    id: String,
    object: &'static str,
    pub status: &'static str,
    output: Vec<Value>,
    error: Value,
    incomplete_details: Value,
    usage: Value,
    #[serde(flatten)]
    settings: &'a Settings,
}

impl Response {
    pub fn new(request: &Request) -> Self {
        let state = RouteState::of(request).unwrap_or_default();
        let tools = request.functions.iter().cloned().map(|function| OfferedFunction {
            name: function.name,
            description: function.description,
            parameters: function.parameters,
            strict: false,
        });
        let format = match request.response_schema.clone() {
            None => Format::Text,
            Some(schema) if schema.is_any_object() => Format::JsonObject,
            Some(schema) => Format::JsonSchema { name: "answer", schema, strict: request.response_strict },
        };
        let settings = Settings {
            model: String::new(),
            created_at: 0,
            instructions: (state.instructions_bytes > 0).then(|| state.split_system(request).0.to_owned()),
            previous_response_id: state.previous_response_id.clone(),
            store: !state.is_hidden,
            parallel_tool_calls: !state.single_call,
            tools: tools.collect(),
            tool_choice: match &request.tool_choice {
                ToolChoice::Function(name) => json!({"type": "function", "name": name}),
                word => json!(word),
            },
            text: Text { format },
            reasoning: json!({"effort": request.sampling.effort, "summary": null}),
            max_output_tokens: request.sampling.max_tokens,
            temperature: request.sampling.temperature,
            top_p: request.sampling.top_p,
            metadata: request.metadata.clone(),
        };
        Self { run: RunId(String::new()), state, settings }
    }

    pub fn begin(&mut self, run: &Run) {
        self.run = run.id.clone();
        (self.settings.model, self.settings.created_at) = (run.target.clone(), run.created_at.as_second());
    }

    pub fn without_output(&self, status: &'static str) -> Object<'_> {
        Object {
            id: response_id(&self.run),
            object: "response",
            status,
            output: Vec::new(),
            error: Value::Null,
            incomplete_details: Value::Null,
            usage: Value::Null,
            settings: &self.settings,
        }
    }

    pub fn failed(&self, code: &str, message: &str) -> Object<'_> {
        Object { error: json!({"code": code, "message": message}), ..self.without_output("failed") }
    }

    /// `text` is the whole answer.
    pub fn answered(&self, text: &str, reply: &Reply) -> Object<'_> {
        let status = status(reply);
        let message = has_message(text, reply).then(|| self.message(status, Some(text)));
        let calls = reply.calls.iter().enumerate().map(|(index, call)| self.call(index, call));
        let TokenUsage { input_tokens, output_tokens, .. } = reply.usage;
        Object {
            output: message.into_iter().chain(calls).collect(),
            incomplete_details: json!(
                (reply.finish == Finish::Length).then(|| json!({"reason": "max_output_tokens"}))
            ),
            usage: json!({
                "input_tokens": input_tokens, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": output_tokens, "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": input_tokens.saturating_add(output_tokens),
            }),
            ..self.without_output(status)
        }
    }

    pub fn message_id(&self) -> String {
        message_id(&self.run)
    }

    pub fn message(&self, status: &str, text: Option<&str>) -> Value {
        let content = Vec::from_iter(text.map(output_text));
        json!({"type": "message", "id": self.message_id(), "status": status, "role": "assistant", "content": content})
    }

    pub fn call(&self, index: usize, FunctionCall { id, name, input }: &FunctionCall) -> Value {
        let plain = Origin { name: name.clone(), namespace: None, is_custom: false };
        let Origin { name, namespace, is_custom } = self.state.origins.get(name).cloned().unwrap_or(plain);
        let mut item = match is_custom {
            true => {
                let text = input[CUSTOM_INPUT].as_str().map_or_else(|| input.to_string(), str::to_owned);
                json!({"type": "custom_tool_call", "input": text})
            }
            false => json!({"type": "function_call", "arguments": input.to_string()}),
        };
        (item["id"], item["call_id"]) = (call_item_id(&self.run, index).into(), id.as_str().into());
        (item["name"], item["status"]) = (name.into(), "completed".into());
        if let Some(namespace) = namespace {
            item["namespace"] = namespace.into();
        }
        item
    }
}

pub fn status(reply: &Reply) -> &'static str {
    if reply.finish == Finish::Length { "incomplete" } else { "completed" }
}

pub fn has_message(text: &str, reply: &Reply) -> bool {
    !text.is_empty() || reply.calls.is_empty()
}

pub fn output_text(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}
