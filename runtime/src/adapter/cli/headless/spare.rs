//! The process that a `persistent` profile keeps started ahead of need.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::timeout;

use super::launcher::Launcher;
use super::process::AgentProcess;
use crate::adapter::cli::parked::Parked;
use crate::agent::Spec;
use crate::domain::{ErrorKind, Failure, Request};

/// The node's start waits no longer for a slow CLI, which goes on starting.
const READY_WAIT: Duration = Duration::from_secs(30);

pub struct Spare {
    launcher: Arc<Launcher>,
    /// That of a conversation in the workspace, which suits a run that names none as well.
    spec: Spec,
    parked: Mutex<Option<Parked<AgentProcess>>>,
}

impl Spare {
    pub fn new(launcher: Arc<Launcher>) -> Self {
        let spec = launcher.spec(&Request::default(), &launcher.profile.node.workspace);
        Self { launcher, spec: Spec { conversation: true, ..spec }, parked: Mutex::default() }
    }

    /// Fails if the CLI cannot run. What it merely reports, such as a missing login, is left to the runs.
    pub async fn start(&self) -> Result<(), Failure> {
        let profile = &self.launcher.profile;
        let started = async {
            let mut process = self.launcher.launch(self.spec.clone(), None, None).await?;
            timeout(READY_WAIT, process.ready()).await.unwrap_or(Ok(()))?;
            // A protocol with no handshake is ready before its process has shown that it runs.
            match timeout(profile.config.startup_idle_timeout, process.skip_until_spent()).await {
                Ok(failure) => Err(failure),
                Err(_) => Ok(process),
            }
        };
        match started.await {
            Ok(process) => {
                self.replace(Parked::new(profile, process));
            }
            Err(failure) if failure.kind == ErrorKind::Crashed => return Err(failure),
            Err(failure) => {
                tracing::warn!("profile `{}` has no process started ahead: {failure}", profile.config.name)
            }
        }
        Ok(())
    }

    /// The spare, if it suits `spec` and lives. Another is started in its place. One that dies is
    /// not replaced before the next run, so that a broken CLI is not started in a loop.
    pub async fn take(&self, spec: &Spec) -> Option<AgentProcess> {
        if self.spec != (Spec { conversation: true, ..spec.clone() }) {
            return None;
        }
        let (launcher, spec) = (self.launcher.clone(), self.spec.clone());
        let start = async move { launcher.launch(spec, None, None).await.ok() };
        self.replace(Parked::starting(&self.launcher.profile, start))?.take().await
    }

    fn replace(&self, next: Parked<AgentProcess>) -> Option<Parked<AgentProcess>> {
        self.parked.lock().unwrap_or_else(PoisonError::into_inner).replace(next)
    }
}
