//! The guard: a small process between the node and each CLI, which leaves nothing behind.
//!
//! It is this same executable, started with [`ARGUMENT`] and the number of a socket. It reads an
//! [`Order`] there, starts the CLI on its own stdio, and answers with [`Status`] lines. When the CLI
//! exits or the socket closes, as it does however the node dies, it ends every descendant and exits.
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
use tokio::time::timeout;

/// What `ps` shows. It lacks "iop", so that whoever kills iop by name spares the guards.
pub const NAME: &str = "cli-guard";
pub const ARGUMENT: &str = "--guard";

/// From SIGTERM, in which a CLI ends its own tools and saves its transcript.
const CLI_GRACE: Duration = Duration::from_secs(2);
/// After the CLI's own exit, for a `tee` or the like to pass on its last output.
const FLUSH_GRACE: Duration = Duration::from_millis(200);
const ORPHAN_GRACE: Duration = Duration::from_millis(500);
/// What outlasts this, the guard has no right to kill.
const KILL_TIME_MAX: Duration = Duration::from_secs(3);
/// No signal tells a subreaper that it has adopted an orphan.
const ADOPTION_POLL: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub struct Order {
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
    let mut order = String::new();
    BufReader::new(socket).read_line(&mut order)?;
    socket.set_nonblocking(true)?;
    let mut node = tokio::net::UnixStream::from_std(socket.try_clone()?)?;
    let mut terminate = signals::signal(SignalKind::terminate())?;
    let mut interrupt = signals::signal(SignalKind::interrupt())?;
    let mut hangup = signals::signal(SignalKind::hangup())?;
    let exits = signals::signal(SignalKind::child())?;

    let cli = start(serde_json::from_str(&std::mem::take(&mut order))?)?;
    let mut family = Family { socket, exits, cli, cli_runs: true };
    report(socket, Status::Started);
    tokio::select! {
        () = family.cli_exit() => drop(timeout(FLUSH_GRACE, family.all_gone()).await),
        _ = node.read_u8() => {}
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        _ = hangup.recv() => {}
    }
    family.end().await;
    Ok(())
}

/// Starts the CLI in a session of its own, and leaves stdio to it.
fn start(order: Order) -> io::Result<Pid> {
    #[cfg(target_os = "linux")]
    process::set_child_subreaper(Some(process::getpid()))?;
    let Order { program, args, env, terminal, descriptors_max } = order;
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
struct Family<'a> {
    socket: &'a UnixStream,
    exits: signals::Signal,
    cli: Pid,
    cli_runs: bool,
}

impl Family<'_> {
    /// Reaps what has exited, and says whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if self.cli_runs && pid == self.cli => {
                    self.cli_runs = false;
                    let killed = || Status::Killed(status.terminating_signal().unwrap_or_default());
                    report(self.socket, status.exit_status().map_or_else(killed, Status::Exited));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    async fn cli_exit(&mut self) {
        while self.reap() && self.cli_runs {
            self.exits.recv().await;
        }
    }

    async fn all_gone(&mut self) {
        while self.reap() {
            self.exits.recv().await;
        }
    }

    async fn end(&mut self) {
        if self.cli_runs {
            // To the CLI alone: some leave their tools running if their whole group is signalled.
            let _ = process::kill_process(self.cli, Signal::TERM);
            let _ = timeout(CLI_GRACE, self.cli_exit()).await;
        }
        // With no subreaper, the CLI's group is all that can be reached.
        if cfg!(not(target_os = "linux")) {
            let _ = process::kill_process_group(self.cli, Signal::KILL);
        }
        if !self.cli_runs {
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

fn children() -> BTreeSet<i32> {
    let own = std::process::id().to_string();
    if let Ok(listed) = std::fs::read_to_string(format!("/proc/{own}/task/{own}/children")) {
        return listed.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
    }
    // Some kernels are built without that list. A process's parent is the second field after its name.
    let is_child = |pid: &i32| {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        String::from_utf8_lossy(&stat).rsplit(')').next().and_then(|s| s.split_whitespace().nth(1))
            == Some(&own)
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_child).collect()
}
