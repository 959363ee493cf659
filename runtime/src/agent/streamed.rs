//! Text that a CLI may send in pieces, whole, or both, and may start again.

use super::Output;
use crate::domain::Body;

/// Emits each piece of a turn's text and thinking once.
#[derive(Default)]
pub(super) struct Streamed {
    /// There is text since the last tool or reset.
    standing: bool,
    /// The current message came in pieces, so its whole form is a repeat.
    text_in_pieces: bool,
    thinking_in_pieces: bool,
}

impl Streamed {
    pub fn piece(&mut self, text: &str, out: &mut Vec<Output>) {
        if !text.is_empty() {
            (self.standing, self.text_in_pieces) = (true, true);
            out.push(Body::delta(text).into());
        }
    }

    pub fn whole(&mut self, text: &str, out: &mut Vec<Output>) {
        if !self.text_in_pieces {
            self.piece(text, out);
        }
        self.text_in_pieces = false;
    }

    pub fn thinking_piece(&mut self, text: &str, out: &mut Vec<Output>) {
        if !text.is_empty() {
            self.thinking_in_pieces = true;
            out.push(Body::Thinking { text: text.to_owned() }.into());
        }
    }

    pub fn thinking_whole(&mut self, text: &str, out: &mut Vec<Output>) {
        if !self.thinking_in_pieces {
            self.thinking_piece(text, out);
        }
        self.thinking_in_pieces = false;
    }

    /// Keeps a new message from running into the one before it.
    pub fn paragraph(&mut self, out: &mut Vec<Output>) {
        if self.standing && !self.text_in_pieces {
            out.push(Body::delta("\n\n").into());
        }
    }

    /// Emits a tool's call or result, which closes the text before it.
    pub fn tool(&mut self, body: Body, out: &mut Vec<Output>) {
        self.standing = false;
        out.push(body.into());
    }

    pub fn withdraw(&mut self, out: &mut Vec<Output>) {
        if std::mem::take(self).standing {
            out.push(Body::Reset.into());
        }
    }
}

/// A call of one of the agent's own tools.
pub(super) fn tool_call(id: &str, name: &str, input: serde_json::Value) -> Body {
    Body::ToolCall { id: id.to_owned(), name: name.to_owned(), input, caller: false, provider_state: None }
}
