//! Tasks on a node: the checkouts, and all that happens in one around the agent's turn.
//!
//! The edge holds the work, and a checkout is a cache. So none is used again until the edge has what
//! it holds, and a run has no ending until then.

mod checkouts;
mod delivery;
mod run;
mod sessions;
mod transfer;

pub use checkouts::Checkouts;
pub use run::TaskRun;

use tokio_util::sync::CancellationToken;

use super::calls::EdgeCalls;
use crate::host::Host;

/// What all the tasks' runs on a node share.
#[derive(Clone)]
pub struct Tasks {
    pub host: Host,
    pub checkouts: Checkouts,
    pub calls: EdgeCalls,
    /// Fires when the node begins to shut down.
    pub leaving: CancellationToken,
}

/// The node is shutting down, and the edge still lacks a checkpoint. The next start delivers it.
pub struct Undelivered;
