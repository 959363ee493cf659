use serde_json::{Value, json};

use super::state::Origin;
use super::*;
use crate::domain::Function;

/// Makes a vendor's decoder.
type Read = fn() -> Box<dyn Decoder>;

const READ_OPENAI: Read = || Box::<openai::ChunkDecoder>::default();
const READ_ANTHROPIC: Read = || Box::<anthropic::EventDecoder>::default();

/// The events and the ending that a stream of these events comes to, one a line.
fn check(read: Read, stream: &[&str]) -> String {
    let offered =
        [Function { name: "add".into(), description: String::new(), parameters: Value::Null.into() }];
    let origin = Origin::new(ProviderApi::OpenAi, &"http://host".parse().unwrap());
    let (mut decoder, mut reply) = (read(), ModelReply::default());
    let read_all = stream.iter().try_for_each(|data| decoder.read(data, &mut reply));
    let mut bodies = std::mem::take(&mut reply.pending);
    let ending = match read_all.and_then(|()| reply.end(&offered, &origin, decoder.take_message_state())) {
        Ok((calls, done)) => {
            bodies.extend(calls);
            format!("{} {:?}", done.finish, done.usage.map(|usage| (usage.input_tokens, usage.output_tokens)))
        }
        Err(failure) => format!("{}: {failure}", failure.kind),
    };
    bodies.iter().map(|body| serde_json::to_string(body).unwrap() + "\n").collect::<String>() + &ending
}

const OPENAI: [&str; 7] = [
    r#"{"choices":[{"delta":{"role":"assistant","content":"Adding"}}],"usage":null}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"add","arguments":"{\"x\""}}]}}]}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":1,"id":"b","function":{"name":"add"}}]}}]}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":":1}"}}]}}]}"#,
    r#"{"choices":[{"delta":{},"finish_reason":"tool_calls"}]}"#,
    r#"{"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":5}}"#,
    "[DONE]",
];

const ANTHROPIC: [&str; 8] = [
    r#"{"type":"message_start","message":{"usage":{"input_tokens":4,"cache_read_input_tokens":6,"output_tokens":1}}}"#,
    r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Adding"}}"#,
    r#"{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"a","name":"add","input":{}}}"#,
    r#"{"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":"{\"x\""}}"#,
    r#"{"type":"content_block_delta","index":1,"delta":{"type":"input_json_delta","partial_json":":1}"}}"#,
    r#"{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"b","name":"add","input":{}}}"#,
    r#"{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":5}}"#,
    r#"{"type":"message_stop"}"#,
];

const BOTH: [(Read, &[&str]); 2] = [(READ_OPENAI, &OPENAI), (READ_ANTHROPIC, &ANTHROPIC)];

/// The last line of [`check`], for a stream with one piece of text replaced.
fn ending_with(read: Read, stream: &[&str], old: &str, new: &str) -> String {
    let stream: Vec<_> = stream.iter().map(|data| data.replace(old, new)).collect();
    let lines = check(read, &stream.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(!lines.contains("\"tool_call\""), "{lines}");
    lines.lines().last().unwrap().to_owned()
}

#[test]
fn both_vendors_streams_come_to_the_same() {
    let expected = r#"{"type":"delta","text":"Adding"}
{"type":"tool_call","id":"a","name":"add","input":{"x":1},"caller":true}
{"type":"tool_call","id":"b","name":"add","input":{},"caller":true}
tool_calls Some((10, 5))"#;
    for (read, stream) in BOTH {
        assert_eq!(check(read, stream), expected);
    }
}

#[test]
fn a_stream_that_is_cut_anywhere_is_a_failure() {
    for (read, stream) in BOTH {
        let only_the_end = &stream[stream.len() - 1..];
        for cut in (0..stream.len()).map(|length| &stream[..length]).chain([only_the_end]) {
            assert!(check(read, cut).ends_with("crashed: the stream ended before the answer did"), "{cut:?}");
        }
    }
}

#[test]
fn a_call_that_cannot_be_run_is_not_passed_on() {
    for (read, stream) in BOTH {
        assert!(
            ending_with(read, stream, ":1}\"", ":1\"").starts_with("agent: the model's arguments for add")
        );
        assert_eq!(
            ending_with(read, stream, "\"add\"", "\"rm\""),
            "agent: the model called \"rm\", which it was not offered"
        );
    }
    assert_eq!(ending_with(READ_OPENAI, &OPENAI, ":\"tool_calls\"", ":\"length\""), "length Some((10, 5))");
}

#[test]
fn an_error_or_a_filter_in_the_stream_fails_the_run() {
    let overloaded = r#"{"type":"error","error":{"type":"overloaded_error","message":"busy"}}"#;
    for (read, _) in BOTH {
        assert_eq!(check(read, &[overloaded]), "overloaded: busy");
    }
    assert!(
        ending_with(READ_OPENAI, &OPENAI, ":\"tool_calls\"", ":\"content_filter\"")
            .starts_with("agent: the model stopped")
    );
}

/// The calls that these fragments come to, each as `id input`.
fn calls_of(fragments: &[(Option<u64>, &str, &str, Value)]) -> Vec<String> {
    let chunk = |(index, id, name, arguments): &(_, _, _, _)| {
        let call = json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
        json!({"choices": [{"delta": {"tool_calls": [call]}}]}).to_string()
    };
    let chunks: Vec<_> = fragments.iter().map(chunk).collect();
    let stream: Vec<_> = chunks.iter().map(String::as_str).chain([OPENAI[4], "[DONE]"]).collect();
    let lines = check(READ_OPENAI, &stream);
    assert!(lines.ends_with("tool_calls None"), "{lines}");
    let events = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.map(|event| format!("{} {}", event["id"].as_str().unwrap(), event["input"])).collect()
}

#[test]
fn calls_are_told_apart_however_a_server_numbers_them() {
    let (start, rest, whole) = (json!(r#"{"x""#), json!(":1}"), json!(r#"{"x":2}"#));
    for index in [None, Some(0)] {
        let ids_once = [
            (index, "a", "add", start.clone()),
            (index, "", "", rest.clone()),
            (index, "b", "add", whole.clone()),
        ];
        let interleaved = [
            (index, "a", "add", start.clone()),
            (index, "b", "add", whole.clone()),
            (index, "a", "add", rest.clone()),
        ];
        let fresh_ids = [
            (index, "a", "add", start.clone()),
            (index, "z", "", rest.clone()),
            (index, "b", "add", json!({"x": 2})),
        ];
        for fragments in [ids_once, interleaved, fresh_ids] {
            assert_eq!(calls_of(&fragments), [r#"a {"x":1}"#, r#"b {"x":2}"#], "{fragments:?}");
        }
        let no_ids = [(index, "", "add", json!("{}")), (index, "", "add", whole.clone())];
        assert_eq!(calls_of(&no_ids), ["call_0 {}", r#"call_1 {"x":2}"#]);
    }
}

#[test]
fn what_is_held_until_the_end_has_a_limit() {
    let text = "x".repeat(EVENT_BYTES_MAX / 2 + 1);
    for key in ["reasoning_content", "refusal"] {
        let chunk = json!({"choices": [{"delta": {key: text}}]}).to_string();
        assert!(check(READ_OPENAI, &[&chunk, &chunk]).ends_with("over the limit of 16 MiB"));
    }
}
