//! The feed of changes: what has happened anywhere on the edge, in one order.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::usage::Window;
use super::{RunId, State, TaskId, TaskState};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// 1, 2, 3… on the whole edge, without a gap.
    pub seq: u64,
    pub at: Timestamp,
    #[serde(flatten)]
    pub news: News,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum News {
    /// A run was accepted, was given to a node, or has ended.
    Run {
        run: RunId,
        state: State,
        node: Option<String>,
    },
    /// A task was accepted, or has a new state.
    Task {
        task: TaskId,
        state: TaskState,
    },
    /// An agent asks for permission, or was given its answer.
    Approval {
        run: RunId,
        id: String,
        state: ApprovalState,
    },
    Node {
        node: String,
        state: NodeState,
    },
    /// An account's quota was read, or a run found it spent.
    Quota {
        node: String,
        target: String,
        windows: Vec<Window>,
        spent_until: Option<Timestamp>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalState {
    Open,
    Allowed,
    Denied,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Added,
    Online,
    Offline,
    Removed,
}

impl News {
    /// The `type` field.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Run { .. } => "run",
            Self::Task { .. } => "task",
            Self::Approval { .. } => "approval",
            Self::Node { .. } => "node",
            Self::Quota { .. } => "quota",
        }
    }
}
