//! The request for a message.

use serde::Serialize;
use serde_json::{Value, json};

use crate::adapter::provider::endpoint::Endpoint;
use crate::adapter::provider::object::{Object, object};
use crate::adapter::provider::state::Origin;
use crate::domain::{Message, Part, RawJson, Request, ToolChoice, split_data_url};
use crate::http;

const API_VERSION: &str = "2023-06-01";
/// This API has no default of its own.
const MAX_TOKENS_DEFAULT: u32 = 8192;
/// This API takes only schemas that list every property, so "any object" has to be asked in words.
const JSON_OBJECT_INSTRUCTION: &str =
    "Answer with one JSON object and nothing else: no prose, and no code fence.";

pub fn request<'a>(endpoint: &'a Endpoint, request: &Request) -> http::Request<'a> {
    // This vendor's SDKs take a base URL without the version, and OpenAI's with it. People write both.
    let path = if endpoint.client.url().path.ends_with("/v1") { "/messages" } else { "/v1/messages" };
    let post =
        endpoint.client.post(path).header("anthropic-version", API_VERSION).json(&body(endpoint, request));
    match &endpoint.key {
        Some(key) => post.header("x-api-key", key),
        None => post,
    }
}

fn body(endpoint: &Endpoint, request: &Request) -> Object {
    let history = request.history.iter().map(|message| {
        object! {"role": message.role, "content": blocks(message, &endpoint.origin)}
    });
    let prompt = (!request.prompt.is_empty()).then(|| object! {"role": "user", "content": &request.prompt});
    let tools = request.functions.iter().map(|function| {
        object! {"name": &function.name, "description": &function.description, "input_schema": &function.parameters}
    });
    let tool_choice = match &request.tool_choice {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => json!({"type": "none"}),
        ToolChoice::Required => json!({"type": "any"}),
        ToolChoice::Function(name) => json!({"type": "tool", "name": name}),
    };
    let (mut system, mut format) = (Vec::from_iter(request.system.as_deref()), None);
    match &request.response_schema {
        Some(schema) if schema.is_any_object() => system.push(JSON_OBJECT_INSTRUCTION),
        Some(schema) => {
            format = Some(object! {"type": "json_schema", "schema": schema});
        }
        None => {}
    }
    let effort = request.effort.as_deref().or(request.sampling.effort_within(["low", "max"]));
    let output_config =
        (format.is_some() || effort.is_some()).then(|| object! {"format": format, "effort": effort});
    let sampling = &request.sampling;
    Object::default()
        .with("model", request.model.as_ref().unwrap_or(&endpoint.model))
        .with("system", (!system.is_empty()).then(|| system.join("\n\n")))
        .with("messages", Vec::from_iter(history.chain(prompt)))
        .with("stream", true)
        .with("tools", Vec::from_iter(tools))
        .with("tool_choice", tool_choice)
        .with("output_config", output_config)
        .with("max_tokens", sampling.max_tokens.unwrap_or(MAX_TOKENS_DEFAULT))
        .with("temperature", sampling.temperature)
        .with("top_p", sampling.top_p)
        .with("stop_sequences", &sampling.stop)
}

#[derive(Serialize)]
#[serde(untagged)]
enum Block {
    /// As the API sent it, since it is signed.
    Thinking(RawJson),
    Part(Object),
}

fn blocks(message: &Message, origin: &Origin) -> Vec<Block> {
    let (mut blocks, mut is_first_call) = (Vec::new(), true);
    for part in &message.parts {
        if let Part::Call { provider_state, .. } = part {
            // A message begins with its thinking, before any text.
            let at = if std::mem::take(&mut is_first_call) { 0 } else { blocks.len() };
            let thinking = origin.decode(provider_state.as_deref()).thinking_blocks;
            blocks.splice(at..at, thinking.into_iter().map(Block::Thinking));
        }
        blocks.push(Block::Part(block(part)));
    }
    blocks
}

fn block(part: &Part) -> Object {
    match part {
        Part::Text { text } => object! {"type": "text", "text": text},
        Part::Image { url } => image(url),
        Part::Call { id, name, input, .. } => {
            object! {"type": "tool_use", "id": id, "name": name, "input": input}
        }
        Part::Result { id, output, failed, images } => {
            let result = object! {"type": "tool_result", "tool_use_id": id};
            let text = (!output.is_empty()).then(|| object! {"type": "text", "text": output});
            let result = match images.is_empty() {
                true => result.with("content", output),
                false => result.with(
                    "content",
                    Vec::from_iter(text.into_iter().chain(images.iter().map(|url| image(url)))),
                ),
            };
            result.with("is_error", failed)
        }
    }
}

fn image(url: &str) -> Object {
    let source = match split_data_url(url) {
        Some((media_type, data)) => object! {"type": "base64", "media_type": media_type, "data": data},
        None => object! {"type": "url", "url": url},
    };
    object! {"type": "image", "source": source}
}
