//! One running fake: its surroundings and its output.
//!
//! Printing only queues. The queue is written whenever the fake waits, so the code that words a protocol
//! needs no `await`, and a wait can be cancelled without tearing a line.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use jiff::Timestamp;
use serde_json::Value;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep, sleep_until};

use crate::input::Input;
use crate::{Invocation, Record, Script, Size, World};

/// Ends a fake from any depth.
#[derive(Debug, Clone, Copy)]
pub enum Stop {
    Exit(i32),
    Hang,
}

/// An exit code.
pub type Ended = Result<i32, Stop>;

const BROKEN_PIPE: Stop = Stop::Exit(141);
/// Long enough that a reader gets the two pieces of a character in two reads.
const SPLIT_PAUSE: Duration = Duration::from_millis(1);
/// A screen has hundreds of wide characters, and a pause inside each would look like a hang.
const SPLITS_PER_FLUSH: usize = 4;

pub struct Process {
    pub name: String,
    pub args: Vec<String>,
    pub cwd: PathBuf,
    pub terminal: Option<Size>,
    pub world: Arc<dyn World>,
    pub script: Script,
    env: BTreeMap<String, String>,
    stdout: Stream,
    stderr: Stream,
    split: bool,
    late: Option<(Instant, String)>,
}

struct Stream {
    writer: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    pending: BytesMut,
}

impl Stream {
    async fn flush(&mut self, mut splits: usize) -> Result<(), Stop> {
        while !self.pending.is_empty() {
            let lead = self.pending.iter().take_while(|_| splits > 0).position(|&byte| byte >= 0xc0);
            let end = lead.map_or(self.pending.len(), |at| at + 1);
            match self.writer.write(&self.pending[..end]).await {
                Ok(0) | Err(_) => return Err(BROKEN_PIPE),
                Ok(written) => self.pending.advance(written),
            }
            if lead.is_some() {
                splits -= 1;
                sleep(SPLIT_PAUSE).await;
            }
        }
        self.writer.flush().await.map_err(|_| BROKEN_PIPE)
    }
}

impl Process {
    pub fn new(invocation: Invocation) -> (Self, Input) {
        let Invocation { program, args, env, cwd, stdin, stdout, stderr, terminal, world, script } =
            invocation;
        let process = Self {
            name: program.rsplit('/').next().unwrap_or_default().to_owned(),
            stdout: Stream { writer: stdout, pending: BytesMut::new() },
            stderr: Stream { writer: stderr, pending: BytesMut::new() },
            split: script.split,
            late: None,
            args,
            env,
            cwd,
            terminal,
            world,
            script,
        };
        (process, Input::new(stdin))
    }

    /// Goes through the start-up that the script asks for.
    pub async fn start(&mut self) -> Result<(), Stop> {
        self.witness(Record::Started {
            args: self.args.clone(),
            env: self.env.clone(),
            cwd: self.cwd.clone(),
        });
        if self.script.start_delay_ms > 0 {
            sleep(Duration::from_millis(self.script.start_delay_ms)).await;
        }
        match self.script.exit_at_start {
            Some(code) => Err(self.fail(code, "Error: failed to start")),
            None if self.script.hang_at_start => Err(Stop::Hang),
            None => Ok(()),
        }
    }

    pub fn begin_turn(&mut self, split: bool) {
        self.split = split || self.script.split;
        self.late = None;
    }

    /// A variable that is set and not empty.
    pub fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn home(&self) -> PathBuf {
        self.cwd.join(self.var("HOME").unwrap_or_default())
    }

    /// Where the fake keeps what must outlast the process.
    pub fn state_folder(&self) -> PathBuf {
        let own_home = self.var("CODEX_HOME").filter(|_| self.name == "codex");
        own_home.map_or_else(|| self.home(), PathBuf::from).join(".fake-clis").join(&self.name)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        self.world.read(&self.cwd.join(path))
    }

    pub fn read_json(&self, path: impl AsRef<Path>) -> Value {
        self.read(path).and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
    }

    /// The text of each file that the prompt names as `@path`.
    pub fn mentioned_files(&self, prompt: &str) -> Vec<String> {
        prompt.split_whitespace().filter_map(|word| self.read(word.strip_prefix('@')?)).collect()
    }

    pub fn witness(&self, record: Record) {
        self.world.witness(record);
    }

    pub fn uuid(&self) -> String {
        let hex = format!("{:032x}", self.world.fresh_id());
        format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }

    pub fn id(&self, prefix: &str) -> String {
        format!("{prefix}{:016x}", self.world.fresh_id() as u64)
    }

    /// So many hours after the start of this hour.
    pub fn hours_ahead(&self, hours: i64) -> Timestamp {
        let now = self.world.now();
        Timestamp::from_second((now.as_second() / 3600 + hours) * 3600).unwrap_or(now)
    }

    pub fn print(&mut self, text: &str) {
        self.stdout.pending.extend_from_slice(text.as_bytes());
    }

    /// Prints text whose lines end as the terminal, if there is one, needs them to.
    pub fn print_lines(&mut self, text: &str) {
        match self.terminal {
            Some(_) => self.print(&text.replace('\n', "\r\n")),
            None => self.print(text),
        }
    }

    pub fn print_json(&mut self, value: Value) {
        self.print(&format!("{value}\n"));
    }

    pub fn print_garbage(&mut self) {
        self.print("\nWarning: not JSON\n{\"type\":\"torn\n[1,2]\n{\"type\":\"from_the_future\"}\n");
        self.stdout.pending.extend_from_slice(b"\xff\xfe\x00\x1b[31m\n");
    }

    pub fn print_late(&mut self, delay: Duration, text: String) {
        self.late = Some((Instant::now() + delay, text));
    }

    pub fn warn(&mut self, message: impl Display) {
        let line = format!("{message}\n");
        match self.terminal {
            Some(_) => self.print_lines(&line),
            None => self.stderr.pending.extend_from_slice(line.as_bytes()),
        }
    }

    pub fn fail(&mut self, code: i32, message: impl Display) -> Stop {
        self.warn(message);
        Stop::Exit(code)
    }

    /// Safe to cancel.
    pub async fn flush(&mut self) -> Result<(), Stop> {
        if !self.stderr.pending.is_empty() {
            self.stderr.flush(0).await?;
        }
        self.stdout.flush(if self.split { SPLITS_PER_FLUSH } else { 0 }).await
    }

    /// Writes what is pending, and then the late output, if there is any, at its time. Safe to cancel.
    pub async fn drain(&mut self) -> Result<(), Stop> {
        self.flush().await?;
        if let Some((due, text)) = self.late.clone() {
            sleep_until(due).await;
            self.late = None;
            self.print(&text);
        }
        self.flush().await
    }

    /// Waits for input, and meanwhile writes what is pending or late.
    pub async fn idle<T>(&mut self, input: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::pin!(input);
        self.flush().await?;
        tokio::select! {
            biased;
            heard = &mut input => return Ok(heard),
            drained = self.drain() => drained?,
        }
        Ok(input.await)
    }
}
