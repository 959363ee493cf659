//! The commands that list tasks, or ask the edge one thing about each.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use crate::client::{self, Reply, through_outage};
use crate::display::{Stream, task_progress, task_tables, text};
use crate::domain::{Task, TaskId, TaskState};
use crate::limits::STOP_GRACE;
use crate::programs::commands::Commands;
use crate::programs::{Ending, Stop};

/// The runs of a task that `show` lists, from its latest.
const SHOWN_RUNS_MAX: usize = 20;

impl Commands<'_> {
    pub async fn tasks(&self, all: bool) -> Ending {
        let (tasks, values) = self.list_tasks(all).await?;
        self.program.printer.out(match (self.json, tasks.is_empty(), all) {
            (true, ..) => text::json(&json!({"tasks": values})),
            (_, true, true) => "No tasks yet. `iop task` starts one.\n".to_owned(),
            (_, true, false) => {
                "No task needs anything. `iop task` starts one, and `--all` lists the rest.\n".to_owned()
            }
            (_, false, _) => {
                task_tables::tasks(&tasks, self.now(), Stream::Out.paint(), Stream::Out.columns())
            }
        });
        Ok(())
    }

    /// Newest first, and for `--json` also as they came.
    async fn list_tasks(&self, all: bool) -> Result<(Vec<Task>, Vec<Value>), Stop> {
        let (mut tasks, mut values) = (Vec::<Task>::new(), Vec::new());
        loop {
            let page = self.client.tasks(all, tasks.last().map(|task| task.id)).await?;
            if page.body.tasks.is_empty() {
                return Ok((tasks, values));
            }
            if self.json {
                values.extend(page.json()["tasks"].as_array_mut().map(std::mem::take).unwrap_or_default());
            }
            tasks.extend(page.body.tasks);
        }
    }

    pub async fn show_task(&self, id: TaskId) -> Ending {
        let task = self.client.task(id).await?;
        let wanted = task.body.runs.iter().rev().take(if self.json { 0 } else { SHOWN_RUNS_MAX }).rev();
        let runs = try_join_all(wanted.map(async |run| self.client.run(run).await.map(|it| it.body))).await?;
        self.print(&task, |task, paint| task_tables::task(task, &runs, self.now(), paint))
    }

    pub async fn cancel_task(&self, id: TaskId) -> Ending {
        // An edge that is not there is told at once, and not waited for.
        self.client.task(id).await?;
        let task = self.waiting("the run to stop", self.stop_task(id)).await?;
        self.print(&task, |task, _| cancelled(task))
    }

    /// Cancels it, and gives its node a moment to stop the run.
    pub(super) async fn stop_task(&self, id: TaskId) -> Result<Reply<Task>, client::Error> {
        let task = through_outage(async || self.client.cancel_task(id).await).await?;
        if !task.body.state.is_open() {
            return Ok(task);
        }
        Ok(self.client.task_ended(id, STOP_GRACE + Duration::from_secs(2)).await.unwrap_or(task))
    }

    pub async fn approve_task(&self, id: TaskId, approval: Option<String>, allow: bool) -> Ending {
        let task = self.client.task(id).await?.body;
        match task.runs.last() {
            Some(run) if task.state.is_open() => self.approve(run, approval, allow).await,
            _ => Err(Stop::Failed(format!("task {id} is {}, so it has no open approval", task.state))),
        }
    }

    pub async fn retry(&self, mut ids: Vec<TaskId>, failed: bool) -> Ending {
        if failed {
            let (tasks, _) = self.list_tasks(false).await?;
            ids = tasks
                .iter()
                .rev()
                .filter(|task| task.state == TaskState::Failed)
                .map(|task| task.id)
                .collect();
            if ids.is_empty() && !self.json {
                self.program.printer.out("No task has failed.\n");
            }
        }
        let retry = async |id| self.client.retry(id, &self.program.host.random.token()).await;
        self.for_each_task(&ids, retry, |task| {
            format!("task {0} goes on; `iop show {0} --follow` watches it.", task.id)
        })
        .await
    }

    pub async fn drop_tasks(&self, ids: &[TaskId]) -> Ending {
        let words = |task: &Task| match task.change {
            Some(_) => {
                format!("task {0} is {1}; `iop diff {0}` still shows its change.", task.id, task.state)
            }
            None => format!("task {} is {}.", task.id, task.state),
        };
        self.for_each_task(ids, async |id| self.client.drop_task(id).await, words).await
    }

    /// A task that the edge refuses does not hold up the others.
    async fn for_each_task(
        &self,
        ids: &[TaskId],
        ask: impl AsyncFn(TaskId) -> Result<Reply<Task>, client::Error>,
        words: impl Fn(&Task) -> String,
    ) -> Ending {
        let (mut done, mut refusals, mut ending) = (Vec::new(), Vec::new(), Ok(()));
        for &id in ids {
            match ask(id).await {
                Ok(task) => done.push(task),
                Err(client::Error::Refused { status: 400 | 404 | 409, message }) => refusals.push(message),
                Err(error) => {
                    ending = Err(error.into());
                    break;
                }
            }
        }
        self.print_tasks(&done, words)?;
        ending.and(if refusals.is_empty() { Ok(()) } else { Err(Stop::Failed(refusals.join("\n"))) })
    }

    /// Prints the tasks as they came, or else a safe line for each.
    pub(super) fn print_tasks(&self, tasks: &[Reply<Task>], words: impl Fn(&Task) -> String) -> Ending {
        self.program.printer.out(match self.json {
            true => text::json(&json!({"tasks": Vec::from_iter(tasks.iter().map(Reply::json))})),
            false => tasks.iter().map(|task| text::ended(words(&task.body))).collect(),
        });
        Ok(())
    }
}

/// What a cancel has come to.
pub(super) fn cancelled(task: &Task) -> String {
    match task.state {
        TaskState::Cancelled => task_progress::ending(task),
        TaskState::Queued | TaskState::Running => {
            format!("task {} stops as soon as its node can be told.", task.id)
        }
        ended => format!("task {} had already ended: {ended}.", task.id),
    }
}
