//! OpenAI's chat completions.

use hyper::HeaderMap;
use serde_json::{Value, json};

use super::{Piece, Vendor, model_and_messages};
use crate::json::{content_text, items, merged, text};
use crate::model::{Failure, INPUT_TOKENS, OUTPUT_TOKENS};
use crate::process::Process;
use crate::{Message, Request, Role};

pub struct OpenAi {
    /// What every chunk and the whole reply begin with.
    head: Value,
    include_usage: bool,
    started: bool,
}

impl OpenAi {
    pub fn new(process: &Process) -> Self {
        let head = json!({"id": process.id("chatcmpl-"), "created": process.world.now().as_second()});
        Self { head, include_usage: false, started: false }
    }

    fn chunk(&self, fields: Value) -> String {
        let head = merged(self.head.clone(), json!({"object": "chat.completion.chunk"}));
        format!("data: {}\n\n", merged(head, fields))
    }

    fn delta(&self, delta: Value, finish: Option<&str>) -> String {
        self.chunk(json!({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}))
    }

    fn ending(&self, finish: &str) -> String {
        let usage = self.include_usage.then(|| self.chunk(json!({"choices": [], "usage": usage()})));
        self.delta(json!({}), Some(finish)) + &usage.unwrap_or_default() + "data: [DONE]\n\n"
    }
}

fn usage() -> Value {
    json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS})
}

fn tool_call(id: &str, name: &str, arguments: &str) -> Value {
    json!({"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}

impl Vendor for OpenAi {
    fn parse(&mut self, _: &HeaderMap, body: &Value) -> Result<Request, String> {
        let (model, given) = model_and_messages(body)?;
        self.head["model"] = json!(model);
        self.include_usage = body["stream_options"]["include_usage"] == true;
        if !body["stream_options"].is_null() && body["stream"] != true {
            return Err("The 'stream_options' parameter is only allowed when 'stream' is enabled.".into());
        }
        if body["tools"] == json!([]) || body["tools"].is_null() && !body["tool_choice"].is_null() {
            return Err("'tools' must not be empty, and 'tool_choice' is only allowed with it.".into());
        }
        let functions = items(&body["tools"]).map(|tool| {
            let name = tool["function"]["name"].as_str().filter(|_| tool["type"] == "function");
            name.map(str::to_owned).ok_or("Missing required parameter: 'tools[].function.name'.")
        });

        let (mut system, mut messages, mut open_calls) = (Vec::new(), Vec::new(), Vec::new());
        for message in given {
            let content = content_text(&message["content"]);
            match text(&message["role"]) {
                "system" | "developer" => system.push(content),
                "user" => messages.push(Message { role: Role::User, text: content }),
                "assistant" => {
                    messages.extend(
                        (!content.is_empty()).then_some(Message { role: Role::Assistant, text: content }),
                    );
                    for call in items(&message["tool_calls"]) {
                        let arguments =
                            call["function"]["arguments"].as_str().ok_or("'arguments' must be a string.")?;
                        let text = format!("{} {arguments}", text(&call["function"]["name"]));
                        messages.push(Message { role: Role::Call, text });
                        open_calls.push(&call["id"]);
                    }
                }
                "tool" if open_calls.contains(&&message["tool_call_id"]) => {
                    messages.push(Message { role: Role::CallResult, text: content });
                }
                "tool" => {
                    return Err("A message with role 'tool' must answer a message with 'tool_calls'.".into());
                }
                role => return Err(format!("Invalid value for 'role': '{role}'.")),
            }
        }
        Ok(Request {
            system: (!system.is_empty()).then(|| system.join("\n")),
            functions: functions.collect::<Result<_, _>>()?,
            model: model.to_owned(),
            ..Request::from_messages(&messages)
        })
    }

    fn error(&self, failure: Failure, message: &str) -> Value {
        let (kind, code) = match (failure, failure.status()) {
            (Failure::Spent { .. }, _) => ("insufficient_quota", Some("insufficient_quota")),
            (_, 401) => ("invalid_request_error", Some("invalid_api_key")),
            (_, 429) => ("requests", Some("rate_limit_exceeded")),
            (_, 500..) => ("server_error", None),
            _ => ("invalid_request_error", None),
        };
        json!({"error": {"message": message, "type": kind, "param": null, "code": code}})
    }

    fn events(&mut self, piece: &Piece) -> String {
        let is_first = !std::mem::replace(&mut self.started, true);
        let opening = is_first.then(|| self.delta(json!({"role": "assistant", "content": ""}), None));
        let events = match piece {
            Piece::Thinking(text) => self.delta(json!({"reasoning_content": text}), None),
            Piece::Text(text) => self.delta(json!({"content": text}), None),
            Piece::Done(_) => self.ending("stop"),
            Piece::Call { id, name, arguments } => {
                let parts = crate::markers::cut(&arguments.to_string()).into_iter();
                let parts = parts.map(|part| json!({"index": 0, "function": {"arguments": part}}));
                let calls = std::iter::once(tool_call(id, name, "")).chain(parts);
                calls.map(|call| self.delta(json!({"tool_calls": [call]}), None)).collect::<String>()
                    + &self.ending("tool_calls")
            }
        };
        opening.unwrap_or_default() + &events
    }

    fn whole(&self, last: &Piece) -> Value {
        let (message, finish) = match last {
            Piece::Call { id, name, arguments } => (
                json!({"content": null, "tool_calls": [tool_call(id, name, &arguments.to_string())]}),
                "tool_calls",
            ),
            Piece::Done(text) | Piece::Text(text) | Piece::Thinking(text) => {
                (json!({"content": text}), "stop")
            }
        };
        let choice = json!({"index": 0, "message": merged(json!({"role": "assistant"}), message), "finish_reason": finish});
        merged(self.head.clone(), json!({"object": "chat.completion", "choices": [choice], "usage": usage()}))
    }
}
