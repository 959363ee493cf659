//! A text that is too long to be held whole reaches every reader whole.

use iop_tests::{Fleet, Value, assert_contains, json, wait_until};

/// Several pages of text that JSON has to escape.
fn long_text() -> String {
    "\"text\":\"\" \\ 안녕 \u{1}\n".repeat(40_000)
}

#[test]
fn every_route_gives_a_long_answer_whole() {
    let fleet = Fleet::setup().start();
    let (api, text) = (&fleet.api, long_text());
    let body = json!({"target": "mock-echo", "prompt": text, "metadata": {"text": ""}}).to_string();
    let submit = |status| api.call("POST", "/v1/runs", &[("Idempotency-Key", "key")], &body).expect(status);
    let id = submit(201)["id"].as_str().unwrap().to_owned();
    let ended = api.ended(&id);
    assert!(ended["text"] == text && ended["metadata"] == json!({"text": ""}));

    let short = api.ask("mock-echo", "short");
    assert!([api.run(&id), api.cancel(&id), submit(200)].iter().all(|run| *run == ended));
    assert!(api.get("/v1/runs").expect(200) == json!({"runs": [short, ended]}));
    assert!(api.events(&id).last().unwrap()["text"] == text);
    let listed: Value = fleet.iop(&["runs", "--json"]).json();
    assert!(listed["runs"][1]["text"] == text);
}

#[test]
fn an_open_or_failed_run_has_its_long_text_so_far() {
    let setup = Fleet::with_profiles("talker: {command: talker}")
        .script("talker", "cat \"$HOME/text\"; exec sleep 600");
    let (mut fleet, text) = (setup.start(), long_text().replace('\u{1}', ""));
    fleet.write("home/text", &text);
    let id = fleet.api.submit(json!({"target": "talker", "prompt": "go"}));
    wait_until("all the text", || fleet.api.run(&id)["text"] == text);
    fleet.edge.restart();
    fleet.wait_online();
    assert!(fleet.api.run(&id)["text"] == text);
    fleet.api.cancel(&id);
    assert!(fleet.api.ended(&id)["text"] == text);
}

#[test]
fn a_brief_list_has_no_text_and_only_the_start_of_a_prompt() {
    let fleet = Fleet::setup().start();
    let id = fleet.api.ask("mock-echo", &"안녕".repeat(50_000))["id"].clone();
    let run = &fleet.api.get("/v1/runs?brief=true").expect(200)["runs"][0];
    assert_eq!(
        (&run["id"], &run["text"], &run["prompt"]),
        (&id, &json!(""), &json!("안녕".repeat(170) + "안"))
    );
    assert_contains(fleet.iop(&["runs"]).success(), "안녕안녕");
}
