//! A run's text, worked out from its events.

use super::{Body, Finish};

/// The deltas since the last reset, tool call or tool result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    text: String,
    /// A tool was used after `text`, so the next delta replaces it.
    before_tool: bool,
}

impl Answer {
    pub fn apply(&mut self, body: &Body) {
        match body {
            Body::Delta { text } => {
                if std::mem::take(&mut self.before_tool) {
                    self.text.clear();
                }
                self.text.push_str(text);
            }
            Body::Reset if !self.before_tool => self.text.clear(),
            Body::ToolCall { .. } | Body::ToolResult { .. } => self.before_tool = true,
            _ => {}
        }
    }

    /// The text that an open or failed run has got to.
    pub fn so_far(&self) -> &str {
        &self.text
    }

    /// The text if the run completed now. What was said before a tool ran is no answer, unless the
    /// call itself ends the run.
    pub fn completed(&self, finish: Finish) -> &str {
        if self.before_tool && finish != Finish::ToolCalls { "" } else { &self.text }
    }
}
