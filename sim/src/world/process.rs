//! Processes: each is a fake CLI or script, run as a task on its node's host.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use iop::host::{Command, Control, Exit, Process, Random, Reader, SideChannel, Spawner, Writer};
use iop_fake_clis::{Invocation, PROGRAMS, Size};
use tokio::io::{AsyncWrite, duplex, split};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::checkout::WorkTree;
use super::fake::Fake;
use super::incarnation::Incarnation;
use super::shell;
use crate::history::{CheckoutStep, Fact, Stage};
use crate::lock;
use crate::plan::{Profile, Trouble};

const PIPE_BYTES: usize = 64 << 10;
/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;

impl Incarnation {
    pub fn kill_a_process(&self) {
        let processes = Vec::from_iter(lock(&self.processes).clone());
        if !processes.is_empty() {
            let (pid, sigkill) = lock(&self.dice).pick(&processes);
            self.history.record(Fact::Process(pid, Stage::Killed));
            sigkill.cancel();
        }
    }
}

#[async_trait]
impl Spawner for Incarnation {
    fn environment(&self) -> BTreeMap<String, String> {
        [("HOME", "/home"), ("PATH", "/bin")].map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    fn find(&self, program: &str, _: Option<&str>, _: &Path) -> Option<PathBuf> {
        let name = program.trim_start_matches("/bin/");
        (name == "sh" || PROGRAMS.contains(&name)).then(|| Path::new("/bin").join(name))
    }

    async fn spawn(&self, command: Command) -> io::Result<Process> {
        self.halt_if_over().await;
        let Command { program, args, env, cwd, terminal } = command;
        let named = |profile: &Profile| env.get(Profile::VARIABLE) == Some(&profile.name());
        let profile = Profile::all().into_iter().find(named).or((program == "sh").then_some(Profile::Shell));
        let profile = profile.expect("a child gets its profile's `env`");
        let node = &self.plan.nodes[self.place.node().expect("only a node starts processes")];
        let flaw = self.trouble(|trouble| match trouble {
            Trouble::Flawed(flaw) if profile != Profile::Shell => Some(flaw),
            _ => None,
        });
        let script =
            flaw.map_or_else(|| node.script.clone(), |flaw| flaw.spoil(node.script.clone(), profile));
        let (pid, stubborn) = (self.history.spawned(self.place, profile, flaw), script.ignore_signals);
        let tree = WorkTree::around(self, &cwd).inspect(|tree| tree.note(CheckoutStep::Entered(pid)));
        let fake = Arc::new(Fake::new(self.clone(), pid, profile, cwd.clone()));

        let (stdin, child_stdin, stdout, child_stdout) = connect_streams(terminal.is_some());
        let (stderr, child_stderr) = duplex(PIPE_BYTES);
        let invocation = Invocation {
            program,
            args,
            env,
            cwd,
            stdin: child_stdin,
            stdout: child_stdout,
            stderr: Box::new(child_stderr),
            terminal: terminal.map(|size| Size { columns: size.columns, rows: size.rows }),
            world: fake.clone(),
            script,
        };

        let (sigterm, sigkill) = (CancellationToken::new(), CancellationToken::new());
        let (report, exit) = watch::channel(None);
        lock(&self.processes).insert(pid, sigkill.clone());
        let control = Box::new(Child { exit, sigterm: sigterm.clone().drop_guard() });
        let node = self.clone();
        tokio::spawn(async move {
            let running = async {
                match tree.filter(|_| profile == Profile::Shell) {
                    Some(tree) => shell::run(&node, tree, &invocation.args[1], invocation.stdout).await,
                    None => iop_fake_clis::run(invocation).await,
                }
            };
            let exit = tokio::select! {
                biased;
                () = sigkill.cancelled() => Exit::Signal(SIGKILL),
                exit = terminated(sigterm, stubborn) => exit,
                code = running => Exit::Code(code),
            };
            node.halt_if_over().await;
            fake.exit();
            lock(&node.processes).remove(&pid);
            node.history.record(Fact::Process(pid, Stage::Gone));
            report.send_replace(Some(exit));
        });
        Ok(Process { stdin, stdout, stderr: Box::new(stderr), control })
    }

    fn side_channel(&self, folder: &Path) -> io::Result<SideChannel> {
        let path = folder.join(format!("hooks-{}", self.token()));
        let (reader, writer) = duplex(usize::MAX);
        lock(&self.side_channels).insert(path.clone(), Arc::new(writer.into()));
        Ok(SideChannel { path, reader: Box::new(reader) })
    }
}

/// The two ends of stdin, then those of stdout, the node's first.
fn connect_streams(terminal: bool) -> (Writer, Reader, Reader, Box<dyn AsyncWrite + Send + Sync + Unpin>) {
    let (ours, theirs) = duplex(PIPE_BYTES);
    if terminal {
        let ((stdout, stdin), (child_stdin, child_stdout)) = (split(ours), split(theirs));
        (Box::new(stdin), Box::new(child_stdin), Box::new(stdout), Box::new(child_stdout))
    } else {
        let (stdout, child_stdout) = duplex(PIPE_BYTES);
        (Box::new(ours), Box::new(theirs), Box::new(stdout), Box::new(child_stdout))
    }
}

async fn terminated(sigterm: CancellationToken, stubborn: bool) -> Exit {
    sigterm.cancelled().await;
    if !stubborn {
        return Exit::Signal(SIGTERM);
    }
    sleep(GRACE).await;
    Exit::Signal(SIGKILL)
}

struct Child {
    exit: watch::Receiver<Option<Exit>>,
    sigterm: DropGuard,
}

#[async_trait]
impl Control for Child {
    async fn exit(&mut self) -> Exit {
        let exit = self.exit.wait_for(Option::is_some).await.ok().and_then(|exit| *exit);
        exit.unwrap_or(Exit::Signal(SIGKILL))
    }

    async fn end(&mut self) {
        self.sigterm.token().cancel();
        self.exit().await;
    }
}
