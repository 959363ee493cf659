//! What a task's owner and the feed were told, against what the edge had stored.

use iop::domain::News;

use super::TaskHistory;
use crate::check::evidence::{Evidence, Moment};
use crate::check::records::is_old;
use crate::check::{Finding, require};
use crate::history::{Fact, TaskStep};
use crate::plan::{Act, Place, Trouble};

pub fn accepted_means_stored(evidence: &Evidence, history: &TaskHistory) -> Finding {
    let pruned = history.pruned(evidence);
    for record in history.records.iter().filter(|record| record.at < pruned) {
        let first = history.lineage(evidence, record.at)[0];
        require!(
            AcceptedMeansStored,
            first.task.id == record.task.id,
            "was asked for once, and became two tasks"
        );
    }
    for &(at, step) in &history.steps {
        if let TaskStep::Accepted(id) = step {
            let is_stored = history.records.iter().any(|record| record.at < at && record.task.id == *id);
            require!(AcceptedMeansStored, is_stored, "was given the id {id}, which was not stored");
        }
    }
    Ok(())
}

pub fn a_refusal_has_a_cause(evidence: &Evidence, history: &TaskHistory) -> Finding {
    for &(at, step) in &history.steps {
        let TaskStep::Refused { act, status, message } = step else { continue };
        let has_cause = match (status, act) {
            (404, _) => {
                history.steps.iter().any(|&(pruned, step)| pruned < at && matches!(step, TaskStep::Pruned))
                    || evidence.restore().is_some_and(|restore| restore.lifted < at)
                    // An upload seems to be old, or the target's node is not there.
                    || evidence.clock_jumped(Place::Edge, at)
                    || evidence.windows.iter().any(|window| window.trouble == Trouble::Removed && window.began < at)
            }
            (409, Some(Act::Reply(_))) => history
                .records
                .iter()
                .any(|record| evidence.acts(record.task.id, at).any(|(earlier, ..)| earlier == Act::Cancel)),
            (409, Some(Act::Rebase { .. } | Act::Retry | Act::Drop | Act::Apply)) => true,
            _ => false,
        };
        require!(Recovers, has_cause, "had {act:?} refused with {status}: {message}");
    }
    Ok(())
}

pub fn is_kept_long_enough(evidence: &Evidence, history: &TaskHistory) -> Finding {
    let prunings = history.steps.iter().filter(|(_, step)| matches!(step, TaskStep::Pruned));
    let prunings = Vec::from_iter(prunings.map(|&(at, _)| at));
    for &pruned in &prunings {
        let lineage = history.lineage(evidence, pruned);
        let settled = lineage.iter().rev().take_while(|record| record.task.state.is_settled()).last();
        let is_due = settled.is_some_and(|settled| is_old(evidence, settled.at, pruned));
        require!(NoWorkIsLost, is_due, "was deleted, and had not been applied or dropped for long enough");
    }
    for run in evidence.runs.iter().filter(|run| run.task == Some(history.number)) {
        let goes_after =
            run.pruned() == Moment::NEVER || prunings.iter().any(|pruned| pruned.at <= run.pruned().at);
        require!(AcceptedMeansStored, goes_after, "had a run deleted before itself");
    }
    Ok(())
}

pub fn the_feed_tells_its_states(evidence: &Evidence, history: &TaskHistory) -> Finding {
    for (former, record) in history.transitions(evidence) {
        let (id, mut state) = (record.task.id, former.map(|former| former.state));
        let end = evidence.when(|fact| matches!(fact, Fact::Committed(_))).find(|&end| record.at < end);
        for (_, change) in evidence.changes().filter(|&(at, _)| Some(at) == end) {
            if let News::Task { task, state: told } = change.news
                && task == id
            {
                require!(Feed, state.replace(told) != Some(told), "is told to be {told} twice");
            }
        }
        require!(
            Feed,
            state == Some(record.task.state),
            "is {}, and the feed says {state:?}",
            record.task.state
        );
    }
    Ok(())
}

pub fn the_feed_tells_only_of_what_is_stored(evidence: &Evidence) -> Finding {
    for (end, change) in evidence.changes() {
        let News::Task { task: id, .. } = change.news else { continue };
        let since =
            evidence.when(|fact| matches!(fact, Fact::Committed(_))).take_while(|&at| at < end).last();
        let mut records = evidence.tasks.iter().flat_map(|history| &history.records);
        let is_stored =
            records.any(|record| record.task.id == id && since < Some(record.at) && record.at < end);
        require!(
            Feed,
            is_stored,
            "change {} tells of task {id}, which its commit left as it was",
            change.seq
        );
    }
    Ok(())
}
