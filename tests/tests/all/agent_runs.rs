//! Ordinary runs on each fake agent, over its protocol and in its one-shot format.

use iop_fake_clis::Record;
use iop_tests::{Fleet, NODE, assert_contains, json, types_of};

use crate::fake_agents::{
    ALL, FIVE, answer, assert_failed, id, kill, last_history, last_request, started, wait_gone, with_agents,
    with_claude,
};

const FORMATS: &str = "
claude: {command: claude, output_format: claude-json, args: [-p, --verbose, --output-format, stream-json]}
codex: {command: codex, output_format: codex-json, args: [exec, --json, --skip-git-repo-check]}
gemini: {command: gemini, output_format: stream-json, args: [--skip-trust, --output-format, stream-json, -p]}
opencode: {command: opencode, output_format: opencode-json, args: [run, --format, json, --]}
cline: {command: cline, output_format: cline-json, args: [--json, --act]}";

#[test]
fn an_agents_name_alone_is_a_working_profile() {
    let fleet = with_agents("").start();
    for agent in ALL {
        let prompt = "안녕 [[think]] [[split]] [[garbage]]";
        let run = fleet.api.ask(agent, prompt);
        assert_eq!(answer(&run), format!("reply:{prompt}"));
        assert_eq!(
            types_of(&fleet.api.events(id(&run))),
            ["start", "thinking", "delta", "complete"],
            "{agent}"
        );
        assert_eq!(run["usage"]["estimated"], matches!(agent, "cline" | "acp"), "{agent}");
        assert!(!last_request(&fleet).0.tools.is_empty(), "{agent} has lost its tools");
    }
    wait_gone(&started(&fleet));
}

#[test]
fn each_output_format_is_read_from_the_command_as_written() {
    let fleet = Fleet::with_profiles(FORMATS).fakes(&FIVE).start();
    for agent in FIVE {
        let prompt = "안녕 [[split]] [[garbage]]";
        let run = fleet.api.ask(agent, prompt);
        assert!(answer(&run).starts_with("reply:") && answer(&run).contains(prompt), "{run}");
        assert_eq!(
            run["usage"],
            json!({"input_tokens": 10, "output_tokens": 5, "estimated": false}),
            "{agent}"
        );
        assert_failed(&fleet.api.ask(agent, "so [[http 401]]"), "auth", "");
        assert_failed(&fleet.api.ask(agent, "so [[exit 0]]"), "crashed", "");
    }
}

#[test]
fn a_chat_turn_on_an_output_format_profile_uses_the_protocol_without_its_args() {
    let fleet = Fleet::with_profiles(FORMATS).fakes(&FIVE).start();
    for agent in FIVE {
        let id = fleet.api.submit(json!({"target": agent, "prompt": "hi", "agentic": false}));
        assert_eq!(answer(&fleet.api.ended(&id)), "reply:hi");
        assert_eq!(last_request(&fleet).0.tools, [""; 0], "{agent}");
    }
}

#[test]
fn an_agents_error_has_its_kind_and_its_death_is_never_a_success() {
    let fleet = with_agents("").start();
    for agent in ALL {
        assert_failed(&fleet.api.ask(agent, "[[http 401]]"), "auth", "");
        for code in [0, 1] {
            let run = fleet.api.ask(agent, &format!("[[exit {code}]]"));
            assert_failed(&run, "crashed", &format!("exited with code {code}"));
            assert_eq!(types_of(&fleet.api.events(id(&run))), ["start", "delta", "error"], "{agent}");
        }
    }
}

#[test]
fn an_answer_that_starts_again_is_not_doubled() {
    let fleet = with_agents("").start();
    for agent in ["claude", "codex", "gemini", "opencode"] {
        assert_eq!(answer(&fleet.api.ask(agent, "[[drop]] hello")), "reply:[[drop]] hello", "{agent}");
    }
}

#[test]
fn a_prompt_is_never_an_agents_own_command() {
    let fleet = with_agents("").start();
    for agent in FIVE {
        for prompt in ["/init", "!touch x"] {
            assert!(answer(&fleet.api.ask(agent, prompt)).ends_with(prompt), "{agent}");
        }
    }
    let is_command = |record| matches!(record, Record::SlashCommand { .. } | Record::ShellEscape { .. });
    assert!(!fleet.fake_entries().into_iter().any(|entry| is_command(entry.record)));
}

#[test]
fn the_profiles_model_and_args_reach_the_cli() {
    let fleet = with_claude("model: sonnet, args: [--max-turns, 7]").start();
    answer(&fleet.api.ask("claude", "hi"));
    assert_eq!(last_request(&fleet).0.model, "sonnet");
    let has_args =
        |record| matches!(record, Record::Started { args, .. } if args.join(" ").contains("--max-turns 7"));
    assert!(fleet.fake_entries().into_iter().any(|entry| has_args(entry.record)));
}

#[test]
fn a_node_with_no_adapters_finds_the_agents_and_their_versions() {
    let fleet = Fleet::setup().node("adapters: null").fakes(&["codex", "claude"]).start();
    let targets = fleet.api.node(NODE)["targets"].clone();
    let found: Vec<_> =
        targets.as_array().unwrap().iter().map(|it| json!([it["name"], it["cli_version"]])).collect();
    assert_eq!(
        json!(found),
        json!([["mock/mock-echo", null], ["cli/claude", "2.1.358"], ["cli/codex", "0.177.3"]])
    );
}

#[test]
fn a_persistent_profile_uses_a_process_started_ahead_and_each_only_once() {
    let fleet = with_agents("persistent: true").start();
    let spares = started(&fleet);
    for agent in ALL {
        assert_eq!(answer(&fleet.api.ask(agent, "one")), "reply:one");
        let (_, first) = last_request(&fleet);
        assert!(spares.contains(&first), "{agent}");

        assert_eq!(answer(&fleet.api.ask(agent, "two")), "reply:two");
        assert_eq!(last_history(&fleet), [""; 0], "{agent}");
        wait_gone(&[first]);
    }
}

#[test]
fn a_spare_serves_no_run_that_asks_for_something_else() {
    let fleet = with_claude("persistent: true").start();
    let spare = started(&fleet)[0];
    fleet.folder("data/local-node/work/project");
    for (key, value) in [("agentic", json!(false)), ("system", json!("Be brief.")), ("cwd", json!("project"))]
    {
        answer(&fleet.api.ended(&fleet.api.submit(json!({"target": "claude", "prompt": "hi", key: value}))));
        assert_ne!(last_request(&fleet).1, spare, "{key}");
    }
    answer(&fleet.api.ask("claude", "hi"));
    assert_eq!(last_request(&fleet).1, spare);
}

#[test]
fn a_spare_that_has_died_costs_no_run() {
    let fleet = with_claude("persistent: true").start();
    kill(started(&fleet)[0]);
    assert_eq!(answer(&fleet.api.ask("claude", "hi")), "reply:hi");
}

#[test]
fn a_persistent_agent_that_exits_at_start_fails_the_node_with_the_profiles_name() {
    let mut fleet = with_claude(r#"persistent: true, env: {FAKE_SCRIPT: '{"exit_at_start": 0}'}"#).build();
    fleet.edge.start();
    fleet.node().start();
    let stderr = fleet.node().wait().failure(1);
    assert_contains(&stderr, "profile `claude`");
    assert_contains(&stderr, "failed to start");
}
