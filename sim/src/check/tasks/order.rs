//! One run at a time: each starts from the latest checkpoint, alone in its checkout.

use std::path::Path;

use super::{TaskHistory, difference, own_files, tip};
use crate::check::evidence::{Evidence, RunHistory};
use crate::check::{Finding, require};
use crate::history::{CheckoutStep, Fact};
use crate::plan::{PlannedTask, Profile};
use crate::repository::{CACHE, GENERATED, INCLUDED};

pub fn finds_just_its_start(evidence: &Evidence, run: &RunHistory) -> Finding {
    let (Some(number), Some(work)) = (run.task, run.task_work()) else { return Ok(()) };
    let planned = evidence.tasks[number].planned;
    for visit in evidence.visits(run) {
        let found = own_files(planned, visit.found);
        let amiss = difference(&found, &visit.versions[0].1);
        require!(
            OneRunAtATime,
            amiss.is_empty(),
            "found a checkout that differs from its start in {amiss:?}"
        );
        let included = work.base.included.as_ref().map(|commit| &evidence.files(commit)[INCLUDED]);
        require!(OneRunAtATime, visit.found.get(INCLUDED) == included, "found the wrong {INCLUDED}");
        let is_set_up = planned.setup.is_none() || visit.found.contains_key(GENERATED);
        require!(OneRunAtATime, is_set_up, "found a checkout that was not set up");
        require!(OneRunAtATime, visit.folder == Path::new(planned.folder), "began in {:?}", visit.folder);
        let cached = visit.found.keys().filter(|name| name.starts_with(CACHE));
        let is_new = cached.flat_map(|name| PlannedTask::named_in(name)).all(|task| task == number);
        require!(
            OneRunAtATime,
            is_new || !planned.fresh || work.previous_run.is_some(),
            "got no fresh checkout"
        );
    }
    Ok(())
}

pub fn a_checkpoint_is_its_own_work(evidence: &Evidence, run: &RunHistory) -> Finding {
    let visits = evidence.visits(run);
    for (stored, commit) in run.checkpoints() {
        let files = evidence.files(commit);
        let mut versions = visits.iter().flat_map(|visit| &visit.versions);
        let is_own = versions.any(|(at, version)| *at < stored && version == files);
        require!(OneRunAtATime, is_own, "has a checkpoint that its agent never made: {:?}", files.keys());
    }
    Ok(())
}

/// Only a checkpoint of its open run, or its owner's rebase, changes a task's files. So no late one does.
pub fn its_change_is_its_latest_checkpoint(evidence: &Evidence, history: &TaskHistory) -> Finding {
    for (former, record) in history.transitions(evidence) {
        let (task, Some(former)) = (record.task, former) else { continue };
        let checkpoints = former.runs.last().into_iter().flat_map(|run| evidence.run(run).checkpoints());
        let latest =
            checkpoints.rev().find(|&(at, _)| record.includes(at)).map_or(tip(former), |(_, commit)| commit);
        let is_rebased =
            evidence.acts(task.id, record.at).filter_map(|(_, _, rebase)| rebase).any(|rebase| {
                let moved = rebase.change.as_ref().map_or(&rebase.base.commit, |change| &change.commit);
                // By their files, since a change that the move has emptied is not kept.
                let is_moved = evidence.files(moved) == evidence.files(tip(task));
                is_moved && rebase.from.as_ref().is_none_or(|from| from == latest)
            });
        let amiss = difference(evidence.files(latest), evidence.files(tip(task)));
        require!(
            OneRunAtATime,
            amiss.is_empty() || is_rebased,
            "differs from its latest checkpoint in {amiss:?}"
        );
    }
    for run in evidence.runs.iter().filter(|run| run.task == Some(history.number)) {
        for (at, commit) in run.checkpoints() {
            let is_taken = history.records.iter().any(|record| record.includes(at));
            require!(
                OneRunAtATime,
                is_taken,
                "did not get the checkpoint {commit} in the commit that told of it"
            );
        }
    }
    Ok(())
}

pub fn its_runs_take_turns(evidence: &Evidence, history: &TaskHistory) -> Finding {
    for (former, record) in history.transitions(evidence) {
        let task = record.task;
        let has_ended = |run| {
            let mut endings = evidence.run(run).events.iter().filter(|(_, event)| event.body.is_ending());
            endings.any(|&(at, _)| at < record.at && !evidence.is_undone(at, record.at))
        };
        let open = Vec::from_iter(task.runs.iter().filter(|run| !has_ended(run)));
        let due = Vec::from_iter(task.runs.last().filter(|_| task.state.is_open()));
        require!(OneRunAtATime, open == due, "is {}, and has the open runs {open:?}", task.state);

        let earlier = former.map_or(&[][..], |former| &former.runs);
        require!(OneRunAtATime, task.runs.starts_with(earlier), "has lost a run");
        if let Some(work) = task.runs[earlier.len()..].last().and_then(|run| evidence.run(run).task_work()) {
            let is_latest = work.base == task.base && work.start_commit() == tip(task);
            require!(OneRunAtATime, is_latest, "has a run that does not start from its latest checkpoint");
        }
    }
    for run in evidence.runs.iter().filter(|run| run.task == Some(history.number)) {
        let is_listed = history.records.iter().any(|record| {
            record.includes(run.stored())
                && record.task.runs.iter().any(|id| evidence.run(id).number == run.number)
        });
        require!(OneRunAtATime, is_listed, "has a run that it does not list");
    }
    Ok(())
}

/// Whatever ran in a checkout has gone before it is reset or removed, and before a script starts there.
pub fn a_checkout_has_one_user(evidence: &Evidence) -> Finding {
    let steps = Vec::from_iter(evidence.facts.iter().filter_map(|&(at, fact)| match fact {
        Fact::Checkout(place, path, step) => Some((at, (place, path), step)),
        _ => None,
    }));
    for (position, &(now, checkout, step)) in steps.iter().enumerate() {
        if matches!(step, CheckoutStep::Entered(pid) if evidence.processes[pid].profile != Profile::Shell) {
            continue;
        }
        for &(_, other, earlier) in &steps[..position] {
            let CheckoutStep::Entered(pid) = earlier else { continue };
            let is_there = other == checkout && now < evidence.processes[pid].gone;
            require!(
                OneRunAtATime,
                !is_there,
                "pid {pid} was still in {checkout:?} at {:?}: {step:?}",
                now.at
            );
        }
    }
    Ok(())
}
