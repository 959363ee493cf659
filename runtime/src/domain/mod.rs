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
mod run;
#[cfg(test)]
pub(crate) mod samples;
mod target;
mod task;
mod token;
pub mod usage;

pub use answer::Answer;
pub use attachment::{Attached, Attachment, image_type, split_data_url};
pub use change::{ApprovalState, Change, News, NodeState};
pub use denial::Denial;
pub use event::{Body, Completion, Event, Finish, Outcome, TokenUsage};
pub use failure::{ErrorCode, ErrorKind, Failure};
pub use json::{RawJson, is_too_deep};
pub use needs::{Needs, Unsupported};
pub use repository::{
    Artifact, ArtifactHasher, Base, Checkpoint, CommitId, DiffStat, Digest, FileChange, Pack, RepositoryId,
};
pub use request::{DEPTH_VARIABLE, Function, Message, Part, Request, Role, Sampling, ToolChoice};
pub use run::{AN_APPROVAL, ConversationSummary, Run, RunFilter, RunOptions};
pub use target::{Abilities, Approvals, Capability, NodeStatus, Rest, Target, TargetName};
pub use task::{
    CheckResult, LateCheckpoint, Task, TaskId, TaskMessage, TaskPhase, TaskSettings, TaskState, Work,
};
pub use token::{Scope, Token};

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

    /// `r` and the last eight digits, which are random. The letter tells it from a task's id.
    pub fn short(&self) -> String {
        format!("r{}", &self.0[self.0.floor_char_boundary(self.0.len().saturating_sub(8))..])
    }

    /// Those eight, if this is a short id.
    pub fn short_digits(&self) -> Option<&str> {
        self.0
            .strip_prefix('r')
            .filter(|digits| digits.len() == 8 && digits.bytes().all(|it| it.is_ascii_hexdigit()))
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
named_by_serde!(
    State, ErrorKind, ErrorCode, Finish, Role, Approvals, Capability, TaskState, TaskPhase, Scope
);

fn is_zero(number: &u32) -> bool {
    *number == 0
}
