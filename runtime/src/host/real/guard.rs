//! The guard: a small process between the node and each CLI, which leaves nothing behind.
//!
//! It is this same executable, started with [`ARGUMENT`] and the number of a socket. It reads a
//! [`SpawnRequest`] there, starts the CLI on its own stdio, and answers with [`Status`] lines. When the
//! CLI fails or the socket closes, as it does however the node dies, it ends every descendant and exits.
//! On Linux it is a subreaper, so that each orphan becomes its child, even one that called `setsid`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::FromRawFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::signal::unix::{self as signals, SignalKind};
use tokio::time::{Instant, timeout, timeout_at};

use super::orphans::{ADOPTION_POLL, KILL_TIME_MAX, children};

/// What `ps` shows. It lacks "iop", so that whoever kills iop by name spares the guards.
pub const NAME: &str = "cli-guard";
pub const ARGUMENT: &str = "--guard";

/// From SIGTERM, in which a CLI ends its own tools and saves its transcript.
const CLI_GRACE: Duration = Duration::from_secs(2);
/// The least time after the CLI's own exit for a `tee` or the like to pass on its last output.
const FLUSH_GRACE: Duration = Duration::from_millis(200);
const ORPHAN_GRACE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
pub struct SpawnRequest {
    pub program: String,
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Stdin is a PTY, to be the CLI's controlling terminal.
    pub terminal: bool,
    pub descriptors_max: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Status {
    Started,
    Failed { errno: Option<i32>, message: String },
    Exited(i32),
    Killed(i32),
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("plain data is always JSON");
    line.push(b'\n');
    line
}

/// Never returns if this process was started as a guard. Call it first in `main`.
pub fn guard_main_if_asked() {
    let mut args = std::env::args_os().skip(1);
    if args.next().is_none_or(|first| first != ARGUMENT) {
        return;
    }
    let Some(socket @ 3..) = args.next().and_then(|number| number.to_str()?.parse().ok()) else { return };
    // SAFETY: the node opened this descriptor for the guard, and nothing else here has run yet.
    #[allow(unsafe_code)]
    let socket = unsafe { UnixStream::from_raw_fd(socket) };
    // Linux has named it "exe", after the link that it was started by.
    let _ = std::fs::write("/proc/self/comm", NAME);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    if let Err(error) = runtime.and_then(|runtime| runtime.block_on(guard(&socket))) {
        report(&socket, Status::Failed { errno: error.raw_os_error(), message: error.to_string() });
    }
    std::process::exit(0);
}

fn report(mut socket: &UnixStream, status: Status) {
    // A node that is gone needs no report.
    let _ = socket.write_all(&line(&status));
}

async fn guard(socket: &UnixStream) -> io::Result<()> {
    rustix::io::fcntl_setfd(socket, rustix::io::FdFlags::CLOEXEC)?;
    let mut request = String::new();
    BufReader::new(socket).read_line(&mut request)?;
    socket.set_nonblocking(true)?;
    let mut node = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
    let mut terminate = signals::signal(SignalKind::terminate())?;
    let mut interrupt = signals::signal(SignalKind::interrupt())?;
    let mut hangup = signals::signal(SignalKind::hangup())?;
    let exits = signals::signal(SignalKind::child())?;

    let cli = start(serde_json::from_str(&std::mem::take(&mut request))?)?;
    let mut tree = ProcessTree { socket, exits, cli, cli_exit: None };
    report(socket, Status::Started);
    tokio::select! {
        () = tree.work_done() => {}
        _ = node.read_u8() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = hangup.recv() => {}
    }
    tree.end().await;
    Ok(())
}

/// Starts the CLI in a session of its own, and leaves stdio to it.
fn start(request: SpawnRequest) -> io::Result<Pid> {
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    let SpawnRequest { program, args, env, terminal, descriptors_max } = request;
    let descriptors = Rlimit { current: descriptors_max, ..process::getrlimit(Resource::Nofile) };
    let prepare = move || {
        process::setsid()?;
        if terminal {
            process::ioctl_tiocsctty(rustix::stdio::stdin())?;
        }
        #[cfg(target_os = "linux")]
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        Ok(process::setrlimit(Resource::Nofile, descriptors)?)
    };
    let null = std::fs::File::open("/dev/null")?;
    let mut command = std::process::Command::new(program);
    // SAFETY: `prepare` makes system calls and nothing else, which is allowed after a fork.
    #[allow(unsafe_code)]
    let cli = unsafe { command.args(args).env_clear().envs(env).pre_exec(prepare) }.spawn()?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    Ok(Pid::from_child(&cli))
}

/// The CLI and its descendants. Only the guard's own children are ever signalled: their ids cannot
/// pass to another process before the guard has reaped them.
struct ProcessTree<'a> {
    socket: &'a UnixStream,
    exits: signals::Signal,
    cli: Pid,
    cli_exit: Option<CliExit>,
}

#[derive(Clone, Copy)]
struct CliExit {
    at: Instant,
    succeeded: bool,
}

impl ProcessTree<'_> {
    /// Reaps what has exited, and says whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if self.cli_exit.is_none() && pid == self.cli => {
                    self.cli_exit =
                        Some(CliExit { at: Instant::now(), succeeded: status.exit_status() == Some(0) });
                    let killed = || Status::Killed(status.terminating_signal().unwrap_or_default());
                    report(self.socket, status.exit_status().map_or_else(killed, Status::Exited));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// After a success, a helper such as `tee` may be waiting to write to a pipe that the node has no
    /// room to read. Only the node knows when it has all the output, so the helpers are left to it.
    async fn work_done(&mut self) {
        self.cli_gone().await;
        if self.cli_exit.is_some_and(|exit| exit.succeeded) {
            self.all_gone().await;
        }
    }

    async fn cli_gone(&mut self) {
        while self.reap() && self.cli_exit.is_none() {
            self.exits.recv().await;
        }
    }

    async fn all_gone(&mut self) {
        while self.reap() {
            self.exits.recv().await;
        }
    }

    async fn end(&mut self) {
        if let Some(exit) = self.cli_exit {
            let _ = timeout_at(exit.at + FLUSH_GRACE, self.all_gone()).await;
        } else {
            // To the CLI alone: some leave their tools running if their whole group is signalled.
            let _ = process::kill_process(self.cli, Signal::TERM);
            let _ = timeout(CLI_GRACE, self.cli_gone()).await;
        }
        // With no subreaper, the CLI's group is all that can be reached.
        if cfg!(not(target_os = "linux")) {
            let _ = process::kill_process_group(self.cli, Signal::KILL);
        }
        if self.cli_exit.is_some() {
            let _ = timeout(ORPHAN_GRACE, self.signal_all(Signal::TERM)).await;
        }
        let _ = timeout(KILL_TIME_MAX, self.signal_all(Signal::KILL)).await;
    }

    /// Signals each child once, and so each generation as it is orphaned, until none is left.
    async fn signal_all(&mut self, signal: Signal) {
        let mut signalled = BTreeSet::new();
        while self.reap() {
            let children = children();
            for pid in children.difference(&signalled).copied().filter_map(Pid::from_raw) {
                let _ = process::kill_process(pid, signal);
            }
            signalled = children;
            let _ = timeout(ADOPTION_POLL, self.exits.recv()).await;
        }
    }
}
