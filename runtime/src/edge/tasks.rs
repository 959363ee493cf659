//! What a client can do with tasks.

use super::command::{Command, Query};
use super::core::{TaskAction, TaskSubmission};
use super::{Edge, Refusal};
use crate::domain::bodies::NewTask;
use crate::domain::{Pack, RepositoryId, Task, TaskId};
use crate::limits::RUNS_PAGE_MAX;
use crate::store::edge::TasksQuery;

impl Edge {
    /// Returns once the task is stored, and says whether it is new.
    pub async fn submit_task(&self, new: NewTask, key: Option<String>) -> Result<(Task, bool), Refusal> {
        let submission = Box::new(TaskSubmission { new, key, first_run: self.new_id() });
        self.command(|reply| Command::SubmitTask { submission, reply }).await
    }

    pub async fn act_on_task(&self, task: TaskId, action: TaskAction) -> Result<Task, Refusal> {
        self.command(|reply| Command::ActOnTask { task, action, reply }).await
    }

    pub async fn task(&self, id: TaskId) -> Result<Task, Refusal> {
        match self.open_tasks(vec![id]).await?.pop().flatten() {
            Some(task) => Ok(task),
            None => self.history().task(id).await?.ok_or_else(|| Refusal::no_task(id)),
        }
    }

    /// Waits until the task has no open run.
    pub async fn task_ended(&self, id: TaskId) -> Result<Task, Refusal> {
        loop {
            let task = self.task(id).await?;
            match task.runs.last() {
                Some(run) if task.state.is_open() => self.ended(run).await?,
                _ => return Ok(task),
            };
        }
    }

    /// Newest first, and [brief](Task::brief).
    pub async fn tasks(&self, query: TasksQuery) -> Result<Vec<Task>, Refusal> {
        let limit = query.limit.min(RUNS_PAGE_MAX);
        self.with_waits(self.history().tasks(TasksQuery { limit, ..query }).await?).await
    }

    /// Oldest first, and brief.
    pub async fn tasks_of_group(&self, group: &str) -> Result<Vec<Task>, Refusal> {
        self.with_waits(self.history().tasks_of_group(group).await?).await
    }

    /// Newest first, and brief.
    pub async fn newest_task_by_repository(&self, limit: usize) -> Result<Vec<Task>, Refusal> {
        Ok(self.history().newest_task_by_repository(limit).await?)
    }

    /// Only the core knows what an open task waits for.
    async fn with_waits(&self, mut tasks: Vec<Task>) -> Result<Vec<Task>, Refusal> {
        let open: Vec<_> = tasks.iter_mut().filter(|task| task.state.is_open()).collect();
        let views = self.open_tasks(open.iter().map(|task| task.id).collect()).await?;
        for (task, view) in open.into_iter().zip(views) {
            if let Some(view) = view {
                *task = view.brief();
            }
        }
        Ok(tasks)
    }

    /// The chain of the repository's newest task.
    pub async fn packs(&self, repository: RepositoryId) -> Result<Vec<Pack>, Refusal> {
        Ok(self.history().latest_packs(repository).await?)
    }

    async fn open_tasks(&self, ids: Vec<TaskId>) -> Result<Vec<Option<Task>>, Refusal> {
        self.query(|reply| Query::Tasks { ids, reply }).await
    }
}
