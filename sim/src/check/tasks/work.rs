//! No work is lost: what agents wrote, against what the edge has stored.

use std::time::Duration;

use iop::domain::ErrorKind;

use super::{TaskHistory, Visit, difference, tip};
use crate::check::endings::transfer_time;
use crate::check::evidence::{DELIVERY, Evidence, Moment, RunHistory};
use crate::check::{Finding, causes, require};
use crate::history::{CheckoutStep, Fact, TaskStep};
use crate::plan::{Place, Trouble};
use crate::repository::apply;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);

pub fn last_checkpoint_precedes_the_ending(evidence: &Evidence, run: &RunHistory) -> Finding {
    let (visits, Some(_)) = (evidence.visits(run), run.ending()) else { return Ok(()) };
    let Some(visit) = visits.last() else { return Ok(()) };
    if causes::was_given_up(evidence, run) || is_kept(evidence, run) {
        return Ok(());
    }
    let stored = run.checkpoints().next_back().map_or(&visit.versions[0].1, |(_, id)| evidence.files(id));
    let lost = difference(stored, &visit.last().1);
    require!(
        NoWorkIsLost,
        lost.is_empty(),
        "ended, and its last checkpoint differs from its work in {lost:?}"
    );
    Ok(())
}

pub fn a_long_turn_has_checkpoints(evidence: &Evidence, run: &RunHistory) -> Finding {
    for visit in evidence.visits(run).iter().filter(|visit| visit.versions.len() > 1) {
        let (node, took) = (visit.place.node().unwrap_or_default(), DELIVERY + transfer_time(evidence, run));
        let due = evidence.deadline(node, visit.began.at + CHECKPOINT_INTERVAL, took);
        let first = run.checkpoints().next().map_or(run.ended(), |(at, _)| at);
        let is_undone = visit.last().1 == visit.versions[0].1 && visit.last().0.at <= due;
        require!(NoWorkIsLost, first.at <= due || is_undone, "worked for over a minute with no checkpoint");
    }
    Ok(())
}

/// Of a run that the edge has given up, too.
pub fn a_checkout_is_delivered_before_its_reuse(evidence: &Evidence, run: &RunHistory) -> Finding {
    for visit in evidence.visits(run) {
        let (&Visit { began, place, checkout, .. }, (edited, files)) = (&visit, visit.last());
        let after = |test: &dyn Fn(&Fact) -> bool| {
            evidence.when(test).find(|&at| began < at).unwrap_or(Moment::NEVER)
        };
        let wiped = after(&|fact| match fact {
            Fact::Checkout(at, path, CheckoutStep::Reset | CheckoutStep::Removed) => {
                (*at, &**path) == (place, checkout)
            }
            _ => false,
        });
        let disk_lost = after(&|fact| matches!(*fact, Fact::Began(at, Trouble::EmptyStore) if at == place));
        require!(NoWorkIsLost, *edited < wiped, "had its checkout taken while its agent was at work");

        let task = &evidence.tasks[run.task.expect("it was in a checkout")];
        let delivered = delivery(evidence, run, task, &visit);
        let work = difference(&visit.versions[0].1, files);
        require!(
            NoWorkIsLost,
            delivered <= wiped || disk_lost < wiped,
            "had its checkout on {place} reused or removed, while the edge lacked {work:?}"
        );
        // The checkout is kept where the edge no longer knows the run. A twin is never started again.
        let cannot_arrive = disk_lost != Moment::NEVER
            || matches!(place, Place::Twin(_))
            || task.steps.iter().any(|(_, step)| matches!(step, TaskStep::Pruned))
            || evidence.is_undone(run.stored(), Moment::NEVER)
            || has_failing_disk(evidence, place, began, Moment::NEVER);
        require!(
            NoWorkIsLost,
            delivered < evidence.settled || cannot_arrive,
            "never got {work:?} to the edge"
        );
    }
    Ok(())
}

/// When the edge had the files as the visit left them: as its start, as the change, or as a late checkpoint.
fn delivery(evidence: &Evidence, run: &RunHistory, task: &TaskHistory, visit: &Visit) -> Moment {
    let ((edited, files), Some(work)) = (visit.last(), run.task_work()) else { return Moment::NEVER };
    if [work.start_commit(), &work.base.commit].into_iter().any(|commit| evidence.files(commit) == files) {
        return *edited;
    }
    let stored = task.records.iter().filter(|record| {
        let late = record.task.late.iter().map(|late| &late.checkpoint.commit);
        late.chain([tip(record.task)]).any(|commit| evidence.files(commit) == files)
    });
    stored.map(|record| record.at).next().unwrap_or(Moment::NEVER)
}

/// Whether the run has failed, and says that its checkout is kept, as its node's disk failed.
pub fn is_kept(evidence: &Evidence, run: &RunHistory) -> bool {
    let Some(failure) = run.failure() else { return false };
    // A cancel, the time limit or the node's own end has the last word on an ending.
    let says_so = failure.message.contains("It is kept on the node")
        || matches!(failure.kind, ErrorKind::Cancelled | ErrorKind::Timeout | ErrorKind::Interrupted);
    // With a failing disk, a node cannot tell that an agent which never began has left nothing.
    let untouched = run.attempts.last().map(|attempt| (Place::Node(attempt.node), attempt.stored));
    let last_edit = evidence.visits(run).last().map(|visit| (visit.place, visit.last().0));
    says_so
        && last_edit
            .or(untouched)
            .is_some_and(|(place, at)| has_failing_disk(evidence, place, at, run.ended()))
}

fn has_failing_disk(evidence: &Evidence, place: Place, from: Moment, to: Moment) -> bool {
    evidence.windows.iter().any(|window| {
        matches!(window.trouble, Trouble::FailingDisk { .. })
            && window.place == place
            && window.began < to
            && from < window.lifted
    })
}

pub fn its_artifacts_are_kept(_: &Evidence, task: &TaskHistory) -> Finding {
    for (_, step) in &task.steps {
        if let TaskStep::Lacks(digest) = step {
            require!(NoWorkIsLost, false, "needs the artifact {digest}, which the edge does not have whole");
        }
    }
    Ok(())
}

/// With every node gone, and after one more crash of the edge.
pub fn its_change_can_be_read(evidence: &Evidence, task: &TaskHistory) -> Finding {
    let (Some(last), Moment::NEVER) = (task.lineage(evidence, Moment::NEVER).pop(), task.pruned(evidence))
    else {
        return Ok(());
    };
    let audit = task.steps.iter().find_map(|(_, step)| match step {
        TaskStep::Audited { task, patch, commits } => Some((task, patch, commits)),
        _ => None,
    });
    require!(NoWorkIsLost, audit.is_some(), "cannot be read back after a crash of the edge");
    let Some((read, patch, commits)) = audit else { return Ok(()) };
    require!(NoWorkIsLost, **read == *last.task || read.state.is_open(), "is not read back as it was stored");
    for needed in [&read.base.commit, tip(read)].into_iter().chain(&read.base.included) {
        require!(
            NoWorkIsLost,
            commits.iter().any(|commit| commit.id() == *needed),
            "has no pack with {needed}"
        );
    }
    let mut patched = evidence.files(&read.base.commit).clone();
    apply(&mut patched, patch);
    require!(ReadyMeansChecked, patched == *evidence.files(tip(read)), "has a diff that is not its change");
    Ok(())
}

pub fn git_is_used_rightly(evidence: &Evidence) -> Finding {
    for (_, fact) in &evidence.facts {
        if let Fact::GitRefused(place, why) = fact {
            require!(NoWorkIsLost, false, "git failed on {place}: {why}");
        }
    }
    Ok(())
}
