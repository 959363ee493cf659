//! A task: a goal on a repository, and the runs that work on it, one after another.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Approvals, Artifact, Attached, Base, Checkpoint, CommitId, Denial, Failure, RepositoryId, RunId,
    TokenUsage,
};
use crate::limits::{ROUNDS_DEFAULT, TASK_WAIT_SEC_DEFAULT};

/// 1, 2, 3… on one edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TaskId(pub u32);

impl std::fmt::Display for TaskId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Queued,
    Running,
    /// There is a change, and the check, if any, has passed on it.
    Ready,
    /// The agent finished and changed nothing.
    Unchanged,
    Failed,
    Cancelled,
    Applied,
    Dropped,
}

impl TaskState {
    /// It has a run that has not ended.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    /// The owner is done with it, so it may be pruned.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Applied | Self::Dropped)
    }
}

/// A task as clients see it. Its JSON form is what the edge stores, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub state: TaskState,
    pub prompt: String,
    pub repository: RepositoryId,
    /// The name of the repository's folder, for people.
    pub repository_name: String,
    pub base: Base,
    /// In order of preference.
    pub targets: Vec<String>,
    pub settings: TaskSettings,
    /// Oldest first. While the task is open, so is the last.
    pub runs: Vec<RunId>,
    /// How many of those have begun since the owner last spoke.
    pub round: u32,
    /// How many of these were cut short, so that the task carried on. They use up none of its `rounds`.
    #[serde(default)]
    pub setbacks: u32,
    /// How long they have waited in all, up to the latest start.
    #[serde(default)]
    pub waited_sec: u32,
    /// The node and the target of its latest attempt.
    pub node: Option<String>,
    pub served_by: Option<String>,
    /// What the agent said last.
    pub text: String,
    /// The latest of what the owner and the agents have said since the prompt, oldest first.
    pub messages: Vec<TaskMessage>,
    /// Replies that wait for the open run to end.
    pub replies: Vec<TaskMessage>,
    /// The latest checkpoint, unless that is the same as the base.
    pub change: Option<Checkpoint>,
    /// The last check of that very checkpoint.
    pub check: Option<CheckResult>,
    /// Files in which a rebase has left conflicts, until a check finds them settled.
    pub conflicts: Vec<String>,
    /// The checkpoint that the owner applied last.
    pub applied: Option<CommitId>,
    /// Checkpoints of runs that the edge had given up. They are kept, and not used.
    pub late: Vec<LateCheckpoint>,
    pub error: Option<Failure>,
    pub waiting_for: Option<String>,
    pub denials: Vec<Denial>,
    pub usage: TokenUsage,
    pub created_at: Timestamp,
    /// When it last came to a state that is not open.
    pub ended_at: Option<Timestamp>,
}

impl Task {
    /// All that the edge must keep for it.
    pub fn artifacts(&self) -> impl Iterator<Item = &Artifact> {
        let checkpoints = self.change.iter().chain(self.late.iter().map(|late| &late.checkpoint));
        self.settings.artifacts(&self.base).chain(checkpoints.flat_map(Checkpoint::artifacts))
    }

    /// What a table needs: the start of the prompt and of the text, and none of the long lists.
    pub fn brief(mut self) -> Self {
        const TEXT_BYTES: usize = 1024;
        for text in [&mut self.prompt, &mut self.text] {
            text.truncate(text.floor_char_boundary(TEXT_BYTES));
        }
        (self.messages, self.replies, self.base.packs) = Default::default();
        let late = self.late.iter_mut().map(|late| &mut late.checkpoint);
        self.change.iter_mut().chain(late).for_each(|checkpoint| checkpoint.stat.files.clear());
        self.check.iter_mut().for_each(|check| check.output.clear());
        self
    }
}

/// How the owner wants a task done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSettings {
    /// Where in the repository the agent starts. Empty is its root.
    pub folder: String,
    /// Shell commands, which run at the repository's root.
    pub setup: Option<String>,
    pub check: Option<String>,
    /// Runs until the check must pass.
    pub rounds: u32,
    pub allow: Vec<String>,
    pub approvals: Option<Approvals>,
    pub node: Option<String>,
    /// For each run.
    pub timeout_sec: Option<u32>,
    /// For all its runs together, since the owner last spoke.
    pub wait_sec: u32,
    /// Its first run takes a checkout that no task has used.
    pub fresh: bool,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub attached: Option<Attached>,
    /// See [`Request::depth`](super::Request::depth).
    #[serde(skip_serializing_if = "super::is_zero")]
    pub depth: u32,
    /// Tasks that share it are tries at one goal, and are shown side by side.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
}

impl TaskSettings {
    /// What a task with this base needs before it has a change.
    pub fn artifacts<'a>(&'a self, base: &'a Base) -> impl Iterator<Item = &'a Artifact> {
        base.packs.iter().map(|pack| &pack.artifact).chain(self.attached.iter().map(|it| &it.artifact))
    }
}

impl Default for TaskSettings {
    fn default() -> Self {
        Self {
            folder: String::new(),
            setup: None,
            check: None,
            rounds: ROUNDS_DEFAULT,
            allow: Vec::new(),
            approvals: None,
            node: None,
            timeout_sec: None,
            wait_sec: TASK_WAIT_SEC_DEFAULT,
            fresh: false,
            model: None,
            effort: None,
            attached: None,
            depth: 0,
            group: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskMessage {
    pub role: super::Role,
    /// Empty for a retry.
    pub text: String,
    /// The idempotency key of a reply or a retry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckResult {
    pub command: String,
    /// The checkpoint that it ran on.
    pub commit: CommitId,
    pub passed: bool,
    /// The end of what it printed.
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LateCheckpoint {
    pub run: RunId,
    pub node: String,
    pub checkpoint: Checkpoint,
}

/// What a task's run is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskPhase {
    /// The node gets the packs that it lacks.
    Fetch,
    Checkout,
    Setup,
    Agent,
    Check,
}

/// What a node needs, beside the rest of a request, to make a task's run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub task: TaskId,
    /// Which of the task's runs this is, from 1.
    #[serde(default)]
    pub number: u32,
    pub repository: RepositoryId,
    pub base: Base,
    /// The task's latest checkpoint, where the run starts. Its list of files is left out.
    pub start: Option<Checkpoint>,
    pub folder: String,
    pub setup: Option<String>,
    pub check: Option<String>,
    pub fresh: bool,
    pub conflicts: Vec<String>,
    /// The task's run before this one. Only an agent's session that made it knows all that has happened.
    pub previous_run: Option<RunId>,
    /// What any other agent is given in place of the request's prompt. The first run needs none.
    pub brief: Option<String>,
    /// For an agent that begins a new session.
    #[serde(default)]
    pub attached: Option<Attached>,
}

impl Work {
    pub fn start_commit(&self) -> &CommitId {
        self.start.as_ref().map_or(&self.base.commit, |start| &start.commit)
    }
}
