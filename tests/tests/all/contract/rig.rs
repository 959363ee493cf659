//! An edge and a node whose CLI is the real one, pointed at its mock model.

use std::path::Path;

use iop_tests::{Fleet, Port, Process, Setup, Value, json};

const CLIS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clis");

/// The made-up login. Only Claude Code and Codex have a subscription.
#[derive(Clone, Copy, PartialEq)]
pub enum Login {
    Key,
    Subscription,
}

/// It is its [`Fleet`] too.
pub struct Real {
    pub agent: &'static str,
    _mocks: Vec<Mock>,
    pub fleet: Fleet,
}

struct Mock {
    _process: Process,
    _port: Port,
}

impl Mock {
    /// Gives the set-up with its CLI pointed at the mock.
    fn start(agent: &str, login: Login, log: &str, mut setup: Setup) -> (Setup, Self) {
        if !setup.sandbox().env["PATH"].contains(&Real::path()) {
            setup = setup.env("PATH", &Real::path());
        }
        let (port, sandbox) = (Port::reserve(), setup.sandbox());
        let (number, log) = (port.number.to_string(), sandbox.path(log).display().to_string());
        let mock = sandbox
            .program("/usr/bin/env", &["python3", &format!("{CLIS}/{agent}/mock.py"), &number, &log])
            .spawn();
        mock.wait_for_stdout("ready");

        let mode = if login == Login::Subscription { "subscription" } else { "key" };
        let script = r#"set -e; exports=$("$@"); eval "$exports"; env -0 -u PWD -u SHLVL -u _"#;
        let point_at = sandbox.program(
            "/bin/bash",
            &["-c", script, "bash", &format!("{CLIS}/{agent}/point-at"), &number, mode],
        );
        let variables = point_at.cwd(sandbox.path("home")).run("").success();
        for (name, value) in variables.split('\0').filter_map(|pair| pair.split_once('=')) {
            setup = setup.env(name, value);
        }
        (setup, Self { _process: mock, _port: port })
    }
}

impl Real {
    /// With a key, and the one profile `AGENT: {agent: AGENT}`.
    pub fn start(agent: &'static str) -> Self {
        Self::with_profile(agent, "")
    }

    /// The same with more keys in the profile, such as `approvals: ask`.
    pub fn with_profile(agent: &'static str, keys: &str) -> Self {
        Self::with(agent, Login::Key, Fleet::with_profiles(&format!("{agent}: {{agent: {agent}, {keys}}}")))
    }

    /// Any fleet. The mock gets the set-up's environment too. Only `home/` counts as a trusted folder.
    pub fn with(agent: &'static str, login: Login, setup: Setup) -> Self {
        let (setup, mock) = Mock::start(agent, login, "requests.jsonl", setup);
        Self { agent, _mocks: vec![mock], fleet: setup.start() }
    }

    /// With a second agent too, whose mock writes `AGENT.jsonl`.
    pub fn with_two([agent, second]: [&'static str; 2], login: Login, setup: Setup) -> Self {
        let (setup, mock) = Mock::start(agent, login, "requests.jsonl", setup);
        let (setup, second) = Mock::start(second, login, &format!("{second}.jsonl"), setup);
        Self { agent, _mocks: vec![mock, second], fleet: setup.start() }
    }

    /// The `PATH` that has the pinned CLIs. Elsewhere they could reach the network and someone's login.
    pub fn path() -> String {
        let routes = std::fs::read_to_string("/proc/net/route").unwrap();
        let home = std::env::var("HOME").unwrap_or_default();
        let has_scratch_home =
            Path::new(&home).file_name().is_some_and(|name| name.to_string_lossy().starts_with("offline."));
        assert!(
            has_scratch_home && routes.lines().count() <= 1,
            "these tests run only offline: use `just contract`"
        );
        std::env::var("PATH").unwrap()
    }

    /// The id of a new run. Its target is the agent's profile, unless `request` names one.
    #[track_caller]
    pub fn submit(&self, mut request: Value) -> String {
        if request["target"].is_null() {
            request["target"] = json!(format!("cli/{}", self.agent));
        }
        self.api.submit(request)
    }

    /// A new run, once it has ended.
    #[track_caller]
    pub fn run(&self, request: Value) -> Value {
        self.api.ended(&self.submit(request))
    }

    /// The text of a new run, which must complete.
    #[track_caller]
    pub fn answer(&self, request: Value) -> String {
        let run = self.run(request);
        assert_eq!(run["state"], "complete", "{run:#}");
        run["text"].as_str().unwrap().to_owned()
    }

    /// The model requests that the mock has logged: `tools`, `system`, `prompt`, and all messages in `body`.
    pub fn requests(&self) -> Vec<Value> {
        self.read("requests.jsonl").lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn last_request(&self) -> Value {
        self.requests().pop().expect("the model got no request")
    }

    /// The same request, as the CLI sent it.
    pub fn last_raw_request(&self) -> String {
        self.read("requests.jsonl.last")
    }

    /// A prompt that has the model write `path` with the agent's own tool for that.
    pub fn write_prompt(&self, path: &Path) -> String {
        match self.agent {
            "claude" => format!("[[call Write {}]]", json!({"file_path": path, "content": "written"})),
            "codex" => format!("[[tool echo written > {}]]", path.display()),
            "gemini" => format!("[[write {}]]", path.display()),
            "opencode" => format!("[[call write {}]]", json!({"filePath": path, "content": "written"})),
            _ => {
                let patch =
                    format!("*** Begin Patch\n*** Add File: {}\n+written\n*** End Patch", path.display());
                format!("[[call apply_patch {}]]", json!({"input": patch}))
            }
        }
    }
}

impl std::ops::Deref for Real {
    type Target = Fleet;

    fn deref(&self) -> &Fleet {
        &self.fleet
    }
}
