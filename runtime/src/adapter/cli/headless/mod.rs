//! Runs over an agent's two-way protocol: ordinary runs, chat turns and conversations.

mod conversations;
mod edits;
mod launcher;
mod process;
mod spare;
mod turn;

pub use conversations::{ConversationTable, Conversations};

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use self::launcher::Launcher;
use self::process::{AgentProcess, Phase};
use self::spare::Spare;
use self::turn::Turn;
use super::profile::{Profile, before_prompt, unwritable};
use super::{Driver, Mode};
use crate::adapter::{Job, Sink};
use crate::agent::{Agent, Spec, cannot_resume};
use crate::domain::{Failure, Outcome};
use crate::host::Files;

/// In a conversation's folder: it has a history, and its agent gave no id to resume that by.
const UNRESUMABLE: &str = "unresumable";

pub struct Headless {
    launcher: Arc<Launcher>,
    spare: Option<Spare>,
    conversations: Arc<Conversations>,
}

impl Headless {
    pub fn new(profile: Arc<Profile>, agent: &'static dyn Agent, conversations: Arc<Conversations>) -> Self {
        let keeps_spare = profile.config.persistent && Mode::of(&profile.config) == Mode::Headless;
        let launcher = Arc::new(Launcher::new(profile, agent));
        Self { spare: keeps_spare.then(|| Spare::new(launcher.clone())), launcher, conversations }
    }

    fn files(&self) -> &dyn Files {
        self.launcher.profile.site.host.files.as_ref()
    }

    /// The spare if it will do, or else a new process.
    async fn process(&self, spec: Spec, folder: Option<&Path>, job: &Job) -> Result<AgentProcess, Failure> {
        let obtain = async {
            if let (Some(spare), None) = (&self.spare, &job.resume)
                && let Some(process) = spare.take(&spec).await
            {
                return Ok(process);
            }
            self.launcher.launch(spec, folder, job.resume.clone()).await.map_err(before_prompt)
        };
        job.stop.run_until_cancelled(obtain).await.unwrap_or_else(|| Err(Failure::cancelled()))
    }

    async fn run_alone(&self, spec: Spec, mut job: Job, sink: &mut Sink) -> Outcome {
        let mut process = self.process(spec, None, &job).await?;
        let outcome = Turn::new(&mut process, &mut job, sink, self.files()).play().await;
        if job.stop.is_cancelled() {
            // Whoever sees the run's end may rely on its CLI doing nothing more.
            process.retire().await;
        } else {
            self.launcher.tasks.spawn(process.retire());
        }
        outcome
    }

    async fn run_in(&self, conversation: &str, spec: Spec, mut job: Job, sink: &mut Sink) -> Outcome {
        let lease = job.stop.run_until_cancelled(self.conversations.lease(&job.profile, conversation)).await;
        let mut lease = lease.flatten().ok_or_else(Failure::cancelled)?;
        if let Some(unsuited) = lease.process.take_if(|process| process.spec != spec) {
            unsuited.retire().await;
        }
        let folder = self.folder_of(conversation);
        let marker = folder.join(UNRESUMABLE);
        let process = match &mut lease.process {
            Some(process) => process,
            None if job.resume.is_none() && self.files().read(&marker).is_ok() => {
                return Err(cannot_resume("its process has ended, and the agent gave no id to resume it by"));
            }
            none => none.insert(self.process(spec, Some(&folder), &job).await?),
        };
        let outcome = Turn::new(process, &mut job, sink, self.files()).play().await;
        if outcome.is_ok() && process.session.is_none() {
            self.files().write(&marker, "").map_err(|error| unwritable(&marker, &error))?;
        }
        if let Some(deaf) = lease.process.take_if(|process| process.phase() == Phase::InTurn) {
            deaf.retire().await;
        }
        outcome
    }

    /// Named by a digest, since a conversation's name is any text.
    fn folder_of(&self, conversation: &str) -> PathBuf {
        let profile = &self.launcher.profile;
        let name = format!("{}\0{conversation}", profile.config.name);
        let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
        profile.site.state_dir.join("conversations").join(hex::encode(&digest.as_ref()[..16]))
    }
}

#[async_trait]
impl Driver for Headless {
    async fn start(&self) -> Result<(), String> {
        match &self.spare {
            Some(spare) => spare.start().await.map_err(|failure| failure.message),
            None => Ok(()),
        }
    }

    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        let request = job.request.clone();
        let spec = self.launcher.spec(&request, &job.cwd);
        match &request.conversation {
            Some(conversation) => self.run_in(conversation, spec, job, sink).await,
            None => self.run_alone(spec, job, sink).await,
        }
    }

    async fn stop(&self) {
        if let Some(spare) = &self.spare {
            spare.stop();
        }
        self.conversations.stop();
        self.launcher.tasks.close();
        self.launcher.tasks.wait().await;
    }
}
