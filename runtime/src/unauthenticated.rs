//! Connections that have not authenticated yet, limited in number and in time.
//!
//! At the limit the oldest is closed and not the newest, so that idle connections cannot keep out a
//! peer that shows its token at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::limits::{AUTHENTICATION_WAIT, UNAUTHENTICATED_MAX};

/// The unauthenticated connections to one port.
#[derive(Clone)]
pub struct Unauthenticated(Arc<Mutex<Waiting>>);

struct Waiting {
    limit: usize,
    admitted: u64,
    oldest_first: BTreeMap<u64, CancellationToken>,
}

impl Unauthenticated {
    /// They get at most a quarter of the process's descriptors. The edge has two ports, so half are
    /// always left for peers with a token, and for its store.
    pub fn new(descriptors_max: usize) -> Self {
        let limit = UNAUTHENTICATED_MAX.min(descriptors_max / 4);
        Self(Arc::new(Mutex::new(Waiting { limit, admitted: 0, oldest_first: BTreeMap::new() })))
    }

    /// Counts a new connection, until its ticket is dropped or [authenticated](Ticket::authenticate).
    pub fn admit(&self) -> Ticket {
        let mut waiting = self.lock();
        if waiting.oldest_first.len() >= waiting.limit
            && let Some((_, oldest)) = waiting.oldest_first.pop_first()
        {
            oldest.cancel();
        }
        waiting.admitted += 1;
        let (number, displaced) = (waiting.admitted, CancellationToken::new());
        waiting.oldest_first.insert(number, displaced.clone());
        Ticket { all: self.clone(), number, displaced, deadline: Instant::now() + AUTHENTICATION_WAIT }
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One connection's place among the unauthenticated.
pub struct Ticket {
    all: Unauthenticated,
    number: u64,
    displaced: CancellationToken,
    deadline: Instant,
}

impl Ticket {
    /// Returns when the connection is to be closed, which is never once it has authenticated.
    pub async fn evicted(&self) {
        let timed_out = timeout_at(self.deadline, self.displaced.cancelled()).await.is_err();
        if timed_out && !self.all.lock().oldest_first.contains_key(&self.number) {
            self.displaced.cancelled().await;
        }
    }

    pub fn authenticate(&self) {
        self.all.lock().oldest_first.remove(&self.number);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.all.lock().oldest_first.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn is_evicted(ticket: &Ticket) -> bool {
        ticket.evicted().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_unauthenticated_count_and_the_oldest_makes_room() {
        for (descriptors_max, limit) in [(usize::MAX, UNAUTHENTICATED_MAX), (1024, 256)] {
            let port = Unauthenticated::new(descriptors_max);
            let known = port.admit();
            known.authenticate();
            let idle: Vec<_> = (0..limit).map(|_| port.admit()).collect();
            assert!(!is_evicted(&idle[0]));
            drop(port.admit());
            let newest = port.admit();
            assert_eq!([&known, &idle[0], &idle[1], &newest].map(is_evicted), [false, true, false, false]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_runs_out_of_time_unless_it_authenticates() {
        let (port, began) = (Unauthenticated::new(usize::MAX), Instant::now());
        let (silent, known) = (port.admit(), port.admit());
        known.authenticate();
        silent.evicted().await;
        assert_eq!(Instant::now() - began, AUTHENTICATION_WAIT);
        assert!(tokio::time::timeout(AUTHENTICATION_WAIT, known.evicted()).await.is_err());
    }
}
