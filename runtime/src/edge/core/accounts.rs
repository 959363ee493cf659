//! What the edge learns of accounts: from probes, and from runs.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tracing::debug;

use super::{Core, Timer, quota};
use crate::domain::usage::{AccountUsage, QuotaError, Reading, Source};
use crate::domain::{Failure, Target, TokenUsage};
use crate::edge::{Refusal, UsageQuery};
use crate::host::Now;
use crate::limits::PROBE_TIME_MAX;
use crate::store::edge::{Account, AccountId, Write};
use crate::wire::FromEdge;

/// A reading this young is shown without a new probe.
const FRESH: SignedDuration = SignedDuration::from_secs(60);
/// The node keeps its own limit. This one is for a node that does not answer at all.
const PROBE_WAIT: Duration = PROBE_TIME_MAX.saturating_add(Duration::from_secs(5));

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
                (id, target.abilities.quota && node.is_online() && (query.refresh || !is_fresh))
            })
            .collect();
        for (id, _) in named.iter().filter(|(_, probed)| *probed) {
            if self.timers.start(Timer::Probe(id.clone()), now.mono + PROBE_WAIT) {
                self.send(&id.node, FromEdge::Probe { target: id.target.clone() });
            } else {
                debug!(path = "probe shared", node = id.node);
            }
        }
        Ok(named)
    }

    pub fn usage(&self, now: Now, id: &AccountId) -> Option<AccountUsage> {
        let (node, target) = (self.nodes.get(&id.node)?, self.target(id)?);
        let account = self.account(id).cloned().unwrap_or_default();
        let spent_until = quota::left(Some(&account), target, now.wall).err().map(|spent| spent.until);
        let offline = (!node.is_online()).then(|| format!("node {} is offline", id.node));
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
            error: offline.or_else(|| self.logged_out.get(id).or(self.probe_errors.get(id)).cloned()),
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
        let Some(target) = self.target(&id) else { return };
        let mut reading = match reading {
            Ok(reading) => reading,
            Err(error) => return self.end_probe(id, Some(error)),
        };
        let from_run = reading.source == Source::Run;
        let is_news = from_run || !self.overtaken_probes.contains(&id);
        let shows_room = is_news && quota::shows_room(&reading.windows, target);
        if from_run && reading.windows.is_empty() {
            return;
        }
        if !reading.windows.is_empty() {
            self.logged_out.remove(&id);
        }
        self.change_account(&id, |account| {
            if from_run {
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
        self.reroute = true;
        self.probe_errors.remove(&id);
        if !from_run {
            self.end_probe(id, None);
        }
    }

    pub(super) fn end_probe(&mut self, id: AccountId, error: Option<String>) {
        self.timers.cancel(&Timer::Probe(id.clone()));
        self.overtaken_probes.remove(&id);
        self.probe_errors.extend(error.map(|error| (id.clone(), error)));
        self.effects.probed.push(id);
    }

    pub(super) fn abandon_probes(&mut self, alias: &str) {
        let targets = self.offers(Some(alias)).map(|(_, _, target)| target.name.clone());
        for target in targets.collect::<Vec<_>>() {
            let id = AccountId { node: alias.to_owned(), target };
            if self.timers.cancel(&Timer::Probe(id.clone())) {
                self.end_probe(id, Some(format!("node {alias} went offline during the probe")));
            }
        }
    }

    /// Rests the account, and gives its reset if that is known.
    pub(super) fn on_quota_error(
        &mut self,
        now: Now,
        id: &AccountId,
        failure: &Failure,
    ) -> Option<Timestamp> {
        if self.timers.is_running(&Timer::Probe(id.clone())) {
            self.overtaken_probes.insert(id.clone());
        }
        self.change_account(id, |account| {
            account.spent = true;
            account.resets_at = failure.resets_at.filter(|at| *at > now.wall);
            account.last_quota_error = Some(QuotaError { at: now.wall, message: failure.message.clone() });
        });
        let spent = quota::left(self.account(id), self.target(id)?, now.wall).err()?;
        spent.is_reset.then_some(spent.until)
    }

    pub(super) fn on_auth_error(&mut self, id: &AccountId, failure: &Failure) {
        self.logged_out.insert(id.clone(), format!("its last run failed: {}", failure.message));
    }

    pub(super) fn is_logged_out(&self, node: &str, target: &Target) -> bool {
        self.logged_out.contains_key(&AccountId { node: node.to_owned(), target: target.name.clone() })
    }

    pub(super) fn on_completion(&mut self, id: &AccountId, usage: TokenUsage) {
        self.logged_out.remove(id);
        self.change_account(id, |account| {
            account.input_tokens = account.input_tokens.saturating_add(usage.input_tokens);
            account.output_tokens = account.output_tokens.saturating_add(usage.output_tokens);
        });
    }

    fn target(&self, id: &AccountId) -> Option<&Target> {
        self.nodes.get(&id.node)?.target(&id.target)
    }

    fn account(&self, id: &AccountId) -> Option<&Account> {
        self.accounts.get(&id.node)?.get(&id.target)
    }

    fn change_account(&mut self, id: &AccountId, change: impl FnOnce(&mut Account)) {
        let account = self.accounts.entry(id.node.clone()).or_default().entry(id.target.clone()).or_default();
        change(account);
        self.effects.writes.push(Write::Account { id: id.clone(), record: account.clone() });
    }
}
