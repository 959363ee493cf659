//! Tasks. The core holds those that are open, and any other only from its lookup until its commit.

mod actions;
mod course;
mod intake;
mod prompts;
mod runs;

pub use actions::TaskAction;
pub use intake::TaskSubmission;

use super::Core;
use super::run::OpenRun;
use crate::domain::{Denial, News, Task, TaskId};
use crate::host::Now;
use crate::store::edge::{Found, Write};

impl Core {
    /// An open task, as clients see it.
    pub fn view_task(&self, now: Now, id: TaskId) -> Option<Task> {
        let mut task = self.tasks.get(&id)?.clone();
        if let Some(run) = self.open_run_of(&task) {
            task.waiting_for = self.waiting_for(now, run);
            Denial::merge(&mut task.denials, &run.progress.denials);
        }
        Some(task)
    }

    pub fn knows_task(&self, id: TaskId) -> bool {
        self.tasks.contains_key(&id)
    }

    fn open_run_of(&self, task: &Task) -> Option<&OpenRun> {
        self.runs.get(task.runs.last()?)
    }

    /// A copy to change, and then to give to [`Core::store_task`].
    fn find_task(&self, id: TaskId, found: &Found) -> Option<Task> {
        self.tasks.get(&id).or(found.tasks.get(&id)).cloned()
    }

    /// The task of an open run, likewise.
    fn task_of(&self, run: &OpenRun) -> Option<Task> {
        self.tasks.get(&run.request.work.as_ref()?.task).cloned()
    }

    /// Tells the feed too, if the task's state is new. `key` is that of a new task.
    fn store_task(&mut self, now: Now, task: Task, found: &Found, key: Option<String>) {
        let (id, state) = (task.id, task.state);
        let before = self.tasks.get(&id).or(found.tasks.get(&id)).map(|before| before.state);
        self.effects.writes.push(Write::Task { task: Box::new(task.clone()), key });
        self.tasks.insert(id, task);
        if !state.is_open() {
            self.closed_tasks.push(id);
        }
        if before != Some(state) {
            self.announce(now, News::Task { task: id, state });
        }
    }

    pub(super) fn forget_closed_tasks(&mut self) {
        self.uncommitted_task_keys.clear();
        for id in self.closed_tasks.drain(..) {
            if self.tasks.get(&id).is_some_and(|task| !task.state.is_open()) {
                self.tasks.remove(&id);
            }
        }
    }
}
