//! A run as a client of the HTTP API reads it: what is asked, what happens, and how it ends.
//!
//! These types never change, so a program may build and match them whole. A reply may have further
//! fields, which they skip.

mod answer;
mod event;
mod failure;
mod request;
mod target;

pub use answer::Answer;
pub use event::{Body, Completion, Event, Finish, Outcome, TokenUsage};
pub use failure::{ErrorKind, Failure};
pub use request::{Function, Message, Part, Request, Role, Sampling, ToolChoice};
pub use target::{Abilities, Approvals, NodeStatus, Target};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub String);

impl std::fmt::Display for RunId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

/// One try at a run, on one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
named_by_serde!(State, ErrorKind, Finish, Role, Approvals);

/// A run as clients see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub state: State,
    pub target: String,
    pub node: Option<String>,
    pub agentic: bool,
    pub conversation: Option<String>,
    pub prompt: String,
    /// The final answer; until there is one, or after a failure, the text so far.
    pub text: String,
    pub finish: Option<Finish>,
    pub error: Option<Failure>,
    pub usage: Option<TokenUsage>,
    pub metadata: Option<serde_json::Value>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// What a queued run waits for, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
}
