//! Connections that have not authenticated yet, limited in number and in time.
//!
//! A full house closes its oldest stranger and not the newcomer, so that idle connections cannot
//! keep out a peer that shows its token at once.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::limits::{STRANGER_WAIT, STRANGERS_MAX};

/// The strangers on one port.
#[derive(Clone, Default)]
pub struct Strangers(Arc<Mutex<Waiting>>);

#[derive(Default)]
struct Waiting {
    admitted: u64,
    oldest_first: BTreeMap<u64, CancellationToken>,
}

impl Strangers {
    /// Counts a new connection, until the result is dropped or [welcomed](Stranger::welcome).
    pub fn admit(&self) -> Stranger {
        let mut waiting = self.lock();
        if waiting.oldest_first.len() >= STRANGERS_MAX
            && let Some((_, oldest)) = waiting.oldest_first.pop_first()
        {
            oldest.cancel();
        }
        waiting.admitted += 1;
        let (number, crowded_out) = (waiting.admitted, CancellationToken::new());
        waiting.oldest_first.insert(number, crowded_out.clone());
        Stranger { all: self.clone(), number, crowded_out, deadline: Instant::now() + STRANGER_WAIT }
    }

    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Stranger {
    all: Strangers,
    number: u64,
    crowded_out: CancellationToken,
    deadline: Instant,
}

impl Stranger {
    /// Returns when the connection is to be closed, which after a welcome is never.
    pub async fn expelled(&self) {
        let timed_out = tokio::time::timeout_at(self.deadline, self.crowded_out.cancelled()).await.is_err();
        if timed_out && !self.all.lock().oldest_first.contains_key(&self.number) {
            self.crowded_out.cancelled().await;
        }
    }

    /// The peer has authenticated.
    pub fn welcome(&self) {
        self.all.lock().oldest_first.remove(&self.number);
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        self.all.lock().oldest_first.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn is_expelled(stranger: &Stranger) -> bool {
        stranger.expelled().now_or_never().is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn only_strangers_count_and_the_oldest_makes_room() {
        let strangers = Strangers::default();
        let known = strangers.admit();
        known.welcome();
        let crowd: Vec<_> = (0..STRANGERS_MAX).map(|_| strangers.admit()).collect();
        assert!(!is_expelled(&crowd[0]));
        drop(strangers.admit());
        let newcomer = strangers.admit();
        assert_eq!([&known, &crowd[0], &crowd[1], &newcomer].map(is_expelled), [false, true, false, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stranger_runs_out_of_time_unless_welcomed() {
        let (strangers, began) = (Strangers::default(), Instant::now());
        let (silent, known) = (strangers.admit(), strangers.admit());
        known.welcome();
        silent.expelled().await;
        assert_eq!(Instant::now() - began, STRANGER_WAIT);
        assert!(tokio::time::timeout(STRANGER_WAIT, known.expelled()).await.is_err());
    }
}
