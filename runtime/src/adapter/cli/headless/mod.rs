//! Runs over an agent's two-way protocol: ordinary runs, chat turns and conversations.

mod conversations;
mod edits;
mod folders;
mod launcher;
mod process;
mod spare;
mod turn;

pub use conversations::{ConversationTable, Conversations};
pub use folders::prune_folders;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;

use self::folders::ConversationFolder;
use self::launcher::Launcher;
use self::process::{AgentProcess, Phase};
use self::spare::Spare;
use self::turn::HeadlessTurn;
use super::driver::{Driver, Mode};
use super::parked::Parkable;
use super::profile::{Profile, before_prompt};
use crate::adapter::{Job, Sink};
use crate::agent::{Agent, Spec, cannot_resume};
use crate::domain::{Failure, Outcome};
use crate::host::Files;

pub struct Headless {
    launcher: Arc<Launcher>,
    spare: Option<Spare>,
    conversations: Conversations,
}

impl Headless {
    pub fn new(profile: Arc<Profile>, agent: &'static dyn Agent, conversations: Conversations) -> Self {
        let keeps_spare = profile.config.persistent && Mode::of(&profile.config) == Mode::Headless;
        let launcher = Arc::new(Launcher::new(profile, agent));
        Self { spare: keeps_spare.then(|| Spare::new(launcher.clone())), launcher, conversations }
    }

    fn files(&self) -> &dyn Files {
        self.launcher.profile.node.host.files.as_ref()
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
        let outcome = HeadlessTurn::new(&mut process, &mut job, sink, self.files()).play().await;
        if job.stop.is_cancelled() {
            // Whoever sees the run's end may rely on its CLI doing nothing more.
            process.retire().await;
        } else {
            self.launcher.profile.tasks.spawn(process.retire());
        }
        outcome
    }

    async fn run_in(&self, conversation: &str, spec: Spec, mut job: Job, sink: &mut Sink) -> Outcome {
        let profile = &self.launcher.profile;
        let folder = ConversationFolder::of(&profile.node, &job.profile, conversation);
        let lease = job.stop.run_until_cancelled(self.conversations.lease(profile, folder.path())).await;
        let mut lease = lease.ok_or_else(Failure::cancelled)?;
        lease.unpark(|process| process.spec == spec && process.continues(job.resume.as_deref())).await;
        let process = match &mut lease.process {
            Some(process) => process,
            None if job.resume.is_none() && folder.is_unresumable() => {
                return Err(cannot_resume("its process has ended, and the agent gave no id to resume it by"));
            }
            none => none.insert(self.process(spec, Some(folder.path()), &job).await?),
        };
        // Both before and after, since the node may die in a turn, and a turn may take days.
        folder.mark_used(&mut process.folder_marked);
        let outcome = HeadlessTurn::new(process, &mut job, sink, self.files()).play().await;
        folder.mark_used(&mut process.folder_marked);
        if outcome.is_ok() && process.session.is_none() {
            folder.mark_unresumable()?;
        }
        // Another task may get the checkout, so a task's process is not kept.
        let is_task = job.request.work.is_some();
        if let Some(process) = lease.process.take_if(|process| is_task || process.phase() == Phase::InTurn) {
            process.retire().await;
        }
        outcome
    }
}

#[async_trait]
impl Driver for Headless {
    async fn start(&self) -> Result<(), Failure> {
        match &self.spare {
            Some(spare) => spare.start().await,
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
}
