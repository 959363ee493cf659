//! Today's edge with the first release's node, and the other way round. `just compat` builds the old
//! binaries and runs these; they are ignored otherwise.

use std::path::{Path, PathBuf};

use iop_tests::vendor::WAYS;
use iop_tests::{Fleet, NODE, Setup, assert_contains, binary, json, text_of, types_of};

use crate::fake_agents::{
    answer, assert_failed, id, last_history, run, started, turn, wait_gone, with_claude,
};

/// Which side is the old one.
#[derive(Clone, Copy)]
enum Old {
    Edge,
    Node,
}

/// Makes a test for each old side from a function that takes it.
macro_rules! both_ways {
    ($test:ident) => {
        mod $test {
            #[test]
            #[ignore = "needs the old binaries: run `just compat`"]
            fn old_edge() {
                super::$test(super::Old::Edge);
            }

            #[test]
            #[ignore = "needs the old binaries: run `just compat`"]
            fn old_node() {
                super::$test(super::Old::Node);
            }
        }
    };
}

fn old_binary(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("IOP_OLD_BINARIES").expect("IOP_OLD_BINARIES is not set")).join(name)
}

fn start(old: Old, setup: Setup) -> Fleet {
    let mut fleet = setup.build();
    let (process, name) = match old {
        Old::Edge => (&mut fleet.edge, "iop-edge"),
        Old::Node => (&mut fleet.nodes[0], "iop-node"),
    };
    process.program.path = old_binary(name);
    let version = fleet.program(&old_binary(name).display().to_string(), &["--version"]).run("").success();
    assert_contains(version, "(77d6e91");
    fleet.start();
    fleet
}

both_ways!(runs_complete_and_fail);
fn runs_complete_and_fail(old: Old) {
    let fleet = start(old, with_claude("approvals: allow"));
    assert_eq!(fleet.iop(&["run", "-t", "mock-echo", "안녕"]).success(), "안녕\n");

    let metadata = json!({"job": [1, {"b": null}]});
    let done =
        run(&fleet, json!({"target": "claude", "prompt": "[[think]] [[tool make]]", "metadata": metadata}));
    assert_eq!((answer(&done), &done["metadata"]), ("done:ran make", &metadata));
    let events = fleet.api.events(id(&done));
    assert_eq!(types_of(&events), ["start", "thinking", "tool_call", "tool_result", "delta", "complete"]);

    assert_failed(&fleet.api.ask("claude", "[[exit 3]]"), "crashed", "3");
    let usage = fleet.api.get("/v1/usage?target=cli/claude&refresh=true").expect(200);
    assert_eq!(usage["usage"][0]["windows"][0]["remaining_percent"], 98.0, "{usage:#}");
    assert_eq!(fleet.api.ask("claude", "[[http 401]]")["error"]["kind"], "auth");
}

both_ways!(a_providers_function_call_gets_its_result);
fn a_providers_function_call_gets_its_result(old: Old) {
    let (setup, _model) = Fleet::setup().model_api(json!({}));
    let fleet = start(old, setup);
    for (way, target) in [(WAYS[0], "provider/anthropic"), (WAYS[3], "provider/openai")] {
        let body = way.with_tool(way.body(target, &[r#"[[call weather {"city":"Seoul"}]]"#]));
        let call = way.send(&fleet.api, &body).calls.remove(0);
        assert_eq!(call["input"], json!({"city": "Seoul"}));
        assert_eq!(way.send(&fleet.api, &way.with_result(body, &call, "sunny")).success(), "done:sunny");
    }
}

both_ways!(a_call_with_an_effort_is_answered_and_a_schema_is_refused);
fn a_call_with_an_effort_is_answered_and_a_schema_is_refused(old: Old) {
    let (fleet, way) = (start(old, with_claude("")), WAYS[0]);
    let mut body = way.body("claude", &["hi"]);
    body["reasoning_effort"] = "low".into();
    assert_eq!(way.send(&fleet.api, &body).success(), "reply:hi");
    way.send(&fleet.api, &way.with_schema(body, &json!({"type": "object"}))).failure(400, "unsupported");
}

both_ways!(a_conversation_goes_on_through_the_upgrade);
fn a_conversation_goes_on_through_the_upgrade(old: Old) {
    let mut fleet = start(old, with_claude(""));
    for prompt in ["one", "two"] {
        answer(&run(&fleet, turn("claude", "talk", prompt)));
    }
    assert_eq!(last_history(&fleet), ["one", "reply:one"]);

    let (process, name) = match old {
        Old::Edge => (&mut fleet.edge, "iop-edge"),
        Old::Node => (&mut fleet.nodes[0], "iop-node"),
    };
    process.terminate();
    process.program.path = binary(name);
    process.start();
    assert_eq!(answer(&run(&fleet, turn("claude", "talk", "three"))), "reply:three");
    assert_eq!(last_history(&fleet), ["one", "reply:one", "two", "reply:two"]);
    assert_eq!(fleet.api.node(NODE)["version"], iop::VERSION);
}

both_ways!(an_approval_is_allowed_and_denied);
fn an_approval_is_allowed_and_denied(old: Old) {
    let fleet = start(old, with_claude("approvals: ask"));
    for (allow, text) in [(true, "done:ran make"), (false, "done:denied")] {
        let run = fleet.api.submit(json!({"target": "claude", "prompt": "[[tool make]]"}));
        let approval = fleet.api.first_event(&run, "approval");
        assert_eq!(approval["input"]["command"], "make");
        fleet
            .api
            .post(&format!("/v1/runs/{run}/approvals/{}", id(&approval)), json!({"allow": allow}))
            .expect(200);
        assert_eq!(answer(&fleet.api.ended(&run)), text);
    }
}

both_ways!(a_cancel_ends_the_cli);
fn a_cancel_ends_the_cli(old: Old) {
    let fleet = start(old, with_claude(""));
    let run = fleet.api.submit(json!({"target": "claude", "prompt": "[[hang]]"}));
    fleet.api.first_event(&run, "delta");
    fleet.api.cancel(&run);
    assert_eq!(fleet.api.ended(&run)["state"], "cancelled");
    wait_gone(&started(&fleet));
}

both_ways!(a_run_outlives_a_restart_of_the_edge);
fn a_run_outlives_a_restart_of_the_edge(old: Old) {
    let mut fleet = start(old, with_claude(""));
    let run = fleet.api.submit(json!({"target": "claude", "prompt": "[[gate go]]"}));
    fleet.api.first_event(&run, "delta");
    fleet.edge.kill();
    std::fs::write(fleet.workspace().join("go"), "").unwrap();
    fleet.edge.start();
    assert_eq!(text_of(&fleet.api.events(&run)), "reply:[[gate go]]");
    assert_eq!(fleet.prompts_seen(), ["[[gate go]]"]);
}

both_ways!(a_big_prompt_and_its_answer_arrive_whole);
fn a_big_prompt_and_its_answer_arrive_whole(old: Old) {
    let fleet = start(old, with_claude(""));
    let prompt: String = (0..800_000).map(|number| format!("{number:07}é")).collect();
    let run = fleet.api.ask("claude", &prompt);
    assert!(answer(&run) == format!("reply:{prompt}"), "the answer differs from the prompt");
}
