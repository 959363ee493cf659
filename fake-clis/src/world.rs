//! What a fake is handed: its command line, its streams and the world around it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{Record, Script};

/// One start of a fake.
pub struct Invocation {
    /// Its base name picks the fake.
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub cwd: PathBuf,
    pub stdin: Box<dyn AsyncRead + Send + Unpin>,
    pub stdout: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    pub stderr: Box<dyn AsyncWrite + Send + Sync + Unpin>,
    /// Set when the streams are a terminal in raw mode. What is meant for stderr then goes to stdout.
    pub terminal: Option<Size>,
    pub world: Arc<dyn World>,
    pub script: Script,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size {
    pub columns: u16,
    pub rows: u16,
}

/// Everything outside one process, as that process sees it.
#[async_trait]
pub trait World: Send + Sync {
    fn now(&self) -> Timestamp;

    /// A number that no fake on this machine has had before. Ids are made from it.
    fn fresh_id(&self) -> u128;

    /// The file's text, if there is such a file.
    fn read(&self, path: &Path) -> Option<String>;

    /// Replaces the file, and makes its folders if need be.
    fn write(&self, path: &Path, text: &str) -> io::Result<()>;

    /// Runs a hook to its end and returns its stdout. Claude Code's are `sh -c COMMAND` with JSON on stdin.
    /// Codex's `notify` has JSON as its last argument.
    async fn run_hook(&self, argv: &[String], stdin: &str) -> String;

    /// While the account's quota is spent, the time of its reset. Asked at each turn and each probe.
    fn spent_until(&self) -> Option<Timestamp>;

    fn witness(&self, record: Record);
}
