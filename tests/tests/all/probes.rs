//! Reading quota: by request, from a usage screen, and when neither works.

use iop_tests::{Fleet, NODE, Signal, Value, assert_contains, is_alive, json, wait_until};

const AGENTS: [&str; 2] = ["claude", "codex"];
const PROFILES: &str = "{claude: {agent: claude}, codex: {agent: codex}}";

fn fleet_with(script: Value) -> Fleet {
    Fleet::with_profiles(PROFILES).fakes(&AGENTS).env("FAKE_SCRIPT", &script.to_string()).start()
}

/// A fresh look at each `cli` account that `query` names.
fn usage(fleet: &Fleet, query: &str) -> Vec<Value> {
    let reply = fleet.api.get(&format!("/v1/usage?refresh=true{query}")).expect(200);
    let accounts = reply["usage"].as_array().unwrap().iter();
    accounts.filter(|account| account["target"] != "mock/mock-echo").cloned().collect()
}

/// Such as `screen: Current session 98, Current week 100`.
fn summary(account: &Value) -> String {
    let window =
        |w: &Value| format!("{} {}", w["label"].as_str().unwrap(), w["remaining_percent"].as_f64().unwrap());
    let windows: Vec<_> = account["windows"].as_array().unwrap().iter().map(window).collect();
    let source = account["source"].as_str().unwrap_or_else(|| panic!("no reading: {account:#}"));
    format!("{source}: {}", windows.join(", "))
}

fn summaries(fleet: &Fleet) -> Vec<String> {
    usage(fleet, "").iter().map(summary).collect()
}

fn records(fleet: &Fleet, kind: &str) -> Vec<Value> {
    fleet.fake_log().into_iter().filter(|record| record["type"] == kind).collect()
}

#[test]
fn the_request_comes_first_with_the_profiles_env_and_not_its_args() {
    let profiles = r#"
        claude: {command: claude, args: [--model, unwanted], env: {FAKE_SCRIPT: '{"week_used": 40}'}}
        work: {command: codex, args: [--unwanted]}
    "#;
    let fleet = Fleet::with_profiles(profiles).fakes(&AGENTS).start();
    assert_eq!(
        summaries(&fleet),
        ["request: Current session 98, Current week 60", "request: 5h limit 98, Weekly limit 22"]
    );
    let started = records(&fleet, "started");
    assert!(
        started.len() == 2 && started.iter().all(|start| !start["args"].to_string().contains("unwanted"))
    );
    assert_eq!(fleet.prompts_seen(), [] as [String; 0]);
}

#[test]
fn a_lone_weekly_window_is_weekly() {
    let fleet = fleet_with(json!({"weekly_only": true}));
    assert_eq!(summary(&usage(&fleet, "&target=codex")[0]), "request: Weekly limit 22");
}

#[test]
fn the_screen_is_the_fallback() {
    for older_tui in [false, true] {
        let fleet =
            fleet_with(json!({"no_usage_request": true, "trust_dialog": true, "older_tui": older_tui}));
        let accounts = usage(&fleet, "");
        assert_eq!(
            accounts.iter().map(summary).collect::<Vec<_>>(),
            ["screen: Current session 98, Current week 100", "screen: 5h limit 98, Weekly limit 22"]
        );
        assert_eq!(accounts[0]["windows"][0]["resets"], "10am (Asia/Seoul)");
        assert_eq!(accounts[1]["windows"][1]["resets"], "10:20 on 8 May");
        assert_eq!(fleet.prompts_seen(), [] as [String; 0]);
        assert_eq!(records(&fleet, "slash_command"), [] as [Value; 0]);
        assert!(records(&fleet, "started").iter().all(|start| start["cwd"] != json!(fleet.workspace())));
    }
}

#[test]
fn a_command_that_exits_or_is_silent_off_a_terminal_has_its_screen_read() {
    let tui = r#"echo 'Welcome back'; read -r line; [ "$line" = /usage ] || exit 3
        printf 'Current session\n2%%\033[1Cused\n'; cat > /dev/null"#;
    let fleet = Fleet::with_profiles("claude: {command: exits}")
        .another_node("second")
        .profiles("claude: {command: silent}")
        .script("exits", &format!("[ -t 0 ] || exit 3; {tui}"))
        .script("silent", &format!("[ -t 0 ] || sleep 600; {tui}"))
        .start();
    assert_eq!(summaries(&fleet), ["screen: Current session 98"; 2]);
}

#[test]
fn a_screen_is_read_once_it_has_settled() {
    let fleet = fleet_with(json!({"no_usage_request": true, "usage_screen": {"loads_after_ms": 3000}}));
    assert_eq!(
        summaries(&fleet),
        ["screen: Current session 63, Current week 100", "screen: 5h limit 63, Weekly limit 22"]
    );
}

#[test]
fn a_screen_with_no_percentages_is_unknown_with_its_text() {
    let fleet = fleet_with(json!({"no_usage_request": true, "usage_screen": "no_percentages"}));
    for (account, text) in usage(&fleet, "").iter().zip(["managed by your organization", "not available"]) {
        assert_eq!((summary(account).as_str(), &account["error"]), ("screen: ", &Value::Null));
        assert_contains(account["raw"].as_str().unwrap(), text);
    }
}

#[test]
fn an_api_key_is_said_to_have_no_quota_without_a_screen() {
    let fleet = fleet_with(json!({"login": "api_key"}));
    for account in usage(&fleet, "") {
        assert_eq!(summary(&account), "request: ");
        assert_contains(account["raw"].as_str().unwrap(), "API key");
    }
    assert_eq!(records(&fleet, "started").len(), AGENTS.len());
}

#[test]
fn an_unknown_dialog_is_an_error_and_gets_no_key() {
    for older_tui in [false, true] {
        let fleet =
            fleet_with(json!({"no_usage_request": true, "unknown_dialog": true, "older_tui": older_tui}));
        for account in usage(&fleet, "") {
            assert_contains(account["error"].as_str().unwrap(), "Our terms have changed");
        }
        assert_eq!(records(&fleet, "dialog_key"), [] as [Value; 0]);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn probes_that_time_out_keep_the_last_reading_and_leave_nothing() {
    let stubborn = r#"
        if [ -e "$HOME/broken" ]; then
            export FAKE_SCRIPT='{"no_usage_request": true, "usage_screen": "never_loads", "ignore_signals": true}'
            setsid sleep 600 & echo "$$ $!" >> "$HOME/pids"
        fi
        exec claude "$@""#;
    let profiles: String = (0..20).map(|n| format!("p{n}: {{agent: claude, command: stubborn}}\n")).collect();
    let mut fleet = Fleet::with_profiles(&profiles).fakes(&["claude"]).script("stubborn", stubborn).start();
    let node = fleet.node().pid();
    let descriptors = || std::fs::read_dir(format!("/proc/{node}/fd")).unwrap().count();
    let children = || std::fs::read_to_string(format!("/proc/{node}/task/{node}/children")).unwrap();
    let good = usage(&fleet, "&target=p0").remove(0);
    let descriptors_before = descriptors();

    fleet.write("home/broken", "");
    let accounts = usage(&fleet, "");
    assert_eq!(accounts.len(), 20);
    accounts.iter().for_each(|account| assert_contains(account["error"].to_string(), "Loading usage data"));
    let last = accounts.iter().find(|account| account["target"] == "cli/p0").unwrap();
    assert_eq!((summary(last), &last["read_at"]), (summary(&good), &good["read_at"]));

    let pids: Vec<u32> = fleet.read("home/pids").split_whitespace().map(|pid| pid.parse().unwrap()).collect();
    assert_eq!(pids.len(), 20 * 2 * 2);
    wait_until("nothing to be left", || {
        !pids.iter().any(|&pid| is_alive(pid)) && children().is_empty() && descriptors() <= descriptors_before
    });
}

#[test]
fn requests_at_once_share_a_probe_and_a_run_goes_on() {
    let script = json!({"no_usage_request": true, "usage_screen": {"loads_after_ms": 3000}});
    let fleet = Fleet::with_profiles("claude: {command: claude, persistent: true, terminal: true}")
        .fakes(&["claude"])
        .env("FAKE_SCRIPT", &script.to_string())
        .start();
    let prompt = format!("[[gate {}]]", fleet.path("gate").display());
    let id = fleet.api.submit(json!({"target": "claude", "prompt": prompt}));
    let api = &fleet.api;
    let replies = std::thread::scope(|scope| {
        let ask = || api.get("/v1/usage?refresh=true&target=claude").expect(200);
        [(); 5].map(|()| scope.spawn(ask)).map(|asking| asking.join().unwrap())
    });
    assert!(replies.iter().all(|reply| summary(&reply["usage"][0]).contains("Current session 63")));
    assert_eq!(records(&fleet, "usage_probe").len(), 1);
    fleet.write("gate", "");
    assert_eq!(fleet.api.ended(&id)["text"], format!("reply:{prompt}"));
}

#[test]
fn a_node_that_is_offline_shows_its_last_reading_beside_the_others() {
    let profile = "claude: {agent: claude}";
    let mut fleet =
        Fleet::with_profiles(profile).another_node("second").profiles(profile).fakes(&["claude"]).start();
    let before = usage(&fleet, "");
    fleet.node().signal(Signal::KILL);
    fleet.wait_offline(NODE);
    let after = usage(&fleet, "");
    assert_contains(after[0]["error"].as_str().unwrap(), "offline");
    assert_eq!((summary(&after[0]), &after[0]["read_at"]), (summary(&before[0]), &before[0]["read_at"]));
    assert!(after[1]["error"].is_null() && after[1]["read_at"] != before[1]["read_at"], "{:#}", after[1]);
}
