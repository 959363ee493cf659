//! OpenAI's chat completions, which many other servers speak too.

use serde_json::{Map, Value, json};

use super::reply::{self, Reply, text};
use super::{failure, without_blanks};
use crate::config::ProviderProfile;
use crate::domain::{Body, Failure, Finish, Message, Part, Request, TokenUsage, ToolChoice};
use crate::http::{self, Client};

pub fn call<'a>(
    client: &'a Client,
    profile: &ProviderProfile,
    key: Option<&str>,
    request: &Request,
) -> http::Request<'a> {
    let call = client.post("/chat/completions").json(&body(&profile.model, request));
    match key {
        Some(key) => call.header("authorization", &format!("Bearer {key}")),
        None => call,
    }
}

fn body(model: &str, request: &Request) -> Map<String, Value> {
    let system = request.system.iter().map(|text| json!({"role": "system", "content": text}));
    let prompt = (!request.prompt.is_empty()).then(|| json!({"role": "user", "content": request.prompt}));
    let messages: Vec<_> = system.chain(request.history.iter().flat_map(messages)).chain(prompt).collect();
    let tools: Vec<_> =
        request.functions.iter().map(|function| json!({"type": "function", "function": function})).collect();
    let tool_choice = match &request.tool_choice {
        ToolChoice::Auto => Value::Null,
        ToolChoice::None => json!("none"),
        ToolChoice::Required => json!("required"),
        ToolChoice::Function(name) => json!({"type": "function", "function": {"name": name}}),
    };
    let response_format = request.response_schema.as_ref().map(|schema| {
        if *schema == json!({"type": "object"}).into() {
            return json!({"type": "json_object"});
        }
        json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": request.response_strict}})
    });
    let sampling = &request.sampling;
    without_blanks(json!({
        "model": model, "messages": messages, "stream": true, "stream_options": {"include_usage": true},
        "tools": tools, "tool_choice": tool_choice, "response_format": response_format,
        "max_completion_tokens": sampling.max_tokens, "temperature": sampling.temperature,
        "top_p": sampling.top_p, "stop": sampling.stop,
    }))
}

/// Each result is a message of its own here, and must come straight after the calls.
fn messages(message: &Message) -> Vec<Value> {
    let (mut messages, mut content, mut calls) = (Vec::new(), Vec::new(), Vec::new());
    for part in &message.parts {
        match part {
            Part::Text { text } => content.push(json!({"type": "text", "text": text})),
            Part::Image { url } => content.push(json!({"type": "image_url", "image_url": {"url": url}})),
            Part::Call { id, name, input, .. } => calls.push(
                json!({"id": id, "type": "function", "function": {"name": name, "arguments": input.to_string()}}),
            ),
            Part::Result { id, output, .. } => messages.push(json!({"role": "tool", "tool_call_id": id, "content": output})),
        }
    }
    if !content.is_empty() || !calls.is_empty() {
        // Not every server takes a list of parts, so a lone text is a string.
        let content = match &content[..] {
            [only] if only["type"] == "text" => only["text"].clone(),
            _ => content.into(),
        };
        messages.push(
            without_blanks(json!({"role": message.role, "content": content, "tool_calls": calls})).into(),
        );
    }
    messages
}

pub fn read(data: &str, reply: &mut Reply) -> Result<(), Failure> {
    if data.trim() == "[DONE]" {
        reply.closed = true;
        return Ok(());
    }
    let chunk = reply::parse(data)?;
    if !chunk["error"].is_null() {
        return Err(failure::in_stream(&chunk["error"]));
    }
    let count = |name| chunk["usage"][name].as_u64();
    if let (Some(input), Some(output)) = (count("prompt_tokens"), count("completion_tokens")) {
        reply.usage = Some(TokenUsage::counted(input, output));
    }

    let choice = &chunk["choices"][0];
    let delta = &choice["delta"];
    reply
        .said
        .extend(delta["reasoning_content"].as_str().map(|text| Body::Thinking { text: text.to_owned() }));
    reply.said.extend(["content", "refusal"].iter().filter_map(|name| delta[name].as_str()).map(Body::delta));
    for (position, call) in (0..).zip(delta["tool_calls"].as_array().into_iter().flatten()) {
        let (index, function) = (call["index"].as_u64().unwrap_or(position), &call["function"]);
        reply.add_to_call(index, text(&call["id"]), text(&function["name"]), text(&function["arguments"]))?;
    }
    reply.finish = match text(&choice["finish_reason"]) {
        "" => reply.finish,
        "stop" => Some(Finish::Stop),
        "length" => Some(Finish::Length),
        "tool_calls" => Some(Finish::ToolCalls),
        other => return Err(reply::stopped_for(other)),
    };
    Ok(())
}
