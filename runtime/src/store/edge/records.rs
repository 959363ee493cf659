//! What the edge keeps. The records with serde derives are stored as JSON, so a new field needs a default.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::usage::{QuotaError, Reading};
use crate::domain::{AttemptId, Event, Request, RunId, Target};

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
    pub node_store: String,
    pub cursor: u64,
    /// For quota, before it did anything.
    pub refused: bool,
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
    Refuse(AttemptId),
    /// Any event but an ending.
    Event(Event),
    /// The ending, and the run's text. That of a `complete` event is left empty.
    End {
        event: Event,
        text: String,
    },
    Cancel(RunId),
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
}

#[derive(Clone, Debug)]
pub struct OpenRun {
    pub id: RunId,
    pub request: Arc<Request>,
    pub created_at: Timestamp,
    pub cancelled: bool,
    /// The latest.
    pub attempt: Option<Attempt>,
    pub events: Vec<Event>,
    pub decisions: BTreeMap<String, bool>,
}
