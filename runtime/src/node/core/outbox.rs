//! An attempt's events, from when they happen until the edge has stored them.

use std::collections::VecDeque;

use crate::domain::Body;

/// A frame ends with the event that passes this.
const FRAME_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub struct Outbox {
    /// Numbered from `acknowledged + 1`, each with what it costs of the sink's room.
    events: VecDeque<(Body, usize)>,
    acknowledged: u64,
    /// On the current link. Absent until the edge has said where to go on from.
    sent: Option<u64>,
    saved: u64,
    /// The edge or the store may have the events up to here, so they can no longer grow.
    sealed: u64,
}

impl Outbox {
    pub fn restored(events: Vec<(u64, Body)>) -> Self {
        let acknowledged = events.first().map_or(0, |(seq, _)| seq.saturating_sub(1));
        let saved = acknowledged + events.len() as u64;
        let events = events.into_iter().map(|(_, body)| (body, 0)).collect();
        Self { events, acknowledged, sent: None, saved, sealed: saved }
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn ending(&self) -> Option<&Body> {
        self.events.back().map(|(body, _)| body).filter(|body| body.is_ending())
    }

    /// Text is merged into the last event, if that has been neither sent nor saved.
    pub fn push(&mut self, body: Body, cost: usize) {
        let can_grow = self.last() > self.sealed;
        match self.events.back_mut() {
            Some((last, last_cost)) if can_grow => match last.absorb(body) {
                None => *last_cost += cost,
                Some(body) => self.events.push_back((body, cost)),
            },
            _ => self.events.push_back((body, cost)),
        }
    }

    /// Drops the events up to `cursor`, and gives their cost. An ending stays until it is released:
    /// after a crash it may bear a number that the edge has seen on another event.
    pub fn acknowledge(&mut self, cursor: u64) -> usize {
        let mut room = 0;
        while self.acknowledged < cursor
            && let Some((_, cost)) = self.events.pop_front_if(|(body, _)| !body.is_ending())
        {
            self.acknowledged += 1;
            room += cost;
        }
        room
    }

    /// Sends again all that is not acknowledged.
    pub fn resume(&mut self) {
        self.sent = Some(self.acknowledged);
    }

    pub fn pause(&mut self) {
        self.sent = None;
    }

    /// The next frame's first number and events.
    pub fn take_unsent(&mut self) -> Option<(u64, Vec<Body>)> {
        let sent = self.sent?.max(self.acknowledged);
        let mut bytes = 0;
        let fits = |(_, body): &(u64, &Body)| {
            let fits = bytes < FRAME_BYTES;
            bytes += body.size_bytes();
            fits
        };
        let bodies: Vec<_> = self.after(sent).take_while(fits).map(|(_, body)| body.clone()).collect();
        self.sent = Some(sent + bodies.len() as u64);
        self.sealed = self.sealed.max(sent + bodies.len() as u64);
        (!bodies.is_empty()).then_some((sent + 1, bodies))
    }

    pub fn take_unsaved(&mut self) -> Vec<(u64, Body)> {
        let unsaved =
            self.after(self.saved.max(self.acknowledged)).map(|(seq, body)| (seq, body.clone())).collect();
        (self.saved, self.sealed) = (self.last(), self.last());
        unsaved
    }

    fn last(&self) -> u64 {
        self.acknowledged + self.events.len() as u64
    }

    fn after(&self, seq: u64) -> impl Iterator<Item = (u64, &Body)> {
        (seq + 1..).zip(self.events.range((seq - self.acknowledged) as usize..).map(|(body, _)| body))
    }
}
