//! What the edge keeps. The records with serde derives are stored as JSON, so a new field needs a default.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Abridged, Progress};
use crate::domain::usage::{QuotaError, Reading};
use crate::domain::{
    Artifact, AttemptId, Change, Denial, Digest, Event, Failure, NodeState, Request, RunId, Target, Task,
    TaskId, Token,
};

/// One target on one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AccountId {
    pub node: String,
    pub target: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub reading: Option<Reading>,
    pub read_at: Option<Timestamp>,
    /// A run was refused for quota, and no reading since has shown room.
    pub spent: bool,
    /// The reset that came with that refusal.
    pub resets_at: Option<Timestamp>,
    pub last_quota_error: Option<QuotaError>,
    /// The end of the latest time in which it had no quota for tasks. That may lie ahead.
    pub back_at: Option<Timestamp>,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRecord {
    /// In hex. Absent for a node of the configuration file.
    pub token_digest: Option<String>,
    pub version: Option<String>,
    /// What it last offered.
    pub targets: Vec<Target>,
    pub workspace: Option<String>,
    /// What the feed last said of it. After a crash that may be out of date, and is then corrected.
    pub announced: Option<NodeState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub target: String,
    pub agentic: bool,
    pub system: Option<String>,
    pub cwd: Option<String>,
    /// Where it lives, from its first dispatch.
    pub account: Option<AccountId>,
    /// The agent's own id of it.
    pub session: Option<String>,
    /// A turn has ended that the agent may remember, so it can no longer move.
    pub has_history: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub number: u32,
    pub account: AccountId,
    /// The id of the node's store. Another store of that node does not know the attempt.
    pub node_store: String,
    /// How many of the attempt's own events are stored.
    pub cursor: u64,
}

/// An attempt that failed before it did anything, so that its run may have another.
#[derive(Clone, Debug, PartialEq)]
pub struct Declined {
    pub account: AccountId,
    pub failure: Failure,
}

/// The TLS certificate that nodes pin, and its key, in DER.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyPair {
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    Accept {
        run: RunId,
        key: Option<String>,
        request: Arc<Request>,
        at: Timestamp,
    },
    Attempt {
        run: RunId,
        attempt: Attempt,
    },
    Advance {
        attempt: AttemptId,
        cursor: u64,
    },
    Decline {
        attempt: AttemptId,
        failure: Failure,
    },
    /// Any event but an ending.
    Event(Event),
    /// The ending, and the run's text. That of a `complete` event is left empty.
    End {
        event: Event,
        text: Abridged<String>,
        denials: Vec<Denial>,
    },
    Cancel(RunId),
    WaitsLong(RunId),
    Decide {
        run: RunId,
        approval: String,
        allow: bool,
    },
    Conversation {
        name: String,
        record: Conversation,
    },
    Account {
        id: AccountId,
        record: Account,
    },
    Node {
        alias: String,
        record: NodeRecord,
    },
    RemoveNode(String),
    Token(Token),
    RemoveToken(String),
    /// It has had the notices of all changes up to this one.
    Receiver {
        id: String,
        cursor: u64,
    },
    RemoveReceiver(String),
    Change(Change),
    /// `key` counts only for a new task. The artifacts that it names are kept for it.
    Task {
        task: Box<Task>,
        key: Option<String>,
    },
    Upload {
        upload: Upload,
        at: Timestamp,
    },
}

/// A step towards an artifact. None changes one that is sealed.
#[derive(Clone, Debug, PartialEq)]
pub enum Upload {
    /// Of two with one number, the first stays.
    Piece { digest: Digest, number: u64, data: Vec<u8> },
    /// Its pieces have been checked. If some have gone since, it stays unsealed.
    Seal(Artifact),
    /// Its pieces are not what the digest says.
    Discard(Digest),
}

impl Upload {
    pub fn digest(&self) -> &Digest {
        match self {
            Self::Piece { digest, .. } | Self::Seal(Artifact { digest, .. }) | Self::Discard(digest) => {
                digest
            }
        }
    }
}

/// All that the edge needs to go on after a restart. Ended runs are no part of it.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// Oldest first.
    pub runs: Vec<OpenRun>,
    /// Those of the open runs.
    pub conversations: BTreeMap<String, Conversation>,
    pub nodes: BTreeMap<String, NodeRecord>,
    pub accounts: BTreeMap<AccountId, Account>,
    /// The number of the feed's newest change, or 0.
    pub last_change: u64,
    /// Those that are open.
    pub tasks: Vec<Task>,
    /// The highest id that a task has ever had, or 0.
    pub last_task: u32,
    pub tokens: Vec<Token>,
    /// Their cursors.
    pub receivers: BTreeMap<String, u64>,
}

#[derive(Clone, Debug)]
pub struct OpenRun {
    pub id: RunId,
    /// `None` if it is damaged.
    pub request: Option<Arc<Request>>,
    pub created_at: Timestamp,
    pub cancelled: bool,
    /// The feed has told of its long wait for quota.
    pub waits_long: bool,
    /// The one that a node has, or is about to.
    pub attempt: Option<Attempt>,
    /// The attempts before it.
    pub declined: Vec<Declined>,
    pub progress: Progress,
}

/// What a batch of commands needs to know beyond the snapshot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lookup {
    pub keys: BTreeSet<String>,
    pub conversations: BTreeSet<String>,
    pub tasks: BTreeSet<TaskId>,
    pub task_keys: BTreeSet<String>,
    pub artifacts: BTreeSet<Artifact>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// By idempotency key.
    pub runs: BTreeMap<String, (RunId, Arc<Request>)>,
    pub conversations: BTreeMap<String, Conversation>,
    /// Those that were asked for by id or by key.
    pub tasks: BTreeMap<TaskId, Task>,
    pub task_keys: BTreeMap<String, TaskId>,
    /// Those that are sealed.
    pub artifacts: BTreeSet<Artifact>,
}
