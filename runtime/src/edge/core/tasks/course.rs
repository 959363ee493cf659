//! What follows a task's run: another round, a run that carries on, or the task's end.

use jiff::Timestamp;

use crate::domain::{ErrorKind, Failure, Task, TaskState};
use crate::edge::core::run::OpenRun;
use crate::limits::RUNS_IN_A_ROW_MAX;

/// Nine back-offs then add up to about an hour, which outlasts most of a vendor's outages.
const FIRST_BACK_OFF_SEC: u32 = 2;
const BACK_OFF_GROWTH: u32 = 3;
const BACK_OFF_SEC_MAX: u32 = 900;

pub enum Next {
    /// For a reply, or after a failed check.
    Run,
    /// The run was cut short by its account or its machine.
    CarryOn {
        delay_sec: Option<u32>,
    },
    Stop(TaskState, Option<Failure>),
}

pub fn after(run: &OpenRun, failure: Option<Failure>, task: &Task, now: Timestamp) -> Next {
    let is_cancelled =
        run.is_cancelled() || failure.as_ref().is_some_and(|it| it.kind == ErrorKind::Cancelled);
    let needs_check = task.settings.check.is_some() || !task.conflicts.is_empty();
    let has_passed = task.check.as_ref().is_some_and(|check| check.passed);
    let has_runs_left = task.round < RUNS_IN_A_ROW_MAX.max(task.settings.rounds);
    let next = match failure {
        _ if !task.replies.is_empty() => Next::Run,
        // One that ended in the queue has waited for as long as it may.
        Some(failure) if has_runs_left && run.attempt().is_some() => carry_on(failure, task, now),
        Some(failure) => Next::Stop(TaskState::Failed, Some(failure)),
        None if task.change.is_none() => return Next::Stop(TaskState::Unchanged, None),
        None if has_passed || !needs_check => return Next::Stop(TaskState::Ready, None),
        None if has_runs_left && task.round - task.setbacks < task.settings.rounds => Next::Run,
        None => {
            let rounds = if task.round == 1 { "1 run".to_owned() } else { format!("{} runs", task.round) };
            let message = format!("the check has not passed after {rounds}");
            Next::Stop(TaskState::Failed, Some(Failure::new(ErrorKind::Check, message)))
        }
    };
    if is_cancelled { Next::Stop(TaskState::Cancelled, None) } else { next }
}

fn carry_on(failure: Failure, task: &Task, now: Timestamp) -> Next {
    use ErrorKind::*;
    let back_off = FIRST_BACK_OFF_SEC.saturating_mul(BACK_OFF_GROWTH.saturating_pow(task.setbacks));
    let asked = failure.resets_at.and_then(|at| u32::try_from(at.duration_since(now).as_secs()).ok());
    let delay = back_off.max(asked.unwrap_or(0)).min(BACK_OFF_SEC_MAX);
    match failure.kind {
        Quota => Next::CarryOn { delay_sec: None },
        RateLimited | Overloaded | Crashed | Interrupted if delay < wait_left_sec(task) => {
            Next::CarryOn { delay_sec: Some(delay) }
        }
        _ => Next::Stop(TaskState::Failed, Some(failure)),
    }
}

pub fn wait_left_sec(task: &Task) -> u32 {
    task.settings.wait_sec.saturating_sub(task.waited_sec)
}
