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

#[cfg(test)]
mod tests {
    use super::*;

    fn after(bodies: &[Body]) -> Answer {
        let mut answer = Answer::default();
        bodies.iter().for_each(|body| answer.apply(body));
        answer
    }

    fn tool() -> Body {
        Body::ToolResult { id: "1".into(), output: String::new(), failed: false }
    }

    #[test]
    fn a_reset_withdraws_the_text() {
        assert_eq!(
            after(&[Body::delta("a"), Body::Reset, Body::delta("b"), Body::delta("c")]).so_far(),
            "bc"
        );
    }

    #[test]
    fn text_between_tools_is_no_answer_but_survives_a_failure() {
        let answer = after(&[Body::delta("let me look"), tool(), Body::Reset]);
        assert_eq!(answer.completed(Finish::Stop), "");
        assert_eq!(answer.completed(Finish::ToolCalls), "let me look");
        assert_eq!(answer.so_far(), "let me look");
        assert_eq!(after(&[Body::delta("a"), tool(), Body::delta("b")]).completed(Finish::Stop), "b");
    }
}
