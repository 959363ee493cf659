//! The adapters of one setup, and what they are asked to do.

use std::io;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::NodeError;
use crate::adapter::{ConversationTable, Decision, Job, NodeContext, Registry, Sink};
use crate::config::NodeSetup;
use crate::domain::usage::Reading;
use crate::domain::{ErrorKind, Failure, Outcome, Target};
use crate::host::Host;
use crate::limits::{PROBE_TIME_MAX, STOP_GRACE};
use crate::wire::Dispatch;

pub struct Workshop {
    pub setup: NodeSetup,
    /// Its runs and probes.
    pub tasks: TaskTracker,
    site: NodeContext,
    registry: Registry,
}

pub fn scratch_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("scratch")
}

impl Workshop {
    /// Opens the workspace, and only then starts the adapters.
    pub async fn start(
        host: Host,
        data_dir: PathBuf,
        conversations: ConversationTable,
        setup: NodeSetup,
    ) -> Result<Self, NodeError> {
        let open = |path: &Path| {
            if host.files.resolve(path).is_ok() && !host.files.is_folder(path) {
                return Err(io::Error::other("it is not a folder"));
            }
            host.files.create_folder(path).and_then(|()| host.files.resolve(path))
        };
        let own = |path: PathBuf| open(&path).map_err(|cause| NodeError::DataFolder { path, cause });
        let path = data_dir.join(&setup.workspace_root);
        let workspace = open(&path).map_err(|cause| NodeError::Workspace { path, cause })?;
        let (state_dir, scratch_dir) = (own(data_dir.join("state"))?, own(scratch_dir(&data_dir))?);
        let site = NodeContext { host, workspace, state_dir, scratch_dir, conversations };
        let registry = Registry::start(&site, &setup).await?;
        Ok(Self { setup, tasks: TaskTracker::new(), site, registry })
    }

    pub fn targets(&self) -> Vec<Target> {
        self.registry.targets()
    }

    /// Lets its runs end, then stops the adapters.
    pub async fn close(&self) {
        self.tasks.close();
        self.tasks.wait().await;
        self.registry.stop().await;
    }

    /// Always sends an ending, even if the adapter panics or does not stop when told.
    pub async fn run(
        &self,
        dispatch: Dispatch,
        stop: CancellationToken,
        decisions: mpsc::UnboundedReceiver<Decision>,
        mut sink: Sink,
    ) {
        let request = dispatch.request.clone();
        let turn = AssertUnwindSafe(self.turn(dispatch, stop.clone(), decisions, &mut sink)).catch_unwind();
        let overdue = stop.cancelled().then(|()| sleep(STOP_GRACE));
        let outcome = tokio::select! {
            biased;
            outcome = turn => outcome.unwrap_or_else(|_| {
                Err(Failure::new(ErrorKind::Crashed, "iop's adapter panicked; please report the node's log"))
            }),
            () = overdue => Err(Failure::cancelled()),
        };
        sink.end(&request, outcome).await;
    }

    pub async fn probe(&self, target: &str) -> Result<Reading, String> {
        let (adapter, _, profile) =
            self.registry.find(target).ok_or_else(|| format!("the node has no {target}"))?;
        let late = |_| format!("{target} did not tell its quota within {} s", PROBE_TIME_MAX.as_secs());
        timeout(PROBE_TIME_MAX, adapter.usage(profile)).await.map_err(late)?
    }

    async fn turn(
        &self,
        Dispatch { request, resume, .. }: Dispatch,
        stop: CancellationToken,
        decisions: mpsc::UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> Outcome {
        let (adapter, target, profile) = self.registry.find(&request.target).ok_or_else(|| {
            Failure::new(ErrorKind::Unavailable, format!("the node no longer offers {}", request.target))
        })?;
        target.accepts(&request)?;
        // A chat turn works in an empty folder, wherever it was typed.
        let cwd = self.folder(request.cwd.as_deref().filter(|_| request.agentic))?;
        adapter.run(Job { profile: profile.to_owned(), request, cwd, resume, stop, decisions }, sink).await
    }

    fn folder(&self, cwd: Option<&str>) -> Result<PathBuf, Failure> {
        let NodeContext { host, workspace, .. } = &self.site;
        let Some(cwd) = cwd else { return Ok(workspace.clone()) };
        let why = match host.files.resolve(&workspace.join(cwd)) {
            Ok(path) if !path.starts_with(workspace) => "is outside the workspace".to_owned(),
            Ok(path) if !host.files.is_folder(&path) => "is not a folder".to_owned(),
            Ok(path) => return Ok(path),
            Err(error) => format!("cannot be opened on the node ({error})"),
        };
        let message = format!("the `cwd` {cwd} {why}; name a folder inside {}", workspace.display());
        Err(Failure::new(ErrorKind::Invalid, message))
    }
}
