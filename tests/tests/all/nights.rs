//! Work that waits, falls back to another agent, and carries on.

use iop_tests::{Fleet, NODE, Setup, Value, assert_contains, json, wait_for, wait_until};

use crate::task_project::{Project, assert_failed, assert_ready};

/// Claude Code's quota is spent while the file `spent` is there.
fn two_vendors(setup: Setup, claude_keys: &str, session_used: u8) -> Setup {
    let script = json!({"spent_file": setup.sandbox().path("spent"), "session_used": session_used});
    let env = json!({"FAKE_SCRIPT": script.to_string()});
    let profiles = format!("claude: {{agent: claude, env: {env}, {claude_keys}}}\ncodex: {{agent: codex}}");
    setup.profiles(&profiles).fakes(&["claude", "codex"])
}

fn waiting(project: &Project, id: &str, part: &str) -> Value {
    wait_for(&format!("task {id} to wait for {part}"), || {
        let task = project.json(&["show", id]);
        task["waiting_for"].as_str().is_some_and(|what| what.contains(part)).then_some(task)
    })
}

#[test]
fn a_run_takes_its_second_target_only_while_the_first_is_spent() {
    let fleet = two_vendors(Fleet::setup(), "", 2).start();
    let run = || fleet.iop(&["run", "--json", "-t", "claude,codex", "hi"]).json();
    assert_eq!(run()["served_by"], "cli/claude");
    fleet.write("spent", "");
    let moved = run();
    assert_eq!(
        json!([moved["served_by"], moved["options"]["fallbacks"]]),
        json!(["cli/codex", ["cli/codex"]])
    );
    assert_contains(fleet.iop(&["run", "-t", "claude", "hi"]).failure(1), "with `--wait 8h`");
    assert_contains(fleet.iop(&["run", "-t", "claude,codx", "hi"]).failure(1), "no target `codx`");
}

#[test]
fn a_run_that_may_wait_starts_once_its_quota_is_back_whatever_its_time_limit() {
    let fleet = two_vendors(Fleet::setup(), "", 2).start();
    fleet.write("spent", "");
    let mut run =
        fleet.program("iop", &["run", "-t", "claude", "--wait", "8h", "--timeout", "30", "hi"]).spawn();
    run.wait_for_stderr("waiting for the quota of cli/claude to reset at");
    assert!(!run.stderr().contains("Z ("), "a reset is on the local clock: {}", run.stderr());
    std::fs::remove_file(fleet.path("spent")).unwrap();
    fleet.iop(&["status", "--refresh"]).success();
    assert_eq!(run.wait().success(), "reply:hi\n");
}

#[test]
fn a_task_waits_for_its_quota_through_a_restart_unless_the_reset_is_too_late() {
    let mut project = Project::on(two_vendors(Project::setup(), "", 2));
    project.fleet.write("spent", "");
    project.iop(&["task", "--detach", "-t", "claude", "hi"]).success();
    assert_eq!(waiting(&project, "1", "quota of cli/claude")["state"], "queued");
    project.fleet.edge.restart();
    project.fleet.wait_online();
    waiting(&project, "1", "quota of cli/claude");
    assert_failed(&project.task(&["-t", "claude", "--wait", "10m", "hurry"]), "quota");

    std::fs::remove_file(project.fleet.path("spent")).unwrap();
    project.iop(&["status", "--refresh"]).success();
    assert_eq!(project.ended("1")["text"], "reply:hi");
}

#[test]
fn a_reserve_keeps_tasks_off_an_account_and_leaves_it_to_its_owner() {
    let project = Project::on(two_vendors(Project::setup(), "reserve_percent: 30", 75));
    assert_eq!(project.task(&["-t", "claude,codex", "first"])["served_by"], "cli/codex");
    project.iop(&["task", "--detach", "-t", "claude", "second"]).success();
    waiting(&project, "2", "down to its reserve");
    assert_eq!(project.iop(&["run", "-t", "claude", "mine"]).success(), "reply:mine\n");
    assert_eq!(project.fleet.prompts_seen(), ["first", "mine"]);
}

#[test]
fn a_task_carries_on_from_the_work_of_an_agent_that_crashed() {
    let project = Project::new();
    let output = project.iop(&[
        "task",
        "--rounds",
        "1",
        "do: if [ -e one ]; then touch two; else touch one; exit 3; fi",
    ]);
    assert_contains(&output.stderr, "run 1 failed: ");
    assert_contains(output.success(), "task 1 is ready: 2 files");
    assert_contains(project.prompt(), "Changed so far: one");
    assert_failed(&project.task(&["--wait", "0", "do: exit 3"]), "crashed");
}

#[test]
fn a_task_carries_on_with_another_target_on_another_node_when_its_own_stops() {
    let setup = Project::setup().another_node("laptop").profiles("spare: {command: agent, env: [RIVAL=2]}");
    let mut project = Project::on(setup);
    let prompt = r#"do: touch by$RIVAL; [ -n "$RIVAL" ] || gate g"#;
    project.iop(&["task", "--detach", "-t", "agent,spare", prompt]).success();
    project.reach("g");
    assert_eq!(project.json(&["show", "1"])["node"], NODE);
    project.fleet.node().terminate();
    let task = project.ended("1");
    assert_ready(&task, &["by", "by2"]);
    assert_eq!(json!([task["node"], task["served_by"], task["setbacks"]]), json!(["laptop", "cli/spare", 1]));
}

#[test]
fn an_answer_to_an_earlier_runs_approval_reaches_no_later_one() {
    let project = Project::on(two_vendors(Project::setup(), "approvals: ask", 2));
    project.iop(&["task", "--detach", "-t", "claude", "[[tool make]]"]).success();
    waiting(&project, "1", "an approval");
    project.iop(&["approve", "1", "1"]).success();
    project.ended("1");
    project.iop(&["reply", "1", "--detach", "[[tool rm -r .]]"]).success();
    waiting(&project, "1", "an approval");
    assert_contains(project.iop(&["approve", "1", "1"]).failure(1), "no approval `1`");
    assert_contains(project.iop(&["approve", "1", "--deny"]).success(), "Denied 2.1");
    wait_until("the denial", || project.ended("1")["text"] == "done:denied");
}
