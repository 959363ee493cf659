//! The edge's store: runs, their events and attempts, tasks and their artifacts, what is known of
//! nodes and accounts, and the feed of changes.
//!
//! The edge knows it as two traits. Whatever implements them must pass the suite in `conformance`.

#[cfg(test)]
mod conformance;
pub mod copy;
mod lease;
mod pages;
pub mod postgres;
mod progress;
mod records;
mod rows;
pub mod sqlite;
mod value;

pub use lease::{LEASE_TIME, Lease};
pub use pages::*;
pub use progress::{Approval, Progress};
pub use records::*;

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::{CommitError, StoreError};
use crate::domain::usage::HourlyUse;
use crate::domain::{
    Artifact, Change, ConversationSummary, Digest, Event, Pack, RepositoryId, Request, Run, RunId, Task,
    TaskId,
};

pub type Opened = (Box<dyn Store>, Arc<dyn History>);

/// The one writer, which only the edge's driver holds.
#[async_trait]
pub trait Store: Send + Sync {
    /// `make` is called the first time, and what it makes is kept.
    async fn identity(&self, make: fn() -> io::Result<KeyPair>) -> Result<KeyPair, StoreError>;

    /// `None` if one edge has the store to itself.
    fn lease(&self) -> Option<Arc<dyn Lease>> {
        None
    }

    /// From now on, each lookup, commit and pruning fails as [`StoreError::Deposed`] unless this is the lease's epoch.
    async fn fence(&mut self, _epoch: u64) {}

    /// A damaged record does not fail it.
    async fn snapshot(&self) -> Result<Snapshot, StoreError>;

    async fn lookup(&self, wanted: Lookup) -> Result<Found, StoreError>;

    /// Stores all the writes or none, durably. With no writes, it still proves that it could.
    async fn commit(&self, writes: Arc<Vec<Write>>) -> Result<(), CommitError>;

    /// Deletes some of what ended before `cutoff`: tasks that were applied or dropped, runs of no task,
    /// conversations that have no run left, and changes but the newest and those that a receiver has yet to
    /// pass. Returns false once there is no more.
    async fn prune(&self, cutoff: Timestamp) -> Result<bool, CommitError>;

    /// Likewise for artifacts that no task names, and whose last upload was before `cutoff`.
    async fn prune_artifacts(&self, cutoff: Timestamp) -> Result<bool, CommitError>;
}

/// What has been committed, for clients, who then never wait for a commit.
///
/// An open run comes without its text.
#[async_trait]
pub trait History: Send + Sync {
    /// Fails if the store cannot be read, or is no longer where the next start will look for it.
    async fn check(&self) -> Result<(), StoreError>;

    async fn run(&self, id: &RunId) -> Result<Option<Abridged<Run>>, StoreError>;

    /// All that a run asked for.
    async fn request(&self, id: &RunId) -> Result<Option<Request>, StoreError>;

    /// Newest first, and cut short where they are large. `None` if `before` is unknown.
    async fn runs(&self, query: RunsQuery) -> Result<Option<Vec<Abridged<Run>>>, StoreError>;

    /// Those whose ids end in the [digits of a short id](RunId::short_digits).
    async fn runs_ending_in(&self, digits: &str) -> Result<Vec<RunId>, StoreError>;

    /// The last used first. One whose runs all failed before an agent saw them is left out.
    async fn conversations(&self, query: ConversationsQuery) -> Result<Vec<ConversationSummary>, StoreError>;

    /// A conversation's runs, newest first.
    async fn turns(&self, conversation: &str, limit: usize) -> Result<Vec<RunId>, StoreError>;

    /// For the hours that began at `since` or later, oldest first. Pruning does not change it.
    async fn hourly_use(&self, since: Timestamp) -> Result<Vec<HourlyUse>, StoreError>;

    /// The newest run of this very request, among those that are open or have ended `since`.
    async fn latest_run_of(&self, request: Request, since: Timestamp) -> Result<Option<RunId>, StoreError>;

    /// The number of the run's latest event, or 0. `None` if the run is unknown.
    async fn last_seq(&self, id: &RunId) -> Result<Option<u64>, StoreError>;

    /// A page of the run's events after the one numbered `after`.
    async fn events(&self, id: &RunId, after: u64) -> Result<Abridged<Vec<Event>>, StoreError>;

    /// A page of those before the one numbered `before`, newest first. `complete` comes without its text.
    async fn events_before(&self, id: &RunId, before: u64) -> Result<Vec<Event>, StoreError>;

    /// The cursors from which the feed can be read with nothing missing.
    async fn feed_cursors(&self) -> Result<RangeInclusive<u64>, StoreError>;

    /// A page of the changes that are kept after the one numbered `after`.
    async fn changes(&self, after: u64) -> Result<Vec<Change>, StoreError>;

    async fn task(&self, id: TaskId) -> Result<Option<Task>, StoreError>;

    /// Newest first, and [brief](Task::brief).
    async fn tasks(&self, query: TasksQuery) -> Result<Vec<Task>, StoreError>;

    /// Oldest first, and brief.
    async fn tasks_of_group(&self, group: &str) -> Result<Vec<Task>, StoreError>;

    /// Newest first, and brief.
    async fn newest_task_by_repository(&self, limit: usize) -> Result<Vec<Task>, StoreError>;

    /// The chain of the repository's newest task.
    async fn latest_packs(&self, repository: RepositoryId) -> Result<Vec<Pack>, StoreError>;

    async fn is_sealed(&self, artifact: &Artifact) -> Result<bool, StoreError>;

    /// Its artifact need not be sealed.
    async fn piece(&self, digest: &Digest, number: u64) -> Result<Option<Vec<u8>>, StoreError>;
}
