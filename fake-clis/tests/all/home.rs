//! A scratch home to start fakes in, and a running fake to talk to.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use iop_fake_clis::{Entry, Record, Request};
use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use serde_json::Value;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_fake-cli");
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Home {
    folder: TempDir,
    env: Vec<(String, String)>,
}

pub struct Finished {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub struct Running {
    child: Box<dyn portable_pty::Child>,
    stdin: Box<dyn Write>,
    output: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Home {
    pub fn new() -> Self {
        let home = Self { folder: TempDir::new().unwrap(), env: Vec::new() };
        let (root, log) = (home.path(""), home.path("log"));
        home.with("HOME", root.to_str().unwrap())
            .with("FAKE_LOG", log.to_str().unwrap())
            .with("PATH", "/usr/bin:/bin")
    }

    pub fn scripted(script: Value) -> Self {
        Self::new().with("FAKE_SCRIPT", &script.to_string())
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn records(&self) -> Vec<Record> {
        Entry::parse_log(&self.read("log")).into_iter().map(|entry| entry.record).collect()
    }

    pub fn last_request(&self) -> Request {
        let request = |record| if let Record::Request(request) = record { Some(request) } else { None };
        self.records().into_iter().rev().find_map(request).expect("no request reached the model")
    }

    fn spawn(&self, line: &str) -> Child {
        let mut command = Command::new(BINARY);
        command
            .args(shlex::split(line).unwrap())
            .env_clear()
            .envs(self.env.clone())
            .current_dir(&self.folder);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub fn run(&self, line: &str, stdin: &str) -> Finished {
        let mut child = self.spawn(line);
        // A fake that refuses its flags may be gone already.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Finished {
            code: output.status.code().unwrap(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    pub fn start(&self, line: &str) -> Running {
        let mut child = self.spawn(line);
        let (stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        Running::new(Box::new(child), Box::new(stdin), stdout)
    }

    /// Starts it through a link that has the fake's name.
    pub fn start_on_terminal(&self, line: &str) -> Running {
        let words = shlex::split(line).unwrap();
        let link = self.path(&words[0]);
        if !link.exists() {
            std::os::unix::fs::symlink(BINARY, &link).unwrap();
        }
        let mut command = CommandBuilder::new(link);
        command.args(&words[1..]);
        command.cwd(self.folder.path());
        command.env_clear();
        self.env.iter().for_each(|(name, value)| command.env(name, value));
        let pty = native_pty_system().openpty(PtySize { rows: 40, cols: 100, ..PtySize::default() }).unwrap();
        let child = pty.slave.spawn_command(command).unwrap();
        Running::new(child, pty.master.take_writer().unwrap(), pty.master.try_clone_reader().unwrap())
    }
}

impl Running {
    fn new(
        child: Box<dyn portable_pty::Child>,
        stdin: Box<dyn Write>,
        mut stdout: impl Read + Send + 'static,
    ) -> Self {
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = stdout.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        Self { child, stdin, output, unread: Vec::new() }
    }

    pub fn type_in(&mut self, text: &str) {
        self.stdin.write_all(text.as_bytes()).unwrap();
        self.stdin.flush().unwrap();
    }

    pub fn send(&mut self, message: Value) {
        self.type_in(&format!("{message}\n"));
    }

    /// The output up to and with `wanted`.
    pub fn until(&mut self, wanted: &str) -> String {
        loop {
            if let Some(at) = self.unread.windows(wanted.len()).position(|window| window == wanted.as_bytes())
            {
                return String::from_utf8_lossy(self.unread.drain(..at + wanted.len()).as_slice())
                    .into_owned();
            }
            match self.output.recv_timeout(DEADLINE) {
                Ok(bytes) => self.unread.extend(bytes),
                Err(_) => panic!("no {wanted:?} in {:?}", String::from_utf8_lossy(&self.unread)),
            }
        }
    }

    /// Waits for text on a screen, where a space is a move of the cursor.
    pub fn shows(&mut self, text: &str) -> String {
        self.until(&text.replace(' ', "\x1b[1C"))
    }

    /// The next JSON line that holds `wanted`.
    pub fn message(&mut self, wanted: &str) -> Value {
        let text = self.until(wanted) + &self.until("\n");
        serde_json::from_str(text.lines().last().unwrap()).unwrap()
    }

    pub fn exit_code(&mut self) -> u32 {
        self.child.wait().unwrap().exit_code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
