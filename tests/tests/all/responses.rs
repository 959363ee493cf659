//! What only `/v1/responses` has. `parity` has the rest.

use iop_tests::vendor::RESPONSES;
use iop_tests::{Fleet, Value, assert_contains, json};

use crate::compatible::{claude, last_request, with};

fn create(fleet: &Fleet, fields: Value) -> Value {
    fleet.api.post("/v1/responses", with(json!({"model": "claude"}), fields)).expect(200)
}

fn heard(fleet: &Fleet) -> Vec<Value> {
    last_request(fleet)["history"].as_array().unwrap().iter().map(|message| message["text"].clone()).collect()
}

#[test]
fn responses_branch_and_outlast_the_edge() {
    let mut fleet = claude();
    let input = json!([{"role": "developer", "content": "Always."}, {"role": "user", "content": "one"}]);
    let first = create(&fleet, json!({"instructions": "Just now.", "input": input, "metadata": {"a": "b"}}));
    assert_eq!(last_request(&fleet)["system"], "Just now.\n\nAlways.");
    fleet.edge.restart();
    fleet.wait_online();
    assert_eq!(fleet.api.get(&format!("/v1/responses/{}", first["id"].as_str().unwrap())).expect(200), first);

    create(&fleet, json!({"input": "left", "previous_response_id": first["id"]}));
    let right = create(&fleet, json!({"input": "right", "previous_response_id": first["id"]}));
    create(&fleet, json!({"input": "on", "previous_response_id": right["id"]}));
    assert_eq!(heard(&fleet), ["one", "reply:one", "right", "reply:right"]);
    assert_eq!(last_request(&fleet)["system"], "Always.");
}

#[test]
fn a_call_comes_back_by_its_response_its_id_or_itself() {
    let fleet = claude();
    let tools = json!([
        {"type": "namespace", "name": "sky", "tools": [{"type": "function", "name": "weather"}]},
        {"type": "custom", "name": "patch"},
        {"type": "web_search"},
    ]);
    for (prompt, expected, kind) in [
        (
            r#"[[call weather {"city":"Seoul"}]]"#,
            json!({"name": "weather", "namespace": "sky", "arguments": r#"{"city":"Seoul"}"#}),
            "function_call_output",
        ),
        (
            r#"[[call patch {"input":"+a"}]]"#,
            json!({"name": "patch", "type": "custom_tool_call", "input": "+a"}),
            "custom_tool_call_output",
        ),
    ] {
        let response = create(&fleet, json!({"input": prompt, "tools": tools}));
        let call = &response["output"][0];
        assert_eq!(&with(call.clone(), expected), call);
        let (asked, result) = (
            json!({"role": "user", "content": prompt}),
            json!({"type": kind, "call_id": call["call_id"], "output": "sunny"}),
        );
        for fields in [
            json!({"previous_response_id": response["id"], "input": [result]}),
            json!({"input": [asked, {"type": "item_reference", "id": call["id"]}, result]}),
            json!({"input": [asked, {"type": "reasoning", "summary": []}, call, result]}),
        ] {
            let answer = create(&fleet, with(fields, json!({"tools": tools})));
            assert_eq!(answer["output"][0]["content"][0]["text"], "done:sunny");
        }
    }
}

#[test]
fn history_that_cannot_be_had_is_refused_by_name() {
    let (fleet, way) = (claude(), RESPONSES[0]);
    let hidden = create(&fleet, json!({"input": "hi", "store": false}));
    let failed = format!("resp_{}", way.ask(&fleet.api, "claude", "[[http 500]]").run.unwrap());
    let image = json!([{"type": "input_image", "image_url": "https://example.com/a.png"}]);
    for (param, kind, fields) in [
        ("previous_response_id", "previous_response_not_found", json!({"previous_response_id": "resp_1"})),
        (
            "previous_response_id",
            "previous_response_not_found",
            json!({"previous_response_id": hidden["id"]}),
        ),
        ("previous_response_id", "invalid", json!({"previous_response_id": failed})),
        ("conversation", "unsupported", json!({"conversation": "conv_1"})),
        ("prompt", "unsupported", json!({"prompt": {"id": "pmpt_1"}})),
        ("tools", "unsupported", json!({"tools": [{"type": "file_search"}]})),
        ("input", "invalid", json!({"input": [{"id": "msg_1"}]})),
        ("input[0].type", "invalid", json!({"input": [{"type": "compaction"}]})),
        ("input", "unsupported", json!({"input": [{"role": "user", "content": image}]})),
    ] {
        let answer = way.send(&fleet.api, &with(way.body("claude", &["hi"]), fields));
        answer.failure(400, kind);
        assert_eq!(answer.error["param"], param);
    }
    fleet.api.get(&format!("/v1/responses/{}", hidden["id"].as_str().unwrap())).expect(404);
    assert_eq!(fleet.api.get(&format!("/v1/responses/{failed}")).expect(200)["status"], "failed");
}

#[test]
fn a_stream_that_breaks_off_ends_as_failed() {
    let answer = RESPONSES[1].ask(&claude().api, "claude", "[[exit 3]]");
    assert!(answer.finish.is_empty());
    assert_contains(answer.error.to_string(), "crashed");
}

#[test]
fn a_coding_agents_functions_are_the_only_tools() {
    let (fleet, way) = (claude(), RESPONSES[0]);
    let body = way.with_tool(way.body("claude", &["hi"])).to_string();
    for (client, has_own_tools) in
        [("codex_exec/0.177.3", false), ("claude-cli/2.1.358", false), ("OpenAI/Python", true)]
    {
        fleet.api.call("POST", way.path(), &[("User-Agent", client)], &body).expect(200);
        let request = last_request(&fleet);
        assert_eq!(
            (request["tools"] != json!([]), &request["functions"]),
            (has_own_tools, &json!(["weather"]))
        );
    }
}
