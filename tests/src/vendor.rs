//! A strict client of the compatible routes, which reads both vendors' replies into one form.

use serde_json::{Value, json};

use crate::{Api, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    OpenAi,
    Anthropic,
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

#[derive(Debug, Default)]
pub struct Answer {
    pub status: u16,
    pub run: Option<String>,
    pub text: String,
    /// Each as `{id, name, input}`.
    pub calls: Vec<Value>,
    /// In OpenAI's words. Empty after an error.
    pub finish: String,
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
        }
    }

    /// A request whose messages take turns, from the user's first to the user's last.
    pub fn body(self, model: &str, texts: &[&str]) -> Value {
        let roles = ["user", "assistant"].iter().cycle();
        let messages: Value =
            roles.zip(texts).map(|(role, text)| json!({"role": role, "content": text})).collect();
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
        };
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
            Vendor::OpenAi => assert!(error["code"].is_string() && error.get("param").is_some(), "{body}"),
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
            Some("end_turn") => "stop",
            Some("max_tokens") => "length",
            Some("tool_use") => "tool_calls",
            None => "",
            Some(other) => panic!("the stop reason {other}"),
        };
        let count = |name| message["usage"][name].as_u64().unwrap();
        (self.finish, self.tokens) = (finish.to_owned(), (count("input_tokens"), count("output_tokens")));
    }

    fn take_events(&mut self, stream: &str) {
        let (mut message, mut blocks, mut order) = (Value::Null, Vec::<Value>::new(), String::new());
        for event in stream.split_terminator("\n\n").filter(|event| !event.starts_with(':')) {
            let (name, data) = event.strip_prefix("event: ").unwrap().split_once("\ndata: ").unwrap();
            let event = parse(data);
            assert_eq!(event["type"], name);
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
}

fn messages(body: &mut Value) -> &mut Vec<Value> {
    body["messages"].as_array_mut().unwrap()
}

#[track_caller]
fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap_or_else(|error| panic!("{error}, in: {json}"))
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}
