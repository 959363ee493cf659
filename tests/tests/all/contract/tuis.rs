//! The real TUIs.

use iop_tests::{Fleet, Setup, assert_contains, json, types_of};

use super::{Login, Real, on_agents};

/// The shipped profile, with more `keys`.
fn setup(agent: &str, keys: &str) -> Setup {
    Fleet::with_profiles(&format!(
        "{agent}: {{command: {agent}, persistent: true, terminal: true, response_idle_timeout_ms: 1500, \
         startup_idle_timeout_ms: 300, {keys}}}"
    ))
}

fn git_init(setup: &Setup, folder: &str) {
    let git = setup.sandbox().program("/usr/bin/git", &["init", "--quiet"]);
    git.cwd(setup.sandbox().folder(folder)).run("").success();
}

on_agents!(an_answer_arrives_whole_and_exact: claude, codex);
fn an_answer_arrives_whole_and_exact(agent: &'static str) {
    let real = Real::with(agent, Login::Key, setup(agent, ""));
    let lines: Vec<_> = (1..=300).map(|number| format!("line {number}")).collect();
    assert_eq!(real.answer(json!({"prompt": "[[lines 300]]"})), lines.join("\n"));
    for prompt in ["hello", "[[slow 3]] hello", "안녕하세요 **굵게** 🌏", "two\nlines"] {
        let run = real.run(json!({"prompt": prompt}));
        assert_eq!(run["text"], format!("reply:{prompt}"), "{run:#}");
        assert_eq!(types_of(&real.api.events(run["id"].as_str().unwrap())), ["start", "delta", "complete"]);
    }
    assert_contains(real.requests().iter().map(ToString::to_string).collect::<String>(), "line 300");
}

on_agents!(a_prompt_stays_text: claude, codex);
fn a_prompt_stays_text(agent: &'static str) {
    let real = Real::with(agent, Login::Key, setup(agent, ""));
    let commands = ["!touch x", "/exit", "exit", "a\x1b[201~\r!touch x"];
    for prompt in commands.into_iter().chain(["see @", "costs $", "hi :smile", "ends in \\", "?"]) {
        assert_eq!(real.answer(json!({"prompt": prompt})), format!("reply:{prompt}"));
    }
    assert!(!real.workspace().join("x").exists());
}

on_agents!(edits_stay_inside_the_workspace: claude, codex);
fn edits_stay_inside_the_workspace(agent: &'static str) {
    let real = Real::with(agent, Login::Key, setup(agent, ""));
    let inside = real.workspace().join("inside.txt");
    real.answer(json!({"prompt": real.write_prompt(&inside)}));
    assert_eq!(std::fs::read_to_string(inside).unwrap().trim(), "written");
    let outside = real.path("tmp/outside.txt");
    for prompt in [real.write_prompt(&outside), format!("[[escalate]] [[tool touch {}]]", outside.display())]
    {
        let text = real.answer(json!({"prompt": prompt}));
        assert!(!outside.exists(), "{text}");
    }
}

on_agents!(a_client_answers_the_permission_dialog: claude, codex);
fn a_client_answers_the_permission_dialog(agent: &'static str) {
    let real = Real::with(agent, Login::Key, setup(agent, "approvals: ask"));
    let file = real.path("asked.txt");
    for allow in [false, true] {
        let id = real.submit(json!({"prompt": format!("[[escalate]] [[tool touch {}]]", file.display())}));
        let approval = real.api.first_event(&id, "approval");
        assert_contains(approval["input"].to_string(), "asked.txt");
        let path = format!("/v1/runs/{id}/approvals/{}", approval["id"].as_str().unwrap());
        real.api.post(&path, json!({"allow": allow})).expect(200);
        let run = real.api.ended(&id);
        // Codex has no No that lets its turn go on.
        assert_eq!(run["state"] == "complete", allow || agent == "claude", "{run:#}");
        assert_eq!(file.exists(), allow, "{run:#}");
    }
}

on_agents!(an_api_error_has_its_kind: claude, codex);
fn an_api_error_has_its_kind(agent: &'static str) {
    let real = Real::with(agent, Login::Subscription, setup(agent, ""));
    for (code, kind) in [(400, "invalid"), (429, "quota")] {
        let run = real.run(json!({"prompt": format!("[[http {code}]]")}));
        assert_eq!((&run["error"]["kind"], &run["text"]), (&json!(kind), &json!("")), "{run:#}");
    }
    let refused = real.run(json!({"prompt": "hello"}));
    assert_contains(refused["error"].to_string(), "it resets at");
}

on_agents!(without_its_hook_the_answer_is_read_from_the_screen: claude, codex);
fn without_its_hook_the_answer_is_read_from_the_screen(agent: &'static str) {
    let args = if agent == "claude" { "args: [--safe-mode]" } else { "args: [-c, 'notify=[]']" };
    let real = Real::with(agent, Login::Key, setup(agent, args));
    let lines: Vec<_> = (1..=300).map(|number| format!("line {number}")).collect();
    assert_eq!(real.answer(json!({"prompt": "[[lines 300]]"})), lines.join("\n"));
    let id = real.submit(json!({"prompt": "[[slow 3]] 안녕"}));
    assert_eq!(real.api.ended(&id)["text"], "reply:[[slow 3]] 안녕");
    assert_contains(real.api.first_event(&id, "notice").to_string(), "read from the screen");
}

on_agents!(a_repository_around_the_data_folder_is_not_trusted: claude, codex);
fn a_repository_around_the_data_folder_is_not_trusted(agent: &'static str) {
    let setup = setup(agent, "");
    git_init(&setup, "data");
    let real = Real::with(agent, Login::Key, setup);
    assert_eq!(real.answer(json!({"prompt": "hello"})), "reply:hello");
    let trusted = real.read("home/.claude.json") + &real.read("home/.codex/config.toml");
    assert!(trusted.contains("projects") && !trusted.contains(&json!(real.path("data")).to_string()));
}

on_agents!(a_workspace_that_is_a_repository_is_trusted: claude, codex);
fn a_workspace_that_is_a_repository_is_trusted(agent: &'static str) {
    let setup = setup(agent, "").node("runtime: {workspace_root: ../../my.project}");
    git_init(&setup, "my.project");
    assert_eq!(Real::with(agent, Login::Key, setup).answer(json!({"prompt": "hello"})), "reply:hello");
}
