//! The bodies of iop's own routes, which the server and the command line share.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::usage::AccountUsage;
use super::{
    Approvals, Attachment, Base, Checkpoint, CommitId, ConversationSummary, NodeStatus, Pack, RawJson,
    RepositoryId, Request, Run, Task, TaskSettings,
};
use super::{Scope, TaskId, TaskState, Token, TokenUsage};

/// Unknown fields are refused: a misspelt `agentic` would give a chat turn its tools.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    pub target: String,
    pub prompt: String,
    pub node: Option<String>,
    pub agentic: Option<bool>,
    pub system: Option<String>,
    pub conversation: Option<String>,
    pub cwd: Option<String>,
    pub timeout_sec: Option<u32>,
    pub metadata: Option<RawJson>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approvals: Option<Approvals>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallbacks: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_sec: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachments: Option<Vec<Attachment>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub depth: Option<u32>,
}

impl From<NewRun> for Request {
    fn from(new: NewRun) -> Self {
        let NewRun {
            target,
            prompt,
            node,
            agentic,
            system,
            conversation,
            cwd,
            timeout_sec,
            metadata,
            allow,
            approvals,
            fallbacks,
            wait_sec,
            model,
            effort,
            attachments,
            depth,
        } = new;
        let plain = Self::new(target, prompt);
        Self {
            node,
            agentic: agentic.unwrap_or(plain.agentic),
            system,
            conversation,
            cwd,
            timeout_sec,
            metadata,
            allow: allow.unwrap_or_default(),
            approvals,
            fallbacks: fallbacks.unwrap_or_default(),
            wait_sec,
            model,
            effort,
            attachments: attachments.unwrap_or_default(),
            depth: depth.unwrap_or(0),
            ..plain
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Runs<Item = Run> {
    pub runs: Vec<Item>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Conversations {
    pub conversations: Vec<ConversationSummary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    pub prompt: String,
    pub repository: RepositoryId,
    #[serde(default)]
    pub repository_name: String,
    /// Its packs have been uploaded.
    pub base: Base,
    pub targets: Vec<String>,
    #[serde(default)]
    pub settings: TaskSettings,
}

impl NewTask {
    pub(crate) fn into_task(self, id: TaskId, created_at: Timestamp) -> Task {
        let Self { prompt, repository, repository_name, base, targets, settings } = self;
        Task {
            id,
            state: TaskState::Queued,
            prompt,
            repository,
            repository_name,
            base,
            targets,
            settings,
            runs: Vec::new(),
            round: 0,
            setbacks: 0,
            waited_sec: 0,
            node: None,
            served_by: None,
            text: String::new(),
            messages: Vec::new(),
            replies: Vec::new(),
            change: None,
            check: None,
            conflicts: Vec::new(),
            applied: None,
            late: Vec::new(),
            error: None,
            waiting_for: None,
            denials: Vec::new(),
            usage: TokenUsage::default(),
            created_at,
            ended_at: None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tasks {
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TaskReply {
    /// It may be empty with a `rebase`.
    pub prompt: String,
    /// Empty: the task keeps those that it has.
    pub targets: Vec<String>,
    pub rebase: Option<Rebase>,
}

/// A task's change, which the client has moved onto another base. Its artifacts have been uploaded.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rebase {
    /// The checkpoint that was moved. It must still be the task's change.
    pub from: Option<CommitId>,
    pub base: Base,
    pub change: Option<Checkpoint>,
    /// The files that now hold conflict markers.
    pub conflicts: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Applied {
    pub commit: CommitId,
}

/// The chain of packs of a repository's newest task.
#[derive(Debug, Serialize, Deserialize)]
pub struct Packs {
    pub packs: Vec<Pack>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArtifactSize {
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    pub allow: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Decided {
    pub id: String,
    pub allowed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fleet {
    pub nodes: Vec<NodeStatus>,
    /// The edge's build.
    pub version: String,
    /// The SHA-256 of the edge's certificate, in hex.
    pub certificate: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewNode {
    pub alias: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AddedNode {
    pub alias: String,
    pub join: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RemovedNode {
    pub alias: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Usage {
    pub usage: Vec<AccountUsage>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    #[serde(default)]
    pub scope: Scope,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct AddedToken {
    pub name: String,
    pub scope: Scope,
    pub token: String,
}

/// A token without its digest.
#[derive(Debug, Serialize, Deserialize)]
pub struct ListedToken {
    pub name: String,
    pub scope: Scope,
    pub created_at: Timestamp,
}

impl From<Token> for ListedToken {
    fn from(Token { name, scope, created_at, digest: _ }: Token) -> Self {
        Self { name, scope, created_at }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Tokens {
    pub tokens: Vec<ListedToken>,
}

/// What a link to the dashboard is made of.
#[derive(Debug, Serialize, Deserialize)]
pub struct SignInCode {
    pub code: String,
    pub expires_in_sec: u64,
    pub public_url: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Receivers {
    pub receivers: Vec<ReceiverStatus>,
}

/// How a receiver of notices has fared since the edge started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReceiverStatus {
    pub name: String,
    /// Why the latest try failed.
    pub error: Option<String>,
    pub failing_since: Option<Timestamp>,
    pub delivered: u64,
    pub failures: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: ErrorDetail,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorDetail {
    #[serde(default)]
    pub kind: String,
    pub message: String,
}

impl ErrorDetail {
    /// The `kind` after which a request may or may not have been stored.
    pub const OUTCOME_UNKNOWN: &str = "outcome_unknown";
}
