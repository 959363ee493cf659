//! What a broken account costs while a sound one could serve.

use std::time::Duration;

use iop::domain::{Body, ErrorCode, ErrorKind, Failure, News};

use super::evidence::{Attempt, Evidence, Moment, RunHistory};
use super::{Finding, require};
use crate::history::{Fact, Step};
use crate::plan::{Place, Profile, Trouble};

/// An account that keeps failing gets at most one run in this time.
const REST: Duration = Duration::from_secs(10);

pub fn moves_if_it_never_started(evidence: &Evidence, run: &RunHistory) -> Finding {
    let never_started = run.failure().is_some_and(|failure| failure.code == Some(ErrorCode::NotStarted));
    let stayed = never_started && has_sound_account(evidence, run, run.ended());
    require!(BrokenAccounts, !stayed, "never started, and failed while a sound account could serve");
    Ok(())
}

pub fn a_broken_account_rests(evidence: &Evidence) -> Finding {
    for (node, setup) in evidence.plan.nodes.iter().enumerate() {
        for &profile in &setup.profiles {
            let mut attempts: Vec<_> = attempts_on(evidence, node, profile).collect();
            attempts.sort_by_key(|(_, attempt)| attempt.stored);
            let failures: Vec<Moment> = attempts
                .iter()
                .filter(|(run, attempt)| !run.is_forgotten && shows_a_broken_account(run, attempt))
                .map(|(_, attempt)| attempt.closed)
                .collect();
            if failures.len() < 2 {
                continue;
            }
            attempts.retain(|(run, attempt)| has_sound_account(evidence, run, attempt.stored));
            let fresh_starts = fresh_starts(evidence, node, profile);
            for pair in attempts.windows(2) {
                let (first, second) = (pair[0].1.stored, pair[1].1.stored);
                // Within a tick, the checker cannot tell what the edge knew when it chose.
                let since = fresh_starts.iter().filter(|&&at| at <= second.at).max();
                let known = failures.iter().filter(|failed| Some(&failed.at) > since && failed.at < first.at);
                require!(
                    BrokenAccounts,
                    known.count() < 2 || first.at + REST <= second.at,
                    "{} on {} kept failing, and still got runs at {:?} and {:?}",
                    profile.name(),
                    Place::Node(node),
                    first.at,
                    second.at
                );
            }
        }
    }
    Ok(())
}

fn attempts_on<'a>(
    evidence: &'a Evidence,
    node: usize,
    profile: Profile,
) -> impl Iterator<Item = (&'a RunHistory<'a>, &'a Attempt)> {
    let all = evidence.runs.iter().flat_map(|run| run.attempts.iter().map(move |attempt| (run, attempt)));
    all.filter(move |(_, attempt)| (attempt.node, attempt.profile) == (node, profile))
}

fn is_work(body: &Body) -> bool {
    matches!(
        body,
        Body::ToolCall { .. } | Body::ToolResult { .. } | Body::Approval { .. } | Body::Complete { .. }
    )
}

fn shows_a_broken_account(run: &RunHistory, attempt: &Attempt) -> bool {
    let is_accounts_fault = |failure: &Failure| match failure.kind {
        ErrorKind::Crashed | ErrorKind::Agent | ErrorKind::Auth | ErrorKind::Overloaded => true,
        kind => kind == ErrorKind::Unavailable && failure.code == Some(ErrorCode::NotStarted),
    };
    let has_worked =
        run.events.iter().any(|&(moment, event)| moment < attempt.closed && is_work(&event.body));
    !has_worked && run.failure_of(attempt).is_some_and(is_accounts_fault)
}

/// The times after which the edge may count the account's failures from none: it showed that it
/// works, its quota was read, or the edge started again from its store.
fn fresh_starts(evidence: &Evidence, node: usize, profile: Profile) -> Vec<Duration> {
    let work = attempts_on(evidence, node, profile).flat_map(|(run, attempt)| {
        let events =
            run.events.iter().filter(|&&(moment, event)| attempt.stored < moment && is_work(&event.body));
        events.map(|&(moment, _)| moment)
    });
    let (alias, name) = (Place::Node(node).to_string(), profile.target());
    let readings = evidence.changes().filter(|(_, change)| {
        matches!(&change.news, News::Quota { node, target, .. } if (node, target) == (&alias, &name))
    });
    let restarts = evidence.when(|fact| match fact {
        Fact::Logged { path, .. } => path.as_deref() == Some("edge commit failed"),
        fact => fact.is_restart(),
    });
    work.chain(readings.map(|(moment, _)| moment)).chain(restarts).map(|moment| moment.at).collect()
}

/// Whether the run could surely have gone to an account with which nothing has ever been wrong.
fn has_sound_account(evidence: &Evidence, run: &RunHistory, moment: Moment) -> bool {
    let is_cancelled = run.first(|step| matches!(step, Step::CancelStored)) < moment;
    run.planned.conversation.is_none()
        && !is_cancelled
        && evidence.plan.accounts(&run.planned).any(|account| is_sound(evidence, account, moment))
}

pub fn is_sound(evidence: &Evidence, (node, profile): (usize, Profile), moment: Moment) -> bool {
    let has_failed = attempts_on(evidence, node, profile).any(|(run, attempt)| {
        run.is_forgotten || attempt.closed.at <= moment.at && run.failure_of(attempt).is_some()
    });
    let had_trouble = evidence
        .windows_before(node, moment)
        .any(|window| matches!(window.trouble, Trouble::Flawed(_) | Trouble::Kill | Trouble::SpentQuota(_)));
    let is_reserved = evidence.plan.nodes[node].is_below_reserve();
    !has_failed && !had_trouble && !is_reserved && !evidence.may_be_offline(node, moment.at, moment.at)
}
