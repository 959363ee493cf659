//! Child processes.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::{Reader, Writer};

#[async_trait]
pub trait Spawner: Send + Sync {
    /// This process's own environment.
    fn environment(&self) -> BTreeMap<String, String>;
    /// Where `program` is, given the child's `PATH` and working folder.
    fn find(&self, program: &str, path: Option<&str>, cwd: &Path) -> Option<PathBuf>;
    /// Returns once the program runs. `NotFound` and `ArgumentListTooLong` keep their kinds. Only
    /// after `UnexpectedEof` may the program have run.
    async fn spawn(&self, command: Command) -> io::Result<Process>;
    /// A way for a CLI's hooks to report to the node. It is made in `folder`.
    fn side_channel(&self, folder: &Path) -> io::Result<SideChannel>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Command {
    pub program: String,
    pub args: Vec<String>,
    /// The child's whole environment.
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    /// A PTY of this size in place of pipes.
    pub terminal: Option<TerminalSize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

pub struct Process {
    /// Dropping it closes a pipe, and does nothing to a PTY.
    pub stdin: Writer,
    /// What a process that exited with 0 has left running may keep it open until [`Control::end`].
    pub stdout: Reader,
    /// Empty on a PTY.
    pub stderr: Reader,
    pub control: Box<dyn Control>,
}

/// Dropping it ends the process and all its descendants, as [`Control::end`] does, without waiting.
#[async_trait]
pub trait Control: Send + Sync {
    /// Safe to cancel, and to call again.
    async fn exit(&mut self) -> Exit;
    /// SIGTERM, then after a short grace SIGKILL. Returns once no descendant is left.
    async fn end(&mut self);

    /// `None` on pipes.
    fn terminal(&self) -> Option<Arc<dyn TerminalModes>> {
        None
    }
}

pub trait TerminalModes: Send + Sync {
    /// How the terminal treats typed text just now. `None` where that cannot be told.
    fn line_mode(&self) -> Option<LineMode>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LineMode {
    pub echoes: bool,
    /// It collects a line before the program sees any of it.
    pub edits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// By SIGKILL.
    pub const KILLED: Self = Self::Signal(9);

    pub fn success(self) -> bool {
        self == Self::Code(0)
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by signal {signal}"),
        }
    }
}

/// What any process appends to `path` arrives on `reader`, which never ends.
pub struct SideChannel {
    pub path: PathBuf,
    pub reader: Reader,
}
