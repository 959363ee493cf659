//! Text on its way to a stream that cannot take any back.

/// The agent began its answer again, and the new one does not continue what was sent.
#[derive(Debug, PartialEq, Eq)]
pub struct Diverged;

#[derive(Default)]
pub struct Outflow {
    sent: String,
    /// How much of `sent` the agent has said since it last began.
    repeated: usize,
    unsent: String,
}

impl Outflow {
    pub fn push(&mut self, text: &str) -> Result<(), Diverged> {
        let expected = &self.sent[self.repeated..];
        if expected.starts_with(text) {
            self.repeated += text.len();
        } else {
            self.unsent.push_str(text.strip_prefix(expected).ok_or(Diverged)?);
            self.repeated = self.sent.len();
        }
        Ok(())
    }

    pub fn begin_again(&mut self) {
        self.repeated = 0;
        self.unsent.clear();
    }

    /// What is new, which from now on counts as sent.
    pub fn take(&mut self) -> Option<String> {
        self.sent.push_str(&self.unsent);
        self.repeated += self.unsent.len();
        Some(std::mem::take(&mut self.unsent)).filter(|text| !text.is_empty())
    }

    /// The part of the final answer that has not been sent.
    pub fn rest_of(&self, answer: &str) -> Result<String, Diverged> {
        match answer.strip_prefix(&self.sent) {
            Some(rest) => Ok(rest.to_owned()),
            // An agent may trim the answer that it states, which is no reason to fail.
            None if answer.trim_end() == self.sent.trim_end() => Ok(String::new()),
            None => Err(Diverged),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `script`, `|` is a write to the client and `<` a new beginning.
    fn received(script: &str, answer: &str) -> Result<Vec<String>, Diverged> {
        let (mut outflow, mut writes) = (Outflow::default(), Vec::new());
        for step in script.split(' ') {
            match step {
                "|" => writes.extend(outflow.take()),
                "<" => outflow.begin_again(),
                text => outflow.push(text)?,
            }
        }
        writes.push(outflow.rest_of(answer)?);
        Ok(writes)
    }

    #[test]
    fn a_new_beginning_may_continue_the_old() {
        assert_eq!(received("안녕 | < 안 | 녕하 | 세", "안녕하세요").unwrap(), ["안녕", "하", "세요"]);
    }

    #[test]
    fn text_that_was_not_sent_can_be_withdrawn() {
        assert_eq!(received("wrong < a | wrong < a b |", "ab").unwrap(), ["a", "b", ""]);
    }

    #[test]
    fn another_or_a_shorter_answer_is_an_error() {
        assert_eq!(received("ab | < aé", "aé"), Err(Diverged));
        assert_eq!(received("ab | < a", "a"), Err(Diverged));
        assert_eq!(received("ab\n | < ab", "ab").unwrap(), ["ab\n", ""]);
    }
}
