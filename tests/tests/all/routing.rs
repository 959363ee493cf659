//! Two accounts behind one target.

use std::time::{SystemTime, UNIX_EPOCH};

use iop_tests::vendor::WAYS;
use iop_tests::{Fleet, Value, assert_contains, json, types_of};

/// The accounts `home` and `work`, with this much of their sessions used. One is spent while the file
/// `NAME.spent` exists.
fn accounts(home_used: u8, work_used: u8) -> Fleet {
    let mut setup = Fleet::setup().fakes(&["claude"]);
    for (name, used) in [("home", home_used), ("work", work_used)] {
        let script =
            json!({"session_used": used, "spent_file": setup.sandbox().path(&format!("{name}.spent"))});
        let env = json!({"ACCOUNT": name, "FAKE_SCRIPT": script.to_string()});
        setup =
            setup.profiles(&json!({name: {"agent": "claude", "serves": "claude", "env": env}}).to_string());
    }
    setup.start()
}

/// The account of each process that was given a turn, in order.
fn turns(fleet: &Fleet) -> Vec<Value> {
    let log = fleet.fake_log();
    let account = |turn: &Value| {
        let started = log.iter().find(|entry| entry["type"] == "started" && entry["pid"] == turn["pid"]);
        started.unwrap()["env"]["ACCOUNT"].clone()
    };
    log.iter().filter(|entry| entry["type"] == "request" || entry["type"] == "refused").map(account).collect()
}

fn read_quota(fleet: &Fleet) {
    fleet.api.get("/v1/usage?refresh=true").expect(200);
}

fn spend(fleet: &Fleet, account: &str, for_seconds: u64) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    fleet.write(&format!("{account}.spent"), (now + for_seconds).to_string());
}

#[test]
fn the_account_with_most_left_gets_the_run() {
    for (home_used, work_used, expected) in [(10, 60, "home"), (60, 10, "work")] {
        let fleet = accounts(home_used, work_used);
        read_quota(&fleet);
        for way in WAYS {
            way.ask(&fleet.api, "claude", "hi").success();
        }
        assert_eq!(turns(&fleet), [expected; 4]);
    }
}

#[test]
fn a_run_refused_for_quota_moves_and_the_spent_account_rests_until_it_shows_room() {
    let fleet = accounts(10, 60);
    read_quota(&fleet);
    spend(&fleet, "home", 3600);
    let moved = WAYS[1].ask(&fleet.api, "claude", "hi");
    assert_eq!(moved.success(), "reply:hi");
    let events = fleet.api.events(&moved.run.unwrap());
    assert!(types_of(&events).ends_with(&["notice", "delta", "complete"]), "{events:#?}");

    WAYS[0].ask(&fleet.api, "claude", "hi").success();
    assert_eq!(turns(&fleet), ["home", "work", "work"]);

    std::fs::remove_file(fleet.path("home.spent")).unwrap();
    read_quota(&fleet);
    WAYS[0].ask(&fleet.api, "claude", "hi").success();
    assert_eq!(turns(&fleet)[3], "home");
}

#[test]
fn with_every_account_spent_the_answer_is_429_and_nothing_is_spawned() {
    let mut fleet = accounts(10, 60);
    spend(&fleet, "home", 7200);
    spend(&fleet, "work", 3600);
    WAYS[0].ask(&fleet.api, "claude", "hi").failure(429, "quota");
    let spawned = |fleet: &Fleet| fleet.fake_log().iter().filter(|entry| entry["type"] == "started").count();
    assert_eq!((turns(&fleet).len(), spawned(&fleet)), (2, 2));

    fleet.edge.restart();
    fleet.wait_online();
    for way in WAYS {
        let answer = way.ask(&fleet.api, "claude", "hi");
        assert_contains(answer.failure(429, "quota"), "cli/claude");
        assert!((3000..=3600).contains(&answer.retry_after.unwrap()) && !answer.should_retry, "{answer:?}");
    }
    assert_eq!(spawned(&fleet), 2);
}

#[test]
fn a_provider_stands_in_for_a_spent_subscription_on_another_node() {
    let setup = Fleet::setup().fakes(&["claude"]);
    let script = json!({"spent_file": setup.sandbox().path("home.spent")}).to_string();
    let profile = json!({"claude": {"agent": "claude", "env": {"FAKE_SCRIPT": script}}});
    let (setup, _model) = setup.profiles(&profile.to_string()).another_node("other").model_api(json!({}));
    let fleet = setup.providers("anthropic: {serves: cli/claude}").start();
    spend(&fleet, "home", 3600);
    for way in WAYS {
        let answer = way.ask(&fleet.api, "cli/claude", "hi");
        assert_eq!(answer.success(), "reply:hi");
        assert_eq!(fleet.api.run(&answer.run.unwrap())["node"], "other");
    }
}
