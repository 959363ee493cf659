//! Runs `git`.
//!
//! It does not go through the `Spawner`, whose guard costs a second process and takes the terminal
//! away: git reads and writes packs as files, and the owner's commit may ask for a passphrase.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::AtPath;
use crate::host::GitError;

const VERSION_MIN: (u32, u32) = (2, 39);
/// What is kept of stderr, from its end.
const COMPLAINT_BYTES_MAX: usize = 4 << 10;
/// A hook may leave a process behind that keeps stderr open.
const COMPLAINT_WAIT: Duration = Duration::from_millis(200);

/// Keeps git from running other programs or using the network, and from spending time on files that
/// iop soon throws away.
const QUIET_SETTINGS: [&str; 9] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.untrackedCache=false",
    "core.splitIndex=false",
    "core.safecrlf=false",
    "core.quotePath=false",
    "core.compression=1",
    "index.sparse=false",
    "protocol.allow=never",
];

/// How to run git: where, and with which environment and settings. A dropped call kills its process,
/// and on Linux so does the end of this one.
#[derive(Clone)]
pub struct GitCommand {
    pub(super) folder: PathBuf,
    environment: BTreeMap<OsString, OsString>,
    settings: Vec<&'static str>,
    on_terminal: bool,
    lock: Option<Arc<File>>,
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl GitCommand {
    /// As if the user had typed it in `folder`, with their settings and hooks.
    pub fn as_user(environment: &BTreeMap<String, String>, folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            environment: environment.iter().map(|(key, value)| (key.into(), value.into())).collect(),
            settings: Vec::new(),
            on_terminal: true,
            lock: None,
        }
    }

    /// Reads the user's settings, but runs no hook and fetches nothing.
    pub fn quiet(&self) -> Self {
        let quiet = Self { on_terminal: false, ..self.with_settings(&QUIET_SETTINGS) };
        quiet.with("LC_ALL", "C").with("GIT_NO_LAZY_FETCH", "1").with("GIT_NO_REPLACE_OBJECTS", "1")
    }

    /// Knows nothing of this machine but where git is. It is in no repository until `GIT_DIR` is set.
    pub fn isolated(environment: &BTreeMap<String, String>) -> Self {
        let mut git = Self::as_user(environment, Path::new("/"));
        git.environment.retain(|key, _| key == "PATH");
        git.quiet()
            .with("GIT_DIR", "/dev/null")
            .with("GIT_CONFIG_GLOBAL", "/dev/null")
            .with("GIT_CONFIG_NOSYSTEM", "1")
            .with("GIT_ATTR_NOSYSTEM", "1")
    }

    pub fn with(&self, variable: &str, value: impl AsRef<OsStr>) -> Self {
        let mut git = self.clone();
        git.environment.insert(variable.into(), value.as_ref().into());
        git
    }

    pub fn with_settings(&self, settings: &[&'static str]) -> Self {
        Self { settings: [&self.settings, settings].concat(), ..self.clone() }
    }

    pub fn with_index(&self, index: &Path) -> Self {
        self.with("GIT_INDEX_FILE", index)
    }

    pub fn with_files(&self, root: &Path) -> Self {
        Self { folder: root.to_owned(), ..self.with("GIT_WORK_TREE", root) }
    }

    /// Its processes inherit `lock`, so the next holder knows that none of them is still at work.
    pub fn holding(&self, lock: Arc<File>) -> Self {
        Self { lock: Some(lock), ..self.clone() }
    }

    pub async fn check_version(&self) -> Result<(), GitError> {
        let said = self.line(&["version"]).await?;
        let mut numbers = said.trim_start_matches("git version ").split('.').map(str::parse::<u32>);
        let (major, minor) = VERSION_MIN;
        match (numbers.next(), numbers.next()) {
            (Some(Ok(first)), Some(Ok(second))) if (first, second) >= VERSION_MIN => Ok(()),
            _ => Err(GitError(format!(
                "tasks need git {major}.{minor} or later, not `{said:.80}`; upgrade it"
            ))),
        }
    }

    pub async fn run(&self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>, GitError> {
        self.feed(args, &[]).await
    }

    pub async fn line(&self, args: &[impl AsRef<OsStr>]) -> Result<String, GitError> {
        Ok(String::from_utf8_lossy(&self.run(args).await?).trim_end().to_owned())
    }

    pub async fn feed(&self, args: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>, GitError> {
        self.execute(args, input, Stdio::piped(), Stdio::piped()).await?.checked(args)
    }

    /// For a command whose failure is an answer.
    pub async fn attempt(&self, args: &[impl AsRef<OsStr>]) -> Result<Output, GitError> {
        self.execute(args, &[], Stdio::piped(), Stdio::piped()).await
    }

    pub async fn write_to(&self, file: &Path, args: &[&str], input: &[u8]) -> Result<(), GitError> {
        let stdout = File::create(file).at(file)?;
        self.execute(args, input, Stdio::piped(), stdout.into()).await?.checked(args).map(drop)
    }

    pub async fn read_from(&self, file: &Path, args: &[&str]) -> Result<(), GitError> {
        let stdin = File::open(file).at(file)?;
        self.execute(args, &[], stdin.into(), Stdio::piped()).await?.checked(args).map(drop)
    }

    async fn execute(
        &self,
        args: &[impl AsRef<OsStr>],
        input: &[u8],
        stdin: Stdio,
        stdout: Stdio,
    ) -> Result<Output, GitError> {
        let spawned = self.command().args(args).stdin(stdin).stdout(stdout).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| self.cannot_start(&error))?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let write = async {
            if let Some(mut stdin) = stdin {
                // If git stops reading, its exit says why.
                let _ = stdin.write_all(input).await;
            }
        };
        let read = async {
            let mut bytes = Vec::new();
            if let Some(mut stdout) = stdout {
                stdout.read_to_end(&mut bytes).await?;
            }
            io::Result::Ok(bytes)
        };
        let mut complaint = Vec::new();
        let ((), stdout, status) = {
            let mut work = std::pin::pin!(async { tokio::join!(write, read, child.wait()) });
            let mut listen = std::pin::pin!(keep_end(stderr, &mut complaint));
            tokio::select! {
                () = &mut listen => work.await,
                done = &mut work => {
                    let _ = tokio::time::timeout(COMPLAINT_WAIT, listen).await;
                    done
                }
            }
        };
        let lost = |error| GitError(format!("cannot hear from git: {error}"));
        let stderr = String::from_utf8_lossy(&complaint).trim().to_owned();
        Ok(Output { status: status.map_err(lost)?, stdout: stdout.map_err(lost)?, stderr })
    }

    fn command(&self) -> Command {
        let mut command = Command::new("git");
        command.env_clear().envs(&self.environment).current_dir(&self.folder).kill_on_drop(true);
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        if self.on_terminal {
            return command;
        }
        let lock = self.lock.clone();
        let prepare = move || {
            #[cfg(target_os = "linux")]
            rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
            if let Some(lock) = &lock {
                rustix::io::fcntl_setfd(lock, rustix::io::FdFlags::empty())?;
            }
            Ok(())
        };
        // SAFETY: `prepare` makes system calls and nothing else, which is allowed after a fork.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(prepare)
        };
        // A group of its own keeps it out of reach of a Ctrl-C, which is iop's to handle.
        command.process_group(0);
        command
    }

    fn cannot_start(&self, error: &io::Error) -> GitError {
        let (major, minor) = VERSION_MIN;
        GitError(if error.kind() == io::ErrorKind::NotFound && self.folder.is_dir() {
            format!("tasks need `git`, which is not on the PATH; install git {major}.{minor} or later")
        } else {
            format!("cannot run git in {}: {error}", self.folder.display())
        })
    }
}

impl Output {
    pub fn checked(self, args: &[impl AsRef<OsStr>]) -> Result<Vec<u8>, GitError> {
        if self.status.success() {
            return Ok(self.stdout);
        }
        let name = args.first().map(|name| name.as_ref().to_string_lossy()).unwrap_or_default();
        let cause = if self.stderr.is_empty() { self.status.to_string() } else { self.stderr };
        Err(GitError(format!("`git {name}` failed: {cause}")))
    }
}

async fn keep_end(reader: Option<impl AsyncRead + Unpin>, end: &mut Vec<u8>) {
    let Some(mut reader) = reader else { return };
    end.reserve(2 * COMPLAINT_BYTES_MAX);
    while reader.read_buf(end).await.is_ok_and(|bytes| bytes > 0) {
        end.drain(..end.len().saturating_sub(COMPLAINT_BYTES_MAX));
    }
}
