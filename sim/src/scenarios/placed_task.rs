//! How a scenario writes a task, and what it can expect of one.

use iop::domain::{ErrorKind, Task, TaskState};

use super::{Expected, ScenarioBuilder, seconds};
use crate::history::{Fact, Step, TaskStep, Trace};
use crate::plan::{Act, PlannedTask, Target, Verdict, When, Work};

/// The task that a scenario has just added.
pub struct PlacedTask<'a> {
    scenario: &'a mut ScenarioBuilder,
    number: usize,
}

/// Of the task as it is read back in the end.
#[derive(Debug)]
pub enum OfTask {
    State(TaskState),
    Fails(ErrorKind),
    Runs(usize),
    /// The files that its diff adds or alters.
    Files(usize),
    Late(usize),
    /// The nodes on which its agents worked, in order.
    Nodes(Vec<usize>),
}

impl ScenarioBuilder {
    pub(super) fn task(&mut self, at: f64, target: impl Into<Target>, work: Work) -> PlacedTask<'_> {
        self.plan.tasks.push(PlannedTask::new(seconds(at), target.into(), work));
        PlacedTask { number: self.plan.tasks.len() - 1, scenario: self }
    }
}

impl PlacedTask<'_> {
    pub fn with(self, change: impl FnOnce(&mut PlannedTask)) -> Self {
        change(&mut self.scenario.plan.tasks[self.number]);
        self
    }

    pub fn checked_by(self, check: Verdict) -> Self {
        self.with(|task| task.check = Some(check))
    }

    /// Too short a wait for any back-off, so that it does not carry on.
    pub fn without_waiting(self) -> Self {
        self.with(|task| task.run.wait = Some(seconds(2.0)))
    }

    /// From the act before.
    pub fn after(self, time: f64, act: Act) -> Self {
        self.with(|task| task.acts.push((When::After(seconds(time)), act)))
    }

    pub fn once_closed(self, act: Act) -> Self {
        self.with(|task| task.acts.push((When::Closed, act)))
    }

    pub fn ends_with(self, expected: impl IntoIterator<Item = OfTask>) {
        self.scenario.expected.extend(expected.into_iter().map(|one| Expected::Task(self.number, one)));
    }
}

impl OfTask {
    pub fn is_met(&self, trace: &Trace, planned: usize) -> bool {
        let facts = || trace.entries.iter().map(|entry| &entry.fact);
        let audit = facts().find_map(|fact| match fact {
            Fact::Task(of, TaskStep::Audited { task, patch, .. }) if *of == planned => Some((&**task, patch)),
            _ => None,
        });
        let Some((Task { state, error, runs, late, .. }, patch)) = audit else { return false };
        match self {
            Self::State(expected) => state == expected,
            Self::Fails(kind) => {
                *state == TaskState::Failed && error.as_ref().is_some_and(|it| it.kind == *kind)
            }
            Self::Runs(count) => runs.len() == *count,
            Self::Files(count) => patch.len() == *count,
            Self::Late(count) => late.len() == *count,
            Self::Nodes(nodes) => {
                let is_own = |number| runs.iter().any(|run| trace.task_runs[run].number == number);
                let found = facts().filter_map(|fact| match *fact {
                    Fact::Run(number, Step::Found { place, .. }) if is_own(number) => place.node(),
                    _ => None,
                });
                found.eq(nodes.iter().copied())
            }
        }
    }
}
