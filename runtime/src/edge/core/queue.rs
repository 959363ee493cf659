//! Runs that wait for an account, and their dispatch to one.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tracing::debug;

use super::placement::{Placement, shares_process, unable_accounts};
use super::run::{OpenRun, Phase, attempt_id};
use super::{Core, Timer, quota};
use crate::domain::{Body, ErrorKind, Failure, Needs, News, RunId, State};
use crate::host::Now;
use crate::store::edge::{AccountId, Attempt, Declined, Write};
use crate::wire::{Dispatch, FromEdge};

/// Resets are wall times, which can jump, so a run that waits for one looks again this often.
const RESET_POLL: Duration = Duration::from_secs(5);

/// Runs of one lane can go to the same accounts: where the oldest cannot go, none can. So routing
/// costs no more for a long queue than for a short one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    targets: Vec<String>,
    model: Option<String>,
    node: Option<String>,
    account: Option<AccountId>,
    unable: BTreeSet<AccountId>,
    needs: Needs,
    fail_fast: bool,
    is_retry: bool,
}

impl Core {
    /// Lets a run wait: for an account, or first for its back-off or the earlier runs of its conversation.
    pub(super) fn enqueue(&mut self, id: &RunId) {
        let run = &self.runs[id];
        self.timers.start(Timer::Queued(id.clone()), run.queue_deadline);
        if self.conversation(run).is_some_and(|conversation| conversation.runs.front() != Some(id)) {
            return;
        }
        if let Some(until) = run.paused_until {
            self.timers.start(Timer::Paused(id.clone()), until);
            self.runs.get_mut(id).expect("indexed above").phase = Phase::Paused;
            return;
        }
        let request = &run.request;
        let lane = Lane {
            targets: request.targets().cloned().collect(),
            model: request.model.clone(),
            is_retry: request.delay_sec.is_some(),
            node: request.node.clone(),
            account: self.home(run).cloned(),
            unable: unable_accounts(run).cloned().collect(),
            needs: request.needs(),
            fail_fast: request.fail_fast,
        };
        self.lanes.entry(lane.clone()).or_default().insert(run.arrival, id.clone());
        self.runs.get_mut(id).expect("indexed above").phase = Phase::Queued(lane);
        self.reroute = true;
    }

    pub(super) fn end_pause(&mut self, id: &RunId) {
        if let Some(run) = self.runs.get_mut(id) {
            run.paused_until = None;
            self.enqueue(id);
        }
    }

    /// Takes a run out of the queue. The caller then dispatches or ends it.
    pub(super) fn dequeue(&mut self, id: &RunId) {
        self.timers.cancel(&Timer::Queued(id.clone()));
        self.timers.cancel(&Timer::Paused(id.clone()));
        if let Some(OpenRun { phase: Phase::Queued(lane), arrival, .. }) = self.runs.get(id)
            && let Some(waiting) = self.lanes.get_mut(lane)
        {
            waiting.remove(arrival);
            if waiting.is_empty() {
                self.lanes.remove(lane);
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
                self.read_quota_for(now, &id);
                let run = &self.runs[&id];
                let Phase::Queued(lane) = &run.phase else { unreachable!("a run in a lane is queued") };
                let (lane, placement) = (lane.clone(), self.place(now, run));
                if let Placement::On(account) = placement {
                    self.dispatch(now, &id, account);
                } else if let Some(failure) = self.hopeless(now, run, &placement) {
                    self.fail(now, &id, failure);
                } else {
                    if self.has_spent_account(now, run) {
                        self.timers.start(Timer::ResetPoll, now.mono + RESET_POLL);
                    }
                    match placement {
                        Placement::Busy { look_again: Some(at) } => {
                            _ = self.timers.start(Timer::HoldEnds(at), at)
                        }
                        Placement::Spent(spent) => self.on_wait_for_quota(now, &id, spent),
                        _ => {}
                    }
                    continue;
                }
                heads.extend(head(self, &lane));
            }
        }
    }

    /// For a run that [`Core::route`] has not looked at, since older ones wait before it.
    pub(super) fn fail_if_hopeless(&mut self, now: Now, id: &RunId) {
        let waiting = self.runs.get(id).filter(|run| matches!(run.phase, Phase::Queued(_)));
        if let Some(failure) = waiting.and_then(|run| self.hopeless(now, run, &self.place(now, run))) {
            self.fail(now, id, failure);
        }
    }

    pub(super) fn give_up_waiting(&mut self, now: Now, id: &RunId) {
        // One that may not wait at all can still start at once.
        self.route(now);
        let Some(run) = self.runs.get(id).filter(|run| run.attempt().is_none()) else { return };
        debug!(path = "queue timed out", run = %id);
        let failure = match self.place(now, run) {
            Placement::Spent(spent) => quota::failure(&run.request.targets_in_words(), spent),
            _ => {
                let (seconds, what) = (run.request.wait_limit().as_secs(), self.waiting_for(now, run));
                let what = what.unwrap_or_else(|| "a node".to_owned());
                Failure::new(
                    ErrorKind::Unavailable,
                    format!("the run waited {seconds} s for {what}, and did not start"),
                )
            }
        };
        self.fail(now, id, failure);
    }

    fn dispatch(&mut self, now: Now, id: &RunId, account: AccountId) {
        self.dequeue(id);
        let node = self.nodes.get_mut(&account.node).expect("only a known node is chosen");
        node.health_mut(&account.target).on_dispatch(now.mono);
        let node_store = node.link.as_ref().expect("only an online node is chosen").store_id.clone();
        let run = self.runs.get_mut(id).expect("only an open run is placed");
        let number = run.declined.len() as u32 + 1;
        let attempt = Attempt { number, account: account.clone(), node_store, cursor: 0 };
        run.phase = Phase::Dispatched { attempt: attempt.clone(), since: now.mono, cancelled: false };
        let notice = run.declined.last().map(|declined| moving_notice(declined, &account));

        self.effects.writes.push(Write::Attempt { run: id.clone(), attempt });
        let node = Some(account.node.clone());
        self.announce(now, News::Run { run: id.clone(), state: State::Running, node });
        if let Some(notice) = notice {
            self.record(now, id, Body::notice(notice));
        }
        self.on_task_dispatch(now, id, &account);
        self.stagger_after(now, id, &account);
        self.change_conversation(id, |conversation| conversation.account = Some(account));
        self.occupy(id);
        self.send_dispatch(id);
    }

    /// Counts a run's live attempt against its node.
    pub(super) fn occupy(&mut self, id: &RunId) {
        let run = &self.runs[id];
        let Some(AccountId { node, target }) = run.attempt().map(|live| &live.account) else { return };
        let Some(node) = self.nodes.get_mut(node) else { return };
        node.runs.insert(id.clone());
        *node.load.entry(target.clone()).or_default() += 1;
        if node.target(target).is_some_and(|target| shares_process(target, &run.request)) {
            node.busy.insert(target.clone(), id.clone());
        }
    }

    /// Frees the room that a run's live attempt took, and tells its node that the attempt is closed.
    pub(super) fn vacate(&mut self, id: &RunId) {
        let Some(live) = self.runs.get(id).and_then(OpenRun::attempt) else { return };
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
        let Some(live) = run.attempt() else { return };
        let mut request = run.request.clone();
        if request.target != live.account.target {
            Arc::make_mut(&mut request).target = live.account.target.clone();
        }
        let conversation = self.conversation(run).map(|conversation| &conversation.record);
        // The request may spell the folder another way, and an agent finds its session by the path.
        if let Some(conversation) = conversation.filter(|conversation| conversation.cwd != request.cwd) {
            Arc::make_mut(&mut request).cwd.clone_from(&conversation.cwd);
        }
        let resume = conversation.and_then(|conversation| conversation.session.clone());
        let dispatch =
            Dispatch { attempt: attempt_id(id, live), request, resume, cancelled: run.is_cancelled() };
        self.send(&live.account.node.clone(), FromEdge::Dispatch(dispatch));
    }
}

fn moving_notice(Declined { account: from, failure }: &Declined, to: &AccountId) -> String {
    let name = |account: &AccountId| format!("{} on {}", account.target, account.node);
    if failure.kind != ErrorKind::Quota {
        debug!(path = "moved from a broken account");
        return format!(
            "{} could not start the run ({}); moving to {}",
            name(from),
            failure.message,
            name(to)
        );
    }
    debug!(path = "moved for quota");
    if from == to {
        format!("the quota of {} was spent; trying it again", name(from))
    } else {
        format!("the quota of {} is spent; moving to {}", name(from), name(to))
    }
}
