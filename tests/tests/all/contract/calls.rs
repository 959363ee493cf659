//! Stateless calls, in the request that reaches each CLI's model.

use iop_tests::vendor::WAYS;
use iop_tests::{assert_contains, json};

use super::{Real, on_agents};
use crate::compatible::with;
use crate::parity::city_schema;

const PIXEL_URL: &str = "data:image/png;base64,\
    iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

on_agents!(an_earlier_image_reaches_the_model_or_the_call_is_refused);
fn an_earlier_image_reaches_the_model_or_the_call_is_refused(agent: &'static str) {
    let way = WAYS[0];
    let mut body = way.body(agent, &["look", "a dot", "which colour?"]);
    body["messages"][0]["content"] = json!([{"type": "image_url", "image_url": {"url": PIXEL_URL}}]);
    if ["cline", "opencode"].contains(&agent) {
        assert_contains(way.send(&Real::start(agent).api, &body).failure(400, "unsupported"), "image");
    }
    let real = match agent {
        "cline" => return,
        "opencode" => Real::with_profile(agent, "model: mock/wise-model"),
        _ => Real::start(agent),
    };
    way.send(&real.api, &body).success();
    assert_contains(real.last_raw_request(), "iVBORw0KGgo");
    assert!(!real.last_request()["body"].to_string().contains("iVBORw0KGgo"), "it came as text");
}

on_agents!(a_warm_call_gets_its_own_system_prompt_and_schema: claude, codex);
fn a_warm_call_gets_its_own_system_prompt_and_schema(agent: &'static str) {
    let (real, way) = (Real::start(agent), WAYS[0]);
    way.send(&real.api, &way.with_system(way.body(agent, &["first-prompt"]), "first-system")).success();
    let body = way.with_system(way.body(agent, &[r#"[[say {"city":"Seoul"}]]"#]), "second-system");
    way.send(&real.api, &way.with_schema(body, &city_schema())).success();
    let sent = real.last_raw_request();
    assert!(sent.contains("second-system") && !sent.contains("first-"), "{sent}");
    assert_contains(
        sent,
        if agent == "claude" { r#""name":"StructuredOutput""# } else { r#""type":"json_schema""# },
    );
    assert_eq!(real.requests().len(), 2);
}

on_agents!(a_wish_for_effort_fails_no_call);
fn a_wish_for_effort_fails_no_call(agent: &'static str) {
    let (real, way) = (Real::start(agent), WAYS[0]);
    let body = with(way.body(agent, &["hi"]), json!({"reasoning_effort": "minimal"}));
    assert_eq!(way.send(&real.api, &body).success(), "reply:hi");
}
