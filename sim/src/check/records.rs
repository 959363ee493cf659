//! What clients were told, against what the stores had committed by then.

use std::collections::BTreeMap;

use iop::domain::{Answer, Body, ErrorCode, ErrorKind, Event, Failure, State};

use super::evidence::{Evidence, Moment, RunHistory};
use super::{Finding, require};
use crate::history::{Step, describe};
use crate::plan::{Place, Profile, Quirk};

pub fn accepted_means_stored(_: &Evidence, run: &RunHistory) -> Finding {
    let mut stored = None;
    for &(moment, step) in &run.steps {
        match step {
            Step::Stored(id) => {
                require!(AcceptedMeansStored, stored.is_none(), "was asked for once, and became two runs");
                stored = Some(id);
            }
            Step::Accepted(id) => {
                require!(
                    AcceptedMeansStored,
                    stored == Some(id),
                    "was given the id {id}, which was not stored"
                );
            }
            Step::Refused { status: 404, message } if !run.planned.api.is_compatible() => {
                let is_absent = stored.is_none() || run.pruned() < moment;
                require!(AcceptedMeansStored, is_absent, "was stored, and then not found: {message}");
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn one_ending(_: &Evidence, run: &RunHistory) -> Finding {
    let ended = run.ended();
    if let Some((_, event)) = run.events.iter().find(|&&(moment, _)| moment > ended) {
        require!(OneEnding, false, "has an event after its ending: {}", describe(&event.body));
    }
    Ok(())
}

/// The store keeps times to the millisecond.
fn same(one: &Event, other: &Event) -> bool {
    (&one.run, one.seq, &one.body, one.at.as_millisecond())
        == (&other.run, other.seq, &other.body, other.at.as_millisecond())
}

pub fn one_history(_: &Evidence, run: &RunHistory) -> Finding {
    let mut answer = Answer::default();
    for (&(_, event), seq) in run.events.iter().zip(1..) {
        require!(OneHistory, event.seq == seq, "has event {} where {seq} should be", event.seq);
        if let Body::Complete { text, finish, .. } = &event.body {
            require!(
                OneHistory,
                answer.completed(*finish) == text,
                "has an answer that its events do not add up to"
            );
        }
        answer.apply(&event.body);
    }
    let starts = run.events.iter().filter(|(_, event)| event.body == Body::Start).count();
    require!(OneHistory, starts <= run.attempts.len(), "has {starts} `start` events");

    let mut cursors = BTreeMap::new();
    for &(moment, step) in &run.steps {
        match step {
            &Step::Joined { reader, cursor } => _ = cursors.insert(reader, cursor),
            &Step::ToldOfEnding { cursor } => {
                let is_past = run.ended() < moment && run.events.len() as u64 <= cursor;
                require!(OneHistory, is_past, "told a reader that nothing follows event {cursor}");
            }
            Step::Saw { reader, event } => {
                let (seq, last) = (event.seq, cursors.insert(*reader, event.seq).unwrap_or(0));
                require!(OneHistory, seq == last + 1, "gave reader {reader} event {seq} after event {last}");
                let stored = run.events.get(last as usize).filter(|&&(stored, _)| stored < moment);
                let matches = stored.is_some_and(|(_, stored)| same(stored, event));
                require!(OneHistory, matches, "gave reader {reader} an event {seq} that was not stored");
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn survives_a_crash(_: &Evidence, run: &RunHistory) -> Finding {
    let (Some((_, ending)), Moment::NEVER) = (run.ending(), run.pruned()) else { return Ok(()) };
    let audit = run.steps.iter().find_map(|(_, step)| match step {
        Step::Audited(listed, events) => Some((listed, events)),
        _ => None,
    });
    require!(AcceptedMeansStored, audit.is_some(), "is not listed as ended after a crash of the edge");
    let Some((listed, events)) = audit else { return Ok(()) };
    let whole = events.len() == run.events.len() && events.iter().zip(&run.events).all(|(a, b)| same(a, b.1));
    require!(OneHistory, whole, "has other events after a crash of the edge");
    let agrees = match ending {
        Body::Error(failure) if failure.kind == ErrorKind::Cancelled => listed.state == State::Cancelled,
        Body::Error(failure) => {
            let error = listed.error.clone().map(|error| Failure { usage: listed.usage, ..error });
            listed.state == State::Failed && error.as_ref() == Some(failure)
        }
        _ => listed.state == State::Complete && Some(listed.text.as_str()) == run.text(),
    };
    require!(OneEnding, agrees, "is listed as {}, but ended with {}", listed.state, describe(ending));
    require!(
        ChatHasNoTools,
        listed.agentic != run.planned.chat,
        "is listed with `agentic: {}`",
        listed.agentic
    );
    Ok(())
}

pub fn is_kept_long_enough(evidence: &Evidence, run: &RunHistory) -> Finding {
    let (ended, pruned) = (run.ended(), run.pruned());
    let is_due = pruned == Moment::NEVER || is_old(evidence, ended, pruned);
    require!(AcceptedMeansStored, is_due, "was deleted before its time");
    Ok(())
}

/// Whether what ended at one moment may be deleted at the other.
pub fn is_old(evidence: &Evidence, ended: Moment, pruned: Moment) -> bool {
    let has_aged = |keep| ended.at + keep <= pruned.at + evidence.commit_time_max();
    let is_due = |keep| has_aged(keep) || evidence.clock_jumped(Place::Edge, pruned);
    ended < pruned && evidence.plan.keep_runs.is_some_and(is_due)
}

pub fn at_most_once(evidence: &Evidence, run: &RunHistory) -> Finding {
    // A vendor that refuses the login shows the prompt to no model.
    let moves_for_login = run.quirk == Some(Quirk::ApiError(401)) && !run.request.fallbacks.is_empty();
    let prompted = run.turns.iter().filter(|turn| turn.request.is_some() && !moves_for_login).count();
    require!(AtMostOnce, prompted <= 1, "reached a model {prompted} times");

    for (index, turn) in run.turns.iter().enumerate() {
        let place = evidence.processes[&turn.pid].place;
        let attempt = run.attempts.iter().rfind(|attempt| attempt.stored < turn.began);
        let attempt = attempt.filter(|attempt| Some(attempt.node) == place.node());
        require!(AtMostOnce, attempt.is_some(), "ran on {place} before the edge had stored such an attempt");
        let number = attempt.map_or(0, |attempt| attempt.number);
        let claimed = run.first(
            |step| matches!(*step, Step::Claimed { place: at, number: n } if (at, n) == (place, number)),
        );
        require!(AtMostOnce, claimed < turn.began, "ran before {place} had stored attempt {number}");
        require!(AtMostOnce, number as usize > index, "ran twice in attempt {number}");
    }
    for pair in run.attempts.windows(2) {
        let (earlier, later) = (pair[0], pair[1]);
        let between = |moment: Moment| earlier.stored < moment && moment < later.stored;
        let mut turns = run.turns.iter().filter(|turn| between(turn.began));
        let did_nothing = match run.failure_of(&earlier) {
            Some(failure) if failure.code == Some(ErrorCode::NotStarted) => {
                turns.all(|turn| turn.request.is_none())
            }
            Some(failure) if failure.kind == ErrorKind::Auth && moves_for_login => true,
            _ => turns.any(|turn| turn.request.is_none()),
        };
        require!(
            AtMostOnce,
            did_nothing,
            "got attempt {}, though the one before had started, and was not turned away",
            later.number
        );
    }
    let unseen = run.text().is_some() && run.attempts.last().is_none_or(|last| last.profile != Profile::Mock);
    require!(FailureIsNeverSuccess, !unseen || prompted > 0, "completed, and no model ever saw it");
    Ok(())
}
