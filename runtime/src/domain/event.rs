//! What happens during a run.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{CheckResult, CommitId, Denial, DiffStat, ErrorKind, Failure, RunId, State, TaskPhase};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub run: RunId,
    /// 1, 2, 3… within the run, without a gap.
    pub seq: u64,
    #[serde(flatten)]
    pub body: Body,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Body {
    Start,
    Delta {
        text: String,
    },
    /// The text since the last tool call or result is withdrawn, and starts again.
    Reset,
    Thinking {
        text: String,
    },
    ToolCall {
        id: String,
        name: String,
        input: Value,
        /// One of the request's functions, which the caller is to run.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        caller: bool,
        /// What a model API wants back with this call in a later request, such as its signed
        /// reasoning. Only the `provider` adapter reads it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        provider_state: Option<String>,
    },
    ToolResult {
        id: String,
        output: String,
        failed: bool,
    },
    Approval {
        id: String,
        tool: String,
        input: Value,
    },
    ApprovalResult {
        id: String,
        allowed: bool,
    },
    Notice {
        message: String,
        /// What the agent was not allowed to do, where that is the news.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        denial: Option<Denial>,
    },
    /// This and the next two come only in a task's runs.
    Phase {
        phase: TaskPhase,
    },
    /// The edge has stored the task's files. It lists only the first few.
    Checkpoint {
        commit: CommitId,
        #[serde(flatten)]
        stat: DiffStat,
    },
    Check(CheckResult),
    /// `text` is always what [`Answer`](super::Answer) makes of the events before it.
    Complete {
        text: String,
        finish: Finish,
        usage: TokenUsage,
        /// The stop sequence that ended it, where that is known.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stop_sequence: Option<String>,
    },
    Error(Failure),
}

impl Body {
    pub fn delta(text: impl Into<String>) -> Self {
        Self::Delta { text: text.into() }
    }

    pub fn notice(message: impl Into<String>) -> Self {
        Self::Notice { message: message.into(), denial: None }
    }

    pub fn is_ending(&self) -> bool {
        matches!(self, Self::Complete { .. } | Self::Error(_))
    }

    /// Whether it shows that the agent has had its prompt, and may have acted.
    pub(crate) fn shows_work(&self) -> bool {
        !matches!(self, Self::Start | Self::Notice { .. } | Self::Reset | Self::Phase { .. })
    }

    /// The tokens that an ending tells of.
    pub fn usage(&self) -> Option<TokenUsage> {
        match self {
            Self::Complete { usage, .. } => Some(*usage),
            Self::Error(failure) => failure.usage,
            _ => None,
        }
    }

    /// The state of a run whose latest event this is.
    pub fn state(&self) -> State {
        match self {
            Self::Complete { .. } => State::Complete,
            Self::Error(Failure { kind: ErrorKind::Cancelled, .. }) => State::Cancelled,
            Self::Error(_) => State::Failed,
            _ => State::Running,
        }
    }

    /// The `type` field.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Delta { .. } => "delta",
            Self::Reset => "reset",
            Self::Thinking { .. } => "thinking",
            Self::ToolCall { .. } => "tool_call",
            Self::ToolResult { .. } => "tool_result",
            Self::Approval { .. } => "approval",
            Self::ApprovalResult { .. } => "approval_result",
            Self::Notice { .. } => "notice",
            Self::Phase { .. } => "phase",
            Self::Checkpoint { .. } => "checkpoint",
            Self::Check(_) => "check",
            Self::Complete { .. } => "complete",
            Self::Error(_) => "error",
        }
    }

    /// What this counts for against the limits. Even an empty event has a cost.
    pub(crate) fn size_bytes(&self) -> usize {
        const OVERHEAD: usize = 32;
        OVERHEAD
            + match self {
                Self::Start | Self::Reset | Self::Phase { .. } => 0,
                Self::Checkpoint { stat, .. } => stat.files.iter().map(|file| file.path.len()).sum(),
                Self::Check(check) => check.command.len() + check.output.len(),
                Self::Delta { text } | Self::Thinking { text } | Self::Complete { text, .. } => text.len(),
                Self::ToolCall { id, name, input, provider_state, caller: _ } => {
                    id.len()
                        + name.len()
                        + input.to_string().len()
                        + provider_state.as_ref().map_or(0, String::len)
                }
                Self::Approval { id, tool, input } => id.len() + tool.len() + input.to_string().len(),
                Self::ToolResult { id, output, .. } => id.len() + output.len(),
                Self::ApprovalResult { id, .. } => id.len(),
                Self::Notice { message, denial: Some(Denial { tool, command, count: _ }) } => {
                    message.len() + tool.len() + command.as_ref().map_or(0, String::len)
                }
                Self::Notice { message, denial: None } | Self::Error(Failure { message, .. }) => {
                    message.len()
                }
            }
    }

    /// Appends `next` if both are text of one kind and this one is still small; else gives it back.
    pub(crate) fn absorb(&mut self, next: Self) -> Option<Self> {
        const MERGED_BYTES_MAX: usize = 64 << 10;
        match (self, next) {
            (Self::Delta { text }, Self::Delta { text: more })
            | (Self::Thinking { text }, Self::Thinking { text: more })
                if text.len() < MERGED_BYTES_MAX =>
            {
                text.push_str(&more);
                None
            }
            (_, next) => Some(next),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finish {
    #[default]
    Stop,
    Length,
    /// The model called one of the request's functions.
    ToolCalls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The CLI gave no counts, so these are counts of words.
    pub estimated: bool,
}

impl TokenUsage {
    pub fn counted(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, estimated: false }
    }

    pub(crate) fn plus(self, more: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(more.input_tokens),
            output_tokens: self.output_tokens.saturating_add(more.output_tokens),
            estimated: self.estimated || more.estimated,
        }
    }
}

/// How an adapter's turn ended.
pub type Outcome = Result<Completion, Failure>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Completion {
    /// The answer, where the agent states it. Absent: the deltas are the answer.
    pub text: Option<String>,
    pub finish: Finish,
    /// Absent: words are counted.
    pub usage: Option<TokenUsage>,
}
