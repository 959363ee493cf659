//! Output through a thread, so that a pipe which nobody reads cannot stall an edge or a node.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use tokio::sync::oneshot;

/// Past this much that is not written yet, [`Printer::offer`] drops its text.
const BACKLOG_BYTES_MAX: usize = 1 << 20;
/// A line of a log waits this long for those that follow, so that they do not each wake the thread.
const LOG_DELAY: Duration = Duration::from_millis(10);
const FAREWELL_WAIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

impl Stream {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Out => io::stdout().is_terminal(),
            Self::Err => io::stderr().is_terminal(),
        }
    }

    /// Absent for a pipe or a file.
    pub fn columns(self) -> Option<usize> {
        let size = match self {
            Self::Out => rustix::termios::tcgetwinsize(io::stdout()),
            Self::Err => rustix::termios::tcgetwinsize(io::stderr()),
        };
        size.ok().map(|size| if size.ws_col == 0 { 80 } else { size.ws_col.into() })
    }

    pub fn paint(self) -> Paint {
        let choice = match self {
            Self::Out => AutoStream::choice(&io::stdout()),
            Self::Err => AutoStream::choice(&io::stderr()),
        };
        Paint { colored: choice != ColorChoice::Never }
    }

    fn write(self, text: &str) -> io::Result<()> {
        match self {
            Self::Out => io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()),
            Self::Err => io::stderr().write_all(text.as_bytes()),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Paint {
    colored: bool,
}

impl Paint {
    pub fn dim(self, text: impl Display) -> String {
        self.with(Style::new().dimmed(), text)
    }

    pub fn bold(self, text: impl Display) -> String {
        self.with(Style::new().bold(), text)
    }

    pub fn good(self, text: impl Display) -> String {
        self.with(AnsiColor::Green.on_default(), text)
    }

    pub fn warn(self, text: impl Display) -> String {
        self.with(AnsiColor::Yellow.on_default(), text)
    }

    pub fn accent(self, text: impl Display) -> String {
        self.with(AnsiColor::Cyan.on_default(), text)
    }

    pub fn bad(self, text: impl Display) -> String {
        self.with(AnsiColor::Red.on_default(), text)
    }

    fn with(self, style: Style, text: impl Display) -> String {
        if self.colored { format!("{style}{text}{style:#}") } else { text.to_string() }
    }
}

enum Job {
    Write(Stream, String),
    Log(Stream, String),
    Report(oneshot::Sender<()>),
}

#[derive(Default)]
struct State {
    backlog_bytes: AtomicUsize,
    stdout_failure: OnceLock<io::ErrorKind>,
}

impl State {
    fn perform(&self, job: Job) {
        match job {
            Job::Write(stream, text) | Job::Log(stream, text) => {
                if let (Stream::Out, Err(error)) = (stream, stream.write(&text)) {
                    self.stdout_failure.set(error.kind()).ok();
                }
                self.backlog_bytes.fetch_sub(text.len(), Ordering::Relaxed);
            }
            Job::Report(reply) => drop(reply.send(())),
        }
    }
}

/// Writes to both streams in the order given.
#[derive(Clone)]
pub struct Printer {
    jobs: mpsc::Sender<Job>,
    state: Arc<State>,
}

impl Printer {
    pub fn start() -> Self {
        let (jobs, queue) = mpsc::channel();
        let printer = Self { jobs, state: Arc::default() };
        let state = printer.state.clone();
        std::thread::spawn(move || {
            while let Ok(first) = queue.recv() {
                if matches!(first, Job::Log(..)) {
                    std::thread::sleep(LOG_DELAY);
                }
                std::iter::once(first).chain(queue.try_iter()).for_each(|job| state.perform(job));
            }
        });
        printer
    }

    /// Whoever prints without end awaits [`Self::flush`] as it goes.
    pub fn print(&self, stream: Stream, text: impl Into<String>) {
        let text = text.into();
        self.state.backlog_bytes.fetch_add(text.len(), Ordering::Relaxed);
        self.jobs.send(Job::Write(stream, text)).ok();
    }

    pub fn out(&self, text: impl Into<String>) {
        self.print(Stream::Out, text);
    }

    pub fn err(&self, text: impl Into<String>) {
        self.print(Stream::Err, text);
    }

    /// For a log, which is better lost than waited for.
    pub fn offer(&self, stream: Stream, text: String) {
        if !self.is_behind() {
            self.state.backlog_bytes.fetch_add(text.len(), Ordering::Relaxed);
            self.jobs.send(Job::Log(stream, text)).ok();
        }
    }

    pub fn is_behind(&self) -> bool {
        self.state.backlog_bytes.load(Ordering::Relaxed) > BACKLOG_BYTES_MAX
    }

    pub fn has_failed(&self) -> bool {
        self.state.stdout_failure.get().is_some()
    }

    /// Waits until all is written. Fails if any write to stdout has.
    pub async fn flush(&self) -> io::Result<()> {
        let (reply, report) = oneshot::channel();
        self.jobs.send(Job::Report(reply)).ok();
        report.await.ok();
        self.state.stdout_failure.get().map_or(Ok(()), |&kind| Err(kind.into()))
    }

    /// Gives the last lines a moment, as the program ends.
    pub async fn farewell(&self) {
        tokio::time::timeout(FAREWELL_WAIT, self.flush()).await.ok();
    }
}
