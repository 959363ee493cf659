//! Starts an agent's headless process: its folders, what it needs to be told, its files, its command.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::process::AgentProcess;
use crate::adapter::cli::allowed_commands::instructions;
use crate::adapter::cli::driver::Mode;
use crate::adapter::cli::profile::{Profile, overlay, unwritable};
use crate::adapter::cli::stream::OutputStream;
use crate::agent::{Agent, Need, Spec};
use crate::domain::{Approvals, ErrorKind, Failure, Request};

/// How long the output of a command is cached. Not for ever, since a CLI is upgraded under a running node.
const PRINTED_CACHE_TIME: Duration = Duration::from_secs(600);

pub struct Launcher {
    pub profile: Arc<Profile>,
    agent: &'static dyn Agent,
    printed: Mutex<BTreeMap<Vec<String>, (Instant, String)>>,
}

impl Launcher {
    pub fn new(profile: Arc<Profile>, agent: &'static dyn Agent) -> Self {
        Self { profile, agent, printed: Mutex::default() }
    }

    /// What `request` asks of a process. [`Launcher::launch`] fills in the rest.
    pub fn spec(&self, request: &Request, cwd: &Path) -> Spec {
        let config = &self.profile.config;
        let builtin_tools = request.agentic && (config.builtin_tools || request.functions.is_empty());
        // In any other mode, `args` were written for another command line.
        let takes_args = builtin_tools && Mode::of(config) == Mode::Headless;
        let approvals = request.approvals.unwrap_or(config.approvals);
        let needs_allow = builtin_tools && approvals != Approvals::Allow;
        let allow = if needs_allow { request.allow.clone() } else { Vec::new() };
        let system = request.system.clone().filter(|system| !system.is_empty());
        let on_commands = (!allow.is_empty()).then(|| instructions(&allow));
        let wish =
            request.sampling.effort_within(self.agent.about().efforts).filter(|_| request.effort.is_none());
        Spec {
            cwd: if builtin_tools { cwd.to_owned() } else { PathBuf::new() },
            args: if takes_args { config.args.clone() } else { Vec::new() },
            model: request.model.clone().or(config.model.clone()),
            effort: request.effort.as_deref().or(wish).map(str::to_owned),
            effort_is_wish: wish.is_some(),
            schema: request.response_schema.clone().filter(|schema| !schema.is_any_object()),
            // A conversation's process is not replaced for one turn's sake.
            images: request.conversation.is_none() && request.images().next().is_some(),
            depth: request.depth,
            system: system.into_iter().chain(on_commands).reduce(|first, second| first + "\n\n" + &second),
            builtin_tools,
            functions: request.functions.clone(),
            approvals,
            allow,
            conversation: request.conversation.is_some(),
            ..Spec::default()
        }
    }

    /// What a process can be started with, before a call like this one has come.
    pub fn ahead_of(&self, spec: &Spec) -> Spec {
        match self.agent.about().starts_ahead && !spec.builtin_tools {
            true => Spec { system: None, schema: None, images: false, ahead: true, ..spec.clone() },
            false => spec.clone(),
        }
    }

    /// `folder` is a conversation's. Without one, the process gets a folder that goes with it.
    pub async fn launch(
        &self,
        asked: Spec,
        folder: Option<&Path>,
        resume: Option<String>,
    ) -> Result<AgentProcess, Failure> {
        let (profile, host) = (&self.profile, &self.profile.node.host);
        let (folder, scratch) = match folder {
            Some(folder) => (folder.to_owned(), None),
            None => profile.scratch().map(|scratch| (scratch.path().to_owned(), Some(scratch)))?,
        };
        let spec = Spec {
            cwd: if asked.builtin_tools {
                asked.cwd.clone()
            } else {
                profile.make_folder(&folder.join("chat"))?
            },
            scratch: profile.make_folder(&folder.join("files"))?,
            env: profile.env.clone(),
            resume,
            secret: host.random.token(),
            ..asked.clone()
        };
        let mut found = Vec::new();
        for need in self.agent.needs(&spec) {
            found.push(self.find(need).await?);
        }
        let launch = self.agent.launch(&spec, &found)?;
        for (original, link) in &launch.links {
            host.files.link(original, link).map_err(|error| unwritable(link, &error))?;
        }
        for (path, text) in &launch.files {
            host.files.write(path, text).map_err(|error| unwritable(path, &error))?;
        }
        let mut command = profile.command_at_depth(launch.args, &spec.cwd, spec.depth);
        overlay(&mut command.env, launch.env);
        let child = profile.spawn(command, scratch).await?;
        let stream = OutputStream::new(child, launch.protocol, self.agent.about().line_bytes_max, false);
        Ok(AgentProcess::open(asked, spec.resume, stream))
    }

    async fn find(&self, need: Need) -> Result<Option<String>, Failure> {
        match need {
            Need::File(path) => match self.profile.node.host.files.read(&path) {
                Ok(text) => Ok(Some(text)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(error) => {
                    Err(Failure::new(ErrorKind::Agent, format!("cannot read {}: {error}", path.display())))
                }
            },
            Need::Resolved(path) => {
                let resolved = self.profile.node.host.files.resolve(&path);
                Ok(resolved.ok().map(|path| path.display().to_string()))
            }
            Need::Printed(args) => {
                // The lock is held throughout, so that runs that start together ask once.
                let mut printed = self.printed.lock().await;
                printed.retain(|_, (at, _)| at.elapsed() < PRINTED_CACHE_TIME);
                if let Some((_, text)) = printed.get(&args) {
                    return Ok(Some(text.clone()));
                }
                let text = self.profile.printed(args.clone()).await?;
                printed.insert(args, (Instant::now(), text.clone()));
                Ok(Some(text))
            }
        }
    }
}
