//! Processes that are started ahead of need: one for a `persistent` profile's runs, and one for each
//! of its latest stateless calls. Each serves once, so none can know of another's run.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::timeout;

use super::conversations::Conversations;
use super::launcher::Launcher;
use super::process::AgentProcess;
use crate::adapter::cli::parked::Parked;
use crate::agent::Spec;
use crate::domain::{ErrorKind, Failure, Request};

/// The node's start waits no longer for a slow CLI, which goes on starting.
const READY_WAIT: Duration = Duration::from_secs(30);
/// For one profile. Callers whose system prompts never repeat would otherwise fill the node.
const SPARES_FOR_CALLS_MAX: usize = 3;

pub struct Spares {
    launcher: Arc<Launcher>,
    conversations: Conversations,
    /// A `persistent` profile's: that of a conversation in the workspace, which suits a run that names none as well.
    standing: Option<Spec>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    standing: Option<Parked<AgentProcess>>,
    /// Oldest first, each with what it was started with.
    for_calls: Vec<(Spec, Parked<AgentProcess>)>,
}

impl Spares {
    pub fn new(launcher: Arc<Launcher>, conversations: Conversations, is_persistent: bool) -> Self {
        let spec = launcher.spec(&Request::default(), &launcher.profile.node.workspace);
        let standing = is_persistent.then_some(Spec { conversation: true, ..spec });
        Self { launcher, conversations, standing, waiting: Mutex::default() }
    }

    /// Fails if the CLI cannot run. What it merely reports, such as a missing login, is left to the runs.
    pub async fn start(&self) -> Result<(), Failure> {
        let (profile, Some(spec)) = (&self.launcher.profile, &self.standing) else { return Ok(()) };
        let started = async {
            let mut process = self.launcher.launch(spec.clone(), None, None).await?;
            timeout(READY_WAIT, process.ready()).await.unwrap_or(Ok(()))?;
            // A protocol with no handshake is ready before its process has shown that it runs.
            match timeout(profile.config.startup_idle_timeout, process.skip_until_spent()).await {
                Ok(failure) => Err(failure),
                Err(_) => Ok(process),
            }
        };
        match started.await {
            Ok(process) => self.lock().standing = Some(Parked::new(profile, process)),
            Err(failure) if failure.kind == ErrorKind::Crashed => return Err(failure),
            Err(failure) => {
                tracing::warn!("profile `{}` has no process started ahead: {failure}", profile.config.name)
            }
        }
        Ok(())
    }

    /// A spare that suits `spec` and lives. The standing one is replaced at once. One that dies is not
    /// replaced before the next run, so that a broken CLI is not started in a loop.
    pub async fn take(&self, spec: &Spec) -> Option<AgentProcess> {
        let standing = Spec { conversation: true, ..spec.clone() };
        let parked = if self.standing.as_ref() == Some(&standing) {
            self.lock().standing.replace(self.launch(standing, std::future::pending()))?
        } else {
            let (ahead, for_calls) = (self.launcher.ahead_of(spec), &mut self.lock().for_calls);
            for_calls.retain(|(_, parked)| !parked.is_gone());
            for_calls.remove(for_calls.iter().position(|(started_with, _)| *started_with == ahead)?).1
        };
        let mut process = parked.take().await?;
        process.assign(spec);
        Some(process)
    }

    /// Starts a process for the next call like this one, if the node has room for it.
    pub fn expect_another(&self, spec: &Spec) {
        let Some(expiry) = self.conversations.spare_expiry() else { return };
        let (ahead, for_calls) = (self.launcher.ahead_of(spec), &mut self.lock().for_calls);
        for_calls.push((ahead.clone(), self.launch(ahead, expiry)));
        for_calls.drain(..for_calls.len().saturating_sub(SPARES_FOR_CALLS_MAX));
    }

    /// After a failure. They were started with the same login and settings, which may be mended next.
    pub fn drop_those_for_calls(&self) {
        self.lock().for_calls.clear();
    }

    fn launch(&self, spec: Spec, expiry: impl Future<Output = ()> + Send + 'static) -> Parked<AgentProcess> {
        let launcher = self.launcher.clone();
        let start = async move { launcher.launch(spec, None, None).await.ok() };
        Parked::starting(&self.launcher.profile, start, expiry)
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
