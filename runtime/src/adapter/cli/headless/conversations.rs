//! A node's conversations. Each has a task that lends its one process to one run at a time, and
//! keeps it in between.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::process::AgentProcess;
use crate::config::NodeSetup;

/// The names of a profile and of a conversation.
type Key = (String, String);

struct Claim {
    by: Arc<Conversations>,
    lease: oneshot::Sender<Lease>,
}

/// The sole right to a conversation. Dropping it hands back the process that it then holds.
pub struct Lease {
    pub process: Option<AgentProcess>,
    back: Option<oneshot::Sender<Option<AgentProcess>>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(back) = self.back.take() {
            let _ = back.send(self.process.take());
        }
    }
}

/// One for a node's whole life: the adapters of an old setup may hold a process that those of the
/// new one must not run beside.
#[derive(Clone, Default)]
pub struct ConversationTable(Arc<Mutex<Table>>);

/// How the adapters of one setup keep conversations.
pub struct Conversations {
    idle_timeout: Duration,
    max_idle: usize,
    table: ConversationTable,
    stopping: CancellationToken,
}

#[derive(Default)]
struct Table {
    claims: BTreeMap<Key, mpsc::UnboundedSender<Claim>>,
    /// What closes each idle process, oldest first.
    idle: BTreeMap<u64, CancellationToken>,
    next_idle: u64,
}

impl Conversations {
    pub fn new(table: ConversationTable, setup: &NodeSetup) -> Arc<Self> {
        Arc::new(Self {
            idle_timeout: setup.idle_timeout,
            max_idle: setup.max_idle as usize,
            table,
            stopping: CancellationToken::new(),
        })
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for earlier runs, and for a process that is being retired to be gone.
    pub async fn lease(self: &Arc<Self>, profile: &str, conversation: &str) -> Option<Lease> {
        let (lease, granted) = oneshot::channel();
        let claim = Claim { by: self.clone(), lease };
        let key = (profile.to_owned(), conversation.to_owned());
        let start = |key: &Key| {
            let (sender, claims) = mpsc::unbounded_channel();
            tokio::spawn(self.clone().keep(key.clone(), claims));
            sender
        };
        self.table().claims.entry(key).or_insert_with_key(start).send(claim).ok()?;
        granted.await.ok()
    }

    /// From now on, a process of this setup is retired as soon as it is idle.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    /// `self` becomes the setup that last had the lease.
    async fn keep(mut self: Arc<Self>, key: Key, mut claims: mpsc::UnboundedReceiver<Claim>) {
        let mut held: Option<AgentProcess> = None;
        loop {
            let claim = match &mut held {
                Some(process) if process.is_free() => self.idle_until_claimed(process, &mut claims).await,
                Some(_) => None,
                None => {
                    let mut table = self.table();
                    let Ok(claim) = claims.try_recv() else {
                        table.claims.remove(&key);
                        return;
                    };
                    Some(claim)
                }
            };
            let is_wanted = claim.as_ref().is_some_and(|claim| Arc::ptr_eq(&claim.by, &self));
            if let Some(process) = held.take_if(|process| !is_wanted || !process.is_still_free()) {
                process.retire().await;
            }
            if let Some(Claim { by, lease }) = claim {
                self = by;
                let (back, returned) = oneshot::channel();
                // If the run has left, the lease is dropped here and the process comes straight back.
                drop(lease.send(Lease { process: held.take(), back: Some(back) }));
                held = returned.await.ok().flatten();
            }
        }
    }

    /// `None` if the process is to be retired first: it died, or was idle too long or among too many.
    async fn idle_until_claimed(
        &self,
        process: &mut AgentProcess,
        claims: &mut mpsc::UnboundedReceiver<Claim>,
    ) -> Option<Claim> {
        if let Ok(claim) = claims.try_recv() {
            return Some(claim);
        }
        let close = self.stopping.child_token();
        let place = self.count_idle(close.clone());
        let claim = tokio::select! {
            biased;
            claim = claims.recv() => claim,
            () = close.cancelled() => None,
            () = tokio::time::sleep(self.idle_timeout) => None,
            _ = process.idle() => None,
        };
        self.table().idle.remove(&place);
        claim
    }

    fn count_idle(&self, close: CancellationToken) -> u64 {
        let mut table = self.table();
        let place = table.next_idle;
        table.next_idle += 1;
        table.idle.insert(place, close);
        if table.idle.len() > self.max_idle
            && let Some((_, oldest)) = table.idle.pop_first()
        {
            oldest.cancel();
        }
        place
    }
}
