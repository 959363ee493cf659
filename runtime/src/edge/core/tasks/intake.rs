//! A new task, and the limits on what a client says of one.

use std::path::{Component, Path};

use tracing::debug;

use super::runs::next_request;
use crate::domain::bodies::NewTask;
use crate::domain::{Artifact, Base, RunId, TargetName, Task, TaskId, TaskSettings};
use crate::edge::Refusal;
use crate::edge::RefusalKind::{Conflict, Invalid, NotFound, TooLarge};
use crate::edge::core::Core;
use crate::host::Now;
use crate::limits::{BODY_BYTES_MAX, PACKS_MAX, ROUNDS_MAX, TASK_PROMPT_BYTES_MAX};
use crate::store::edge::Found;

/// A command, a folder, or the name of a branch or a repository.
const SETTING_BYTES_MAX: usize = 4 << 10;
/// The tips and the shallow commits of a whole chain.
const CHAIN_COMMITS_MAX: usize = 10_000;

#[derive(Debug)]
pub struct TaskSubmission {
    pub new: NewTask,
    pub key: Option<String>,
    pub first_run: RunId,
}

impl Core {
    /// Also says whether the task is new, which it is not if its key is an earlier task's.
    pub fn submit_task(
        &mut self,
        now: Now,
        TaskSubmission { new, key, first_run }: TaskSubmission,
        found: &Found,
    ) -> Result<(Task, bool), Refusal> {
        let earlier =
            key.as_ref().and_then(|key| self.uncommitted_task_keys.get(key).or(found.task_keys.get(key)));
        if let Some(earlier) = earlier.and_then(|id| self.view_task(now, *id).or(self.find_task(*id, found)))
        {
            debug!(path = "repeated key", task = %earlier.id);
            return repeated(earlier, &new).map(|task| (task, false));
        }
        check_prompt(&new.prompt)?;
        check_settings(&new.settings, &new.repository_name)?;
        check_base(&new.base, found)?;
        check_uploaded(new.settings.artifacts(&new.base), found)?;
        if new.targets.is_empty() {
            return Err(Invalid.because("a task needs at least one target").about("targets"));
        }
        let targets = self.full_target_names(&new.targets, new.settings.node.as_deref())?;
        let mut task = NewTask { targets, ..new }.into_task(TaskId(self.last_task + 1), now.wall);
        self.check_next_run(&task, key.as_deref())?;

        let id = task.id;
        self.last_task = id.0;
        self.uncommitted_task_keys.extend(key.clone().map(|key| (key, id)));
        self.begin_run(now, &mut task, first_run, None);
        self.store_task(now, task, found, key);
        Ok((self.route_and_view(now, id), true))
    }

    /// For a task that was just stored.
    pub(super) fn route_and_view(&mut self, now: Now, id: TaskId) -> Task {
        self.route(now);
        if let Some(run) = self.tasks[&id].runs.last().cloned() {
            self.fail_if_hopeless(now, &run);
        }
        self.view_task(now, id).expect("a task is held until its commit")
    }

    /// Whether the run that the owner asks for could be accepted by itself.
    pub(super) fn check_next_run(&self, task: &Task, key: Option<&str>) -> Result<(), Refusal> {
        let request = next_request(task);
        self.check_limits(&request, key)?;
        self.check_abilities(&request)
    }
}

/// The base is not compared, since the owner's files may have changed between two tries.
fn repeated(earlier: Task, again: &NewTask) -> Result<Task, Refusal> {
    let is_same_target =
        |(full, name): (&String, &String)| full == name || TargetName::model_of(full) == name;
    // A reply may have named another target since.
    let has_same_targets = !earlier.messages.is_empty()
        || earlier.targets.len() == again.targets.len()
            && earlier.targets.iter().zip(&again.targets).all(is_same_target);
    // A task from before there were groups has none.
    let group = earlier.settings.group.clone().or(again.settings.group.clone());
    let asked = (&earlier.prompt, &earlier.repository, &TaskSettings { group, ..earlier.settings.clone() });
    if has_same_targets && asked == (&again.prompt, &again.repository, &again.settings) {
        return Ok(earlier);
    }
    let cause =
        format!("this idempotency key belongs to task {}, which asked for something else", earlier.id);
    Err(Conflict.because(cause).advise("use a new key"))
}

pub fn check_prompt(prompt: &str) -> Result<(), Refusal> {
    if prompt.trim().is_empty() {
        return Err(Invalid
            .because("the `prompt` is empty")
            .advise("say what is to be done")
            .about("prompt"));
    }
    if prompt.len() > TASK_PROMPT_BYTES_MAX {
        let cause = format!("the prompt is over a task's limit of {} KiB", TASK_PROMPT_BYTES_MAX >> 10);
        return Err(TooLarge.because(cause).advise("put it in a file of the repository").about("prompt"));
    }
    Ok(())
}

fn check_settings(settings: &TaskSettings, repository_name: &str) -> Result<(), Refusal> {
    let TaskSettings { folder, setup, check, rounds, attached, group, .. } = settings;
    if attached.as_ref().is_some_and(|attached| attached.artifact.bytes > BODY_BYTES_MAX as u64) {
        let cause = format!("the attachments are over the limit of {} MiB", BODY_BYTES_MAX >> 20);
        return Err(TooLarge.because(cause).about("attached"));
    }
    if !(1..=ROUNDS_MAX).contains(rounds) {
        return Err(Invalid.because(format!("`rounds` must be from 1 to {ROUNDS_MAX}")).about("rounds"));
    }
    for (field, command) in [("setup", setup), ("check", check)] {
        if command.as_ref().is_some_and(|command| command.trim().is_empty()) {
            let refusal = Invalid.because(format!("`{field}` is empty"));
            return Err(refusal.advise("name a command, or leave it out").about(field));
        }
        check_text(field, command.as_deref().unwrap_or_default())?;
    }
    check_text("repository_name", repository_name)?;
    check_text("group", group.as_deref().unwrap_or_default())?;
    check_path("folder", folder)
}

pub fn check_path(field: &'static str, path: &str) -> Result<(), Refusal> {
    if !Path::new(path).components().all(|part| matches!(part, Component::Normal(_))) {
        let cause = format!("`{field}` must be a path from the repository's root, with no `.` or `..`");
        return Err(Invalid.because(cause).about(field));
    }
    check_text(field, path)
}

fn check_text(field: &'static str, text: &str) -> Result<(), Refusal> {
    if text.len() > SETTING_BYTES_MAX || text.contains('\0') {
        let cause = format!("`{field}` must have at most {SETTING_BYTES_MAX} bytes, and no NUL character");
        return Err(Invalid.because(cause).about(field));
    }
    Ok(())
}

pub fn check_base(base: &Base, found: &Found) -> Result<(), Refusal> {
    let commits: usize = base.packs.iter().map(|pack| pack.tips.len() + pack.shallow.len()).sum();
    if !(1..=PACKS_MAX).contains(&base.packs.len()) || commits > CHAIN_COMMITS_MAX {
        let cause =
            format!("a base has 1 to {PACKS_MAX} packs, which name at most {CHAIN_COMMITS_MAX} commits");
        return Err(Invalid.because(cause).about("base"));
    }
    check_text("branch", base.branch.as_deref().unwrap_or_default())?;
    check_uploaded(base.packs.iter().map(|pack| &pack.artifact), found)
}

pub fn check_uploaded<'a>(
    artifacts: impl IntoIterator<Item = &'a Artifact>,
    found: &Found,
) -> Result<(), Refusal> {
    match artifacts.into_iter().find(|artifact| !found.artifacts.contains(artifact)) {
        None => Ok(()),
        Some(Artifact { digest, bytes }) => {
            let refusal = NotFound.because(format!("the edge has no artifact {digest} of {bytes} bytes"));
            Err(refusal.advise("upload it first"))
        }
    }
}
