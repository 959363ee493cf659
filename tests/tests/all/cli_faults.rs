//! A CLI's guard, pipes and node under faults: no process stays, and no part is called the whole.
#![cfg(target_os = "linux")]

use std::time::{Duration, Instant};

use iop_tests::{Fleet, Signal, is_alive, json, wait_for, wait_until};

use crate::fake_agents::{answer, assert_failed, kill, noted_pids, wait_gone, with_script};

/// The shell lines of an ACP agent, up to where it has been given the prompt.
const ACP_HANDSHAKE: &str = r#"
    read -r line; echo '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":1}}'
    read -r line; echo '{"jsonrpc":"2.0","id":2,"result":{"sessionId":"s"}}'
    read -r line"#;

fn start_run(fleet: &Fleet, prompt: &str) -> String {
    let id = fleet.api.submit(json!({"target": "script", "prompt": prompt}));
    fleet.api.first_event(&id, "delta");
    id
}

fn wait_for_pids(fleet: &Fleet) -> Vec<u32> {
    wait_for("the script to start", || Some(noted_pids(fleet)).filter(|pids| !pids.is_empty()))
}

#[test]
fn a_killed_guard_takes_its_clis_descendants_with_it_and_no_other_runs() {
    let script = r#"sleep 600 & child=$!
        grandchild=$(setsid sleep 600 >/dev/null 2>&1 & echo $!)
        echo $PPID $$ $child $grandchild >> "$HOME/pids"; echo started; wait"#;
    let fleet = with_script("", script).start();
    let (first, second) = (start_run(&fleet, "one"), start_run(&fleet, "two"));
    let pids = noted_pids(&fleet);
    kill(pids[0]);
    assert_failed(&fleet.api.ended(&first), "crashed", "signal 9");
    assert_eq!(pids.iter().map(|&pid| is_alive(pid)).collect::<Vec<_>>(), [[false; 4], [true; 4]].concat());
    assert_eq!(fleet.api.run(&second)["state"], "running");
}

#[test]
fn a_node_that_stops_while_its_adapters_start_outlasts_their_processes() {
    let script = r#"trap '' TERM; echo $$ >> "$HOME/pids"; sleep 600"#;
    let mut fleet = with_script("persistent: true, startup_idle_timeout_ms: 50000", script).build();
    fleet.edge.start();
    fleet.node().start();
    let pids = wait_for_pids(&fleet);
    fleet.node().terminate().success();
    assert!(!is_alive(pids[0]));
}

#[test]
fn a_node_that_stops_during_a_probe_outlasts_its_process() {
    let script = r#"[ "$1" = --version ] && exit; trap '' TERM; echo $$ >> "$HOME/pids"; sleep 600"#;
    let mut fleet = with_script("agent: claude", script).start();
    let _asking = fleet.program("iop", &["status", "--refresh"]).spawn();
    wait_for_pids(&fleet);
    fleet.node().terminate().success();
    assert!(!noted_pids(&fleet).into_iter().any(is_alive));
}

#[test]
fn an_agent_that_asks_and_never_reads_the_replies_is_stopped() {
    let request = json!({"jsonrpc": "2.0", "id": 7, "method": "m".repeat(4000)});
    let fleet =
        with_script("agent: acp", &format!("{ACP_HANDSHAKE}\nyes '{request}' | head -n 5000; sleep 600"))
            .start();
    let id = fleet.api.submit(json!({"target": "script", "prompt": "hi", "timeout_sec": 50}));
    assert_failed(&fleet.api.ended(&id), "crashed", "8 MiB of replies unread");
}

#[test]
fn an_agent_can_keep_only_so_many_approvals_waiting() {
    let ask = r#"for n in $(seq 300); do
        echo '{"jsonrpc":"2.0","id":'$n',"method":"session/request_permission","params":{"sessionId":"s","toolCall":{"toolCallId":"t","kind":"execute"},"options":[]}}'
        done; echo '{"jsonrpc":"2.0","id":3,"result":{"stopReason":"end_turn"}}'; cat >/dev/null"#;
    let fleet = with_script("agent: acp, approvals: ask", &format!("{ACP_HANDSHAKE}\n{ask}")).start();
    let events = fleet.api.events(&fleet.api.submit(json!({"target": "script", "prompt": "hi"})));
    let count = |kind: &str| events.iter().filter(|event| event["type"] == kind).count();
    assert_eq!((count("approval"), count("notice")), (256, 44));
}

#[test]
fn a_pause_of_the_node_is_not_the_silence_of_a_persistent_command() {
    // The command is held up with the node, as in a frozen container, and goes on just after it.
    let script =
        r#"read -r line; echo first; until [ -e "$HOME/go" ]; do sleep 0.05; done; echo last; sleep 600"#;
    let mut fleet = with_script("persistent: true, response_idle_timeout_ms: 5000", script).start();
    let id = start_run(&fleet, "hi");
    fleet.node().signal(Signal::STOP);
    let stopped_at = Instant::now();
    wait_until("the pause to outlast the timeout", || stopped_at.elapsed() > Duration::from_millis(5500));
    fleet.node().signal(Signal::CONT);
    assert_eq!(answer(&fleet.api.ask("mock-echo", "awake")), "awake");
    fleet.write("home/go", "");
    assert_eq!(answer(&fleet.api.ended(&id)), "first\nlast");
}

#[test]
fn output_that_a_helper_holds_while_the_node_cannot_read_is_kept() {
    // More than the pipe to the node holds, so `cat` is still writing when the script has exited.
    let script = r#"echo $$ >> "$HOME/pids"; until [ -e "$HOME/go" ]; do sleep 0.05; done
        head -c 200000 /dev/zero | tr '\0' x > "$HOME/text"; cat "$HOME/text" &"#;
    let mut fleet = with_script("", script).start();
    let id = fleet.api.submit(json!({"target": "script", "prompt": "hi"}));
    let pids = wait_for_pids(&fleet);
    fleet.node().signal(Signal::STOP);
    fleet.write("home/go", "");
    wait_gone(&pids);
    let exited_at = Instant::now();
    wait_until("every grace of the guard's to pass", || exited_at.elapsed() > Duration::from_secs(2));
    fleet.node().signal(Signal::CONT);
    assert_eq!(answer(&fleet.api.ended(&id)).len(), 200_000);
}

#[test]
fn output_that_goes_on_after_the_exit_is_an_error_and_a_silent_helper_is_ended() {
    let script = r#"(while :; do [ "$1" = prints ] && echo more; sleep 0.05; done) & echo $! >> "$HOME/pids"; echo done"#;
    let fleet = with_script("", script).start();
    assert_eq!(answer(&fleet.api.ask("script", "silent")), "done\n");
    assert!(!is_alive(noted_pids(&fleet)[0]));
    assert_failed(&fleet.api.ask("script", "prints"), "crashed", "still printing");
    wait_gone(&noted_pids(&fleet));
}
