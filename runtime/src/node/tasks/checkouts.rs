//! Which checkout a run gets, and when one is removed.
//!
//! `repositories/ID/checkouts/N/state.json` says what a checkout holds, so the disk is the only record.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use tracing::{debug, warn};

use super::sessions::Visits;
use crate::domain::{AttemptId, CommitId, Digest, RunId, TaskId, Work};
use crate::host::{Checkout, Host};
use crate::limits::IDLE_CHECKOUTS_MAX;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub holds: Holds,
    pub used_at: Timestamp,
    pub visits: Visits,
}

/// What a checkout has that the edge may lack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holds {
    #[default]
    Nothing,
    Work {
        task: TaskId,
        attempt: AttemptId,
        /// Set once the agent has finished. After that the files may hold a check's litter.
        recorded: Option<CommitId>,
    },
    /// Work that cannot be delivered. Only the node's owner removes such a checkout.
    Kept,
}

#[derive(Clone)]
pub struct Checkouts {
    host: Host,
    root: PathBuf,
    table: Arc<Mutex<Table>>,
}

#[derive(Default)]
struct Table {
    leased: BTreeSet<PathBuf>,
    /// By repository.
    object_locks: BTreeMap<PathBuf, Weak<tokio::sync::Mutex<()>>>,
}

/// The sole right to a checkout, which need not exist yet.
pub struct Lease {
    checkouts: Checkouts,
    folder: PathBuf,
    pub state: State,
}

/// The sole right to add to a repository's objects, or to remove them.
pub struct Objects {
    repository: PathBuf,
    _guard: OwnedMutexGuard<()>,
}

impl Checkouts {
    pub fn new(host: Host, data_dir: &Path) -> Self {
        let data_dir = host.files.resolve(data_dir).unwrap_or_else(|_| data_dir.to_owned());
        Self { host, root: data_dir.join("repositories"), table: Arc::default() }
    }

    /// The checkout that the task had, or else the warmest that is free, or else a new one.
    pub fn lease(&self, run: &RunId, work: &Work) -> Lease {
        let repository = self.root.join(work.repository.as_str());
        let own_runs = || work.previous_run.iter().chain([run]);
        let was_own = |state: &State| own_runs().any(|run| state.visits.has(run));
        let is_unshared = |state: &State| own_runs().any(|run| state.visits.ends_with(run));
        let free = self.unleased(&repository).into_iter().filter(|(_, state)| state.holds == Holds::Nothing);
        let fit = free.filter(|(_, state)| !work.fresh || is_unshared(state));
        if let Some((folder, state)) = fit.max_by_key(|(_, state)| (was_own(state), state.used_at)) {
            debug!(path = "checkout reused", task = %work.task);
            return self.take(folder, state);
        }
        let mut names = (1..).map(|number: u64| repository.join("checkouts").join(number.to_string()));
        let is_unused =
            |folder: &PathBuf| !self.lock().leased.contains(folder) && !self.host.files.is_folder(folder);
        self.take(names.find(is_unused).expect("there are more numbers than folders"), State::default())
    }

    /// Those that held work when the node last stopped.
    pub fn lease_undelivered(&self) -> Vec<Lease> {
        let undelivered = self.all_unleased().filter(|(_, state)| matches!(state.holds, Holds::Work { .. }));
        undelivered.map(|(folder, state)| self.take(folder, state)).collect()
    }

    /// Removes the idle ones past the limit, oldest first, and a repository's objects with its last.
    pub async fn trim(&self) {
        let mut idle = Vec::from_iter(self.all_unleased().filter(|(_, state)| state.holds == Holds::Nothing));
        idle.sort_by_key(|(_, state)| std::cmp::Reverse(state.used_at));
        let excess = idle.into_iter().skip(IDLE_CHECKOUTS_MAX);
        for lease in Vec::from_iter(excess.map(|(folder, state)| self.take(folder, state))) {
            if let Err(error) = lease.remove().await {
                warn!("cannot remove the idle checkout {}: {error}", lease.folder.display());
            }
        }
    }

    fn all_unleased(&self) -> impl Iterator<Item = (PathBuf, State)> {
        let repositories = self.host.files.list(&self.root).unwrap_or_default();
        repositories.into_iter().flat_map(|repository| self.unleased(&repository))
    }

    fn unleased(&self, repository: &Path) -> Vec<(PathBuf, State)> {
        let mut folders = self.host.files.list(&repository.join("checkouts")).unwrap_or_default();
        folders.retain(|folder| !self.lock().leased.contains(folder));
        let with_state = |folder: PathBuf| {
            // No agent starts before its state is on the disk. One that cannot be read may mean anything.
            let state = match self.host.files.read(&folder.join("state.json")) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Some(State::default()),
                read => read.ok().and_then(|text| serde_json::from_str(&text).ok()),
            };
            (folder, state.unwrap_or(State { holds: Holds::Kept, ..State::default() }))
        };
        folders.into_iter().map(with_state).collect()
    }

    fn take(&self, folder: PathBuf, state: State) -> Lease {
        self.lock().leased.insert(folder.clone());
        Lease { checkouts: self.clone(), folder, state }
    }

    fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lease {
    pub fn checkout(&self) -> Checkout {
        Checkout {
            objects: self.repository().join("objects"),
            private: self.folder.join("private"),
            files: self.folder.join("files"),
        }
    }

    /// For a checkpoint's pack and patch, on their way to the edge.
    pub fn outgoing(&self) -> PathBuf {
        self.folder.join("outgoing")
    }

    /// Stores the state with this in it, so that it outlasts a power cut.
    pub async fn hold(&mut self, holds: Holds) -> io::Result<()> {
        let host = &self.checkouts.host;
        (self.state.holds, self.state.used_at) = (holds, host.clock.wall());
        let (path, text) = (self.folder.join("state.json"), serde_json::to_string(&self.state)?);
        host.on_files(move |files| files.write_durably(&path, &text)).await
    }

    /// Only for a checkout that holds nothing.
    pub async fn remove(&self) -> io::Result<()> {
        let (host, folder) = (&self.checkouts.host, self.folder.clone());
        host.on_files(move |files| files.remove_folder(&folder)).await?;

        let objects = self.lock_objects().await;
        let siblings = self.repository().join("checkouts");
        let is_last = host.files.list(&siblings)?.is_empty()
            && self.checkouts.lock().leased.iter().filter(|folder| folder.starts_with(&siblings)).count()
                == 1;
        if !is_last {
            return Ok(());
        }
        // The marks go first, so that a crash leaves none for a pack that is gone.
        let folders = [objects.marks(), objects.incoming(), self.checkout().objects];
        host.on_files(move |files| folders.iter().try_for_each(|folder| files.remove_folder(folder))).await
    }

    pub async fn lock_objects(&self) -> Objects {
        let repository = self.repository().to_owned();
        let lock = {
            let locks = &mut self.checkouts.lock().object_locks;
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&repository).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(repository.clone(), Arc::downgrade(&lock));
            lock
        };
        Objects { repository, _guard: lock.lock_owned().await }
    }

    fn repository(&self) -> &Path {
        self.folder.ancestors().nth(2).expect("a checkout is inside its repository's folder")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.checkouts.lock().leased.remove(&self.folder);
    }
}

impl Objects {
    /// An empty file that is there once the pack has been imported.
    pub fn mark(&self, pack: &Digest) -> PathBuf {
        self.marks().join(pack.as_str())
    }

    /// For a pack on its way from the edge.
    pub fn incoming(&self) -> PathBuf {
        self.repository.join("incoming")
    }

    fn marks(&self) -> PathBuf {
        self.repository.join("imported")
    }
}
