//! Requests to the compatible routes that are odd, large or repeated.

use iop_tests::vendor::{WAYS, Way};
use iop_tests::{Fleet, Value, assert_contains, json};

const OPENAI: Way = WAYS[0];

#[test]
fn an_old_call_whose_arguments_are_no_object_gets_an_answer() {
    let (setup, _model) =
        Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).model_api(json!({}));
    let fleet = setup.start();
    let call = json!({"id": "c", "name": "weather", "input": {}});
    for target in ["openai", "anthropic", "claude"] {
        for arguments in [r#"{"city":"Par"#, "null", " "] {
            let mut body =
                OPENAI.with_result(OPENAI.with_tool(OPENAI.body(target, &["hi"])), &call, "bad call");
            body["messages"][1]["tool_calls"][0]["function"]["arguments"] = arguments.into();
            assert_eq!(OPENAI.send(&fleet.api, &body).success(), "done:bad call");
        }
    }
}

#[test]
fn whether_a_repeat_is_safe_depends_on_what_ran_and_not_on_the_targets_name() {
    let profile = "claude: {agent: claude, approvals: allow, serves: provider/pool}";
    let fleet = Fleet::with_profiles(profile).fakes(&["claude"]).start();
    for (way, word) in [(WAYS[0], "whole"), (WAYS[1], "streamed")] {
        let body = way.with_tool(way.body("provider/pool", &[&format!("[[tool echo {word}]]")]));
        let first = way.send(&fleet.api, &body);
        assert_eq!(first.success(), format!("done:{word}"));
        let repeat =
            fleet.api.call("POST", way.path(), &[("x-stainless-retry-count", "1")], body.to_string());
        assert_contains(way.read(&repeat).failure(409, "conflict"), &first.run.unwrap());
    }
}

#[test]
fn a_provider_that_serves_a_clis_name_is_safe_to_ask_again() {
    let (setup, model) = Fleet::setup().model_api(json!({}));
    let profile = format!("it: {{api: openai, base_url: '{}/v1', serves: cli/pool}}", model.url);
    let fleet = setup.providers(&profile).start();
    let body = OPENAI.with_tool(OPENAI.body("cli/pool", &["[[drop]]"])).to_string();
    for count in ["0", "1"] {
        let reply = fleet.api.call("POST", OPENAI.path(), &[("x-stainless-retry-count", count)], &body);
        OPENAI.read(&reply).failure(502, "crashed");
    }
}

#[test]
fn param_is_the_field_at_fault_and_never_a_word_of_the_message() {
    let fleet = Fleet::setup().start();
    let param = |fields: Value| {
        let mut body = OPENAI.body("mock-echo", &["hi"]);
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let answer = OPENAI.send(&fleet.api, &body);
        answer.failure(400, "invalid");
        answer.error["param"].clone()
    };
    assert_eq!(param(json!({"messages": [{"role": "robot"}]})), "messages[0].role");
    assert_eq!(param(json!({"messages": [{"role": "user", "contents": "hi"}]})), "messages[0]");
    assert_eq!(param(json!({"stop": vec!["a"; 10_001]})), "stop");
    let twice = fleet.api.call("POST", OPENAI.path(), &[], r#"{"model": "a", "model": "b"}"#);
    assert_eq!(OPENAI.read(&twice).error["param"], Value::Null);
}

#[test]
fn a_refusal_does_not_quote_a_long_value_whole() {
    let fleet = Fleet::setup().start();
    let mut body = OPENAI.body("mock-echo", &["hi"]);
    body["temperature"] = "é".repeat(100_000).into();
    let answer = OPENAI.send(&fleet.api, &body);
    let message = answer.failure(400, "invalid");
    assert!(message.len() < 1000 && message.contains("expected f64"), "{message:.2000}");
}
