//! A running CLI, on pipes or a PTY. It is written to and read at once, so that neither side can
//! block the other.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use futures_util::future::OptionFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::awake_clock::{AwakeClock, TICK_INTERVAL};
use super::process_set::Supervisor;
use super::stderr::StderrTail;
use crate::domain::{ErrorKind, Failure};
use crate::host::{Exit, LineMode, Reader, TerminalModes, Writer};
use crate::limits::MIB;

const READ_BYTES_MAX: usize = 64 << 10;
/// How much input may wait for a process, besides the longest message, which is usually the prompt.
const BACKLOG_BYTES_MAX: usize = 8 * MIB;
/// An exit and the closing of the pipes come together, but either may be seen first.
const EXIT_WAIT: Duration = Duration::from_secs(2);
/// After the exit, a helper such as `tee` may still pass output on. This much silence ends that.
const TRAILING_SILENCE: Duration = Duration::from_secs(1);
const TRAILING_TIME_MAX: Duration = Duration::from_secs(5);
/// How long a process whose work is done may take to leave by itself.
const LEAVE_GRACE: Duration = Duration::from_secs(1);
/// The shortest sleep. It makes the runtime poll the pipes once more before a silence is believed.
const LAST_POLL: Duration = Duration::from_millis(1);

/// Why no more output will be read.
#[derive(Debug)]
pub enum Stopped {
    Exited(Exit),
    /// It has exited, and what it left running does not stop printing, so its output has no end.
    StillPrinting(Exit),
    InputRefused(String),
    OutputClosed,
}

impl Stopped {
    /// It exited with 0, and all its output has been read.
    pub fn is_success(&self) -> bool {
        matches!(self, Self::Exited(exit) if exit.success())
    }
}

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(exit) => exit.fmt(f),
            Self::StillPrinting(exit) => write!(
                f,
                "{exit}, but left a process that was still printing {} s later (wait for that process, or \
                 redirect its output)",
                TRAILING_TIME_MAX.as_secs()
            ),
            Self::InputRefused(cause) => write!(f, "stopped taking input ({cause})"),
            Self::OutputClosed => f.write_str("closed its output"),
        }
    }
}

/// Dropping it ends the process without waiting. All its times are [ages](Child::age).
pub struct Child {
    program: String,
    supervisor: Supervisor,
    terminal: Option<Arc<dyn TerminalModes>>,
    input: Input,
    stdout: Option<Reader>,
    /// A process that closes its stdout is given up on, unless only its exit can end its work.
    needs_stdout: bool,
    chunk: Vec<u8>,
    stderr: StderrTail,
    clock: AwakeClock,
    heard_at: Duration,
    exit: Option<Exit>,
    /// When it exited, or else when it first showed another sign of its end.
    stopping_since: Option<Duration>,
}

/// The streams of a process whose [`Supervisor`] has its controls.
pub struct Streams {
    pub stdin: Writer,
    pub stdout: Reader,
    pub stderr: Reader,
    pub terminal: Option<Arc<dyn TerminalModes>>,
}

impl Child {
    /// `program` is its name in error messages.
    pub fn new(program: String, streams: Streams, supervisor: Supervisor) -> Self {
        Self {
            program,
            supervisor,
            terminal: streams.terminal,
            input: Input { stdin: Some(streams.stdin), ..Input::default() },
            stdout: Some(streams.stdout),
            needs_stdout: true,
            chunk: Vec::with_capacity(READ_BYTES_MAX),
            stderr: StderrTail::follow(streams.stderr),
            clock: AwakeClock::start(),
            heard_at: Duration::ZERO,
            exit: None,
            stopping_since: None,
        }
    }

    /// The bytes are written during the reads that follow.
    pub fn send(&mut self, bytes: &[u8]) {
        self.input.queue(bytes);
    }

    pub fn close_stdin(&mut self) {
        self.input.stdin = None;
    }

    /// For a command whose work ends with its exit, even if it closes its stdout long before.
    pub fn allow_closed_stdout(&mut self) {
        self.needs_stdout = false;
    }

    pub fn has_unsent_input(&self) -> bool {
        !self.input.unsent.is_empty()
    }

    pub fn has_refused_input(&self) -> bool {
        self.input.error.is_some()
    }

    /// False from the first sign of its end, though there may be output left to read.
    pub fn is_intact(&self) -> bool {
        self.exit.is_none() && !self.has_refused_input() && (self.stdout.is_some() || !self.needs_stdout)
    }

    pub fn line_mode(&self) -> Option<LineMode> {
        self.terminal.as_ref()?.line_mode()
    }

    /// How long the node has been listening to it, as of the latest read. Timers that judge a CLI
    /// go by this, since it leaves out the node's own pauses.
    pub fn age(&self) -> Duration {
        self.clock.elapsed()
    }

    /// Since its latest output, or else its start.
    pub fn silent_for(&self) -> Duration {
        self.age() - self.heard_at
    }

    /// Its next output. Safe to cancel.
    pub async fn read(&mut self) -> Result<&[u8], Stopped> {
        self.pump(None).await?;
        Ok(&self.chunk)
    }

    /// Its next output, or `None` if it is intact and silent for `wait`. Safe to cancel.
    pub async fn read_within(&mut self, wait: impl Into<Option<Duration>>) -> Result<Option<&[u8]>, Stopped> {
        self.pump(wait.into()).await?;
        Ok(if self.chunk.is_empty() { None } else { Some(&self.chunk) })
    }

    /// Writes and waits until `chunk` has output. It leaves that empty only once `wait` has passed.
    async fn pump(&mut self, wait: Option<Duration>) -> Result<(), Stopped> {
        // A flood must not keep the node's other tasks waiting.
        tokio::task::consume_budget().await;
        self.chunk.clear();
        self.clock.tick();
        let wait_until = wait.map(|wait| self.age().saturating_add(wait));
        while self.stdout.is_some() || self.exit.is_none() {
            let deadline = if self.is_intact() { wait_until } else { Some(self.stopping_deadline()?) };
            let left = deadline.map(|deadline| deadline.saturating_sub(self.age()));
            let has_slept = self.poll(left.map(|left| left.clamp(LAST_POLL, TICK_INTERVAL))).await;
            if !self.chunk.is_empty() {
                return Ok(());
            }
            if has_slept && left == Some(Duration::ZERO) {
                if self.is_intact() {
                    return Ok(());
                }
                break;
            }
        }
        if self.exit.is_some() && self.stdout.is_some() {
            // Whatever still holds its stdout must not act after the run's end.
            self.end().await;
            self.stdout = None;
        }
        Err(self.stopped())
    }

    /// Takes in one thing that happens to the process. True if nothing did for the length of `pause`.
    async fn poll(&mut self, pause: Option<Duration>) -> bool {
        let (mut has_slept, had_exited) = (false, self.exit.is_some());
        tokio::select! {
            biased;
            exit = self.supervisor.exit(), if !had_exited => self.exit = Some(exit),
            () = self.input.write_some() => {}
            Some(read) = async { Some(self.stdout.as_mut()?.read_buf(&mut self.chunk).await) } => {
                if !matches!(read, Ok(1..)) {
                    self.stdout = None;
                }
            }
            Some(()) = OptionFuture::from(pause.map(sleep)) => has_slept = true,
        }
        self.clock.tick();
        if !self.chunk.is_empty() {
            self.heard_at = self.age();
        }
        if !had_exited && self.exit.is_some() {
            self.stopping_since = Some(self.age());
        }
        has_slept
    }

    /// Until when a process that is not intact may be silent. An error if its time is up anyway.
    fn stopping_deadline(&mut self) -> Result<Duration, Stopped> {
        let age = self.age();
        let since = *self.stopping_since.get_or_insert(age);
        match self.exit {
            None if age > since + EXIT_WAIT => Err(self.stopped()),
            None => Ok(since + EXIT_WAIT),
            Some(exit) if self.heard_at > since + TRAILING_TIME_MAX => Err(Stopped::StillPrinting(exit)),
            Some(_) => Ok(since.max(self.heard_at) + TRAILING_SILENCE),
        }
    }

    fn stopped(&self) -> Stopped {
        match (self.exit, &self.input.error) {
            (Some(exit), _) => Stopped::Exited(exit),
            (None, Some(error)) => Stopped::InputRefused(error.to_string()),
            (None, None) => Stopped::OutputClosed,
        }
    }

    /// A `crashed` failure that says `what` it did, followed by the end of its stderr.
    pub async fn crash(&mut self, what: &str) -> Failure {
        let (message, stderr) = (format!("`{}` {what}", self.program), self.stderr.text().await);
        Failure::new(
            ErrorKind::Crashed,
            if stderr.is_empty() { message } else { format!("{message}: {stderr}") },
        )
    }

    /// The failure of a turn that was not over when the process stopped.
    pub async fn crash_in_turn(&mut self, stopped: &Stopped) -> Failure {
        if stopped.is_success() || matches!(stopped, Stopped::OutputClosed) {
            self.crash(&format!("{stopped} before its turn had ended")).await
        } else {
            self.crash(&stopped.to_string()).await
        }
    }

    /// Gives a process with no work left a moment to save its state and leave, then ends it.
    pub async fn close(mut self) {
        self.close_stdin();
        let _ = timeout(LEAVE_GRACE, async { while self.read().await.is_ok() {} }).await;
        self.end().await;
    }

    /// Returns once nothing of the process is left. Safe to cancel.
    pub async fn end(&mut self) {
        self.supervisor.end().await;
    }
}

/// What is still to be written to a process.
#[derive(Default)]
struct Input {
    /// `None` once it is closed or has failed.
    stdin: Option<Writer>,
    unsent: VecDeque<u8>,
    /// Of the messages that were queued since `unsent` was last empty.
    longest_bytes: usize,
    error: Option<io::Error>,
}

impl Input {
    fn queue(&mut self, bytes: &[u8]) {
        if self.stdin.is_none() {
            return;
        }
        self.longest_bytes = self.longest_bytes.max(bytes.len());
        if self.unsent.len() + bytes.len() > self.longest_bytes + BACKLOG_BYTES_MAX {
            let limit = BACKLOG_BYTES_MAX / MIB;
            return self.fail(io::Error::other(format!("it left more than {limit} MiB of replies unread")));
        }
        self.unsent.extend(bytes);
    }

    /// Never returns while there is nothing to write. Safe to cancel.
    async fn write_some(&mut self) {
        let (Some(stdin), false) = (&mut self.stdin, self.unsent.is_empty()) else {
            return std::future::pending().await;
        };
        match stdin.write(self.unsent.as_slices().0).await {
            Ok(0) => self.fail(io::ErrorKind::WriteZero.into()),
            Ok(written) => {
                self.unsent.drain(..written);
            }
            Err(error) => self.fail(error),
        }
        if self.unsent.is_empty() {
            self.unsent.shrink_to(READ_BYTES_MAX);
            self.longest_bytes = 0;
        }
    }

    fn fail(&mut self, error: io::Error) {
        *self = Self { error: Some(error), ..Self::default() };
    }
}
