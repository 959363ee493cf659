//! Anthropic's messages.

mod request;

use axum::http::HeaderMap;
use serde::Serialize;
use serde_json::{Value, json};

use super::Vendor;
use super::chat_request::ChatRequest;
use super::reply::{FunctionCall, Reply};
use crate::api::ApiError;
use crate::api::sse::Batch;
use crate::domain::{ErrorCode, Finish, Request, Run, TokenUsage};
use crate::edge::Edge;

pub fn is_client(headers: &HeaderMap) -> bool {
    headers.contains_key("anthropic-version")
}

#[derive(Default)]
pub struct Anthropic {
    id: String,
    model: String,
    /// The text is block 0, once there is any.
    has_text: bool,
}

impl Anthropic {
    fn message(&self, content: Vec<Value>, reply: Option<&Reply>) -> Value {
        json!({
            "id": self.id, "type": "message", "role": "assistant", "model": self.model, "content": content,
            "stop_reason": reply.map(stop_reason), "stop_sequence": reply.map(|reply| &reply.stop_sequence),
            "usage": usage(reply.map(|reply| reply.usage).unwrap_or_default()),
        })
    }
}

impl Vendor for Anthropic {
    type Body = request::MessagesBody;

    async fn read(body: Self::Body, _: &Edge) -> Result<ChatRequest, ApiError> {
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
        let mut body =
            json!({"type": "error", "error": {"type": class, "message": message, "kind": error.kind}});
        if error.field.as_deref() == Some("thread") {
            // On this, the SDK sends the whole history by itself.
            body["error"]["details"] = json!({"error_code": "thread_unsupported_request"});
        }
        body
    }

    fn new(_: &Request, _: bool) -> Self {
        Self::default()
    }

    fn begin(&mut self, run: &Run) {
        (self.id, self.model) = (format!("msg_{}", run.id), run.target.clone());
    }

    fn whole(&self, reply: &Reply) -> impl Serialize {
        let text = (!reply.text.is_empty()).then(|| json!({"type": "text", "text": reply.text}));
        let calls = reply.calls.iter().map(|call| tool_use(call, &call.input));
        self.message(text.into_iter().chain(calls).collect(), Some(reply))
    }

    /// The input's tokens are not known until the ending, so `message_delta` carries them too.
    fn open(&mut self, batch: &mut Batch) {
        send(json!({"type": "message_start", "message": self.message(Vec::new(), None)}), batch);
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
        let delta = json!({"stop_reason": stop_reason(reply), "stop_sequence": reply.stop_sequence});
        send(json!({"type": "message_delta", "delta": delta, "usage": usage(reply.usage)}), batch);
        send(json!({"type": "message_stop"}), batch);
    }

    fn fail(&mut self, error: &ApiError, batch: &mut Batch) {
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

fn stop_reason(reply: &Reply) -> &'static str {
    match reply.finish {
        Finish::Stop if reply.stop_sequence.is_some() => "stop_sequence",
        Finish::Stop => "end_turn",
        Finish::Length => "max_tokens",
        Finish::ToolCalls => "tool_use",
    }
}

fn usage(usage: TokenUsage) -> Value {
    json!({"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens})
}
