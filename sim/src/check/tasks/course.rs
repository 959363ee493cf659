//! A task ends: each of its runs has a reason, a cancel stops it, and its owner's words reach an agent.

use std::time::Duration;

use iop::domain::{Body, ErrorKind, Failure, RunId, Task, TaskState};
use iop_fake_clis::Role;

use super::{Record, TaskHistory};
use crate::check::evidence::{Evidence, Moment, RunHistory};
use crate::check::{Finding, require};
use crate::history::{Step, TaskStep};
use crate::plan::{Act, Place, PlannedTask};

const RUNS_IN_A_ROW: usize = 10;

/// The least that a task waits after this many earlier setbacks, and one more that is not for quota.
fn back_off(setbacks: usize) -> Duration {
    Duration::from_secs((2 * 3u64.pow(setbacks as u32)).min(900))
}

/// The failure with which the run's account or machine had cut it short by then.
fn setback<'a>(evidence: &Evidence<'a>, id: &RunId, by: Moment) -> Option<&'a Failure> {
    use ErrorKind::*;
    let run = evidence.run(id);
    let stands = |at| at < by && !evidence.is_undone(at, by);
    let is_step = |step: &Step| matches!(step, Step::Attempt { .. } | Step::AttemptDeclined { .. });
    let latest = run.steps.iter().rfind(|&&(at, step)| stands(at) && is_step(step));
    let was_with_a_node = matches!(latest, Some((_, Step::Attempt { .. })));
    run.events.iter().rev().find_map(|&(at, event)| match &event.body {
        Body::Error(failure) if stands(at) && was_with_a_node => {
            matches!(failure.kind, Quota | RateLimited | Overloaded | Crashed | Interrupted)
                .then_some(failure)
        }
        _ => None,
    })
}

/// From the run that began with the owner's last word.
fn runs_in_a_row<'a>(evidence: &Evidence, history: &TaskHistory, record: Record<'a>) -> &'a [RunId] {
    let (task, lineage) = (record.task, history.lineage(evidence, record.at));
    let spoke = lineage.iter().find(|it| it.task.id == task.id && used_keys(it.task) == used_keys(task));
    &task.runs[spoke.expect("it is in its own lineage").task.runs.len() - 1..]
}

fn count_setbacks(evidence: &Evidence, runs: &[RunId], by: Moment) -> usize {
    runs.iter().filter(|run| setback(evidence, run, by).is_some()).count()
}

/// Those of the replies and retries with which a run has begun.
fn used_keys(task: &Task) -> Vec<&str> {
    task.messages.iter().filter_map(|message| message.key.as_deref()).collect()
}

fn waiting_keys(task: &Task) -> Vec<&str> {
    task.replies.iter().filter_map(|message| message.key.as_deref()).collect()
}

pub fn its_runs_are_bounded(evidence: &Evidence, history: &TaskHistory) -> Finding {
    let rounds = history.planned.rounds as usize;
    for (former, record) in history.transitions(evidence) {
        let task = record.task;
        let runs = runs_in_a_row(evidence, history, record);
        let (count, round) = (runs.len(), runs.len() - count_setbacks(evidence, runs, record.at));
        require!(TaskEnds, count <= RUNS_IN_A_ROW, "has {count} runs without a word from its owner");
        require!(TaskEnds, round <= rounds, "has had {round} rounds, and may have {rounds}");
        let gave_up = task.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Check);
        let is_done = round == rounds || count == RUNS_IN_A_ROW;
        require!(TaskEnds, !gave_up || is_done, "gave up after {round} of its {rounds} rounds");

        let Some(former) = former.filter(|former| former.runs.len() < task.runs.len()) else { continue };
        let before = evidence.run(former.runs.last().expect("a task begins with a run"));
        let stands = |at| at < record.at && !evidence.is_undone(at, record.at);
        let bodies = || before.events.iter().filter(|&&(at, _)| stands(at)).map(|(_, event)| &event.body);
        let is_cancelled =
            before.steps.iter().any(|&(at, step)| stands(at) && matches!(step, Step::CancelStored))
                || bodies()
                    .any(|body| matches!(body, Body::Error(failure) if failure.kind == ErrorKind::Cancelled));
        let new_keys = &used_keys(task)[used_keys(former).len()..];
        let is_asked_anew = new_keys.iter().any(|key| !waiting_keys(former).contains(key));
        require!(TaskEnds, !is_cancelled || is_asked_anew, "went on after its cancel");
        let has_failed_check = bodies().any(|body| matches!(body, Body::Check(check) if !check.passed))
            && bodies().any(|body| matches!(body, Body::Complete { .. }));
        let was_cut_short = former.runs.last().is_some_and(|run| setback(evidence, run, record.at).is_some());
        let has_reason = has_failed_check || was_cut_short || !new_keys.is_empty();
        require!(TaskEnds, has_reason, "got a further run for no reason");
    }
    Ok(())
}

pub fn it_carries_on(evidence: &Evidence, history: &TaskHistory) -> Finding {
    for &record in history.records.iter().filter(|record| record.task.state == TaskState::Failed) {
        let runs = runs_in_a_row(evidence, history, record);
        let Some(failure) = runs.last().and_then(|run| setback(evidence, run, record.at)) else { continue };
        let began = evidence.run(&runs[0]).made_at(evidence);
        // Its waits are stored in whole seconds.
        let rounding = Duration::from_secs(runs.len() as u64);
        let waited_max = record.at.at - began + evidence.paused(Place::Edge, began, record.at.at) + rounding;
        let delay = back_off(count_setbacks(evidence, runs, record.at) - 1);
        let has_waited =
            waited_max + delay >= history.planned.wait() || evidence.clock_jumped(Place::Edge, record.at);
        let may_stop = runs.len() == RUNS_IN_A_ROW || failure.kind != ErrorKind::Quota && has_waited;
        require!(
            CarriesOn,
            may_stop,
            "failed with its run {} ({}), and could have gone on",
            runs.len(),
            failure.kind
        );
    }
    Ok(())
}

pub fn it_backs_off(evidence: &Evidence, history: &TaskHistory) -> Finding {
    for &record in &history.records {
        let [earlier @ .., last] = runs_in_a_row(evidence, history, record) else { continue };
        let (run, before) =
            (evidence.run(last), earlier.last().and_then(|run| setback(evidence, run, record.at)));
        let (Some(failure), Some(attempt)) = (before, run.attempts.first()) else { continue };
        if failure.kind == ErrorKind::Quota || evidence.clock_jumped(Place::Edge, attempt.stored) {
            continue;
        }
        let (made, delay) =
            (run.made_at(evidence), back_off(count_setbacks(evidence, earlier, record.at) - 1));
        let waited = attempt.stored.at - made + evidence.paused(Place::Edge, made, attempt.stored.at);
        require!(CarriesOn, waited >= delay, "went on {waited:?} after a failure, and not after {delay:?}");
    }
    Ok(())
}

pub fn it_ends(evidence: &Evidence, history: &TaskHistory) -> Finding {
    if let Some(last) = history.lineage(evidence, evidence.settled).last() {
        require!(TaskEnds, !last.task.state.is_open(), "never ended");
    }
    for record in &history.records {
        let task = record.task;
        let was_asked = |act| evidence.acts(task.id, record.at).any(|(asked, ..)| asked == act);
        let has_reason = match task.state {
            TaskState::Cancelled => was_asked(Act::Cancel),
            TaskState::Dropped => was_asked(Act::Drop),
            TaskState::Applied => was_asked(Act::Apply),
            TaskState::Failed => task.error.is_some(),
            _ => true,
        };
        require!(TaskEnds, has_reason, "is {} for no reason", task.state);
        let is_held_up = !task.state.is_open() && !task.replies.is_empty() && !was_asked(Act::Cancel);
        require!(TaskEnds, !is_held_up, "is {}, and a reply still waits", task.state);
    }
    Ok(())
}

pub fn a_reply_begins_one_run(evidence: &Evidence, history: &TaskHistory) -> Finding {
    let Some(last) = history.lineage(evidence, Moment::NEVER).pop().map(|record| record.task) else {
        return Ok(());
    };
    let keys = [used_keys(last), waiting_keys(last)].concat();
    for key in &keys {
        require!(
            AcceptedMeansStored,
            keys.iter().filter(|other| *other == key).count() == 1,
            "took {key} twice"
        );
    }
    for &(granted, step) in &history.steps {
        let TaskStep::Granted { act: act @ (Act::Reply(_) | Act::Rebase { .. } | Act::Retry), key } = step
        else {
            continue;
        };
        let has_key = |task: &Task| [used_keys(task), waiting_keys(task)].concat().contains(&key.as_str());
        let stored = Vec::from_iter(history.records.iter().filter(|it| it.at < granted && has_key(it.task)));
        require!(AcceptedMeansStored, !stored.is_empty(), "had {key} accepted before it was stored");
        if stored.iter().all(|record| evidence.is_undone(record.at, Moment::NEVER)) {
            continue;
        }
        require!(AcceptedMeansStored, has_key(last), "has lost {key}");
        let given = last.runs.iter().filter(|run| evidence.run(run).request.prompt.contains(key)).count();
        let due = usize::from(*act != Act::Retry && used_keys(last).contains(&key.as_str()));
        require!(TaskEnds, given == due, "has {given} runs whose prompt is the reply {key}");
    }
    Ok(())
}

/// In its session or in its brief, the agent has the goal, each reply so far, and no other task's goal.
pub fn its_agent_knows_all_that_was_asked(evidence: &Evidence, run: &RunHistory) -> Finding {
    let Some(history) = run.task.map(|number| &evidence.tasks[number]) else { return Ok(()) };
    let Some(record) = history.records.iter().find(|record| record.includes(run.stored())) else {
        return Ok(());
    };
    for request in run.turns.iter().filter_map(|turn| turn.request) {
        let earlier = request.history.iter().filter(|message| message.role == Role::User);
        let told: String =
            earlier.map(|message| message.text.as_str()).chain([request.prompt.as_str()]).collect();
        let goals = Vec::from_iter(PlannedTask::named_in(&told));
        let is_own = !goals.is_empty() && goals.iter().all(|&goal| goal == history.number);
        require!(Conversations, is_own, "reached the model with the goals {goals:?}");
        require!(Conversations, request.prompt.contains(&run.request.prompt), "was not given its prompt");
        for reply in record.task.messages.iter().filter(|message| message.key.is_some()) {
            require!(Conversations, told.contains(&reply.text), "reached the model without {:?}", reply.key);
        }
    }
    Ok(())
}
