//! Why a run did not complete.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::TokenUsage;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorKind {
    /// The request is wrong.
    Invalid,
    /// This target cannot do it.
    Unsupported,
    /// The account's plan is spent until a reset.
    Quota,
    /// Too fast just now; the account stays in use.
    RateLimited,
    /// The CLI or provider is not logged in.
    Auth,
    /// The CLI died, or its stream stopped before the turn ended.
    Crashed,
    /// The node died.
    Interrupted,
    Cancelled,
    /// The vendor is overloaded.
    Overloaded,
    /// No node can take the run.
    Unavailable,
    Timeout,
    /// A task's checkout could not be made ready, or its `setup` failed.
    Setup,
    /// A task's check did not pass in its rounds. No run ends like this.
    Check,
    /// Any other failure that the CLI reports, and any kind that a newer peer names.
    #[serde(other)]
    Agent,
}

impl ErrorKind {
    /// What a model API means by an HTTP status. A 429 is `quota` only where its body says so.
    pub fn of_status(status: u16) -> Self {
        match status {
            400 | 413 | 422 => Self::Invalid,
            401 | 403 => Self::Auth,
            402 => Self::Quota,
            429 => Self::RateLimited,
            500..=599 => Self::Overloaded,
            _ => Self::Agent,
        }
    }
}

/// What a caller or the edge must be able to tell apart within one [`ErrorKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorCode {
    /// With `invalid`: the prompt and history are more than the model takes.
    ContextOverflow,
    /// The prompt surely reached no agent or model, so the run may go to another account.
    NotStarted,
    /// Any code that a newer peer names.
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
    /// With `quota` and `rate_limited`: when to try again, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    /// In a run's ending: the tokens that it had used by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<TokenUsage>,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), resets_at: None, code: None, usage: None }
    }

    pub fn context_overflow(message: impl Into<String>) -> Self {
        Self { code: Some(ErrorCode::ContextOverflow), ..Self::new(ErrorKind::Invalid, message) }
    }

    /// Marks a failure that came before the prompt was handed to anything that could act on it.
    pub fn not_started(self) -> Self {
        Self { code: Some(ErrorCode::NotStarted), ..self }
    }

    /// Takes that mark away.
    pub fn after_start(self) -> Self {
        Self { code: self.code.filter(|code| *code != ErrorCode::NotStarted), ..self }
    }

    pub fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "the run was cancelled")
    }
}
