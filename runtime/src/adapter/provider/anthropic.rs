//! Anthropic's messages.

use serde_json::{Map, Value, json};

use super::reply::{self, Reply, text};
use super::{failure, without_blanks};
use crate::config::ProviderProfile;
use crate::domain::{Body, Failure, Finish, Part, Request, ToolChoice};
use crate::http::{self, Client};

const API_VERSION: &str = "2023-06-01";
/// This API has no default of its own.
const MAX_TOKENS_DEFAULT: u32 = 8192;

pub fn call<'a>(
    client: &'a Client,
    profile: &ProviderProfile,
    key: Option<&str>,
    request: &Request,
) -> http::Request<'a> {
    // This vendor's SDKs take a base URL without the version, and OpenAI's with it. People write both.
    let path = if client.url().path.ends_with("/v1") { "/messages" } else { "/v1/messages" };
    let call =
        client.post(path).header("anthropic-version", API_VERSION).json(&body(&profile.model, request));
    match key {
        Some(key) => call.header("x-api-key", key),
        None => call,
    }
}

fn body(model: &str, request: &Request) -> Map<String, Value> {
    let history = request.history.iter().map(|message| {
        json!({"role": message.role, "content": message.parts.iter().map(block).collect::<Value>()})
    });
    let prompt = (!request.prompt.is_empty()).then(|| json!({"role": "user", "content": request.prompt}));
    let tools = request.functions.iter().map(|function| {
        json!({"name": function.name, "description": function.description, "input_schema": function.parameters})
    });
    let tool_choice = match &request.tool_choice {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => json!({"type": "none"}),
        ToolChoice::Required => json!({"type": "any"}),
        ToolChoice::Function(name) => json!({"type": "tool", "name": name}),
    };
    let output_config = request
        .response_schema
        .as_ref()
        .map(|schema| json!({"format": {"type": "json_schema", "schema": schema}}));
    let sampling = &request.sampling;
    without_blanks(json!({
        "model": model, "system": request.system, "messages": history.chain(prompt).collect::<Value>(),
        "stream": true, "tools": tools.collect::<Value>(), "tool_choice": tool_choice,
        "output_config": output_config, "max_tokens": sampling.max_tokens.unwrap_or(MAX_TOKENS_DEFAULT),
        "temperature": sampling.temperature, "top_p": sampling.top_p, "stop_sequences": sampling.stop,
    }))
}

fn block(part: &Part) -> Value {
    match part {
        Part::Text { text } => json!({"type": "text", "text": text}),
        Part::Image { url } => {
            let source = match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
                Some((media_type, data)) => json!({"type": "base64", "media_type": media_type, "data": data}),
                None => json!({"type": "url", "url": url}),
            };
            json!({"type": "image", "source": source})
        }
        Part::Call { id, name, input, .. } => {
            json!({"type": "tool_use", "id": id, "name": name, "input": input})
        }
        Part::Result { id, output, failed } => {
            json!({"type": "tool_result", "tool_use_id": id, "content": output, "is_error": failed})
        }
    }
}

pub fn read(data: &str, reply: &mut Reply) -> Result<(), Failure> {
    let event = reply::parse(data)?;
    let (index, block, delta) =
        (event["index"].as_u64().unwrap_or(0), &event["content_block"], &event["delta"]);
    match (text(&event["type"]), block["type"].as_str().unwrap_or(text(&delta["type"]))) {
        ("message_start", _) => count(&event["message"]["usage"], reply),
        ("content_block_start", "text") => reply.said.push(Body::delta(text(&block["text"]))),
        ("content_block_start", "tool_use") => {
            reply.add_to_call(index, text(&block["id"]), text(&block["name"]), "")?
        }
        ("content_block_delta", "text_delta") => reply.said.push(Body::delta(text(&delta["text"]))),
        ("content_block_delta", "thinking_delta") => {
            reply.said.push(Body::Thinking { text: text(&delta["thinking"]).to_owned() })
        }
        ("content_block_delta", "input_json_delta") => {
            reply.add_to_call(index, "", "", text(&delta["partial_json"]))?
        }
        ("message_delta", _) => {
            count(&event["usage"], reply);
            reply.finish = match text(&delta["stop_reason"]) {
                "" => reply.finish,
                "end_turn" | "stop_sequence" => Some(Finish::Stop),
                "max_tokens" | "model_context_window_exceeded" => Some(Finish::Length),
                "tool_use" => Some(Finish::ToolCalls),
                other => return Err(reply::stopped_for(other)),
            };
        }
        ("message_stop", _) => reply.closed = true,
        ("error", _) => return Err(failure::in_stream(&event["error"])),
        _ => {}
    }
    Ok(())
}

/// The counts are totals so far, and a later event may leave out those of the input.
fn count(usage: &Value, reply: &mut Reply) {
    if !usage.is_object() {
        return;
    }
    let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    let input = inputs.iter().filter_map(|name| usage[name].as_u64()).fold(0, u64::saturating_add);
    let total = reply.usage.get_or_insert_default();
    total.input_tokens = total.input_tokens.max(input);
    total.output_tokens = total.output_tokens.max(usage["output_tokens"].as_u64().unwrap_or(0));
}
