//! What happens to tasks and to checkouts. A task's runs have the steps of any run.

use std::fmt;

use iop::domain::bodies::Rebase;
use iop::domain::{Digest, Task, TaskId};

use super::Pid;
use crate::plan::Act;
use crate::repository::{Commit, Patch};

#[derive(Clone, Copy, Debug)]
pub struct TaskRun {
    /// Among all runs.
    pub number: usize,
    /// In the plan.
    pub task: usize,
}

#[derive(Debug)]
pub enum TaskStep {
    // What its owner did and saw.
    Accepted(TaskId),
    Asks {
        id: TaskId,
        act: Act,
        key: String,
        rebase: Option<Box<Rebase>>,
    },
    Granted {
        act: Act,
        key: String,
    },
    Refused {
        act: Option<Act>,
        status: u16,
        message: String,
    },
    /// In the end: its record, its diff, and the commits of its packs.
    Audited {
        task: Box<Task>,
        patch: Patch,
        commits: Vec<Commit>,
    },

    // What the edge's store has committed.
    Stored(Box<Task>),
    /// Its record names an artifact that is not there whole.
    Lacks(Digest),
    Pruned,
}

#[derive(Debug)]
pub enum CheckoutStep {
    /// This process was started in it.
    Entered(Pid),
    /// Git begins to replace its files.
    Reset,
    Removed,
}

impl fmt::Display for TaskStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Accepted(id) => write!(f, "owner is given task {id}"),
            Self::Asks { act, key, .. } => write!(f, "owner asks for {act:?} as {key}"),
            Self::Granted { key, .. } => write!(f, "owner's {key} is accepted"),
            Self::Refused { status, message, .. } => write!(f, "owner is refused with {status}: {message}"),
            Self::Audited { task, patch, .. } => {
                write!(f, "is read back as {}, with {:?}", task.state, patch.keys())
            }
            Self::Stored(task) => {
                let Task { id, state, runs, change, late, .. } = &**task;
                let change = change.as_ref().map_or("none", |change| &change.commit.as_str()[..7]);
                write!(
                    f,
                    "edge stores task {id}: {state}, {} runs, change {change}, {} late",
                    runs.len(),
                    late.len()
                )
            }
            Self::Lacks(digest) => write!(f, "edge lacks its artifact {digest}"),
            Self::Pruned => write!(f, "edge deletes it"),
        }
    }
}
