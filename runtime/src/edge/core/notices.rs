//! What only the owner's notices need: long waits, lost nodes, and each receiver's place in the feed.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::SignedDuration;

use super::quota::Spent;
use super::{Core, Timer};
use crate::config::Receiver;
use crate::domain::{News, NodeState, RunId};
use crate::host::Now;
use crate::store::edge::Write;

const LONG_WAIT: SignedDuration = SignedDuration::from_mins(10);
/// Longer than a restart or a change of network takes.
const LONG_ABSENCE: Duration = Duration::from_mins(5);

impl Core {
    /// A new receiver is told of what happens from now on.
    pub(super) fn restore_receivers(&mut self, configured: &[Receiver], mut stored: BTreeMap<String, u64>) {
        for id in configured.iter().map(Receiver::id) {
            match stored.remove(&id) {
                Some(cursor) => _ = self.receivers.insert(id, cursor),
                None => self.advance_receiver(id, self.last_change),
            }
        }
        self.effects.writes.extend(stored.into_keys().map(Write::RemoveReceiver));
    }

    pub fn receiver_cursor(&self, id: &str) -> Option<u64> {
        self.receivers.get(id).copied()
    }

    pub fn advance_receiver(&mut self, id: String, cursor: u64) {
        self.receivers.insert(id.clone(), cursor);
        self.effects.writes.push(Write::Receiver { id, cursor });
    }

    /// Tells the feed, once for each run, if what it has waited and has yet to wait is long.
    pub(super) fn on_wait_for_quota(&mut self, now: Now, id: &RunId, spent: Spent) {
        let Some(run) = self.runs.get_mut(id) else { return };
        if run.waits_long || spent.until.duration_since(run.created_at) < LONG_WAIT {
            return;
        }
        run.waits_long = true;
        let task = run.request.work.as_ref().map(|work| work.task);
        self.effects.writes.push(Write::WaitsLong(id.clone()));
        self.announce(
            now,
            News::Wait { run: id.clone(), task, until: spent.is_reset.then_some(spent.until) },
        );
    }

    pub(super) fn time_absence(&mut self, now: Now, alias: &str) {
        let timer = Timer::Absent(alias.to_owned());
        if self.nodes.get(alias).is_some_and(|node| node.record.announced == Some(NodeState::Offline)) {
            self.timers.start(timer, now.mono + LONG_ABSENCE.min(self.lost_after));
        } else {
            self.timers.cancel(&timer);
        }
    }
}
