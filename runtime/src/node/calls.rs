//! A node's calls to the edge. Each waits for a link, and is made again until it has its answer.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use crate::wire::{Call, CallResult, FromNode};

const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct EdgeCalls(Arc<Mutex<Table>>);

#[derive(Default)]
struct Table {
    /// Weak, since the driver closes the link by dropping its sender.
    link: Option<mpsc::WeakUnboundedSender<FromNode>>,
    last_id: u64,
    /// Oldest first, which is the order in which the edge must get them.
    open: BTreeMap<u64, (Call, oneshot::Sender<CallResult>)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CallError {
    /// The edge lacks a piece or an artifact that the call names.
    Missing,
    Refused(String),
}

impl EdgeCalls {
    /// Safe to cancel, though the edge may then still carry the call out.
    pub async fn call(&self, call: Call) -> Result<Vec<u8>, CallError> {
        loop {
            match self.begin(call.clone()).await {
                Ok(CallResult::Done(data)) => return Ok(data),
                Ok(CallResult::Missing) => return Err(CallError::Missing),
                Ok(CallResult::Refused(message)) => return Err(CallError::Refused(message)),
                Ok(CallResult::TryLater) | Err(_) => sleep(RETRY_DELAY).await,
            }
        }
    }

    /// Makes the open calls again, on a new link.
    pub fn use_link(&self, link: &mpsc::UnboundedSender<FromNode>) {
        let mut table = self.lock();
        table.link = Some(link.downgrade());
        for (id, (call, _)) in &table.open {
            link.send(FromNode::Call { id: *id, call: call.clone() }).ok();
        }
    }

    pub fn answer(&self, id: u64, result: CallResult) {
        if let Some((_, caller)) = self.lock().open.remove(&id) {
            caller.send(result).ok();
        }
    }

    fn begin(&self, call: Call) -> oneshot::Receiver<CallResult> {
        let (mut table, (caller, result)) = (self.lock(), oneshot::channel());
        table.last_id += 1;
        let id = table.last_id;
        if let Some(link) = table.link.as_ref().and_then(|link| link.upgrade()) {
            link.send(FromNode::Call { id, call: call.clone() }).ok();
        }
        table.open.insert(id, (call, caller));
        result
    }

    /// Also forgets the calls that nobody waits for.
    fn lock(&self) -> MutexGuard<'_, Table> {
        let mut table = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        table.open.retain(|_, (_, caller)| !caller.is_closed());
        table
    }
}
