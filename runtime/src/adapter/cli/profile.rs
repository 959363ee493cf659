//! A profile on its node: what every driver needs to start the profile's command.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::stderr::StderrTail;
use crate::adapter::NodeContext;
use crate::agent::quota::Calendar;
use crate::agent::{self, Agent, Login};
use crate::config::CliProfile;
use crate::domain::{ErrorKind, Failure};
use crate::host::{Command, Host, Process, TerminalSize};
use crate::limits::MIB;

/// For a command that only prints something. A CLI on Node.js takes seconds on a busy machine.
const PRINT_TIME_MAX: Duration = Duration::from_secs(20);
const PRINTED_BYTES_MAX: usize = 16 * MIB;

pub struct Profile {
    pub config: CliProfile,
    pub agent: Option<&'static dyn Agent>,
    pub site: NodeContext,
    /// The whole environment of its children.
    pub env: BTreeMap<String, String>,
}

impl Profile {
    pub fn new(config: CliProfile, site: NodeContext) -> Self {
        Self { agent: agent_of(&config), env: environment(&site.host, &config), config, site }
    }

    /// The profile's command on pipes, with `args` in place of the profile's own.
    pub fn command(&self, args: Vec<String>, cwd: &Path) -> Command {
        let mut env = self.env.clone();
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

    /// Sets those of the variables on which the profile's `env` is silent.
    pub fn suggest<'a>(&self, command: &mut Command, env: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let unsaid = env.into_iter().filter(|(key, _)| !self.config.env.contains_key(*key));
        command.env.extend(unsaid.map(|(key, value)| (key.to_owned(), value.to_owned())));
    }

    /// What its CLI's dates and times are counted from.
    pub fn calendar(&self) -> Calendar {
        let clock = &self.site.host.clock;
        Calendar {
            now: clock.wall(),
            zone: self.config.env.get("TZ").cloned().unwrap_or_else(|| clock.zone()),
        }
    }

    /// Where the command is. A relative path starts at the workspace, whatever a run's folder is.
    pub fn locate(&self) -> Result<PathBuf, Failure> {
        let (program, path) = (&self.config.command, self.env.get("PATH"));
        self.site.host.spawner.find(program, path.map(String::as_str), &self.site.workspace).ok_or_else(|| {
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
        Some(login.key(|folder| self.site.host.files.resolve(&folder).unwrap_or(folder)))
    }

    /// Starts what [`Profile::command`] made.
    pub async fn spawn(&self, mut command: Command) -> Result<Process, Failure> {
        let found = self.locate().map_err(before_prompt)?;
        if command.program.contains('/') {
            command.program = found.to_string_lossy().into_owned();
        }
        let program = &self.config.command;
        let bytes: usize = command.args.iter().map(String::len).sum();
        self.site.host.spawner.spawn(command).await.map_err(|error| match error.kind() {
            io::ErrorKind::ArgumentListTooLong => Failure::new(
                ErrorKind::Invalid,
                format!(
                    "`{program}` would get {bytes} bytes of arguments, which is past the system's argument \
                     limit (128 KiB each on Linux); shorten the prompt, or use a profile with an agent"
                ),
            ),
            kind => {
                let failure = Failure::new(ErrorKind::Crashed, format!("cannot start `{program}`: {error}"));
                let may_have_run = kind == io::ErrorKind::UnexpectedEof;
                if may_have_run { failure } else { before_prompt(failure) }
            }
        })
    }

    /// What the command prints when it is given `args` alone, provided that it succeeds.
    pub async fn printed(&self, args: Vec<String>) -> Result<String, Failure> {
        let shown = format!("`{} {}`", self.config.command, args.join(" "));
        let folder = self.scratch()?;
        let Process { stdin, stdout, stderr, mut control } =
            self.spawn(self.command(args, folder.path())).await?;
        drop(stdin);
        let mut stderr = StderrTail::follow(stderr);
        let mut bytes = Vec::new();
        let exit = tokio::time::timeout(PRINT_TIME_MAX, async {
            stdout.take(PRINTED_BYTES_MAX as u64).read_to_end(&mut bytes).await?;
            io::Result::Ok(control.exit().await)
        })
        .await;
        control.end().await;
        let what = match exit {
            Ok(Ok(exit)) if exit.success() => return Ok(String::from_utf8_lossy(&bytes).into_owned()),
            Ok(Ok(exit)) => exit.to_string(),
            Ok(Err(error)) => format!("could not be read ({error})"),
            Err(_) => format!("did not end within {} s", PRINT_TIME_MAX.as_secs()),
        };
        Err(stderr.explain(format!("{shown} {what}")).await)
    }

    /// A new, empty folder, with links resolved.
    pub fn scratch(&self) -> Result<Scratch, Failure> {
        let host = self.site.host.clone();
        let path = self.make_folder(&self.site.scratch_dir.join(host.random.token()))?;
        Ok(Scratch { host, path })
    }

    /// Makes the folder if it is missing, and gives its path with links resolved.
    pub fn make_folder(&self, path: &Path) -> Result<PathBuf, Failure> {
        let files = &self.site.host.files;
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

/// The node's environment without iop's own variables and every agent's nesting markers, and then
/// the profile's `env`.
pub fn environment(host: &Host, config: &CliProfile) -> BTreeMap<String, String> {
    let is_marker =
        |key: &str| agent::AGENTS.iter().any(|agent| agent.about().nesting_markers.contains(&key));
    let mut env = host.spawner.environment();
    env.retain(|key, _| !key.starts_with("IOP_") && !is_marker(key));
    overlay(&mut env, config.env.clone());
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

/// A folder that is removed when this is dropped.
pub struct Scratch {
    host: Host,
    path: PathBuf,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = self.host.files.remove_folder(&self.path) {
            tracing::debug!("{} stays until the node's next start: {error}", self.path.display());
        }
    }
}
