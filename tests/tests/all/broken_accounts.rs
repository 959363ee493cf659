//! A broken account beside a sound one.

use iop_tests::{Fleet, NODE, assert_contains, json};

#[test]
fn a_command_that_fails_at_once_costs_a_few_of_thirty_runs() {
    let fleet = Fleet::with_profiles("work: {command: broken}")
        .script("broken", "echo 'no licence' >&2; exit 1")
        .another_node("sound")
        .profiles("work: {command: fake-once}")
        .fakes(&["fake-once"])
        .start();
    let ids: Vec<_> =
        (0..30).map(|_| fleet.api.submit(json!({"target": "work", "prompt": "[[gate open]]"}))).collect();
    fleet.write("data/sound/work/open", "");

    let failed = ids.iter().filter(|id| fleet.api.ended(id)["state"] != "complete").count();
    assert!((1..=6).contains(&failed), "{failed} runs failed");
    let nodes = fleet.iop(&["nodes"]).success();
    assert_contains(&nodes, &format!("cli/work on {NODE}: keeps failing"));
    assert_contains(&nodes, "no licence");
}

#[test]
fn a_queued_run_fails_as_soon_as_its_node_is_removed() {
    let fleet = Fleet::setup().start();
    fleet.api.post("/v1/nodes", json!({"alias": "laptop"})).expect(201);
    let id = fleet.api.submit(json!({"target": "mock-echo", "prompt": "hi", "node": "laptop"}));
    fleet.iop(&["remove-node", "laptop"]).success();
    assert_eq!(fleet.api.run(&id)["error"]["message"], "node laptop was removed before the run started");
}
