//! A command that is started once for each run, with the prompt as its last argument.

use iop_tests::{Fleet, assert_contains, json, text_of, types_of};

use crate::fake_agents::{answer, assert_failed, id, run, started, with_claude, with_script};

const REPLY: &str = r#"sh: {command: sh, args: ["-c", 'printf "reply:%s\n" "$1"', sh]}"#;

#[test]
fn the_prompt_is_one_argument_and_stdout_is_the_answer() {
    let fleet = Fleet::with_profiles(REPLY).start();
    let run = fleet.api.ask("cli/sh", "hello");
    assert_eq!(answer(&run), "reply:hello\n");
    assert_eq!(run["usage"], json!({"input_tokens": 1, "output_tokens": 1, "estimated": true}));
    assert_eq!(types_of(&fleet.api.events(id(&run))), ["start", "delta", "complete"]);

    let awkward = "two words; $(touch x) `id` \"'\n안녕";
    assert_eq!(answer(&fleet.api.ask("cli/sh", awkward)), format!("reply:{awkward}\n"));
    assert!(!fleet.workspace().join("x").exists());
}

#[test]
fn a_prompt_never_becomes_a_flag() {
    let fleet = Fleet::with_profiles("echo: {command: echo}").start();
    assert_eq!(answer(&fleet.api.ask("echo", "--version")), " --version\n");
}

#[test]
fn a_prompt_that_cannot_be_an_argument_is_refused_with_the_reason() {
    let fleet = Fleet::with_profiles(REPLY).start();
    assert_failed(&fleet.api.ask("sh", &"x".repeat(300 << 10)), "invalid", "argument limit");
    assert_failed(&fleet.api.ask("sh", "a\0b"), "invalid", "NUL");
    assert_eq!(answer(&fleet.api.ask("sh", "next")), "reply:next\n");
}

#[test]
fn text_streams_before_the_exit_and_a_character_may_span_two_reads() {
    let script = r"printf 'a\355\225'; until [ -e go ]; do sleep 0.05; done; printf '\234b'";
    let fleet = with_script("", script).start();
    let id = fleet.api.submit(json!({"target": "script", "prompt": "hi"}));
    assert_eq!(fleet.api.first_event(&id, "delta")["text"], "a");
    std::fs::write(fleet.workspace().join("go"), "").unwrap();
    assert_eq!(answer(&fleet.api.ended(&id)), "a한b");
}

#[test]
fn a_bad_exit_fails_the_run_with_the_tail_of_stderr_and_keeps_the_text() {
    let script =
        r#"echo before-exit; seq 100000 >&2; echo the cause >&2; [ "$1" = code ] && exit 2; kill -9 $$"#;
    let fleet = with_script("", script).start();
    for (prompt, how) in [("code", "exited with code 2"), ("signal", "was killed by signal 9")] {
        let run = fleet.api.ask("script", prompt);
        assert_failed(&run, "crashed", how);
        let message = run["error"]["message"].as_str().unwrap();
        assert!(message.ends_with("100000\nthe cause") && message.len() < 5000, "{message}");
        let events = fleet.api.events(id(&run));
        assert_eq!(types_of(&events), ["start", "delta", "error"]);
        assert_eq!([&run["text"], &json!(text_of(&events))], ["before-exit\n"; 2]);
    }
}

#[test]
fn output_that_a_helper_passes_on_after_the_exit_is_kept() {
    let fleet = with_script("", "(sleep 0.01; echo late) & echo early").start();
    let run = fleet.api.ask("script", "hi");
    assert!(answer(&run).contains("early\n") && answer(&run).contains("late\n"), "{run}");
}

#[test]
fn a_child_gets_the_nodes_environment_without_iops_own_and_with_the_profiles() {
    let keys = "env: {ADDED: by the profile, REMOVED: null}";
    let setup = with_script(keys, "env").env("KEPT", "1").env("REMOVED", "1").env("CLAUDECODE", "1");
    let run = setup.start().api.ask("script", "hi");
    let names: Vec<_> = answer(&run).lines().filter_map(|line| line.split('=').next()).collect();
    assert!(names.contains(&"KEPT") && names.contains(&"ADDED"), "{names:?}");
    for gone in ["REMOVED", "CLAUDECODE", "IOP_TOKEN", "IOP_URL"] {
        assert!(!names.contains(&gone), "{gone}");
    }
}

#[test]
fn a_system_prompt_is_refused_instead_of_dropped() {
    let fleet = Fleet::with_profiles(REPLY).start();
    let run = run(&fleet, json!({"target": "sh", "prompt": "hi", "system": "Be brief."}));
    assert_failed(&run, "unsupported", "`system`");
}

#[test]
fn an_unknown_output_format_is_raw_text_with_a_warning() {
    let mut fleet = with_script("output_format: yaml-lines", "echo '{\"a\": 1}'").start();
    assert_eq!(answer(&fleet.api.ask("script", "hi")), "{\"a\": 1}\n");
    fleet.node().wait_for_stderr("yaml-lines");
}

#[test]
fn a_missing_command_fails_the_nodes_start_with_the_profiles_name() {
    let mut fleet = Fleet::with_profiles("helper: {command: no-such-command}").build();
    fleet.edge.start();
    fleet.node().start();
    let stderr = fleet.node().wait().failure(1);
    assert_contains(&stderr, "profile `helper`");
    assert_contains(&stderr, "`no-such-command` was not found");
}

#[test]
fn a_workspace_that_is_a_file_fails_the_node_before_any_cli_starts() {
    let mut fleet = with_claude("persistent: true").node("runtime: {workspace_root: taken}").build();
    fleet.write("data/local-node/taken", "a file");
    fleet.edge.start();
    fleet.node().start();
    assert_contains(fleet.node().wait().failure(1), "taken");
    assert_eq!((started(&fleet), fleet.read("fake.log")), (Vec::new(), String::new()));
}
