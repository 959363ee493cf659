//! A CLI on pipes: bytes in and out at once, and how it stopped.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use super::profile::{Profile, Scratch};
use super::stderr::StderrTail;
use crate::domain::Failure;
use crate::host::{Command, Exit, Process, Reader, Writer};

const READ_BYTES_MAX: usize = 64 << 10;
/// What a dead process wrote is in the pipe already, so this passes only if another holds it open.
const CRASH_WAIT: Duration = Duration::from_millis(5);
/// An exit and the closing of the pipes come together, but either may be seen first.
const SETTLE_WAIT: Duration = Duration::from_secs(2);
/// How long a process whose work is done may take to leave by itself.
const LEAVE_GRACE: Duration = Duration::from_secs(1);

/// No more output will come.
pub struct Stopped {
    pub exited_well: bool,
    /// What happened, for when the turn was not over.
    pub failure: Failure,
}

/// Dropping it ends the process without waiting.
pub struct Pipes {
    /// A process that has closed its stdout is given up on, instead of awaited.
    pub needs_stdout: bool,
    program: String,
    stdin: Option<Writer>,
    unwritten: VecDeque<u8>,
    write_error: Option<io::Error>,
    stdout: Option<Reader>,
    chunk: Vec<u8>,
    stderr: StderrTail,
    exit: Option<Exit>,
    /// Closing it tells `keeper` to end the process.
    exits: mpsc::Receiver<Exit>,
    keeper: JoinHandle<()>,
}

impl Pipes {
    /// `scratch` is kept, and `tasks` stays busy, until nothing of the process is left.
    pub async fn spawn(
        profile: &Profile,
        command: Command,
        scratch: Option<Scratch>,
        tasks: &TaskTracker,
    ) -> Result<Self, Failure> {
        let Process { stdin, stdout, stderr, mut control } = profile.spawn(command).await?;
        let (exited, exits) = mpsc::channel(1);
        let keeper = tasks.spawn(async move {
            tokio::select! {
                exit = control.exit() => drop(exited.try_send(exit)),
                () = exited.closed() => {}
            }
            exited.closed().await;
            control.end().await;
            drop(scratch);
        });
        Ok(Self {
            needs_stdout: false,
            program: profile.config.command.clone(),
            stdin: Some(stdin),
            unwritten: VecDeque::new(),
            write_error: None,
            stdout: Some(stdout),
            chunk: Vec::with_capacity(READ_BYTES_MAX),
            stderr: StderrTail::follow(stderr),
            exit: None,
            exits,
            keeper,
        })
    }

    /// The line is written while [`Pipes::read`] waits, so that neither side can block the other.
    pub fn queue_line(&mut self, line: &str) {
        self.unwritten.extend(line.as_bytes());
        self.unwritten.push_back(b'\n');
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    pub fn write_failed(&self) -> bool {
        self.write_error.is_some()
    }

    /// There has been no sign yet that the process has stopped.
    pub fn is_intact(&self) -> bool {
        self.exit.is_none() && self.stdout.is_some() && !self.write_failed()
    }

    /// The next bytes of stdout. Safe to cancel.
    pub async fn read(&mut self) -> Result<&[u8], Stopped> {
        self.chunk.clear();
        while self.stdout.is_some() || self.exit.is_none() {
            let patience = self.patience();
            tokio::select! {
                biased;
                written = write_some(&mut self.stdin, &mut self.unwritten) => {
                    if let Err(error) = written {
                        (self.stdin, self.write_error) = (None, Some(error));
                    }
                }
                Some(read) = async { Some(self.stdout.as_mut()?.read_buf(&mut self.chunk).await) } => match read {
                    Ok(1..) => return Ok(&self.chunk),
                    _ => self.stdout = None,
                },
                Some(exit) = self.exits.recv() => self.exit = Some(exit),
                Some(()) = OptionFuture::from(patience.map(sleep)) => break,
            }
        }
        let what = match (self.exit, &self.write_error) {
            (Some(exit), _) if exit.success() => format!("{exit} before its turn had ended"),
            (Some(exit), _) => exit.to_string(),
            (None, Some(error)) => format!("stopped taking input ({error})"),
            (None, None) => "closed its output before its turn had ended".to_owned(),
        };
        let failure = self.stderr.explain(format!("`{}` {what}", self.program)).await;
        Err(Stopped { exited_well: self.exit.is_some_and(Exit::success), failure })
    }

    /// How long a silence may last, once there is a sign that the process has stopped.
    fn patience(&self) -> Option<Duration> {
        let is_cut_off = self.write_failed() || (self.needs_stdout && self.stdout.is_none());
        match self.exit {
            Some(exit) if !exit.success() => Some(CRASH_WAIT),
            None if !is_cut_off => None,
            _ => Some(SETTLE_WAIT),
        }
    }

    /// Gives a process with no work left a moment to save its state and leave, then ends it.
    pub async fn close(mut self) {
        self.close_stdin();
        let _ = timeout(LEAVE_GRACE, async { while self.read().await.is_ok() {} }).await;
        self.end().await;
    }

    /// Returns once nothing of the process is left.
    pub async fn end(mut self) {
        self.exits.close();
        let _ = (&mut self.keeper).await;
    }
}

/// Never returns while there is nothing to write.
async fn write_some(stdin: &mut Option<Writer>, unwritten: &mut VecDeque<u8>) -> io::Result<()> {
    let Some(stdin) = stdin.as_mut().filter(|_| !unwritten.is_empty()) else {
        return std::future::pending().await;
    };
    match stdin.write(unwritten.as_slices().0).await? {
        0 => return Err(io::ErrorKind::WriteZero.into()),
        written => drop(unwritten.drain(..written)),
    }
    if unwritten.is_empty() {
        unwritten.shrink_to(READ_BYTES_MAX);
    }
    Ok(())
}
