//! A task whose real Claude Code edits a file, and then finds its plan spent.

use std::path::Path;

use iop_tests::{Fleet, Value, assert_contains, json, wait_for};

use super::conversations::assert_remembers;
use super::{Login, Real};
use crate::task_project::assert_ready;

fn start_task(real: &Real, targets: &str, reset_sec: u32) {
    let project = real.write("project/kept.txt", "kept\n").parent().unwrap().to_owned();
    real.program("/bin/sh", &["-c", "git init -q"]).cwd(&project).run("").success();
    let prompt =
        format!("the goal is apples {} [[spend {reset_sec}]]", real.write_prompt(Path::new("one.txt")));
    let args = ["task", "--detach", "-t", targets, "--check", "grep written one.txt", &prompt];
    real.program("iop", &args).cwd(&project).run("").success();
}

fn task_when(real: &Real, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(what, || Some(real.api.get("/v1/tasks/1").expect(200)).filter(&holds))
}

fn ended(real: &Real) -> Value {
    task_when(real, "the task to end", |task| task["ended_at"].is_string())
}

#[test]
#[ignore = "needs the real CLI: run `just contract`"]
fn codex_on_another_node_takes_over_the_file_and_the_goal() {
    let setup = Fleet::with_profiles("claude: {agent: claude}")
        .another_node("laptop")
        .profiles("codex: {agent: codex}");
    let real = Real::with_two(["claude", "codex"], Login::Subscription, setup);
    start_task(&real, "claude,codex", 3600);
    let task = ended(&real);
    assert_ready(&task, &["one.txt"]);
    assert_eq!(
        json!([task["served_by"], task["node"], task["check"]["passed"]]),
        json!(["cli/codex", "laptop", true])
    );
    let first = real.api.run(task["runs"][0].as_str().unwrap());
    assert_eq!(
        json!([first["error"]["kind"], first["usage"]["input_tokens"]]),
        json!(["quota", 10]),
        "{first:#}"
    );
    for part in ["taking over", "the goal is apples", "Changed so far: one.txt"] {
        assert_contains(real.read("codex.jsonl"), part);
    }
}

#[test]
#[ignore = "needs the real CLI: run `just contract`"]
fn alone_it_waits_through_a_restart_and_resumes_its_session_after_the_reset() {
    let mut real = Real::with("claude", Login::Subscription, Fleet::with_profiles("claude: {agent: claude}"));
    start_task(&real, "claude", 25);
    let waiting =
        task_when(&real, "the task to wait", |task| task["waiting_for"].to_string().contains("to reset"));
    real.fleet.edge.restart();
    let requests_before = real.requests().len();

    assert_ready(&ended(&real), &["one.txt"]);
    let first = real.api.run(waiting["runs"][0].as_str().unwrap());
    let reset: jiff::Timestamp = first["error"]["resets_at"].as_str().unwrap().parse().unwrap();
    let requests = real.requests();
    assert_eq!((requests_before, requests.len()), (2, 3), "{requests:#?}");
    assert!(requests[2]["at"].as_f64().unwrap() >= reset.as_second() as f64);
    assert_remembers(&real, &["the goal is apples", "Go on with the task"]);
    assert!(!requests[2]["body"].to_string().contains("taking over"), "it got a brief in a new session");
}
