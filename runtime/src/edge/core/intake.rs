//! What clients ask for: a run, a cancel, the answer to an approval.

use std::sync::Arc;

use tracing::debug;

use super::run::{Phase, attempt_id};
use super::{Core, Question};
use crate::domain::{Failure, Request, RunId, TargetName};
use crate::edge::Refusal;
use crate::edge::RefusalKind::{Conflict, NotFound};
use crate::host::Now;
use crate::store::edge::{Approval, Found, Write};
use crate::wire::FromEdge;

#[derive(Debug)]
pub struct Submission {
    /// The run's id, if it turns out to be new.
    pub id: RunId,
    pub request: Request,
    pub key: Option<String>,
    /// The conversation's node has said that the request's `cwd` is the conversation's folder.
    pub is_same_folder: bool,
}

impl Core {
    /// Gives the run's id, which is that of an earlier run if the key is. `found` has what the store
    /// knows of the submission's key and conversation.
    pub fn submit(&mut self, now: Now, submission: Submission, found: &Found) -> Result<RunId, Refusal> {
        let Submission { id, mut request, key, is_same_folder } = submission;
        let earlier = key.as_ref().and_then(|key| self.uncommitted_keys.get(key).or(found.runs.get(key)));
        if let Some((id, earlier)) = earlier {
            debug!(path = "repeated key", run = %id);
            if is_repeat(earlier, request) {
                return Ok(id.clone());
            }
            let cause = format!("this idempotency key belongs to run {id}, which asked for something else");
            return Err(Conflict.because(cause).advise("use a new key"));
        }
        self.check_limits(&request, key.as_deref())?;
        request.target = self.full_target_name(&request.target, request.node.as_deref())?;
        request.fallbacks = self.full_target_names(&request.fallbacks, request.node.as_deref())?;
        self.check_abilities(&request)?;
        let conversation = request.conversation.as_ref().and_then(|name| found.conversations.get(name));
        self.join_conversation(&mut request, conversation, is_same_folder)?;

        let request = Arc::new(request);
        let first_write = self.effects.writes.len();
        self.admit_run(now, &id, request.clone());
        self.route(now);
        self.fail_if_hopeless(now, &id);
        // A caller who cannot wait has only been turned away, and may come back with the same key.
        let is_turned_away = request.fail_fast && !self.runs.contains_key(&id);
        let key = if is_turned_away { None } else { key };
        self.uncommitted_keys.extend(key.clone().map(|key| (key, (id.clone(), request.clone()))));
        self.effects
            .writes
            .insert(first_write, Write::Accept { run: id.clone(), key, request, at: now.wall });
        Ok(id)
    }

    pub fn is_storing_key(&self, key: &str) -> bool {
        self.uncommitted_keys.contains_key(key)
    }

    /// Does nothing to a run that has ended.
    pub fn cancel(&mut self, now: Now, id: &RunId) {
        match self.runs.get_mut(id).map(|run| &mut run.phase) {
            None | Some(Phase::Dispatched { cancelled: true, .. }) => {}
            Some(Phase::Behind | Phase::Paused | Phase::Queued(_)) => {
                self.fail(now, id, Failure::cancelled())
            }
            Some(Phase::Dispatched { attempt, cancelled, .. }) => {
                *cancelled = true;
                let (alias, attempt) = (attempt.account.node.clone(), attempt_id(id, attempt));
                self.effects.writes.push(Write::Cancel(id.clone()));
                self.send(&alias, FromEdge::Cancel(attempt));
            }
        }
    }

    /// Gives what the node will say of the answer, if it is there to be told now. A run that is not
    /// open is a conflict, even if it never was.
    pub fn approve(&mut self, id: &RunId, approval: &str, allow: bool) -> Result<Option<Question>, Refusal> {
        let Some(run) = self.runs.get_mut(id) else {
            return Err(
                Conflict.because(format!("run {id} has ended, so its approvals already have their answers"))
            );
        };
        let live = run.attempt().map(|live| (live.account.node.clone(), attempt_id(id, live)));
        let (Some(state), Some((alias, attempt))) = (run.progress.approvals.get_mut(approval), live) else {
            return Err(NotFound.because(format!("run {id} has no approval `{approval:.64}`")));
        };
        if !matches!(state, Approval::Open { .. }) {
            debug!(path = "second answer refused", run = %id);
            let cause = format!("approval {approval} already has its answer, or has expired");
            return Err(Conflict.because(cause).advise(format!("`iop show {id}` tells which")));
        }
        *state = Approval::Answered { allow };
        self.effects.writes.push(Write::Decide { run: id.clone(), approval: approval.to_owned(), allow });
        self.send(&alias, FromEdge::Decision { attempt, approval: approval.to_owned(), allow });
        let question = Question::Allowed { run: id.clone(), approval: approval.to_owned() };
        Ok(self.nodes.get(&alias).is_some_and(|node| node.is_online()).then_some(question))
    }
}

/// `stored` has had its targets' names completed, and may have taken settings from its conversation.
fn is_repeat(stored: &Request, mut again: Request) -> bool {
    for (full, name) in stored.targets().zip(std::iter::once(&mut again.target).chain(&mut again.fallbacks)) {
        if TargetName::model_of(full) == name {
            name.clone_from(full);
        }
    }
    if again.conversation.is_some() {
        again.node = again.node.or(stored.node.clone());
        again.system = again.system.or(stored.system.clone());
        if again.cwd.is_none() || !again.agentic {
            again.cwd = stored.cwd.clone();
        }
    }
    *stored == again
}
