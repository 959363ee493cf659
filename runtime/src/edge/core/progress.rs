//! A run's events, from its node to its ending.

use tracing::{debug, warn};

use super::routing::{Placement, shares_process};
use super::{Core, attempt_id};
use crate::domain::{Body, ErrorKind, Event, Failure, RunId};
use crate::host::Now;
use crate::store::edge::Write;
use crate::wire::{Events, FromEdge};

/// Each refusal rests an account, so only a run that outlasts those rests could come this far.
const ATTEMPTS_MAX: u32 = 32;

impl Core {
    pub(super) fn on_events(&mut self, now: Now, alias: &str, events: Events) {
        let Events { attempt, first_seq, bodies, session } = events;
        let id = attempt.run.clone();
        let live = self.runs.get(&id).and_then(|run| run.live_attempt());
        let Some(live) = live.filter(|live| live.number == attempt.number && live.account.node == alias)
        else {
            return self.send(alias, FromEdge::Release(attempt));
        };
        let mut cursor = live.cursor;
        if first_seq > cursor + 1 {
            warn!("node {alias} no longer has the events of run {id} that follow number {cursor}");
            let message = format!(
                "part of the run's output is missing on node {alias}; was the edge's store restored?"
            );
            return self.fail(now, &id, Failure::new(ErrorKind::Interrupted, message));
        }
        if session.is_some() {
            self.change_conversation(&id, |conversation| conversation.session = session);
        }
        for (seq, body) in (first_seq..).zip(bodies) {
            match body {
                // Never a repeat, whatever its number: the first one closes the attempt.
                Body::Error(failure) => return self.on_failure(now, &id, failure),
                _ if seq <= cursor => continue,
                Body::Complete { .. } => return self.end(now, &id, body),
                Body::Start if self.runs[&id].started_at.is_some() => {}
                body => self.record(now, &id, body),
            }
            cursor = seq;
        }
        if let Some(live) = self.runs.get_mut(&id).and_then(|run| run.attempt.as_mut()) {
            live.cursor = cursor;
        }
        self.effects.writes.push(Write::Advance { attempt: attempt.clone(), cursor });
        self.send(alias, FromEdge::Acknowledge { attempt, cursor });
    }

    /// Adds an event that is no ending to the run's history.
    pub(super) fn record(&mut self, now: Now, id: &RunId, body: Body) {
        let Some(run) = self.runs.get_mut(id) else { return };
        run.observe(&body, now.wall);
        self.effects.writes.push(Write::Event(Event {
            run: id.clone(),
            seq: run.last_seq,
            body,
            at: now.wall,
        }));
    }

    fn on_failure(&mut self, now: Now, id: &RunId, mut failure: Failure) {
        let account = self.runs[id].live_attempt().map(|live| live.account.clone());
        if let Some(account) = account.filter(|_| failure.kind == ErrorKind::Auth) {
            self.on_auth_error(&account, &failure);
        }
        let run = &self.runs[id];
        let Some(live) = run.live_attempt().filter(|_| failure.kind == ErrorKind::Quota).cloned() else {
            return self.fail(now, id, failure);
        };
        // A shared process shows nothing of a turn until it ends, so it may have used tools unseen.
        let target = self.nodes[&live.account.node].target(&live.account.target);
        let did_nothing = !run.touched && target.is_some_and(|target| !shares_process(target, &run.request));
        let may_move = did_nothing
            && !run.cancelled
            && live.number < ATTEMPTS_MAX
            && self.talk(run).is_none_or(|talk| !talk.record.has_history);
        failure.resets_at = self.on_quota_error(now, &live.account, &failure).or(failure.resets_at);
        if !may_move {
            return self.fail(now, id, failure);
        }

        self.change_conversation(id, |conversation| {
            (conversation.account, conversation.session) = (None, None)
        });
        if matches!(
            self.place(now, &self.runs[id]),
            Placement::Spent(_) | Placement::Nowhere | Placement::Offline
        ) {
            return self.fail(now, id, failure);
        }
        debug!(path = "refused for quota", run = %id);
        self.vacate(id);
        self.effects.writes.push(Write::Refuse(attempt_id(id, &live)));
        let run = self.runs.get_mut(id).expect("indexed above");
        run.attempt.as_mut().expect("it was live").refused = true;
        self.enqueue(id);
    }

    pub(super) fn fail(&mut self, now: Now, id: &RunId, failure: Failure) {
        self.end(now, id, Body::Error(failure));
    }

    fn end(&mut self, now: Now, id: &RunId, ending: Body) {
        let Some(run) = self.runs.get(id) else { return };
        let (account, touched) = (run.live_attempt().map(|live| live.account.clone()), run.touched);
        let mut text = run.answer.so_far();
        if let Body::Complete { finish, .. } = ending {
            text = run.answer.completed(finish);
        }
        let text = text.to_owned();
        if let (Body::Complete { usage, .. }, Some(account)) = (&ending, account) {
            self.on_completion(&account, *usage);
        }
        if touched || matches!(ending, Body::Complete { .. }) {
            self.change_conversation(id, |conversation| conversation.has_history = true);
        }
        self.dequeue(id);
        self.vacate(id);

        let run = self.runs.remove(id).expect("found above");
        self.request_bytes -= run.request_bytes;
        let event = Event { run: id.clone(), seq: run.last_seq + 1, body: ending, at: now.wall };
        self.effects.writes.push(Write::End { event, text });
        if let Some(name) = &run.request.conversation {
            self.leave_conversation(name, id);
        }
    }

    fn leave_conversation(&mut self, name: &str, id: &RunId) {
        let Some(talk) = self.conversations.get_mut(name) else { return };
        let position = talk.runs.iter().position(|other| other == id);
        position.and_then(|position| talk.runs.remove(position));
        match talk.runs.front().cloned() {
            None => self.emptied_conversations.push(name.to_owned()),
            Some(next) if position == Some(0) => self.enqueue(&next),
            Some(_) => {}
        }
    }
}
