//! The ways in which real model APIs differ from the two that they imitate, seen through the
//! compatible routes.

use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use iop_tests::vendor::{Vendor, WAYS, Way};
use iop_tests::{Fleet, PATIENCE, Value, assert_contains, json};

use crate::provider::respond;

const OPENAI: Way = WAYS[0];

/// A model API that gives these responses in turn.
struct Server {
    url: String,
    requests: Receiver<(String, Value)>,
}

impl Server {
    fn start(responses: impl IntoIterator<Item = String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let ((seen, requests), responses) = (channel(), Vec::from_iter(responses));
        std::thread::spawn(move || {
            for response in responses {
                seen.send(respond(listener.accept().unwrap().0, &response).unwrap()).ok();
            }
        });
        Self { url, requests }
    }

    /// A fleet in which this server is `provider/it`.
    fn fleet(&self, api: &str) -> Fleet {
        Fleet::setup().providers(&format!("it: {{api: {api}, base_url: '{}'}}", self.url)).start()
    }

    /// The body of the oldest request that has not been asked for.
    fn request(&self) -> Value {
        self.requests.recv_timeout(PATIENCE).unwrap().1
    }
}

fn stream(events: impl IntoIterator<Item = Value>) -> String {
    let events: String = events.into_iter().map(|event| format!("data: {event}\n\n")).collect();
    format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{events}")
}

fn chunks(deltas: &[Value], finish: &str) -> String {
    let chunks = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    stream(chunks.chain([json!({"choices": [{"delta": {}, "finish_reason": finish}]})])) + "data: [DONE]\n\n"
}

fn says(text: &str) -> String {
    chunks(&[json!({"content": text})], "stop")
}

/// Anthropic's stream of these blocks, each with its deltas.
fn message(blocks: &[(Value, Vec<Value>)], stop_reason: &str) -> String {
    let mut events = Vec::new();
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.extend(
            deltas.iter().map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
        );
    }
    events.push(json!({"type": "message_delta", "delta": {"stop_reason": stop_reason}}));
    events.push(json!({"type": "message_stop"}));
    stream(events)
}

fn text_block(text: &str) -> (Value, Vec<Value>) {
    (json!({"type": "text", "text": ""}), vec![json!({"type": "text_delta", "text": text})])
}

fn refuses(error: Value) -> String {
    format!("HTTP/1.1 400 Bad Request\r\n\r\n{}", json!({"error": error}))
}

fn weather_call(id: &str, city: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": "weather", "arguments": json!({"city": city}).to_string()}})
}

#[test]
fn an_empty_balance_is_quota_and_the_call_moves() {
    let words = "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing.";
    let empty = Server::start([refuses(json!({"type": "invalid_request_error", "message": words}))]);
    let funded = Server::start(vec![message(&[text_block("paid")], "end_turn"); 2]);
    let profile = |server: &Server| format!("{{api: anthropic, base_url: '{}', serves: pool}}", server.url);
    let fleet =
        Fleet::setup().providers(&format!("{{a: {}, b: {}}}", profile(&empty), profile(&funded))).start();
    for _ in 0..2 {
        assert_eq!(OPENAI.ask(&fleet.api, "pool", "hi").success(), "paid");
    }
    assert_eq!(empty.request()["model"], "a");
    OPENAI.ask(&fleet.api, "provider/a", "hi").failure(429, "quota");
}

#[test]
fn a_refusal_is_no_answer() {
    let server = Server::start([chunks(&[json!({"refusal": "I can"}), json!({"refusal": "not"})], "stop")]);
    let fleet = server.fleet("openai");
    assert_contains(OPENAI.ask(&fleet.api, "it", "hi").failure(502, "agent"), "refused to answer: I cannot");
}

#[test]
fn content_may_be_a_list_of_parts() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]});
    let deltas =
        [json!({"content": [thinking, {"type": "text", "text": "one "}]}), json!({"content": "two"})];
    let fleet = Server::start([chunks(&deltas, "stop")]).fleet("openai");
    let answer = OPENAI.ask(&fleet.api, "it", "hi");
    assert_eq!(answer.success(), "one two");
    assert_eq!(fleet.api.first_event(&answer.run.unwrap(), "thinking")["text"], "hm");
}

#[test]
fn reasoning_is_thinking_under_either_name() {
    let deltas = [json!({"reasoning": "hm", "reasoning_content": null}), json!({"content": "yes"})];
    let twice = [json!({"reasoning": "hm", "reasoning_content": "hm"}), json!({"content": "yes"})];
    let fleet = Server::start([chunks(&deltas, "stop"), chunks(&twice, "stop")]).fleet("openai");
    for _ in 0..2 {
        let events = fleet.api.events(&OPENAI.ask(&fleet.api, "it", "hi").run.unwrap());
        let thinking = events.iter().filter(|event| event["type"] == "thinking");
        assert_eq!(thinking.map(|event| event["text"].as_str().unwrap()).collect::<String>(), "hm");
    }
}

#[test]
fn a_finish_has_other_names() {
    let cases = [("eos", "stop"), ("model_length", "length")];
    let fleet =
        Server::start(cases.map(|(name, _)| chunks(&[json!({"content": "yes"})], name))).fleet("openai");
    for (_, finish) in cases {
        let answer = OPENAI.ask(&fleet.api, "it", "hi");
        assert_eq!((answer.text.as_str(), answer.finish.as_str()), ("yes", finish), "{answer:?}");
    }
}

#[test]
fn a_number_in_a_streams_error_is_its_status() {
    let cases =
        [(429, 429, "rate_limited"), (502, 503, "overloaded"), (400, 400, "invalid"), (402, 429, "quota")];
    let errors = cases.map(|(code, ..)| stream([json!({"error": {"code": code, "message": "no"}})]));
    let fleet = Server::start(errors).fleet("openai");
    for (_, status, kind) in cases {
        OPENAI.ask(&fleet.api, "it", "hi").failure(status, kind);
    }
}

#[test]
fn parallel_calls_need_no_index_of_their_own() {
    let calls = |index: Value| {
        let deltas = [("a", "Oslo"), ("b", "Rome")].map(|(id, city)| {
            let mut call = weather_call(id, city);
            call["index"] = index.clone();
            json!({"tool_calls": [call]})
        });
        chunks(&deltas, "stop")
    };
    let fleet = Server::start([calls(Value::Null), calls(json!(0))]).fleet("openai");
    for _ in 0..2 {
        let answer = OPENAI.send(&fleet.api, &OPENAI.with_tool(OPENAI.body("it", &["hi"])));
        let cities: Vec<_> = answer.calls.iter().map(|call| &call["input"]["city"]).collect();
        assert_eq!(cities, ["Oslo", "Rome"], "{answer:?}");
    }
}

/// Asks `provider/it`, and returns the next request of the loop, as a client that keeps only the
/// standard fields of a call would make it.
fn with_first_result(fleet: &Fleet, way: Way) -> Value {
    let body = way.with_tool(way.body("it", &["hi"]));
    let answer = way.send(&fleet.api, &body);
    assert_eq!(answer.finish, "tool_calls", "{answer:?}");
    assert!(answer.calls[0]["id"].as_str().unwrap().len() <= 40, "OpenAI takes no longer id");
    way.with_result(body, &answer.calls[0], "sunny")
}

#[test]
fn reasoning_and_signatures_go_back_to_the_server_that_sent_them() {
    let mut call = weather_call("own-id", "Oslo");
    call["extra_content"] = json!({"google": {"thought_signature": "c2ln"}});
    let detail = |text, signature: Value| json!([{"type": "reasoning.text", "index": 0, "text": text, "signature": signature}]);
    let deltas = [
        json!({"reasoning_content": "let me ", "reasoning_details": detail("let me ", Value::Null)}),
        json!({"reasoning_content": "look", "reasoning_details": detail("look", json!("sig"))}),
        json!({"tool_calls": [call]}),
    ];
    let server = Server::start(WAYS.iter().flat_map(|_| [chunks(&deltas, "tool_calls"), says("sunny")]));
    let other = Server::start([says("elsewhere")]);
    let profile = |server: &Server| format!("{{api: openai, base_url: '{}'}}", server.url);
    let mut fleet = Fleet::setup()
        .providers(&format!("{{it: {}, other: {}}}", profile(&server), profile(&other)))
        .start();

    let mut next = Value::Null;
    for way in WAYS.into_iter().rev() {
        next = with_first_result(&fleet, way);
        if way.stream && way.vendor == Vendor::OpenAi {
            fleet.edge.restart();
            fleet.wait_online();
        }
        assert_eq!(way.send(&fleet.api, &next).success(), "sunny");
        server.request();
        let messages = server.request()["messages"].take();
        let expected = json!({
            "role": "assistant", "tool_calls": [call],
            "reasoning_content": "let me look", "reasoning_details": detail("let me look", json!("sig")),
        });
        assert_eq!((&messages[1], &messages[2]["tool_call_id"]), (&expected, &json!("own-id")));
    }

    next["model"] = "other".into();
    OPENAI.send(&fleet.api, &next).success();
    assert_eq!(
        other.request()["messages"][1],
        json!({"role": "assistant", "tool_calls": [weather_call("own-id", "Oslo")]})
    );
}

#[test]
fn thinking_blocks_go_back_at_the_start_of_their_message() {
    let redacted = json!({"type": "redacted_thinking", "data": "xyz"});
    let tool_use = |input| json!({"type": "tool_use", "id": "toolu_1", "name": "weather", "input": input});
    let thinking = [
        json!({"type": "thinking_delta", "thinking": "hm"}),
        json!({"type": "signature_delta", "signature": "sig"}),
    ];
    let blocks = [
        (json!({"type": "thinking", "thinking": "", "signature": ""}), thinking.to_vec()),
        (redacted.clone(), vec![]),
        text_block("Looking"),
        (
            tool_use(json!({})),
            vec![json!({"type": "input_json_delta", "partial_json": r#"{"city":"Oslo"}"#})],
        ),
    ];
    let server = Server::start([message(&blocks, "tool_use"), message(&[text_block("sunny")], "end_turn")]);
    let fleet = server.fleet("anthropic");
    let mut next = with_first_result(&fleet, OPENAI);
    next["messages"][1]["content"] = "Looking".into();
    OPENAI.send(&fleet.api, &next).success();
    server.request();
    let expected = json!([
        {"type": "thinking", "thinking": "hm", "signature": "sig"}, redacted,
        {"type": "text", "text": "Looking"}, tool_use(json!({"city": "Oslo"})),
    ]);
    assert_eq!(server.request()["messages"][1]["content"], expected);
}

#[test]
fn a_call_whose_run_is_not_stored_goes_back_as_it_is() {
    let server = Server::start([says("fine")]);
    let fleet = server.fleet("openai");
    let call = json!({"id": format!("iop_{}_3", "A".repeat(22)), "name": "weather", "input": {}});
    OPENAI.send(&fleet.api, &OPENAI.with_result(OPENAI.body("it", &["hi"]), &call, "sunny")).success();
    assert_eq!(server.request()["messages"][2]["tool_call_id"], call["id"]);
}

#[test]
fn the_token_limit_has_the_name_that_its_server_takes() {
    let words = "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.";
    let refusal =
        refuses(json!({"message": words, "type": "invalid_request_error", "code": "unsupported_parameter"}));
    let server = Server::start([says("1"), refusal, says("2"), says("3")]);
    let fleet = server.fleet("openai");
    let (old, new) = (json!([1000, null]), json!([null, 1000]));
    for (answer, limits) in [("1", vec![&old]), ("2", vec![&old, &new]), ("3", vec![&new])] {
        assert_eq!(OPENAI.ask(&fleet.api, "it", "hi").success(), answer);
        for limit in limits {
            let request = server.request();
            assert_eq!(json!([request["max_tokens"], request["max_completion_tokens"]]), *limit);
        }
    }
}

#[test]
fn azure_gets_its_version_and_its_header() {
    let server = Server::start([says("yes")]);
    let profile =
        format!("it: {{api: openai, base_url: '{}/?api-version=2024-10-21', api_key_env: KEY}}", server.url);
    let fleet = Fleet::setup().providers(&profile).env("KEY", "made-up").start();
    OPENAI.ask(&fleet.api, "it", "hi").success();
    let (head, _) = server.requests.recv_timeout(PATIENCE).unwrap();
    assert_contains(&head, "POST /v1/chat/completions?api-version=2024-10-21 ");
    assert_contains(&head, "\napi-key: made-up");
}

#[test]
fn a_json_object_is_asked_of_anthropic_in_words_and_checked() {
    let texts = [r#"{"a": 1}"#, "```json\n{\"a\": 1}\n```", "Sure, here it is"];
    let server = Server::start(texts.map(|text| message(&[text_block(text)], "end_turn")));
    let fleet = server.fleet("anthropic");
    let ask = |way: Way| {
        let mut body = way.body("it", &["hi"]);
        body["response_format"] = json!({"type": "json_object"});
        way.send(&fleet.api, &body)
    };
    assert_eq!(ask(OPENAI).success(), texts[0]);
    let request = server.request();
    assert_eq!(request.get("output_config"), None);
    assert_contains(request["system"].as_str().unwrap(), "JSON object");
    assert_eq!(ask(WAYS[1]).success(), texts[0]);
    assert_contains(ask(OPENAI).failure(502, "agent"), "`response_format`");
}

#[test]
fn too_long_a_prompt_is_refused_in_the_form_that_each_sdk_knows() {
    let errors = [
        refuses(
            json!({"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"}),
        ),
        refuses(json!({"code": "context_length_exceeded", "message": "Too much."})),
        stream([
            json!({"error": {"code": 400, "message": "This endpoint's maximum context length is 8 tokens"}}),
        ]),
    ];
    let fleet = Server::start(WAYS.iter().flat_map(|_| errors.clone())).fleet("openai");
    for way in WAYS.into_iter().flat_map(|way| [way; 3]) {
        let answer = way.ask(&fleet.api, "it", "hi");
        let (message, error) = (answer.failure(400, "invalid"), &answer.error);
        assert!(error["type"] == "invalid_request_error" && !answer.should_retry, "{answer:?}");
        match way.vendor {
            Vendor::OpenAi | Vendor::Responses => {
                assert_eq!([&error["code"], &error["param"]], ["context_length_exceeded", "messages"])
            }
            Vendor::Anthropic => assert!(message.starts_with("prompt is too long"), "{message}"),
        }
    }
}
