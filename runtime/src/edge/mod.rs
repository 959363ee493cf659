//! The edge: it accepts runs, picks a node for each, and keeps every event.
#![allow(unused_variables)]

use std::net::SocketAddr;

use tokio_util::sync::CancellationToken;

use crate::config::EdgeConfig;
use crate::host::Host;
use crate::run::{Event, NodeStatus, Request, Run, RunId, State};
use crate::usage::AccountUsage;

/// Locks the data folder, opens the store and listens for nodes, until `shutdown`.
pub async fn start(host: Host, config: &EdgeConfig, shutdown: CancellationToken) -> Result<Edge, StartError> {
    todo!()
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {}

/// Why the edge did not do what a client asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Invalid,
    Unsupported,
    /// An unknown run, target, node or approval.
    NotFound,
    /// An approval that has its answer, an alias in use, an idempotency key of another request.
    Conflict,
    TooLarge,
    /// The queue is full, the store cannot be written, or the edge is stopping.
    Unavailable,
}

pub struct Submitted {
    pub run: Run,
    /// False where the idempotency key named an earlier run.
    pub created: bool,
}

#[derive(Clone, Debug, Default)]
pub struct UsageQuery {
    pub target: Option<String>,
    pub node: Option<String>,
    /// Probe even the accounts whose reading is under a minute old.
    pub refresh: bool,
}

/// Counts since the edge started, and what is open now.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub queued: usize,
    pub running: usize,
    pub ended: std::collections::BTreeMap<State, u64>,
    pub events: u64,
    pub store_failures: u64,
}

/// The handle that the console and the API share. Its futures are safe to drop.
#[derive(Clone)]
pub struct Edge;

impl Edge {
    /// Where nodes dial.
    pub fn address(&self) -> SocketAddr {
        todo!()
    }
    /// The SHA-256 of the edge's certificate.
    pub fn pin(&self) -> [u8; 32] {
        todo!()
    }
    /// Returns once `shutdown` has fired and the store is closed.
    pub async fn stopped(&self) {
        todo!()
    }
    /// Returns once the run is stored. Its `target` is then the full name, and `node` is set if it was dispatched.
    pub async fn submit(&self, request: Request, key: Option<String>) -> Result<Submitted, Refusal> {
        todo!()
    }
    pub async fn run(&self, id: &RunId) -> Result<Run, Refusal> {
        todo!()
    }
    /// Waits for the run's ending.
    pub async fn ended(&self, id: &RunId) -> Result<Run, Refusal> {
        todo!()
    }
    /// Newest first. A page of very large runs is cut short, so only an empty one is the last.
    pub async fn runs(&self, limit: usize, before: Option<RunId>) -> Result<Vec<Run>, Refusal> {
        todo!()
    }
    /// The run's events after the one numbered `after`.
    pub async fn events(&self, id: &RunId, after: u64) -> Result<Events, Refusal> {
        todo!()
    }
    /// Returns once the cancel is stored; the run ends when its node has stopped it.
    pub async fn cancel(&self, id: &RunId) -> Result<Run, Refusal> {
        todo!()
    }
    pub async fn approve(&self, id: &RunId, approval: &str, allow: bool) -> Result<(), Refusal> {
        todo!()
    }
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Refusal> {
        todo!()
    }
    /// Returns the join string.
    pub async fn add_node(&self, alias: &str) -> Result<String, Refusal> {
        todo!()
    }
    pub async fn remove_node(&self, alias: &str) -> Result<(), Refusal> {
        todo!()
    }
    pub async fn usage(&self, query: UsageQuery) -> Result<Vec<AccountUsage>, Refusal> {
        todo!()
    }
    pub async fn stats(&self) -> Result<Stats, Refusal> {
        todo!()
    }
}

pub struct Events;

impl Events {
    /// The next events, at least one; `None` after the ending. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Refusal> {
        todo!()
    }
}
