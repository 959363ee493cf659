//! A task from `iop task` to `iop apply`, under the default `approvals: edits`.

use std::path::Path;

use iop_tests::{Value, assert_contains, json};

use super::conversations::assert_remembers;
use super::{Real, on_agents};

on_agents!(a_task_edits_runs_its_check_takes_a_reply_and_is_applied);
fn a_task_edits_runs_its_check_takes_a_reply_and_is_applied(agent: &'static str) {
    let real = Real::start(agent);
    let project = real.write("project/sub/kept.txt", "kept\n").ancestors().nth(2).unwrap().to_owned();
    let commit =
        "git init -q && git add . && git -c user.name=o -c user.email=o@example.com commit -qm first";
    real.program("/bin/sh", &["-c", commit]).cwd(&project).run("").success();
    let iop = |folder: &str, args: &[&str]| real.program("iop", args).cwd(project.join(folder)).run("");

    // The check's complaint is the mock's only cue to write the second file. Its log lies outside the
    // checkout, so Codex too has to ask.
    let (write, log) = (|file| real.write_prompt(Path::new(file)), real.path("checked.log"));
    let check = real.path("bin/check").display().to_string();
    let complaint =
        real.write("complaint", format!("two.txt is missing {} [[then {check}]]", write("two.txt")));
    let (log, complaint) = (log.display(), complaint.display());
    real.script(
        "check",
        &format!("pwd -P >> {log}; [ -e two.txt ] || {{ cat {complaint}; exit 1; }}; echo all is well"),
    );

    let prompt = format!("apple {} [[then {check}]]", write("one.txt"));
    let task = iop("", &["task", "--json", "-t", agent, "--check", &check, &prompt]).json();
    assert_eq!((&task["state"], &task["denials"]), (&json!("ready"), &json!([])), "{task:#}");
    assert_eq!(task["runs"].as_array().unwrap().len(), 2);
    assert_contains(real.last_request()["prompt"].to_string(), "two.txt is missing");
    assert_contains(task["text"].to_string(), "all is well");
    let checked = real.read("checked.log");
    assert_eq!(checked.lines().count(), 4, "in each run the agent ran the check, and then the node");

    // A new session would get a brief, and not the reply alone.
    let task = iop("", &["reply", "--json", "1", "banana"]).json();
    assert_eq!((&task["state"], &task["text"]), (&json!("ready"), &json!("reply:banana")), "{task:#}");
    assert_remembers(&real, &["apple", "two.txt is missing", "all is well", "banana"]);

    assert!(!project.join("one.txt").exists());
    iop("", &["apply", "1"]).success();
    let status = real.program("/usr/bin/env", &["git", "status", "--porcelain"]).cwd(&project).run("");
    assert_eq!(status.success(), "?? one.txt\n?? two.txt\n");
    assert_eq!(
        ["one", "two"].map(|name| real.read(&format!("project/{name}.txt")).trim() == "written"),
        [true; 2]
    );

    // The next task gets the same checkout. Typed in a subfolder, it still reaches the check, but not the owner's files.
    let from_root = format!("cd {} && {check}", checked.lines().next().unwrap());
    let prompt = format!("{} [[then {from_root}]]", real.write_prompt(&project.join("owners.txt")));
    let task: Value =
        iop("sub", &["task", "--json", "-t", agent, "--check", &check, &prompt]).stdout.parse().unwrap();
    assert_eq!(task["state"], "unchanged", "{task:#}");
    assert_contains(task["text"].to_string(), "all is well");
    assert_contains(real.last_request().to_string(), &format!("- {from_root}"));
    assert!(!project.join("owners.txt").exists());
}
