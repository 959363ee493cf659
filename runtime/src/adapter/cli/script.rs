//! A shell command of the owner's, such as a task's check: of its output, only the end is kept.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::ProcessSet;
use super::profile::node_environment;
use crate::host::{Command, Exit, Host, Process, Reader};
use crate::limits::LOG_BYTES_MAX;

/// Where no guard ends a script's descendants, one of them may hold its output open.
const LAST_OUTPUT_WAIT: Duration = Duration::from_secs(1);
const READ_BYTES_MAX: usize = 64 << 10;

pub struct ScriptOutcome {
    pub exit: Exit,
    /// The end of its stdout and stderr together.
    pub output: String,
}

impl ProcessSet {
    /// Nothing that it started is left afterwards. `None` if it was stopped.
    pub async fn run_script(
        &self,
        host: &Host,
        script: &str,
        cwd: &Path,
        stop: &CancellationToken,
    ) -> io::Result<Option<ScriptOutcome>> {
        let mut env = node_environment(host);
        env.insert("PWD".to_owned(), cwd.to_string_lossy().into_owned());
        let args = vec!["-c".to_owned(), script.to_owned()];
        let command = Command { program: "sh".to_owned(), args, env, cwd: cwd.to_owned(), terminal: None };
        let Process { stdin, stdout, stderr, control } = host.spawner.spawn(command).await?;
        drop(stdin);
        let mut supervisor = self.supervise(control, cwd, None, &TaskTracker::new());

        let (tail, ended) = (Mutex::default(), CancellationToken::new());
        let running = async {
            let exit = stop.run_until_cancelled(supervisor.exit()).await;
            supervisor.end().await;
            ended.cancel();
            exit
        };
        let reading = async {
            let overdue = async {
                ended.cancelled().await;
                sleep(LAST_OUTPUT_WAIT).await;
            };
            tokio::select! {
                biased;
                () = overdue => {}
                _ = async { tokio::join!(keep_end(stdout, &tail), keep_end(stderr, &tail)) } => {}
            }
        };
        let (exit, ()) = tokio::join!(running, reading);
        let tail = Vec::from(tail.into_inner().unwrap_or_else(PoisonError::into_inner));
        Ok(exit.map(|exit| ScriptOutcome { exit, output: String::from_utf8_lossy(&tail).into_owned() }))
    }
}

async fn keep_end(mut output: Reader, tail: &Mutex<VecDeque<u8>>) {
    let mut chunk = vec![0; READ_BYTES_MAX];
    while let Ok(length @ 1..) = output.read(&mut chunk).await {
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(&chunk[length.saturating_sub(LOG_BYTES_MAX)..length]);
        let excess = tail.len().saturating_sub(LOG_BYTES_MAX);
        tail.drain(..excess);
    }
}
