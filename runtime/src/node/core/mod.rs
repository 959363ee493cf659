//! The node's decisions, as a state machine: an input and the time go in, effects come out.
//!
//! An attempt is committed before it is spawned. Its events are sent first, and saved only if the
//! edge has not acknowledged them soon after: the edge's commit is the one that readers rely on,
//! and a run whose node died ends as `interrupted` whatever was saved.

mod outbox;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;
use tracing::debug;

use self::outbox::Outbox;
use crate::adapter::Decision;
use crate::domain::{AttemptId, Body, Capability, ErrorKind, Failure, State, Target, is_too_deep};
use crate::limits::{EVENT_BYTES_MAX, JSON_DEPTH_MAX, MIB, OUTPUT_BYTES_MAX};
use crate::store::node::{Held, Save, Write};
use crate::timers::Timers;
use crate::wire::{Dispatch, Events, FromEdge, FromNode};

/// Longer than an edge takes to acknowledge, so that a healthy link costs the node no second sync.
const SAVE_DELAY: Duration = Duration::from_millis(50);
/// How long `start` is held back, so that it shares the edge's commit with a quick turn's other events.
const START_DELAY: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub enum Input {
    /// The edge has welcomed the node, and its adapters have started.
    Ready {
        targets: Vec<Target>,
        workspace: Option<String>,
        approval_timeout: Duration,
        task_approval_timeout: Duration,
    },
    Disconnected,
    Frame(FromEdge),
    /// The answer to [`Effect::Claim`]: whether the attempt was new to the store.
    Claimed {
        attempt: AttemptId,
        first: Result<bool, String>,
    },
    Event {
        attempt: AttemptId,
        body: Body,
        cost: usize,
    },
    Session {
        attempt: AttemptId,
        id: String,
    },
    /// A task's run has only its checkpoint left to deliver, so its time limit no longer counts.
    Finished(AttemptId),
    /// A task's run could not deliver its checkpoint before the node's shutdown. It gets no ending until
    /// the next start has.
    Suspended(AttemptId),
    /// The edge has what the attempt's checkout held when the node last stopped.
    Recovered(AttemptId),
    Shutdown,
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    Send(FromNode),
    /// Record the attempt in the store, unless it is there already.
    Claim(AttemptId),
    Write(Write),
    Spawn(Dispatch),
    Stop(AttemptId),
    Decide(AttemptId, Decision),
    /// Backpressure: the attempt's sink may take this many more bytes.
    GiveRoom(AttemptId, usize),
    /// A `start` or an ending, for whoever watches the node.
    Announce(Body),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    TimeLimit(AttemptId, Duration),
    Approval(AttemptId, String),
    /// While it runs, the attempt's events are held back.
    Start(AttemptId),
    Save,
}

#[derive(Debug, Default)]
struct Attempt {
    /// Present until the store has said whether the attempt is new.
    unclaimed: Option<Dispatch>,
    is_task: bool,
    time_limit: Duration,
    /// What is left of that, while a task's clock stands still for an approval.
    time_left: Option<Duration>,
    outbox: Outbox,
    session: Option<String>,
    output_bytes: usize,
    approvals: BTreeSet<String>,
    /// Why it was told to stop. This is its ending, whatever the adapter then says.
    stopping: Option<Failure>,
    /// The edge has closed it, so it is forgotten once it has ended.
    released: bool,
}

#[derive(Debug, Default)]
pub struct Core {
    attempts: BTreeMap<AttemptId, Attempt>,
    /// Attempts that may have events to send, and to save.
    unsent: BTreeSet<AttemptId>,
    unsaved: BTreeSet<AttemptId>,
    /// Releases, which can wait for the next commit.
    deferred: Vec<Write>,
    timers: Timers<Timer>,
    approval_timeout: Duration,
    task_approval_timeout: Duration,
    online: bool,
    leaving: bool,
    effects: Vec<Effect>,
}

impl Core {
    /// Those that are `recovering` end once they are [`Input::Recovered`], and the others now.
    pub fn new(now: Instant, held: Vec<Held>, recovering: &BTreeSet<AttemptId>) -> Self {
        let mut core = Self::default();
        for Held { attempt: id, session, events } in held {
            let attempt = Attempt { outbox: Outbox::restored(events), session, ..Attempt::default() };
            core.attempts.insert(id.clone(), attempt);
            if !recovering.contains(&id) {
                core.interrupt(now, &id);
            }
        }
        core
    }

    pub fn step(&mut self, now: Instant, input: Input) {
        match input {
            Input::Ready { .. } if self.leaving => {}
            Input::Ready { targets, workspace, approval_timeout, task_approval_timeout } => {
                (self.approval_timeout, self.task_approval_timeout) =
                    (approval_timeout, task_approval_timeout);
                self.online = true;
                let attempts = self.attempts.keys().cloned().collect();
                self.effects.push(Effect::Send(FromNode::Ready {
                    targets,
                    workspace,
                    attempts,
                    capabilities: Capability::ALL.into(),
                }));
            }
            Input::Disconnected => {
                self.online = false;
                self.attempts.values_mut().for_each(|attempt| attempt.outbox.pause());
            }
            Input::Frame(frame) if self.online => self.on_frame(now, frame),
            Input::Frame(_) => {}
            Input::Claimed { attempt, first } => self.on_claimed(now, &attempt, first),
            Input::Event { attempt, body, .. } if body.is_ending() => self.end(now, &attempt, body),
            Input::Event { attempt, body, cost } => self.on_event(now, &attempt, body, cost),
            Input::Session { attempt: id, id: session } => {
                if let Some(attempt) = self.attempts.get_mut(&id) {
                    attempt.session = Some(session);
                }
            }
            Input::Finished(id) => {
                if let Some(attempt) = self.attempts.get_mut(&id) {
                    attempt.time_left = None;
                    self.timers.cancel(&Timer::TimeLimit(id, attempt.time_limit));
                }
            }
            Input::Suspended(id) => {
                self.save();
                self.attempts.remove(&id);
            }
            Input::Recovered(id) => self.interrupt(now, &id),
            Input::Shutdown => {
                self.leaving = true;
                self.effects.push(Effect::Send(FromNode::Leaving));
                for id in self.attempts.keys().cloned().collect::<Vec<_>>() {
                    self.stop(
                        &id,
                        Failure::new(ErrorKind::Interrupted, "the node was shut down during the run"),
                    );
                }
            }
        }
    }

    /// Fires the timers that are due, and gives what is to be done since the last call. Text that
    /// came between two calls is merged.
    pub fn effects(&mut self, now: Instant) -> Vec<Effect> {
        while let Some(timer) = self.timers.pop_due(now) {
            match timer {
                Timer::TimeLimit(id, limit) => {
                    debug!(path = "time limit", run = %id.run);
                    let seconds = limit.as_secs();
                    let message =
                        format!("the run reached its time limit of {seconds} s; ask for a longer one");
                    self.stop(&id, Failure::new(ErrorKind::Timeout, message));
                }
                Timer::Approval(id, approval) => {
                    debug!(path = "approval expired", run = %id.run);
                    self.decide(now, &id, approval, false);
                }
                Timer::Start(id) => {
                    self.unsent.insert(id);
                }
                Timer::Save => self.save(),
            }
        }
        for id in std::mem::take(&mut self.unsent) {
            if self.timers.is_running(&Timer::Start(id.clone())) {
                continue;
            }
            let Some(attempt) = self.attempts.get_mut(&id) else { continue };
            while let Some((first_seq, bodies)) = attempt.outbox.take_unsent() {
                let events =
                    Events { attempt: id.clone(), first_seq, bodies, session: attempt.session.clone() };
                self.effects.push(Effect::Send(FromNode::Events(events)));
            }
        }
        std::mem::take(&mut self.effects)
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.timers.next()
    }

    pub fn has_running(&self) -> bool {
        self.attempts.values().any(|attempt| attempt.outbox.ending().is_none())
    }

    /// True if the edge is there to take endings that it has not stored yet.
    pub fn is_delivering(&self) -> bool {
        self.online && !self.attempts.is_empty()
    }

    /// Writes all that is not saved yet.
    pub fn save(&mut self) {
        for id in std::mem::take(&mut self.unsaved) {
            let Some(Attempt { outbox, session, .. }) = self.attempts.get_mut(&id) else { continue };
            let held = Held { attempt: id, session: session.clone(), events: outbox.take_unsaved() };
            if !held.events.is_empty() {
                let state = outbox.ending().map_or(State::Running, Body::state);
                let save = Save { held, state, acknowledged: outbox.acknowledged() };
                self.effects.push(Effect::Write(Write::Save(save)));
            }
        }
        self.effects.extend(self.deferred.drain(..).map(Effect::Write));
    }

    fn on_frame(&mut self, now: Instant, frame: FromEdge) {
        match frame {
            FromEdge::Dispatch(dispatch) => self.on_dispatch(dispatch),
            FromEdge::Resume { attempt: id, cursor } => {
                self.acknowledge(&id, cursor);
                self.resume(id);
            }
            FromEdge::Acknowledge { attempt, cursor } => self.acknowledge(&attempt, cursor),
            FromEdge::Release(id) => {
                self.stop(&id, Failure::new(ErrorKind::Interrupted, "the edge has ended the run"));
                if let Some(attempt) = self.attempts.get_mut(&id) {
                    attempt.released = true;
                    attempt.outbox.pause();
                }
                self.forget_if_done(now, &id);
            }
            FromEdge::Cancel(id) => self.stop(&id, Failure::cancelled()),
            FromEdge::Decision { attempt, approval, allow } => self.decide(now, &attempt, approval, allow),
            FromEdge::Welcome { .. }
            | FromEdge::Refused { .. }
            | FromEdge::Probe { .. }
            | FromEdge::CallResult { .. }
            | FromEdge::CompareFolders { .. } => {}
        }
    }

    /// Sends all that is not acknowledged. An edge that was restored from a backup may want an attempt
    /// that it has just released, and then needs its ending too.
    fn resume(&mut self, id: AttemptId) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            attempt.released = false;
            attempt.outbox.resume();
            self.unsent.insert(id);
        }
    }

    /// A dispatch that comes during shutdown is left alone: the edge sends it again when the node is back.
    fn on_dispatch(&mut self, dispatch: Dispatch) {
        let id = dispatch.attempt.clone();
        match self.attempts.get(&id) {
            Some(known) if known.released => return self.resume(id),
            None if !self.leaving => {}
            _ => return,
        }
        let mut attempt = Attempt {
            is_task: dispatch.request.work.is_some(),
            time_limit: dispatch.request.time_limit(),
            stopping: dispatch.cancelled.then(Failure::cancelled),
            unclaimed: Some(dispatch),
            ..Attempt::default()
        };
        attempt.outbox.resume();
        self.attempts.insert(id.clone(), attempt);
        self.effects.extend(self.deferred.drain(..).map(Effect::Write));
        self.effects.push(Effect::Claim(id));
    }

    fn on_claimed(&mut self, now: Instant, id: &AttemptId, first: Result<bool, String>) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        let Some(dispatch) = attempt.unclaimed.take() else { return };
        let failure = match (first, attempt.stopping.take()) {
            (Ok(true), None) => {
                self.timers.start(Timer::TimeLimit(id.clone(), attempt.time_limit), now + attempt.time_limit);
                self.timers.start(Timer::Start(id.clone()), now + START_DELAY);
                self.effects.extend([Effect::Spawn(dispatch), Effect::Announce(Body::Start)]);
                return self.push(now, id, Body::Start, 0);
            }
            (Ok(false), _) => {
                debug!(path = "attempt known to the node", run = %id.run);
                let message = "the node has had this run before, or has pruned its records of that time, so \
                               it will not start it; was the edge's store restored, or its clock set back?";
                Failure::new(ErrorKind::Interrupted, message)
            }
            (_, Some(stop)) => {
                debug!(path = "stopped before its start", run = %id.run);
                if stop.kind == ErrorKind::Cancelled { stop } else { stop.not_started() }
            }
            (Err(cause), None) => {
                debug!(path = "claim failed", run = %id.run);
                let message = format!(
                    "the node could not store the run, so it did not start it: {cause}; check its disk"
                );
                Failure::new(ErrorKind::Unavailable, message).not_started()
            }
        };
        self.end(now, id, Body::Error(failure));
    }

    fn on_event(&mut self, now: Instant, id: &AttemptId, mut body: Body, cost: usize) {
        let Some(attempt) = self.attempts.get_mut(id) else { return };
        // Deeper JSON could be stored, and then not be read back.
        match &mut body {
            Body::ToolCall { name, input, caller: true, .. } if is_too_deep(input) => {
                let message = format!(
                    "the model's call of `{name:.128}` is nested deeper than {JSON_DEPTH_MAX} levels"
                );
                return self.stop(id, Failure::new(ErrorKind::Agent, message));
            }
            Body::ToolCall { input, .. } | Body::Approval { input, .. } if is_too_deep(input) => {
                *input = input.to_string().into();
            }
            _ => {}
        }
        let bytes = body.size_bytes();
        attempt.output_bytes += bytes;
        if bytes > EVENT_BYTES_MAX || attempt.output_bytes > OUTPUT_BYTES_MAX {
            let (what, limit) = if bytes > EVENT_BYTES_MAX {
                ("one event", EVENT_BYTES_MAX)
            } else {
                ("output", OUTPUT_BYTES_MAX)
            };
            let message =
                format!("the run passed the limit of {} MiB on {what}; have it write to a file", limit / MIB);
            return self.stop(id, Failure::new(ErrorKind::Agent, message));
        }
        if let Body::Approval { id: approval, .. } = &body {
            attempt.approvals.insert(approval.clone());
            let wait = if attempt.is_task { self.task_approval_timeout } else { self.approval_timeout };
            self.timers.start(Timer::Approval(id.clone(), approval.clone()), now + wait);
            if attempt.is_task
                && let Some(deadline) = self.timers.take(&Timer::TimeLimit(id.clone(), attempt.time_limit))
            {
                attempt.time_left = Some(deadline.saturating_duration_since(now));
            }
        }
        self.push(now, id, body, cost);
    }

    fn decide(&mut self, now: Instant, id: &AttemptId, approval: String, allow: bool) {
        if let Some(attempt) = self.attempts.get_mut(id)
            && attempt.stopping.is_none()
            && attempt.approvals.remove(&approval)
        {
            if let Some(left) = attempt.time_left.take_if(|_| attempt.approvals.is_empty()) {
                self.timers.start(Timer::TimeLimit(id.clone(), attempt.time_limit), now + left);
            }
            self.effects.push(Effect::Decide(id.clone(), Decision { approval: approval.clone(), allow }));
            self.close_approval(now, id, approval, allow);
        }
    }

    fn close_approval(&mut self, now: Instant, id: &AttemptId, approval: String, allowed: bool) {
        self.timers.cancel(&Timer::Approval(id.clone(), approval.clone()));
        self.push(now, id, Body::ApprovalResult { id: approval, allowed }, 0);
    }

    fn stop(&mut self, id: &AttemptId, why: Failure) {
        if let Some(attempt) = self.attempts.get_mut(id)
            && attempt.stopping.is_none()
            && attempt.outbox.ending().is_none()
        {
            attempt.stopping = Some(why);
            self.effects.push(Effect::Stop(id.clone()));
        }
    }

    fn interrupt(&mut self, now: Instant, id: &AttemptId) {
        let message =
            "the node stopped during the run; it was not started again, since it may have made changes";
        self.end(now, id, Body::Error(Failure::new(ErrorKind::Interrupted, message)));
    }

    fn end(&mut self, now: Instant, id: &AttemptId, ending: Body) {
        let Some(attempt) = self.attempts.get_mut(id).filter(|attempt| attempt.outbox.ending().is_none())
        else {
            return;
        };
        let usage = ending.usage();
        let ending = attempt.stopping.take().map_or(ending, |why| Body::Error(Failure { usage, ..why }));
        self.timers.cancel(&Timer::TimeLimit(id.clone(), attempt.time_limit));
        self.timers.cancel(&Timer::Start(id.clone()));
        for approval in std::mem::take(&mut attempt.approvals) {
            self.close_approval(now, id, approval, false);
        }
        self.effects.push(Effect::Announce(ending.clone()));
        self.push(now, id, ending, 0);
        self.forget_if_done(now, id);
    }

    fn push(&mut self, now: Instant, id: &AttemptId, body: Body, cost: usize) {
        let Some(attempt) = self.attempts.get_mut(id).filter(|attempt| attempt.outbox.ending().is_none())
        else {
            return;
        };
        attempt.outbox.push(body, cost);
        self.unsent.insert(id.clone());
        self.unsaved.insert(id.clone());
        self.timers.start(Timer::Save, now + SAVE_DELAY);
    }

    fn acknowledge(&mut self, id: &AttemptId, cursor: u64) {
        if let Some(attempt) = self.attempts.get_mut(id) {
            self.effects.push(Effect::GiveRoom(id.clone(), attempt.outbox.acknowledge(cursor)));
        }
    }

    fn forget_if_done(&mut self, now: Instant, id: &AttemptId) {
        let released = self.attempts.get(id).filter(|attempt| attempt.released);
        if let Some(state) = released.and_then(|attempt| attempt.outbox.ending()).map(Body::state) {
            self.attempts.remove(id);
            self.deferred.push(Write::Release { attempt: id.clone(), state });
            self.timers.start(Timer::Save, now + SAVE_DELAY);
        }
    }
}
