//! What an open run's events add up to. It stays small however many they are.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{Abridged, TextSpan};
use crate::domain::{Answer, Body, Denial, Event, Finish};

/// A longer text is held nowhere whole. Readers take it from its deltas, a page at a time.
pub const SHORT_TEXT_BYTES_MAX: u64 = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub last_seq: u64,
    pub started_at: Option<Timestamp>,
    /// It has had an event that shows the agent at work.
    pub touched: bool,
    pub used_tools: bool,
    pub approvals: BTreeMap<String, Approval>,
    /// Added up by [`Denial::merge`].
    pub denials: Vec<Denial>,
    answer: Answer<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Approval {
    /// `seq` is that of its event.
    Open {
        seq: u64,
    },
    /// By a client. The node has not confirmed it yet.
    Answered {
        allow: bool,
    },
    Closed,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Text {
    /// Empty once the text is long.
    short: String,
    span: Option<TextSpan>,
}

impl Progress {
    /// The numbers of their events.
    pub fn open_approvals(&self) -> impl Iterator<Item = u64> {
        self.approvals.values().filter_map(|approval| match approval {
            Approval::Open { seq } => Some(*seq),
            Approval::Answered { .. } | Approval::Closed => None,
        })
    }

    pub fn observe(&mut self, Event { seq, body, at, run: _ }: &Event) {
        self.last_seq = *seq;
        self.answer.apply_with(body, |text, delta| text.push(*seq, delta));
        self.touched |= body.shows_work();
        self.used_tools |= matches!(body, Body::ToolCall { .. } | Body::ToolResult { .. });
        match body {
            Body::Start => self.started_at = Some(*at),
            Body::Approval { id, .. } => {
                self.approvals.insert(id.clone(), Approval::Open { seq: *seq });
            }
            Body::ApprovalResult { id, .. } => {
                self.approvals.insert(id.clone(), Approval::Closed);
            }
            Body::Notice { denial, .. } => Denial::merge(&mut self.denials, denial),
            _ => {}
        }
    }

    /// The run's text so far or, given how it finished, its answer.
    pub fn text(&self, finish: Option<Finish>) -> Abridged<String> {
        match self.answer.text(finish) {
            Some(Text { short, span }) => Abridged {
                value: short.clone(),
                long_text: span.filter(|span| span.bytes > SHORT_TEXT_BYTES_MAX),
            },
            None => Abridged::whole(String::new()),
        }
    }
}

impl Text {
    fn push(&mut self, seq: u64, delta: &str) {
        let span = self.span.get_or_insert(TextSpan { first_seq: seq, last_seq: seq, bytes: 0 });
        span.last_seq = seq;
        span.bytes += delta.len() as u64;
        if span.bytes <= SHORT_TEXT_BYTES_MAX {
            self.short.push_str(delta);
        } else {
            self.short = String::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::RunId;

    #[test]
    fn denials_are_added_up() {
        let make = Denial::new("Bash", Some("make"));
        let mut progress = Progress::default();
        for (seq, denial) in (1..).zip([Some(make.clone()), None, Some(make.clone())]) {
            let body = Body::Notice { message: String::new(), denial };
            progress.observe(&Event { run: RunId("r".into()), seq, body, at: Timestamp::UNIX_EPOCH });
        }
        assert_eq!(progress.denials, [Denial { count: 2, ..make }]);
    }
}
