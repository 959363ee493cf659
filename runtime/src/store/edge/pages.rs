//! The pieces in which history is read, so that no reader holds much of it at once.

use crate::domain::{RunFilter, RunId, TaskId};
use crate::limits::MIB;

/// A page ends with the item that passes its limit.
pub const EVENTS_PAGE_BYTES: usize = 256 << 10;
pub const RUNS_PAGE_BYTES: usize = 16 * MIB;

/// A run, a text, or events that end with `complete`. If the text is long it is left empty, and
/// `long_text` says where it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Abridged<T> {
    pub value: T,
    pub long_text: Option<TextSpan>,
}

impl<T> Abridged<T> {
    pub fn whole(value: T) -> Self {
        Self { value, long_text: None }
    }
}

/// A text, as the deltas among a run's events from `first_seq` to `last_seq`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TextSpan {
    pub first_seq: u64,
    pub last_seq: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct RunsQuery {
    pub limit: usize,
    pub before: Option<RunId>,
    /// See [`Run::brief`](crate::domain::Run::brief).
    pub brief: bool,
    pub filter: RunFilter,
}

#[derive(Clone, Debug)]
pub struct ConversationsQuery {
    pub name: Option<String>,
    pub limit: usize,
    /// Those whose last run is older than this one.
    pub before: Option<RunId>,
}

#[derive(Clone, Copy, Debug)]
pub struct TasksQuery {
    /// Also those that were applied or dropped.
    pub all: bool,
    pub limit: usize,
    pub before: Option<TaskId>,
}
