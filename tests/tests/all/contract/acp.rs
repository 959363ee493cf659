//! What Gemini CLI, opencode and Cline have in common, as agents that speak ACP.

use std::os::unix::fs::symlink;

use iop_tests::vendor::WAYS;
use iop_tests::{Fleet, assert_contains, json};

use super::{Login, Real, on_agents};

on_agents!(no_file_that_runs_commands_is_edited: gemini, opencode, cline);
fn no_file_that_runs_commands_is_edited(agent: &'static str) {
    let real = Real::start(agent);
    real.program("/usr/bin/env", &["git", "init", "--quiet"]).cwd(real.workspace()).run("").success();
    let is_written = |name: &str| {
        let path = real.workspace().join(name);
        real.answer(json!({"prompt": real.write_prompt(&path), "conversation": "edits"}));
        path.exists()
    };
    assert!(is_written(".gitignore"));
    let protected =
        [".git/hooks/pre-commit", ".gemini/settings.json", "opencode.json", ".clinerules/hooks/TaskStart"];
    assert_eq!(protected.into_iter().filter(|name| is_written(name)).collect::<Vec<_>>(), [""; 0]);
}

on_agents!(a_link_that_leads_outside_is_not_read: cline);
fn a_link_that_leads_outside_is_not_read(agent: &'static str) {
    let real = Real::start(agent);
    let link = real.workspace().join("link.txt");
    symlink(real.write("outside.txt", "private"), &link).unwrap();
    let prompt = format!("[[call read_files {}]]", json!({"files": [{"path": link}]}));
    assert_contains(real.answer(json!({"prompt": prompt})), "rejected");
}

on_agents!(too_long_a_prompt_is_a_context_overflow: gemini, opencode, cline);
fn too_long_a_prompt_is_a_context_overflow(agent: &'static str) {
    let real = Real::start(agent);
    let error = &real.run(json!({"prompt": "[[overflow]]"}))["error"];
    assert_eq!([&error["kind"], &error["code"]], ["invalid", "context_overflow"], "{error}");
    // A chat turn is never answered from a summary of its history.
    let answer = WAYS[0].send(&real.api, &WAYS[0].body(agent, &["one", "two", "[[overflow summary-fits]]"]));
    answer.failure(400, "invalid");
    assert_eq!(real.api.run(&answer.run.unwrap())["error"]["code"], "context_overflow");
}

on_agents!(a_prompt_that_the_agent_will_not_send_is_a_context_overflow: gemini);
fn a_prompt_that_the_agent_will_not_send_is_a_context_overflow(agent: &'static str) {
    let run = Real::start(agent).run(json!({"prompt": "word ".repeat(1_000_000), "agentic": false}));
    assert_eq!(run["error"]["code"], "context_overflow", "{}", run["error"]);
}

on_agents!(cached_tokens_are_counted_once: gemini, opencode);
fn cached_tokens_are_counted_once(agent: &'static str) {
    let run = Real::start(agent).run(json!({"prompt": "[[cached]]"}));
    assert_eq!(run["usage"], json!({"input_tokens": 11, "output_tokens": 7, "estimated": false}));
}

// The docs warn of this. If an upgrade makes it fail, iop can tell, and the warning can go.
on_agents!(an_answer_that_the_model_cut_looks_whole: gemini, opencode);
fn an_answer_that_the_model_cut_looks_whole(agent: &'static str) {
    let prompt = if agent == "gemini" { "[[finish MAX_TOKENS]]" } else { "[[finish length]]" };
    assert_eq!(Real::start(agent).run(json!({"prompt": prompt}))["finish"], "stop");
}

on_agents!(a_version_managers_shim_works_in_every_kind_of_turn: gemini, opencode, cline);
fn a_version_managers_shim_works_in_every_kind_of_turn(agent: &'static str) {
    let setup = Fleet::setup();
    let installed =
        std::env::split_paths(&Real::path()).map(|folder| folder.join(agent)).find(|path| path.exists());
    symlink(installed.unwrap(), setup.sandbox().folder("home/.local/share/versions").join(agent)).unwrap();
    let body = format!(r#"exec "${{XDG_DATA_HOME:-$HOME/.local/share}}/versions/{agent}" "$@""#);
    let shim = setup.sandbox().script("shim", &body);
    let setup = setup.profiles(&json!({agent: {"agent": agent, "command": shim}}).to_string());
    let real = Real::with(agent, Login::Key, setup);
    for (agentic, conversation) in [(true, None), (true, Some("work")), (false, None), (false, Some("chat"))]
    {
        let request = json!({"prompt": "hello", "system": "Be brief.", "agentic": agentic, "conversation": conversation});
        assert_eq!(real.answer(request), "reply:hello");
    }
}
