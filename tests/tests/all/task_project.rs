//! What the tests of tasks share: a fleet, a repository of its owner's, and a scripted agent.

use std::path::{Path, PathBuf};

use iop_tests::{Fleet, Output, Program, Setup, Value, wait_for, wait_until};

/// Runs what follows the last `do: ` of its prompt. In a brief that is the owner's latest word.
const AGENT: &str = r#"
printf '%s\n' "$1" > "$HOME/prompt"
eval "$(printf '%s\n' "$1" | sed -n 's/.*do: //p' | sed -n '$p')"
"#;
/// `gate NAME` says that it is reached, and waits until the test opens it.
const GATE: &str = r#"touch "$HOME/$1.reached"; until [ -e "$HOME/$1.open" ]; do sleep 0.02; done"#;

const PROFILES: &str = "agent: {command: agent}\nrival: {command: agent, env: [RIVAL=1]}";
pub const LINES: &str = "1\n2\n3\n4\n5\n6\n7\n8\n9\n";

/// The repository is `project`, with `a.txt` committed, and `build/` ignored.
pub struct Project {
    pub fleet: Fleet,
    pub root: PathBuf,
}

impl Project {
    pub fn setup() -> Setup {
        Fleet::with_profiles(PROFILES).script("agent", AGENT).script("gate", GATE).env("IOP_TARGET", "agent")
    }

    pub fn new() -> Self {
        Self::on(Self::setup())
    }

    pub fn on(setup: Setup) -> Self {
        let fleet = setup.start();
        fleet.write("home/.gitconfig", "[user]\nname = Owner\nemail = owner@example.com\n");
        let project = Self { root: fleet.folder("project"), fleet };
        project.write("a.txt", LINES);
        project.write(".gitignore", "build/\n");
        project.sh("git init -q -b main && git add -A && git commit -qm first");
        project
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        self.fleet.write(&format!("project/{file}"), contents);
    }

    pub fn read(&self, file: &str) -> String {
        self.fleet.read(&format!("project/{file}"))
    }

    /// What a shell prints in the repository, where `$IOP` is `iop`.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let shell = self.fleet.program("/bin/sh", &["-c", script]).cwd(&self.root);
        shell.env("IOP", iop_tests::binary("iop").to_str().unwrap()).run("").success()
    }

    pub fn program(&self, args: &[&str]) -> Program {
        self.fleet.program("iop", args).cwd(&self.root)
    }

    #[track_caller]
    pub fn iop(&self, args: &[&str]) -> Output {
        self.program(args).run("")
    }

    #[track_caller]
    pub fn iop_in(&self, folder: &Path, args: &[&str]) -> Output {
        self.program(args).cwd(folder).run("")
    }

    /// The JSON of a command, whatever its exit code.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        let output = self.iop(&[args, &["--json"]].concat());
        serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("{output:#?}"))
    }

    /// A new task, once it has ended.
    #[track_caller]
    pub fn task(&self, args: &[&str]) -> Value {
        self.json(&[&["task"], args].concat())
    }

    #[track_caller]
    pub fn ended(&self, id: &str) -> Value {
        wait_for("the task to end", || {
            let task = self.fleet.api.get(&format!("/v1/tasks/{id}?wait=5")).expect(200);
            (task["state"] != "queued" && task["state"] != "running").then_some(task)
        })
    }

    #[track_caller]
    pub fn reach(&self, gate: &str) {
        wait_until(&format!("the gate {gate}"), || self.fleet.path(&format!("home/{gate}.reached")).exists());
    }

    pub fn open(&self, gate: &str) {
        self.fleet.write(&format!("home/{gate}.open"), "");
    }

    /// What the agent was given last.
    pub fn prompt(&self) -> String {
        self.fleet.read("home/prompt")
    }
}

/// The files of a task's change.
pub fn changed(task: &Value) -> Vec<&str> {
    let files = task["change"]["files"].as_array().into_iter().flatten();
    files.map(|file| file["path"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_ready(task: &Value, files: &[&str]) {
    assert!(task["state"] == "ready" && changed(task) == files, "{task:#}");
}

#[track_caller]
pub fn assert_failed(task: &Value, kind: &str) {
    assert!(task["state"] == "failed" && task["error"]["kind"] == kind, "{task:#}");
}
