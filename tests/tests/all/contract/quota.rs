//! The real CLIs' quota, of which their mocks say that 2% and 78% are used.

use iop_tests::{Fleet, Value, assert_contains, json};

use super::{Login, Real, on_agents};

fn usage(real: &Real, target: &str) -> Value {
    real.api.get(&format!("/v1/usage?refresh=true&target={target}")).expect(200)["usage"][0].take()
}

on_agents!(both_routes_give_the_same_windows: claude, codex);
fn both_routes_give_the_same_windows(agent: &'static str) {
    let setup = Fleet::setup();
    let tui_only = setup.sandbox().script("tui-only", &format!(r#"[ -t 0 ] || exit 2; exec {agent} "$@""#));
    let profiles = json!({"request": {"agent": agent}, "screen": {"agent": agent, "command": tui_only}});
    // In a repository both ask for trust, and for more than the probe's own folder.
    setup.sandbox().program("/usr/bin/git", &["init", "--quiet", "data"]).run("").success();
    let real = Real::with(agent, Login::Subscription, setup.profiles(&profiles.to_string()));

    let [asked, seen] = ["request", "screen"].map(|route| {
        let account = usage(&real, route);
        assert_eq!(account["source"], route, "{account:#}");
        let windows = account["windows"].as_array().unwrap();
        let left: Vec<_> = windows.iter().map(|w| json!([w["minutes"], w["remaining_percent"]])).collect();
        assert_eq!(left, [json!([300, 98.0]), json!([10_080, 22.0])], "{account:#}");
        // A screen leaves out the seconds.
        let named = |w: &Value| format!("{} {:.16}", w["label"], w["resets_at"].as_str().unwrap());
        windows.iter().map(named).collect::<Vec<_>>()
    });
    assert_eq!(asked, seen);
    assert_eq!(real.requests(), [] as [Value; 0]);
    for conversations in ["home/.claude/projects", "home/.codex/sessions"] {
        assert_eq!(
            std::fs::read_dir(real.path(conversations)).map_or(0, Iterator::count),
            0,
            "{conversations}"
        );
    }
}

on_agents!(an_api_key_has_none: claude, codex);
fn an_api_key_has_none(agent: &'static str) {
    let account = usage(&Real::start(agent), agent);
    assert_eq!((&account["source"], &account["windows"]), (&json!("request"), &json!([])), "{account:#}");
    assert_contains(account["raw"].as_str().unwrap(), "API key");
}
