//! What stands between an adapter's events and the run's.

use tokio_util::sync::CancellationToken;

use super::cut::Cutter;
use crate::domain::{Answer, Body};
use crate::limits::CHECKED_ANSWER_BYTES_MAX;

/// Each stops the adapter with its token, once more text is of no use.
pub enum Gate {
    Cutting(Cutter, CancellationToken),
    Holding(Held, CancellationToken),
}

/// The text and the calls of a turn that has yet to be checked.
#[derive(Default)]
pub struct Held {
    pub answer: Answer,
    pub calls: Vec<Body>,
}

impl Held {
    pub fn is_too_long(&self) -> bool {
        self.answer.so_far().len() > CHECKED_ANSWER_BYTES_MAX
    }
}

impl Gate {
    /// The text that has been held back, where it has to go out before `next`.
    pub fn release_before(&mut self, next: &Body) -> Option<String> {
        match (self, next) {
            (Self::Cutting(cutter, _), Body::ToolCall { .. }) => {
                Some(cutter.take_rest()).filter(|rest| !rest.is_empty())
            }
            _ => None,
        }
    }

    pub fn pass(&mut self, body: Body) -> Option<Body> {
        match (self, body) {
            (Self::Cutting(cutter, _), _) if cutter.cut().is_some() => None,
            (Self::Cutting(cutter, stop), Body::Delta { text }) => {
                let text = cutter.push(&text);
                cutter.cut().inspect(|_| stop.cancel());
                Some(Body::delta(text))
            }
            (Self::Cutting(cutter, _), Body::Reset) => {
                cutter.begin_again();
                Some(Body::Reset)
            }
            (Self::Holding(held, _), call @ Body::ToolCall { caller: true, .. }) => {
                held.calls.push(call);
                None
            }
            (Self::Holding(held, stop), body) => {
                held.answer.apply(&body);
                if held.is_too_long() {
                    stop.cancel();
                }
                (!matches!(body, Body::Delta { .. } | Body::Reset)).then_some(body)
            }
            (_, body) => Some(body),
        }
    }
}
