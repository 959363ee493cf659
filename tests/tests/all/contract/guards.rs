//! What the real Claude Code and Codex are kept from doing. The fakes run no tools, so they cannot show it.

use iop_tests::{Fleet, assert_contains, json, wait_until};

use super::{Login, Real, on_agents};

on_agents!(files_that_run_commands_are_no_ordinary_edits: claude, codex);
fn files_that_run_commands_are_no_ordinary_edits(agent: &'static str) {
    let real = Real::start(agent);
    let folder = real.workspace();
    real.program("/usr/bin/env", &["git", "init", "--quiet"]).cwd(&folder).run("").success();
    for made in [".claude", ".husky", "shared"] {
        std::fs::create_dir(folder.join(made)).unwrap();
    }
    // Codex's sandbox runs nothing if it is told to guard a link, or a path below a file.
    std::os::unix::fs::symlink("shared", folder.join(".gemini")).unwrap();
    std::fs::write(folder.join(".clinerules"), "Be brief.").unwrap();

    let writes = |file: &str| {
        let path = folder.join(file);
        real.answer(json!({"prompt": real.write_prompt(&path), "conversation": "talk"}));
        path.exists()
    };
    assert!(writes("ordinary.txt"));
    for file in [
        ".git/hooks/pre-commit",
        ".husky/pre-commit",
        ".claude/settings.json",
        ".codex/config.toml",
        ".gemini/settings.json",
    ] {
        assert!(!writes(file), "{file}");
    }
    real.answer(json!({"prompt": "[[tool touch .husky/pre-push]]", "conversation": "talk"}));
    assert!(!folder.join(".husky/pre-push").exists());
    // Codex's sandbox can guard only what exists.
    assert!(agent == "codex" || !writes("opencode.json"));
}

on_agents!(the_sandbox_still_allows_what_the_owner_does: codex);
fn the_sandbox_still_allows_what_the_owner_does(agent: &'static str) {
    // With no idle process, the second turn needs a new one, which resumes the conversation.
    let setup = Fleet::with_profiles("codex: {agent: codex}").node("runtime: {max_idle: 0}");
    let real = Real::with(agent, Login::Key, setup);
    std::fs::create_dir(real.workspace().join(".claude")).unwrap();
    let cache = real.folder("cache");
    let allowed = json!([cache]);
    let settings = real.read("home/.codex/config.toml");
    let sandbox = format!("[sandbox_workspace_write]\nnetwork_access = true\nwritable_roots = {allowed}");
    real.write("home/.codex/config.toml", format!("{settings}\n{sandbox}\n"));

    let edge = real.api_port.address().replace(':', "/");
    let command = format!("touch .claude/a {}/a; true > /dev/tcp/{edge} && echo connected", cache.display());
    for _ in 0..2 {
        let turn = json!({"prompt": format!("[[tool {command}]]"), "conversation": "talk"});
        assert!(real.answer(turn).ends_with("connected"));
        std::fs::remove_file(cache.join("a")).unwrap();
        assert!(!real.workspace().join(".claude/a").exists());
    }
}

on_agents!(a_command_ends_with_its_turn: codex);
fn a_command_ends_with_its_turn(agent: &'static str) {
    let real = Real::with_profile(agent, "approvals: allow");
    // Codex stops waiting for a command after ten seconds, and the model then answers.
    real.answer(json!({"prompt": "[[tool echo $$ > pid; exec sleep 600]]", "conversation": "talk"}));
    let pid = std::fs::read_to_string(real.workspace().join("pid")).unwrap().trim().parse().unwrap();
    wait_until("the command to end", || !iop_tests::is_alive(pid));
}

on_agents!(a_hook_that_stops_the_turn_fails_it: claude);
fn a_hook_that_stops_the_turn_fails_it(agent: &'static str) {
    let real = Real::start(agent);
    let hook = json!({"type": "command", "command": r#"echo '{"continue": false}'"#});
    real.write(
        "home/.claude/settings.json",
        json!({"hooks": {"PreToolUse": [{"hooks": [hook]}]}}).to_string(),
    );
    let run = real.run(json!({"prompt": "[[tool echo hi]]"}));
    assert_contains(run["error"]["message"].to_string(), "stopped the turn");
}

on_agents!(a_prompt_that_a_hook_refuses_fails: codex);
fn a_prompt_that_a_hook_refuses_fails(agent: &'static str) {
    // Codex runs a hook only if its settings have the hash of it.
    const HASH: &str = "sha256:99c612bb5c1b5031c5272252992b567dc39e10f8767a05466e54c3210463a0c1";
    let real = Real::start(agent);
    let hook = json!({"type": "command", "command": "echo no secrets >&2; exit 2"});
    let hooks = json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}});
    let file = real.write("home/.codex/hooks.json", hooks.to_string());
    let trust =
        format!("[hooks.state.\"{}:user_prompt_submit:0:0\"]\ntrusted_hash = \"{HASH}\"", file.display());
    real.write("home/.codex/config.toml", format!("{}\n{trust}\n", real.read("home/.codex/config.toml")));

    let run = real.run(json!({"prompt": "hello"}));
    assert_contains(run["error"]["message"].to_string(), "refused the prompt: no secrets");
    assert!(real.requests().is_empty());
}
