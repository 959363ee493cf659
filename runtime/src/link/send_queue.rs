//! What a link sends next. It has no I/O.
//!
//! Runs take turns, a piece at a time. That alone would not help a small frame on a slow link, where
//! the kernel and any tunnel buffer a minute of data. So a window limits the bytes that are under way
//! to what the peer has received in the last second.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::time::Instant;

use super::pieces::{PIECE_BYTES, SPLIT_BYTES_MAX};
use crate::domain::RunId;
use crate::wire::{Frame, LENGTH_BYTES, Piece, Transport};

/// Frames that wait are written together, up to about this much.
const OUTPUT_BYTES: usize = 256 << 10;
/// About how long a small frame waits on a link that is full.
const WINDOW_TIME: Duration = Duration::from_secs(1);
/// Several pieces, since the peer reports only whole ones.
const WINDOW_BYTES_MIN: u64 = 4 * PIECE_BYTES as u64;

pub struct SendQueue {
    /// The frames that wait, by run. Those of no run go first.
    lanes: BTreeMap<Option<RunId>, VecDeque<Waiting>>,
    last_lane: Option<RunId>,
    /// Whole messages, ready to be written.
    output: BytesMut,
    written: u64,
    /// Absent until the peer first reports what it has received, which says that it takes pieces.
    window: Option<Window>,
    /// What the peer has yet to be told that this end has received.
    report: Option<u64>,
    received: u64,
    frames_split: u64,
    /// The size of the frames that are under way in pieces.
    split_bytes: usize,
    moved_at: Instant,
}

struct Waiting {
    /// The encoded frame, or what is left of it.
    rest: BytesMut,
    /// Its number and its whole size, once its first piece has gone.
    split: Option<(u64, usize)>,
}

#[derive(Default)]
struct Window {
    peer_received: u64,
    /// When `peer_received` rose, and from what.
    recent: VecDeque<(Instant, u64)>,
}

impl Window {
    fn has_room(&mut self, now: Instant, sent: u64) -> bool {
        while self.recent.pop_front_if(|(at, _)| *at + WINDOW_TIME <= now).is_some() {}
        let lately = self.recent.front().map_or(0, |(_, before)| self.peer_received - before);
        sent - self.peer_received < lately.max(WINDOW_BYTES_MIN)
    }
}

impl SendQueue {
    pub fn new(now: Instant) -> Self {
        Self {
            lanes: BTreeMap::new(),
            last_lane: None,
            output: BytesMut::new(),
            written: 0,
            window: None,
            report: Some(0),
            received: 0,
            frames_split: 0,
            split_bytes: 0,
            moved_at: now,
        }
    }

    pub fn push<Out: Frame>(&mut self, frame: Out) {
        let lane = self.lanes.entry(frame.run().cloned()).or_default();
        let mut rest = BytesMut::new();
        Out::encode(Some(frame), &mut rest);
        lane.push_back(Waiting { rest, split: None });
    }

    pub fn push_heartbeat<Out: Frame>(&mut self) {
        Out::encode(None, &mut self.output);
    }

    pub fn set_received(&mut self, bytes: u64) {
        if bytes > self.received {
            (self.received, self.report) = (bytes, Some(bytes));
        }
    }

    pub fn set_peer_received(&mut self, now: Instant, bytes: u64) {
        let (window, bytes) = (self.window.get_or_insert_default(), bytes.min(self.written));
        if bytes > window.peer_received {
            window.recent.push_back((now, window.peer_received));
            (window.peer_received, self.moved_at) = (bytes, now);
        }
    }

    /// Moves what may be sent now to the output.
    pub fn fill(&mut self, now: Instant) {
        if self.is_empty() {
            self.moved_at = now;
        }
        while self.output.len() < OUTPUT_BYTES {
            let sent = self.written + self.output.len() as u64;
            // A link opens with its hello or the reply to that, and the first report follows.
            if sent > 0
                && let Some(bytes) = self.report.take()
            {
                Transport::Received(bytes).encode(&mut self.output);
            } else if self.window.as_mut().is_none_or(|window| window.has_room(now, sent))
                && let Some(lane) = self.next_lane()
            {
                self.take_turn(lane);
            } else {
                break;
            }
        }
    }

    pub fn output(&self) -> &[u8] {
        &self.output
    }

    /// Drops this much of the output, which has been written.
    pub fn consume(&mut self, now: Instant, bytes: usize) {
        self.output.advance(bytes);
        self.written += bytes as u64;
        if self.output.is_empty() {
            // An idle link keeps no large buffer.
            self.output = BytesMut::new();
        }
        if self.window.is_none() {
            self.moved_at = now;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.output.is_empty()
    }

    /// When the peer was last seen to take bytes, or nothing waited for it.
    pub fn moved_at(&self) -> Instant {
        self.moved_at
    }

    fn next_lane(&self) -> Option<Option<RunId>> {
        let of_no_run = self.lanes.get_key_value(&None);
        let after_last = self.lanes.range((Excluded(&self.last_lane), Unbounded));
        let can_go = |next: &Waiting| {
            !self.needs_splitting(next)
                || self.split_bytes == 0
                || self.split_bytes + next.rest.len() <= SPLIT_BYTES_MAX
        };
        let mut in_turn = of_no_run.into_iter().chain(after_last).chain(&self.lanes);
        in_turn.find(|(_, frames)| frames.front().is_some_and(can_go)).map(|(lane, _)| lane.clone())
    }

    fn needs_splitting(&self, frame: &Waiting) -> bool {
        self.window.is_some() && frame.split.is_none() && frame.rest.len() > LENGTH_BYTES + PIECE_BYTES
    }

    /// A turn is about one piece long. Were it one frame, a run of many small ones would wait for a
    /// piece of every large frame before each.
    fn take_turn(&mut self, lane: Option<RunId>) {
        let turn_ends = self.output.len() + PIECE_BYTES;
        self.take_from(lane.clone());
        while let Some(next) = self.lanes.get(&lane).and_then(VecDeque::front)
            && self.output.len() + next.rest.len() <= turn_ends
        {
            self.take_from(lane.clone());
        }
    }

    /// Moves the lane's next frame, or the next piece of it, to the output.
    fn take_from(&mut self, lane: Option<RunId>) {
        let mut frames = self.lanes.remove(&lane).unwrap_or_default();
        let Some(mut frame) = frames.pop_front() else { return };
        if self.needs_splitting(&frame) {
            frame.rest.advance(LENGTH_BYTES);
            frame.split = Some((self.frames_split, frame.rest.len()));
            self.frames_split += 1;
            self.split_bytes += frame.rest.len();
        }
        match frame.split {
            None => self.output.unsplit(frame.rest),
            Some((number, size)) => {
                let bytes = frame.rest.split_to(frame.rest.len().min(PIECE_BYTES)).to_vec();
                let last = frame.rest.is_empty();
                Transport::Piece(Piece { frame: number, bytes, last }).encode(&mut self.output);
                if last {
                    self.split_bytes -= size;
                } else {
                    frames.push_front(frame);
                }
            }
        }
        if !frames.is_empty() {
            self.lanes.insert(lane.clone(), frames);
        }
        if lane.is_some() {
            self.last_lane = lane;
        }
    }
}
