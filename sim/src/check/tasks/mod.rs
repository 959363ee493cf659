//! The promises of tasks. Their runs are judged by the rules of any run too.

pub mod checks;
pub mod course;
pub mod nights;
pub mod order;
pub mod records;
pub mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use iop::domain::bodies::Rebase;
use iop::domain::{Body, CommitId, RunId, Task, TaskId, Work};

use super::evidence::{Evidence, Moment, RunHistory};
use crate::history::{Step, TaskStep};
use crate::plan::{Act, Place, PlannedTask};
use crate::repository::{GENERATED, Snapshot, apply, is_ignored};

/// All that happened to one planned task.
pub struct TaskHistory<'a> {
    pub number: usize,
    pub planned: &'a PlannedTask,
    pub steps: Vec<(Moment, &'a TaskStep)>,
    pub records: Vec<Record<'a>>,
}

/// A task as one commit of the edge left it.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The end of the commit before, so that what this one stored lies between the two.
    pub since: Moment,
    pub at: Moment,
    pub task: &'a Task,
}

/// One time that an agent worked in a checkout.
pub struct Visit<'a> {
    pub began: Moment,
    pub place: Place,
    pub checkout: &'a Path,
    pub folder: &'a Path,
    pub found: &'a Snapshot,
    /// The run's start, and then what each edit made of that.
    pub versions: Vec<(Moment, Snapshot)>,
}

pub type Commits<'a> = BTreeMap<CommitId, &'a Snapshot>;

impl<'a> TaskHistory<'a> {
    /// The records that the edge's store had had by this moment, oldest first.
    pub fn lineage(&self, evidence: &Evidence, until: Moment) -> Vec<Record<'a>> {
        let kept =
            self.records.iter().filter(|record| record.at <= until && !evidence.is_undone(record.at, until));
        kept.copied().collect()
    }

    /// Each record, with the one that it replaced.
    pub fn transitions(&self, evidence: &Evidence) -> Vec<(Option<&'a Task>, Record<'a>)> {
        let with_former = |&record: &Record<'a>| {
            let former = self.lineage(evidence, record.at).into_iter().rev().nth(1).map(|former| former.task);
            (former.filter(|former| former.id == record.task.id), record)
        };
        self.records.iter().map(with_former).collect()
    }

    pub fn pruned(&self, evidence: &Evidence) -> Moment {
        let stands = |&&(at, step): &&(Moment, &TaskStep)| {
            matches!(step, TaskStep::Pruned) && !evidence.is_undone(at, Moment::NEVER)
        };
        self.steps.iter().find(stands).map_or(Moment::NEVER, |&(at, _)| at)
    }
}

impl Record<'_> {
    pub fn includes(&self, moment: Moment) -> bool {
        self.since < moment && moment < self.at
    }
}

impl Visit<'_> {
    pub fn last(&self) -> &(Moment, Snapshot) {
        self.versions.last().expect("there is the start")
    }
}

impl<'a> Evidence<'a> {
    /// Whether a restore before `by` has undone what the edge stored at `at`.
    pub fn is_undone(&self, at: Moment, by: Moment) -> bool {
        self.restore().is_some_and(|restore| restore.began < at && at < restore.lifted && restore.lifted < by)
    }

    /// What has been asked of the task with this id: each act, its key, and any rebase.
    pub fn acts(
        &self,
        task: TaskId,
        before: Moment,
    ) -> impl Iterator<Item = (Act, &'a str, Option<&'a Rebase>)> {
        self.tasks.iter().flat_map(|history| &history.steps).filter_map(move |&(at, step)| match step {
            TaskStep::Asks { id, act, key, rebase } if *id == task && at < before => {
                Some((*act, key.as_str(), rebase.as_deref()))
            }
            _ => None,
        })
    }

    pub fn run(&self, id: &RunId) -> &RunHistory<'a> {
        &self.runs[self.trace.task_runs[id].number]
    }

    /// Every commit that the edge names was made by an owner or by git.
    pub fn files(&self, commit: &CommitId) -> &'a Snapshot {
        self.commits[commit]
    }

    pub fn visits(&self, run: &RunHistory<'a>) -> Vec<Visit<'a>> {
        let mut visits: Vec<Visit> = Vec::new();
        for &(at, step) in &run.steps {
            match (step, run.task_work()) {
                (Step::Found { place, checkout, folder, files }, Some(work)) => {
                    let versions = vec![(at, self.files(work.start_commit()).clone())];
                    visits.push(Visit { began: at, place: *place, checkout, folder, found: files, versions });
                }
                (Step::Edited(place, patch), _) => {
                    // After a restore, a node and its twin may both be at work on one run.
                    let Some(visit) = visits.iter_mut().rfind(|visit| visit.place == *place) else {
                        continue;
                    };
                    let mut files = visit.last().1.clone();
                    apply(&mut files, patch);
                    visit.versions.push((at, files));
                }
                _ => {}
            }
        }
        visits
    }
}

impl<'a> RunHistory<'a> {
    pub fn task_work(&self) -> Option<&Work> {
        self.request.work.as_deref()
    }

    /// Those that the edge has stored.
    pub fn checkpoints(&self) -> impl DoubleEndedIterator<Item = (Moment, &'a CommitId)> {
        self.events.iter().filter_map(|&(at, event)| match &event.body {
            Body::Checkpoint { commit, .. } => Some((at, commit)),
            _ => None,
        })
    }

    /// Each check that ran to its end: when, on which files, and whether it passed.
    pub fn checks(&self) -> impl Iterator<Item = (Moment, &'a Snapshot, bool)> {
        self.steps.iter().filter_map(|&(at, step)| match step {
            Step::Checked { files, passed } => Some((at, files, *passed)),
            _ => None,
        })
    }
}

/// The commit that has the task's files.
fn tip(task: &Task) -> &CommitId {
    task.change.as_ref().map_or(&task.base.commit, |change| &change.commit)
}

/// A checkout's files without those that `setup` adds, and those that git ignores.
fn own_files(planned: &PlannedTask, files: &Snapshot) -> Snapshot {
    let is_setups = |name: &str| planned.setup.is_some() && name == GENERATED;
    let is_own = |name: &str| !is_setups(name) && !is_ignored(name);
    files.clone().into_iter().filter(|(name, _)| is_own(name)).collect()
}

/// The names of the files that differ.
fn difference<'a>(one: &'a Snapshot, other: &'a Snapshot) -> BTreeSet<&'a String> {
    one.keys().chain(other.keys()).filter(|name| one.get(*name) != other.get(*name)).collect()
}
