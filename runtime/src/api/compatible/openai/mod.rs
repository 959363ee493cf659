//! OpenAI's chat completions.

mod request;
pub(super) mod shapes;

use serde::Serialize;
use serde_json::{Value, json};

use super::Vendor;
use super::chat_request::ChatRequest;
use super::reply::{FunctionCall, Reply};
use crate::api::ApiError;
use crate::api::sse::Batch;
use crate::domain::{ErrorCode, Request, Run, TokenUsage};
use crate::edge::Edge;

#[derive(Default)]
pub struct OpenAi {
    id: String,
    created: i64,
    model: String,
    stream_usage: bool,
}

impl OpenAi {
    fn envelope(&self, object: &str, choices: Value) -> Value {
        json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices})
    }

    fn chunk(&self, delta: Value, finish_reason: Value, batch: &mut Batch) {
        let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish_reason});
        let mut chunk = self.envelope("chat.completion.chunk", json!([choice]));
        if self.stream_usage {
            chunk["usage"] = Value::Null;
        }
        batch.json(&chunk);
    }
}

impl Vendor for OpenAi {
    type Body = request::CompletionBody;

    async fn read(body: Self::Body, _: &Edge) -> Result<ChatRequest, ApiError> {
        request::read(body)
    }

    fn error_body(error: &ApiError) -> Value {
        let is_overflow = error.code == Some(ErrorCode::ContextOverflow);
        let (class, code) = match (error.status.as_u16(), error.kind.as_str()) {
            _ if is_overflow => ("invalid_request_error", "context_length_exceeded"),
            (_, "quota") => ("insufficient_quota", "insufficient_quota"),
            (429, _) => ("rate_limit_error", "rate_limit_exceeded"),
            (401, _) => ("invalid_request_error", "invalid_api_key"),
            (404, "not_found") => ("invalid_request_error", "model_not_found"),
            (..500, kind) => ("invalid_request_error", kind),
            (_, kind) => ("server_error", kind),
        };
        // Some clients know an overflow by its code, and others by these words.
        let (opening, param) = if is_overflow {
            ("This model's maximum context length is exceeded: ", Some("messages"))
        } else {
            ("", error.field.as_deref())
        };
        let message = format!("{opening}{}", error.message);
        json!({"error": {"message": message, "type": class, "param": param, "code": code, "kind": error.kind}})
    }

    fn new(_: &Request, stream_usage: bool) -> Self {
        Self { stream_usage, ..Self::default() }
    }

    fn begin(&mut self, run: &Run) {
        self.id = format!("chatcmpl-{}", run.id);
        (self.created, self.model) = (run.created_at.as_second(), run.target.clone());
    }

    fn whole(&self, reply: &Reply) -> impl Serialize {
        let only_calls = reply.text.is_empty() && !reply.calls.is_empty();
        let mut message =
            json!({"role": "assistant", "content": (!only_calls).then_some(&reply.text), "refusal": null});
        if !reply.calls.is_empty() {
            message["tool_calls"] = reply.calls.iter().map(tool_call).collect();
        }
        let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": reply.finish});
        let mut completion = self.envelope("chat.completion", json!([choice]));
        completion["usage"] = usage(reply.usage);
        completion
    }

    fn open(&mut self, batch: &mut Batch) {
        self.chunk(json!({"role": "assistant", "content": ""}), Value::Null, batch);
    }

    fn text(&mut self, text: &str, batch: &mut Batch) {
        self.chunk(json!({"content": text}), Value::Null, batch);
    }

    fn close(&mut self, reply: &Reply, batch: &mut Batch) {
        for (index, mut call) in reply.calls.iter().map(tool_call).enumerate() {
            call["index"] = index.into();
            self.chunk(json!({"tool_calls": [call]}), Value::Null, batch);
        }
        self.chunk(json!({}), json!(reply.finish), batch);
        if self.stream_usage {
            let mut chunk = self.envelope("chat.completion.chunk", json!([]));
            chunk["usage"] = usage(reply.usage);
            batch.json(&chunk);
        }
        batch.word("[DONE]");
    }

    fn fail(&mut self, error: &ApiError, batch: &mut Batch) {
        batch.json(&Self::error_body(error));
    }
}

fn tool_call(call: &FunctionCall) -> Value {
    json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.input.to_string()}})
}

fn usage(TokenUsage { input_tokens, output_tokens, .. }: TokenUsage) -> Value {
    let total = input_tokens.saturating_add(output_tokens);
    json!({"prompt_tokens": input_tokens, "completion_tokens": output_tokens, "total_tokens": total})
}
