//! Which account gets a run, and when.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use tracing::debug;

use super::fleet::Node;
use super::quota::{self, Spent};
use super::{Core, OpenRun, Timer, attempt_id};
use crate::domain::{Body, ErrorKind, Failure, Needs, Request, RunId, Target};
use crate::host::Now;
use crate::store::edge::{AccountId, Attempt, Write};
use crate::wire::{Dispatch, FromEdge};

/// Resets are wall times, which can jump, so a run that waits for one looks again this often.
const RESET_POLL: Duration = Duration::from_secs(5);

/// Runs of one lane can go to the same accounts: where the oldest cannot go, none can. So routing
/// costs no more for a long queue than for a short one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    target: String,
    node: Option<String>,
    account: Option<AccountId>,
    needs: Needs,
    fail_fast: bool,
}

pub enum Placement {
    On(AccountId),
    /// An account with quota left is online, but has no room.
    Busy,
    Offline,
    /// The earliest that any of the accounts comes back.
    Spent(Spent),
    /// No account of the target could take it.
    Nowhere,
}

impl Core {
    /// Each target with its node, on all nodes or on one.
    pub(super) fn offers(
        &self,
        alias: Option<&str>,
    ) -> impl Iterator<Item = (&String, &Node, &Target)> + use<'_> {
        let bound = alias.map_or(Bound::Unbounded, Bound::Included);
        let nodes = self.nodes.range::<str, _>((bound, bound));
        nodes.flat_map(|(alias, node)| node.record.targets.iter().map(move |target| (alias, node, target)))
    }

    /// Lets a run wait: for an account, or first for the earlier runs of its conversation.
    pub(super) fn enqueue(&mut self, id: &RunId) {
        let run = &self.runs[id];
        self.timers.start(Timer::Queued(id.clone()), run.queue_deadline);
        let talk = self.talk(run);
        if talk.is_some_and(|talk| talk.runs.front() != Some(id)) {
            return;
        }
        let request = &run.request;
        let lane = Lane {
            target: request.target.clone(),
            node: request.node.clone(),
            account: talk.and_then(|talk| talk.record.account.clone()),
            needs: request.needs(),
            fail_fast: request.fail_fast,
        };
        self.lanes.entry(lane.clone()).or_default().insert(run.arrival, id.clone());
        self.runs.get_mut(id).expect("indexed above").lane = Some(lane);
        self.reroute = true;
    }

    pub(super) fn dequeue(&mut self, id: &RunId) {
        self.timers.cancel(&Timer::Queued(id.clone()));
        let Some(run) = self.runs.get_mut(id) else { return };
        if let Some(lane) = run.lane.take()
            && let Some(waiting) = self.lanes.get_mut(&lane)
        {
            waiting.remove(&run.arrival);
            if waiting.is_empty() {
                self.lanes.remove(&lane);
            }
        }
    }

    /// Places every run that can go, oldest first.
    pub(super) fn route(&mut self, now: Now) {
        while std::mem::take(&mut self.reroute) {
            let head = |core: &Self, lane: &Lane| {
                core.lanes.get(lane)?.first_key_value().map(|(arrival, id)| (*arrival, id.clone()))
            };
            let mut heads: BTreeSet<_> = self.lanes.keys().filter_map(|lane| head(self, lane)).collect();
            while let Some((_, id)) = heads.pop_first() {
                let run = &self.runs[&id];
                let lane = run.lane.clone().expect("a run in a lane knows it");
                match self.place(now, run) {
                    Placement::On(account) => self.dispatch(now, &id, account),
                    placement => match self.hopeless(now, run, &placement) {
                        Some(failure) => self.fail(now, &id, failure),
                        None => {
                            if self.has_spent_account(now, run) {
                                self.timers.start(Timer::Route, now.mono + RESET_POLL);
                            }
                            continue;
                        }
                    },
                }
                heads.extend(head(self, &lane));
            }
        }
    }

    /// For a run that [`Core::route`] has not looked at, since older ones wait before it.
    pub(super) fn fail_if_hopeless(&mut self, now: Now, id: &RunId) {
        let waiting = self.runs.get(id).filter(|run| run.lane.is_some());
        if let Some(failure) = waiting.and_then(|run| self.hopeless(now, run, &self.place(now, run))) {
            self.fail(now, id, failure);
        }
    }

    pub(super) fn give_up_waiting(&mut self, now: Now, id: &RunId) {
        let Some(run) = self.runs.get(id) else { return };
        debug!(path = "queue timed out", run = %id);
        let failure = match self.place(now, run) {
            Placement::Spent(spent) => quota::refusal(&run.request.target, spent),
            _ => {
                let (seconds, what) = (run.request.time_limit().as_secs(), self.waiting_for(now, run));
                let what = what.unwrap_or_else(|| "a node".to_owned());
                Failure::new(
                    ErrorKind::Unavailable,
                    format!("the run waited {seconds} s for {what}, and did not start"),
                )
            }
        };
        self.fail(now, id, failure);
    }

    pub(super) fn waiting_for(&self, now: Now, run: &OpenRun) -> Option<String> {
        if let Some(live) = run.live_attempt() {
            let alias = &live.account.node;
            return self
                .nodes
                .get(alias)?
                .ready_link()
                .is_none()
                .then(|| format!("node {alias} to come back"));
        }
        if run.lane.is_none() {
            return Some("an earlier run of its conversation".to_owned());
        }
        let target = &run.request.target;
        Some(match self.place(now, run) {
            Placement::On(_) | Placement::Busy => format!("room on a node with {target}"),
            Placement::Offline | Placement::Nowhere => format!("a node with {target} to come online"),
            Placement::Spent(spent) => format!("the quota of {target} to reset at {:.0}", spent.until),
        })
    }

    /// The accounts that could take the run, each with its quota.
    fn candidates<'a>(&'a self, now: Now, run: &'a OpenRun) -> impl Iterator<Item = Candidate<'a>> {
        let request = &run.request;
        let home = self.talk(run).and_then(|talk| talk.record.account.as_ref());
        let offers = self.offers(home.map(|home| home.node.as_str()).or(request.node.as_deref()));
        let offers = offers.filter(move |(_, _, target)| {
            home.map_or_else(|| target.answers_to(&request.target), |home| home.target == target.name)
                && target.accepts(request).is_ok()
        });
        offers.map(move |(alias, node, target)| {
            let account = self.accounts.get(alias).and_then(|accounts| accounts.get(&target.name));
            Candidate { alias, node, target, left: quota::left(account, target, now.wall) }
        })
    }

    fn has_spent_account(&self, now: Now, run: &OpenRun) -> bool {
        self.candidates(now, run).any(|candidate| candidate.left.is_err())
    }

    /// The free account with most left in its tightest window; among equals, the least busy.
    pub(super) fn place(&self, now: Now, run: &OpenRun) -> Placement {
        let (mut best, mut busy, mut offline, mut spent) = (None, false, false, None::<Spent>);
        // A logged-out account fails at once, and so would be free to fail the whole queue.
        let is_sound = |one: &Candidate| {
            one.left.is_ok() && one.node.is_online() && !self.is_logged_out(one.alias, one.target)
        };
        let has_choice = !self.logged_out.is_empty() && self.candidates(now, run).any(|one| is_sound(&one));
        for Candidate { alias, node, target, left } in self.candidates(now, run) {
            match left {
                _ if has_choice && self.is_logged_out(alias, target) => {}
                Err(this) => spent = Some(spent.filter(|other| other.until <= this.until).unwrap_or(this)),
                Ok(_) if !node.is_online() => offline = true,
                Ok(_) if node.runs.len() >= node.setup.max_runs as usize => busy = true,
                Ok(_) if shares_process(target, &run.request) && node.busy.contains_key(&target.name) => {
                    busy = true
                }
                Ok(percent) => {
                    let rank = (-percent, node.runs.len(), node.load.get(&target.name).copied().unwrap_or(0));
                    if best.as_ref().is_none_or(|(other, _, _)| rank < *other) {
                        best = Some((rank, alias, target));
                    }
                }
            }
        }
        match (best, spent) {
            (Some((_, alias, target)), _) => {
                Placement::On(AccountId { node: alias.clone(), target: target.name.clone() })
            }
            _ if busy => Placement::Busy,
            (_, Some(spent)) if !offline || run.request.fail_fast => Placement::Spent(spent),
            _ if offline => Placement::Offline,
            _ => Placement::Nowhere,
        }
    }

    /// Why a run that cannot go now should not wait either.
    fn hopeless(&self, now: Now, run: &OpenRun, placement: &Placement) -> Option<Failure> {
        let (target, fail_fast) = (&run.request.target, run.request.fail_fast);
        let unavailable = |message| Some(Failure::new(ErrorKind::Unavailable, message));
        match *placement {
            Placement::On(_) | Placement::Busy => None,
            Placement::Spent(spent) => {
                let wait = Duration::try_from(spent.until.duration_since(now.wall)).unwrap_or_default();
                let in_time = spent.is_reset && wait < run.queue_deadline.saturating_duration_since(now.mono);
                (fail_fast || !in_time).then(|| quota::refusal(target, spent))
            }
            Placement::Offline if !fail_fast => None,
            Placement::Offline => unavailable(format!("no node with {target} is online; start one")),
            Placement::Nowhere if self.talk(run).is_some_and(|talk| talk.record.account.is_some()) => {
                unavailable(format!(
                    "the conversation cannot go on, since its account of {target} is gone; start a new one"
                ))
            }
            Placement::Nowhere => {
                unavailable(format!("no node offers {target} for this run any more; see `iop nodes`"))
            }
        }
    }

    fn dispatch(&mut self, now: Now, id: &RunId, account: AccountId) {
        self.dequeue(id);
        let link = self.nodes[&account.node].link.as_ref().expect("only an online node is chosen");
        let run = self.runs.get_mut(id).expect("only an open run is placed");
        let refused = run.attempt.take();
        let number = refused.as_ref().map_or(1, |refused| refused.number + 1);
        let attempt = Attempt {
            number,
            account: account.clone(),
            node_store: link.store_id.clone(),
            cursor: 0,
            refused: false,
        };
        run.attempt = Some(attempt.clone());
        self.effects.writes.push(Write::Attempt { run: id.clone(), attempt });
        if let Some(Attempt { account: AccountId { node, target }, .. }) = refused {
            debug!(path = "moved for quota", run = %id);
            let message = format!(
                "the quota of {target} on {node} is spent; moving to {} on {}",
                account.target, account.node
            );
            self.record(now, id, Body::notice(message));
        }
        self.change_conversation(id, |conversation| conversation.account = Some(account));
        self.occupy(id);
        self.send_dispatch(id);
    }

    /// Counts a run's live attempt against its node.
    pub(super) fn occupy(&mut self, id: &RunId) {
        let run = &self.runs[id];
        let Some(AccountId { node, target }) = run.live_attempt().map(|live| &live.account) else { return };
        let Some(node) = self.nodes.get_mut(node) else { return };
        node.runs.insert(id.clone());
        *node.load.entry(target.clone()).or_default() += 1;
        if node.target(target).is_some_and(|target| shares_process(target, &run.request)) {
            node.busy.insert(target.clone(), id.clone());
        }
    }

    /// Frees the room that a run's live attempt took, and tells its node that the attempt is closed.
    pub(super) fn vacate(&mut self, id: &RunId) {
        let Some(live) = self.runs.get(id).and_then(OpenRun::live_attempt) else { return };
        let (AccountId { node: alias, target }, attempt) = (live.account.clone(), attempt_id(id, live));
        let Some(node) = self.nodes.get_mut(&alias) else { return };
        node.runs.remove(id);
        node.load.entry(target).and_modify(|load| *load -= 1);
        node.busy.retain(|_, run| run != id);
        if node.runs.is_empty() {
            self.timers.cancel(&Timer::Lost(alias.clone()));
        }
        self.reroute = true;
        self.send(&alias, FromEdge::Release(attempt));
    }

    pub(super) fn send_dispatch(&mut self, id: &RunId) {
        let run = &self.runs[id];
        let Some(live) = run.live_attempt() else { return };
        let mut request = run.request.clone();
        if request.target != live.account.target {
            Arc::make_mut(&mut request).target = live.account.target.clone();
        }
        let resume = self.talk(run).and_then(|talk| talk.record.session.clone());
        let dispatch = Dispatch { attempt: attempt_id(id, live), request, resume, cancelled: run.cancelled };
        self.send(&live.account.node.clone(), FromEdge::Dispatch(dispatch));
    }
}

struct Candidate<'a> {
    alias: &'a String,
    node: &'a Node,
    target: &'a Target,
    left: Result<f64, Spent>,
}

pub fn shares_process(target: &Target, request: &Request) -> bool {
    target.abilities.shared_process && request.is_plain()
}
