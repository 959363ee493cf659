//! Applies `approvals` and `allow` to an agent's requests for permission, headless or in a TUI.

use std::collections::BTreeMap;

use serde_json::Value;

use super::allowed_commands::is_allowed;
use crate::adapter::{Decision, Sink};
use crate::domain::{Approvals, Body, Denial, Request};
use crate::limits::DENIALS_MAX;

/// How many approvals of one run may wait for a client. Further requests are denied.
const OPEN_APPROVALS_MAX: usize = 256;

/// What an agent asks for.
pub struct Call<'a> {
    pub tool: &'a str,
    /// It only touches ordinary files inside the working folder, which every policy allows.
    pub is_harmless: bool,
    /// The shell commands that it would run, where it does no more.
    pub commands: &'a [String],
}

pub enum Ruling {
    Allow,
    Deny,
    /// A client decides: call [`Approver::ask`].
    Ask,
}

/// One for each run. `R` is whatever the driver needs to answer a request later.
pub struct Approver<R> {
    policy: Approvals,
    allow: Vec<String>,
    /// By the approval's id, with what a no would deny.
    open: BTreeMap<String, (R, Vec<Denial>)>,
    raised: u64,
    id_prefix: String,
}

impl<R> Approver<R> {
    pub fn new(policy: Approvals, allow: Vec<String>) -> Self {
        Self { policy, allow, open: BTreeMap::new(), raised: 0, id_prefix: String::new() }
    }

    /// In a task's third run, ids are `3.1`, `3.2`…, so that an old answer reaches no new request.
    pub fn for_run(self, request: &Request) -> Self {
        let number = request.work.as_ref().map(|work| work.number).filter(|number| *number > 1);
        Self { id_prefix: number.map(|number| format!("{number}.")).unwrap_or_default(), ..self }
    }

    /// A denial is explained in a `notice`.
    pub async fn rule(&self, call: &Call<'_>, sink: &mut Sink) -> Ruling {
        let denials = self.uncovered(call);
        let why = match self.policy {
            Approvals::Allow => return Ruling::Allow,
            _ if denials.is_empty() => return Ruling::Allow,
            Approvals::Ask if self.open.len() < OPEN_APPROVALS_MAX => return Ruling::Ask,
            Approvals::Ask => &format!("{OPEN_APPROVALS_MAX} approvals of this run are waiting already"),
            Approvals::Edits => {
                "unasked, an agent may only edit ordinary files inside the working folder; `--allow COMMAND` \
                 or `--approvals ask` on `iop run` and `iop task` lets it do more"
            }
        };
        report(denials, why, sink).await;
        Ruling::Deny
    }

    /// Raises an `approval` event, which the node answers with one [`Decision`].
    pub async fn ask(&mut self, request: R, call: &Call<'_>, input: Value, sink: &mut Sink) {
        self.raised += 1;
        let id = format!("{}{}", self.id_prefix, self.raised);
        self.open.insert(id.clone(), (request, self.uncovered(call)));
        sink.emit(Body::Approval { id, tool: call.tool.to_owned(), input }).await;
    }

    /// The open request that `decision` is about.
    pub async fn close(&mut self, decision: &Decision, sink: &mut Sink) -> Option<R> {
        let (request, denials) = self.open.remove(&decision.approval)?;
        if !decision.allow {
            report(denials, "its approval was denied, or has expired", sink).await;
        }
        Some(request)
    }

    /// The parts of a call that need more than `edits` and `allow` give.
    fn uncovered(&self, &Call { tool, is_harmless, commands }: &Call) -> Vec<Denial> {
        if is_harmless {
            return Vec::new();
        }
        if commands.is_empty() {
            return vec![Denial::new(tool, None)];
        }
        let unnamed = commands.iter().filter(|command| !is_allowed(&self.allow, command));
        unnamed.take(DENIALS_MAX).map(|command| Denial::new(tool, Some(command))).collect()
    }
}

async fn report(denials: Vec<Denial>, why: &str, sink: &mut Sink) {
    for denial in denials {
        let message = format!("{} was denied: {why}", denial.tool);
        sink.emit(Body::Notice { message, denial: Some(denial) }).await;
    }
}
