//! Real child processes, each under a [guard](super::guard).

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, OnceLock};

use async_trait::async_trait;
use rustix::fs::{Mode, OFlags};
use rustix::io::FdFlags;
use rustix::process::{Resource, Rlimit};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::task::JoinHandle;

use super::guard::{self, SpawnRequest, Status};
use super::{Machine, orphans, pty};
use crate::host::{
    Command, Control, Exit, Process, Random, Reader, SideChannel, Spawner, TerminalModes, Writer,
};

/// Each run takes five descriptors, and the usual soft limit is 1,024. Returns the limit as it was,
/// which is what a CLI gets.
pub fn raise_descriptor_limit() -> Option<u64> {
    static ORIGINAL: OnceLock<Option<u64>> = OnceLock::new();
    *ORIGINAL.get_or_init(|| {
        let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
        if let Err(error) = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        {
            tracing::debug!("cannot raise the limit on open files: {error}");
        }
        current
    })
}

#[async_trait]
impl Spawner for Machine {
    fn environment(&self) -> BTreeMap<String, String> {
        let text = |value: std::ffi::OsString| value.into_string().ok();
        std::env::vars_os().filter_map(|(key, value)| text(key).zip(text(value))).collect()
    }

    fn find(&self, program: &str, path: Option<&str>, cwd: &Path) -> Option<PathBuf> {
        // The default is that of `execvp`, which starts the program.
        which::which_in(program, path.or(Some("/bin:/usr/bin")), cwd).ok()
    }

    async fn spawn(&self, command: Command) -> io::Result<Process> {
        let Command { program, args, env, cwd, terminal } = command;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut socket = UnixStream::from_std(ours)?;

        let (stdin, stdout, stderr, guard, pty): (Writer, Reader, Reader, _, _) = match terminal {
            Some(size) => {
                let (pty, slave) = pty::open(size)?;
                let stdio = [slave.try_clone()?, slave.try_clone()?, slave].map(Stdio::from);
                let guard = start_guard(theirs.into(), &cwd, stdio)?;
                (Box::new(pty.clone()), Box::new(pty.clone()), Box::new(tokio::io::empty()), guard, Some(pty))
            }
            None => {
                let mut guard = start_guard(theirs.into(), &cwd, [(); 3].map(|()| Stdio::piped()))?;
                let pipes = guard.stdin.take().zip(guard.stdout.take()).zip(guard.stderr.take());
                let ((stdin, stdout), stderr) = pipes.expect("all three are piped");
                (Box::new(stdin), Box::new(stdout), Box::new(stderr), guard, None)
            }
        };

        let guard = Some(tokio::spawn(outlast(guard)));
        let descriptors_max = raise_descriptor_limit();
        let request = SpawnRequest { program, args, env, terminal: terminal.is_some(), descriptors_max };
        socket.write_all(&guard::line(&request)).await?;
        let mut control =
            Guarded { guard, statuses: BufReader::with_capacity(256, socket).lines(), exit: None, pty };
        match control.status().await {
            Some(Status::Started) => Ok(Process { stdin, stdout, stderr, control: Box::new(control) }),
            refusal => {
                control.end().await;
                Err(match refusal {
                    Some(Status::Failed { errno: Some(errno), .. }) => io::Error::from_raw_os_error(errno),
                    Some(Status::Failed { message, .. }) => io::Error::other(message),
                    _ => io::Error::new(io::ErrorKind::UnexpectedEof, "its guard process ended at once"),
                })
            }
        }
    }

    fn side_channel(&self, folder: &Path) -> io::Result<SideChannel> {
        let path = folder.join(format!("{}.fifo", self.token()));
        make_fifo(&path)?;
        // Being a writer too keeps it from ending each time that a hook closes it.
        let fifo = rustix::fs::open(&path, OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        Ok(SideChannel { path, reader: Box::new(tokio::net::unix::pipe::Receiver::from_owned_fd(fifo)?) })
    }
}

#[cfg(not(target_vendor = "apple"))]
fn make_fifo(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::mkfifoat(rustix::fs::CWD, path, Mode::RUSR | Mode::WUSR)?)
}

#[cfg(target_vendor = "apple")]
fn make_fifo(path: &Path) -> io::Result<()> {
    std::process::Command::new("/usr/bin/mkfifo").arg("-m600").arg(path).status().map(drop)
}

fn start_guard(socket: OwnedFd, cwd: &Path, [stdin, stdout, stderr]: [Stdio; 3]) -> io::Result<Child> {
    // Unlike the executable's path, this link still leads to the running build after an upgrade.
    let own = if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = tokio::process::Command::new(own);
    command.arg0(guard::NAME).arg(guard::ARGUMENT).arg(socket.as_raw_fd().to_string());
    // A group of its own keeps it out of reach of a Ctrl-C typed at the node's terminal.
    command.env_clear().current_dir(cwd).process_group(0).stdin(stdin).stdout(stdout).stderr(stderr);

    // The socket is inheritable for this one spawn. Passing it in `pre_exec` would take a full fork,
    // whose cost grows with the node's memory.
    static SPAWNING: Mutex<()> = Mutex::new(());
    let _alone = SPAWNING.lock();
    rustix::io::fcntl_setfd(&socket, FdFlags::empty())?;
    orphans::prepare_to_adopt();
    let guard = command.spawn();
    drop(socket);
    guard
}

/// Returns once the guard is gone, and with it all that it guarded.
async fn outlast(mut guard: Child) {
    if guard.wait().await.is_ok_and(|status| status.signal().is_some()) {
        orphans::end_adopted().await;
    }
}

/// Dropping it closes the socket, at which the guard ends everything.
struct Guarded {
    /// Runs [`outlast`]. `None` once that has been seen to return.
    guard: Option<JoinHandle<()>>,
    statuses: Lines<BufReader<UnixStream>>,
    exit: Option<Exit>,
    pty: Option<pty::Pty>,
}

impl Guarded {
    async fn status(&mut self) -> Option<Status> {
        serde_json::from_str(&self.statuses.next_line().await.ok()??).ok()
    }

    /// Safe to cancel.
    async fn all_gone(&mut self) {
        if let Some(guard) = &mut self.guard {
            let _ = guard.await;
            self.guard = None;
        }
    }
}

#[async_trait]
impl Control for Guarded {
    async fn exit(&mut self) -> Exit {
        if let Some(exit) = self.exit {
            return exit;
        }
        let exit = match self.status().await {
            Some(Status::Exited(code)) => Exit::Code(code),
            Some(Status::Killed(signal)) => Exit::Signal(signal),
            // The guard itself was killed, and took the CLI with it.
            _ => {
                self.all_gone().await;
                Exit::KILLED
            }
        };
        *self.exit.insert(exit)
    }

    async fn end(&mut self) {
        // It fails only if the guard is gone already.
        let _ = self.statuses.get_mut().shutdown().await;
        self.all_gone().await;
    }

    fn terminal(&self) -> Option<Arc<dyn TerminalModes>> {
        Some(Arc::new(self.pty.clone()?))
    }
}
