//! Following a run. A reader that keeps up is handed each commit's events; one that lags reads the
//! store at its own pace, and slows nobody.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use super::Refusal;
use crate::domain::{Event, RunId};
use crate::store::edge::Reader;

/// The end of an open run's history.
#[derive(Clone, Default)]
struct Tail {
    last_seq: u64,
    /// Those of the last commit, if anyone was reading.
    events: Arc<Vec<Event>>,
}

/// The tail of each open run. `None` once the edge has stopped.
#[derive(Clone)]
pub struct Tails(Arc<Mutex<Option<ByRun>>>);

type ByRun = BTreeMap<RunId, watch::Sender<Tail>>;

impl Tails {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(Some(ByRun::new()))))
    }

    /// Starts again from these open runs and their last numbers. Readers find their way to the new tails.
    pub fn reset(&self, runs: impl Iterator<Item = (RunId, u64)>) {
        let tail = |(id, last_seq)| (id, watch::Sender::new(Tail { last_seq, ..Tail::default() }));
        *self.lock() = Some(runs.map(tail).collect());
    }

    pub fn close(&self) {
        *self.lock() = None;
    }

    /// Called before the run is committed, so that a stored run without a tail has surely ended.
    pub fn open(&self, id: RunId) {
        if let Some(tails) = &mut *self.lock() {
            tails.insert(id, watch::Sender::default());
        }
    }

    /// Hands over the events of one run that were just committed.
    pub fn publish(&self, id: &RunId, mut events: Vec<Event>) {
        let mut tails = self.lock();
        let (Some(tails), Some(last)) = (&mut *tails, events.last()) else { return };
        let (last_seq, has_ended) = (last.seq, last.body.is_ending());
        if let Some(tail) = tails.get(id) {
            if tail.is_closed() {
                events = Vec::new();
            }
            tail.send_replace(Tail { last_seq, events: Arc::new(events) });
        }
        if has_ended {
            tails.remove(id);
        }
    }

    pub fn is_open(&self, id: &RunId) -> Result<bool, Refusal> {
        Ok(self.follow(id)?.is_some())
    }

    /// Returns once the run is not open.
    pub async fn closed(&self, id: &RunId) -> Result<(), Refusal> {
        while let Some(mut tail) = self.follow(id)? {
            while tail.changed().await.is_ok() {}
        }
        Ok(())
    }

    fn follow(&self, id: &RunId) -> Result<Option<watch::Receiver<Tail>>, Refusal> {
        Ok(self.lock().as_ref().ok_or_else(Refusal::stopping)?.get(id).map(watch::Sender::subscribe))
    }

    fn lock(&self) -> MutexGuard<'_, Option<ByRun>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One reader's place in a run's events.
pub struct Events {
    id: RunId,
    after: u64,
    tail: Option<watch::Receiver<Tail>>,
    has_ended: bool,
    tails: Tails,
    reader: Reader,
}

impl Events {
    pub(super) async fn new(id: RunId, after: u64, tails: Tails, reader: Reader) -> Result<Self, Refusal> {
        let tail = tails.follow(&id)?;
        if tail.is_none() && !reader.has_run(id.clone()).await? {
            return Err(Refusal::no_run(&id));
        }
        Ok(Self { id, after, tail, has_ended: false, tails, reader })
    }

    /// The next events, at least one; `None` after the ending. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Refusal> {
        if self.has_ended {
            return Ok(None);
        }
        let events = match self.wait().await? {
            Some(tail) if tail.events.first().is_some_and(|first| first.seq <= self.after + 1) => {
                tail.events.iter().filter(|event| event.seq > self.after).cloned().collect()
            }
            _ => self.reader.events(self.id.clone(), self.after).await?,
        };
        let Some(last) = events.last() else { return Ok(None) };
        (self.after, self.has_ended) = (last.seq, last.body.is_ending());
        Ok(Some(events))
    }

    /// Waits until the run is ahead of this reader, or has ended, which is `None`.
    async fn wait(&mut self) -> Result<Option<Tail>, Refusal> {
        while let Some(tail) = &mut self.tail {
            if let Ok(ahead) = tail.wait_for(|tail| tail.last_seq > self.after).await {
                return Ok(Some(ahead.clone()));
            }
            self.tail = self.tails.follow(&self.id)?;
        }
        Ok(None)
    }
}
