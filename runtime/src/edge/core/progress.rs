//! A run's events, from its node to its ending.

use tracing::{debug, warn};

use super::health::Health;
use super::placement::{Placement, shares_process};
use super::run::{Phase, attempt_id};
use super::{Core, Question};
use crate::domain::{ApprovalState, Body, ErrorCode, ErrorKind, Event, Failure, News, RunId};
use crate::host::Now;
use crate::store::edge::{AccountId, Attempt, Declined, Write};
use crate::wire::{Events, FromEdge};

/// Each one that is declined rests an account, so only a run that outlasts those rests comes this far.
const ATTEMPTS_MAX: u32 = 32;

impl Core {
    pub(super) fn on_events(&mut self, now: Now, alias: &str, events: Events) {
        let Events { attempt, first_seq, bodies, session } = events;
        let id = attempt.run.clone();
        let live = self.runs.get(&id).and_then(|run| run.attempt());
        let Some(live) = live.filter(|live| live.number == attempt.number && live.account.node == alias)
        else {
            return self.send(alias, FromEdge::Release(attempt));
        };
        let (account, mut cursor) = (live.account.clone(), live.cursor);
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
                Body::Start if self.runs[&id].progress.started_at.is_some() => {}
                Body::ToolCall { .. } | Body::ToolResult { .. } | Body::Approval { .. } => {
                    self.on_work(&account);
                    self.record(now, &id, body);
                }
                // It was recorded when it was delivered.
                Body::Checkpoint { commit, stat } if self.has_checkpoint(&id, &commit, &stat) => {}
                Body::Checkpoint { .. } => {
                    let message = "the run's last checkpoint is missing; was the edge's store restored?";
                    return self.fail(now, &id, Failure::new(ErrorKind::Interrupted, message));
                }
                Body::Check(ref check) => {
                    self.on_check(now, &id, check);
                    self.record(now, &id, body);
                }
                body => self.record(now, &id, body),
            }
            cursor = seq;
        }
        if let Some(Phase::Dispatched { attempt, .. }) = self.runs.get_mut(&id).map(|run| &mut run.phase) {
            attempt.cursor = cursor;
        }
        self.effects.writes.push(Write::Advance { attempt: attempt.clone(), cursor });
        self.send(alias, FromEdge::Acknowledge { attempt, cursor });
    }

    /// Adds an event that is no ending to the run's history.
    pub(super) fn record(&mut self, now: Now, id: &RunId, body: Body) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let event = Event { run: id.clone(), seq: run.progress.last_seq + 1, body, at: now.wall };
        run.progress.observe(&event);
        let approval = match &event.body {
            Body::Approval { id, .. } => Some((id.clone(), ApprovalState::Open)),
            Body::ApprovalResult { id, allowed: true } => Some((id.clone(), ApprovalState::Allowed)),
            Body::ApprovalResult { id, allowed: false } => Some((id.clone(), ApprovalState::Denied)),
            _ => None,
        };
        self.effects.writes.push(Write::Event(event));
        let Some((approval, state)) = approval else { return };
        if state != ApprovalState::Open {
            let question = Question::Allowed { run: id.clone(), approval: approval.clone() };
            self.effects.answers.push((question, state == ApprovalState::Allowed));
        }
        self.announce(now, News::Approval { run: id.clone(), id: approval, state });
    }

    /// The account has shown that it works.
    fn on_work(&mut self, account: &AccountId) {
        let before = self.health_mut(account).map(|health| std::mem::replace(health, Health::Sound));
        self.reroute |= before != Some(Health::Sound);
    }

    /// The node has reported that the run's attempt failed.
    fn on_failure(&mut self, now: Now, id: &RunId, mut failure: Failure) {
        let run = &self.runs[id];
        let live = run.attempt().expect("only a live attempt's events are taken").clone();
        let target = self.nodes[&live.account.node].target(&live.account.target);
        // A shared process shows nothing of a turn until it ends, so it may have used tools unseen.
        let shows_its_work = target.is_some_and(|target| !shares_process(target, &run.request));
        let names_another = !run.request.fallbacks.is_empty() || run.request.work.is_some();
        let is_refusal = failure.kind == ErrorKind::Quota || failure.kind == ErrorKind::Auth && names_another;
        let is_declined = failure.code == Some(ErrorCode::NotStarted) || is_refusal && shows_its_work;
        let did_nothing = !run.progress.touched && is_declined;
        let is_cancelled = run.is_cancelled();

        if failure.kind == ErrorKind::Quota {
            failure.resets_at = self.on_quota_error(now, &live.account, &failure).or(failure.resets_at);
        }
        if !self.runs[id].progress.used_tools || failure.kind == ErrorKind::Auth {
            self.health_mut(&live.account).expect("indexed above").on_failure(now.mono, &failure);
        }
        match (did_nothing, is_cancelled) {
            (true, false) => self.move_on(now, id, &live, failure),
            (true, true) => self.fail(now, id, Failure::cancelled()),
            (false, _) => self.fail(now, id, failure),
        }
    }

    /// Queues a run whose attempt did nothing, if an account is there for it, or if it was told to wait
    /// for one. Else it fails.
    fn move_on(&mut self, now: Now, id: &RunId, live: &Attempt, failure: Failure) {
        let has_history = self.conversation(&self.runs[id]).is_some_and(|open| open.record.has_history);
        if has_history || live.number >= ATTEMPTS_MAX {
            return self.fail(now, id, failure);
        }
        self.change_conversation(id, |conversation| {
            (conversation.account, conversation.session) = (None, None)
        });
        let declined = Declined { account: live.account.clone(), failure: failure.clone() };
        self.runs.get_mut(id).expect("indexed above").declined.push(declined);
        let run = &self.runs[id];
        let placement = self.place(now, run);
        let waits = run.request.wait_sec.is_some() && self.hopeless(now, run, &placement).is_none();
        if !waits && !matches!(placement, Placement::On(_) | Placement::Busy { .. }) {
            return self.fail(now, id, failure);
        }
        if failure.kind == ErrorKind::Quota {
            debug!(path = "refused for quota", run = %id);
        }
        self.vacate(id);
        self.effects.writes.push(Write::Decline { attempt: attempt_id(id, live), failure });
        self.enqueue(id);
        self.on_task_requeue(now, id);
    }

    pub(super) fn fail(&mut self, now: Now, id: &RunId, failure: Failure) {
        self.end(now, id, Body::Error(failure));
    }

    fn end(&mut self, now: Now, id: &RunId, ending: Body) {
        let Some(run) = self.runs.get(id) else { return };
        let (account, touched) = (run.latest_account().cloned(), run.progress.touched);
        let mut finished = None;
        if let (Body::Complete { finish, .. }, Some(account)) = (&ending, &account) {
            finished = Some(*finish);
            self.on_work(account);
        }
        if let (Some(usage), Some(account)) = (ending.usage(), &account) {
            self.count_tokens(now, account, usage);
        }
        if touched || finished.is_some() {
            self.change_conversation(id, |conversation| conversation.has_history = true);
        }
        self.dequeue(id);
        self.vacate(id);

        let run = self.runs.remove(id).expect("found above");
        self.request_bytes -= run.request_bytes;
        let news = News::Run { run: id.clone(), state: ending.state(), node: account.map(|it| it.node) };
        let event =
            Event { run: id.clone(), seq: run.progress.last_seq + 1, body: ending.clone(), at: now.wall };
        let (text, denials) = (run.progress.text(finished), run.progress.denials.clone());
        self.effects.writes.push(Write::End { event, text, denials });
        self.announce(now, news);
        if let Some(name) = &run.request.conversation {
            self.leave_conversation(name, id);
        }
        self.on_task_run_end(now, id, &run, &ending);
    }
}
