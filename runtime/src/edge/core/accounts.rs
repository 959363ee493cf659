//! What the edge learns of accounts: from probes, and from runs.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tracing::debug;

use super::health::Health;
use super::{Core, Question, Timer, quota};
use crate::domain::usage::{AccountUsage, QuotaError, Reading, Source};
use crate::domain::{Failure, News, Target, TokenUsage};
use crate::edge::Refusal;
use crate::host::Now;
use crate::limits::PROBE_TIME_MAX;
use crate::store::edge::{Account, AccountId, Write};
use crate::wire::FromEdge;

/// A reading this young is shown without a new probe.
pub const FRESH: SignedDuration = SignedDuration::from_secs(60);
/// The node keeps its own limit. This one is for a node that does not answer at all.
const PROBE_WAIT: Duration = PROBE_TIME_MAX.saturating_add(Duration::from_secs(5));

#[derive(Clone, Debug, Default)]
pub struct UsageQuery {
    pub target: Option<String>,
    pub node: Option<String>,
    pub probe: Probe,
}

/// Which of the accounts are asked for their quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Probe {
    None,
    /// Those with no reading under a minute old.
    #[default]
    Stale,
    All,
}

impl Core {
    /// The accounts that the query names, each with whether a probe of it is under way. One
    /// that is under way already is shared.
    pub fn probe(&mut self, now: Now, query: &UsageQuery) -> Result<Vec<(AccountId, bool)>, Refusal> {
        let node = query.node.as_deref();
        node.map(|alias| self.node(alias)).transpose()?;
        let name = query.target.as_ref().map(|name| self.full_target_name(name, node)).transpose()?;
        let named = self
            .offers(node)
            .filter(|(_, _, target)| name.as_ref().is_none_or(|name| target.answers_to(name)));
        let named: Vec<_> = named
            .map(|(alias, node, target)| {
                let id = AccountId { node: alias.clone(), target: target.name.clone() };
                let age = self
                    .account(&id)
                    .and_then(|account| account.read_at)
                    .map(|at| now.wall.duration_since(at));
                let is_fresh = age.is_some_and(|age| !age.is_negative() && age < FRESH);
                let is_wanted = query.probe == Probe::All || query.probe == Probe::Stale && !is_fresh;
                (id, target.abilities.quota && node.is_online() && is_wanted)
            })
            .collect();
        for (id, _) in named.iter().filter(|(_, probed)| *probed) {
            if !self.start_probe(now, id) {
                debug!(path = "probe shared", node = id.node);
            }
        }
        Ok(named)
    }

    /// False if one is under way already.
    pub(super) fn start_probe(&mut self, now: Now, id: &AccountId) -> bool {
        let is_new = self.timers.start(Timer::Probe(id.clone()), now.mono + PROBE_WAIT);
        if is_new {
            self.send(&id.node, FromEdge::Probe { target: id.target.clone() });
        }
        is_new
    }

    pub fn usage(&self, now: Now, id: &AccountId) -> Option<AccountUsage> {
        let (node, target) = (self.nodes.get(&id.node)?, self.target(id)?);
        let account = self.account(id).cloned().unwrap_or_default();
        let spent_until = quota::left(Some(&account), target, now.wall).err().map(|spent| spent.until);
        let offline = (!node.is_online()).then(|| format!("node {} is offline", id.node));
        let login_failure = node.health(&id.target).login_failure();
        let logged_out = login_failure.map(|failure| format!("its last run failed: {}", failure.message));
        let Account { reading, read_at, last_quota_error, input_tokens, output_tokens, .. } = account;
        let (source, windows, raw) =
            reading.map_or_else(Default::default, |r| (Some(r.source), r.windows, r.raw));
        Some(AccountUsage {
            node: id.node.clone(),
            target: id.target.clone(),
            source,
            read_at,
            windows,
            raw,
            error: offline.or(logged_out).or_else(|| self.probe_errors.get(id).cloned()),
            readable: target.abilities.quota,
            spent_until,
            input_tokens,
            output_tokens,
            last_quota_error,
        })
    }

    pub(super) fn on_usage(
        &mut self,
        now: Now,
        alias: &str,
        target: String,
        reading: Result<Reading, String>,
    ) {
        let id = AccountId { node: alias.to_owned(), target };
        if self.target(&id).is_none() {
            return;
        }
        let reading = match reading {
            Ok(reading) => reading,
            Err(error) => return self.end_probe(now, id, Some(error)),
        };
        let from_run = reading.source == Source::Run;
        if from_run && reading.windows.is_empty() {
            return;
        }
        // A probe that was given up may have read the quota before a refusal that came since.
        let is_awaited = self.timers.is_running(&Timer::Probe(id.clone()));
        let is_news = from_run || is_awaited && !self.overtaken_probes.contains(&id);
        for (sharer, target) in self.sharers(&id) {
            // One profile's failure to read the quota says nothing of what another has read.
            if sharer == id || !reading.windows.is_empty() {
                let shows_room = is_news && quota::shows_room(&reading.windows, &target);
                self.keep_reading(now, &sharer, reading.clone(), shows_room);
            }
        }
        self.reroute = true;
        if !from_run {
            self.end_probe(now, id, None);
        }
    }

    fn keep_reading(&mut self, now: Now, id: &AccountId, mut reading: Reading, shows_room: bool) {
        if let Some(health) = self.health_mut(id)
            && health.login_failure().is_some()
            && !reading.windows.is_empty()
        {
            *health = Health::UNKNOWN;
        }
        self.change_account(now, id, |account| {
            if reading.source == Source::Run {
                // A run says nothing of the windows of other models.
                let old = account.reading.take().into_iter().flat_map(|old| old.windows);
                let kept: Vec<_> = old
                    .filter(|w| w.model.is_some() && !reading.windows.iter().any(|new| new.label == w.label))
                    .collect();
                reading.windows.extend(kept);
            }
            (account.reading, account.read_at) = (Some(reading), Some(now.wall));
            account.spent &= !shows_room;
        });
        self.probe_errors.remove(id);
        self.announce_quota(now, id);
    }

    pub(super) fn end_probe(&mut self, now: Now, id: AccountId, error: Option<String>) {
        if let Some(node) = self.nodes.get_mut(&id.node).filter(|node| error.is_some() && node.is_online()) {
            node.waking.entry(id.target.clone()).or_default().on_failed_probe(now.mono);
        }
        self.reroute = true;
        self.timers.cancel(&Timer::Probe(id.clone()));
        self.overtaken_probes.remove(&id);
        self.effects.answers.push((Question::Probe(id.clone()), error.is_none()));
        self.probe_errors.extend(error.map(|error| (id, error)));
    }

    pub(super) fn abandon_probes(&mut self, now: Now, alias: &str) {
        let targets = self.offers(Some(alias)).map(|(_, _, target)| target.name.clone());
        for target in targets.collect::<Vec<_>>() {
            let id = AccountId { node: alias.to_owned(), target };
            if self.timers.cancel(&Timer::Probe(id.clone())) {
                self.end_probe(now, id, Some(format!("node {alias} went offline during the probe")));
            }
        }
    }

    /// Marks the account as spent, with those that share its quota, and gives its reset if that is known.
    pub(super) fn on_quota_error(
        &mut self,
        now: Now,
        id: &AccountId,
        failure: &Failure,
    ) -> Option<Timestamp> {
        let refused = self.target(id)?.clone();
        let reading = self.account(id).and_then(|account| account.reading.as_ref());
        let windows = reading.map(|reading| reading.windows.clone()).unwrap_or_default();
        for (sharer, target) in self.sharers(id) {
            // Any sharer's probe would be taken as a reading of this account too.
            if self.timers.is_running(&Timer::Probe(sharer.clone())) {
                self.overtaken_probes.insert(sharer.clone());
            }
            if quota::is_shared(failure, &windows, &refused, &target) {
                self.change_account(now, &sharer, |account| {
                    account.spent = true;
                    account.resets_at = quota::expected_reset(failure.resets_at, Some(now.wall));
                    account.last_quota_error =
                        Some(QuotaError { at: now.wall, message: failure.message.clone() });
                });
                self.announce_quota(now, &sharer);
            }
        }
        let spent = quota::left(self.account(id), &refused, now.wall).err()?;
        spent.is_reset.then_some(spent.until)
    }

    /// The account itself, and those of its node that use the same login.
    fn sharers(&self, id: &AccountId) -> Vec<(AccountId, Target)> {
        let login = self.target(id).and_then(|target| target.login.as_ref());
        let shares =
            |other: &Target| other.name == id.target || login.is_some() && other.login.as_ref() == login;
        let targets =
            self.offers(Some(&id.node)).map(|(_, _, target)| target).filter(|target| shares(target));
        targets
            .map(|target| (AccountId { node: id.node.clone(), target: target.name.clone() }, target.clone()))
            .collect()
    }

    fn announce_quota(&mut self, now: Now, id: &AccountId) {
        if let Some(AccountUsage { node, target, windows, spent_until, .. }) = self.usage(now, id) {
            self.announce(now, News::Quota { node, target, windows, spent_until });
        }
    }

    pub(super) fn health_mut(&mut self, id: &AccountId) -> Option<&mut Health> {
        Some(self.nodes.get_mut(&id.node)?.health_mut(&id.target))
    }

    pub(super) fn count_tokens(&mut self, now: Now, id: &AccountId, usage: TokenUsage) {
        self.change_account(now, id, |account| {
            account.input_tokens = account.input_tokens.saturating_add(usage.input_tokens);
            account.output_tokens = account.output_tokens.saturating_add(usage.output_tokens);
        });
    }

    fn target(&self, id: &AccountId) -> Option<&Target> {
        self.nodes.get(&id.node)?.target(&id.target)
    }

    pub(super) fn account(&self, id: &AccountId) -> Option<&Account> {
        self.accounts.get(&id.node)?.get(&id.target)
    }

    fn change_account(&mut self, now: Now, id: &AccountId, change: impl FnOnce(&mut Account)) {
        let target = self.nodes.get(&id.node).and_then(|node| node.target(&id.target));
        let account = self.accounts.entry(id.node.clone()).or_default().entry(id.target.clone()).or_default();
        change(account);
        account.back_at = match target.map(|target| quota::left_for_tasks(Some(account), target, now.wall)) {
            Some(Err(spent)) => Some(spent.until),
            _ => account.back_at.map(|at| at.min(now.wall)),
        };
        self.effects.writes.push(Write::Account { id: id.clone(), record: account.clone() });
    }
}
