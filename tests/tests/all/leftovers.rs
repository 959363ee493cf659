//! No process is left, however a run or its node ends.
#![cfg(target_os = "linux")]

use std::fs;

use iop_tests::{Fleet, Setup, Signal, is_alive, json, wait_for, wait_until};

use crate::fake_agents::{
    answer, assert_failed, noted_pids, started, turn, wait_gone, with_claude, with_script,
};

/// It ignores SIGTERM, as do its child and a grandchild that has a session of its own and no parent.
const STUBBORN: &str = r#"trap '' TERM HUP INT
    sleep 600 & child=$!
    grandchild=$(setsid sleep 600 >/dev/null 2>&1 & echo $!)
    echo $$ $child $grandchild >> "$HOME/pids"
    echo started; [ "$1" = exits ] || wait"#;

fn stubborn() -> Setup {
    with_script("", STUBBORN)
}

fn start_run(fleet: &Fleet, timeout_sec: u32) -> String {
    let id = fleet.api.submit(json!({"target": "script", "prompt": "hi", "timeout_sec": timeout_sec}));
    fleet.api.first_event(&id, "delta");
    id
}

#[track_caller]
fn assert_none_left(fleet: &Fleet, count: usize) {
    let pids = noted_pids(fleet);
    assert_eq!(pids.len(), count);
    assert_eq!(pids.into_iter().filter(|&pid| is_alive(pid)).collect::<Vec<_>>(), [0; 0]);
}

/// Zombies count too.
fn children_of(parent: u32) -> usize {
    let line = format!("\nPPid:\t{parent}\n");
    let status = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("status")).ok();
    fs::read_dir("/proc").unwrap().flatten().filter_map(status).filter(|it| it.contains(&line)).count()
}

fn descriptors_of(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

#[test]
fn nothing_is_left_when_a_cancelled_run_ends() {
    let fleet = stubborn().start();
    let id = start_run(&fleet, 600);
    assert!(noted_pids(&fleet).into_iter().all(is_alive));
    fleet.api.cancel(&id);
    assert_eq!(fleet.api.ended(&id)["state"], "cancelled");
    assert_none_left(&fleet, 3);
}

#[test]
fn nothing_is_left_when_a_run_times_out() {
    let fleet = stubborn().start();
    assert_failed(&fleet.api.ended(&start_run(&fleet, 3)), "timeout", "");
    assert_none_left(&fleet, 3);
}

#[test]
fn nothing_is_left_after_the_cli_exits() {
    let fleet = stubborn().start();
    assert_eq!(answer(&fleet.api.ask("script", "exits")), "started\n");
    wait_gone(&noted_pids(&fleet));
}

#[test]
fn nothing_is_left_after_the_node_is_killed() {
    let mut fleet = stubborn().start();
    let id = start_run(&fleet, 600);
    fleet.node().kill();
    wait_gone(&noted_pids(&fleet));
    fleet.node().start();
    assert_failed(&fleet.api.ended(&id), "interrupted", "");
}

#[test]
fn nothing_is_left_when_a_stopped_node_exits() {
    let deaf = r#"persistent: true, env: {FAKE_SCRIPT: '{"ignore_signals": true}'}"#;
    let setup = with_claude(deaf).profiles("script: {command: script}").script("script", STUBBORN);
    let mut fleet = setup.start();
    answer(&fleet.api.ended(&fleet.api.submit(turn("claude", "idle", "hi"))));
    start_run(&fleet, 600);
    wait_until("a new spare", || started(&fleet).len() == 2);
    fleet.node().terminate().success();
    assert_none_left(&fleet, 3);
    assert!(!started(&fleet).into_iter().any(is_alive));
}

#[test]
fn the_cli_gets_sigterm_first_and_alone() {
    let script =
        r#"sleep 600 & trap 'kill -0 $! && echo tool alive > "$HOME/term"; exit' TERM; echo started; wait"#;
    let fleet = with_script("", script).start();
    let id = start_run(&fleet, 600);
    fleet.api.cancel(&id);
    fleet.api.ended(&id);
    assert_eq!(fleet.read("home/term"), "tool alive\n");
}

#[test]
fn a_signal_to_the_nodes_process_group_does_not_reach_the_cli() {
    let script = r#"trap 'echo INT >> "$HOME/signals"' INT; trap 'echo TERM >> "$HOME/signals"; exit' TERM
        echo started; while :; do sleep 600 & wait; done"#;
    let mut fleet = with_script("", script).start();
    start_run(&fleet, 600);
    // What a terminal does at Ctrl-C.
    let group = rustix::process::Pid::from_raw(fleet.node().pid().cast_signed()).unwrap();
    rustix::process::kill_process_group(group, Signal::INT).unwrap();
    fleet.node().wait();
    assert_eq!(fleet.read("home/signals"), "TERM\n");
}

#[test]
fn twenty_cancelled_runs_leave_no_process_zombie_descriptor_or_folder() {
    let mut fleet = with_script("toolless: true", STUBBORN).node("max_runs: 20").start();
    let node = fleet.node().pid();
    // The first run opens what stays open.
    answer(&fleet.api.ask("script", "exits"));
    let before = wait_for("the first run's guard", || (children_of(node) == 0).then(|| descriptors_of(node)));

    let chat = json!({"target": "script", "prompt": "hi", "agentic": false});
    let ids: Vec<_> = (0..20).map(|_| fleet.api.submit(chat.clone())).collect();
    ids.iter().for_each(|id| drop(fleet.api.first_event(id, "delta")));
    let folders: Vec<_> = noted_pids(&fleet)[3..]
        .iter()
        .map(|pid| fs::read_link(format!("/proc/{pid}/cwd")).unwrap())
        .collect();
    ids.iter().for_each(|id| drop(fleet.api.cancel(id)));
    ids.iter().for_each(|id| assert_eq!(fleet.api.ended(id)["state"], "cancelled"));

    assert_none_left(&fleet, 21 * 3);
    assert_eq!(children_of(node), 0);
    assert!(!folders.iter().any(|folder| folder.exists()));
    wait_until("the descriptors to be closed", || descriptors_of(node) <= before);
}

#[test]
fn the_node_raises_its_own_descriptor_limit_and_not_its_clis() {
    let mut fleet =
        with_script("", "ulimit -Sn; until [ -e go ]; do sleep 1; done").node("max_runs: 30").build();
    fleet.node().program.run_after("ulimit -Sn 64");
    fleet.start();
    let ids: Vec<_> = (0..30).map(|_| start_run(&fleet, 600)).collect();
    fs::write(fleet.workspace().join("go"), "").unwrap();
    ids.iter().for_each(|id| assert_eq!(answer(&fleet.api.ended(id)), "64\n"));
}
