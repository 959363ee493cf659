//! What the tests of the `cli` adapter share: a fleet of fake agents, and what those saw.

use iop_fake_clis::{Record, Request};
use iop_tests::{Fleet, Setup, Value, assert_contains, is_alive, json, wait_until};
use rustix::process::{Pid, Signal, kill_process};

/// The five agents. Each is a profile of [`with_agents`], as is `acp`.
pub const FIVE: [&str; 5] = ["claude", "codex", "gemini", "opencode", "cline"];
pub const ALL: [&str; 6] = ["claude", "codex", "gemini", "opencode", "cline", "acp"];

/// A profile for each of [`ALL`], with these further `keys`.
pub fn with_agents(keys: &str) -> Setup {
    let five = FIVE.map(|name| format!("{name}: {{agent: {name}, {keys}}}\n")).concat();
    Fleet::with_profiles(&format!("{five}acp: {{agent: acp, command: fake-acp, {keys}}}"))
        .fakes(&FIVE)
        .fakes(&["fake-acp"])
}

/// One profile, `claude`, with these further `keys`.
pub fn with_claude(keys: &str) -> Setup {
    Fleet::with_profiles(&format!("claude: {{agent: claude, {keys}}}")).fakes(&["claude"])
}

/// One profile, `script`, whose command is this shell script, with these further `keys`.
pub fn with_script(keys: &str, body: &str) -> Setup {
    Fleet::with_profiles(&format!("script: {{command: script, {keys}}}")).script("script", body)
}

/// A new run, once it has ended.
#[track_caller]
pub fn run(fleet: &Fleet, request: Value) -> Value {
    fleet.api.ended(&fleet.api.submit(request))
}

pub fn turn(target: &str, conversation: &str, prompt: &str) -> Value {
    json!({"target": target, "conversation": conversation, "prompt": prompt})
}

pub fn id(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}

/// The text of a run that has completed.
#[track_caller]
pub fn answer(run: &Value) -> &str {
    assert_eq!(run["state"], "complete", "{}: {}", run["target"], run["error"]);
    run["text"].as_str().unwrap()
}

#[track_caller]
pub fn assert_failed(run: &Value, kind: &str, part: &str) {
    let (state, error) = (&run["state"], &run["error"]);
    assert!(state == "failed" && error["kind"] == kind, "{}: {state}, {error}", run["target"]);
    assert_contains(error["message"].as_str().unwrap(), part);
}

/// The latest request that reached a model, and the process that sent it.
#[track_caller]
pub fn last_request(fleet: &Fleet) -> (Request, u32) {
    let latest = fleet.fake_entries().into_iter().rev().find_map(|entry| match entry.record {
        Record::Request(request) => Some((request, entry.pid)),
        _ => None,
    });
    latest.expect("no request reached a model")
}

/// The texts of the latest request's history.
#[track_caller]
pub fn last_history(fleet: &Fleet) -> Vec<String> {
    last_request(fleet).0.history.into_iter().map(|message| message.text).collect()
}

/// The fakes that began real work, oldest first.
pub fn started(fleet: &Fleet) -> Vec<u32> {
    let entries = fleet.fake_entries().into_iter();
    entries.filter(|entry| matches!(entry.record, Record::Started { .. })).map(|entry| entry.pid).collect()
}

/// The process ids that scripts have appended to `$HOME/pids`.
pub fn noted_pids(fleet: &Fleet) -> Vec<u32> {
    fleet.read("home/pids").split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

#[track_caller]
pub fn wait_gone(pids: &[u32]) {
    assert!(!pids.is_empty(), "there is no process to wait for");
    wait_until("the processes to be gone", || !pids.iter().copied().any(is_alive));
}

/// Kills a CLI behind its node's back.
pub fn kill(pid: u32) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL).unwrap();
    wait_gone(&[pid]);
}
