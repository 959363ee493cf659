//! The one process of a persistent profile. Runs take turns on it, and between them it is parked.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::driver::Driver;
use super::parked::{Parkable, Parked};
use super::profile::{Profile, before_prompt};
use crate::adapter::{Job, Sink};
use crate::domain::{ErrorKind, Failure, Outcome};

/// A process that all the runs of its profile share.
#[async_trait]
pub trait SharedProcess: Parkable {
    async fn spawn(profile: Arc<Profile>) -> Result<Self, Failure>;

    /// Returns once it can take a prompt. Safe to cancel.
    async fn get_ready(&mut self) -> Result<(), Failure>;

    /// Returns soon after `job.stop` fires. If more of the turn could still come, the process is not
    /// [usable](Parkable::is_usable) afterwards.
    async fn turn(&mut self, job: &mut Job, sink: &mut Sink) -> Outcome;

    /// False for a prompt that it would not take as plain text.
    fn takes(_profile: &Profile, _prompt: &str) -> bool {
        true
    }
}

pub struct Persistent<P> {
    profile: Arc<Profile>,
    /// Held for the length of a run. Empty where the next run needs a new process.
    parked: Mutex<Option<Parked<P>>>,
}

impl<P: SharedProcess> Persistent<P> {
    pub fn new(profile: Arc<Profile>) -> Self {
        Self { profile, parked: Mutex::new(None) }
    }

    /// The parked process or else a new one, once it can take a prompt.
    async fn ready_process(&self, parked: Option<Parked<P>>, job: &Job) -> Result<P, Failure> {
        let taken = match parked {
            Some(parked) => parked.take().await,
            None => None,
        };
        let mut process = match taken {
            Some(process) => process,
            None => P::spawn(self.profile.clone()).await?,
        };
        let failure = match job.stop.run_until_cancelled(process.get_ready()).await {
            Some(Ok(())) if !job.stop.is_cancelled() => return Ok(process),
            Some(Err(failure)) => failure,
            _ => Failure::cancelled(),
        };
        process.retire().await;
        Err(failure)
    }
}

#[async_trait]
impl<P: SharedProcess> Driver for Persistent<P> {
    async fn start(&self) -> Result<(), Failure> {
        let mut parked = self.parked.lock().await;
        let mut process = P::spawn(self.profile.clone()).await?;
        process.get_ready().await?;
        *parked = Some(Parked::new(&self.profile, process));
        Ok(())
    }

    /// Another folder is this driver's to refuse, whatever the prompt.
    fn takes(&self, job: &Job) -> bool {
        job.cwd != self.profile.node.workspace || P::takes(&self.profile, &job.request.prompt)
    }

    async fn run(&self, mut job: Job, sink: &mut Sink) -> Outcome {
        let workspace = &self.profile.node.workspace;
        if job.request.agentic && job.cwd != *workspace {
            let message = format!(
                "{} is one process that works in {} and no other `cwd`; ask from there, or use a profile without `persistent`",
                job.request.target,
                workspace.display()
            );
            return Err(Failure::new(ErrorKind::Unsupported, message));
        }
        let mut parked =
            job.stop.run_until_cancelled(self.parked.lock()).await.ok_or_else(Failure::cancelled)?;
        let mut process = self.ready_process(parked.take(), &job).await.map_err(before_prompt)?;
        let outcome = process.turn(&mut job, sink).await;
        if process.is_usable() {
            *parked = Some(Parked::new(&self.profile, process));
        } else {
            // Whoever sees the run's end may rely on its CLI doing nothing more.
            process.retire().await;
        }
        outcome
    }
}
