//! Anthropic's messages.

use hyper::HeaderMap;
use serde_json::{Value, json};

use super::{Piece, Vendor, model_and_messages};
use crate::json::{content_text, items, merged, text};
use crate::model::{Failure, INPUT_TOKENS, OUTPUT_TOKENS};
use crate::process::Process;
use crate::{Message, Request, Role};

pub struct Anthropic {
    /// The reply before it has content.
    message: Value,
    /// The type of the block being streamed.
    open_block: Value,
    blocks: usize,
}

impl Anthropic {
    pub fn new(process: &Process) -> Self {
        let message = json!({
            "id": process.id("msg_"), "type": "message", "role": "assistant", "content": [], "stop_reason": null,
            "stop_sequence": null, "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
        });
        Self { message, open_block: Value::Null, blocks: 0 }
    }

    fn close_block(&self) -> String {
        match self.blocks.checked_sub(1) {
            Some(index) => event("content_block_stop", json!({"index": index})),
            None => event("message_start", json!({"message": self.message})) + &event("ping", json!({})),
        }
    }

    /// A delta, after whatever must be closed and opened for it.
    fn delta(&mut self, empty: Value, delta: Value) -> String {
        let mut events = String::new();
        if self.open_block != empty["type"] {
            events = self.close_block()
                + &event("content_block_start", json!({"index": self.blocks, "content_block": empty}));
            (self.open_block, self.blocks) = (empty["type"].clone(), self.blocks + 1);
        }
        events + &event("content_block_delta", json!({"index": self.blocks - 1, "delta": delta}))
    }

    fn ending(&self, reason: &str) -> String {
        let fields = json!({"delta": {"stop_reason": reason, "stop_sequence": null}, "usage": {"output_tokens": OUTPUT_TOKENS}});
        self.close_block() + &event("message_delta", fields) + &event("message_stop", json!({}))
    }
}

fn event(kind: &str, fields: Value) -> String {
    format!("event: {kind}\ndata: {}\n\n", merged(json!({"type": kind}), fields))
}

impl Vendor for Anthropic {
    fn parse(&mut self, headers: &HeaderMap, body: &Value) -> Result<Request, String> {
        let (model, given) = model_and_messages(body)?;
        self.message["model"] = json!(model);
        if !headers.contains_key("anthropic-version") {
            return Err("anthropic-version: header is required".into());
        }
        body["max_tokens"].as_u64().ok_or("max_tokens: Field required")?;
        let functions = items(&body["tools"]).map(|tool| {
            let name = tool["name"].as_str().filter(|_| tool["input_schema"].is_object());
            name.map(str::to_owned).ok_or("tools: `name` and `input_schema` are required")
        });

        let (mut messages, mut open_calls) = (Vec::new(), Vec::new());
        for message in given {
            let role = match text(&message["role"]) {
                "user" => Role::User,
                "assistant" => Role::Assistant,
                role => return Err(format!("messages: Unexpected role \"{role}\"")),
            };
            let bare = message["content"].as_str().map(|text| json!({"type": "text", "text": text}));
            for block in items(&message["content"]).chain(&bare) {
                messages.push(match text(&block["type"]) {
                    "text" if text(&block["text"]).is_empty() => {
                        return Err("messages: text content blocks must be non-empty".into());
                    }
                    "text" => Message { role, text: text(&block["text"]).to_owned() },
                    "tool_use" if block["input"].is_object() => {
                        open_calls.push(block["id"].clone());
                        Message {
                            role: Role::Call,
                            text: format!("{} {}", text(&block["name"]), block["input"]),
                        }
                    }
                    "tool_result" if open_calls.contains(&block["tool_use_id"]) => {
                        Message { role: Role::CallResult, text: content_text(&block["content"]) }
                    }
                    kind => return Err(format!("messages: unexpected or malformed `{kind}` block")),
                });
            }
        }
        Ok(Request {
            system: (!body["system"].is_null()).then(|| content_text(&body["system"])),
            functions: functions.collect::<Result<_, _>>()?,
            model: model.to_owned(),
            ..Request::from_messages(&messages)
        })
    }

    fn error(&self, failure: Failure, message: &str) -> Value {
        let kind = match failure.status() {
            401 => "authentication_error",
            429 => "rate_limit_error",
            529 => "overloaded_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": message}})
    }

    fn events(&mut self, piece: &Piece) -> String {
        match piece {
            Piece::Thinking(text) => self.delta(
                json!({"type": "thinking", "thinking": ""}),
                json!({"type": "thinking_delta", "thinking": text}),
            ),
            Piece::Text(text) => {
                self.delta(json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}))
            }
            Piece::Done(_) => self.ending("end_turn"),
            Piece::Call { id, name, arguments } => {
                let empty = json!({"type": "tool_use", "id": id, "name": name, "input": {}});
                let parts = crate::markers::cut(&arguments.to_string()).into_iter();
                let deltas = parts.map(|part| {
                    self.delta(empty.clone(), json!({"type": "input_json_delta", "partial_json": part}))
                });
                deltas.collect::<String>() + &self.ending("tool_use")
            }
        }
    }

    fn whole(&self, last: &Piece) -> Value {
        let (block, reason) = match last {
            Piece::Call { id, name, arguments } => {
                (json!({"type": "tool_use", "id": id, "name": name, "input": arguments}), "tool_use")
            }
            Piece::Done(text) | Piece::Text(text) | Piece::Thinking(text) => {
                (json!({"type": "text", "text": text}), "end_turn")
            }
        };
        let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS});
        merged(self.message.clone(), json!({"content": [block], "stop_reason": reason, "usage": usage}))
    }
}
