//! Adapters: a request in, events out.

mod cli;
mod mock;
mod provider;
mod registry;
mod rules;
mod sink;

pub(crate) use cli::{ConversationTable, ProcessSet, ScriptOutcome, prune_folders, version_in};
pub use cli::{agents_on_path, metered_key_warnings};
pub(crate) use registry::{Registry, declared_targets};
pub(crate) use rules::run_by_the_rules;
pub(crate) use sink::{Report, Sink};

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::domain::usage::Reading;
use crate::domain::{Outcome, Request, Target};
use crate::host::Host;

#[async_trait]
pub(crate) trait Adapter: Send + Sync {
    /// Starts what is long-lived. A profile that fails is a target with an `error`, and nothing of
    /// it is left running.
    async fn start(&self) -> Vec<Target>;

    /// Plays one turn, which the target [accepts](Target::accepts). The node has sent `start`, sends
    /// the ending, and keeps the time limit.
    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome;

    /// Reads an account's quota. The node drops this future when it takes too long.
    async fn usage(&self, profile: &str) -> Result<Reading, String> {
        Err(format!("{profile} has no way to tell its quota"))
    }

    /// It gets no more runs, so it keeps no process for one. Those that have a run go on.
    fn wind_down(&self) {}

    /// Returns once no process of this adapter is left.
    async fn stop(&self) {}
}

/// The node that adapters work on.
#[derive(Clone)]
pub(crate) struct NodeContext {
    pub host: Host,
    /// Its links are resolved. No CLI is started until it exists.
    pub workspace: PathBuf,
    /// A folder for what must outlive the node, such as a conversation's files.
    pub state_dir: PathBuf,
    /// A folder that is emptied whenever the node starts.
    pub scratch_dir: PathBuf,
    pub conversations: ConversationTable,
    pub processes: ProcessSet,
}

pub(crate) struct Job {
    /// The part of the target's name after the slash.
    pub profile: String,
    pub request: Arc<Request>,
    /// The request's `cwd`, resolved and inside the workspace; or a folder of a task's checkout.
    pub cwd: PathBuf,
    /// What [`Sink::session`] was last told in this conversation.
    pub resume: Option<String>,
    /// Fires at a cancel or the time limit. The adapter then returns within
    /// [`STOP_GRACE`](crate::limits::STOP_GRACE), and what it returns is not used.
    pub stop: CancellationToken,
    /// Exactly one for each `approval` event, unless the run stops first. The node sends the
    /// `approval_result` events.
    pub decisions: mpsc::UnboundedReceiver<Decision>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Decision {
    pub approval: String,
    pub allow: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("profile `{profile}` did not start: {reason}")]
pub struct StartError {
    pub profile: String,
    pub reason: String,
}
