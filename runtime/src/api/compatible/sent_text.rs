//! Text on its way to a stream that cannot take any back.
//!
//! An agent may begin its answer again. The stream can go on only if the new text starts with what
//! was sent, which is checked by digest, so that no reader holds a copy of a long answer.

use ring::digest::{Context, SHA256};

/// The agent began its answer again, and the new one does not continue what was sent.
#[derive(Debug, PartialEq, Eq)]
pub struct Diverged;

#[derive(Default)]
pub struct SentText {
    sent: Fingerprint,
    /// `sent` without the white space at its end.
    sent_trimmed: Fingerprint,
    /// What the agent has said since it began again, until that is as long as `sent`.
    repeated: Option<Fingerprint>,
    unsent: String,
}

impl SentText {
    pub fn push(&mut self, mut text: &str) -> Result<(), Diverged> {
        if let Some(repeated) = &mut self.repeated {
            let missing = self.sent.bytes - repeated.bytes;
            let (old, new) = text.split_at_checked(missing.min(text.len())).ok_or(Diverged)?;
            repeated.add(old);
            if old.len() == missing {
                if *repeated != self.sent {
                    return Err(Diverged);
                }
                self.repeated = None;
            }
            text = new;
        }
        self.unsent.push_str(text);
        Ok(())
    }

    pub fn begin_again(&mut self) {
        self.repeated = Some(Fingerprint::default());
        self.unsent.clear();
    }

    /// What is new, which from now on counts as sent.
    pub fn take(&mut self) -> Option<String> {
        let text = std::mem::take(&mut self.unsent);
        let (words, space) = text.split_at(text.trim_end().len());
        if !words.is_empty() {
            self.sent.add(words);
            self.sent_trimmed = self.sent.clone();
        }
        self.sent.add(space);
        (!text.is_empty()).then_some(text)
    }

    /// Checks that the answer, which has now ended, is no shorter than what was sent. An agent may
    /// trim the answer that it states, which is no reason to fail.
    pub fn end(&self) -> Result<(), Diverged> {
        match &self.repeated {
            Some(repeated) if *repeated != self.sent && *repeated != self.sent_trimmed => Err(Diverged),
            _ => Ok(()),
        }
    }
}

#[derive(Clone)]
struct Fingerprint {
    bytes: usize,
    digest: Context,
}

impl Fingerprint {
    fn add(&mut self, text: &str) {
        self.bytes += text.len();
        self.digest.update(text.as_bytes());
    }
}

impl Default for Fingerprint {
    fn default() -> Self {
        Self { bytes: 0, digest: Context::new(&SHA256) }
    }
}

impl PartialEq for Fingerprint {
    fn eq(&self, other: &Self) -> bool {
        self.digest.clone().finish().as_ref() == other.digest.clone().finish().as_ref()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `script`, `|` is a write to the client and `<` a new beginning.
    fn received(script: &str) -> Result<Vec<String>, Diverged> {
        let (mut text, mut writes) = (SentText::default(), Vec::new());
        for step in script.split(' ') {
            match step {
                "|" => writes.extend(text.take()),
                "<" => text.begin_again(),
                delta => text.push(delta)?,
            }
        }
        text.end()?;
        writes.extend(text.take());
        Ok(writes)
    }

    #[test]
    fn a_new_beginning_may_continue_the_old() {
        assert_eq!(received("안녕 | < 안 | 녕하 | 세요").unwrap(), ["안녕", "하", "세요"]);
    }

    #[test]
    fn text_that_was_not_sent_can_be_withdrawn() {
        assert_eq!(received("wrong < a | wrong < a b |").unwrap(), ["a", "b"]);
        assert!(received("wrong <").unwrap().is_empty());
    }

    #[test]
    fn another_or_a_shorter_answer_is_an_error() {
        for script in ["ab | < aé", "ab | < ac", "ab | < a", "ab | <", "ab\n | < abc"] {
            assert_eq!(received(script), Err(Diverged), "{script}");
        }
        assert_eq!(received("ab | \n | < ab").unwrap(), ["ab", "\n"]);
    }
}
