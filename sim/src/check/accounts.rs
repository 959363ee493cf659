//! Where the edge sent a run.

use std::time::Duration;

use iop::domain::{ErrorKind, News, NodeState};

use super::evidence::{Attempt, Evidence, FaultWindow, Moment, RunHistory};
use super::{Finding, health, require};
use crate::plan::{Agent, Place, PlannedRun, Profile, Target, Trouble};

/// A CLI gives its reset in whole seconds.
const RESET_ROUNDING: Duration = Duration::from_secs(1);
/// How long an account rests whose reset, as it was named, has just passed.
const SHORT_REST: Duration = Duration::from_secs(3);

pub fn goes_where_it_was_sent(evidence: &Evidence, run: &RunHistory) -> Finding {
    for turn in &run.turns {
        let process = &evidence.processes[&turn.pid];
        let on_node = run.planned.node.is_none_or(|node| process.place.node() == Some(node));
        let fits = on_node && run.planned.target.includes(process.profile);
        require!(Routing, fits, "ran on {} of {}", process.profile.name(), process.place);
    }
    Ok(())
}

pub fn keeps_to_its_first_target(evidence: &Evidence, run: &RunHistory) -> Finding {
    let Target::Either(first, second) = run.planned.target else { return Ok(()) };
    for attempt in run.attempts.iter().filter(|attempt| attempt.profile == second) {
        let mut preferred = evidence.plan.accounts(&run.planned).filter(|account| account.1 == first);
        let had_to = !preferred.any(|account| health::is_sound(evidence, account, attempt.stored));
        require!(
            CarriesOn,
            had_to,
            "went to {}, though nothing was wrong with {}",
            second.name(),
            first.name()
        );
    }
    Ok(())
}

pub fn avoids_a_spent_account(evidence: &Evidence, run: &RunHistory) -> Finding {
    let skews = |window: &FaultWindow| matches!(window.trouble, Trouble::ClockJump(_));
    for &Attempt { stored, node, profile, .. } in &run.attempts {
        // With a wrong clock, a reset seems to have come.
        if evidence.windows.iter().any(|window| skews(window) && window.began < stored) {
            continue;
        }
        for window in evidence
            .windows_before(node, stored)
            .filter(|window| window.trouble == Trouble::SpentQuota(profile))
        {
            let known = evidence
                .runs
                .iter()
                .filter(|other| !other.is_forgotten)
                .map(|other| known_spent(evidence, other, window))
                .min();
            // The edge chooses an account before the commit that may also hold the news.
            let knew = known.filter(|known| known.at < stored.at);
            let spent = knew.is_some_and(|known| stored.at < expected_back(evidence, profile, known, window));
            require!(
                Routing,
                !spent,
                "went to {} on {}, known to be spent",
                profile.name(),
                Place::Node(node)
            );
        }
    }
    Ok(())
}

/// The earliest that the edge can expect the quota back, by what the CLI has told it.
fn expected_back(evidence: &Evidence, profile: Profile, known: Moment, window: &FaultWindow) -> Duration {
    let to_the_second = window.lifted.at.saturating_sub(RESET_ROUNDING);
    if !matches!(profile, Profile::Tui(_) | Profile::Lines(Agent::Codex)) {
        return to_the_second;
    }
    // These name a time of day, without its seconds.
    let named = Duration::from_mins(window.lifted.at.as_secs() / 60);
    let rested = (known.at + SHORT_REST).saturating_sub(evidence.commit_time_max());
    named.max(rested).min(to_the_second)
}

/// When the edge stored that this window had turned this run away.
fn known_spent(evidence: &Evidence, run: &RunHistory, window: &FaultWindow) -> Moment {
    let turned_away = run.turns.iter().find(|turn| {
        let process = &evidence.processes[&turn.pid];
        turn.request.is_none()
            && (process.place, Trouble::SpentQuota(process.profile)) == (window.place, window.trouble)
            && process.flaw.is_none()
            && (window.began..window.lifted).contains(&turn.began)
    });
    let Some(attempt) =
        turned_away.and_then(|turn| run.attempts.iter().rfind(|attempt| attempt.stored < turn.began))
    else {
        return Moment::NEVER;
    };
    let is_spent = run.failure_of(attempt).is_some_and(|failure| failure.kind == ErrorKind::Quota);
    if is_spent { attempt.closed } else { Moment::NEVER }
}

pub fn ends_with_its_guest(evidence: &Evidence, run: &RunHistory) -> Finding {
    for removed in guest_removals(evidence, run).filter(|&removed| run.stored() < removed) {
        require!(TimeLimits, run.ended() < removed, "waits on for a node that was removed");
    }
    Ok(())
}

pub fn guest_removals(evidence: &Evidence, run: &RunHistory) -> impl Iterator<Item = Moment> {
    let removal = News::Node { node: PlannedRun::guest(run.number), state: NodeState::Removed };
    evidence.changes().filter(move |(_, change)| change.news == removal).map(|(moment, _)| moment)
}
