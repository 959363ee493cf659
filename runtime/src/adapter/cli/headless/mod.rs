//! Runs over an agent's two-way protocol: ordinary runs, chat turns and conversations.

mod conversations;
mod edits;
mod folders;
mod launcher;
mod process;
mod spares;
mod turn;

pub use conversations::{ConversationTable, Conversations};
pub use folders::prune_folders;

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::timeout;

use self::folders::ConversationFolder;
use self::launcher::Launcher;
use self::process::{AgentProcess, Phase};
use self::spares::Spares;
use self::turn::HeadlessTurn;
use super::driver::{Driver, Mode};
use super::parked::Parkable;
use super::profile::{Profile, before_prompt};
use crate::adapter::{Job, Sink};
use crate::agent::{Agent, Spec, cannot_resume};
use crate::domain::{ErrorKind, Failure, Outcome};
use crate::host::Files;

/// The process for the next call starts when a call ends, or this long into it: by then the CLI only
/// waits for its model, and the two do not compete for the machine.
const SUCCESSOR_DELAY: Duration = Duration::from_millis(500);

pub struct Headless {
    launcher: Arc<Launcher>,
    spares: Spares,
    /// Its latest stateless call was answered.
    serves_calls: AtomicBool,
    conversations: Conversations,
}

impl Headless {
    pub fn new(profile: Arc<Profile>, agent: &'static dyn Agent, conversations: Conversations) -> Self {
        let keeps_spare = profile.config.persistent && Mode::of(&profile.config) == Mode::Headless;
        let launcher = Arc::new(Launcher::new(profile, agent));
        let spares = Spares::new(launcher.clone(), conversations.clone(), keeps_spare);
        Self { launcher, spares, serves_calls: AtomicBool::new(false), conversations }
    }

    fn files(&self) -> &dyn Files {
        self.launcher.profile.node.host.files.as_ref()
    }

    /// A spare if it will do, or else a new process.
    async fn process(&self, spec: Spec, folder: Option<&Path>, job: &Job) -> Result<AgentProcess, Failure> {
        let obtain = async {
            if job.resume.is_none()
                && let Some(process) = self.spares.take(&spec).await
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

    /// A folder that is made for one run is never asked for again.
    fn is_stateless_call(&self, spec: &Spec) -> bool {
        !spec.builtin_tools || !spec.functions.is_empty() && spec.cwd == self.launcher.profile.node.workspace
    }

    async fn run_call(&self, spec: Spec, job: Job, sink: &mut Sink) -> Outcome {
        let mut has_successor = false;
        let outcome = {
            let mut run = pin!(self.run_alone(spec.clone(), job, sink));
            match timeout(SUCCESSOR_DELAY, &mut run).await {
                Ok(outcome) => outcome,
                Err(_) => {
                    has_successor = self.serves_calls.load(Relaxed);
                    if has_successor {
                        self.spares.expect_another(&spec);
                    }
                    run.await
                }
            }
        };
        let is_served =
            outcome.as_ref().err().is_none_or(|it| it.kind == ErrorKind::Cancelled && sink.has_shown_work());
        self.serves_calls.store(is_served, Relaxed);
        match (is_served, has_successor) {
            (true, true) => {}
            (true, false) => self.spares.expect_another(&spec),
            (false, _) => self.spares.drop_those_for_calls(),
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
        self.spares.start().await
    }

    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        let request = job.request.clone();
        let spec = self.launcher.spec(&request, &job.cwd);
        match &request.conversation {
            Some(conversation) => self.run_in(conversation, spec, job, sink).await,
            None if self.is_stateless_call(&spec) => self.run_call(spec, job, sink).await,
            None => self.run_alone(spec, job, sink).await,
        }
    }
}
