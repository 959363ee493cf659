//! How and when a run ended, against what its fake did.

use std::time::Duration;

use iop::domain::Body;
use iop::limits::{ARTIFACT_PIECE_BYTES, STOP_GRACE};

use super::evidence::{DELIVERY, Evidence, Moment, RunHistory};
use super::{Finding, require};
use crate::history::{Step, clip};
use crate::plan::{APPROVAL_TIMEOUT, Place, PlannedRun, Profile, Quirk, Trouble, Verdict, Work};

pub fn an_answer_is_the_agents(_: &Evidence, run: &RunHistory) -> Finding {
    for (_, step) in &run.steps {
        if let Step::Replied(reply) = step {
            require!(FailureIsNeverSuccess, run.text().is_some(), "failed, and its client got a whole reply");
            require!(OneHistory, run.text() == Some(reply), "has an answer that is not its client's reply");
        }
    }
    let (Some(text), Some(attempt)) = (run.text(), run.attempts.last()) else { return Ok(()) };
    let given = match run.work() {
        _ if attempt.profile == Profile::Mock => {
            Some(if run.is_echo(text) { text } else { &run.request.prompt })
        }
        // Its turn is stopped at the cut.
        Some(_) if run.planned.work == Work::Stops => return Ok(()),
        Some((turn, _)) if turn.over < run.ended() => turn.answer,
        _ => None,
    };
    require!(
        FailureIsNeverSuccess,
        given.is_some(),
        "completed with {:?}, though its turn never ended",
        clip(text)
    );
    let given = given.unwrap_or_default();
    let text = if attempt.profile.is_raw_text() { text.trim_end() } else { text };
    let extra = text.len() > given.len() && text.contains(given);
    require!(OutputBelongsToOneRun, !extra, "has more than its answer: {:?}", clip(text));
    require!(
        LostLinkLosesNothing,
        text == given,
        "has the text {:?} for the answer {:?}",
        clip(text),
        clip(given)
    );
    Ok(())
}

pub fn output_is_its_own(_: &Evidence, run: &RunHistory) -> Finding {
    let deltas = run.events.iter().filter_map(|(_, event)| match &event.body {
        Body::Delta { text } => Some(text.as_str()),
        _ => None,
    });
    let output: String = deltas.collect();
    let foreign =
        PlannedRun::named_in(&output).any(|planned| planned != run.number) || output.contains("fake-repl");
    require!(OutputBelongsToOneRun, !foreign, "has output that is not its own: {:?}", clip(&output));
    Ok(())
}

pub fn a_cancel_is_obeyed(evidence: &Evidence, run: &RunHistory) -> Finding {
    let (stored, ended) = (run.first(|step| matches!(step, Step::CancelStored)), run.ended());
    let accepted = run.first(|step| matches!(step, Step::CancelAccepted));
    require!(CancelIsDurable, stored.min(ended) <= accepted, "had its cancel accepted before it was stored");
    if stored == Moment::NEVER {
        return Ok(());
    }
    let dispatched_anew = run.attempts.iter().any(|attempt| attempt.stored.at > stored.at);
    require!(CancelIsDurable, !dispatched_anew, "got an attempt after its cancel");
    let takes = STOP_GRACE + DELIVERY + transfer_time(evidence, run);
    let due =
        run.attempts.last().map_or(stored.at, |attempt| evidence.deadline(attempt.node, stored.at, takes));
    let stopped = run.work().map_or(ended, |(turn, _)| turn.over.max(ended));
    require!(CancelIsDurable, stopped.at <= due, "went on after its cancel, with its node in reach");
    Ok(())
}

pub fn the_time_limit_holds(evidence: &Evidence, run: &RunHistory) -> Finding {
    let (Some((turn, _)), Some(attempt)) = (run.work(), run.attempts.last()) else { return Ok(()) };
    // A task's clock stands still while it waits for an approval.
    let approvals =
        run.events.iter().filter(|(_, event)| matches!(event.body, Body::Approval { .. })).count();
    let waited = run.task.map_or(Duration::ZERO, |_| APPROVAL_TIMEOUT * approvals as u32);
    let due = turn.began.at + run.request.time_limit() + waited + STOP_GRACE;
    require!(TimeLimits, turn.over.at <= due, "ran on past its time limit");
    let due = evidence.deadline(attempt.node, run.ended().at, STOP_GRACE + DELIVERY);
    require!(TimeLimits, turn.over.at <= due, "ran on after the edge had ended it, with its node in reach");
    Ok(())
}

pub fn it_ends(evidence: &Evidence, run: &RunHistory) -> Finding {
    let ended = run.ended();
    require!(Recovers, run.stored() == Moment::NEVER || ended < evidence.settled, "never ended");
    if let (Some((turn, _)), Some(attempt)) = (run.work(), run.attempts.last())
        && turn.answer.is_some()
    {
        let takes = DELIVERY + transfer_time(evidence, run) + check_time(evidence, run);
        let prompt = ended.at <= evidence.deadline(attempt.node, turn.over.at, takes);
        let has_slow_reader = run.planned.readers.iter().any(|reader| !reader.stall.is_zero());
        require!(Bounded, prompt || !has_slow_reader, "was held up, and it has a slow reader");
        require!(Recovers, prompt, "ended long after its answer, with its node in reach");
    }
    Ok(())
}

/// What a task's run may take after its turn: its process goes, and its check runs.
fn check_time(evidence: &Evidence, run: &RunHistory) -> Duration {
    match run.task.map(|task| evidence.plan.tasks[task].check) {
        None => Duration::ZERO,
        Some(Some(Verdict::Hangs)) => run.request.time_limit() + DELIVERY,
        Some(_) => DELIVERY,
    }
}

/// What large frames take on a link: only those of the run itself may hold it up for long, though they
/// share a slow link with all the others.
pub fn transfer_time(evidence: &Evidence, run: &RunHistory) -> Duration {
    const BYTES_A_TICK: usize = 64 << 10;
    let size = |run: &RunHistory| match run.task {
        Some(task) if evidence.plan.tasks[task].is_large() => ARTIFACT_PIECE_BYTES,
        _ => run.quirk.map_or(0, Quirk::bytes),
    };
    let sizes = || evidence.runs.iter().map(size);
    let rates = evidence.windows.iter().filter_map(|window| match window.trouble {
        Trouble::Throttle(rate) => Some(rate as f64),
        _ => None,
    });
    // All of a node's artifacts wait in one line.
    let ahead = if size(run) > 0 || run.task.is_some() {
        sizes().sum()
    } else {
        let sent_fast = evidence.runs.iter().filter(|run| set_the_window(evidence, run)).map(size);
        sizes().sum::<usize>().min(BYTES_A_TICK).max(sent_fast.sum())
    };
    let throttled = rates.map(|rate| Duration::from_secs_f64(ahead as f64 / rate)).max().unwrap_or_default();
    evidence.plan.tick * (sizes().max().unwrap_or(0) / BYTES_A_TICK) as u32 + throttled
}

/// A link keeps as much under way as it carried in the last second. If it slows just then, that goes first.
fn set_the_window(evidence: &Evidence, run: &RunHistory) -> bool {
    let mut throttles =
        evidence.windows.iter().filter(|window| matches!(window.trouble, Trouble::Throttle(_)));
    throttles.any(|window| {
        let is_there =
            run.attempts.iter().any(|it| Place::Node(it.node) == window.place && it.stored < window.began);
        is_there && window.began.at <= run.ended().at + Duration::from_secs(1)
    })
}
