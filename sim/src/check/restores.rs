//! What holds of a run although the edge was restored from a backup that knows less of it.
//!
//! Such an edge may give the run to another node, or take its request for a new one. A node that has
//! had it must still refuse it, and no answer may be pieced together from two turns.

use iop::domain::Body;

use super::evidence::{Evidence, RunHistory};
use super::{Finding, require};
use crate::history::{Step, clip};
use crate::plan::{Profile, Target, Work};

pub fn no_node_repeats_an_attempt(evidence: &Evidence, run: &RunHistory) -> Finding {
    for turn in &run.turns {
        let place = evidence.processes[&turn.pid].place;
        let turns = run
            .turns
            .iter()
            .filter(|other| other.began <= turn.began && evidence.processes[&other.pid].place == place);
        let claims = run.steps.iter().filter(|&&(moment, step)| {
            moment < turn.began && matches!(*step, Step::Claimed { place: at, .. } if at == place)
        });
        require!(
            AtMostOnce,
            turns.count() <= claims.count(),
            "ran again on {place}, in an attempt that it had had"
        );
    }
    Ok(())
}

pub fn every_answer_is_whole(_: &Evidence, run: &RunHistory) -> Finding {
    for &(ended, event) in &run.events {
        let Body::Complete { text, .. } = &event.body else { continue };
        let was_given = match run.planned.target {
            Target::One(Profile::Mock) => run.is_echo(text),
            // Its turn is stopped at the cut.
            _ if run.planned.work == Work::Stops => true,
            _ => run.steps.iter().any(|&(moment, step)| {
                moment < ended && matches!(step, Step::Answered(answer) if answer == text.trim_end())
            }),
        };
        require!(FailureIsNeverSuccess, was_given, "completed with {:?}, which no fake gave", clip(text));
    }
    Ok(())
}
