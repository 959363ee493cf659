//! A task that its owner starts, and what the owner then does with it.

use std::time::Duration;

use iop::domain::TaskSettings;
use iop::limits::RUNS_IN_A_ROW_MAX;

use super::{Place, Plan, PlannedRun, Quirk, Target, Work};

#[derive(Clone, Debug)]
pub struct PlannedTask {
    /// Its time, target, node, work, time limit and keys.
    pub run: PlannedRun,
    pub repository: usize,
    /// Its base has uncommitted changes, in a second pack, and an included file.
    pub has_drafts: bool,
    /// The pack of its base's drafts has two pieces.
    pub has_large_draft: bool,
    pub folder: &'static str,
    pub setup: Option<Verdict>,
    pub check: Option<Verdict>,
    pub rounds: u32,
    pub fresh: bool,
    pub edits: Edits,
    /// One after another.
    pub acts: Vec<(When, Act)>,
}

/// How a `setup` or a check ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passes,
    Fails,
    /// It passes once the files hold a word that it prints when it fails.
    PassesOnceTold,
    /// It passes on about half of all sets of files.
    Fickle,
    Hangs,
}

/// What a fake agent does to its checkout. The mock has its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edits {
    /// A file as its turn begins, one as it ends, and one as its process goes.
    Adds,
    /// The same, and its checkpoints have two pieces.
    AddsLargeFile,
    /// A file as its turn begins. As it ends, it deletes all that agents have added.
    TakesBack,
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub enum When {
    After(Duration),
    /// As soon as the task is not open.
    Closed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// It may hand the task to another target.
    Reply(Option<Target>),
    Rebase {
        conflicts: bool,
    },
    Retry,
    Cancel,
    Drop,
    Apply,
}

impl Verdict {
    pub const ALL: [Self; 5] = [Self::Passes, Self::Fails, Self::PassesOnceTold, Self::Fickle, Self::Hangs];

    pub fn command(self, program: &str) -> String {
        format!("{program} {self:?}")
    }
}

impl PlannedTask {
    const WORD: &str = "goal";
    /// Keeps a fake's answer from repeating its prompt, so that a brief holds only what iop put there.
    const SHORT_ANSWER: &str = "[[lines 3]]";

    pub fn new(at: Duration, target: Target, work: Work) -> Self {
        Self {
            run: PlannedRun { wait: Some(Duration::from_secs(60)), ..PlannedRun::new(at, target, work) },
            repository: 0,
            has_drafts: false,
            has_large_draft: false,
            folder: "",
            setup: None,
            check: None,
            rounds: 3,
            fresh: false,
            edits: Edits::Adds,
            acts: Vec::new(),
        }
    }

    /// The word that is in this task's prompt, and in no other.
    pub fn word(number: usize) -> String {
        format!("{}{number:02}", Self::WORD)
    }

    pub fn named_in(text: &str) -> impl Iterator<Item = usize> {
        text.split(Self::WORD).skip(1).filter_map(|rest| rest.get(..2)?.parse().ok())
    }

    /// The idempotency key of an act, which is also the word in its reply.
    pub fn key(number: usize, act: usize) -> String {
        format!("note{number:02}x{act:02}")
    }

    pub fn reply(number: usize, act: usize) -> String {
        format!("{} [[pace 0.2]]{}", Self::key(number, act), Self::SHORT_ANSWER)
    }

    pub fn wait(&self) -> Duration {
        self.run.wait.unwrap_or_default()
    }

    pub fn is_large(&self) -> bool {
        self.has_large_draft || self.edits == Edits::AddsLargeFile
    }

    pub fn may_hang(&self) -> bool {
        [self.setup, self.check].contains(&Some(Verdict::Hangs))
    }
}

impl Plan {
    pub fn task_prompt(&self, number: usize) -> String {
        let run = &self.tasks[number].run;
        let quirk = self.task_quirk(number).map(Quirk::marker).unwrap_or_default();
        format!(
            "{} {}{quirk}{}",
            PlannedTask::word(number),
            run.work.marker(run.target, 0),
            PlannedTask::SHORT_ANSWER
        )
    }

    pub fn task_settings(&self, number: usize) -> TaskSettings {
        let task = &self.tasks[number];
        let time_limit = self.task_quirk(number).and_then(Quirk::time_limit).unwrap_or(task.run.time_limit);
        TaskSettings {
            folder: task.folder.to_owned(),
            setup: task.setup.map(|verdict| verdict.command("setup")),
            check: task.check.map(|verdict| verdict.command("check")),
            rounds: task.rounds,
            node: task.run.node.map(|node| Place::Node(node).to_string()),
            timeout_sec: Some(time_limit.as_secs() as u32),
            wait_sec: task.wait().as_secs() as u32,
            fresh: task.fresh,
            ..TaskSettings::default()
        }
    }

    /// What the longest task may take, if it uses up its wait, and each of its runs its time limit.
    pub fn task_time_max(&self) -> Duration {
        let time = |task: &PlannedTask| {
            (task.wait() + task.run.time_limit * RUNS_IN_A_ROW_MAX) * (1 + task.acts.len() as u32)
        };
        self.tasks.iter().map(time).max().unwrap_or_default()
    }
}
