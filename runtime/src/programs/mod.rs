//! The three programs: their arguments, logs, signals and exit codes.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the command-line programs are not simulated"
)]

pub mod edge;
pub mod iop;
pub mod node;

mod commands;
mod config_files;
mod copy_store;
mod doctor;
mod edge_settings;
mod logs;
mod mcp;
mod notify;
mod open;
mod options;
mod prompt;
mod run;
mod runs;
mod server;
mod service;
mod systemd;
mod target;
mod tasks;
mod tokens;
mod up;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::config::{self, Checked};
use crate::display::{Printer, Stream, text};
use crate::host::Host;

/// Why a program ends with a code other than 0.
#[derive(Debug)]
enum Stop {
    Failed(String),
    /// Wrong usage or configuration.
    Usage(String),
    Cancelled(String),
}

type Ending = Result<(), Stop>;

impl Stop {
    fn failed(error: impl std::fmt::Display) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<config::Error> for Stop {
    fn from(error: config::Error) -> Self {
        Self::Usage(error.to_string())
    }
}

// The flag that every command with a printed result takes. A doc comment would replace their help.
#[derive(clap::Args, Clone, Copy, Default)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// What each program works with.
struct Program {
    host: Host,
    printer: Printer,
}

impl Program {
    /// Prints the configuration's warnings.
    fn accept<T>(&self, checked: Checked<T>) -> T {
        checked.warnings.iter().for_each(|warning| self.warn(&warning.to_string()));
        checked.config
    }

    fn warn(&self, warning: &str) {
        self.printer.err(format!("{} {}\n", Stream::Err.paint().warn("warning:"), text::safe(warning)));
    }

    /// Flushes stdout. A reader that has closed the pipe, as `head` does, is not a failure.
    async fn deliver(&self) -> Ending {
        match self.printer.flush().await {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                Err(Stop::Failed(format!("cannot write to stdout: {error}")))
            }
            _ => Ok(()),
        }
    }
}

/// One thread does all the work, which keeps an idle node small.
fn execute(work: impl AsyncFnOnce(&Program) -> Ending) -> ExitCode {
    let runtime = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => {
            eprintln!("error: cannot start: {error}");
            return ExitCode::FAILURE;
        }
    };
    let code = runtime.block_on(async {
        let program = Program { host: Host::real(), printer: Printer::start() };
        let ending = work(&program).await;
        program.printer.farewell().await;
        logs::flush().await;
        let paint = Stream::Err.paint();
        let (code, label, message) = match ending {
            Ok(()) => return 0,
            Err(Stop::Failed(message)) => (1, paint.bad("error:"), message),
            Err(Stop::Usage(message)) => (2, paint.bad("error:"), message),
            Err(Stop::Cancelled(message)) => (130, paint.dim("·"), message),
        };
        // A printer of its own, since the other may be stuck on stdout.
        let error_printer = Printer::start();
        error_printer.err(format!("{label} {}\n", text::safe(message.trim_end())));
        error_printer.farewell().await;
        code
    });
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    ExitCode::from(code)
}

/// The full path of the current folder, or of `inside` from there.
fn absolute_folder(inside: Option<&Path>) -> Result<String, Stop> {
    let folder: PathBuf = std::path::absolute(inside.unwrap_or(Path::new("."))).map_err(|error| {
        Stop::Usage(format!("cannot tell which folder this is: {error}; change to another"))
    })?;
    let not_text = |name| Stop::Usage(format!("the folder {name:?} has a name that is not UTF-8; rename it"));
    folder.into_os_string().into_string().map_err(not_text)
}

/// Ctrl-C, which no longer ends the process once this has been called.
fn interrupts() -> Result<Signal, Stop> {
    signal(SignalKind::interrupt()).map_err(Stop::failed)
}

/// SIGTERM, SIGINT and SIGHUP, which no longer end the process once this exists.
struct Signals {
    terminate: Signal,
    interrupt: Signal,
    /// Absent under `nohup`, whose point is that the program goes on.
    hangup: Option<Signal>,
}

impl Signals {
    fn catch() -> Result<Self, Stop> {
        let catch = |kind| signal(kind).map_err(Stop::failed);
        let hangup = (!ignores_hangups()).then(|| catch(SignalKind::hangup())).transpose()?;
        Ok(Self {
            terminate: catch(SignalKind::terminate())?,
            interrupt: catch(SignalKind::interrupt())?,
            hangup,
        })
    }

    /// A console on a terminal takes Ctrl-C for itself.
    async fn stop_requested(&mut self, counts_interrupt: bool) {
        tokio::select! {
            _ = self.terminate.recv() => {}
            _ = self.interrupt.recv(), if counts_interrupt => {}
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => {}
        }
    }
}

fn ignores_hangups() -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads the present one.
    #[allow(unsafe_code)]
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
