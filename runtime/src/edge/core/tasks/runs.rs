//! A task's runs: how each begins, what it delivers, and how it ends.

use std::sync::Arc;

use tracing::debug;

use super::course::{self, Next};
use super::intake::check_uploaded;
use super::prompts;
use crate::domain::{
    Body, CheckResult, Checkpoint, CommitId, Denial, DiffStat, ErrorKind, Failure, LateCheckpoint, Request,
    Role, RunId, Task, TaskMessage, TaskState, Work,
};
use crate::edge::core::run::OpenRun;
use crate::edge::core::{Core, LinkId};
use crate::edge::{Refusal, RefusalKind};
use crate::host::Now;
use crate::limits::{LISTED_FILES_MAX, LOG_BYTES_MAX, MIB};
use crate::store::edge::{Abridged, AccountId, Found, Write};
use crate::wire::Delivery;

/// The files that an event or a late checkpoint lists.
const FEW_FILES: usize = 20;
/// What a task keeps of its messages. Its runs have them all.
const MESSAGES_MAX: usize = 100;
const MESSAGES_BYTES_MAX: usize = MIB;
const AGENT_MESSAGE_BYTES_MAX: usize = 4 << 10;

impl Core {
    /// Accepts the task's next run. The caller stores the task.
    pub(super) fn begin_run(&mut self, now: Now, task: &mut Task, id: RunId, delay_sec: Option<u32>) {
        if !task.replies.is_empty() {
            (task.round, task.setbacks, task.waited_sec) = (0, 0, 0);
        }
        let request = Arc::new(Request { delay_sec, ..next_request(task) });
        task.round += 1;
        let replies = std::mem::take(&mut task.replies);
        add_messages(task, replies);
        task.runs.push(id.clone());
        (task.error, task.ended_at) = (None, None);
        self.effects.writes.push(Write::Accept {
            run: id.clone(),
            key: None,
            request: request.clone(),
            at: now.wall,
        });
        self.admit_run(now, &id, request);
    }

    /// The account that did the last work on the run's task. It has the checkout, and perhaps a session.
    pub(in crate::edge::core) fn is_tasks_account(&self, run: &OpenRun, node: &str, target: &str) -> bool {
        let task = run.request.work.as_ref().and_then(|work| self.tasks.get(&work.task));
        task.is_some_and(|task| {
            task.node.as_deref() == Some(node) && task.served_by.as_deref() == Some(target)
        })
    }

    pub(in crate::edge::core) fn on_task_dispatch(&mut self, now: Now, id: &RunId, account: &AccountId) {
        let Some(mut task) = self.task_of(&self.runs[id]) else { return };
        let wait_left = self.runs[id].queue_deadline.saturating_duration_since(now.mono);
        task.waited_sec = task.settings.wait_sec.saturating_sub(wait_left.as_secs_f64().round() as u32);
        task.state = TaskState::Running;
        (task.node, task.served_by) = (Some(account.node.clone()), Some(account.target.clone()));
        self.store_task(now, task, &Found::default(), None);
    }

    pub(in crate::edge::core) fn on_task_requeue(&mut self, now: Now, id: &RunId) {
        if let Some(task) = self.task_of(&self.runs[id]) {
            self.store_task(now, Task { state: TaskState::Queued, ..task }, &Found::default(), None);
        }
    }

    /// A checkpoint counts only if its attempt is still the live one. Any other is kept aside.
    pub fn deliver(
        &mut self,
        now: Now,
        link: LinkId,
        delivery: Delivery,
        found: &Found,
    ) -> Result<(), Refusal> {
        let Delivery { task: id, attempt, checkpoint } = delivery;
        // The node sends it again on its new link, in its place among later ones.
        let node = self.links.get(&link).cloned().ok_or_else(Refusal::stopping)?;
        let Some(mut task) = self.find_task(id, found).filter(|task| task.runs.contains(&attempt.run)) else {
            let cause = format!("the edge does not know run {} of task {id}", attempt.run);
            return Err(RefusalKind::Gone.because(cause));
        };
        let (commit, stat) = (checkpoint.commit.clone(), with_few_files(&checkpoint.stat));
        let is_empty = stat.files_changed == 0;
        let live = self.runs.get(&attempt.run).and_then(OpenRun::attempt);
        let is_live = live.is_some_and(|live| live.number == attempt.number && live.account.node == node);
        if is_change(&task, &commit, &stat) || is_empty && !is_live {
            return Ok(());
        }
        if !is_empty {
            check_uploaded(checkpoint.artifacts(), found)?;
        }
        if is_live {
            set_change(&mut task, Some(checkpoint));
            self.record(now, &attempt.run, Body::Checkpoint { commit, stat });
        } else {
            debug!(path = "late checkpoint", task = %id);
            task.late.retain(|late| late.run != attempt.run || late.node != node);
            task.late.push(LateCheckpoint {
                run: attempt.run,
                node,
                checkpoint: Checkpoint { stat, ..checkpoint },
            });
        }
        self.store_task(now, task, found, None);
        Ok(())
    }

    pub(in crate::edge::core) fn has_checkpoint(
        &self,
        id: &RunId,
        commit: &CommitId,
        stat: &DiffStat,
    ) -> bool {
        self.task_of(&self.runs[id]).is_some_and(|task| is_change(&task, commit, stat))
    }

    pub(in crate::edge::core) fn on_check(&mut self, now: Now, id: &RunId, check: &CheckResult) {
        let Some(mut task) = self.task_of(&self.runs[id]) else { return };
        if task.change.as_ref().is_none_or(|change| change.commit != check.commit) {
            return;
        }
        if check.passed {
            task.conflicts.clear();
        }
        let output = prompts::end_of(&check.output, LOG_BYTES_MAX).to_owned();
        task.check = Some(CheckResult { output, ..check.clone() });
        self.store_task(now, task, &Found::default(), None);
    }

    /// Ends the run's task, or accepts its next run, in the same commit as the ending.
    pub(in crate::edge::core) fn on_task_run_end(
        &mut self,
        now: Now,
        id: &RunId,
        run: &OpenRun,
        ending: &Body,
    ) {
        let Some(mut task) = self.task_of(run) else { return };
        let (mut finish, mut failure) = (None, None);
        match ending {
            Body::Complete { finish: how, .. } => finish = Some(*how),
            Body::Error(error) => failure = Some(Failure { usage: None, ..error.clone() }),
            _ => {}
        }
        task.usage = task.usage.plus(ending.usage().unwrap_or_default());
        Denial::merge(&mut task.denials, &run.progress.denials);
        task.text = match run.progress.text(finish) {
            Abridged { long_text: Some(_), .. } => format!("(The answer is long: `iop show {id}` has it.)"),
            Abridged { value, .. } => value,
        };
        if !task.text.trim().is_empty() {
            let text = prompts::end_of(&task.text, AGENT_MESSAGE_BYTES_MAX).to_owned();
            add_messages(&mut task, [TaskMessage { role: Role::Assistant, text, key: None }]);
        }
        task.error.clone_from(&failure);
        let next = next_run_id(now, &task);
        match course::after(run, failure, &task, now.wall) {
            Next::Run => {
                debug!(path = "task goes on", task = %task.id);
                self.begin_run(now, &mut task, next, None);
            }
            Next::CarryOn { delay_sec } => {
                debug!(path = "task carries on", task = %task.id);
                (task.state, task.setbacks) = (TaskState::Queued, task.setbacks + 1);
                self.begin_run(now, &mut task, next, delay_sec);
            }
            Next::Stop(state, error) => {
                (task.state, task.error, task.ended_at) = (state, error, Some(now.wall))
            }
        }
        self.store_task(now, task, &Found::default(), None);
    }

    /// Ends the open tasks that have no open run, which only damage to the store can leave.
    pub(in crate::edge::core) fn fail_stranded_tasks(&mut self, now: Now) {
        let stranded =
            self.tasks.values().filter(|task| task.state.is_open() && self.open_run_of(task).is_none());
        for task in Vec::from_iter(stranded.cloned()) {
            let error =
                Some(Failure::new(ErrorKind::Interrupted, "the task's run is damaged in the edge's store"));
            let task = Task { state: TaskState::Failed, error, ended_at: Some(now.wall), ..task };
            self.store_task(now, task, &Found::default(), None);
        }
    }
}

/// The task's check was of the change before, so it goes.
fn is_change(task: &Task, commit: &CommitId, stat: &DiffStat) -> bool {
    task.change.as_ref().map_or(stat.files_changed == 0, |change| change.commit == *commit)
}

pub fn set_change(task: &mut Task, checkpoint: Option<Checkpoint>) {
    task.change = checkpoint.filter(|checkpoint| checkpoint.stat.files_changed > 0);
    task.change.iter_mut().for_each(|change| change.stat.files.truncate(LISTED_FILES_MAX));
    task.check = None;
}

fn with_few_files(stat: &DiffStat) -> DiffStat {
    DiffStat { files: stat.files.iter().take(FEW_FILES).cloned().collect(), ..*stat }
}

fn add_messages(task: &mut Task, new: impl IntoIterator<Item = TaskMessage>) {
    task.messages.extend(new);
    let mut bytes = 0;
    let fits = |message: &&TaskMessage| {
        bytes += message.text.len();
        bytes <= MESSAGES_BYTES_MAX
    };
    let kept = task.messages.iter().rev().take(MESSAGES_MAX).take_while(fits).count();
    task.messages.drain(..task.messages.len() - kept);
}

pub fn next_request(task: &Task) -> Request {
    let settings = &task.settings;
    let (prompt, brief) = prompts::for_next_run(task);
    let without_files = |change: &Checkpoint| Checkpoint {
        stat: DiffStat { files: Vec::new(), ..change.stat },
        ..change.clone()
    };
    let work = Work {
        task: task.id,
        number: task.runs.len() as u32 + 1,
        attached: settings.attached.clone(),
        repository: task.repository.clone(),
        base: task.base.clone(),
        start: task.change.as_ref().map(without_files),
        folder: settings.folder.clone(),
        setup: settings.setup.clone(),
        check: settings.check.clone(),
        fresh: settings.fresh,
        conflicts: task.conflicts.clone(),
        previous_run: task.runs.last().cloned(),
        brief,
    };
    Request {
        node: settings.node.clone(),
        fallbacks: task.targets.iter().skip(1).cloned().collect(),
        timeout_sec: settings.timeout_sec,
        wait_sec: Some(course::wait_left_sec(task)),
        model: settings.model.clone(),
        effort: settings.effort.clone(),
        allow: settings.allow.iter().chain(&settings.check).cloned().collect(),
        approvals: settings.approvals,
        depth: settings.depth,
        work: Some(Box::new(work)),
        ..Request::new(task.targets.first().cloned().unwrap_or_default(), prompt)
    }
}

/// The core has no randomness, so it takes that of the run before.
pub fn next_run_id(now: Now, task: &Task) -> RunId {
    let before = task.runs.last().map_or("", |run| &run.0);
    let digest = ring::digest::digest(&ring::digest::SHA256, before.as_bytes());
    RunId::new(now.wall, digest.as_ref().first_chunk().expect("a SHA-256 has 32 bytes"))
}
