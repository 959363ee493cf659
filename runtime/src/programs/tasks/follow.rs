//! Following tasks, run after run, until they end.

use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::signal::unix::Signal;

use crate::client::{Reply, through_outage};
use crate::display::{
    Answers, Form, Keyboard, Stream, View, Watch, Watched, task_progress, task_tables, text, times,
};
use crate::domain::{Run, Task, TaskId, TaskState};
use crate::programs::commands::Commands;
use crate::programs::{Ending, Stop, interrupts};

/// For a task that is open although its last run has ended.
const NEXT_RUN_WAIT: Duration = Duration::from_secs(1);

impl Commands<'_> {
    /// `iop show TASK --follow`, whose Ctrl-C only leaves.
    pub async fn follow_task(&self, id: TaskId) -> Ending {
        let task = self.client.task(id).await?.body;
        let mut interrupts = interrupts()?;
        let mut view = View::new(&self.program.printer, if self.json { Form::Events } else { Form::Task });
        let task = tokio::select! {
            task = self.watch_alone(&task, &mut view) => task?,
            _ = interrupts.recv() => {
                view.interrupted();
                return Err(left(&[id]));
            }
        };
        if view.is_unread() {
            return Ok(());
        }
        self.conclude(self.report(&task.body, &mut view), &mut interrupts).await
    }

    /// For the command that has just given the task work.
    pub(super) async fn follow_to_end(
        &self,
        task: &Task,
        view: &mut View,
        interrupts: &mut Signal,
    ) -> Ending {
        let ended = tokio::select! {
            ended = self.watch_alone(task, view) => ended?,
            _ = interrupts.recv() => return Err(self.cancel_or_leave(&[task.id], view, interrupts).await),
        };
        if self.json {
            self.program.printer.out(text::json(&ended.json()));
        }
        self.conclude(self.report(&ended.body, view), interrupts).await
    }

    /// Follows the tasks of an `--each` side by side.
    pub(super) async fn compare(
        &self,
        tasks: &[Reply<Task>],
        view: &mut View,
        interrupts: &mut Signal,
    ) -> Ending {
        let ids: Vec<_> = tasks.iter().map(|task| task.body.id).collect();
        tasks.iter().for_each(|task| view.say(&task_progress::heading(&task.body, view.paint())));
        let watches = tasks.iter().map(async |Reply { body: task, .. }| {
            let mut view = View::shared(&self.program.printer, &format!("task {}", task.id));
            let ended = self.watch_runs(task, &mut view, None).await?;
            view.note(&ended.body.state.to_string());
            Ok::<_, Stop>(ended)
        });
        let ended = tokio::select! {
            ended = try_join_all(watches) => ended?,
            _ = interrupts.recv() => return Err(self.cancel_or_leave(&ids, view, interrupts).await),
        };
        let tasks: Vec<_> = ended.iter().map(|task| &task.body).collect();
        if self.json {
            self.print_tasks(&ended, |_| String::new())?;
        } else {
            let table = task_tables::comparison(&tasks, Stream::Out.paint(), Stream::Out.columns());
            self.program.printer.out(table + "  iop diff TASK · iop apply TASK · iop drop TASK…\n");
        }
        let ending = match tasks.iter().filter(|task| task.state != TaskState::Ready).count() {
            0 => Ok(()),
            unready => Err(Stop::Failed(format!(
                "{unready} of {} did not end ready; `iop show TASK` tells why",
                text::count(tasks.len(), "task")
            ))),
        };
        self.conclude(ending, interrupts).await
    }

    async fn watch_alone(&self, task: &Task, view: &mut View) -> Result<Reply<Task>, Stop> {
        view.say(&task_progress::heading(task, view.paint()));
        self.watch_runs(task, view, Stream::Err.is_terminal().then(Keyboard::open).flatten()).await
    }

    /// Shows the runs since the owner last spoke, and gives the task once it has ended.
    async fn watch_runs(
        &self,
        task: &Task,
        view: &mut View,
        mut keyboard: Option<Keyboard>,
    ) -> Result<Reply<Task>, Stop> {
        let id = task.id;
        let lost =
            |why: String| Stop::Failed(format!("{why}\n(`iop show {id} --follow` picks the task up again)"));
        let mut runs = task.runs.clone();
        let mut shown = runs.len().saturating_sub(task.round.max(1) as usize);
        let mut failure = None;
        loop {
            let mut wait = NEXT_RUN_WAIT;
            for run in runs.iter().skip(shown) {
                // The last run's failure is the task's, and is told with its ending.
                if let Some(message) = failure.take() {
                    view.note(&format!("run {shown} failed: {message}"));
                }
                (shown, wait) = (shown + 1, Duration::ZERO);
                let found =
                    view.during("the edge", through_outage(async || self.client.run(run).await)).await;
                let found = found.map_err(|error| lost(error.to_string()))?.body;
                let answers = keyboard.as_mut().map(|keyboard| keyboard as &mut dyn Answers);
                let watch = Watch {
                    control: &self.client,
                    view,
                    answers,
                    interrupts: None,
                    cancels: false,
                    patience: None,
                };
                let heading = async |run: &Run| Some(format!("run {shown}: {}", task_progress::account(run)));
                let watched = watch.follow(&found, self.updates_with_heading(run, heading)).await;
                match watched {
                    Watched::Lost(why) => return Err(lost(why)),
                    Watched::Failed(why) => failure = Some(text::line(&times::localised(&why.message))),
                    Watched::Unread => return Ok(self.client.task(id).await?),
                    Watched::Complete | Watched::Left { .. } | Watched::Overdue => {}
                }
            }
            let now = view
                .during("the edge", through_outage(async || self.client.task_ended(id, wait).await))
                .await;
            let now = now.map_err(|error| lost(error.to_string()))?;
            if !now.body.state.is_open() && now.body.runs.len() <= shown {
                view.clear();
                return Ok(now);
            }
            runs = now.body.runs;
        }
    }

    /// Tells how the task has ended, and what to type next.
    fn report(&self, task: &Task, view: &mut View) -> Ending {
        if !self.json && !view.streams_text() {
            self.program.printer.out(text::ended(text::safe(&task.text)));
        }
        let ending = task_progress::ending(task);
        match task.state {
            TaskState::Ready if self.json => view.say(&ending),
            TaskState::Ready => self.program.printer.out(text::ended(ending)),
            TaskState::Cancelled => return Err(Stop::Cancelled(ending)),
            _ => return Err(Stop::Failed(ending)),
        }
        Ok(())
    }

    /// After a Ctrl-C. Another one leaves the tasks as they are.
    async fn cancel_or_leave(&self, ids: &[TaskId], view: &mut View, interrupts: &mut Signal) -> Stop {
        view.interrupted();
        let (said, question) = match ids {
            [id] => (format!("Task {id} goes on without you, unless you cancel it."), "Cancel it?"),
            _ => ("The tasks go on without you, unless you cancel them.".to_owned(), "Cancel them?"),
        };
        let ask = async {
            if view.confirm(&said, question).await != Some(true) {
                return left(ids);
            }
            let cancels = try_join_all(ids.iter().map(|&id| self.stop_task(id)));
            match view.during("the run to stop", cancels).await {
                Ok(tasks) => Stop::Cancelled(
                    Vec::from_iter(tasks.iter().map(|it| super::manage::cancelled(&it.body))).join("\n"),
                ),
                Err(error) => error.into(),
            }
        };
        tokio::select! {
            stop = ask => stop,
            _ = interrupts.recv() => {
                view.interrupted();
                left(ids)
            }
        }
    }
}

fn left(ids: &[TaskId]) -> Stop {
    let line = |id| {
        format!(
            "left task {id} as it is; `iop show {id} --follow` picks it up again, and `iop cancel {id}` stops it"
        )
    };
    Stop::Cancelled(Vec::from_iter(ids.iter().map(line)).join("\n· "))
}
