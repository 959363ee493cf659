//! Libraries as clients of the API. Their calls are in `clis/sdks`.

use iop_tests::{API_TOKEN, Fleet, Program, json};

use super::{Login, Real, on_agents};

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clis/sdks");
const WHILE_THERE_IS_QUOTA: [&str; 5] = ["models", "plain", "streamed", "history", "function"];

/// The fleet's environment points the CLIs at their mocks, so a client gets one of its own.
pub fn client(fleet: &Fleet, command: &[&str]) -> Program {
    let url = &fleet.api.url;
    let variables = [
        format!("PATH={}", Real::path()),
        format!("HOME={}", fleet.folder("client").display()),
        format!("PYTHONPATH={}/sdks", std::env::var("IOP_CLIS").unwrap()),
        format!("IOP_URL={url}"),
        format!("IOP_TOKEN={API_TOKEN}"),
        format!("OPENAI_BASE_URL={url}/v1"),
        format!("OPENAI_API_KEY={API_TOKEN}"),
        format!("ANTHROPIC_BASE_URL={url}"),
        format!("ANTHROPIC_API_KEY={API_TOKEN}"),
        "OPENAI_AGENTS_DISABLE_TRACING=1".to_owned(),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1".to_owned(),
    ];
    let args = ["-i"].into_iter().chain(variables.iter().map(String::as_str)).chain(command.iter().copied());
    fleet.program("/usr/bin/env", &Vec::from_iter(args)).cwd(fleet.folder("client"))
}

#[track_caller]
fn check(fleet: &Fleet, target: &str, checks: &[&str]) {
    let script = format!("{SCRIPTS}/check.py");
    let printed = client(fleet, &[&["python3", &script, target], checks].concat()).run("").success();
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

on_agents!(the_quick_starts_work: claude, codex);
fn the_quick_starts_work(agent: &'static str) {
    let real = Real::start(agent);
    let (script, last) =
        (format!("{SCRIPTS}/quickstarts.py"), real.path("requests.jsonl.last").display().to_string());
    for name in ["openai_responses", "openai_chat", "anthropic", "openai_agents", "pydantic_ai", "instructor"]
    {
        client(&real, &["python3", &script, agent, &last, name]).run("").success();
    }
    real.write("client/quickstart.mjs", std::fs::read(format!("{SCRIPTS}/quickstart.mjs")).unwrap());
    let packages = format!("{}/node_modules", std::env::var("IOP_CLIS").unwrap());
    std::os::unix::fs::symlink(packages, real.path("client/node_modules")).unwrap();
    client(&real, &["node", "quickstart.mjs", agent, &last]).run("").success();
}

#[test]
#[ignore = "needs schemathesis: run `just contract`"]
fn the_server_does_as_its_document_says() {
    let fleet = Fleet::setup().start();
    let (config, document) =
        (format!("{SCRIPTS}/schemathesis.toml"), format!("{}/openapi.json", fleet.api.url));
    let command = ["python3", "-m", "schemathesis.cli", "--config-file", &config, "run", &document];
    let mut fuzzer = client(&fleet, &command).command();
    // It takes longer than the harness waits for a program.
    let output = fuzzer.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
}
