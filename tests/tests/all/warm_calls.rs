//! A process is started ahead for the next stateless call.

use iop_tests::vendor::WAYS;
use iop_tests::{Fleet, Value, is_alive, json, wait_for, wait_until};

use crate::compatible::last_request;

fn fleet(agent: &str, node: &str) -> Fleet {
    Fleet::with_profiles(&format!("{agent}: {{agent: {agent}}}")).fakes(&[agent]).node(node).start()
}

fn started(fleet: &Fleet) -> Vec<u32> {
    let log = fleet.fake_log().into_iter().filter(|entry| entry["type"] == "started");
    log.map(|entry| entry["pid"].as_u64().unwrap() as u32).collect()
}

/// What its model was sent.
fn call(fleet: &Fleet, agent: &str, system: &str) -> Value {
    WAYS[0].send(&fleet.api, &WAYS[0].with_system(WAYS[0].body(agent, &["hi"]), system)).success();
    last_request(fleet)
}

#[test]
fn the_next_call_finds_a_process_that_knows_nothing_of_the_last() {
    for (agent, takes_any_system) in [("claude", true), ("codex", true), ("gemini", false)] {
        let fleet = fleet(agent, "{}");
        call(&fleet, agent, "first");
        for (count, system, is_warm) in [(1, "first", true), (2, "second", takes_any_system)] {
            let ahead = wait_for("a process for the next call", || started(&fleet).get(count).copied());
            let request = call(&fleet, agent, system);
            assert_eq!(request["pid"] == ahead, is_warm, "{agent} {system}");
            assert_eq!((&request["system"], &request["history"]), (&json!(system), &json!([])));
        }
    }
}

#[test]
fn it_goes_after_the_idle_time_and_after_a_failure() {
    for (node, prompt) in [("runtime: {idle_timeout_sec: 1}", None), ("{}", Some("[[http 401]]"))] {
        let fleet = fleet("claude", node);
        call(&fleet, "claude", "first");
        wait_until("a process for the next call", || started(&fleet).len() == 2);
        if let Some(prompt) = prompt {
            WAYS[0]
                .send(&fleet.api, &WAYS[0].with_tool(WAYS[0].body("claude", &[prompt])))
                .failure(502, "auth");
        }
        wait_until("every process to end", || !started(&fleet).into_iter().any(is_alive));
    }
}

#[test]
fn it_takes_no_conversations_place() {
    let fleet = fleet("claude", "runtime: {max_idle: 1}");
    let talk = || {
        fleet
            .api
            .ended(&fleet.api.submit(json!({"target": "claude", "prompt": "hi", "conversation": "talk"})));
        last_request(&fleet)["pid"].clone()
    };
    call(&fleet, "claude", "first");
    let ahead = wait_for("a process for the next call", || started(&fleet).get(1).copied());
    let pid = talk();
    wait_until("that process to make room", || !is_alive(ahead));
    call(&fleet, "claude", "second");
    assert_eq!((talk(), started(&fleet).len()), (pid, 4));
}
