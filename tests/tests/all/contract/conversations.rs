//! Conversations, in one process and across processes.

use iop_tests::{Fleet, Signal, Value, assert_contains, json, wait_until};

use super::{Login, Real, on_agents};

/// The latest request holds these texts, in this order.
#[track_caller]
pub fn assert_remembers(real: &Real, texts: &[&str]) {
    let request = real.last_request();
    let mut rest = request["body"].as_str().unwrap();
    for text in texts {
        rest = rest.split_once(text).unwrap_or_else(|| panic!("{text:?} is not in its place: {request:#}")).1;
    }
}

fn restart_node(real: &mut Real, signal: Signal) {
    real.fleet.node().signal(signal);
    real.fleet.node().wait();
    real.wait_offline(iop_tests::NODE);
    real.fleet.node().start();
    real.fleet.wait_online();
}

on_agents!(a_conversation_outlives_a_cancel_and_its_node);
fn a_conversation_outlives_a_cancel_and_its_node(agent: &'static str) {
    let mut real = Real::start(agent);
    let turn = |prompt: &str| json!({"prompt": prompt, "conversation": "talk"});
    let first = real.run(turn("apple"));
    assert_eq!(real.answer(turn("banana")), "reply:banana");
    assert_remembers(&real, &["apple", "reply:apple", "banana"]);

    let slow = real.submit(turn("[[slow 50]] cherry"));
    real.api.first_event(&slow, "delta");
    real.api.cancel(&slow);
    assert_eq!(real.api.ended(&slow)["state"], "cancelled");
    assert!(real.answer(turn("damson")).ends_with("damson"));
    assert_remembers(&real, &["reply:apple", "reply:banana", "damson"]);

    restart_node(&mut real, Signal::KILL);
    let resumed = real.run(turn("elder"));
    assert_eq!(resumed["text"], "reply:elder", "{resumed:#}");
    assert_eq!(resumed["usage"], first["usage"], "usage is the turn's own");
    assert_remembers(&real, &["reply:apple", "reply:banana", "damson", "elder"]);
}

on_agents!(a_chat_conversation_outlives_its_idle_process_and_its_node);
fn a_chat_conversation_outlives_its_idle_process_and_its_node(agent: &'static str) {
    let setup =
        Fleet::with_profiles(&format!("{agent}: {{agent: {agent}}}")).node("runtime: {idle_timeout_sec: 1}");
    let mut real = Real::with(agent, Login::Key, setup);
    let turn = |prompt: &str| -> Value {
        json!({"prompt": prompt, "conversation": "talk", "agentic": false, "system": "Speak like a pirate."})
    };
    real.answer(turn("apple"));
    let node = real.fleet.node().pid().to_string();
    wait_until("the idle process to be closed", || {
        real.program("/usr/bin/env", &["pgrep", "--parent", &node]).run("").code == Some(1)
    });
    real.answer(turn("banana"));
    restart_node(&mut real, Signal::TERM);
    assert_eq!(real.answer(turn("cherry")), "reply:cherry");
    assert_remembers(&real, &["apple", "reply:apple", "banana", "reply:banana", "cherry"]);
    assert_eq!(real.last_request()["tools"], json!([]));
    assert_contains(real.last_request()["system"].to_string(), "Speak like a pirate.");
}

on_agents!(a_conversation_whose_history_is_gone_says_so);
fn a_conversation_whose_history_is_gone_says_so(agent: &'static str) {
    let mut real = Real::start(agent);
    let turn = json!({"prompt": "apple", "conversation": "talk"});
    real.answer(turn.clone());
    real.fleet.node().terminate();
    let histories = match agent {
        "claude" => ".claude/projects",
        "codex" => ".codex/sessions",
        "gemini" => ".gemini/tmp",
        "opencode" => ".local/share/opencode",
        _ => ".cline/data/sessions",
    };
    std::fs::remove_dir_all(real.path("home").join(histories)).unwrap();
    restart_node(&mut real, Signal::TERM);
    let run = real.run(turn);
    assert_contains(run["error"]["message"].to_string(), "the conversation cannot be resumed");
    assert_eq!(real.requests().len(), 1);
}

on_agents!(a_conversation_that_began_on_a_spare_is_resumed_at_once);
fn a_conversation_that_began_on_a_spare_is_resumed_at_once(agent: &'static str) {
    let setup = Fleet::with_profiles(&format!("{agent}: {{agent: {agent}, persistent: true}}"));
    let real = Real::with(agent, Login::Key, setup.node("runtime: {max_idle: 0}"));
    for prompt in ["apple", "banana"] {
        assert_eq!(real.answer(json!({"prompt": prompt, "conversation": "talk"})), format!("reply:{prompt}"));
    }
    assert_remembers(&real, &["apple", "reply:apple", "banana"]);
    real.answer(json!({"prompt": "cherry"}));
    assert!(!real.last_request()["body"].to_string().contains("reply:apple"));
}
