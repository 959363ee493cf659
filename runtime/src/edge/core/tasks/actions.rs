//! What the owner does with a task that exists.

use tracing::debug;

use super::intake::{check_base, check_path, check_prompt, check_uploaded};
use super::runs::{next_run_id, set_change};
use crate::domain::bodies::{Rebase, TaskReply};
use crate::domain::{Artifact, Checkpoint, CommitId, Role, Task, TaskId, TaskMessage, TaskState};
use crate::edge::Refusal;
use crate::edge::RefusalKind::{Conflict, TooLarge};
use crate::edge::core::Core;
use crate::host::Now;
use crate::limits::{LISTED_FILES_MAX, PACKS_MAX, TASK_RUNS_MAX};
use crate::store::edge::Found;

/// Those that wait for a task's open run.
const WAITING_REPLIES_MAX: usize = 16;

#[derive(Debug)]
pub enum TaskAction {
    Reply {
        reply: Box<TaskReply>,
        key: Option<String>,
    },
    Retry {
        key: Option<String>,
    },
    Cancel,
    Drop,
    /// The owner has applied this checkpoint.
    Applied(CommitId),
}

impl TaskAction {
    /// Those that must have been uploaded.
    pub fn artifacts(&self) -> Vec<&Artifact> {
        let Self::Reply { reply, .. } = self else { return Vec::new() };
        let Some(Rebase { base, change, .. }) = &reply.rebase else { return Vec::new() };
        base.packs
            .iter()
            .map(|pack| &pack.artifact)
            .chain(change.iter().flat_map(Checkpoint::artifacts))
            .collect()
    }
}

impl Core {
    pub fn act_on_task(
        &mut self,
        now: Now,
        id: TaskId,
        action: TaskAction,
        found: &Found,
    ) -> Result<Task, Refusal> {
        let mut task = self.find_task(id, found).ok_or_else(|| Refusal::no_task(id))?;
        if is_repeat(&task, &action)? {
            debug!(path = "repeated reply", task = %id);
            return Ok(self.view_task(now, id).unwrap_or(task));
        }
        match action {
            TaskAction::Cancel => {
                if let Some(run) = task.runs.last() {
                    self.cancel(now, run);
                }
                return Ok(self.view_task(now, id).unwrap_or(task));
            }
            TaskAction::Reply { reply, key } => {
                let TaskReply { prompt, targets, rebase } = *reply;
                if rebase.is_none() || !prompt.trim().is_empty() {
                    check_prompt(&prompt)?;
                }
                if !targets.is_empty() {
                    let targets = self.full_target_names(&targets, task.settings.node.as_deref())?;
                    // The model and the effort were named in the words of the agent before.
                    if std::mem::replace(&mut task.targets, targets) != task.targets {
                        (task.settings.model, task.settings.effort) = (None, None);
                    }
                }
                if let Some(rebase) = rebase {
                    move_onto(&mut task, rebase, found)?;
                }
                self.go_on(now, &mut task, prompt, key)?;
            }
            TaskAction::Retry { key } => {
                if !matches!(task.state, TaskState::Failed | TaskState::Cancelled | TaskState::Dropped) {
                    let refusal = Conflict
                        .because(format!("task {id} is {}, so there is nothing to retry", task.state));
                    return Err(refusal.advise(format!("say what it should do with `iop reply {id}`")));
                }
                self.go_on(now, &mut task, String::new(), key)?;
            }
            TaskAction::Drop => {
                check_closed(&task)?;
                (task.state, task.ended_at) = (TaskState::Dropped, Some(now.wall));
            }
            TaskAction::Applied(commit) => {
                check_closed(&task)?;
                check_is_change(&task, Some(&commit))?;
                (task.state, task.ended_at, task.applied) =
                    (TaskState::Applied, Some(now.wall), Some(commit));
            }
        }
        self.store_task(now, task, found, None);
        Ok(self.route_and_view(now, id))
    }

    /// Takes a word from the owner, with which the task goes on now or after its open run.
    fn go_on(&mut self, now: Now, task: &mut Task, text: String, key: Option<String>) -> Result<(), Refusal> {
        let id = task.id;
        if self.open_run_of(task).is_some_and(|run| run.is_cancelled()) {
            return Err(Conflict
                .because(format!("task {id} is being cancelled"))
                .advise("reply once it has stopped"));
        }
        if task.state.is_open() && task.replies.len() >= WAITING_REPLIES_MAX {
            let refusal =
                Conflict.because(format!("{WAITING_REPLIES_MAX} replies to task {id} are waiting already"));
            return Err(refusal.advise("wait for its run to end"));
        }
        if task.runs.len() >= TASK_RUNS_MAX || task.base.packs.len() > PACKS_MAX {
            let cause =
                format!("task {id} is at the limit of {TASK_RUNS_MAX} runs or {PACKS_MAX} applied changes");
            return Err(TooLarge.because(cause).advise("apply it, and start a new one"));
        }
        // What the owner has applied is no longer the task's to change.
        if let Some(applied) = task.change.take_if(|change| task.applied.as_ref() == Some(&change.commit)) {
            task.base.packs.push(applied.as_pack());
            (task.base.commit, task.check) = (applied.commit, None);
        }
        task.replies.push(TaskMessage { role: Role::User, text, key: key.clone() });
        self.check_next_run(task, key.as_deref())?;
        if !task.state.is_open() {
            task.state = TaskState::Queued;
            self.begin_run(now, task, next_run_id(now, task), None);
        }
        Ok(())
    }
}

/// Whether the action's idempotency key has been used on this task.
fn is_repeat(task: &Task, action: &TaskAction) -> Result<bool, Refusal> {
    let (key, text) = match action {
        TaskAction::Reply { reply, key: Some(key) } => (key, reply.prompt.as_str()),
        TaskAction::Retry { key: Some(key) } => (key, ""),
        _ => return Ok(false),
    };
    match task.messages.iter().chain(&task.replies).find(|message| message.key.as_ref() == Some(key)) {
        Some(earlier) if earlier.text != text => {
            let cause = format!("this idempotency key belongs to another reply to task {}", task.id);
            Err(Conflict.because(cause).advise("use a new key"))
        }
        earlier => Ok(earlier.is_some()),
    }
}

fn move_onto(task: &mut Task, rebase: Rebase, found: &Found) -> Result<(), Refusal> {
    let Rebase { from, base, change, conflicts } = rebase;
    check_closed(task)?;
    check_is_change(task, from.as_ref())?;
    check_base(&base, found)?;
    check_uploaded(change.iter().flat_map(Checkpoint::artifacts), found)?;
    conflicts.iter().try_for_each(|path| check_path("conflicts", path))?;
    // Markers that an earlier rebase left have moved along with the change.
    task.conflicts.extend(conflicts);
    task.conflicts.sort();
    task.conflicts.dedup();
    if task.conflicts.len() > LISTED_FILES_MAX {
        let refusal = TooLarge.because(format!("the rebase has conflicts in over {LISTED_FILES_MAX} files"));
        return Err(refusal.advise("start a new task"));
    }
    (task.base, task.applied) = (base, None);
    set_change(task, change);
    Ok(())
}

fn check_closed(task: &Task) -> Result<(), Refusal> {
    let id = task.id;
    if task.state.is_open() {
        let refusal = Conflict.because(format!("task {id} is still {}", task.state));
        return Err(refusal.advise(format!("wait for it, or stop it with `iop cancel {id}`")));
    }
    Ok(())
}

fn check_is_change(task: &Task, commit: Option<&CommitId>) -> Result<(), Refusal> {
    let id = task.id;
    if task.change.as_ref().map(|change| &change.commit) != commit {
        let refusal = Conflict.because(format!("task {id} has another change by now"));
        return Err(refusal.advise(format!("see `iop diff {id}`, and try again")));
    }
    Ok(())
}
