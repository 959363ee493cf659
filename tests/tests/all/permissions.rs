//! A request's own `allow` and `approvals`, and what is told of a denial.

use iop::limits::{ALLOW_BYTES_MAX, ALLOW_COMMANDS_MAX};
use iop_tests::{Fleet, Value, assert_contains, json, types_of};

use crate::approvals::{decide, raise, ran_tool};
use crate::fake_agents::{ALL, FIVE, answer, id, last_request, run, turn, with_agents, with_claude};

const CHECK: &str = "make lint && make test";

fn asking_for(agent: &str, command: &str) -> Value {
    json!({"target": agent, "prompt": format!("[[tool {command}]]"), "allow": ["cargo test", CHECK]})
}

/// The `command` of each denial of a run.
pub fn denied(fleet: &Fleet, run: &str) -> Vec<Value> {
    let events = fleet.api.events(run).into_iter();
    events.filter_map(|event| Some(event.get("denial")?["command"].clone())).collect()
}

#[test]
fn an_agent_may_run_what_allow_names_and_nothing_chained_to_it() {
    let fleet = with_agents("").start();
    for agent in ALL {
        for command in ["cargo test", "cargo test --lib 'a; b'", CHECK] {
            let run = run(&fleet, asking_for(agent, command));
            assert_eq!(answer(&run), format!("done:ran {command}"), "{agent}");
            assert!(denied(&fleet, id(&run)).is_empty());
        }
        for command in ["cargo test; touch a", "cargo test $(touch a)", "cargo test > a", "make lint"] {
            let run = run(&fleet, asking_for(agent, command));
            assert!(!ran_tool(&fleet, &run), "{agent}: {command}");
            assert_eq!(denied(&fleet, id(&run)), [command], "{agent}");
        }
    }
}

#[test]
fn allow_lets_no_edit_out_of_the_folder() {
    let fleet = with_agents("").start();
    let outside = fleet.path("home/a.txt").display().to_string();
    for agent in ALL {
        for prompt in [format!("[[edit {outside}]]"), format!("[[tool > {outside}]]")] {
            let run = run(&fleet, json!({"target": agent, "prompt": prompt, "allow": ["cargo test"]}));
            assert!(!ran_tool(&fleet, &run), "{agent}: {prompt}");
        }
    }
}

#[test]
fn the_model_is_told_what_it_may_run_after_the_callers_instructions() {
    let fleet = with_agents("").start();
    for agent in FIVE {
        answer(&run(
            &fleet,
            json!({"target": agent, "prompt": "hi", "system": "Be brief.", "allow": ["just"]}),
        ));
        let system = json!(last_request(&fleet).0.system).to_string();
        assert_contains(&system, r"Be brief.\n\nYou have permission");
        assert_contains(&system, r"\n- just");
    }
}

#[test]
fn a_requests_approvals_take_the_profiles_place_for_that_run_alone() {
    let fleet = with_agents("approvals: allow").start();
    for agent in ALL {
        for (approvals, ran) in [(json!("edits"), false), (Value::Null, true)] {
            let mut request = turn(agent, agent, "[[tool make]]");
            request["approvals"] = approvals;
            assert_eq!(ran_tool(&fleet, &run(&fleet, request)), ran, "{agent}");
        }
    }
}

#[test]
fn under_ask_only_what_allow_leaves_is_asked_and_a_no_is_a_denial() {
    let fleet = with_claude("").node("runtime: {approval_timeout_sec: 2}").start();
    let request = |command| {
        let mut request = asking_for("claude", command);
        request["approvals"] = json!("ask");
        request
    };
    let unasked = run(&fleet, request("cargo test"));
    assert!(ran_tool(&fleet, &unasked));
    assert!(!types_of(&fleet.api.events(id(&unasked))).contains(&"approval"));

    let (refused, approval) = raise(&fleet, request("make a"));
    decide(&fleet, &approval, false);
    let (expired, _) = raise(&fleet, request("make b"));
    assert_eq!([denied(&fleet, &refused), denied(&fleet, &expired)], [["make a"], ["make b"]]);
}

#[test]
fn a_yes_that_would_hold_for_later_calls_is_not_given_to_an_allowed_command() {
    let script = json!({"acp": {"only_always": true}}).to_string();
    let fleet = with_agents("").env("FAKE_SCRIPT", &script).start();
    let run = run(&fleet, asking_for("acp", "cargo test"));
    assert!(!ran_tool(&fleet, &run));
    assert_eq!(denied(&fleet, id(&run)), [Value::Null]);
}

#[test]
fn a_tui_profile_goes_headless_and_what_asks_nothing_simply_runs() {
    let profiles = "tui: {agent: claude, terminal: true, persistent: true}\nplain: {command: plain}";
    let fleet = Fleet::with_profiles(profiles).fakes(&["claude"]).script("plain", r#"echo "got $1""#).start();
    assert_eq!(answer(&run(&fleet, asking_for("tui", "cargo test"))), "done:ran cargo test");
    assert_contains(answer(&run(&fleet, asking_for("plain", "make"))), "got [[tool make]]");

    let fleet = Fleet::setup().start();
    let output = fleet.iop(&["run", "-t", "mock-echo", "--allow", "make", "--approvals", "ask", "hi"]);
    assert_eq!(output.success(), "hi\n");
}

#[test]
fn iop_run_names_the_option_that_allows_what_was_denied() {
    let fleet = with_claude("").start();
    let iop = |options: &[&str], prompt| fleet.iop(&[&["run", "-t", "claude"], options, &[prompt]].concat());
    let command = "[[tool cargo test]]";
    assert_contains(iop(&[], command).stderr, "· denied: cargo test (--allow 'cargo test' would allow it)\n");
    assert_eq!(
        iop(&["--allow", "make", "--allow", "cargo test"], command).success(),
        "done:ran cargo test\n"
    );

    let edit = "[[edit ../a.txt]]";
    assert_contains(iop(&[], edit).stderr, "· denied: Write (--approvals allow would allow it)\n");
    assert_eq!(iop(&["--approvals", "allow"], edit).success(), "done:edited ../a.txt\n");
    assert_contains(iop(&["--approvals", "all"], edit).failure(2), "`edits`, `ask`, `allow`");
}

#[test]
fn allow_has_limits() {
    let fleet = Fleet::setup().start();
    let post = |allow: Value| {
        fleet.api.post("/v1/runs", json!({"target": "mock-echo", "prompt": "p", "allow": allow}))
    };
    let longest = "c".repeat(ALLOW_BYTES_MAX / ALLOW_COMMANDS_MAX);
    post(json!(vec![longest; ALLOW_COMMANDS_MAX])).expect(201);
    for over in [json!(vec!["c"; ALLOW_COMMANDS_MAX + 1]), json!(["c".repeat(ALLOW_BYTES_MAX + 1)])] {
        assert_contains(post(over).expect(413).to_string(), "256 commands or 64 KiB");
    }
    assert_contains(post(json!(["make", " "])).expect(400).to_string(), "a command in `allow` is empty");
}
