//! The runtime's vocabulary: what is asked, what happens, and how it ends.
//!
//! These types may grow. Their JSON must stay readable by the released ones in [`crate::run`] and
//! [`crate::usage`], which skip a new field but not a new variant.

mod answer;
mod attachment;
pub mod bodies;
mod change;
mod denial;
mod event;
mod failure;
mod json;
mod needs;
mod repository;
mod request;
#[cfg(test)]
pub(crate) mod samples;
mod target;
mod task;
pub mod usage;

pub use answer::Answer;
pub use attachment::{Attached, Attachment, split_data_url};
pub use change::{ApprovalState, Change, News, NodeState};
pub use denial::Denial;
pub use event::{Body, Completion, Event, Finish, Outcome, TokenUsage};
pub use failure::{ErrorCode, ErrorKind, Failure};
pub use json::{RawJson, is_too_deep};
pub use needs::{Needs, Unsupported};
pub use repository::{
    Artifact, ArtifactHasher, Base, Checkpoint, CommitId, DiffStat, Digest, FileChange, Pack, RepositoryId,
};
pub use request::{Function, Message, Part, Request, Role, Sampling, ToolChoice};
pub use target::{Abilities, Approvals, Capability, NodeStatus, Rest, Target, TargetName};
pub use task::{
    CheckResult, LateCheckpoint, Task, TaskId, TaskMessage, TaskPhase, TaskSettings, TaskState, Work,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub String);

impl RunId {
    /// Ids begin with the time, so that a store's indexes grow at their ends.
    pub(crate) fn new(at: Timestamp, random: &[u8; 10]) -> Self {
        let milliseconds = at.as_millisecond().try_into().unwrap_or(0);
        Self(uuid::Builder::from_unix_timestamp_millis(milliseconds, random).into_uuid().to_string())
    }
}

impl std::fmt::Display for RunId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

/// One try at a run, on one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AttemptId {
    pub run: RunId,
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    Complete,
    Failed,
    Cancelled,
}

impl State {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// Implements `Display` and `FromStr` for an enum through its serde names, so that they agree.
macro_rules! named_by_serde {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(name: &str) -> Result<Self, Self::Err> {
                serde::Deserialize::deserialize(serde::de::value::StrDeserializer::new(name))
            }
        }
    )+};
}
named_by_serde!(State, ErrorKind, ErrorCode, Finish, Role, Approvals, Capability, TaskState, TaskPhase);

/// The `waiting_for` of a run or task that waits for a person.
pub const AN_APPROVAL: &str = "an approval";

/// A run as clients see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub state: State,
    pub target: String,
    pub node: Option<String>,
    /// The target of its latest attempt, which differs from `target` where that names a pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served_by: Option<String>,
    pub agentic: bool,
    pub conversation: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    pub prompt: String,
    /// The final answer; until there is one, or after a failure, the text so far.
    pub text: String,
    pub finish: Option<Finish>,
    pub error: Option<Failure>,
    pub usage: Option<TokenUsage>,
    pub metadata: Option<RawJson>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// What a queued run waits for, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
}

impl Run {
    pub(crate) fn queued(id: RunId, request: &Request, created_at: Timestamp) -> Self {
        Self {
            id,
            state: State::Queued,
            target: request.target.clone(),
            node: None,
            served_by: None,
            agentic: request.agentic,
            conversation: request.conversation.clone(),
            task: request.work.as_ref().map(|work| work.task),
            prompt: request.prompt.clone(),
            text: String::new(),
            finish: None,
            error: None,
            usage: None,
            metadata: request.metadata.clone(),
            created_at,
            started_at: None,
            ended_at: None,
            waiting_for: None,
        }
    }

    /// What a table needs: no text or metadata, and only the start of the prompt.
    pub(crate) fn brief(self) -> Self {
        const PROMPT_BYTES: usize = 1024;
        let prompt = self.prompt[..self.prompt.floor_char_boundary(PROMPT_BYTES)].to_owned();
        Self { prompt, text: String::new(), metadata: None, ..self }
    }
}
