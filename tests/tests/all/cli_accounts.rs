//! What a node tells the edge of a `cli` account: its login, and that a run never reached it.

use iop_tests::{Fleet, NODE, Value, json};

use crate::fake_agents::{answer, assert_failed, run, turn, with_script};

#[track_caller]
fn assert_not_started(run: &Value, words: &str) {
    assert_failed(run, "crashed", words);
    assert_eq!(run["error"]["code"], "not_started", "{run:#}");
}

#[track_caller]
fn assert_may_have_acted(run: &Value) {
    assert_failed(run, "crashed", "exited with code 1");
    assert_eq!(run["error"]["code"], Value::Null, "{run:#}");
}

#[test]
fn a_command_that_cannot_be_spawned_never_started_and_one_that_had_the_prompt_may_have() {
    let fleet = with_script("", "exit 1").start();
    assert_may_have_acted(&fleet.api.ask("script", "hi"));
    std::fs::remove_file(fleet.path("bin/script")).unwrap();
    assert_not_started(&fleet.api.ask("script", "hi"), "was not found");
}

#[test]
fn an_agent_that_dies_in_its_handshake_never_started_and_one_that_dies_later_may_have() {
    let script = r#"[ -e "$HOME/sound" ] || exit 1; read -r line
        echo '{"type":"control_response","response":{"subtype":"success","request_id":"initialize"}}'
        read -r line; exit 1"#;
    let fleet = with_script("agent: claude", script).start();
    assert_not_started(&fleet.api.ask("script", "hi"), "exited with code 1");
    assert_not_started(&run(&fleet, turn("script", "c", "hi")), "exited with code 1");
    fleet.write("home/sound", "");
    assert_may_have_acted(&fleet.api.ask("script", "hi"));
}

#[test]
fn a_persistent_command_that_dies_before_it_is_ready_never_started() {
    let script = r#"[ -e "$HOME/broken" ] && exit 1; read -r line; echo ok; read -r line; exit 1"#;
    let keys = "persistent: true, response_idle_timeout_ms: 50, startup_idle_timeout_ms: 2000";
    let fleet = with_script(keys, script).start();
    assert_eq!(answer(&fleet.api.ask("script", "one")), "ok");
    fleet.write("home/broken", "");
    assert_may_have_acted(&fleet.api.ask("script", "two"));
    assert_not_started(&fleet.api.ask("script", "three"), "before it was ready");
}

#[test]
fn profiles_share_a_login_unless_something_could_select_another() {
    let setup = Fleet::setup().fakes(&["claude", "codex", "opencode"]).script("work", r#"exec claude "$@""#);
    let usual_home = setup.sandbox().path("home/.claude");
    let profiles = json!({
        "claude": {"agent": "claude"},
        "tuned": {"agent": "claude", "model": "opus", "args": ["--verbose"], "env": {"MAX_THINKING_TOKENS": "9"}},
        "named-home": {"agent": "claude", "env": {"CLAUDE_CONFIG_DIR": usual_home}},
        "other-home": {"agent": "claude", "env": {"CLAUDE_CONFIG_DIR": setup.sandbox().path("other")}},
        "token": {"agent": "claude", "env": {"CLAUDE_CODE_OAUTH_TOKEN": "made-up"}},
        "settings": {"agent": "claude", "args": ["--settings", "other.json"]},
        "wrapper": {"agent": "claude", "command": "work"},
        "codex": {"agent": "codex"},
        "vendor-a": {"agent": "opencode", "model": "a/model"},
        "vendor-b": {"agent": "opencode", "model": "b/model"},
        "unknown": {"command": "echo"},
    });
    let fleet = setup.profiles(&profiles.to_string()).start();
    let node = fleet.api.node(NODE);
    let login = |profile: &str| {
        let mut targets = node["targets"].as_array().unwrap().iter();
        targets.find(|target| target["name"] == format!("cli/{profile}")).unwrap()["login"].as_str()
    };
    assert_eq!([login("tuned"), login("named-home")], [login("claude"); 2]);
    let distinct = ["claude", "other-home", "token", "settings", "wrapper", "codex", "vendor-a", "vendor-b"];
    let logins = std::collections::BTreeSet::from(distinct.map(|profile| login(profile).unwrap()));
    assert_eq!(logins.len(), distinct.len());
    assert_eq!(login("unknown"), None);
    assert!(!node.to_string().contains("made-up"));
}

#[test]
fn a_reset_that_only_the_message_names_is_when_to_retry() {
    let script =
        r#"echo '{"type":"turn.failed","error":{"message":"You have hit your usage limit · resets in 2h"}}'"#;
    let fleet = with_script("output_format: codex-json, toolless: true", script).start();
    let chat = json!({"model": "cli/script", "messages": [{"role": "user", "content": "hi"}]});
    let reply = fleet.api.post("/v1/chat/completions", chat);
    let seconds: u64 = reply.header("retry-after").unwrap().parse().unwrap();
    assert_eq!(reply.status, 429);
    assert!((7000..=7200).contains(&seconds), "{seconds}");
}
