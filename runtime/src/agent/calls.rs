//! The model's calls of the caller's functions. They are held until its reply is whole, since the
//! caller will act on them.

use serde_json::Value;

use super::protocol::Output;
use crate::domain::{Body, Completion, ErrorKind, Failure, Finish, TokenUsage};

#[derive(Default)]
pub(super) struct HeldCalls(Vec<Body>);

impl HeldCalls {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Arguments that did not parse are `Null`.
    pub fn hold(&mut self, id: &str, name: &str, input: Value) -> Result<(), Failure> {
        if !input.is_object() {
            let message =
                format!("the model's call of `{name}` was cut short: its arguments are no JSON object");
            return Err(Failure::new(ErrorKind::Agent, message));
        }
        let (id, name) = (id.to_owned(), name.to_owned());
        self.0.push(Body::ToolCall { id, name, input, caller: true, provider_state: None });
        Ok(())
    }

    /// Ends the turn, if there are calls.
    pub fn hand_over(&mut self, usage: Option<TokenUsage>, out: &mut Vec<Output>) {
        if !self.is_empty() {
            out.extend(self.0.drain(..).map(Output::Event));
            out.push(Output::End(Ok(Completion { text: None, finish: Finish::ToolCalls, usage })));
        }
    }
}

/// The failure of a turn whose calls are dropped, because their reply did not end well.
pub(super) fn reply_not_whole(cause: Failure) -> Failure {
    let message = format!("the model called a function, but did not finish its reply: {}", cause.message);
    Failure { message, ..cause }
}
