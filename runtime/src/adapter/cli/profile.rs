//! A profile on its node: what every driver needs to start the profile's command.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::child::{Child, Streams};
use super::scratch::Scratch;
use crate::adapter::NodeContext;
use crate::agent::quota::Calendar;
use crate::agent::{self, Agent, Login};
use crate::config::CliProfile;
use crate::domain::{DEPTH_VARIABLE, ErrorKind, Failure};
use crate::host::{Command, Host, Process, TerminalSize};
use crate::limits::MIB;

/// For a command that only prints something. A CLI on Node.js takes seconds on a busy machine.
const PRINT_TIME_MAX: Duration = Duration::from_secs(20);
const PRINTED_BYTES_MAX: usize = 16 * MIB;

pub struct Profile {
    pub config: CliProfile,
    pub agent: Option<&'static dyn Agent>,
    pub node: NodeContext,
    /// The whole environment of its children.
    pub env: BTreeMap<String, String>,
    /// Busy until every process of this profile is gone.
    pub tasks: TaskTracker,
    /// From then on no process is kept for a later run.
    pub stopping: CancellationToken,
}

impl Profile {
    pub fn new(config: CliProfile, node: NodeContext) -> Self {
        Self {
            agent: agent_of(&config),
            env: environment(&node.host, &config),
            config,
            node,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }
    }

    /// The profile's command on pipes, with `args` in place of the profile's own.
    pub fn command(&self, args: Vec<String>, cwd: &Path) -> Command {
        self.command_at_depth(args, cwd, 0)
    }

    /// The same for a run of this [depth](crate::domain::Request::depth).
    pub fn command_at_depth(&self, args: Vec<String>, cwd: &Path, depth: u32) -> Command {
        let mut env = self.env.clone();
        env.insert(DEPTH_VARIABLE.to_owned(), depth.saturating_add(1).to_string());
        // Some CLIs trust this over the folder that they are really in.
        env.insert("PWD".to_owned(), cwd.to_string_lossy().into_owned());
        Command { program: self.config.command.clone(), args, env, cwd: cwd.to_owned(), terminal: None }
    }

    /// Gives the command a PTY in place of pipes. `kind` is its `TERM`.
    pub fn put_on_terminal(&self, command: &mut Command, kind: &str, size: TerminalSize) {
        command.terminal = Some(size);
        // How large the node's own terminal is says nothing of this one.
        command
            .env
            .retain(|key, _| !["COLUMNS", "LINES"].contains(&&**key) || self.config.env.contains_key(key));
        self.suggest(command, [("TERM", kind)]);
    }

    /// Sets these variables, except those that the profile's `env` names.
    pub fn suggest<'a>(&self, command: &mut Command, env: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let unsaid = env.into_iter().filter(|(key, _)| !self.config.env.contains_key(*key));
        command.env.extend(unsaid.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }

    /// What its CLI's dates and times are counted from.
    pub fn calendar(&self) -> Calendar {
        let clock = &self.node.host.clock;
        Calendar {
            now: clock.wall(),
            zone: self.config.env.get("TZ").cloned().unwrap_or_else(|| clock.zone()),
        }
    }

    /// Where the command is. A relative path starts at the workspace, whatever a run's folder is.
    pub fn locate(&self) -> Result<PathBuf, Failure> {
        let (program, path) = (&self.config.command, self.env.get("PATH"));
        self.node.host.spawner.find(program, path.map(String::as_str), &self.node.workspace).ok_or_else(|| {
            let message = format!(
                "`{program}` was not found on the node; install it there, or set `command` to its full path"
            );
            Failure::new(ErrorKind::Crashed, message)
        })
    }

    /// Equal for two profiles that use one login. `None` for a command that iop knows nothing of.
    pub fn login(&self) -> Option<String> {
        let login = Login {
            agent: self.agent?.about().name,
            program: &self.locate().ok()?,
            args: &self.config.args,
            model: self.config.model.as_deref(),
            env: &self.env,
        };
        Some(login.key(|folder| self.node.host.files.resolve(&folder).unwrap_or(folder)))
    }

    /// Starts what [`Profile::command`] made. `scratch` is kept until nothing of the process is left.
    pub async fn spawn(&self, mut command: Command, scratch: Option<Scratch>) -> Result<Child, Failure> {
        let found = self.locate().map_err(before_prompt)?;
        if command.program.contains('/') {
            command.program = found.to_string_lossy().into_owned();
        }
        let (argument_bytes, cwd) = (command.args.iter().map(String::len).sum(), command.cwd.clone());
        let spawned = self.node.host.spawner.spawn(command).await;
        let Process { stdin, stdout, stderr, control } =
            spawned.map_err(|error| self.spawn_failure(&error, argument_bytes, &cwd))?;
        let streams = Streams { stdin, stdout, stderr, terminal: control.terminal() };
        let supervisor = self.node.processes.supervise(control, &cwd, scratch, &self.tasks);
        Ok(Child::new(self.config.command.clone(), streams, supervisor))
    }

    fn spawn_failure(&self, error: &io::Error, argument_bytes: usize, cwd: &Path) -> Failure {
        let program = &self.config.command;
        let cannot_start =
            |why: String| Failure::new(ErrorKind::Crashed, format!("cannot start `{program}`: {why}"));
        match error.kind() {
            io::ErrorKind::ArgumentListTooLong => Failure::new(
                ErrorKind::Invalid,
                format!(
                    "`{program}` would get {argument_bytes} bytes of arguments, which is past the system's argument \
                     limit (128 KiB each on Linux); shorten the prompt, or use a profile with an agent"
                ),
            ),
            // It may have run.
            io::ErrorKind::UnexpectedEof => cannot_start(error.to_string()),
            _ if !self.node.host.files.is_folder(cwd) => {
                cannot_start(format!("its folder {} is missing on the node; create it", cwd.display()))
                    .not_started()
            }
            _ => cannot_start(error.to_string()).not_started(),
        }
    }

    /// Retires what is parked, now or later, and returns once none of this profile's processes is left.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// What the command prints when it is given `args` alone, provided that it succeeds.
    pub async fn printed(&self, args: Vec<String>) -> Result<String, Failure> {
        let (shown, folder) = (args.join(" "), self.scratch()?);
        let mut child = self.spawn(self.command(args, folder.path()), Some(folder)).await?;
        child.close_stdin();
        child.allow_closed_stdout();
        let mut bytes = Vec::new();
        let problem = loop {
            let left = PRINT_TIME_MAX.saturating_sub(child.age());
            match child.read_within(left).await {
                Ok(Some(_)) if bytes.len() > PRINTED_BYTES_MAX => {
                    break Some(format!("printed more than {} MiB", PRINTED_BYTES_MAX / MIB));
                }
                Ok(Some(read)) if !left.is_zero() => bytes.extend_from_slice(read),
                Ok(_) => break Some(format!("did not end within {} s", PRINT_TIME_MAX.as_secs())),
                Err(stopped) if stopped.is_success() => break None,
                Err(stopped) => break Some(stopped.to_string()),
            }
        };
        child.end().await;
        match problem {
            None => Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Some(what) => Err(child.crash(&format!("with `{shown}` {what}")).await),
        }
    }

    /// A new, empty folder, with links resolved.
    pub fn scratch(&self) -> Result<Scratch, Failure> {
        let host = &self.node.host;
        let path = self.make_folder(&self.node.scratch_dir.join(host.random.token()))?;
        Ok(Scratch::new(host.files.clone(), path))
    }

    /// Makes the folder if it is missing, and gives its path with links resolved.
    pub fn make_folder(&self, path: &Path) -> Result<PathBuf, Failure> {
        let files = &self.node.host.files;
        files.create_folder(path).and_then(|()| files.resolve(path)).map_err(|error| unwritable(path, &error))
    }
}

/// Marks a failure that came before the prompt left the node, so that another account may take the
/// run. One that the request or its caller brought about says nothing of the account, and is left as it is.
pub fn before_prompt(failure: Failure) -> Failure {
    match failure.kind {
        ErrorKind::Invalid | ErrorKind::Unsupported | ErrorKind::Cancelled => failure,
        _ => failure.not_started(),
    }
}

pub fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::new(ErrorKind::Crashed, format!("cannot create {} on the node: {error}", path.display()))
}

pub fn agent_of(config: &CliProfile) -> Option<&'static dyn Agent> {
    config.agent.as_deref().and_then(agent::named)
}

pub fn environment(host: &Host, config: &CliProfile) -> BTreeMap<String, String> {
    let mut env = node_environment(host);
    overlay(&mut env, config.env.clone());
    env
}

/// Without iop's own variables and every agent's nesting markers.
pub fn node_environment(host: &Host) -> BTreeMap<String, String> {
    let is_marker =
        |key: &str| agent::AGENTS.iter().any(|agent| agent.about().nesting_markers.contains(&key));
    let mut env = host.spawner.environment();
    env.retain(|key, _| !key.starts_with("IOP_") && !is_marker(key));
    env
}

/// `None` removes the variable.
pub fn overlay(env: &mut BTreeMap<String, String>, changes: BTreeMap<String, Option<String>>) {
    for (key, value) in changes {
        match value {
            Some(value) => env.insert(key, value),
            None => env.remove(&key),
        };
    }
}
