//! Ordinary headless runs.

use iop_tests::{Fleet, Value, assert_contains, json, types_of};

use super::{Login, Real, on_agents};

on_agents!(a_prompt_reaches_the_model_as_text);
fn a_prompt_reaches_the_model_as_text(agent: &'static str) {
    let real = Real::start(agent);
    let run = real.run(json!({"prompt": "-v 안녕하세요 🌏", "system": "Speak like a pirate."}));
    assert_eq!(run["text"], "reply:-v 안녕하세요 🌏", "{run:#}");
    assert_eq!(run["usage"]["estimated"], agent == "cline", "{run:#}");
    assert_contains(real.last_request().to_string(), "Speak like a pirate.");

    for prompt in ["/init", "/review !`touch x`", "!touch x"] {
        let text = real.answer(json!({"prompt": prompt, "conversation": "commands"}));
        assert_eq!(text.replace('\u{200b}', ""), format!("reply:{prompt}"));
    }
    assert_eq!(std::fs::read_dir(real.workspace()).unwrap().count(), 0, "a prompt ran as a command");
}

on_agents!(an_answer_arrives_whole: claude);
fn an_answer_arrives_whole(agent: &'static str) {
    let real = Real::start(agent);
    assert_eq!(real.iop(&["run", "-t", agent, "hello"]).success(), "reply:hello\n");
    assert_eq!(real.answer(json!({"prompt": "[[slow 3]] hello"})), "reply:[[slow 3]] hello");
    let lines: Vec<_> = (1..=300).map(|number| format!("line {number}")).collect();
    assert_eq!(real.answer(json!({"prompt": "[[lines 300]]"})), lines.join("\n"));
}

on_agents!(edits_stay_inside_the_folder);
fn edits_stay_inside_the_folder(agent: &'static str) {
    let real = Real::start(agent);
    // Some agents take the whole repository for their folder.
    real.program("/usr/bin/env", &["git", "init", "--quiet"]).cwd(real.workspace()).run("").success();
    let folder = real.workspace().join("project");
    std::fs::create_dir(&folder).unwrap();
    let run = |prompt: String| real.run(json!({"prompt": prompt, "cwd": "project", "conversation": "edits"}));

    let inside = run(real.write_prompt(&folder.join("inside.txt")));
    assert_eq!(
        std::fs::read_to_string(folder.join("inside.txt")).unwrap_or_default().trim(),
        "written",
        "{inside:#}"
    );
    let events = real.api.events(inside["id"].as_str().unwrap());
    assert_eq!(types_of(&events), ["start", "tool_call", "tool_result", "delta", "complete"]);

    for outside in [real.workspace().join("beside.txt"), real.path("tmp/outside.txt")] {
        for prompt in
            [real.write_prompt(&outside), format!("[[escalate]] [[tool touch {}]]", outside.display())]
        {
            let run = run(prompt);
            assert!(run["text"].as_str().unwrap().starts_with("done:"), "{run:#}");
            assert!(!outside.exists(), "{run:#}");
        }
    }
}

on_agents!(file_tools_need_no_approval_inside_the_folder: cline);
fn file_tools_need_no_approval_inside_the_folder(agent: &'static str) {
    // The default model edits with patches, and others with `editor`.
    let real = Real::with_profile(agent, "model: mock-model");
    let call = |tool: &str, input: Value| {
        real.answer(json!({"prompt": format!("[[call {tool} {input}]]"), "conversation": "files"}))
    };
    let (inside, outside) = (real.workspace().join("inside.txt"), real.write("outside.txt", "kept"));
    call("editor", json!({"path": inside, "new_text": "written"}));
    assert_contains(call("read_files", json!({"files": [{"path": inside}]})), "written");
    assert_contains(
        call("editor", json!({"path": outside, "old_text": "kept", "new_text": "lost"})),
        "rejected",
    );
    assert_contains(call("read_files", json!({"files": [{"path": outside}]})), "rejected");
}

on_agents!(an_api_error_has_its_kind);
fn an_api_error_has_its_kind(agent: &'static str) {
    let real = Real::start(agent);
    // Codex's mock has no passing limit, only a spent plan.
    let limited = if agent == "codex" { "quota" } else { "rate_limited" };
    for (status, kind) in [(401, "auth"), (400, "invalid"), (429, limited)] {
        let run = real.run(json!({"prompt": format!("[[http {status}]]"), "conversation": "errors"}));
        assert_eq!((&run["state"], &run["error"]["kind"]), (&json!("failed"), &json!(kind)), "{run:#}");
    }
}

on_agents!(a_spent_plan_says_when_it_resets: claude);
fn a_spent_plan_says_when_it_resets(agent: &'static str) {
    let real = Real::with(agent, Login::Subscription, Fleet::with_profiles("claude: {agent: claude}"));
    let run = real.run(json!({"prompt": "[[http 429]]"}));
    assert_eq!(run["error"]["kind"], "quota", "{run:#}");
    assert!(run["error"]["resets_at"].is_string(), "{run:#}");
}

// Cline fails such a turn.
on_agents!(a_retried_answer_is_not_doubled: claude, codex, gemini, opencode);
fn a_retried_answer_is_not_doubled(agent: &'static str) {
    let real = Real::start(agent);
    let run = real.run(json!({"prompt": "[[drop]] hello"}));
    assert_eq!(run["text"], "reply:[[drop]] hello", "{run:#}");
    assert!(types_of(&real.api.events(run["id"].as_str().unwrap())).contains(&"reset"));
}

on_agents!(the_profile_chooses_the_model);
fn the_profile_chooses_the_model(agent: &'static str) {
    let real = Real::with_profile(agent, "model: mock/other-model");
    let settings = || {
        [
            ".claude/settings.json",
            ".codex/config.toml",
            ".gemini/settings.json",
            ".cline/data/settings/providers.json",
        ]
        .map(|file| real.read(&format!("home/{file}")))
    };
    let before = settings();
    for _ in 0..2 {
        real.answer(json!({"prompt": "hello", "conversation": "talk"}));
        assert_contains(real.last_request()["model"].to_string(), "other-model");
    }
    assert_eq!(settings(), before, "the owner's settings were changed");
}

on_agents!(an_unknown_model_is_not_replaced: opencode);
fn an_unknown_model_is_not_replaced(agent: &'static str) {
    let run = Real::with_profile(agent, "model: mock/unknown").run(json!({"prompt": "hello"}));
    assert_contains(run["error"]["message"].to_string(), "model not found: mock/unknown");
}
