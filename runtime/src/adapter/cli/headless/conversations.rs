//! A node's conversations. Each has at most one process, which one run at a time may lease.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{OwnedMutexGuard, oneshot};

use super::process::AgentProcess;
use crate::adapter::cli::parked::{Parkable, Parked};
use crate::adapter::cli::profile::Profile;
use crate::config::NodeSetup;

/// Locked by whoever uses the conversation. It holds the process between runs.
type Slot = tokio::sync::Mutex<Option<IdleProcess>>;

struct IdleProcess {
    parked: Parked<AgentProcess>,
    /// After a change of setup this is the old profile, whose process must not serve the new one.
    profile: Weak<Profile>,
}

fn has_process(slot: &Option<IdleProcess>) -> bool {
    slot.as_ref().is_some_and(|idle| !idle.parked.is_gone())
}

/// One for a node's whole life: the adapters of an old setup may hold a process that those of the
/// new one must not run beside.
#[derive(Clone, Default)]
pub struct ConversationTable(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// By the conversation's folder.
    slots: BTreeMap<PathBuf, Arc<Slot>>,
    /// The idle processes, oldest first. Dropping a sender retires its process.
    idle: Vec<oneshot::Sender<()>>,
    /// Likewise those that wait for a call. They have only the room that the others leave.
    spares: Vec<oneshot::Sender<()>>,
}

impl ConversationTable {
    fn lock(&self) -> MutexGuard<'_, Table> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn slot(&self, folder: &Path) -> Arc<Slot> {
        let mut table = self.lock();
        let is_in_use = |slot: &Arc<Slot>| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|slot| has_process(&slot))
        };
        table.slots.retain(|_, slot| is_in_use(slot));
        table.slots.entry(folder.to_owned()).or_default().clone()
    }

    /// Keeps runs out of a conversation until the result is dropped. `None` if it has a run or a process.
    pub(super) fn hold_unused(&self, folder: &Path) -> Option<impl Send + use<>> {
        self.slot(folder).try_lock_owned().ok().filter(|slot| !has_process(slot))
    }

    /// Counts one more idle process, until the result is dropped. That returns when the process is
    /// the oldest of too many.
    fn count_idle(&self, max_idle: usize, is_spare: bool) -> oneshot::Receiver<()> {
        let (keep, evicted) = oneshot::channel();
        let Table { idle, spares, .. } = &mut *self.lock();
        if is_spare { &mut *spares } else { &mut *idle }.push(keep);
        let mut room = max_idle;
        for kept in [idle, spares] {
            kept.retain(|keep| !keep.is_closed());
            kept.drain(..kept.len().saturating_sub(room));
            room -= kept.len();
        }
        evicted
    }
}

/// How the adapters of one setup keep conversations.
#[derive(Clone)]
pub struct Conversations {
    table: ConversationTable,
    idle_timeout: Duration,
    max_idle: usize,
}

impl Conversations {
    pub fn new(table: ConversationTable, setup: &NodeSetup) -> Self {
        Self { table, idle_timeout: setup.idle_timeout, max_idle: setup.max_idle as usize }
    }

    /// Waits for earlier runs. Safe to cancel.
    pub(super) async fn lease(&self, profile: &Arc<Profile>, folder: &Path) -> Lease {
        let slot = self.table.slot(folder).lock_owned().await;
        Lease { process: None, slot, profile: profile.clone(), conversations: self.clone() }
    }

    /// Returns when a process has been idle for too long, or among too many.
    async fn expiry(self) {
        let _ = tokio::time::timeout(self.idle_timeout, self.table.count_idle(self.max_idle, false)).await;
    }

    /// The same for a process that is about to be started for a later call. `None` if it has no room.
    pub(super) fn spare_expiry(&self) -> Option<impl Future<Output = ()> + use<>> {
        let mut evicted = self.table.count_idle(self.max_idle, true);
        let has_room = evicted.try_recv() == Err(oneshot::error::TryRecvError::Empty);
        has_room.then(|| tokio::time::timeout(self.idle_timeout, evicted).map(drop))
    }
}

/// The sole right to a conversation. Dropping it parks the process that it then holds.
pub(super) struct Lease {
    pub process: Option<AgentProcess>,
    slot: OwnedMutexGuard<Option<IdleProcess>>,
    profile: Arc<Profile>,
    conversations: Conversations,
}

impl Lease {
    /// Takes over the conversation's idle process if it `suits`. Otherwise this returns once that
    /// process is gone, since two must never write one history.
    pub async fn unpark(&mut self, suits: impl FnOnce(&AgentProcess) -> bool) {
        let Some(IdleProcess { parked, profile }) = self.slot.take() else { return };
        let Some(process) = parked.take().await else { return };
        if profile.ptr_eq(&Arc::downgrade(&self.profile)) && suits(&process) {
            self.process = Some(process);
        } else {
            process.retire().await;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(process) = self.process.take() {
            let parked = Parked::until(&self.profile, process, self.conversations.clone().expiry());
            *self.slot = Some(IdleProcess { parked, profile: Arc::downgrade(&self.profile) });
        }
    }
}
