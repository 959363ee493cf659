//! Programs on pipes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::{Terminal, wait_for, wait_until};

/// A command line, which can be started any number of times.
#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
}

impl Program {
    #[must_use]
    pub fn env(mut self, key: &str, value: &str) -> Self {
        self.env.insert(key.to_owned(), value.to_owned());
        self
    }

    #[must_use]
    pub fn cwd(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: cwd.into(), ..self }
    }

    /// Has a shell run `setup`, such as a `ulimit`, and then become the program.
    pub fn run_after(&mut self, setup: &str) {
        let path = std::mem::replace(&mut self.path, "/bin/sh".into());
        let shell = ["-c".to_owned(), format!(r#"{setup}; exec "$0" "$@""#), path.display().to_string()];
        self.args.splice(..0, shell);
    }

    /// Gives it `input`, closes its stdin, and waits for its end.
    #[track_caller]
    pub fn run(self, input: impl AsRef<[u8]>) -> Output {
        let mut process = self.spawn();
        process.write(input);
        process.finish()
    }

    pub fn spawn(self) -> Process {
        let mut process = Process::new(self);
        process.start();
        process
    }

    pub fn on_terminal(self, columns: u16, rows: u16) -> Terminal {
        Terminal::start(&self, columns, rows)
    }

    /// For a test that needs other pipes than [`Self::spawn`] gives.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command.args(&self.args).env_clear().envs(&self.env).current_dir(&self.cwd).process_group(0);
        command
    }
}

/// A program that runs in the background. Its output is kept across restarts.
pub struct Process {
    /// What the next start runs.
    pub program: Program,
    child: Option<Child>,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Not started yet.
    pub fn new(program: Program) -> Self {
        let log = || NamedTempFile::new().unwrap();
        Self { program, child: None, stdout: log(), stderr: log() }
    }

    pub fn start(&mut self) {
        assert!(!self.is_running(), "it is running already");
        let append = |log: &NamedTempFile| File::options().append(true).open(log).unwrap();
        let mut command = self.program.command();
        command.stdin(Stdio::piped()).stdout(append(&self.stdout)).stderr(append(&self.stderr));
        self.child = Some(command.spawn().unwrap());
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("it was never started").id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().is_some_and(|child| child.try_wait().unwrap().is_none())
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_raw(self.pid().cast_signed()).unwrap(), signal).unwrap();
        }
    }

    /// SIGKILL, and waits.
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.child.as_mut().map(Child::wait);
    }

    /// SIGTERM, and waits.
    #[track_caller]
    pub fn terminate(&mut self) -> Output {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// SIGKILL, and a new start.
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// Writes to its stdin. A program that has ended without reading is no error.
    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        let stdin = self.child.as_mut().and_then(|child| child.stdin.as_mut());
        stdin.expect("its stdin is closed").write_all(input.as_ref()).ok();
    }

    /// Closes its stdin, and waits.
    #[track_caller]
    pub fn finish(&mut self) -> Output {
        self.child.as_mut().expect("it was never started").stdin = None;
        self.wait()
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let child = self.child.as_mut().expect("it was never started");
        let status = wait_for("the program to end", || child.try_wait().unwrap());
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        wait_until(&format!("{text:?} on stdout"), || self.stdout().contains(text));
    }

    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        wait_until(&format!("{text:?} on stderr"), || self.stderr().contains(text));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let name = self.program.path.file_name().unwrap().display();
            for (stream, text) in [("stdout", self.stdout()), ("stderr", self.stderr())] {
                let tail = &text[text.floor_char_boundary(text.len().saturating_sub(8000))..];
                eprintln!("──── {name} {:.80}: {stream}\n{tail}", self.program.args.join(" "));
            }
        }
    }
}

#[derive(Debug)]
pub struct Output {
    /// Absent where a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Its stdout, given that it exited with 0.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Its stderr, given that it exited with `code`.
    #[track_caller]
    pub fn failure(self, code: i32) -> String {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self.stderr
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.success()).unwrap()
    }
}

/// True for a zombie too.
pub fn is_alive(pid: u32) -> bool {
    Pid::from_raw(pid.cast_signed()).is_some_and(|pid| rustix::process::test_kill_process(pid).is_ok())
}
