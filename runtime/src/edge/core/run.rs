//! A run that has not ended, as the core holds it.

use std::sync::Arc;

use jiff::Timestamp;
use tokio::time::Instant;

use super::queue::Lane;
use crate::domain::{AttemptId, Request, RunId, State};
use crate::store::edge::{AccountId, Attempt, Declined, Progress};

pub struct OpenRun {
    pub request: Arc<Request>,
    pub request_bytes: usize,
    pub created_at: Timestamp,
    /// Its place in the queue.
    pub arrival: u64,
    /// When it stops waiting for an account.
    pub queue_deadline: Instant,
    /// The end of its back-off, until that has come.
    pub paused_until: Option<Instant>,
    /// The feed has told of its long wait for quota.
    pub waits_long: bool,
    pub phase: Phase,
    /// Its earlier attempts, oldest first.
    pub declined: Vec<Declined>,
    pub progress: Progress,
}

pub enum Phase {
    /// It waits for an earlier run of its conversation.
    Behind,
    /// It waits for the end of its back-off.
    Paused,
    /// It waits for an account.
    Queued(Lane),
    /// A node has this attempt, or is about to.
    Dispatched {
        attempt: Attempt,
        since: Instant,
        /// The node has yet to stop it.
        cancelled: bool,
    },
}

impl OpenRun {
    pub fn attempt(&self) -> Option<&Attempt> {
        match &self.phase {
            Phase::Dispatched { attempt, .. } => Some(attempt),
            Phase::Behind | Phase::Paused | Phase::Queued(_) => None,
        }
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self.phase, Phase::Dispatched { cancelled: true, .. })
    }

    /// The account of its latest attempt, even if that was declined.
    pub fn latest_account(&self) -> Option<&AccountId> {
        let declined = self.declined.last().map(|declined| &declined.account);
        self.attempt().map(|attempt| &attempt.account).or(declined)
    }

    /// Clients never see a run go back from `running` to `queued`.
    pub fn state(&self) -> State {
        if self.latest_account().is_some() { State::Running } else { State::Queued }
    }
}

pub fn attempt_id(run: &RunId, attempt: &Attempt) -> AttemptId {
    AttemptId { run: run.clone(), number: attempt.number }
}
