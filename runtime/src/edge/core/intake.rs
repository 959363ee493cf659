//! What clients ask for: a run, a cancel, the answer to an approval.

use std::collections::BTreeSet;
use std::sync::Arc;

use tracing::debug;

use super::run::{Phase, attempt_id};
use super::{Core, Question};
use crate::domain::{Failure, RawJson, Request, RunId, TargetName};
use crate::edge::Refusal;
use crate::edge::RefusalKind::{Conflict, Invalid, NotFound, TooLarge, Unavailable};
use crate::host::Now;
use crate::limits::{
    ALLOW_BYTES_MAX, ALLOW_COMMANDS_MAX, JSON_DEPTH_MAX, METADATA_BYTES_MAX, MIB, NAME_BYTES_MAX,
    PROMPT_BYTES_MAX, QUEUE_BYTES_MAX, QUEUE_RUNS_MAX, TIMEOUT_SEC_MAX,
};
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
            Some(Phase::Behind | Phase::Queued(_)) => self.fail(now, id, Failure::cancelled()),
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
        if *state != Approval::Open {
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

    pub(super) fn check_limits(&self, request: &Request, key: Option<&str>) -> Result<(), Refusal> {
        if request.prompt.trim().is_empty() && request.history.is_empty() {
            return Err(Invalid
                .because("the `prompt` is empty")
                .advise("say what the run is to do")
                .about("prompt"));
        }
        let is_unfit = |name: &str| name.is_empty() || name.len() > NAME_BYTES_MAX;
        let unfit = |what| Invalid.because(format!("{what} must be from 1 to {NAME_BYTES_MAX} bytes long"));
        if request.conversation.as_deref().is_some_and(is_unfit) {
            return Err(unfit("`conversation`").about("conversation"));
        }
        if key.is_some_and(is_unfit) {
            return Err(unfit("the idempotency key"));
        }
        if request.timeout_sec.is_some_and(|seconds| !(1..=TIMEOUT_SEC_MAX).contains(&seconds)) {
            return Err(Invalid
                .because(format!("`timeout_sec` must be from 1 to {TIMEOUT_SEC_MAX}"))
                .about("timeout_sec"));
        }
        check_allow(&request.allow)?;
        let bytes = request.size_bytes();
        if bytes > PROMPT_BYTES_MAX {
            let cause = format!("the prompt is over the limit of {} MiB", PROMPT_BYTES_MAX / MIB);
            return Err(TooLarge.because(cause).advise("put it in a file on the node").about("prompt"));
        }
        if request.metadata.as_ref().is_some_and(|metadata| metadata.as_str().len() > METADATA_BYTES_MAX) {
            let cause = format!("`metadata` is over the limit of {} KiB", METADATA_BYTES_MAX >> 10);
            return Err(TooLarge.because(cause).about("metadata"));
        }
        if request.free_json().any(RawJson::is_too_deep) {
            let cause =
                format!("metadata, a schema or a function's input is over {JSON_DEPTH_MAX} levels deep");
            return Err(Invalid.because(cause).advise("flatten it"));
        }
        if self.runs.len() >= QUEUE_RUNS_MAX || self.request_bytes + bytes > QUEUE_BYTES_MAX {
            let limit = format!("{QUEUE_RUNS_MAX} open runs or {} MiB of prompts", QUEUE_BYTES_MAX / MIB);
            let cause = format!("the queue is at its limit of {limit}");
            return Err(Unavailable.because(cause).advise("wait for some to end"));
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
                let refusal = Invalid.because(format!("the target `{name}` is ambiguous"));
                Err(refusal.advise(format!("use one of: {}", list(matches))).about("target"))
            }
            None => {
                let place = node.map(|alias| format!(" on node {alias}")).unwrap_or_default();
                let advice = match list(offered().collect()) {
                    known if known.is_empty() => "none is offered; add a node".to_owned(),
                    known => format!("known targets: {known}"),
                };
                Err(NotFound
                    .because(format!("there is no target `{name:.64}`{place}"))
                    .advise(advice)
                    .about("target"))
            }
        }
    }

    pub(super) fn check_abilities(&self, request: &Request) -> Result<(), Refusal> {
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
}

fn check_allow(allow: &[String]) -> Result<(), Refusal> {
    if allow.iter().any(|command| command.trim().is_empty() || command.contains('\0')) {
        let refusal = Invalid.because("a command in `allow` is empty, or has a NUL");
        return Err(refusal.advise("name one, such as `cargo test`").about("allow"));
    }
    if allow.len() > ALLOW_COMMANDS_MAX || allow.iter().map(String::len).sum::<usize>() > ALLOW_BYTES_MAX {
        let limit = format!("{ALLOW_COMMANDS_MAX} commands or {} KiB", ALLOW_BYTES_MAX >> 10);
        let refusal = TooLarge.because(format!("`allow` is over the limit of {limit}"));
        return Err(refusal.advise("put them in a script, and allow that").about("allow"));
    }
    Ok(())
}

/// `stored` has had its target's name completed, and may have taken settings from its conversation.
fn is_repeat(stored: &Request, mut again: Request) -> bool {
    if TargetName::model_of(&stored.target) == again.target {
        again.target = stored.target.clone();
    }
    if again.conversation.is_some() {
        again.system = again.system.or(stored.system.clone());
        if again.cwd.is_none() || !again.agentic {
            again.cwd = stored.cwd.clone();
        }
    }
    *stored == again
}
