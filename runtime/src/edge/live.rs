//! The newest events of each open run, which the driver hands to readers that keep up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use super::Refusal;
use crate::domain::{Event, RunId};
use crate::store::edge::{Abridged, EVENTS_PAGE_BYTES, Snapshot};

/// The end of an open run's history.
#[derive(Clone, Default)]
pub struct Tail {
    pub last_seq: u64,
    /// Those of the last commit, if anyone was reading and they are no more than a page.
    pub events: Arc<Abridged<Vec<Event>>>,
}

/// Or else why the edge does not serve.
#[derive(Clone)]
pub struct LiveRuns(Arc<Mutex<Result<ByRun, Refusal>>>);

type ByRun = BTreeMap<RunId, watch::Sender<Tail>>;

impl LiveRuns {
    pub fn new(snapshot: &Snapshot) -> Self {
        let live = Self(Arc::new(Mutex::new(Ok(ByRun::new()))));
        live.reset(snapshot);
        live
    }

    /// Starts again from what is stored. Readers find their way to the new tails.
    pub fn reset(&self, snapshot: &Snapshot) {
        let tails = snapshot.runs.iter().map(|run| {
            (run.id.clone(), watch::Sender::new(Tail { last_seq: run.progress.last_seq, ..Tail::default() }))
        });
        *self.lock() = Ok(tails.collect());
    }

    pub fn close(&self, why: Refusal) {
        *self.lock() = Err(why);
    }

    /// Called before the run is committed, so that a stored run without a tail has surely ended.
    pub fn open(&self, id: RunId) {
        if let Ok(tails) = &mut *self.lock() {
            tails.insert(id, watch::Sender::default());
        }
    }

    /// Hands over the events of one run that were just committed.
    pub fn publish(&self, id: &RunId, mut events: Abridged<Vec<Event>>) {
        let mut tails = self.lock();
        let (Ok(tails), Some(last)) = (&mut *tails, events.value.last()) else { return };
        let (last_seq, has_ended) = (last.seq, last.body.is_ending());
        if let Some(tail) = tails.get(id) {
            let bytes = events.value.iter().map(|event| event.body.size_bytes());
            if tail.is_closed() || bytes.sum::<usize>() > EVENTS_PAGE_BYTES {
                events = Abridged::default();
            }
            tail.send_replace(Tail { last_seq, events: Arc::new(events) });
        }
        if has_ended {
            tails.remove(id);
        }
    }

    /// `None` if the run is not open.
    pub fn follow(&self, id: &RunId) -> Result<Option<watch::Receiver<Tail>>, Refusal> {
        Ok(self.lock().as_ref().map_err(Clone::clone)?.get(id).map(watch::Sender::subscribe))
    }

    /// Returns once the run is not open.
    pub async fn closed(&self, id: &RunId) -> Result<(), Refusal> {
        while let Some(mut tail) = self.follow(id)? {
            while tail.changed().await.is_ok() {}
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Result<ByRun, Refusal>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
