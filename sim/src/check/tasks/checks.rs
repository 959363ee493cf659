//! Ready means checked: what the edge says of a task, against what the fake check saw.

use iop::domain::{Body, TaskState};

use super::{TaskHistory, own_files, tip};
use crate::check::evidence::{Evidence, RunHistory};
use crate::check::{Finding, require};
use crate::history::Step;
use crate::plan::Profile;
use crate::repository::CONFLICT_MARKERS;

pub fn ready_means_checked(evidence: &Evidence, history: &TaskHistory) -> Finding {
    for record in &history.records {
        let (task, files) = (record.task, evidence.files(tip(record.task)));
        let is_of_change = task.check.as_ref().is_none_or(|check| check.commit == *tip(task));
        require!(ReadyMeansChecked, is_of_change, "shows the check of other files than its change");
        if !matches!(task.state, TaskState::Ready | TaskState::Unchanged) {
            continue;
        }
        let last = evidence.run(task.runs.last().expect("a task begins with a run"));
        let is_complete = last.events.iter().any(|(_, event)| matches!(event.body, Body::Complete { .. }));
        require!(FailureIsNeverSuccess, is_complete, "is {}, and its last run did not complete", task.state);
        let visits = evidence.visits(last);
        let has_work = visits.is_empty() || visits.iter().any(|visit| visit.last().1 == *files);
        require!(NoWorkIsLost, has_work, "is {} without the work of its last run", task.state);
        let is_ready = task.state == TaskState::Ready;
        let has_change = files != evidence.files(&task.base.commit);
        require!(
            ReadyMeansChecked,
            is_ready == has_change,
            "is {} with the change {:?}",
            task.state,
            task.change
        );
        if !is_ready {
            continue;
        }
        let has_markers = files.values().any(|text| text == CONFLICT_MARKERS);
        require!(ReadyMeansChecked, !has_markers, "is ready, and has conflict markers");
        let has_passed = last
            .checks()
            .any(|(at, seen, passed)| at < record.at && passed && own_files(history.planned, seen) == *files);
        require!(
            ReadyMeansChecked,
            has_passed || history.planned.check.is_none(),
            "is ready, and its check never passed on those files"
        );
    }
    Ok(())
}

pub fn a_check_is_reported_truly(evidence: &Evidence, run: &RunHistory) -> Finding {
    let Some(planned) = run.task.map(|number| evidence.tasks[number].planned) else { return Ok(()) };
    for &(stored, event) in &run.events {
        let Body::Check(check) = &event.body else { continue };
        let files = evidence.files(&check.commit);
        let is_true = if files.values().any(|text| text == CONFLICT_MARKERS) {
            !check.passed
        } else if planned.check.is_none() {
            check.passed
        } else {
            let mut checks = run.checks();
            checks.any(|(at, seen, passed)| {
                at < stored && passed == check.passed && own_files(planned, seen) == *files
            }) || !check.passed && met_killed_script(evidence, run)
        };
        require!(ReadyMeansChecked, is_true, "reports a check that did not go so: {check:?}");
    }
    Ok(())
}

/// Whether a fault has killed a script on its node while it was there.
pub fn met_killed_script(evidence: &Evidence, run: &RunHistory) -> bool {
    let claimed = run.first(|step| matches!(step, Step::Claimed { .. }));
    let mut killed = run.attempts.iter().flat_map(|attempt| evidence.spoilt(attempt.node, Profile::Shell));
    killed.any(|script| claimed < script.spawned && (script.gone < run.ended() || run.is_forgotten))
}
