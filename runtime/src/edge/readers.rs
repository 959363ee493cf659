//! A client's place in a run's events, in a long text, or in the feed. Each holds one page at a
//! time, and one that lags reads the store at its own pace, so it slows nobody.

use std::sync::Arc;

use tokio::sync::watch;

use super::election::Role;
use super::live::{LiveRuns, Tail};
use super::{Refusal, RefusalKind};
use crate::domain::{Body, Change, Event, RunId};
use crate::store::edge::{Abridged, History, TextSpan};

pub struct Events {
    id: RunId,
    after: u64,
    tail: Option<watch::Receiver<Tail>>,
    has_ended: bool,
    live_runs: LiveRuns,
    history: Arc<dyn History>,
}

impl Events {
    pub(super) async fn new(
        id: RunId,
        after: u64,
        live_runs: LiveRuns,
        history: Arc<dyn History>,
    ) -> Result<Self, Refusal> {
        let tail = live_runs.follow(&id)?;
        let has_ended = match tail {
            Some(_) => false,
            None => history.last_seq(&id).await?.ok_or_else(|| Refusal::no_run(&id))? <= after,
        };
        Ok(Self { id, after, tail, has_ended, live_runs, history })
    }

    /// The run's ending is behind this reader, so nothing more will come.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// The next events, at least one; `None` after the ending. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Refusal> {
        let Abridged { value: mut events, long_text } = self.peek().await?;
        if let (Some(span), Some(Event { body: Body::Complete { text, .. }, .. })) =
            (long_text, events.last_mut())
        {
            *text = self.text(span).whole().await?;
        }
        Ok(self.advance(&events).then_some(events))
    }

    /// As [`Events::next`], but a long answer is left to [`Events::text`].
    pub async fn next_abridged(&mut self) -> Result<Option<Abridged<Vec<Event>>>, Refusal> {
        let events = self.peek().await?;
        Ok(self.advance(&events.value).then_some(events))
    }

    pub fn text(&self, span: TextSpan) -> TextReader {
        TextReader::new(self.id.clone(), span, self.history.clone())
    }

    async fn peek(&mut self) -> Result<Abridged<Vec<Event>>, Refusal> {
        if self.has_ended {
            return Ok(Abridged::default());
        }
        match self.wait().await? {
            Some(Tail { events, .. })
                if events.value.first().is_some_and(|first| first.seq <= self.after + 1) =>
            {
                let value = events.value.iter().filter(|event| event.seq > self.after).cloned().collect();
                Ok(Abridged { value, long_text: events.long_text })
            }
            _ => Ok(self.history.events(&self.id, self.after).await?),
        }
    }

    /// False if there were no events.
    fn advance(&mut self, events: &[Event]) -> bool {
        let Some(last) = events.last() else { return false };
        (self.after, self.has_ended) = (last.seq, last.body.is_ending());
        true
    }

    /// Waits until the run is ahead of this reader, or has ended, which is `None`.
    async fn wait(&mut self) -> Result<Option<Tail>, Refusal> {
        while let Some(tail) = &mut self.tail {
            if let Ok(ahead) = tail.wait_for(|tail| tail.last_seq > self.after).await {
                return Ok(Some(ahead.clone()));
            }
            self.tail = self.live_runs.follow(&self.id)?;
        }
        Ok(None)
    }
}

/// Reads a long text from the deltas that it is made of.
pub struct TextReader {
    id: RunId,
    /// What is still to be read.
    rest: TextSpan,
    history: Arc<dyn History>,
}

impl TextReader {
    pub(super) fn new(id: RunId, span: TextSpan, history: Arc<dyn History>) -> Self {
        Self { id, rest: span, history }
    }

    /// The next piece; `None` once the text is whole. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<String>, Refusal> {
        let TextSpan { first_seq, last_seq, bytes } = self.rest;
        if bytes == 0 {
            return Ok(None);
        }
        let page = self.history.events(&self.id, first_seq - 1).await?.value;
        if page.is_empty() || first_seq > last_seq {
            let cause =
                format!("part of the text of run {} was deleted, or is damaged in the store", self.id);
            return Err(RefusalKind::Gone.because(cause));
        }
        self.rest.first_seq += page.len() as u64;
        let deltas = page.iter().filter_map(|event| match &event.body {
            Body::Delta { text } if event.seq <= last_seq => Some(text.as_str()),
            _ => None,
        });
        let piece: String = deltas.collect();
        self.rest.bytes = bytes.saturating_sub(piece.len() as u64);
        Ok(Some(piece))
    }

    pub async fn whole(mut self) -> Result<String, Refusal> {
        let mut text = String::new();
        while let Some(piece) = self.next().await? {
            text.push_str(&piece);
        }
        Ok(text)
    }
}

/// Reads the feed of changes.
pub struct Changes {
    after: u64,
    last_change: watch::Receiver<u64>,
    /// The edge's, when the reader came. It reads no longer than that lasts.
    role: Role,
    history: Arc<dyn History>,
}

impl Changes {
    /// `after` is a cursor, 0 for the oldest change that is kept, or absent for what happens from now on.
    pub(super) async fn new(
        after: Option<u64>,
        last_change: watch::Receiver<u64>,
        role: Role,
        history: Arc<dyn History>,
    ) -> Result<Self, Refusal> {
        let kept = history.feed_cursors().await?;
        let after = match after {
            None => *kept.end(),
            Some(0) => *kept.start(),
            Some(after) if kept.contains(&after) => after,
            Some(after) if after < *kept.start() => return Err(pruned(after)),
            Some(after) => {
                let cause = format!(
                    "the feed has no change {after}, so the edge's store is not the one that gave it"
                );
                return Err(RefusalKind::Gone.because(cause).advise(START_AFRESH));
            }
        };
        Ok(Self { after, last_change, role, history })
    }

    /// The number of the last change that this reader has had.
    pub fn cursor(&self) -> u64 {
        self.after
    }

    /// Waits for the next changes, at least one. Safe to cancel.
    pub async fn next(&mut self) -> Result<Vec<Change>, Refusal> {
        let is_ahead = async { self.last_change.wait_for(|last| *last > self.after).await.is_ok() };
        if !self.role.during(is_ahead).await.ok_or_else(Refusal::standby)? {
            return Err(Refusal::stopping());
        }
        let changes = self.history.changes(self.after).await?;
        if changes.first().is_none_or(|first| first.seq != self.after + 1) {
            return Err(pruned(self.after));
        }
        self.after += changes.len() as u64;
        Ok(changes)
    }
}

const START_AFRESH: &str = "open the feed with no cursor, and then read the runs and nodes afresh";

fn pruned(after: u64) -> Refusal {
    let cause = format!("the changes after {after} are older than `keep_runs_days`, and were deleted");
    RefusalKind::Gone.because(cause).advise(START_AFRESH)
}
