//! Which account gets a run, or why none does.

use std::borrow::Cow;
use std::ops::Bound;
use std::time::Duration;

use tokio::time::Instant;

use super::Core;
use super::fleet::Node;
use super::health::{Health, Load};
use super::quota::{self, Spent};
use super::run::{OpenRun, Phase};
use crate::domain::{AN_APPROVAL, ErrorKind, Failure, Request, Target};
use crate::host::Now;
use crate::store::edge::{Account, AccountId};

/// A node whose link was lost is expected back within this time.
const REDIAL: Duration = Duration::from_secs(15);

pub enum Placement {
    On(AccountId),
    /// An account with quota left is online, but has no room.
    Busy {
        /// When one that is held back may get a run.
        look_again: Option<Instant>,
    },
    Offline,
    /// The earliest that any of the accounts comes back.
    Spent(Spent),
    /// No account of the target could take it.
    Nowhere,
}

/// An account that could take a run.
pub struct Candidate<'a> {
    alias: &'a String,
    pub node: &'a Node,
    pub target: &'a Target,
    pub account: Option<&'a Account>,
    pub left: Result<f64, Spent>,
    /// Its target's place among the run's, from 0.
    preference: usize,
}

impl Candidate<'_> {
    pub fn id(&self) -> AccountId {
        AccountId { node: self.alias.clone(), target: self.target.name.clone() }
    }

    /// A task has few runs to spend, so one that follows a failure is no trial of a failing account.
    fn is_suspect(&self, run: &OpenRun) -> bool {
        run.request.delay_sec.is_some()
            && matches!(self.node.health(&self.target.name), Health::Resting { .. })
    }

    /// It is not spent, broken or away.
    fn is_usable(&self, now: Now, run: &OpenRun) -> bool {
        let is_there = self.node.is_online() || self.awaited_until(now).is_some();
        self.left.is_ok() && self.is_awake(now) && !self.is_suspect(run) && is_there
    }

    fn is_awake(&self, now: Now) -> bool {
        self.node.health(&self.target.name).rests_until(now.mono).is_none()
    }

    /// Until when an account whose node is offline still counts as a choice.
    fn awaited_until(&self, now: Now) -> Option<Instant> {
        let until = self.node.cut_off_at? + REDIAL;
        (until > now.mono && self.is_awake(now)).then_some(until)
    }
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

    /// The offers that the run names: by its targets and node, or by its conversation's account.
    fn offers_for<'a>(
        &'a self,
        run: &'a OpenRun,
    ) -> impl Iterator<Item = (&'a String, &'a Node, &'a Target)> {
        let (request, home) = (&run.request, self.home(run));
        let offers = self.offers(home.map(|home| home.node.as_str()).or(request.node.as_deref()));
        offers.filter(move |(_, _, target)| {
            home.map_or_else(|| request.preference_for(target).is_some(), |home| home.target == target.name)
        })
    }

    pub(super) fn candidates<'a>(
        &'a self,
        now: Now,
        run: &'a OpenRun,
    ) -> impl Iterator<Item = Candidate<'a>> {
        let needs = run.request.needs();
        let able = self.offers_for(run).filter(move |(alias, node, target)| {
            // What an offline node said last may no longer hold when it is back.
            let is_fit = !node.is_online()
                || target.error.is_none() && needs.capabilities.iter().all(|needed| node.can(*needed));
            let could_not_start =
                unable_accounts(run).any(|id| id.node == **alias && id.target == target.name);
            is_fit && !could_not_start && target.meets(&needs).is_ok()
        });
        able.map(move |(alias, node, target)| {
            let account = self.accounts.get(alias).and_then(|accounts| accounts.get(&target.name));
            // A window may count for one model alone.
            let mut as_asked = Cow::Borrowed(target);
            if run.request.model.is_some() {
                as_asked.to_mut().model.clone_from(&run.request.model);
            }
            let left = if run.request.work.is_some() { quota::left_for_tasks } else { quota::left };
            let (left, preference) = (left(account, &as_asked, now.wall), run.request.preference_for(target));
            Candidate { alias, node, target, account, left, preference: preference.unwrap_or(0) }
        })
    }

    pub(super) fn has_spent_account(&self, now: Now, run: &OpenRun) -> bool {
        self.candidates(now, run).any(|candidate| candidate.left.is_err())
    }

    /// Only the first of the run's targets that has a usable account counts, even if that is busy.
    pub(super) fn place(&self, now: Now, run: &OpenRun) -> Placement {
        let candidates = || self.candidates(now, run);
        let first_usable = || candidates().filter(|it| it.is_usable(now, run)).map(|it| it.preference).min();
        let has_choice = !run.request.fallbacks.is_empty();
        let Some(preference) = has_choice.then(first_usable).flatten() else {
            return self.place_among(now, run, candidates());
        };
        let placement = self.place_among(now, run, candidates().filter(|it| it.preference == preference));
        // The choice of target changes when a rest ends, or when a node is no longer expected back.
        let changes = candidates()
            .flat_map(|it| [it.node.health(&it.target.name).rests_until(now.mono), it.awaited_until(now)]);
        let held_until = match placement {
            Placement::On(_) => return placement,
            Placement::Busy { look_again } => look_again,
            _ => None,
        };
        Placement::Busy { look_again: changes.chain([held_until]).flatten().min() }
    }

    /// The free account with most left in its tightest window; among equals, the least busy. A task
    /// stays with the account that it had, if that is free.
    fn place_among<'a>(
        &self,
        now: Now,
        run: &OpenRun,
        candidates: impl Iterator<Item = Candidate<'a>>,
    ) -> Placement {
        let (mut ready, mut offline, mut spent) = (Vec::new(), false, None::<Spent>);
        let mut awaited_until = None;
        for candidate in candidates {
            match candidate.left {
                Err(this) => spent = Some(spent.filter(|other| other.until <= this.until).unwrap_or(this)),
                Ok(_) if !candidate.node.is_online() => {
                    offline = true;
                    awaited_until = awaited_until.max(candidate.awaited_until(now));
                }
                Ok(percent) => ready.push((percent, candidate)),
            }
        }
        match spent {
            _ if !ready.is_empty() => self.choose(now, run, &ready, awaited_until),
            Some(spent) if !offline || run.request.fail_fast => Placement::Spent(spent),
            _ if offline => Placement::Offline,
            _ => Placement::Nowhere,
        }
    }

    /// `ready` are the accounts that are online, each with the percentage of its quota that is left.
    /// Another that is not resting is expected back until `awaited_until`.
    fn choose(
        &self,
        now: Now,
        run: &OpenRun,
        ready: &[(f64, Candidate)],
        awaited_until: Option<Instant>,
    ) -> Placement {
        let awake = ready.iter().filter(|(_, one)| one.is_awake(now)).count();
        let (mut best, mut look_again) = (None, None);
        for (percent, candidate @ Candidate { alias, node, target, .. }) in ready {
            let is_taken = shares_process(target, &run.request) && node.busy.contains_key(&target.name);
            if node.is_full(&run.request) || is_taken || candidate.needs_reading(now, run) {
                continue;
            }
            // An account is held back only for as long as there is another.
            let held_until = self.held_until(now, node, target);
            let has_alternative = awake > usize::from(candidate.is_awake(now));
            let held_until = if has_alternative { held_until } else { held_until.min(awaited_until) };
            if let Some(until) = held_until.max(candidate.staggered_until(now, run)) {
                look_again = Some(until.min(look_again.unwrap_or(until)));
                continue;
            }
            let is_new_to_task = !self.is_tasks_account(run, alias, &target.name);
            let rank = (
                candidate.is_suspect(run),
                candidate.preference,
                is_new_to_task,
                -percent,
                node.runs.len(),
                node.load.get(&target.name).copied().unwrap_or(0),
            );
            if best.as_ref().is_none_or(|(other, _)| rank < *other) {
                best = Some((rank, candidate));
            }
        }
        best.map_or(Placement::Busy { look_again }, |(_, candidate)| Placement::On(candidate.id()))
    }

    fn held_until(&self, now: Now, node: &Node, target: &Target) -> Option<Instant> {
        let load = node.runs.iter().map(|id| &self.runs[id]).filter_map(|run| match &run.phase {
            Phase::Dispatched { attempt, since, .. } if attempt.account.target == target.name => {
                Some(Load { since: *since, has_output: run.progress.touched })
            }
            _ => None,
        });
        node.health(&target.name).held_until(now.mono, load)
    }

    /// Why a run that cannot go now should not wait either.
    pub(super) fn hopeless(&self, now: Now, run: &OpenRun, placement: &Placement) -> Option<Failure> {
        let (target, fail_fast) = (&run.request.targets_in_words(), run.request.fail_fast);
        match *placement {
            Placement::On(_) | Placement::Busy { .. } => None,
            Placement::Spent(spent) => {
                let wait = Duration::try_from(spent.until.duration_since(now.wall)).unwrap_or_default();
                let is_worth_it = spent.is_reset || run.request.wait_sec.is_some();
                let in_time = is_worth_it && wait < run.queue_deadline.saturating_duration_since(now.mono);
                (fail_fast || !in_time).then(|| quota::failure(target, spent))
            }
            Placement::Offline if !fail_fast => None,
            Placement::Offline => Some(Failure::new(
                ErrorKind::Unavailable,
                format!("no node with {target} is online; start one"),
            )),
            Placement::Nowhere => Some(self.why_nowhere(run)),
        }
    }

    fn why_nowhere(&self, run: &OpenRun) -> Failure {
        if let Some(declined) =
            run.declined.iter().rfind(|declined| declined.failure.kind != ErrorKind::Quota)
        {
            return declined.failure.clone();
        }
        let (target, needs) = (run.request.targets_in_words(), run.request.needs());
        let unfit = self.offers_for(run).find_map(|(alias, node, offered)| match &offered.error {
            Some(error) => Some(format!("{} is broken on node {alias}: {error}", offered.name)),
            None if needs.capabilities.iter().all(|needed| node.can(*needed)) => None,
            None => Some(format!("node {alias} would ignore part of this request; upgrade iop there")),
        });
        let message = unfit.unwrap_or_else(|| match &run.request.node {
            Some(alias) if !self.nodes.contains_key(alias) => {
                format!("node {alias} was removed before the run started")
            }
            _ if self.home(run).is_some() => {
                format!(
                    "the conversation cannot go on, since its account of {target} is gone; start a new one"
                )
            }
            _ => format!("no node offers {target} for this run any more; see `iop nodes`"),
        });
        Failure::new(ErrorKind::Unavailable, message)
    }

    pub(super) fn waiting_for(&self, now: Now, run: &OpenRun) -> Option<String> {
        let target = run.request.targets_in_words();
        match &run.phase {
            Phase::Paused => {
                let pause = run.paused_until?.saturating_duration_since(now.mono);
                Some(format!("another try at {:.0}", now.wall.checked_add(pause).ok()?))
            }
            Phase::Behind => Some("an earlier run of its conversation".to_owned()),
            Phase::Queued(_) => Some(match self.place(now, run) {
                Placement::On(_) | Placement::Busy { .. } => format!("room on a node with {target}"),
                Placement::Offline | Placement::Nowhere => format!("a node with {target} to come online"),
                Placement::Spent(Spent { until, is_reset, is_reserve }) => {
                    let why = if is_reserve { ", which is down to its reserve," } else { "" };
                    let what = if is_reset { "reset" } else { "be tried again" };
                    format!("the quota of {target}{why} to {what} at {until:.0}")
                }
            }),
            Phase::Dispatched { attempt, .. } => {
                let alias = &attempt.account.node;
                if self.nodes.get(alias)?.ready_link().is_none() {
                    return Some(format!("node {alias} to come back"));
                }
                run.progress.open_approvals().next().map(|_| AN_APPROVAL.to_owned())
            }
        }
    }
}

/// Those that could not start the run, and do not get it again. A spent one may, after its reset.
pub fn unable_accounts(run: &OpenRun) -> impl Iterator<Item = &AccountId> {
    let unable = run.declined.iter().filter(|declined| declined.failure.kind != ErrorKind::Quota);
    unable.map(|declined| &declined.account)
}

pub fn shares_process(target: &Target, request: &Request) -> bool {
    // A command that keeps no conversations has no headless process to give the other runs.
    target.abilities.shared_process && (request.is_plain() || !target.abilities.conversations)
}
