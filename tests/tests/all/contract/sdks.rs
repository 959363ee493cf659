//! The vendors' own Python SDKs as clients. The calls are in `clis/sdks/check.py`.

use iop_tests::{API_TOKEN, Fleet, json};

use super::{Login, Real, on_agents};

const WHILE_THERE_IS_QUOTA: [&str; 5] = ["models", "plain", "streamed", "history", "function"];

#[track_caller]
fn check(fleet: &Fleet, target: &str, checks: &[&str]) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/clis/sdks/check.py");
    let sdks = format!("PYTHONPATH={}/sdks", std::env::var("IOP_CLIS").unwrap());
    let (path, url, token) = (
        format!("PATH={}", Real::path()),
        format!("IOP_URL={}", fleet.api.url),
        format!("IOP_TOKEN={API_TOKEN}"),
    );
    // The fleet's environment points the CLIs at their mocks, and the SDKs would read it too.
    let args = [&["-i", &path, &sdks, &url, &token, "python3", script, target], checks].concat();
    let printed = fleet.program("/usr/bin/env", &args).run("").success();
    assert_eq!(printed.lines().count(), 2 * checks.len(), "{printed}");
}

on_agents!(the_sdks_work_on_a_cli: claude, codex);
fn the_sdks_work_on_a_cli(agent: &'static str) {
    let real =
        Real::with(agent, Login::Subscription, Fleet::with_profiles(&format!("{agent}: {{agent: {agent}}}")));
    let target = format!("cli/{agent}");
    for name in WHILE_THERE_IS_QUOTA {
        check(&real, &target, &[name]);
    }
    for sdk in ["openai", "anthropic"] {
        let request =
            real.requests().into_iter().find(|it| it["prompt"] == format!("{sdk}-message-5")).unwrap();
        let body = request["body"].as_str().unwrap();
        assert!((1..=5).map(|n| body.find(&format!("{sdk}-message-{n}")).unwrap()).is_sorted(), "{body}");
    }

    let before = real.requests().len();
    check(&real, &target, &["spent"]);
    assert_eq!(real.requests().len(), before + 1, "only the first of the refused calls reaches the model");
}

#[test]
#[ignore = "needs the SDKs: run `just contract`"]
fn the_sdks_work_on_a_provider() {
    let setup = Fleet::setup();
    let script = json!({"spent_file": setup.sandbox().path("spent")});
    let (setup, _model) = setup.model_api(script);
    let fleet = setup.start();
    for target in ["provider/openai", "provider/anthropic"] {
        check(&fleet, target, &WHILE_THERE_IS_QUOTA);
    }
    fleet.write("spent", "");
    check(&fleet, "provider/openai", &["spent"]);
}
