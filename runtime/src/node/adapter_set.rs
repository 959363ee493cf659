//! The adapters of one setup, and what they are asked to do.

use std::io;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::{info, warn};

use super::error::NodeError;
use super::workspace::Workspace;
use crate::adapter::{
    Adapter, ConversationTable, Decision, Job, NodeContext, ProcessSet, Registry, Sink, prune_folders,
    run_by_the_rules,
};
use crate::config::NodeSetup;
use crate::domain::usage::Reading;
use crate::domain::{Body, ErrorKind, Failure, Outcome, Request, Target, TargetName};
use crate::host::{Files, Host};
use crate::limits::{PROBE_TIME_MAX, STOP_GRACE};
use crate::wire::Dispatch;

const RETRY_DELAY_MIN: Duration = Duration::from_secs(2);
const RETRY_DELAY_MAX: Duration = Duration::from_mins(5);

/// What lasts for a node's whole life, and is shared by the adapters of all its setups.
#[derive(Clone)]
pub struct NodeResources {
    pub host: Host,
    pub data_dir: PathBuf,
    pub conversations: ConversationTable,
    pub processes: ProcessSet,
}

pub struct AdapterSet {
    pub setup: NodeSetup,
    /// Its runs, probes and retries.
    pub tasks: TaskTracker,
    /// Replaced when a broken profile starts after all.
    started: Mutex<Arc<Started>>,
    closing: CancellationToken,
    _pruning: Option<AbortOnDropHandle<()>>,
}

struct Started {
    context: NodeContext,
    registry: Registry,
    /// False if the context's folders could not be made, so that no CLI was started.
    has_folders: bool,
}

/// What a folder or a profile that cannot be used does to a start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnError {
    /// For a node's first start, which its owner is watching and which has no runs to lose.
    Fail,
    /// The targets that it affects get an `error`, and the others work.
    MarkTargets,
}

pub fn scratch_dir(data_dir: &Path) -> PathBuf {
    data_dir.join("scratch")
}

impl AdapterSet {
    /// Makes the node's folders, and only then starts the adapters.
    pub async fn start(
        resources: NodeResources,
        setup: NodeSetup,
        on_error: OnError,
    ) -> Result<Self, NodeError> {
        let NodeResources { host, data_dir, conversations, processes } = resources;
        let mut context = NodeContext {
            host,
            workspace: data_dir.join(&setup.workspace_root),
            state_dir: data_dir.join("state"),
            scratch_dir: scratch_dir(&data_dir),
            conversations,
            processes,
        };
        let opened = open_folders(&mut context);
        let has_folders = opened.is_ok();
        let registry = match opened {
            Ok(()) => Registry::start(&context, &setup).await,
            Err(error) if on_error == OnError::Fail => return Err(error),
            Err(error) => Registry::start_without_clis(&context, &setup, &error.to_string()).await,
        };
        for error in registry.errors() {
            if on_error == OnError::Fail {
                registry.stop().await;
                return Err(error.into());
            }
            warn!("{error}");
        }
        let _pruning = setup
            .keep_runs
            .map(|keep| AbortOnDropHandle::new(tokio::spawn(prune_folders(context.clone(), keep))));
        let started = Mutex::new(Arc::new(Started { context, registry, has_folders }));
        Ok(Self { setup, tasks: TaskTracker::new(), started, closing: CancellationToken::new(), _pruning })
    }

    /// Tries the broken profiles again after growing pauses, since the cause may pass, as an upgrade
    /// of the CLI does. Returns once none is broken, or the set is closed.
    pub async fn keep_retrying(&self, on_recovery: impl Fn()) {
        let mut delay = RETRY_DELAY_MIN;
        while !self.started().registry.broken_clis().is_empty() {
            self.closing.run_until_cancelled(sleep(delay)).await;
            if self.closing.is_cancelled() {
                return;
            }
            if self.tasks.track_future(self.retry()).await {
                info!("a profile that was broken has started");
                on_recovery();
            }
            delay = RETRY_DELAY_MAX.min(delay * 2);
        }
    }

    /// True if a profile has started.
    async fn retry(&self) -> bool {
        let before = self.started();
        let mut context = before.context.clone();
        if !before.has_folders && open_folders(&mut context).is_err() {
            return false;
        }
        let Some(registry) = before.registry.retry(&context, &self.setup).await else { return false };
        *self.started.lock().unwrap_or_else(PoisonError::into_inner) =
            Arc::new(Started { context, registry, has_folders: true });
        true
    }

    fn started(&self) -> Arc<Started> {
        self.started.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn targets(&self) -> Vec<Target> {
        self.started().registry.targets()
    }

    /// Absent where its runs have no one folder.
    pub fn workspace(&self) -> Option<String> {
        (!self.setup.any_folder).then(|| self.started().context.workspace.display().to_string())
    }

    pub fn is_same_folder(&self, first: Option<&str>, second: Option<&str>) -> bool {
        self.started().workspace(&self.setup).is_same_folder(first, second)
    }

    /// Lets its runs end, then stops the adapters.
    pub async fn close(&self) {
        self.closing.cancel();
        self.started().registry.wind_down();
        self.tasks.close();
        self.tasks.wait().await;
        self.started().registry.stop().await;
    }

    /// A run that is no task's, in the workspace.
    pub async fn run(
        &self,
        Dispatch { attempt, request, resume, .. }: Dispatch,
        stop: CancellationToken,
        decisions: mpsc::UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> Outcome {
        self.check(&request)?;
        let started = self.started();
        let workspace = started.workspace(&self.setup);
        let (_, target) = started.find(&request.target).map_err(Failure::not_started)?;
        let folder = workspace.folder_of(&attempt.run, &request, target).map_err(Failure::not_started)?;
        let (profile, cwd) = (TargetName::model_of(&request.target).to_owned(), folder.path.clone());
        let outcome = self.play(Job { profile, request, cwd, resume, stop, decisions }, sink).await;
        if let Some(kept) = workspace.leave(folder) {
            sink.emit(Body::notice(format!(
                "the run named no folder, so its files are in {}",
                kept.display()
            )))
            .await;
        }
        outcome
    }

    /// Whether this node can take the request at all.
    pub fn check(&self, request: &Request) -> Result<(), Failure> {
        let accepted =
            self.started().find(&request.target).and_then(|(_, target)| Ok(target.accepts(request)?));
        accepted.map_err(Failure::not_started)
    }

    pub fn keeps_conversations(&self, target: &str) -> bool {
        self.started().find(target).is_ok_and(|(_, target)| target.abilities.conversations)
    }

    pub fn processes(&self) -> ProcessSet {
        self.started().context.processes.clone()
    }

    /// Always returns, even if the adapter panics or does not stop when told.
    pub async fn play(&self, job: Job, sink: &mut Sink) -> Outcome {
        let job = Job { request: job.request.with_attachments_inlined(), ..job };
        let (started, stop) = (self.started(), job.stop.clone());
        let (adapter, target) = started.find(&job.request.target).map_err(Failure::not_started)?;
        let turn = AssertUnwindSafe(run_by_the_rules(
            adapter,
            target.abilities,
            started.context.host.random.as_ref(),
            job,
            sink,
        ))
        .catch_unwind();
        let overdue = stop.cancelled().then(|()| stop_grace());
        tokio::select! {
            biased;
            outcome = turn => outcome.unwrap_or_else(|_| {
                Err(Failure::new(ErrorKind::Crashed, "iop's adapter panicked; please report the node's log"))
            }),
            () = overdue => Err(Failure::cancelled()),
        }
    }

    pub async fn probe(&self, target: &str) -> Result<Reading, String> {
        let started = self.started();
        let (adapter, _) = started.find(target).map_err(|failure| failure.message)?;
        let late = |_| format!("{target} did not tell its quota within {} s", PROBE_TIME_MAX.as_secs());
        timeout(PROBE_TIME_MAX, adapter.usage(TargetName::model_of(target))).await.map_err(late)?
    }
}

impl Started {
    fn workspace(&self, setup: &NodeSetup) -> Workspace<'_> {
        let NodeContext { host, workspace: root, .. } = &self.context;
        Workspace { files: host.files.as_ref(), root, any_folder: setup.any_folder }
    }

    fn find(&self, name: &str) -> Result<(&dyn Adapter, &Target), Failure> {
        let message = match self.registry.find(name) {
            None => format!("the node no longer offers {name}"),
            Some((_, Target { error: Some(error), .. })) => format!("{name} did not start: {error}"),
            Some(found) => return Ok(found),
        };
        Err(Failure::new(ErrorKind::Unavailable, message))
    }
}

/// It is counted by the second, so that a pause of the machine does not use it up. The run would
/// then end while its CLI is still alive.
async fn stop_grace() {
    for _ in 0..STOP_GRACE.as_secs() {
        sleep(Duration::from_secs(1)).await;
    }
}

/// Makes the context's folders, and resolves the links in their paths.
fn open_folders(context: &mut NodeContext) -> Result<(), NodeError> {
    let NodeContext { host, workspace, state_dir, scratch_dir, .. } = context;
    let files = host.files.as_ref();
    *workspace = open_folder(files, workspace)
        .map_err(|cause| NodeError::Workspace { path: workspace.clone(), cause })?;
    for path in [state_dir, scratch_dir] {
        *path =
            open_folder(files, path).map_err(|cause| NodeError::DataFolder { path: path.clone(), cause })?;
    }
    Ok(())
}

fn open_folder(files: &dyn Files, path: &Path) -> io::Result<PathBuf> {
    if files.resolve(path).is_ok() && !files.is_folder(path) {
        return Err(io::Error::other("it is not a folder"));
    }
    files.create_folder(path)?;
    files.resolve(path)
}
