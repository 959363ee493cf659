//! Runs and conversations, as clients see and find them.

use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Approvals, Attachment, Denial, Failure, Finish, RawJson, Request, RunId, State, TargetName, TaskId,
    TokenUsage,
};

/// The `waiting_for` of a run or task that waits for a person.
pub const AN_APPROVAL: &str = "an approval";

/// A run as clients see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    /// Every route takes it in place of `id`. An edge of the first release has none.
    #[serde(default)]
    pub short_id: Option<String>,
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
    /// What holds it up, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// While it is open: the number of its latest event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_seq: Option<u64>,
    #[serde(default)]
    pub denials: Vec<Denial>,
    #[serde(default)]
    pub options: RunOptions,
}

impl Run {
    pub(crate) fn queued(id: RunId, request: &Request, created_at: Timestamp) -> Self {
        Self {
            short_id: Some(id.short()),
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
            last_seq: None,
            denials: Vec::new(),
            options: request.into(),
        }
    }

    /// The id that people are shown.
    pub fn shown_id(&self) -> &str {
        self.short_id.as_ref().unwrap_or(&self.id.0)
    }

    /// What a table needs: no text, system prompt, attachments or metadata, and only the start of the prompt.
    pub(crate) fn brief(self) -> Self {
        const PROMPT_BYTES: usize = 1024;
        let prompt = self.prompt[..self.prompt.floor_char_boundary(PROMPT_BYTES)].to_owned();
        let options = RunOptions { system: None, allow: Vec::new(), attachments: Vec::new(), ..self.options };
        Self { prompt, text: String::new(), metadata: None, options, ..self }
    }
}

/// The rest of what was asked for, under the names that `POST /v1/runs` takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    pub fallbacks: Vec<String>,
    pub node: Option<String>,
    pub system: Option<String>,
    pub cwd: Option<String>,
    pub timeout_sec: Option<u32>,
    pub wait_sec: Option<u32>,
    pub allow: Vec<String>,
    pub approvals: Option<Approvals>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub attachments: Vec<Attachment>,
    #[serde(skip_serializing_if = "super::is_zero")]
    pub depth: u32,
}

impl From<&Request> for RunOptions {
    fn from(request: &Request) -> Self {
        Self {
            fallbacks: request.fallbacks.clone(),
            node: request.node.clone(),
            system: request.system.clone(),
            cwd: request.cwd.clone(),
            timeout_sec: request.timeout_sec,
            wait_sec: request.wait_sec,
            allow: request.allow.clone(),
            approvals: request.approvals,
            model: request.model.clone(),
            effort: request.effort.clone(),
            attachments: request.attachments.clone(),
            depth: request.depth,
        }
    }
}

/// A run must meet all that is set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunFilter {
    pub state: Option<State>,
    pub node: Option<String>,
    /// The one that it asked for, or the one that served it. The name may be short.
    pub target: Option<String>,
    /// Its `cwd` is this folder, or inside it.
    pub folder: Option<String>,
    /// It was made at `since` or later, and before `until`.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Each is in its prompt or its answer. One that ends in `*` is the start of a word.
    pub words: Option<String>,
}

impl RunFilter {
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.words.iter().flat_map(|words| words.split_whitespace())
    }

    /// The words of a run that has ended are left to the store's index.
    pub fn admits(&self, run: &Run) -> bool {
        let mut targets = std::iter::once(&run.target).chain(&run.served_by);
        let is_inside =
            |folder| run.options.cwd.as_ref().is_some_and(|cwd| Path::new(cwd).starts_with(folder));
        self.state.is_none_or(|state| state == run.state)
            && (self.node.is_none() || self.node == run.node)
            && self
                .target
                .as_ref()
                .is_none_or(|name| targets.any(|it| it == name || TargetName::model_of(it) == name))
            && self.folder.as_ref().is_none_or(is_inside)
            && self.since.is_none_or(|since| since <= run.created_at)
            && self.until.is_none_or(|until| run.created_at < until)
            && (run.state.has_ended() || self.has_words_in(&run.prompt))
    }

    pub fn has_words_in(&self, prompt: &str) -> bool {
        self.words.is_none() || {
            let prompt = prompt.to_lowercase();
            self.words().all(|word| prompt.contains(word.to_lowercase().trim_end_matches('*')))
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ConversationSummary {
    pub name: String,
    pub target: String,
    pub agentic: bool,
    pub cwd: Option<String>,
    /// The account that it lives on.
    pub node: Option<String>,
    pub served_by: Option<String>,
    /// The agent's own id of it.
    pub session: Option<String>,
    pub turns: u64,
    pub last_run: RunId,
    pub last_run_at: Timestamp,
}
