//! The one interface between an agent's lines and a run's events.

use std::time::Duration;

use serde_json::Value;

use super::Spec;
use crate::domain::usage::Window;
use crate::domain::{Body, Failure, Message, Outcome, TokenUsage};

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Text, thinking, a tool's call or result, a reset or a notice.
    Event(Body),
    /// A line for the process, without its newline.
    Write(String),
    /// The process can take its first turn.
    Ready,
    /// The agent's own id of the conversation, by which it can be resumed.
    Session(String),
    /// Quota that the agent reports on the way.
    Quota(Vec<Window>),
    /// The tools that the agent says it has, the caller's functions left out.
    Tools(Vec<String>),
    /// The agent waits for [`Protocol::answer`].
    Permission(Permission),
    /// The turn is over, and the process idle. Before `Ready`: it will never be ready.
    End(Outcome),
}

impl Output {
    pub(super) fn write(line: Value) -> Self {
        Self::Write(line.to_string())
    }

    pub(super) fn notice(message: impl Into<String>) -> Self {
        Body::notice(message).into()
    }

    pub(super) fn compacted() -> Self {
        Self::notice("the history was too long for the model, so the agent has compacted it to a summary")
    }
}

impl From<Body> for Output {
    fn from(body: Body) -> Self {
        Self::Event(body)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    /// Unique within the process.
    pub id: String,
    pub tool: String,
    pub input: Value,
    /// The files that it would change, where it is an edit and no more. Otherwise empty.
    pub edits: Vec<String>,
    /// Present where the call only reads: the files that it names, which for a search are none.
    pub reads: Option<Vec<String>>,
    /// The shell commands that it would run, where it does no more. Otherwise empty.
    pub commands: Vec<String>,
}

/// Turns lines into outputs. Unknown lines and fields are skipped.
pub trait Emitter: Send + Sync {
    /// `line` starts with `{`. One that is not valid JSON gives nothing.
    fn line(&mut self, line: &str, out: &mut Vec<Output>);

    /// The stream has stopped with no `End`. Gives the outcome where the lines so far settle it: a
    /// cause that was reported on the way, or success in a format that has no closing line.
    fn finish(&mut self, _exited_well: bool) -> Option<Outcome> {
        None
    }
}

/// An agent's two-way protocol: `open`, then after `Ready` one `send` for each `End`.
pub trait Protocol: Emitter {
    fn open(&mut self, out: &mut Vec<Output>);

    /// Once, after `open`, for a process that was started [ahead](Spec::ahead). It is not ready before this.
    fn assign(&mut self, _spec: &Spec, _out: &mut Vec<Output>) {}

    /// Starts a turn. `history` goes before `prompt`, as real turns where the agent can take them.
    fn send(&mut self, history: &[Message], prompt: &str, out: &mut Vec<Output>) -> Result<(), Failure>;

    /// Asks for the turn's `End`, and withdraws any permission request that is open.
    fn interrupt(&mut self, out: &mut Vec<Output>);

    fn answer(&mut self, permission: &str, allow: bool, out: &mut Vec<Output>);

    /// The tokens that the latest turn has been seen to use, however it ended.
    fn take_usage(&mut self) -> Option<TokenUsage> {
        None
    }

    /// How long the process may now be silent before the driver calls [`Protocol::stalled`].
    fn stall_timeout(&self) -> Option<Duration> {
        None
    }

    fn stalled(&mut self, _out: &mut Vec<Output>) {}
}
