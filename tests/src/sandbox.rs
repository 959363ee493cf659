//! A temporary folder with a home, a `PATH` and an environment of its own.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value;
use tempfile::TempDir;

use crate::{Output, Program};

/// What scripts may use. Nothing else of this machine is on the `PATH`, least of all an agent.
const TOOLS: [&str; 28] = [
    "sh", "cat", "cut", "dd", "echo", "env", "false", "grep", "head", "kill", "ls", "mkdir", "printf", "rm",
    "sed", "seq", "setsid", "sleep", "stty", "touch", "tr", "true", "wc", "yes", "git", "chmod", "ln", "mv",
];

/// A binary of this workspace, which `cargo test --workspace` has built.
pub fn binary(name: &str) -> PathBuf {
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is not built; run `cargo test --workspace`", path.display());
    path
}

/// Holds `home/`, `bin/` (the whole `PATH`) and `fake.log`.
pub struct Sandbox {
    /// The whole environment of what is started from now on.
    pub env: BTreeMap<String, String>,
    root: PathBuf,
    _folder: TempDir,
}

impl Default for Sandbox {
    fn default() -> Self {
        Self::new()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("iop-").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let inside = [("HOME", "home"), ("PATH", "bin"), ("TMPDIR", "tmp"), ("FAKE_LOG", "fake.log")];
        let mut env: BTreeMap<_, _> =
            inside.map(|(key, name)| (key.to_owned(), root.join(name).display().to_string())).into();
        env.extend([("LANG", "C.UTF-8"), ("TZ", "UTC")].map(|(key, value)| (key.into(), value.into())));
        let sandbox = Self { env, root, _folder: folder };
        for name in ["home", "bin", "tmp"] {
            sandbox.folder(name);
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        for tool in TOOLS {
            if let Some(found) = std::env::split_paths(&path).map(|it| it.join(tool)).find(|it| it.is_file())
            {
                sandbox.link(tool, &found);
            }
        }
        sandbox
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn folder(&self, relative: &str) -> PathBuf {
        std::fs::create_dir_all(self.path(relative)).unwrap();
        self.path(relative)
    }

    /// Makes the file's folders too.
    pub fn write(&self, relative: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, contents).unwrap();
        path
    }

    /// Empty where the file is not there.
    pub fn read(&self, relative: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(relative)).unwrap_or_default()).into_owned()
    }

    /// Puts `program` on the `PATH` as `name`.
    pub fn link(&self, name: &str, program: &Path) {
        symlink(program, self.path("bin").join(name)).unwrap();
    }

    /// Puts these fake agents on the `PATH`.
    pub fn fakes(&self, names: &[&str]) {
        names.iter().for_each(|name| self.link(name, &binary("fake-cli")));
    }

    /// Puts a shell script on the `PATH`.
    pub fn script(&self, name: &str, body: &str) -> PathBuf {
        // A child writes it. A file that this process held open for writing could be inherited by
        // another test's fork, and then not be executable for a moment.
        let source = self.write(&format!("scripts/{name}"), format!("#!/bin/sh\n{body}\n"));
        let path = self.path("bin").join(name);
        let mut install = std::process::Command::new("install");
        assert!(install.args([&source, &path]).stdin(Stdio::null()).status().unwrap().success());
        path
    }

    /// The lines that the fakes have written to `$FAKE_LOG`.
    pub fn fake_log(&self) -> Vec<Value> {
        let log = self.read("fake.log");
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The same lines, typed.
    pub fn fake_entries(&self) -> Vec<iop_fake_clis::Entry> {
        iop_fake_clis::Entry::parse_log(&self.read("fake.log"))
    }

    /// The prompt of each turn that has reached a fake's model.
    pub fn prompts_seen(&self) -> Vec<String> {
        let requests = self.fake_log().into_iter().filter(|record| record["type"] == "request");
        requests.map(|request| request["prompt"].as_str().unwrap().to_owned()).collect()
    }

    /// One of the built binaries, or any program by its absolute path, to be started in [`Self::root`].
    pub fn program(&self, name: &str, args: &[&str]) -> Program {
        Program {
            path: if name.starts_with('/') { name.into() } else { binary(name) },
            args: args.iter().map(|&arg| arg.to_owned()).collect(),
            env: self.env.clone(),
            cwd: self.root.clone(),
        }
    }

    /// Runs `iop` to its end, with nothing on stdin.
    #[track_caller]
    pub fn iop(&self, args: &[&str]) -> Output {
        self.program("iop", args).run("")
    }
}
