//! The fake Claude Code and Codex as TUIs.

use iop_tests::{Fleet, Setup, Value, assert_contains, json, types_of};

const AGENTS: [&str; 2] = ["claude", "codex"];

/// A TUI profile for each agent, with `script` for its fake and `more` for its other keys.
fn setup(script: Value, more: &str) -> Setup {
    let profile = |agent| {
        format!(
            "{agent}: {{command: {agent}, persistent: true, terminal: true, startup_idle_timeout_ms: 300, {more}}}\n"
        )
    };
    Fleet::with_profiles(&AGENTS.map(profile).concat()).fakes(&AGENTS).env("FAKE_SCRIPT", &script.to_string())
}

fn records(fleet: &Fleet, kind: &str) -> Vec<Value> {
    fleet.fake_log().into_iter().filter(|record| record["type"] == kind).collect()
}

#[track_caller]
fn assert_answers(fleet: &Fleet, agent: &str, prompt: &str) -> String {
    let run = fleet.api.ask(agent, prompt);
    let expected = json!(iop_fake_clis::answer(prompt));
    assert_eq!((&run["state"], &run["text"]), (&json!("complete"), &expected), "{run:#}");
    run["id"].as_str().unwrap().to_owned()
}

#[test]
fn runs_take_turns_on_one_process_and_get_the_exact_text() {
    let fleet = setup(json!({"start_delay_ms": 1000}), "response_idle_timeout_ms: 50").start();
    let long = format!("{}\n\n❯ 1. Yes\nesc to interrupt", "word ".repeat(400).trim());
    let prompts = ["hello", "hello", "[[slow 1]] 안녕 [[split]]", "[[lines 300]] [[garbage]]", &long];
    for agent in AGENTS {
        let ids = prompts.map(|prompt| fleet.api.submit(json!({"target": agent, "prompt": prompt})));
        for (id, prompt) in ids.iter().zip(prompts) {
            assert_eq!(fleet.api.ended(id)["text"], json!(iop_fake_clis::answer(prompt)), "{agent}");
            assert_eq!(types_of(&fleet.api.events(id)), ["start", "delta", "complete"]);
        }
    }
    assert_eq!(records(&fleet, "started").len(), AGENTS.len());
}

#[test]
fn a_version_with_no_signals_ends_on_its_hook_and_not_in_quiet() {
    let fleet =
        setup(json!({"older_tui": true, "trust_dialog": true}), "response_idle_timeout_ms: 50").start();
    for agent in AGENTS {
        for prompt in ["[[slow 1]] hello", "[[wait 1]] [[lines 300]]"] {
            let id = assert_answers(&fleet, agent, prompt);
            assert_eq!(types_of(&fleet.api.events(&id)), ["start", "delta", "complete"]);
        }
        assert_eq!(fleet.api.ask(agent, "[[http 401]]")["error"]["kind"], "auth", "{agent}");
    }
}

#[test]
fn a_pause_with_no_sign_of_work_does_not_end_a_turn_that_a_hook_will() {
    let tui = r#"[ -t 0 ] || exit 0
        hook=$(echo "$@" | grep -o "cat >> '[^']*'" | head -n 1)
        echo '{"hook_event_name": "SessionStart"}' | sh -c "$hook"
        echo 'Claude Code'
        while read -r line; do
            echo '● the first half'; sleep 1
            echo '{"hook_event_name": "Stop", "last_assistant_message": "both halves"}' | sh -c "$hook"
        done"#;
    let profile = "claude: {command: claude, persistent: true, terminal: true, response_idle_timeout_ms: 50}";
    let fleet = Fleet::with_profiles(profile).script("claude", tui).start();
    assert_eq!(fleet.api.ask("claude", "hello")["text"], "both halves");
}

#[test]
fn a_tui_that_only_appends_lines_is_read_too() {
    let tui = r#"[ -t 0 ] || exit 0
        stty -echo; printf 'Claude Code\n> '
        while read -r line; do printf '\nreply:%s\n> ' "$line"; done"#;
    let profile =
        "claude: {command: claude, persistent: true, terminal: true, response_idle_timeout_ms: 300}";
    let fleet = Fleet::with_profiles(profile).script("claude", tui).start();
    for prompt in ["one", "two", "two"] {
        assert_eq!(fleet.api.ask("claude", prompt)["text"], format!("reply:{prompt}"));
    }
}

#[test]
fn inside_a_repository_only_the_nodes_own_workspace_is_fenced_off() {
    for (workspace, is_fenced) in [("work", true), ("../../project", false)] {
        let setup = setup(json!({}), "").node(&format!("runtime: {{workspace_root: {workspace}}}"));
        setup.sandbox().folder(".git");
        let fleet = setup.start();
        assert_eq!(fleet.workspace().join("..").join(workspace).join(".git/HEAD").exists(), is_fenced);
    }
}

#[test]
fn without_hooks_the_answer_is_read_from_the_screen() {
    for older_tui in [false, true] {
        let fleet = setup(json!({"older_tui": older_tui}), "")
            .profiles("{claude: {args: [--safe-mode]}, codex: {args: [-c, 'notify=[]']}}")
            .start();
        for agent in AGENTS {
            for prompt in ["[[slow 2]] hello", "[[lines 300]]", "again", "again"] {
                let id = assert_answers(&fleet, agent, prompt);
                assert_contains(fleet.api.first_event(&id, "notice").to_string(), "read from the screen");
            }
            assert_eq!(fleet.api.ask(agent, "[[http 429]]")["error"]["kind"], "quota", "{agent}");
        }
    }
}

#[test]
fn a_prompt_stays_text() {
    let fleet = setup(json!({}), "").start();
    for agent in AGENTS {
        for prompt in ["!touch x", "/exit", "/usage", "/status", "exit", "a\x1b[201~\r!touch x\r.", "a\x03b"]
        {
            assert_answers(&fleet, agent, prompt);
            assert_eq!(fleet.prompts_seen().last().unwrap(), prompt);
        }
    }
    for kind in ["shell_escape", "slash_command", "usage_probe"] {
        assert_eq!(records(&fleet, kind), [] as [Value; 0]);
    }
}

#[test]
fn the_workspace_is_trusted() {
    let fleet = setup(json!({"trust_dialog": true}), "").start();
    for agent in AGENTS {
        assert_answers(&fleet, agent, "hello");
    }
    let keys = records(&fleet, "dialog_key");
    assert!(keys.len() >= 2 && keys.iter().all(|key| key["dialog"] == "trust"), "{keys:?}");
}

#[test]
fn an_unknown_dialog_at_the_start_fails_the_node_with_the_screen() {
    for older_tui in [false, true] {
        let mut fleet = setup(json!({"unknown_dialog": true, "older_tui": older_tui}), "").build();
        fleet.edge.start();
        fleet.node().start();
        assert_contains(fleet.node().wait().failure(1), "Our terms have changed");
        assert_eq!(records(&fleet, "dialog_key"), [] as [Value; 0]);
    }
}

#[test]
fn an_unknown_dialog_in_a_turn_fails_the_run_with_the_screen() {
    for older_tui in [false, true] {
        let fleet = setup(json!({"older_tui": older_tui}), "approvals: allow").start();
        for agent in AGENTS {
            let run = fleet.api.ask(agent, "[[dialog]]");
            assert_contains(run["error"]["message"].as_str().unwrap(), "1. Accept and share my data");
            assert_answers(&fleet, agent, "next");
        }
        assert_eq!(records(&fleet, "dialog_key"), [] as [Value; 0]);
    }
}

#[test]
fn an_api_error_has_its_kind() {
    let fleet = setup(json!({}), "").start();
    for agent in AGENTS {
        for (code, kind) in [(500, "overloaded"), (400, "invalid"), (401, "auth"), (429, "quota")] {
            let run = fleet.api.ask(agent, &format!("[[http {code}]]"));
            assert_eq!((&run["error"]["kind"], &run["text"]), (&json!(kind), &json!("")), "{run:#}");
        }
    }
}

#[test]
fn after_an_exit_or_a_timeout_the_next_run_gets_a_new_process() {
    let fleet = setup(json!({}), "").start();
    for agent in AGENTS {
        let run = fleet.api.ask(agent, "[[exit 0]] and more");
        assert_eq!((&run["error"]["kind"], &run["text"]), (&json!("crashed"), &json!("reply:")), "{run:#}");
        assert_answers(&fleet, agent, "after an exit");
        let id = fleet.api.submit(json!({"target": agent, "prompt": "[[slow 600]]", "timeout_sec": 1}));
        assert_eq!(fleet.api.ended(&id)["error"]["kind"], "timeout");
        assert_answers(&fleet, agent, "after a timeout");
    }
    assert_eq!(records(&fleet, "started").len(), 3 * AGENTS.len());
}

#[test]
fn by_default_it_may_edit_inside_its_folder_and_no_more() {
    let fleet = setup(json!({}), "").start();
    for agent in AGENTS {
        assert_answers(&fleet, agent, "[[edit inside.txt]]");
        for prompt in ["[[edit ../outside.txt]]", "[[tool touch /elsewhere]]"] {
            let run = fleet.api.ask(agent, prompt);
            assert_eq!(run["text"], iop_fake_clis::DENIED, "{run:#}");
        }
    }
    let allowed: Vec<_> = records(&fleet, "tool").iter().map(|tool| tool["allowed"] == true).collect();
    assert_eq!(allowed, [true, false, false, true, false, false]);
}

#[test]
fn allow_answers_yes() {
    for older_tui in [false, true] {
        let fleet = setup(json!({"older_tui": older_tui}), "approvals: allow").start();
        for agent in AGENTS {
            assert_answers(&fleet, agent, "[[tool echo hi]]");
        }
    }
}

#[test]
fn ask_waits_for_a_client() {
    let fleet = setup(json!({}), "approvals: ask").start();
    for (agent, allow, state) in [
        ("claude", true, "complete"),
        ("claude", false, "complete"),
        ("codex", false, "failed"),
        ("codex", true, "complete"),
    ] {
        let id = fleet.api.submit(json!({"target": agent, "prompt": "[[tool touch a.txt]]"}));
        let approval = fleet.api.first_event(&id, "approval");
        assert_contains(approval["input"].to_string(), "touch a.txt");
        let path = format!("/v1/runs/{id}/approvals/{}", approval["id"].as_str().unwrap());
        fleet.api.post(&path, json!({"allow": allow})).expect(200);
        assert_eq!(fleet.api.ended(&id)["state"], state, "{:#}", fleet.api.run(&id));
        assert_eq!(records(&fleet, "tool").last().unwrap()["allowed"], allow);
    }
    assert_eq!(records(&fleet, "started").len(), AGENTS.len());
}

#[test]
fn another_folder_or_a_system_prompt_is_unsupported() {
    let fleet = setup(json!({}), "").start();
    std::fs::create_dir(fleet.workspace().join("inner")).unwrap();
    for (key, value) in [("cwd", "inner"), ("system", "Be brief.")] {
        for prompt in ["hello", "/hello"] {
            let id = fleet.api.submit(json!({"target": "claude", "prompt": prompt, key: value}));
            assert_eq!(fleet.api.ended(&id)["error"]["kind"], "unsupported");
        }
    }
    assert_eq!(fleet.prompts_seen(), [] as [String; 0]);
}
