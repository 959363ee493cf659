//! The one process of a persistent profile. Runs take turns on it, and between them it is drained.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use tokio::sync::{Mutex, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Driver;
use super::profile::{Profile, before_prompt};
use crate::adapter::{Job, Sink};
use crate::domain::{ErrorKind, Failure, Outcome};

/// One life of the process.
#[async_trait]
pub trait Session: Send + Sized + 'static {
    async fn spawn(profile: Arc<Profile>) -> Result<Self, Failure>;

    /// Returns once it can take a prompt. Safe to cancel.
    async fn get_ready(&mut self) -> Result<(), Failure>;

    /// Returns soon after `job.stop` fires.
    async fn turn(&mut self, job: &mut Job, sink: &mut Sink) -> Outcome;

    /// False from the start of a turn, until nothing more of that turn can come.
    fn is_idle(&self) -> bool;

    /// Drops its output, and returns when it has ended. Safe to cancel.
    async fn drain(&mut self);

    /// False once it has shown a sign of its end.
    fn is_sound(&self) -> bool;

    async fn end(self);

    /// False for a prompt that it would not take as plain text.
    fn takes(_profile: &Profile, _prompt: &str) -> bool {
        true
    }
}

pub struct Resident<S> {
    profile: Arc<Profile>,
    /// Held for the length of a run. Empty where the next run needs a new process.
    parked: Mutex<Option<Parked<S>>>,
}

impl<S: Session> Resident<S> {
    pub fn new(profile: Arc<Profile>) -> Self {
        Self { profile, parked: Mutex::new(None) }
    }
}

#[async_trait]
impl<S: Session> Driver for Resident<S> {
    async fn start(&self) -> Result<(), String> {
        let mut parked = self.parked.lock().await;
        let mut session = S::spawn(self.profile.clone()).await.map_err(|failure| failure.message)?;
        if let Err(failure) = session.get_ready().await {
            session.end().await;
            return Err(failure.message);
        }
        *parked = Some(Parked::new(session));
        Ok(())
    }

    /// Another folder is this driver's to refuse, whatever the prompt.
    fn takes(&self, job: &Job) -> bool {
        job.cwd != self.profile.site.workspace || S::takes(&self.profile, &job.request.prompt)
    }

    async fn run(&self, mut job: Job, sink: &mut Sink) -> Outcome {
        let workspace = &self.profile.site.workspace;
        if job.request.agentic && job.cwd != *workspace {
            let message = format!(
                "{} is one process that works in {} and no other `cwd`; ask from there, or use a profile without `persistent`",
                job.request.target,
                workspace.display()
            );
            return Err(Failure::new(ErrorKind::Unsupported, message));
        }
        let stop = job.stop.clone();
        let mut parked = stop.run_until_cancelled(self.parked.lock()).await.ok_or_else(Failure::cancelled)?;
        let mut session = match Parked::take(&mut parked).await {
            Some(session) => session,
            None => S::spawn(self.profile.clone()).await.map_err(before_prompt)?,
        };
        let ready = stop.run_until_cancelled(session.get_ready()).await;
        let (outcome, keep) = match ready.filter(|_| !stop.is_cancelled()) {
            Some(Ok(())) => (session.turn(&mut job, sink).await, session.is_idle()),
            Some(Err(failure)) => (Err(before_prompt(failure)), false),
            None => (Err(Failure::cancelled()), false),
        };
        if keep {
            *parked = Some(Parked::new(session));
        } else {
            session.end().await;
        }
        outcome
    }

    async fn stop(&self) {
        let mut parked = self.parked.lock().await;
        if let Some(session) = Parked::take(&mut parked).await {
            session.end().await;
        }
    }
}

/// A session that a task of its own drains.
struct Parked<S> {
    /// Dropped to get the session back.
    hold: oneshot::Sender<()>,
    draining: AbortOnDropHandle<Option<S>>,
}

impl<S: Session> Parked<S> {
    fn new(mut session: S) -> Self {
        let (hold, released) = oneshot::channel();
        let draining = tokio::spawn(async move {
            // The release comes first, or a flood would put it off for ever.
            let is_released = tokio::select! {
                biased;
                _ = released => true,
                () = session.drain() => false,
            };
            if is_released && session.drain().now_or_never().is_none() && session.is_sound() {
                return Some(session);
            }
            session.end().await;
            None
        });
        Self { hold, draining: AbortOnDropHandle::new(draining) }
    }

    /// `None` too where the process has died meanwhile.
    async fn take(slot: &mut Option<Self>) -> Option<S> {
        let Self { hold, draining } = slot.take()?;
        drop(hold);
        draining.await.ok().flatten()
    }
}
