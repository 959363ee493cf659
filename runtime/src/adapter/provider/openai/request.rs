//! The request for a chat completion.

use serde_json::{Value, json};

use crate::adapter::provider::endpoint::Endpoint;
use crate::adapter::provider::object::{Object, object};
use crate::adapter::provider::state::{CallState, Origin};
use crate::domain::{Message, Part, Request, ToolChoice};
use crate::http;

/// What a server calls the limit on an answer's length. Mistral refuses the newer name and Ollama
/// ignores it, while OpenAI's reasoning models refuse the older and say so.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TokenLimitName {
    MaxTokens,
    MaxCompletionTokens,
}

impl TokenLimitName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::MaxTokens => "max_tokens",
            Self::MaxCompletionTokens => "max_completion_tokens",
        }
    }
}

pub fn request<'a>(endpoint: &'a Endpoint, request: &Request, limit: TokenLimitName) -> http::Request<'a> {
    let mut post = endpoint.client.post("/chat/completions").json(&body(endpoint, request, limit));
    if let Some(key) = &endpoint.key {
        post = post.header("authorization", &format!("Bearer {key}"));
        // Azure's versioned routes take a key in a header of their own.
        if endpoint.client.url().has_parameter("api-version") {
            post = post.header("api-key", key);
        }
    }
    post
}

fn body(endpoint: &Endpoint, request: &Request, limit: TokenLimitName) -> Object {
    let system = request.system.iter().map(|text| object! {"role": "system", "content": text});
    let history = request.history.iter().flat_map(|message| messages(message, &endpoint.origin));
    let prompt = (!request.prompt.is_empty()).then(|| object! {"role": "user", "content": &request.prompt});
    let tools = request.functions.iter().map(|function| object! {"type": "function", "function": function});
    let tool_choice = match &request.tool_choice {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => json!("none"),
        ToolChoice::Required => json!("required"),
        ToolChoice::Function(name) => json!({"type": "function", "function": {"name": name}}),
    };
    let response_format = request.response_schema.as_ref().map(|schema| {
        if schema.is_any_object() {
            return object! {"type": "json_object"};
        }
        let json_schema = object! {"name": "answer", "schema": schema, "strict": request.response_strict};
        object! {"type": "json_schema", "json_schema": json_schema}
    });
    let sampling = &request.sampling;
    Object::default()
        .with("model", request.model.as_ref().unwrap_or(&endpoint.model))
        .with("messages", Vec::from_iter(system.chain(history).chain(prompt)))
        .with("stream", true)
        .with("stream_options", json!({"include_usage": true}))
        .with("tools", Vec::from_iter(tools))
        .with("tool_choice", tool_choice)
        .with("response_format", response_format)
        .with(limit.as_str(), sampling.max_tokens)
        .with("temperature", sampling.temperature)
        .with("reasoning_effort", request.effort.as_ref().or(sampling.effort.as_ref()))
        .with("top_p", sampling.top_p)
        .with("stop", &sampling.stop)
}

/// Each result is a message of its own here, and must come straight after the calls.
fn messages(message: &Message, origin: &Origin) -> Vec<Object> {
    let (mut messages, mut content, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    let mut reasoning = CallState::default();
    let image = |url| json!({"type": "image_url", "image_url": {"url": url}});
    for part in &message.parts {
        match part {
            Part::Text { text } => content.push(json!({"type": "text", "text": text})),
            Part::Image { url } => content.push(image(url)),
            Part::Call { id, name, input, provider_state } => {
                let state = origin.decode(provider_state.as_deref());
                let function = object! {"name": name, "arguments": input.as_str()};
                calls.push(object! {
                    "id": id, "type": "function", "function": function, "extra_content": state.extra_content,
                });
                reasoning.reasoning_content = reasoning.reasoning_content.or(state.reasoning_content);
                reasoning.reasoning_details.extend(state.reasoning_details);
            }
            Part::Result { id, output, images, .. } => {
                // A result holds only text here, so its images follow in a message of the user's.
                content.extend(images.iter().map(image));
                messages.push(object! {"role": "tool", "tool_call_id": id, "content": output});
            }
        }
    }
    if !content.is_empty() || !calls.is_empty() {
        // Not every server takes a list of parts, so a lone text is a string.
        let content = match &mut content[..] {
            [only] if only["type"] == "text" => only["text"].take(),
            _ => content.into(),
        };
        messages.push(object! {
            "role": message.role, "content": content, "tool_calls": calls,
            "reasoning_content": reasoning.reasoning_content, "reasoning_details": reasoning.reasoning_details,
        });
    }
    messages
}
