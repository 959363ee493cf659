//! Where an adapter puts a run's events.

use std::sync::Arc;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::rules::Gate;
use crate::domain::usage::Window;
use crate::domain::{Answer, Body, Completion, Finish, Outcome, Request, TokenUsage};
use crate::limits::UNACKNOWLEDGED_BYTES_MAX;

/// Longer text is sent in pieces, so that no frame holds up a link.
const TEXT_BYTES_MAX: usize = 256 << 10;
const MESSAGE_BYTES_MAX: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Report {
    /// `cost` is to be given back to the sink's room once the edge has stored the event.
    Event {
        body: Body,
        cost: usize,
    },
    Session(String),
    Quota(Vec<Window>),
}

pub(crate) struct Sink {
    report: Box<dyn Fn(Report) + Send + Sync>,
    room: Arc<Semaphore>,
    stop: CancellationToken,
    answer: Answer,
    session: Option<String>,
    has_shown_work: bool,
    usage: Option<TokenUsage>,
    stop_sequence: Option<String>,
    /// What [`Sink::emit`] is given goes through this first.
    pub(super) gate: Option<Gate>,
}

impl Sink {
    pub fn new(stop: CancellationToken, report: impl Fn(Report) + Send + Sync + 'static) -> Self {
        let room = Arc::new(Semaphore::new(UNACKNOWLEDGED_BYTES_MAX));
        Self {
            report: Box::new(report),
            room,
            stop,
            answer: Answer::default(),
            session: None,
            has_shown_work: false,
            usage: None,
            stop_sequence: None,
            gate: None,
        }
    }

    pub fn room(&self) -> Arc<Semaphore> {
        self.room.clone()
    }

    /// Waits while the edge is far behind, but never once the run is told to stop.
    pub async fn emit(&mut self, body: Body) {
        if let Some(text) = self.gate.as_mut().and_then(|gate| gate.release_before(&body)) {
            self.send(Body::delta(text)).await;
        }
        let passed = match &mut self.gate {
            Some(gate) => gate.pass(body),
            None => Some(body),
        };
        let Some(mut body) = passed else { return };
        match &mut body {
            Body::Delta { text } | Body::Thinking { text } if text.is_empty() => return,
            Body::Delta { text } if text.len() > TEXT_BYTES_MAX => {
                let mut rest = text.as_str();
                while !rest.is_empty() {
                    let (piece, after) = rest.split_at(rest.floor_char_boundary(TEXT_BYTES_MAX));
                    self.send(Body::delta(piece)).await;
                    rest = after;
                }
                return;
            }
            Body::Notice { message, .. } => clip(message),
            _ => {}
        }
        self.send(body).await;
    }

    /// Reports the agent's own id of the run's conversation, which the edge keeps for [`Job::resume`].
    ///
    /// [`Job::resume`]: super::Job::resume
    pub fn session(&mut self, id: String) {
        self.session = Some(id.clone());
        (self.report)(Report::Session(id));
    }

    pub fn take_session(&mut self) -> Option<String> {
        self.session.take()
    }

    /// See [`Body::shows_work`].
    pub fn has_shown_work(&self) -> bool {
        self.has_shown_work
    }

    /// The tokens that the agent has counted, for an ending that is a failure.
    pub fn count(&mut self, usage: Option<TokenUsage>) {
        self.usage = usage;
    }

    /// The answer, if the run completed now.
    pub fn answer(&self) -> &str {
        self.answer.completed(Finish::Stop)
    }

    /// The stop sequence that has ended the answer.
    pub fn stopped_at(&mut self, sequence: Option<String>) {
        self.stop_sequence = sequence;
    }

    pub fn quota(&self, windows: Vec<Window>) {
        (self.report)(Report::Quota(windows));
    }

    /// Sends the ending.
    pub async fn end(mut self, request: &Request, outcome: Outcome) {
        self.settle(&outcome).await;
        let estimate = |finish| TokenUsage {
            input_tokens: request.prompt.split_whitespace().count() as u64,
            output_tokens: self.answer.completed(finish).split_whitespace().count() as u64,
            estimated: true,
        };
        let body = match outcome {
            Ok(completion) => {
                let usage = completion.usage.unwrap_or_else(|| estimate(completion.finish));
                let stop_sequence = self.stop_sequence.take();
                Body::Complete { text: String::new(), finish: completion.finish, usage, stop_sequence }
            }
            Err(mut failure) => {
                clip(&mut failure.message);
                failure.usage = self.usage.or_else(|| self.has_shown_work.then(|| estimate(Finish::Stop)));
                Body::Error(failure)
            }
        };
        (self.report)(Report::Event { body, cost: 0 });
    }

    /// Where the stated answer is not what was streamed, puts the stream right, so that `complete`
    /// need not carry the text.
    pub async fn settle(&mut self, outcome: &Outcome) {
        let Ok(Completion { text: Some(text), finish, .. }) = outcome else { return };
        if self.answer.completed(*finish) == text {
            return;
        }
        match text.strip_prefix(self.answer.completed(Finish::Stop)) {
            Some(rest) => self.emit(Body::delta(rest)).await,
            None => {
                self.emit(Body::Reset).await;
                self.emit(Body::delta(text)).await;
            }
        }
    }

    async fn send(&mut self, body: Body) {
        let cost = body.size_bytes().min(UNACKNOWLEDGED_BYTES_MAX);
        tokio::select! {
            biased;
            Ok(permit) = self.room.acquire_many(cost as u32) => permit.forget(),
            () = self.stop.cancelled() => return,
        }
        self.answer.apply(&body);
        self.has_shown_work |= body.shows_work();
        (self.report)(Report::Event { body, cost });
    }
}

fn clip(message: &mut String) {
    if message.len() > MESSAGE_BYTES_MAX {
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        message.push('…');
    }
}
