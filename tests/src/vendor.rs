//! A strict client of the compatible routes, which reads both vendors' replies into one form.

use serde_json::{Value, json};

use crate::{Api, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    OpenAi,
    Anthropic,
    Responses,
}

/// One way to make a call.
#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub vendor: Vendor,
    pub stream: bool,
}

pub const WAYS: [Way; 4] = [
    Way { vendor: Vendor::OpenAi, stream: false },
    Way { vendor: Vendor::OpenAi, stream: true },
    Way { vendor: Vendor::Anthropic, stream: false },
    Way { vendor: Vendor::Anthropic, stream: true },
];

/// Apart from [`WAYS`], since these bodies have `input` in place of `messages`.
pub const RESPONSES: [Way; 2] =
    [Way { vendor: Vendor::Responses, stream: false }, Way { vendor: Vendor::Responses, stream: true }];

#[derive(Debug, Default)]
pub struct Answer {
    pub status: u16,
    pub run: Option<String>,
    pub text: String,
    /// Each as `{id, name, input}`.
    pub calls: Vec<Value>,
    /// In OpenAI's words. Empty after an error.
    pub finish: String,
    pub stop_sequence: Option<String>,
    /// Input and output.
    pub tokens: (u64, u64),
    /// The vendor's error object, from the body or from the stream; or null.
    pub error: Value,
    pub retry_after: Option<u64>,
    pub should_retry: bool,
}

impl Way {
    pub fn path(self) -> &'static str {
        match self.vendor {
            Vendor::OpenAi => "/v1/chat/completions",
            Vendor::Anthropic => "/v1/messages",
            Vendor::Responses => "/v1/responses",
        }
    }

    /// A request whose messages take turns, from the user's first to the user's last.
    pub fn body(self, model: &str, texts: &[&str]) -> Value {
        let roles = ["user", "assistant"].iter().cycle();
        let messages: Value =
            roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect();
        if self.vendor == Vendor::Responses {
            return json!({"model": model, "input": messages, "max_output_tokens": 1000, "stream": self.stream});
        }
        let mut body =
            json!({"model": model, "messages": messages, "max_tokens": 1000, "stream": self.stream});
        if self.stream && self.vendor == Vendor::OpenAi {
            body["stream_options"] = json!({"include_usage": true});
        }
        body
    }

    pub fn with_system(self, mut body: Value, system: &str) -> Value {
        match self.vendor {
            Vendor::OpenAi => messages(&mut body).insert(0, json!({"role": "system", "content": system})),
            Vendor::Anthropic => body["system"] = system.into(),
            Vendor::Responses => body["instructions"] = system.into(),
        }
        body
    }

    /// Offers the function `weather`, which takes a `city`.
    pub fn with_tool(self, mut body: Value) -> Value {
        let schema =
            json!({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]});
        let (name, description) = ("weather", "The weather in a city");
        body["tools"] = match self.vendor {
            Vendor::OpenAi => {
                json!([{"type": "function", "function": {"name": name, "description": description, "parameters": schema}}])
            }
            Vendor::Anthropic => json!([{"name": name, "description": description, "input_schema": schema}]),
            Vendor::Responses => {
                json!([{"type": "function", "name": name, "description": description, "parameters": schema}])
            }
        };
        body
    }

    /// Offers `weather`, and demands a call of it.
    pub fn with_forced_tool(self, body: Value) -> Value {
        let mut body = self.with_tool(body);
        body["tool_choice"] = match self.vendor {
            Vendor::OpenAi => json!({"type": "function", "function": {"name": "weather"}}),
            Vendor::Anthropic => json!({"type": "tool", "name": "weather"}),
            Vendor::Responses => json!({"type": "function", "name": "weather"}),
        };
        body
    }

    pub fn with_schema(self, mut body: Value, schema: &Value) -> Value {
        let format = json!({"type": "json_schema", "name": "answer", "schema": schema, "strict": true});
        match self.vendor {
            Vendor::OpenAi => body["response_format"] = json!({"type": "json_schema", "json_schema": format}),
            Vendor::Anthropic => body["output_config"] = json!({"format": format}),
            Vendor::Responses => body["text"] = json!({"format": format}),
        }
        body
    }

    /// Adds one of [`Answer::calls`] and its result.
    pub fn with_result(self, mut body: Value, call: &Value, result: &str) -> Value {
        let (id, name, input) = (&call["id"], &call["name"], &call["input"]);
        let function = json!({"name": name, "arguments": input.to_string()});
        messages(&mut body).extend(match self.vendor {
            Vendor::OpenAi => [
                json!({"role": "assistant", "content": null, "tool_calls": [{"id": id, "type": "function", "function": function}]}),
                json!({"role": "tool", "tool_call_id": id, "content": result}),
            ],
            Vendor::Anthropic => [
                json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": name, "input": input}]}),
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": result}]}),
            ],
            Vendor::Responses => [
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()}),
                json!({"type": "function_call_output", "call_id": id, "output": result}),
            ],
        });
        body
    }

    #[track_caller]
    pub fn ask(self, api: &Api, model: &str, prompt: &str) -> Answer {
        self.send(api, &self.body(model, &[prompt]))
    }

    #[track_caller]
    pub fn send(self, api: &Api, body: &Value) -> Answer {
        self.read(&api.call("POST", self.path(), &[], body.to_string()))
    }

    /// Fails the test where the reply is not as the vendor specifies.
    #[track_caller]
    pub fn read(self, reply: &Reply) -> Answer {
        let mut answer = Answer {
            status: reply.status,
            run: reply.header("x-iop-run").map(str::to_owned),
            retry_after: reply.header("retry-after").map(|seconds| seconds.parse().unwrap()),
            should_retry: reply.header("x-should-retry") == Some("true"),
            ..Answer::default()
        };
        let is_stream = self.stream && reply.status == 200;
        let content_type = if is_stream { "text/event-stream" } else { "application/json" };
        assert_eq!(reply.header("content-type"), Some(content_type), "{reply:?}");
        match (self.vendor, is_stream) {
            (_, false) if reply.status != 200 => answer.take_error(self.vendor, &parse(&reply.text)),
            (Vendor::OpenAi, false) => answer.take_completion(&parse(&reply.text)),
            (Vendor::OpenAi, true) => answer.take_chunks(&reply.text),
            (Vendor::Anthropic, false) => answer.take_message(&parse(&reply.text)),
            (Vendor::Anthropic, true) => answer.take_events(&reply.text),
            (Vendor::Responses, false) => answer.take_response(&parse(&reply.text)),
            (Vendor::Responses, true) => answer.take_response_events(&reply.text),
        }
        answer
    }
}

impl Answer {
    /// The text, given that the answer ended by itself.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!((self.status, self.finish.as_str(), self.calls.len()), (200, "stop", 0), "{self:#?}");
        &self.text
    }

    /// The error's message, given this status and kind.
    #[track_caller]
    pub fn failure(&self, status: u16, kind: &str) -> &str {
        assert_eq!((self.status, self.error["kind"].as_str()), (status, Some(kind)), "{self:#?}");
        text(&self.error["message"])
    }

    fn take_error(&mut self, vendor: Vendor, body: &Value) {
        let error = &body["error"];
        assert!(error["type"].is_string() && error["message"].is_string(), "{body}");
        match vendor {
            Vendor::OpenAi | Vendor::Responses => {
                assert!(error["code"].is_string() && error.get("param").is_some(), "{body}")
            }
            Vendor::Anthropic => assert_eq!(body["type"], "error"),
        }
        self.error = error.clone();
    }

    fn take_completion(&mut self, body: &Value) {
        assert!(body["object"] == "chat.completion" && body["created"].is_u64() && body["model"].is_string());
        let choice = &body["choices"][0];
        assert_eq!((&choice["index"], &choice["message"]["role"]), (&json!(0), &json!("assistant")));
        self.take_delta(&choice["message"]);
        self.finish = text(&choice["finish_reason"]).to_owned();
        self.take_openai_usage(&body["usage"]);
    }

    fn take_chunks(&mut self, stream: &str) {
        let data: Vec<_> = stream.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
        let (last, chunks) = data.split_last().unwrap();
        let chunks: Vec<_> = chunks.iter().map(|chunk| parse(chunk)).collect();
        assert_eq!(chunks[0]["choices"][0]["delta"]["role"], "assistant");
        for (position, chunk) in chunks.iter().enumerate() {
            assert!(chunk["object"] == "chat.completion.chunk" && chunk["id"] == chunks[0]["id"], "{chunk}");
            if chunk["choices"] == json!([]) {
                assert_eq!(position, chunks.len() - 1, "usage comes last");
                self.take_openai_usage(&chunk["usage"]);
                continue;
            }
            let choice = &chunk["choices"][0];
            assert!(self.finish.is_empty() && chunk["usage"].is_null(), "{chunk}");
            if let Some(call) = choice["delta"]["tool_calls"].get(0) {
                assert_eq!(call["index"], self.calls.len());
            }
            self.take_delta(&choice["delta"]);
            self.finish = choice["finish_reason"].as_str().unwrap_or_default().to_owned();
        }
        match *last {
            "[DONE]" => assert!(!self.finish.is_empty(), "{stream}"),
            error => self.take_error(Vendor::OpenAi, &parse(error)),
        }
    }

    fn take_delta(&mut self, delta: &Value) {
        self.text += delta["content"].as_str().unwrap_or_default();
        for call in delta["tool_calls"].as_array().into_iter().flatten() {
            assert_eq!(call["type"], "function");
            let (name, input) = (&call["function"]["name"], parse(text(&call["function"]["arguments"])));
            self.calls.push(json!({"id": call["id"], "name": name, "input": input}));
        }
    }

    fn take_openai_usage(&mut self, usage: &Value) {
        self.tokens =
            (usage["prompt_tokens"].as_u64().unwrap(), usage["completion_tokens"].as_u64().unwrap());
        assert_eq!(usage["total_tokens"], self.tokens.0 + self.tokens.1);
    }

    fn take_message(&mut self, message: &Value) {
        assert!(
            message["type"] == "message" && message["role"] == "assistant" && message["model"].is_string()
        );
        for block in message["content"].as_array().unwrap() {
            match text(&block["type"]) {
                "text" => self.text += text(&block["text"]),
                "tool_use" => self
                    .calls
                    .push(json!({"id": block["id"], "name": block["name"], "input": block["input"]})),
                other => panic!("a block of type {other}"),
            }
        }
        let finish = match message["stop_reason"].as_str() {
            Some("end_turn" | "stop_sequence") => "stop",
            Some("max_tokens") => "length",
            Some("tool_use") => "tool_calls",
            None => "",
            Some(other) => panic!("the stop reason {other}"),
        };
        self.stop_sequence = message["stop_sequence"].as_str().map(str::to_owned);
        assert_eq!(self.stop_sequence.is_some(), message["stop_reason"] == "stop_sequence");
        let count = |name| message["usage"][name].as_u64().unwrap();
        (self.finish, self.tokens) = (finish.to_owned(), (count("input_tokens"), count("output_tokens")));
    }

    fn take_events(&mut self, stream: &str) {
        let (mut message, mut blocks, mut order) = (Value::Null, Vec::<Value>::new(), String::new());
        for (name, event) in named_events(stream) {
            order += &format!("{} ", name.trim_start_matches("content_"));
            match (name, &event["delta"], blocks.last_mut()) {
                ("message_start", ..) => message = event["message"].clone(),
                ("content_block_start", ..) => blocks.push(event["content_block"].clone()),
                ("content_block_delta", delta, Some(block)) if delta["type"] == "text_delta" => {
                    block["text"] = format!("{}{}", text(&block["text"]), text(&delta["text"])).into();
                }
                ("content_block_delta", delta, Some(block)) => {
                    block["input"] = parse(text(&delta["partial_json"]))
                }
                ("message_delta", delta, _) => {
                    message["stop_sequence"] = delta["stop_sequence"].clone();
                    (message["stop_reason"], message["usage"]) =
                        (delta["stop_reason"].clone(), event["usage"].clone());
                }
                ("error", ..) => self.take_error(Vendor::Anthropic, &event),
                _ => {}
            }
            assert!(event["index"].is_null() || event["index"] == blocks.len() - 1, "{event}");
        }
        let block = "block_start (block_delta )+";
        let grammar =
            format!("^message_start ({block}block_stop )*(message_delta message_stop|({block})?error) $");
        assert!(regex::Regex::new(&grammar).unwrap().is_match(&order), "{order}");
        message["content"] = blocks.into();
        self.take_message(&message);
    }

    fn take_response(&mut self, response: &Value) {
        assert!(response["object"] == "response" && response["error"].is_null(), "{response}");
        for item in response["output"].as_array().unwrap() {
            match text(&item["type"]) {
                "message" => self.text += text(&item["content"][0]["text"]),
                "function_call" => {
                    let input = parse(text(&item["arguments"]));
                    self.calls.push(json!({"id": item["call_id"], "name": item["name"], "input": input}));
                }
                other => panic!("an item of type {other}"),
            }
        }
        let finish = match (text(&response["status"]), response["incomplete_details"]["reason"].as_str()) {
            ("completed", None) if self.calls.is_empty() => "stop",
            ("completed", None) => "tool_calls",
            ("incomplete", Some("max_output_tokens")) => "length",
            other => panic!("the status {other:?}"),
        };
        let count = |name| response["usage"][name].as_u64().unwrap();
        (self.finish, self.tokens) = (finish.to_owned(), (count("input_tokens"), count("output_tokens")));
    }

    fn take_response_events(&mut self, stream: &str) {
        let (mut order, mut streamed, mut items) = (String::new(), String::new(), Vec::new());
        for (number, (name, event)) in named_events(stream).enumerate() {
            assert_eq!(event["sequence_number"], number);
            assert!(event["output_index"].is_null() || event["output_index"] == items.len(), "{event}");
            order += &format!("{} ", name.trim_start_matches("response."));
            match name {
                "response.output_text.delta" => streamed += text(&event["delta"]),
                "response.output_item.done" => items.push(event["item"].clone()),
                "response.completed" | "response.incomplete" => {
                    self.take_response(&event["response"]);
                    assert_eq!((&self.text, &event["response"]["output"]), (&streamed, &json!(items)));
                }
                "error" => self.take_error(Vendor::Responses, &event),
                _ => {}
            }
        }
        let begun = "output_item.added content_part.added (output_text.delta )*";
        let message = format!("{begun}output_text.done content_part.done output_item.done ");
        let call =
            "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done ";
        let grammar = format!(
            "^created in_progress (({message})?({call})*(completed|incomplete)|({begun})?error failed) $"
        );
        assert!(regex::Regex::new(&grammar).unwrap().is_match(&order), "{order}");
    }
}

fn named_events(stream: &str) -> impl Iterator<Item = (&str, Value)> {
    stream.split_terminator("\n\n").filter(|event| !event.starts_with(':')).map(|event| {
        let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
        let event = parse(data);
        assert_eq!(event["type"], name);
        (name, event)
    })
}

fn messages(body: &mut Value) -> &mut Vec<Value> {
    let key = if body["input"].is_array() { "input" } else { "messages" };
    body[key].as_array_mut().unwrap()
}

#[track_caller]
fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}, in: {json}"))
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
