//! Tasks that wait for quota: reading it afresh for them, and starting them one by one after a reset.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;
use tracing::debug;

use super::Core;
use super::accounts::FRESH;
use super::placement::Candidate;
use super::run::OpenRun;
use crate::domain::RunId;
use crate::host::Now;
use crate::store::edge::{Account, AccountId};

/// How often a spent account is read while a task waits for it. A vendor may give quota back early.
const POLL: SignedDuration = SignedDuration::from_mins(10);
/// After a probe has failed, tasks go by what is known for this long.
const PROBE_PAUSE: Duration = Duration::from_mins(5);
/// Between two tasks that have waited for one account's reset.
const STAGGER: Duration = Duration::from_secs(5);

/// One account's part in this.
#[derive(Clone, Copy, Default)]
pub struct Waking {
    unreadable_until: Option<Instant>,
    next_start: Option<Instant>,
}

impl Waking {
    pub fn on_failed_probe(&mut self, now: Instant) {
        self.unreadable_until = Some(now + PROBE_PAUSE);
    }
}

impl Candidate<'_> {
    fn waking(&self) -> Waking {
        self.node.waking.get(&self.target.name).copied().unwrap_or_default()
    }

    /// Whether its quota is to be read before it gets this run.
    pub fn needs_reading(&self, now: Now, run: &OpenRun) -> bool {
        let can_read = self.target.abilities.quota
            && self.node.is_online()
            && self.waking().unreadable_until.is_none_or(|until| until <= now.mono);
        if run.request.work.is_none() || !can_read {
            return false;
        }
        let read_at = self.account.and_then(|account| account.read_at);
        let is_older = |at: Option<Timestamp>, age| {
            at.is_none_or(|at| !(SignedDuration::ZERO..age).contains(&now.wall.duration_since(at)))
        };
        if self.left.is_err() {
            let refused_at = self.account.and_then(|account| Some(account.last_quota_error.as_ref()?.at));
            return is_older(read_at, POLL) && is_older(refused_at, POLL);
        }
        let has_reserve = self.target.reserve_percent.is_some() && !self.node.is_full(&run.request);
        came_back_at(self.account, now) > read_at || has_reserve && is_older(read_at, FRESH)
    }

    /// When it is this run's turn, if another that waited for the same reset has just started.
    pub fn staggered_until(&self, now: Now, run: &OpenRun) -> Option<Instant> {
        self.waking().next_start.filter(|at| *at > now.mono && has_waited_for(self.account, now, run))
    }
}

impl Core {
    pub(super) fn read_quota_for(&mut self, now: Now, id: &RunId) {
        let run = &self.runs[id];
        if run.request.work.is_none() {
            return;
        }
        let stale = self.candidates(now, run).filter(|candidate| candidate.needs_reading(now, run));
        for account in Vec::from_iter(stale.map(|candidate| candidate.id())) {
            if self.start_probe(now, &account) {
                debug!(path = "quota read for a task", node = account.node);
            }
        }
    }

    pub(super) fn stagger_after(&mut self, now: Now, id: &RunId, account: &AccountId) {
        if has_waited_for(self.account(account), now, &self.runs[id])
            && let Some(node) = self.nodes.get_mut(&account.node)
        {
            debug!(path = "task woken after a reset", run = %id);
            node.waking.entry(account.target.clone()).or_default().next_start = Some(now.mono + STAGGER);
        }
    }
}

fn came_back_at(account: Option<&Account>, now: Now) -> Option<Timestamp> {
    account?.back_at.filter(|at| *at <= now.wall)
}

fn has_waited_for(account: Option<&Account>, now: Now, run: &OpenRun) -> bool {
    run.request.work.is_some() && Some(run.created_at) < came_back_at(account, now)
}
