//! What an agent may do, by its profile's `approvals`.

use iop_fake_clis::Record;
use iop_tests::{Fleet, Reply, Value, assert_contains, json, types_of};

use crate::fake_agents::{ALL, answer, id, last_request, run, turn, with_agents, with_claude};

/// Whether the run's tool call was carried out.
#[track_caller]
pub fn ran_tool(fleet: &Fleet, run: &Value) -> bool {
    answer(run);
    let (_, process) = last_request(fleet);
    let mut entries = fleet.fake_entries().into_iter();
    entries.any(|entry| entry.pid == process && matches!(entry.record, Record::Tool { allowed: true, .. }))
}

/// The answers that the CLIs got.
fn answers(fleet: &Fleet) -> Vec<bool> {
    let answer = |record| if let Record::Permission { allowed } = record { Some(allowed) } else { None };
    fleet.fake_entries().into_iter().filter_map(|entry| answer(entry.record)).collect()
}

/// A run that waits for an approval, and that approval.
pub fn raise(fleet: &Fleet, request: Value) -> (String, Value) {
    let id = fleet.api.submit(request);
    let approval = fleet.api.first_event(&id, "approval");
    (id, approval)
}

fn command(agent: &str) -> Value {
    json!({"target": agent, "prompt": "[[tool make install]]"})
}

pub fn decide(fleet: &Fleet, approval: &Value, allow: bool) -> Reply {
    let [run, id] = ["run", "id"].map(|key| approval[key].as_str().unwrap());
    fleet.api.post(&format!("/v1/runs/{run}/approvals/{id}"), json!({"allow": allow}))
}

#[test]
fn by_default_an_agent_may_edit_inside_its_folder_and_nothing_more() {
    let fleet = with_agents("").start();
    let outside = format!("[[edit {}]]", fleet.path("home/a.txt").display());
    for agent in ALL {
        for (prompt, allowed) in [
            ("[[edit new/a.txt]]", true),
            ("[[edit ../a.txt]]", false),
            (&outside, false),
            ("[[tool make]]", false),
        ] {
            let run = fleet.api.ask(agent, prompt);
            assert_eq!(ran_tool(&fleet, &run), allowed, "{agent}: {prompt}");
            assert!(!types_of(&fleet.api.events(id(&run))).contains(&"approval"));
        }
    }
}

#[test]
fn an_edit_through_a_link_that_leads_outside_is_denied_with_a_notice() {
    let fleet = with_agents("").start();
    std::os::unix::fs::symlink(fleet.path("home"), fleet.workspace().join("link")).unwrap();
    let run = fleet.api.ask("acp", "[[edit link/a.txt]]");
    assert!(!ran_tool(&fleet, &run));
    assert_contains(
        fleet.api.first_event(id(&run), "notice")["message"].as_str().unwrap(),
        "unasked, an agent may only edit",
    );
}

#[test]
fn allow_lets_a_command_run_unasked() {
    let fleet = with_agents("approvals: allow").start();
    for agent in ALL {
        let run = run(&fleet, command(agent));
        assert_eq!(answer(&run), "done:ran make install");
        let events = fleet.api.events(id(&run));
        assert_eq!(types_of(&events), ["start", "tool_call", "tool_result", "delta", "complete"], "{agent}");
    }
}

#[test]
fn ask_puts_a_command_to_a_client_and_lets_an_edit_inside_pass() {
    let fleet = with_agents("approvals: ask").start();
    for agent in ALL {
        assert!(ran_tool(&fleet, &fleet.api.ask(agent, "[[edit a.txt]]")), "{agent}");
        for allow in [true, false] {
            let (id, approval) = raise(&fleet, command(agent));
            assert_contains(approval["input"].to_string(), "make install");
            decide(&fleet, &approval, allow).expect(200);
            assert_eq!(ran_tool(&fleet, &fleet.api.ended(&id)), allow, "{agent}");
            let result = fleet.api.first_event(&id, "approval_result");
            assert_eq!((&result["id"], &result["allowed"]), (&approval["id"], &json!(allow)));
        }
    }
}

#[test]
fn of_two_clients_that_disagree_the_first_is_heard_and_the_second_is_told() {
    let fleet = with_claude("approvals: ask").start();
    let (id, approval) = raise(&fleet, json!({"target": "claude", "prompt": "[[tool make]] [[gate go]]"}));
    assert_eq!(fleet.api.first_event(&id, "approval"), approval);

    decide(&fleet, &approval, false).expect(200);
    assert_contains(decide(&fleet, &approval, true).expect(409).to_string(), "already has its answer");
    std::fs::write(fleet.workspace().join("go"), "").unwrap();
    assert!(!ran_tool(&fleet, &fleet.api.ended(&id)));
    assert_eq!(answers(&fleet), [false]);
}

#[test]
fn an_unanswered_approval_expires_as_a_denial() {
    let fleet = with_claude("approvals: ask").node("runtime: {approval_timeout_sec: 1}").start();
    let (id, approval) = raise(&fleet, command("claude"));
    assert!(!ran_tool(&fleet, &fleet.api.ended(&id)));
    assert_eq!(fleet.api.first_event(&id, "approval_result")["allowed"], false);
    decide(&fleet, &approval, true).expect(409);
    assert_eq!(answers(&fleet), [false]);
}

#[test]
fn an_approval_waits_through_a_restart_of_the_edge() {
    let mut fleet = with_claude("approvals: ask").start();
    let (id, approval) = raise(&fleet, command("claude"));
    fleet.edge.restart();
    decide(&fleet, &approval, true).expect(200);
    assert!(ran_tool(&fleet, &fleet.api.ended(&id)));
    assert_eq!(answers(&fleet), [true]);
}

#[test]
fn a_cancel_withdraws_an_open_approval_and_the_conversation_goes_on() {
    let fleet = with_agents("approvals: ask").start();
    for agent in ALL {
        let (id, approval) = raise(&fleet, turn(agent, agent, "[[tool make]]"));
        let (_, process) = last_request(&fleet);
        fleet.api.cancel(&id);
        assert_eq!(fleet.api.ended(&id)["state"], "cancelled");
        decide(&fleet, &approval, true).expect(409);

        let next = run(&fleet, turn(agent, agent, "next"));
        assert_eq!((answer(&next), last_request(&fleet).1), ("reply:next", process), "{agent}");
        assert!(!ran_tool(&fleet, &next));
    }
}
