//! What stands in for PostgreSQL: one SQLite store for all the edges, with a lease, across a network that can fail.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use iop::host::{Disk, DiskWork, Host};
use iop::store::edge::{Found, KeyPair, LEASE_TIME, Lease, Lookup, Opened, Snapshot, Store, Write, sqlite};
use iop::store::{CommitError, OpenError, StoreError};
use jiff::Timestamp;
use tokio::time::sleep;

use super::incarnation::Incarnation;
use crate::history::{Fact, LeaseStep};
use crate::lock;
use crate::plan::{Place, Trouble};

#[derive(Default)]
pub struct LeaseRow {
    pub epoch: u64,
    pub expires_at: Duration,
    /// The edge that acquired it last.
    pub holder: Option<Place>,
    /// When each edge last acquired or renewed it.
    pub renewed_at: BTreeMap<Place, Duration>,
}

/// An edge's way to the store.
#[derive(Clone)]
struct Route(Incarnation);

struct SharedStore {
    route: Route,
    store: Arc<dyn Store>,
    epoch: u64,
}

pub fn open(program: &Incarnation, host: &Host, folder: &Path) -> Result<Opened, OpenError> {
    let route = Route(program.clone());
    let (store, history) = sqlite::open(&Host { disk: Arc::new(route.clone()), ..host.clone() }, folder)?;
    Ok((Box::new(SharedStore { route, store: store.into(), epoch: 0 }), history))
}

impl Route {
    fn is_cut(&self, for_replies: bool) -> bool {
        self.0.suffers(|trouble| match trouble {
            Trouble::StoreCut { is_heard } => for_replies || !is_heard,
            trouble => matches!(trouble, Trouble::StoreDown | Trouble::Freeze),
        })
    }

    async fn arrive(&self) {
        while self.is_cut(false) {
            sleep(self.0.plan.tick).await;
        }
        self.0.halt_if_over().await;
    }

    /// A lost reply is an error once the route works again.
    async fn reply(&self) -> io::Result<()> {
        let is_lost = self.is_cut(true);
        while self.is_cut(true) {
            sleep(self.0.plan.tick).await;
        }
        if is_lost { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }

    async fn on_lease<T>(&self, work: impl FnOnce(&mut LeaseRow) -> T) -> Result<T, StoreError> {
        self.arrive().await;
        let result = work(&mut lock(&self.0.lease));
        self.reply().await?;
        Ok(result)
    }

    fn extend(&self, lease: &mut LeaseRow) {
        let now = self.0.history.now();
        lease.expires_at = now + LEASE_TIME;
        lease.renewed_at.insert(self.0.place, now);
    }

    fn record(&self, step: LeaseStep) {
        self.0.history.record(Fact::Lease(self.0.place, step));
    }
}

#[async_trait]
impl Lease for Route {
    async fn acquire(&self, held: Option<u64>, above: u64) -> Result<Option<u64>, StoreError> {
        let acquire = |lease: &mut LeaseRow| {
            (held == Some(lease.epoch) || lease.expires_at <= self.0.history.now()).then(|| {
                (lease.epoch, lease.holder) = (lease.epoch.max(above) + 1, Some(self.0.place));
                self.extend(lease);
                self.record(LeaseStep::Acquired(lease.epoch));
                lease.epoch
            })
        };
        self.on_lease(acquire).await
    }

    async fn renew(&self, epoch: u64) -> Result<(), StoreError> {
        self.on_lease(|lease| (lease.epoch == epoch).then(|| self.extend(lease)))
            .await?
            .ok_or(StoreError::Deposed)
    }

    async fn release(&self, epoch: u64) -> Result<(), StoreError> {
        self.on_lease(|lease| (lease.epoch == epoch).then(|| lease.expires_at = Duration::ZERO))
            .await
            .map(drop)
    }
}

/// The faults of a commit come before the check of its epoch, so that nothing comes between that and its writes.
#[async_trait]
impl Disk for Route {
    fn database(&self, path: &Path) -> PathBuf {
        self.0.database(path)
    }

    async fn before_commit(&self) -> io::Result<()> {
        self.0.watch_commit();
        Ok(())
    }

    async fn after_commit(&self) -> io::Result<()> {
        self.0.after_commit().await?;
        self.reply().await
    }

    async fn blocking(&self, work: DiskWork) {
        self.arrive().await;
        self.0.blocking(work).await;
    }
}

impl SharedStore {
    /// It is on its way even if the edge gives it up.
    async fn fenced<T: Send + 'static>(
        &self,
        write: impl FnOnce(&dyn Store) -> BoxFuture<'_, Result<T, CommitError>> + Send + 'static,
    ) -> Result<T, CommitError> {
        let (route, store, epoch) = (self.route.clone(), self.store.clone(), self.epoch);
        let commit = async move {
            route.0.reach_commit().await.map_err(|error| CommitError::NotStored(error.into()))?;
            route.arrive().await;
            if lock(&route.0.lease).epoch != epoch {
                route.record(LeaseStep::Fenced(epoch));
                route.reply().await.map_err(|error| CommitError::OutcomeUnknown(error.into()))?;
                return Err(CommitError::NotStored(StoreError::Deposed));
            }
            route.record(LeaseStep::Committed(epoch));
            write(store.as_ref()).await
        };
        tokio::spawn(commit).await.expect("a commit does not panic")
    }
}

#[async_trait]
impl Store for SharedStore {
    async fn identity(&self, make: fn() -> io::Result<KeyPair>) -> Result<KeyPair, StoreError> {
        self.store.identity(make).await
    }

    fn lease(&self) -> Option<Arc<dyn Lease>> {
        Some(Arc::new(self.route.clone()))
    }

    async fn fence(&mut self, epoch: u64) {
        self.epoch = epoch;
    }

    async fn snapshot(&self) -> Result<Snapshot, StoreError> {
        self.store.snapshot().await
    }

    async fn lookup(&self, wanted: Lookup) -> Result<Found, StoreError> {
        let found = self.store.lookup(wanted).await?;
        self.route
            .on_lease(|lease| (lease.epoch == self.epoch).then_some(found))
            .await?
            .ok_or(StoreError::Deposed)
    }

    async fn commit(&self, writes: Arc<Vec<Write>>) -> Result<(), CommitError> {
        self.fenced(|store| store.commit(writes)).await
    }

    async fn prune(&self, cutoff: Timestamp) -> Result<bool, CommitError> {
        self.fenced(move |store| store.prune(cutoff)).await
    }

    async fn prune_artifacts(&self, cutoff: Timestamp) -> Result<bool, CommitError> {
        self.fenced(move |store| store.prune_artifacts(cutoff)).await
    }
}
