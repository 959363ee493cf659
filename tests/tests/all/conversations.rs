//! A conversation has one process, takes its runs in order, and never silently forgets.

use iop_tests::{Fleet, Value, is_alive, json};

use crate::fake_agents::{
    ALL, FIVE, answer, assert_failed, kill, last_history, last_request, run, started, turn, wait_gone,
    with_agents, with_claude, with_script,
};

/// Plays a turn, and gives the process that took it.
#[track_caller]
fn say(fleet: &Fleet, request: Value) -> u32 {
    let expected = format!("reply:{}", request["prompt"].as_str().unwrap());
    assert_eq!(answer(&run(fleet, request)), expected);
    last_request(fleet).1
}

fn chat_turn(agent: &str, prompt: &str) -> Value {
    json!({"target": agent, "conversation": format!("chat with {agent}"), "prompt": prompt, "agentic": false})
}

#[test]
fn later_turns_share_the_first_ones_process_and_history_and_other_runs_do_not() {
    let fleet = with_agents("").start();
    for agent in ALL {
        let process = say(&fleet, turn(agent, agent, "one"));
        assert_ne!(say(&fleet, json!({"target": agent, "prompt": "alone"})), process);
        assert_eq!(last_history(&fleet), [""; 0], "{agent}");
        assert_ne!(say(&fleet, turn(agent, &format!("../{agent}"), "other")), process);
        assert_eq!(last_history(&fleet), [""; 0], "{agent}");

        assert_eq!(say(&fleet, turn(agent, agent, "two")), process, "{agent}");
        assert_eq!(last_history(&fleet), ["one", "reply:one"], "{agent}");
    }
}

#[test]
fn runs_sent_at_once_take_their_turns_in_order_on_one_process() {
    let fleet = with_claude("").start();
    let prompts = ["1 [[gate go]]", "2", "3", "4", "5"];
    let ids = prompts.map(|prompt| fleet.api.submit(turn("claude", "c", prompt)));
    fleet.api.first_event(&ids[0], "delta");
    std::fs::write(fleet.workspace().join("go"), "").unwrap();
    for (id, prompt) in ids.iter().zip(prompts) {
        assert_eq!(answer(&fleet.api.ended(id)), format!("reply:{prompt}"));
    }
    assert_eq!(started(&fleet).len(), 1);
    assert_eq!(last_history(&fleet).into_iter().step_by(2).collect::<Vec<_>>(), prompts[..4]);
}

#[test]
fn a_new_process_waits_until_the_old_one_is_gone() {
    // The old one takes all the time that it is given to leave, and the new one looks for it.
    let script = r#"[ "$1" = --version ] && exit
        for old in $(cat "$HOME/pids"); do kill -0 $old && exit 9; done
        echo $$ >> "$HOME/pids"; trap '' TERM; claude "$@"; sleep 600"#;
    let fleet =
        with_script("agent: claude", script).fakes(&["claude"]).node("runtime: {max_idle: 0}").start();
    assert_ne!(say(&fleet, turn("script", "c", "one")), say(&fleet, turn("script", "c", "two")));
    assert_eq!(last_history(&fleet), ["one", "reply:one"]);
}

#[test]
fn a_cancel_interrupts_the_turn_and_keeps_the_process() {
    let fleet = with_agents("").start();
    for agent in ALL {
        let process = say(&fleet, turn(agent, agent, "one"));
        let id = fleet.api.submit(turn(agent, agent, "two [[gate never]]"));
        fleet.api.first_event(&id, "delta");
        fleet.api.cancel(&id);
        assert_eq!(fleet.api.ended(&id)["state"], "cancelled");
        assert_eq!(say(&fleet, turn(agent, agent, "three")), process, "{agent}");
    }
}

#[test]
fn a_process_that_does_not_confirm_an_interrupt_is_replaced() {
    let fleet = with_claude("").start();
    let process = say(&fleet, turn("claude", "c", "one"));
    let hang = json!({"target": "claude", "conversation": "c", "prompt": "[[hang]]", "timeout_sec": 1});
    assert_failed(&run(&fleet, hang), "timeout", "");
    assert!(!is_alive(process));
    say(&fleet, turn("claude", "c", "three"));
    assert_eq!(last_history(&fleet)[..2], ["one", "reply:one"]);
}

#[test]
fn output_between_turns_reaches_no_run() {
    let fleet = with_agents("").start();
    for agent in ALL {
        say(&fleet, turn(agent, agent, "one [[late 0]]"));
        let id = fleet.api.submit(turn(agent, agent, "two"));
        assert!(!json!(fleet.api.events(&id)).to_string().contains("late"), "{agent}");
    }
}

#[test]
fn a_conversation_outlives_an_error_and_the_death_of_its_process() {
    let fleet = with_claude("").start();
    let process = say(&fleet, turn("claude", "c", "one"));
    assert_failed(&run(&fleet, turn("claude", "c", "[[http 529]]")), "overloaded", "");
    assert_eq!(say(&fleet, turn("claude", "c", "two")), process);

    kill(process);
    say(&fleet, turn("claude", "c", "three"));
    assert_failed(&run(&fleet, turn("claude", "c", "[[exit 0]]")), "crashed", "");
    say(&fleet, turn("claude", "c", "four"));
    let history = last_history(&fleet);
    assert!(
        ["one", "two", "three"].iter().all(|said| history.contains(&format!("reply:{said}"))),
        "{history:?}"
    );
}

#[test]
fn an_idle_process_is_closed_and_its_conversation_resumes() {
    let fleet = with_claude("").node("runtime: {idle_timeout_sec: 1}").start();
    wait_gone(&[say(&fleet, turn("claude", "c", "one"))]);
    say(&fleet, turn("claude", "c", "two"));
    assert_eq!(last_history(&fleet), ["one", "reply:one"]);
}

#[test]
fn past_the_cap_the_process_that_has_been_idle_longest_is_closed() {
    let fleet = with_agents("").node("runtime: {max_idle: 2}").start();
    let [claude, codex] = ["claude", "codex"].map(|agent| say(&fleet, turn(agent, agent, "one")));
    say(&fleet, turn("claude", "claude", "two"));
    let gemini = say(&fleet, turn("gemini", "gemini", "one"));
    wait_gone(&[codex]);
    assert_eq!(say(&fleet, turn("claude", "claude", "three")), claude);
    assert_eq!(say(&fleet, turn("gemini", "gemini", "two")), gemini);

    say(&fleet, turn("codex", "codex", "two"));
    assert_eq!(last_history(&fleet), ["one", "reply:one"]);
}

#[test]
fn conversations_resume_with_their_history_after_node_and_edge_are_killed() {
    let mut fleet = with_agents("").node("runtime: {max_idle: 20}").start();
    let turns = |prompt| {
        let chats = FIVE.map(|agent| chat_turn(agent, prompt));
        ALL.map(|agent| turn(agent, agent, prompt)).into_iter().chain(chats)
    };
    let processes: Vec<_> = turns("one").map(|request| say(&fleet, request)).collect();
    fleet.node().kill();
    fleet.edge.kill();
    wait_gone(&processes);
    fleet.start();
    for request in turns("two") {
        say(&fleet, request.clone());
        assert_eq!(last_history(&fleet), ["one", "reply:one"], "{request}");
    }
}

#[test]
fn a_conversation_that_its_agent_has_lost_fails_and_says_so() {
    let fleet = with_agents("").node("runtime: {max_idle: 0}").start();
    wait_gone(&ALL.map(|agent| say(&fleet, turn(agent, agent, "one"))));
    std::fs::remove_dir_all(fleet.path("home")).unwrap();
    for agent in ALL {
        assert_failed(&run(&fleet, turn(agent, agent, "two")), "agent", "cannot be resumed");
    }
    assert_eq!(last_request(&fleet).0.prompt, "one");
}

#[test]
fn a_conversation_with_no_id_to_resume_by_does_not_start_afresh() {
    let script = r#"[ "$1" = --version ] && exit; read -r line
        echo '{"type":"control_response","response":{"subtype":"success","request_id":"initialize"}}'
        read -r line; echo '{"type":"result","subtype":"success","is_error":false,"result":"ok"}'; cat"#;
    let fleet = with_script("agent: claude", script).node("runtime: {max_idle: 0}").start();
    assert_eq!(answer(&run(&fleet, turn("script", "c", "one"))), "ok");
    assert_failed(&run(&fleet, turn("script", "c", "two")), "agent", "cannot be resumed");
}

#[test]
fn a_process_with_tools_is_not_kept_for_a_conversation_that_begins_again_as_chat() {
    let fleet = with_agents("").start();
    assert_failed(&run(&fleet, turn("gemini", "chat with gemini", "[[http 401]]")), "auth", "");
    let (_, first) = last_request(&fleet);
    say(&fleet, chat_turn("gemini", "hi"));
    assert_eq!(last_request(&fleet).0.tools, [""; 0]);
    assert!(!is_alive(first));
}

#[test]
fn a_conversation_may_begin_on_a_spare_and_resume_without_one() {
    let fleet = with_agents("persistent: true").node("runtime: {max_idle: 0}").start();
    let spares = started(&fleet);
    for agent in ALL {
        assert!(spares.contains(&say(&fleet, turn(agent, agent, "one"))), "{agent}");
        say(&fleet, turn(agent, agent, "two"));
        assert_eq!(last_history(&fleet), ["one", "reply:one"], "{agent}");
    }
}
