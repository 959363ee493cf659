//! Schemas, stop sequences, the limit on output and images, on targets that cannot be told of them.
//! `parity` has what holds on every target.

use iop_tests::vendor::{RESPONSES, Vendor, WAYS};
use iop_tests::{Fleet, assert_contains, json, types_of};

use crate::compatible::{claude, last_request, with};
use crate::parity::city_schema;

#[test]
fn a_stop_sequence_ends_the_answer_and_its_agent() {
    let fleet = claude();
    for way in WAYS {
        // The model would never get past the middle of its answer.
        let body = way.body("claude", &["[[say one END two, and a good deal more]] [[gate never]]"]);
        let answer = way.send(&fleet.api, &with(body, json!({"stop": "END", "stop_sequences": ["END"]})));
        assert_eq!(answer.success(), "one ");
        assert_eq!(answer.stop_sequence.as_deref(), (way.vendor == Vendor::Anthropic).then_some("END"));
        let run = fleet.api.run(&answer.run.unwrap());
        assert_eq!((&run["state"], &run["text"]), (&json!("complete"), &json!("one ")));
    }
}

#[test]
fn the_limit_cuts_any_answer_and_says_so() {
    let profiles = "claude: {agent: claude}\nsay: {command: say, toolless: true}";
    let fleet =
        Fleet::with_profiles(profiles).fakes(&["claude"]).script("say", "echo reply:a long one").start();
    let limit = json!({"max_tokens": 2, "max_output_tokens": 2});
    for way in WAYS.into_iter().chain(RESPONSES) {
        let ask = |target| way.body(target, &["a long one"]);
        for body in [
            ask("claude"),
            way.with_tool(ask("claude")),
            ask("say"),
            way.body("mock-echo", &["reply:a long"]),
        ] {
            let answer = way.send(&fleet.api, &with(body, limit.clone()));
            assert_eq!((answer.text.as_str(), answer.finish.as_str()), ("reply:a ", "length"), "{way:?}");
        }
        assert_eq!(
            way.send(&fleet.api, &with(way.body("mock-echo", &["8 bytes!"]), limit.clone())).success(),
            "8 bytes!"
        );
    }
}

#[test]
fn no_reader_sees_an_answer_that_does_not_fit_and_no_tool_runs_twice() {
    let (fleet, way) = (claude(), WAYS[1]);
    let prompt = "[[tool ls]] [[mend ```json\n{\"city\": \"Seoul\"}\n```]]";
    let answer =
        way.send(&fleet.api, &way.with_schema(way.with_tool(way.body("claude", &[prompt])), &city_schema()));
    assert_eq!(answer.success(), r#"{"city": "Seoul"}"#);
    let events = fleet.api.events(&answer.run.unwrap());
    assert_eq!(
        types_of(&events).iter().filter(|kind| ["delta", "tool_call"].contains(kind)).count(),
        2,
        "{events:#?}"
    );
    assert_eq!((fleet.prompts_seen().len(), &last_request(&fleet)["tools"]), (2, &json!([])));
}

#[test]
fn a_forced_call_whose_input_does_not_fit_is_a_failure() {
    let (fleet, way) = (claude(), WAYS[0]);
    let answer =
        way.send(&fleet.api, &way.with_forced_tool(way.body("claude", &[r#"[[call weather {"city":1}]]"#])));
    assert_contains(
        answer.failure(502, "agent"),
        "its input for weather does not fit the schema (at `#/city`",
    );
    assert_eq!((fleet.prompts_seen().len(), &last_request(&fleet)["tools"]), (2, &json!([])));
}

#[test]
fn a_schema_or_an_image_that_cannot_be_used_reaches_no_model() {
    let (fleet, way) = (claude(), WAYS[0]);
    let file = fleet.write("schema.json", "{}");
    for schema in [json!({"type": "thing"}), json!({"$ref": format!("file://{}", file.display())})] {
        let answer = way.send(&fleet.api, &way.with_schema(way.body("claude", &["hi"]), &schema));
        assert_contains(answer.failure(400, "invalid"), "the schema of the answer cannot be used");
    }
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let body = json!({"model": "claude", "messages": [{"role": "user", "content": [image]}]});
    assert_contains(way.send(&fleet.api, &body).failure(400, "invalid"), "not a PNG, JPEG, GIF or WebP");
    assert!(fleet.prompts_seen().is_empty());
}

#[test]
fn an_effort_is_brought_to_the_nearest_level_and_refuses_no_target() {
    let (fleet, way) = (claude(), WAYS[0]);
    for target in ["claude", "mock-echo"] {
        way.send(&fleet.api, &with(way.body(target, &["hi"]), json!({"reasoning_effort": "minimal"})))
            .success();
    }
    let started = fleet.fake_log().into_iter().find(|entry| entry["type"] == "started").unwrap();
    assert_contains(started["args"].to_string(), r#""--effort","low""#);
}

#[test]
fn tokens_are_counted_with_no_run() {
    let fleet = Fleet::setup().start();
    for (way, path) in [(WAYS[2], "/v1/messages/count_tokens"), (RESPONSES[0], "/v1/responses/input_tokens")]
    {
        let count = |body| fleet.api.post(path, body).expect(200)["input_tokens"].as_u64().unwrap();
        let body = way.body("mock-echo", &[&"word ".repeat(400)]);
        assert_eq!(count(body.clone()), 504);
        assert!(count(way.with_tool(way.with_system(body, "Be brief."))) > 520);
        fleet.api.post(path, way.body("gpt", &["hi"])).expect(404);
    }
    assert_eq!(fleet.api.get("/v1/runs").expect(200)["runs"], json!([]));
}
