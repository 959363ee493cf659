//! The process that a `persistent` profile keeps started ahead of need.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::launcher::Launcher;
use super::process::AgentProcess;
use crate::agent::Spec;
use crate::domain::{ErrorKind, Failure, Request};

/// The node's start waits no longer for a slow CLI, which goes on starting.
const READY_WAIT: Duration = Duration::from_secs(30);

pub struct Spare {
    launcher: Arc<Launcher>,
    /// That of a conversation in the workspace, which suits a run that names none as well.
    spec: Spec,
    waiting: Mutex<Option<Waiting>>,
}

struct Waiting {
    /// Dropping it asks `process` to return.
    wanted: oneshot::Sender<()>,
    process: JoinHandle<Option<AgentProcess>>,
}

impl Spare {
    pub fn new(launcher: Arc<Launcher>) -> Self {
        let spec = launcher.spec(&Request::default(), &launcher.profile.site.workspace);
        Self { launcher, spec: Spec { conversation: true, ..spec }, waiting: Mutex::default() }
    }

    /// Fails if the CLI cannot run. What it merely reports, such as a missing login, is left to the runs.
    pub async fn start(&self) -> Result<(), Failure> {
        let config = &self.launcher.profile.config;
        let started = async {
            let mut process = self.launcher.launch(self.spec.clone(), None, None).await?;
            timeout(READY_WAIT, process.ready()).await.unwrap_or(Ok(()))?;
            // A protocol with no handshake is ready before its process has shown that it runs.
            match timeout(config.startup_idle_timeout, process.idle()).await {
                Ok(failure) => Err(failure),
                Err(_) => Ok(process),
            }
        };
        match started.await {
            Ok(process) => drop(self.replace(Some(self.keep(Some(process))))),
            Err(failure) if failure.kind == ErrorKind::Crashed => return Err(failure),
            Err(failure) => {
                tracing::warn!("profile `{}` has no process started ahead: {failure}", config.name)
            }
        }
        Ok(())
    }

    /// The spare, if it suits `spec` and lives. Another is started in its place.
    pub async fn take(&self, spec: &Spec) -> Option<AgentProcess> {
        if self.spec != (Spec { conversation: true, ..spec.clone() }) {
            return None;
        }
        let Waiting { wanted, process } = self.replace(Some(self.keep(None)))?;
        drop(wanted);
        process.await.ok()?
    }

    pub fn stop(&self) {
        self.replace(None);
    }

    fn replace(&self, next: Option<Waiting>) -> Option<Waiting> {
        std::mem::replace(&mut self.waiting.lock().unwrap_or_else(PoisonError::into_inner), next)
    }

    /// One that dies is not replaced before the next run, so that a broken CLI is not started in a loop.
    fn keep(&self, started: Option<AgentProcess>) -> Waiting {
        let (launcher, spec) = (self.launcher.clone(), self.spec.clone());
        let (wanted, is_wanted) = oneshot::channel();
        let process = self.launcher.tasks.spawn(async move {
            let mut process = match started {
                Some(process) => process,
                None => launcher.launch(spec, None, None).await.ok()?,
            };
            tokio::select! {
                biased;
                _ = is_wanted => process.is_still_free().then_some(process),
                _ = process.idle() => None,
            }
        });
        Waiting { wanted, process }
    }
}
