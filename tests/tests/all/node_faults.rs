//! What goes wrong around a node costs it no run in progress, and is named.

use std::fs;

use iop_tests::{Fleet, NODE, Setup, Value, assert_contains, json, wait_until};
use rusqlite::Connection;

use crate::fake_agents::{answer, assert_failed, run, with_claude, with_script};

const GATED: &str = "[[gate open]]";

fn start_gated_run(fleet: &Fleet, prompt: &str) -> String {
    let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": prompt}));
    fleet.api.first_event(&id, "delta");
    id
}

#[track_caller]
fn finish_gated_run(fleet: &Fleet, id: &str) {
    fs::write(fleet.workspace().join("open"), "").unwrap();
    assert_eq!(answer(&fleet.api.ended(id)), format!("reply:{GATED}"));
}

/// Restarts the edge with a change to its first node's entry.
fn reconfigure(fleet: &mut Fleet, change: impl FnOnce(&mut Value)) {
    let mut config: Value = serde_yaml::from_str(&fleet.read("edge.yaml")).unwrap();
    change(&mut config["nodes"][0]);
    fleet.write("edge.yaml", config.to_string());
    fleet.edge.restart();
    fleet.wait_online();
}

fn target_error(fleet: &Fleet, name: &str) -> Value {
    let node = fleet.api.node(NODE);
    node["targets"].as_array().unwrap().iter().find(|target| target["name"] == name).unwrap()["error"].clone()
}

fn node_store(fleet: &Fleet) -> Connection {
    Connection::open(fleet.path(&format!("data/{NODE}/node.db"))).unwrap()
}

#[test]
fn a_broken_profile_in_a_later_configuration_is_one_broken_target() {
    let mut fleet = with_claude("").start();
    let id = start_gated_run(&fleet, GATED);
    reconfigure(&mut fleet, |node| node["adapters"]["cli"]["profiles"]["typo"] = json!({"command": "claud"}));

    assert_contains(target_error(&fleet, "cli/typo").as_str().unwrap(), "claud");
    assert_eq!(target_error(&fleet, "cli/claude"), Value::Null);
    finish_gated_run(&fleet, &id);
    assert_eq!(answer(&fleet.api.ask("cli/claude", "next")), "reply:next");

    fleet.node().restart();
    assert_contains(fleet.node().wait().failure(1), "error: profile `typo` did not start");
}

#[test]
fn a_broken_workspace_in_a_later_configuration_breaks_only_the_clis() {
    let mut fleet = with_claude("").start();
    let (id, file) = (start_gated_run(&fleet, GATED), fleet.write("a-file", ""));
    reconfigure(&mut fleet, |node| node["runtime"] = json!({"workspace_root": file}));

    assert_contains(target_error(&fleet, "cli/claude").as_str().unwrap(), "a-file: it is not a folder");
    assert_eq!(answer(&fleet.api.ask("mock-echo", "hi")), "hi");
    finish_gated_run(&fleet, &id);

    fs::remove_file(file).unwrap();
    wait_until("the target to work", || target_error(&fleet, "cli/claude").is_null());
    assert_eq!(answer(&fleet.api.ask("cli/claude", "next")), "reply:next");
}

#[test]
fn a_broken_profile_is_tried_again_and_the_others_keep_their_processes() {
    let keys = "persistent: true, response_idle_timeout_ms: 500";
    let mut fleet = with_script(keys, "while read -r line; do echo $$; done").start();
    reconfigure(&mut fleet, |node| node["adapters"]["cli"]["profiles"]["late"] = json!({"command": "late"}));
    assert_contains(target_error(&fleet, "cli/late").as_str().unwrap(), "late");
    let before = fleet.api.ask("cli/script", "who are you?");

    fleet.script("late", "echo installed");
    wait_until("the target to work", || target_error(&fleet, "cli/late").is_null());
    assert_eq!(answer(&fleet.api.ask("cli/late", "hi")), "installed\n");
    assert_eq!(answer(&fleet.api.ask("cli/script", "who are you?")), answer(&before));
}

#[test]
fn a_deleted_workspace_is_named_and_costs_only_the_runs_that_need_it() {
    let fleet = with_script("", "echo ran").profiles("claude: {agent: claude}").fakes(&["claude"]).start();
    let workspace = fleet.workspace();
    fs::remove_dir(&workspace).unwrap();

    let refused = fleet.api.ask("cli/script", "hi");
    assert_failed(&refused, "unavailable", &format!("workspace {} is gone", workspace.display()));
    assert_eq!(refused["error"]["code"], "not_started");
    assert_eq!(answer(&fleet.api.ask("mock-echo", "hi")), "hi");
    assert_eq!(
        answer(&run(&fleet, json!({"target": "cli/claude", "prompt": "hi", "agentic": false}))),
        "reply:hi"
    );

    fs::create_dir(&workspace).unwrap();
    assert_eq!(answer(&fleet.api.ask("cli/script", "hi")), "ran\n");
}

/// Has an edge with a store of its own, and so another certificate, listen on the fleet's ports.
fn start_another_edge(fleet: &mut Fleet, token: &str) -> iop_tests::Process {
    fleet.edge.terminate().success();
    let config =
        fleet.read("edge.yaml").replace("data/edge", "data/other").replace("local-node-token", token);
    fleet.write("other.yaml", config);
    fleet.program("iop-edge", &["--config", "other.yaml", "--no-console"]).spawn()
}

#[test]
fn another_edge_on_the_port_ends_no_run_and_gives_no_order() {
    for token in ["another-token", "local-node-token"] {
        let mut fleet = with_claude("").start();
        let id = start_gated_run(&fleet, GATED);
        let mut other = start_another_edge(&mut fleet, token);
        fleet.api.submit(json!({"target": "cli/claude", "prompt": "an order of the other edge"}));
        fleet.node().wait_for_stderr("has another certificate");
        assert_eq!(fleet.api.node(NODE)["online"], false);

        other.terminate().success();
        fleet.edge.start();
        finish_gated_run(&fleet, &id);
        assert_eq!(fleet.prompts_seen(), [GATED]);
    }
}

#[test]
fn a_node_says_how_to_join_an_edge_that_was_reset() {
    let mut fleet = Fleet::setup().start();
    fleet.node().terminate().success();
    let _reset = start_another_edge(&mut fleet, "local-node-token");
    fleet.node().start();
    let file = fleet.path(&format!("data/{NODE}/edge-certificate"));
    assert_contains(fleet.node().wait().failure(1), &format!("delete {} and restart", file.display()));

    fs::remove_file(file).unwrap();
    fleet.node().start();
    assert_eq!(answer(&fleet.api.ask("mock-echo", "hi")), "hi");
}

/// A command that waits for the file `open`, and then calls a tool with an input this deep. The line
/// itself stays within the 128 levels that JSON readers take.
fn with_deep_tool_call(depth: usize) -> Setup {
    let input = "[".repeat(depth) + &"]".repeat(depth);
    let call = format!(r#"{{"type":"tool_use","tool_name":"f","tool_id":"1","parameters":{input}}}"#);
    let script = format!(
        r#"echo '{{"type":"message","role":"assistant","content":"first","delta":true}}'
        until [ -e open ]; do sleep 0.05; done
        echo '{call}'
        echo '{{"type":"message","role":"assistant","content":"last","delta":true}}'
        echo '{{"type":"result","status":"success"}}'"#
    );
    with_script("output_format: gemini-json", &script)
}

#[test]
fn a_deep_tool_input_that_waits_in_the_nodes_store_is_delivered_after_a_restart() {
    let mut fleet = with_deep_tool_call(126).start();
    let id = fleet.api.submit(json!({"target": "cli/script", "prompt": "hi"}));
    fleet.api.first_event(&id, "delta");
    fleet.edge.kill();
    fs::write(fleet.workspace().join("open"), "").unwrap();
    fleet.node().wait_for_stdout("] complete");
    fleet.node().terminate().success();

    fleet.start();
    assert_eq!(answer(&fleet.api.ended(&id)), "last");
    assert_eq!(fleet.api.first_event(&id, "tool_call")["input"], "[".repeat(126) + &"]".repeat(126));
}

#[test]
fn a_damaged_row_fails_its_own_run_and_does_not_stop_the_nodes_start() {
    let mut fleet = with_claude("").start();
    let [damaged, sound] = [(); 2].map(|()| start_gated_run(&fleet, GATED));
    fleet.edge.kill();
    fs::write(fleet.workspace().join("open"), "").unwrap();
    wait_until("both runs to end", || fleet.nodes[0].stdout().matches("] complete").count() == 2);
    fleet.node().terminate().success();
    let sql = "UPDATE events SET body = '{' WHERE run = ? AND body LIKE '%\"delta\"%'";
    assert_ne!(node_store(&fleet).execute(sql, [&damaged]).unwrap(), 0);

    fleet.start();
    assert_failed(&fleet.api.ended(&damaged), "interrupted", "damaged in the node's store");
    finish_gated_run(&fleet, &sound);
}

/// A limit on the size of files stands for a disk with that much room.
#[cfg(target_os = "linux")]
#[test]
fn output_that_did_not_fit_on_the_disk_keeps_no_later_run_out() {
    let script = "echo first; until [ -e open ]; do sleep 0.05; done; yes | head -c 4000000";
    let mut fleet = with_script("", script).build();
    // In blocks of 512 bytes. Without the trap, a write past the limit is a signal and not an error.
    fleet.node().program.run_after("trap '' XFSZ; ulimit -Sf 2048");
    fleet.start();
    let id = fleet.api.submit(json!({"target": "cli/script", "prompt": "hi"}));
    fleet.api.first_event(&id, "delta");
    fleet.edge.kill();
    fs::write(fleet.workspace().join("open"), "").unwrap();
    fleet.node().wait_for_stderr("cannot write the node's store");

    fleet.edge.start();
    assert_eq!(answer(&fleet.api.ended(&id)).len(), 4_000_006);
    assert_eq!(answer(&fleet.api.ask("mock-echo", "hi")), "hi");
}
