//! What clients ask for: a run, a cancel, the answer to an approval.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tracing::debug;

use super::{Approval, Core, Talk, attempt_id};
use crate::domain::{Failure, RawJson, Request, RunId, TargetName};
use crate::edge::Refusal;
use crate::edge::RefusalKind::{Conflict, Invalid, NotFound, TooLarge, Unavailable};
use crate::host::Now;
use crate::limits::{
    JSON_DEPTH_MAX, METADATA_BYTES_MAX, MIB, NAME_BYTES_MAX, PROMPT_BYTES_MAX, QUEUE_BYTES_MAX,
    QUEUE_RUNS_MAX, TIMEOUT_SEC_MAX,
};
use crate::store::edge::{Conversation, Write};
use crate::wire::FromEdge;

/// A request, with what the store has to say of it.
#[derive(Debug)]
pub struct Submission {
    /// The run's id, if it turns out to be new.
    pub id: RunId,
    pub request: Request,
    pub key: Option<String>,
    /// The stored run with that key.
    pub earlier: Option<(RunId, Request)>,
    pub conversation: Option<Conversation>,
}

impl Core {
    /// Gives the run's id, which is that of an earlier run if the key is.
    pub fn submit(&mut self, now: Now, submission: Submission) -> Result<RunId, Refusal> {
        let Submission { id, mut request, key, earlier, conversation } = submission;
        let uncommitted = key.as_ref().and_then(|key| self.uncommitted_keys.get(key).cloned());
        if let Some((id, earlier)) = uncommitted.or(earlier.map(|(id, request)| (id, request.into()))) {
            debug!(path = "repeated key", run = %id);
            let message = format!(
                "this idempotency key belongs to run {id}, which asked for something else; use a new key"
            );
            return if is_repeat(&earlier, request) { Ok(id) } else { Err(Conflict.because(message)) };
        }
        self.check_limits(&request, key.as_deref())?;
        request.target = self.full_target_name(&request.target, request.node.as_deref())?;
        self.check_abilities(&request)?;
        self.join_conversation(&mut request, conversation)?;

        let request = Arc::new(request);
        let first_write = self.effects.writes.len();
        self.open(now, &id, request.clone(), now.wall);
        self.enqueue(&id);
        self.route(now);
        self.fail_if_hopeless(now, &id);
        // A caller who cannot wait has only been turned away, and may come back with the same key.
        let key = key.filter(|_| !request.fail_fast || self.runs.contains_key(&id));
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
        let Some(run) = self.runs.get_mut(id).filter(|run| !run.cancelled) else { return };
        let Some(live) = run.live_attempt() else { return self.fail(now, id, Failure::cancelled()) };
        let (alias, attempt) = (live.account.node.clone(), attempt_id(id, live));
        run.cancelled = true;
        self.effects.writes.push(Write::Cancel(id.clone()));
        self.send(&alias, FromEdge::Cancel(attempt));
    }

    /// `None` if the run is not open.
    pub fn approve(&mut self, id: &RunId, approval: &str, allow: bool) -> Option<Result<(), Refusal>> {
        let run = self.runs.get_mut(id)?;
        let live = run.live_attempt().map(|live| (live.account.node.clone(), attempt_id(id, live)));
        let (Some(state), Some((alias, attempt))) = (run.approvals.get_mut(approval), live) else {
            return Some(Err(NotFound.because(format!("run {id} has no approval `{approval:.64}`"))));
        };
        if *state != Approval::Open {
            debug!(path = "second answer refused", run = %id);
            let message = format!(
                "approval {approval} already has its answer, or has expired; `iop show {id}` tells which"
            );
            return Some(Err(Conflict.because(message)));
        }
        *state = Approval::Answered { allow };
        self.effects.writes.push(Write::Decide { run: id.clone(), approval: approval.to_owned(), allow });
        self.send(&alias, FromEdge::Decision { attempt, approval: approval.to_owned(), allow });
        Some(Ok(()))
    }

    fn check_limits(&self, request: &Request, key: Option<&str>) -> Result<(), Refusal> {
        if request.prompt.trim().is_empty() && request.history.is_empty() {
            return Err(Invalid.because("the `prompt` is empty; say what the run is to do"));
        }
        for (field, name) in
            [("`conversation`", request.conversation.as_deref()), ("the idempotency key", key)]
        {
            if name.is_some_and(|name| name.is_empty() || name.len() > NAME_BYTES_MAX) {
                return Err(Invalid.because(format!("{field} must be from 1 to {NAME_BYTES_MAX} bytes long")));
            }
        }
        if request.timeout_sec.is_some_and(|seconds| !(1..=TIMEOUT_SEC_MAX).contains(&seconds)) {
            return Err(Invalid.because(format!("`timeout_sec` must be from 1 to {TIMEOUT_SEC_MAX}")));
        }
        let bytes = request.size_bytes();
        if bytes > PROMPT_BYTES_MAX {
            let limit = PROMPT_BYTES_MAX / MIB;
            return Err(TooLarge.because(format!(
                "the prompt is over the limit of {limit} MiB; put it in a file on the node"
            )));
        }
        if request.metadata.as_ref().is_some_and(|metadata| metadata.as_str().len() > METADATA_BYTES_MAX) {
            return Err(
                TooLarge.because(format!("`metadata` is over the limit of {} KiB", METADATA_BYTES_MAX >> 10))
            );
        }
        if request.free_json().any(RawJson::is_too_deep) {
            return Err(Invalid.because(format!(
                "metadata, a schema or a function's input is over {JSON_DEPTH_MAX} levels deep; flatten it"
            )));
        }
        if self.runs.len() >= QUEUE_RUNS_MAX || self.request_bytes + bytes > QUEUE_BYTES_MAX {
            let limit = format!("{QUEUE_RUNS_MAX} open runs or {} MiB of prompts", QUEUE_BYTES_MAX / MIB);
            return Err(
                Unavailable.because(format!("the queue is at its limit of {limit}; wait for some to end"))
            );
        }
        Ok(())
    }

    /// `name` is `adapter/model`, or the model alone.
    pub fn full_target_name(&self, name: &str, node: Option<&str>) -> Result<String, Refusal> {
        node.map(|alias| self.node(alias)).transpose()?;
        let offered =
            || self.offers(node).flat_map(|(_, _, target)| [&target.name].into_iter().chain(&target.serves));
        if offered().any(|offered| offered == name) {
            return Ok(name.to_owned());
        }
        let list =
            |names: BTreeSet<&String>| Vec::from_iter(names.into_iter().map(String::as_str)).join(", ");
        let matches: BTreeSet<_> =
            offered().filter(|offered| TargetName::model_of(offered) == name).collect();
        match matches.first() {
            Some(&only) if matches.len() == 1 => Ok(only.clone()),
            Some(_) => {
                Err(Invalid
                    .because(format!("the target `{name}` is ambiguous; use one of: {}", list(matches))))
            }
            None => {
                let place = node.map(|alias| format!(" on node {alias}")).unwrap_or_default();
                let known = Some(list(offered().collect())).filter(|known| !known.is_empty());
                let known = known.map_or("none is offered; add a node".to_owned(), |known| {
                    format!("known targets: {known}")
                });
                Err(NotFound.because(format!("there is no target `{name:.64}`{place}; {known}")))
            }
        }
    }

    fn check_abilities(&self, request: &Request) -> Result<(), Refusal> {
        let mut refusal = None;
        for (_, _, target) in
            self.offers(request.node.as_deref()).filter(|(_, _, t)| t.answers_to(&request.target))
        {
            match target.accepts(request) {
                Ok(()) => return Ok(()),
                Err(failure) => refusal = refusal.or(Some(failure)),
            }
        }
        refusal.map_or(Ok(()), |unsupported| Err(unsupported.into()))
    }

    /// Starts the request's conversation, or checks the request against it and fills in what it left out.
    fn join_conversation(
        &mut self,
        request: &mut Request,
        stored: Option<Conversation>,
    ) -> Result<(), Refusal> {
        let Some(name) = request.conversation.clone() else { return Ok(()) };
        let talk = self.conversations.get(&name);
        let is_busy = talk.is_some_and(|talk| !talk.runs.is_empty());
        // One whose runs all failed before the agent saw them has nothing to hold it to.
        let known = talk.map(|talk| talk.record.clone()).or(stored);
        let record = match known.filter(|record| is_busy || record.has_history || record.session.is_some()) {
            Some(record) => {
                if let Some(began) = difference(&record, request) {
                    let message =
                        format!("conversation `{name}` began {began}; keep that, or start a new one");
                    return Err(Invalid.because(message));
                }
                (request.system, request.cwd) = (record.system.clone(), record.cwd.clone());
                record
            }
            None => {
                let Request { target, agentic, system, cwd, .. } = request.clone();
                let record = Conversation {
                    target,
                    agentic,
                    system,
                    cwd,
                    account: None,
                    session: None,
                    has_history: false,
                };
                self.effects.writes.push(Write::Conversation { name: name.clone(), record: record.clone() });
                record
            }
        };
        if !is_busy {
            self.conversations.insert(name, Talk { record, runs: VecDeque::new() });
        }
        Ok(())
    }
}

/// `stored` has had its target's name completed, and may have taken settings from its conversation.
fn is_repeat(stored: &Request, mut again: Request) -> bool {
    if TargetName::model_of(&stored.target) == again.target {
        again.target = stored.target.clone();
    }
    if again.conversation.is_some() {
        again.system = again.system.or(stored.system.clone());
        again.cwd = again.cwd.filter(|_| again.agentic).or(stored.cwd.clone());
    }
    *stored == again
}

/// How the conversation began, where the request asks for something else.
fn difference(record: &Conversation, request: &Request) -> Option<String> {
    let node = record.account.as_ref().map(|account| &account.node);
    if record.target != request.target {
        Some(format!("with the `target` {}", record.target))
    } else if record.agentic != request.agentic {
        Some(
            if record.agentic { "as an `agentic` run, not as chat" } else { "as chat, not `agentic`" }
                .to_owned(),
        )
    } else if request.system.is_some() && record.system != request.system {
        Some("with another `system` prompt".to_owned())
    } else if request.agentic && request.cwd.is_some() && record.cwd != request.cwd {
        Some(format!("with the `cwd` {}", record.cwd.as_deref().unwrap_or("left out")))
    } else {
        node.filter(|node| request.node.as_ref().is_some_and(|asked| asked != *node))
            .map(|node| format!("on the `node` {node}"))
    }
}
