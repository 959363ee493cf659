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
    /// A run has a long wait for quota. Later runs that wait behind it for the same are not told of.
    Wait {
        run: RunId,
        task: Option<TaskId>,
        /// The reset, where that is known.
        until: Option<Timestamp>,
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
    /// It has been offline for longer than a restart or a broken link takes.
    Lost,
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
            Self::Wait { .. } => "wait",
        }
    }
}
