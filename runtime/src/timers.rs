//! Deadlines by name, for the pure cores.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

#[derive(Debug)]
pub struct Timers<Name> {
    by_name: BTreeMap<Name, Instant>,
    by_time: BTreeSet<(Instant, Name)>,
}

impl<Name> Default for Timers<Name> {
    fn default() -> Self {
        Self { by_name: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<Name: Ord + Clone> Timers<Name> {
    /// False if a timer of this name is running, which is then left as it is.
    pub fn start(&mut self, name: Name, at: Instant) -> bool {
        if self.is_running(&name) {
            return false;
        }
        self.by_name.insert(name.clone(), at);
        self.by_time.insert((at, name))
    }

    pub fn is_running(&self, name: &Name) -> bool {
        self.by_name.contains_key(name)
    }

    /// True if it was running.
    pub fn cancel(&mut self, name: &Name) -> bool {
        self.take(name).is_some()
    }

    /// Cancels it, and gives its deadline.
    pub fn take(&mut self, name: &Name) -> Option<Instant> {
        let (name, at) = self.by_name.remove_entry(name)?;
        self.by_time.remove(&(at, name));
        Some(at)
    }

    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Name> {
        let name = self.by_time.first().filter(|(at, _)| *at <= now)?.1.clone();
        self.cancel(&name);
        Some(name)
    }
}

/// Sleeps until `at`, or for ever.
pub async fn sleep_until(at: Option<Instant>) {
    match at {
        Some(at) => tokio::time::sleep_until(at).await,
        None => std::future::pending().await,
    }
}
