//! What clients send the driver. A command may change something, and is answered once its batch is
//! committed. A query only looks, and is answered at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::Refusal;
use super::core::{LinkId, Submission, TaskAction, TaskSubmission, UsageQuery};
use crate::config::Secret;
use crate::domain::usage::AccountUsage;
use crate::domain::{NodeStatus, Run, RunId, Scope, State, Task, TaskId, Token};
use crate::store::edge::{Abridged, AccountId, Lookup, Upload};
use crate::wire::Delivery;

/// On whose word a command is carried out.
#[derive(Clone, Debug, PartialEq)]
pub enum Caller {
    /// The edge's own process, with its console.
    Console,
    /// A client that has shown the API's own token.
    Api,
    /// A client that has shown one of those that were added.
    Token(Arc<Token>),
    /// A node, on a link that was welcomed.
    Node,
}

impl Caller {
    pub fn scope(&self) -> Scope {
        match self {
            Self::Token(token) => token.scope,
            Self::Console | Self::Api | Self::Node => Scope::Full,
        }
    }

    pub(super) fn name(&self) -> &str {
        match self {
            Self::Console => "the console",
            Self::Api => "the API's own token",
            Self::Token(token) => &token.name,
            Self::Node => "a node",
        }
    }
}

pub type Reply<T> = oneshot::Sender<Result<T, Refusal>>;
/// Where a node's answer to a [`Question`](super::core::Question) arrives.
pub type NodeAnswer = oneshot::Receiver<bool>;

pub enum Command {
    Submit {
        submission: Box<Submission>,
        reply: Reply<Accepted>,
    },
    /// The reply is the run, if it is still open.
    Cancel {
        run: RunId,
        reply: Reply<Option<Abridged<Run>>>,
    },
    Approve {
        run: RunId,
        approval: String,
        allow: bool,
        reply: Reply<Option<NodeAnswer>>,
    },
    AddNode {
        alias: String,
        token: Secret,
        reply: Reply<()>,
    },
    RemoveNode {
        alias: String,
        reply: Reply<()>,
    },
    AddToken {
        token: Token,
        reply: Reply<()>,
    },
    RemoveToken {
        name: String,
        reply: Reply<Token>,
    },
    AdvanceReceiver {
        id: String,
        cursor: u64,
        reply: Reply<()>,
    },
    /// The reply is the accounts that the query names, each with the end of its probe if it has one.
    Probe {
        query: UsageQuery,
        reply: Reply<Vec<(AccountId, Option<NodeAnswer>)>>,
    },
    CompareFolder {
        conversation: String,
        cwd: String,
        reply: Reply<Option<NodeAnswer>>,
    },
    /// A command, so that every run which was submitted before it is stored when it is answered.
    ResolveTarget {
        name: String,
        node: Option<String>,
        reply: Reply<String>,
    },
    /// The reply also says whether the task is new.
    SubmitTask {
        submission: Box<TaskSubmission>,
        reply: Reply<(Task, bool)>,
    },
    ActOnTask {
        task: TaskId,
        action: TaskAction,
        reply: Reply<Task>,
    },
    Upload {
        upload: Upload,
        reply: Reply<()>,
    },
    Deliver {
        link: LinkId,
        delivery: Box<Delivery>,
        reply: Reply<()>,
    },
}

pub struct Accepted {
    pub id: RunId,
    /// False where the idempotency key named an earlier run.
    pub created: bool,
    /// The idempotency key names this run from now on.
    pub has_key: bool,
    /// The run, if it is still open.
    pub open: Option<Abridged<Run>>,
}

impl Command {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Submit { .. } => "submit",
            Self::Cancel { .. } => "cancel",
            Self::Approve { .. } => "approve",
            Self::AddNode { .. } => "add node",
            Self::RemoveNode { .. } => "remove node",
            Self::AddToken { .. } => "add token",
            Self::RemoveToken { .. } => "remove token",
            Self::AdvanceReceiver { .. } => "advance receiver",
            Self::Probe { .. } => "probe",
            Self::CompareFolder { .. } => "compare folder",
            Self::ResolveTarget { .. } => "resolve target",
            Self::SubmitTask { .. } => "submit task",
            Self::ActOnTask { .. } => "act on task",
            Self::Upload { .. } => "upload",
            Self::Deliver { .. } => "deliver",
        }
    }

    /// Adds what the core must be told from the store to carry this out.
    pub fn add_to(&self, lookup: &mut Lookup) {
        match self {
            Self::Submit { submission, .. } => {
                lookup.keys.extend(submission.key.clone());
                lookup.conversations.extend(submission.request.conversation.clone());
            }
            Self::CompareFolder { conversation, .. } => {
                lookup.conversations.insert(conversation.clone());
            }
            Self::SubmitTask { submission, .. } => {
                lookup.task_keys.extend(submission.key.clone());
                lookup.artifacts.extend(submission.new.settings.artifacts(&submission.new.base).cloned());
            }
            Self::ActOnTask { task, action, .. } => {
                lookup.tasks.insert(*task);
                lookup.artifacts.extend(action.artifacts().into_iter().cloned());
            }
            Self::Deliver { delivery, .. } => {
                lookup.tasks.insert(delivery.task);
                lookup.artifacts.extend(delivery.checkpoint.artifacts().map(Clone::clone));
            }
            _ => {}
        }
    }

    pub fn refuse(self, refusal: Refusal) {
        match self {
            Self::Submit { reply, .. } => answer(reply, Err(refusal)),
            Self::Cancel { reply, .. } => answer(reply, Err(refusal)),
            Self::Approve { reply, .. } | Self::CompareFolder { reply, .. } => answer(reply, Err(refusal)),
            Self::AddNode { reply, .. }
            | Self::RemoveNode { reply, .. }
            | Self::AddToken { reply, .. }
            | Self::AdvanceReceiver { reply, .. }
            | Self::Upload { reply, .. }
            | Self::Deliver { reply, .. } => answer(reply, Err(refusal)),
            Self::SubmitTask { reply, .. } => answer(reply, Err(refusal)),
            Self::ActOnTask { reply, .. } => answer(reply, Err(refusal)),
            Self::RemoveToken { reply, .. } => answer(reply, Err(refusal)),
            Self::Probe { reply, .. } => answer(reply, Err(refusal)),
            Self::ResolveTarget { reply, .. } => answer(reply, Err(refusal)),
        }
    }
}

/// A command's result, which nobody may hear before its batch is committed.
pub trait HeldReply: Send {
    fn send(self: Box<Self>, committed: Result<(), Refusal>);
}

impl<T: Send> HeldReply for (Reply<T>, Result<T, Refusal>) {
    fn send(self: Box<Self>, committed: Result<(), Refusal>) {
        let (reply, result) = *self;
        answer(reply, committed.and(result));
    }
}

pub enum Query {
    /// Each of the runs, if it is open.
    Runs {
        ids: Vec<RunId>,
        reply: Reply<Vec<Option<Abridged<Run>>>>,
    },
    /// Each of the tasks, if it is open.
    Tasks {
        ids: Vec<TaskId>,
        reply: Reply<Vec<Option<Task>>>,
    },
    /// Those that are open, each as its run and the number of its event.
    Approvals {
        reply: Reply<Vec<(RunId, u64)>>,
    },
    ReceiverCursor {
        id: String,
        reply: Reply<Option<u64>>,
    },
    Nodes {
        reply: Reply<Vec<NodeStatus>>,
    },
    Usage {
        accounts: Vec<AccountId>,
        reply: Reply<Vec<AccountUsage>>,
    },
    Stats {
        reply: Reply<Stats>,
    },
}

impl Query {
    pub fn refuse(self, refusal: Refusal) {
        match self {
            Self::Runs { reply, .. } => answer(reply, Err(refusal)),
            Self::Tasks { reply, .. } => answer(reply, Err(refusal)),
            Self::Approvals { reply } => answer(reply, Err(refusal)),
            Self::ReceiverCursor { reply, .. } => answer(reply, Err(refusal)),
            Self::Nodes { reply } => answer(reply, Err(refusal)),
            Self::Usage { reply, .. } => answer(reply, Err(refusal)),
            Self::Stats { reply } => answer(reply, Err(refusal)),
        }
    }
}

/// Counts since the edge started, and what is open now.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub queued: usize,
    pub running: usize,
    pub ended: BTreeMap<State, u64>,
    pub events: u64,
    pub store_failures: u64,
}

/// A client that has stopped waiting changes nothing.
pub fn answer<T>(reply: Reply<T>, result: Result<T, Refusal>) {
    reply.send(result).ok();
}
