//! Anthropic's messages.

mod request;

use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::Vendor;
use super::chat_request::ChatRequest;
use super::reply::{FunctionCall, Reply};
use crate::api::ApiError;
use crate::api::sse::Batch;
use crate::domain::{ErrorCode, Finish, Run, TokenUsage};

pub fn is_client(headers: &HeaderMap) -> bool {
    headers.contains_key("anthropic-version")
}

pub struct Anthropic {
    id: String,
    model: String,
    /// The text is block 0, once there is any.
    has_text: bool,
}

impl Anthropic {
    fn message(&self, content: Vec<Value>, finish: Option<Finish>, tokens: TokenUsage) -> Value {
        json!({
            "id": self.id, "type": "message", "role": "assistant", "model": self.model, "content": content,
            "stop_reason": finish.map(stop_reason), "stop_sequence": null, "usage": usage(tokens),
        })
    }
}

impl Vendor for Anthropic {
    type Body = request::MessagesBody;

    fn read(body: Self::Body) -> Result<ChatRequest, ApiError> {
        request::read(body)
    }

    fn error_body(error: &ApiError) -> Value {
        let class = match error.status.as_u16() {
            401 => "authentication_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 => "overloaded_error",
            504 => "timeout_error",
            ..500 => "invalid_request_error",
            _ => "api_error",
        };
        // This API has no code for an overflow, so its clients look for these words.
        let opening =
            if error.code == Some(ErrorCode::ContextOverflow) { "prompt is too long: " } else { "" };
        let message = format!("{opening}{}", error.message);
        json!({"type": "error", "error": {"type": class, "message": message, "kind": error.kind}})
    }

    fn new(run: &Run, _: bool) -> Self {
        Self { id: format!("msg_{}", run.id), model: run.target.clone(), has_text: false }
    }

    fn whole(&self, reply: &Reply) -> Value {
        let text = (!reply.text.is_empty()).then(|| json!({"type": "text", "text": reply.text}));
        let calls = reply.calls.iter().map(|call| tool_use(call, &call.input));
        self.message(text.into_iter().chain(calls).collect(), Some(reply.finish), reply.usage)
    }

    /// The input's tokens are not known until the ending, so `message_delta` carries them too.
    fn open(&mut self, batch: &mut Batch) {
        send(
            json!({"type": "message_start", "message": self.message(Vec::new(), None, TokenUsage::default())}),
            batch,
        );
    }

    fn text(&mut self, text: &str, batch: &mut Batch) {
        if !std::mem::replace(&mut self.has_text, true) {
            start_block(0, json!({"type": "text", "text": ""}), batch);
        }
        add_to_block(0, json!({"type": "text_delta", "text": text}), batch);
    }

    fn close(&mut self, reply: &Reply, batch: &mut Batch) {
        if self.has_text {
            stop_block(0, batch);
        }
        for (index, call) in (usize::from(self.has_text)..).zip(&reply.calls) {
            start_block(index, tool_use(call, &json!({})), batch);
            add_to_block(
                index,
                json!({"type": "input_json_delta", "partial_json": call.input.to_string()}),
                batch,
            );
            stop_block(index, batch);
        }
        let delta = json!({"stop_reason": stop_reason(reply.finish), "stop_sequence": null});
        send(json!({"type": "message_delta", "delta": delta, "usage": usage(reply.usage)}), batch);
        send(json!({"type": "message_stop"}), batch);
    }

    fn fail(error: &ApiError, batch: &mut Batch) {
        send(Self::error_body(error), batch);
    }
}

fn send(event: Value, batch: &mut Batch) {
    batch.name(event["type"].as_str().unwrap_or_default()).json(&event);
}

fn start_block(index: usize, block: Value, batch: &mut Batch) {
    send(json!({"type": "content_block_start", "index": index, "content_block": block}), batch);
}

fn add_to_block(index: usize, delta: Value, batch: &mut Batch) {
    send(json!({"type": "content_block_delta", "index": index, "delta": delta}), batch);
}

fn stop_block(index: usize, batch: &mut Batch) {
    send(json!({"type": "content_block_stop", "index": index}), batch);
}

fn tool_use(call: &FunctionCall, input: &Value) -> Value {
    json!({"type": "tool_use", "id": call.id, "name": call.name, "input": input})
}

fn stop_reason(finish: Finish) -> &'static str {
    match finish {
        Finish::Stop => "end_turn",
        Finish::Length => "max_tokens",
        Finish::ToolCalls => "tool_use",
    }
}

fn usage(usage: TokenUsage) -> Value {
    json!({"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens})
}
