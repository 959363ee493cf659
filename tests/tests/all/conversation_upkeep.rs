//! What a node keeps of a conversation goes when the edge no longer asks for it.

use std::fs;
use std::path::PathBuf;

use iop_tests::{Fleet, NODE, json, wait_until};

use crate::fake_agents::{
    answer, assert_failed, last_history, last_request, run, turn, with_agents, with_claude, with_script,
};

fn folders(fleet: &Fleet) -> Vec<PathBuf> {
    let root = fleet.folder(&format!("data/{NODE}/state/conversations"));
    fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_first_turn_that_was_refused_for_quota_is_not_in_the_history_of_its_repeat() {
    let setup = with_agents("");
    let spent = setup.sandbox().path("spent");
    let fleet = setup.env("FAKE_SCRIPT", &json!({"spent_file": spent}).to_string()).start();
    for agent in ["claude", "codex"] {
        fs::write(&spent, "").unwrap();
        assert_failed(&run(&fleet, turn(agent, agent, "one")), "quota", "");
        fs::remove_file(&spent).unwrap();
        fleet.api.get("/v1/usage?refresh=true").expect(200);
        answer(&run(&fleet, turn(agent, agent, "one")));
        assert_eq!(last_history(&fleet), [""; 0], "{agent}");
    }
}

#[test]
fn a_process_whose_agent_gives_no_id_keeps_its_conversation() {
    let script = r#"[ "$1" = --version ] && exit; read -r line
        echo '{"type":"control_response","response":{"subtype":"success","request_id":"initialize"}}'
        while read -r line; do
            n=$((n + 1)); echo '{"type":"result","subtype":"success","is_error":false,"result":"'$n'"}'
        done"#;
    let fleet = with_script("agent: claude", script).start();
    for count in ["1", "2"] {
        assert_eq!(answer(&run(&fleet, turn("script", "c", "next"))), count);
    }
}

#[test]
fn keep_runs_days_removes_the_folders_of_old_conversations_and_nothing_of_the_users() {
    let mut fleet = with_claude("").edge("keep_runs_days: 1").start();
    answer(&run(&fleet, turn("claude", "old", "one")));
    let old = folders(&fleet).remove(0);
    answer(&run(&fleet, turn("claude", "recent", "one")));
    fleet.node().terminate().success();

    let (root, long_ago) = (old.parent().unwrap(), "2001-01-01T00:00:00Z");
    fs::write(old.join("last-used"), long_ago).unwrap();
    let users = fleet.write("project/last-used", long_ago);
    std::os::unix::fs::symlink(fleet.path("project"), old.join("link")).unwrap();
    std::os::unix::fs::symlink(fleet.path("project"), root.join("0".repeat(32))).unwrap();
    let (foreign, undated) = (root.join("notes"), root.join("f".repeat(32)));
    fs::create_dir(&foreign).unwrap();
    fs::write(foreign.join("last-used"), long_ago).unwrap();
    fs::create_dir(&undated).unwrap();

    fleet.node().start();
    wait_until("the folders to be pruned", || !old.exists() && undated.join("last-used").exists());
    answer(&run(&fleet, turn("claude", "recent", "two")));
    assert_eq!(last_request(&fleet).0.history.len(), 2);
    assert!(users.exists() && foreign.exists());
    assert_eq!(folders(&fleet).len(), 4);
}
