//! Commits to the node's store in a task of its own, so that a slow disk holds up no event.
//!
//! Saved events can be large, so they are committed apart from claims: a disk with room for a claim
//! takes runs. A write that fails is tried again, less whatever the edge has stored in the meantime.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;
use tracing::warn;

use super::core::Input;
use super::mailbox::{Mailbox, Message};
use crate::domain::{AttemptId, State};
use crate::host::Clock;
use crate::limits::TIMEOUT_SEC_MAX;
use crate::store::StoreError;
use crate::store::node::{NodeStore, Save, Write};
use crate::timers::sleep_until;

const RETRY_DELAY: Duration = Duration::from_secs(1);
const PRUNE_INTERVAL: Duration = Duration::from_hours(1);
/// The store refuses a run that is older than one it has pruned. So rows stay for a day longer than
/// a run can wait in the edge's queue.
const KEEP_MIN: Duration = Duration::from_secs(TIMEOUT_SEC_MAX as u64 + 24 * 3600);

pub enum Command {
    /// Answered with [`Input::Claimed`].
    Claim(AttemptId),
    Write(Write),
    /// How long the rows of released attempts stay. `None` is for good.
    KeepRuns(Option<Duration>),
}

pub struct StoreWriter {
    store: NodeStore,
    clock: Arc<dyn Clock>,
    mailbox: Mailbox,
    saves: BTreeMap<AttemptId, Save>,
    releases: BTreeMap<AttemptId, State>,
    /// Set while writes that have failed wait for their next try.
    retry_at: Option<Instant>,
    keep_runs: Option<Duration>,
    prune_at: Option<Instant>,
}

impl StoreWriter {
    pub fn new(store: NodeStore, clock: Arc<dyn Clock>, mailbox: Mailbox) -> Self {
        let (saves, releases) = Default::default();
        Self { store, clock, mailbox, saves, releases, retry_at: None, keep_runs: None, prune_at: None }
    }

    /// Returns once `commands` is closed and a last commit was tried.
    pub async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        loop {
            let mut batch = Vec::new();
            let is_closed = tokio::select! {
                biased;
                count = commands.recv_many(&mut batch, usize::MAX) => count == 0,
                () = sleep_until(self.retry_at.into_iter().chain(self.prune_at).min()) => false,
            };
            let now = self.clock.now().mono;
            let mut claims = Vec::new();
            for command in batch {
                match command {
                    Command::Claim(attempt) => claims.push(attempt),
                    Command::Write(write) => self.queue(write),
                    Command::KeepRuns(keep) if keep == self.keep_runs => {}
                    Command::KeepRuns(keep) => (self.keep_runs, self.prune_at) = (keep, Some(now)),
                }
            }
            if !claims.is_empty() {
                self.claim(claims).await;
            }
            if is_closed || self.retry_at.is_none_or(|at| at <= now) {
                self.flush().await;
            }
            if is_closed {
                return;
            }
            if self.prune_at.is_some_and(|at| at <= now) {
                self.prune().await;
            }
        }
    }

    fn queue(&mut self, write: Write) {
        match write {
            Write::Save(save) => {
                let save = match self.saves.remove(&save.held.attempt) {
                    Some(earlier) => earlier.followed_by(save),
                    None => save,
                };
                self.saves.insert(save.held.attempt.clone(), save);
            }
            Write::Release { attempt, state } => {
                self.saves.remove(&attempt);
                self.releases.entry(attempt).or_insert(state);
            }
        }
    }

    /// A claim that fails is reported, and not tried again: the run can go to another node.
    async fn claim(&mut self, claims: Vec<AttemptId>) {
        let committed = self.commit_with_releases(claims.clone()).await;
        if let Err(error) = &committed {
            self.on_failure(error);
        }
        for (index, attempt) in claims.into_iter().enumerate() {
            let first = match &committed {
                Ok(firsts) => Ok(firsts[index]),
                // A full disk can still be read, and a run that was made here must not move on.
                Err(_) if self.has_run_before(&attempt).await => Ok(false),
                Err(error) => Err(error.to_string()),
            };
            self.mailbox.send(Message::Core(Input::Claimed { attempt, first }));
        }
    }

    async fn has_run_before(&self, attempt: &AttemptId) -> bool {
        self.releases.contains_key(attempt)
            || self.store.has_run_before(attempt.clone()).await.unwrap_or(false)
    }

    async fn commit_with_releases(&mut self, claims: Vec<AttemptId>) -> Result<Vec<bool>, StoreError> {
        let firsts = self.store.release_and_claim(self.releases.clone(), claims).await?;
        self.releases.clear();
        Ok(firsts)
    }

    async fn flush(&mut self) {
        match self.commit_writes().await {
            Ok(()) => self.retry_at = None,
            Err(error) => self.on_failure(&error),
        }
    }

    /// Releases go first, since they make room.
    async fn commit_writes(&mut self) -> Result<(), StoreError> {
        if !self.releases.is_empty() {
            self.commit_with_releases(Vec::new()).await?;
        }
        if !self.saves.is_empty() {
            let saves = Arc::new(std::mem::take(&mut self.saves));
            if let Err(error) = self.store.save(saves.clone()).await {
                self.saves = Arc::unwrap_or_clone(saves);
                return Err(error);
            }
        }
        Ok(())
    }

    fn on_failure(&mut self, error: &StoreError) {
        if self.retry_at.is_none() {
            warn!("cannot write the node's store: {error}; a run that cannot be recorded is not started");
        }
        self.retry_at = Some(self.clock.now().mono + RETRY_DELAY);
    }

    /// Deletes one batch of rows, so that a claim never waits for more than that.
    async fn prune(&mut self) {
        let Some(keep) = self.keep_runs else {
            self.prune_at = None;
            return;
        };
        let now = self.clock.now();
        let cutoff = now.wall.checked_sub(keep.max(KEEP_MIN)).unwrap_or(jiff::Timestamp::MIN);
        let pruned =
            self.store.prune(cutoff).await.inspect_err(|error| warn!("cannot delete old runs: {error}"));
        if pruned.unwrap_or(0) == 0 {
            self.prune_at = Some(now.mono + PRUNE_INTERVAL);
        }
    }
}

#[cfg(test)]
mod tests;
