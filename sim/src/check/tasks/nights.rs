//! What holds in a night, where it is known at each moment which account could work.

use std::time::Duration;

use iop::domain::{News, NodeState, TaskState};

use super::TaskHistory;
use crate::check::evidence::{Attempt, Evidence, Moment, RunHistory};
use crate::check::{Finding, require};
use crate::history::Fact;
use crate::plan::{Place, Profile, Target, Trouble};
use crate::world::EPOCH;

type Account = (usize, Profile);

const SECOND: Duration = Duration::from_secs(1);
const STAGGER: Duration = Duration::from_secs(5);
/// For the edge to notice a reset and to read the quota, twice if the first reading is a moment early.
const WAKING: Duration = Duration::from_secs(12);
/// How long the edge expects a node back, before it turns to a later target.
const REDIAL: Duration = Duration::from_secs(16);

pub fn it_ends_ready(evidence: &Evidence, history: &TaskHistory) -> Finding {
    let task = history.records.last().map(|record| record.task);
    let is_ready = task.is_some_and(|task| task.state == TaskState::Ready);
    require!(
        CarriesOn,
        is_ready || !evidence.plan.is_night,
        "is not ready: {:?}",
        task.map(|task| &task.error)
    );
    Ok(())
}

pub fn leaves_the_reserve(evidence: &Evidence, run: &RunHistory) -> Finding {
    for &Attempt { node, .. } in run.attempts.iter().filter(|_| run.task.is_some()) {
        let is_reserved = evidence.plan.nodes[node].is_below_reserve();
        require!(CarriesOn, !is_reserved, "started on {}, which is down to its reserve", Place::Node(node));
    }
    Ok(())
}

pub fn waits_only_while_it_must(evidence: &Evidence, run: &RunHistory) -> Finding {
    if !evidence.plan.is_night {
        return Ok(());
    }
    let mut queued = run.stored().at + SECOND * run.request.delay_sec.unwrap_or(0);
    for attempt in &run.attempts {
        for account in evidence.plan.accounts(&run.planned) {
            let (mut at, mut free_for) = (queued, Duration::ZERO);
            while at < attempt.stored.at {
                free_for =
                    if could_take(evidence, run, account, at) { free_for + SECOND } else { Duration::ZERO };
                require!(CarriesOn, free_for <= WAKING, "waited until {at:?}, while {account:?} had room");
                at += SECOND;
            }
        }
        queued = attempt.closed.at;
    }
    Ok(())
}

fn could_take(
    evidence: &Evidence,
    run: &RunHistory,
    account @ (node, profile): Account,
    at: Duration,
) -> bool {
    let cannot_work = |account @ (node, _): Account| {
        let is_away = (0..=REDIAL.as_secs() as u32)
            .all(|ago| !is_online(evidence, node, at.saturating_sub(SECOND * ago)));
        is_away && !is_edge_new(evidence, at)
            || has_room(evidence, node, at) && !has_quota(evidence, account, at)
    };
    let is_its_turn = match run.planned.target {
        Target::Either(first, _) if first != profile => {
            evidence.plan.accounts(&run.planned).filter(|other| other.1 == first).all(cannot_work)
        }
        _ => true,
    };
    let another_has_started =
        attempts_on(evidence, node).any(|it| it.stored.at <= at && at < it.stored.at + STAGGER);
    is_its_turn && !another_has_started && has_room(evidence, node, at) && has_quota(evidence, account, at)
}

/// Also false while it is cut off and the edge does not know yet.
fn has_room(evidence: &Evidence, node: usize, at: Duration) -> bool {
    let open =
        attempts_on(evidence, node).filter(|attempt| attempt.stored.at <= at && at < attempt.closed.at);
    let is_in_touch = is_online(evidence, node, at) && !evidence.is_disturbed(node, at, at);
    is_in_touch && open.count() < evidence.plan.nodes[node].max_runs as usize
}

fn has_quota(evidence: &Evidence, (node, profile): Account, at: Duration) -> bool {
    let is_spent = evidence.windows.iter().any(|window| {
        (window.place, window.trouble) == (Place::Node(node), Trouble::SpentQuota(profile))
            && (window.began.at..window.lifted.at).contains(&at)
    });
    !is_spent && !evidence.plan.nodes[node].is_below_reserve()
}

/// As the edge's feed has it.
fn is_online(evidence: &Evidence, node: usize, at: Duration) -> bool {
    let changes = evidence.changes().take_while(|(moment, _)| moment.at <= at);
    let states = changes.filter_map(|(_, change)| match &change.news {
        News::Node { node: alias, state } if Place::named(alias) == Some(Place::Node(node)) => Some(*state),
        _ => None,
    });
    states.last() == Some(NodeState::Online)
}

fn is_edge_new(evidence: &Evidence, at: Duration) -> bool {
    evidence.when(Fact::is_restart).any(|up| up.at <= at && at < up.at + REDIAL)
}

fn attempts_on<'a>(evidence: &'a Evidence, node: usize) -> impl Iterator<Item = &'a Attempt> {
    evidence.runs.iter().flat_map(|run| &run.attempts).filter(move |attempt| attempt.node == node)
}

pub fn tasks_wake_one_by_one(evidence: &Evidence) -> Finding {
    for (told, change) in evidence.changes().filter(|_| evidence.plan.is_night) {
        let News::Quota { node, target, spent_until: Some(until), .. } = &change.news else { continue };
        let reset = Duration::try_from(until.duration_since(EPOCH)).unwrap_or_default();
        let is_woken = |attempt: &&Attempt| {
            told < attempt.stored
                && (node, target) == (&Place::Node(attempt.node).to_string(), &attempt.profile.target())
        };
        let waiting = evidence.runs.iter().filter(|run| run.stored().at + SECOND < reset);
        let mut starts: Vec<Moment> =
            waiting.flat_map(|run| &run.attempts).filter(is_woken).map(|it| it.stored).collect();
        starts.sort();
        for pair in starts.windows(2) {
            let restarts = evidence.when(Fact::is_restart);
            let is_apart = pair[0].at + STAGGER <= pair[1].at + evidence.commit_time_max()
                || restarts.into_iter().any(|up| pair[0] < up && up < pair[1]);
            require!(
                CarriesOn,
                is_apart,
                "{target} on {node} woke tasks at {:?} and {:?}",
                pair[0].at,
                pair[1].at
            );
        }
    }
    Ok(())
}
