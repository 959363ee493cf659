//! Which of the edges that share a store leads.
//!
//! An edge leads for a term: from when it acquires the lease, until a renewal fails or is late. Its own clock
//! ends the term a little before the database's would.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;

use crate::store::StoreError;
use crate::store::edge::{LEASE_TIME, Lease};

const RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
/// From the sending of the request that acquired or renewed the lease.
const SERVING_TIME: Duration = LEASE_TIME.saturating_sub(Duration::from_millis(500));
const RELEASE_TIME_MAX: Duration = Duration::from_secs(1);
/// No epoch gets so high by counting, and a node that names one must not use up the numbers.
pub const EPOCH_MAX: u64 = 1 << 53;

#[derive(Clone)]
pub enum Role {
    /// It has its store to itself.
    Alone,
    Leader(Term),
    Standby,
}

#[derive(Clone)]
pub struct Term {
    pub epoch: u64,
    /// Closed once the term is over.
    ends_at: watch::Receiver<Instant>,
}

impl Role {
    /// It reads the clock, since after a pause the task that ends the term may not have run yet.
    pub fn serves(&self) -> bool {
        match self {
            Self::Alone => true,
            Self::Leader(Term { ends_at, .. }) => {
                ends_at.has_changed().is_ok() && Instant::now() < *ends_at.borrow()
            }
            Self::Standby => false,
        }
    }

    pub fn epoch(&self) -> Option<u64> {
        if let Self::Leader(term) = self { Some(term.epoch) } else { None }
    }

    /// Returns once it does not serve.
    pub async fn ended(&self) {
        match self.clone() {
            Self::Alone => std::future::pending().await,
            Self::Leader(Term { mut ends_at, .. }) => while ends_at.changed().await.is_ok() {},
            Self::Standby => {}
        }
    }

    /// Gives `work` up if the term ends first.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.ended() => None,
        }
    }
}

pub struct Election {
    lease: Arc<dyn Lease>,
    /// That of this edge's latest term.
    held: Option<u64>,
    /// The highest that a node has named.
    seen: u64,
    renewal: Option<AbortOnDropHandle<()>>,
}

impl Election {
    pub fn new(lease: Arc<dyn Lease>) -> Self {
        Self { lease, held: None, seen: 0, renewal: None }
    }

    /// Ends any term, and tries once to begin another. Its new epoch fences off this edge's own commits
    /// too, so one whose outcome was unknown cannot land after the store has been read again.
    pub async fn campaign(&mut self) -> Result<Option<Term>, StoreError> {
        self.renewal = None;
        let ends_at = Instant::now() + SERVING_TIME;
        let acquired = timeout_at(ends_at, self.lease.acquire(self.held, self.seen)).await;
        let Some(epoch) = acquired.map_err(|late| StoreError::Io(late.into()))?? else { return Ok(None) };
        let (sender, ends_at) = watch::channel(ends_at);
        self.held = Some(epoch);
        self.renewal = Some(AbortOnDropHandle::new(tokio::spawn(renew(self.lease.clone(), epoch, sender))));
        Ok(Some(Term { epoch, ends_at }))
    }

    /// A node has worked for this later epoch. Either this edge is deposed, or its store was restored from a
    /// backup. The next campaign tells which, and in the second case passes that epoch.
    pub fn end_term_for(&mut self, later_epoch: u64) {
        (self.seen, self.renewal) = (self.seen.max(later_epoch), None);
    }

    /// Lets a standby take over at once.
    pub async fn resign(self) {
        drop(self.renewal);
        if let Some(epoch) = self.held {
            timeout(RELEASE_TIME_MAX, self.lease.release(epoch)).await.ok();
        }
    }
}

async fn renew(lease: Arc<dyn Lease>, epoch: u64, ends_at: watch::Sender<Instant>) {
    loop {
        let deadline = *ends_at.borrow();
        let renewal = async {
            sleep(RENEWAL_INTERVAL).await;
            let sent_at = Instant::now();
            lease.renew(epoch).await.map(|()| sent_at)
        };
        match timeout_at(deadline, renewal).await {
            Ok(Ok(sent_at)) => _ = ends_at.send_replace(sent_at + SERVING_TIME),
            Ok(Err(error)) => return warn!("cannot renew the lease: {error}"),
            Err(_) => return warn!("the lease has run out before it could be renewed"),
        }
    }
}
