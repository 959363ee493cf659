//! A run's text, worked out from its events.

use super::{Body, Finish};

/// The deltas since the last reset, tool call or tool result, gathered in a `Text`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer<Text = String> {
    text: Text,
    /// A tool was used after `text`, so the next delta replaces it.
    before_tool: bool,
}

impl<Text: Default> Answer<Text> {
    pub fn apply_with(&mut self, body: &Body, append: impl FnOnce(&mut Text, &str)) {
        match body {
            Body::Delta { text } => {
                if std::mem::take(&mut self.before_tool) {
                    self.text = Text::default();
                }
                append(&mut self.text, text);
            }
            Body::Reset if !self.before_tool => self.text = Text::default(),
            Body::ToolCall { .. } | Body::ToolResult { .. } => self.before_tool = true,
            _ => {}
        }
    }

    /// The text so far or, given how the run finished, its answer. What was said before a tool ran
    /// is no answer, unless the call itself ends the run.
    pub fn text(&self, finish: Option<Finish>) -> Option<&Text> {
        let is_withdrawn = self.before_tool && finish.is_some_and(|finish| finish != Finish::ToolCalls);
        (!is_withdrawn).then_some(&self.text)
    }
}

impl Answer {
    pub fn apply(&mut self, body: &Body) {
        self.apply_with(body, String::push_str);
    }

    /// The text that an open or failed run has got to.
    pub fn so_far(&self) -> &str {
        &self.text
    }

    /// The text if the run completed now.
    pub fn completed(&self, finish: Finish) -> &str {
        self.text(Some(finish)).map_or("", String::as_str)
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
