//! Applies a profile's `approvals` to an agent's requests for permission, headless or in a TUI.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::adapter::{Decision, Sink};
use crate::domain::{Approvals, Body};

/// How many approvals of one run may wait for a client. Further requests are denied.
const OPEN_APPROVALS_MAX: usize = 256;

pub enum Ruling {
    Allow,
    Deny,
    /// A client decides: call [`Approver::ask`].
    Ask,
}

/// One for each run. `R` is whatever the driver needs to answer a request later.
pub struct Approver<R> {
    policy: Approvals,
    /// By the approval's id.
    open: BTreeMap<String, R>,
    raised: u64,
}

impl<R> Approver<R> {
    pub fn new(policy: Approvals) -> Self {
        Self { policy, open: BTreeMap::new(), raised: 0 }
    }

    /// A denial is explained in a `notice`. `is_harmless` means that the request only touches
    /// ordinary files inside the working folder, which every policy allows.
    pub async fn rule(&mut self, tool: &str, is_harmless: bool, sink: &mut Sink) -> Ruling {
        let why = match self.policy {
            Approvals::Allow => return Ruling::Allow,
            _ if is_harmless => return Ruling::Allow,
            Approvals::Ask if self.open.len() < OPEN_APPROVALS_MAX => return Ruling::Ask,
            Approvals::Ask => format!("{OPEN_APPROVALS_MAX} approvals of this run are waiting already"),
            Approvals::Edits => {
                "with `approvals: edits`, only edits of ordinary files inside the working folder are allowed"
                    .to_owned()
            }
        };
        sink.emit(Body::notice(format!("{tool} was denied: {why}"))).await;
        Ruling::Deny
    }

    /// Raises an `approval` event, which the node answers with one [`Decision`].
    pub async fn ask(&mut self, request: R, tool: String, input: Value, sink: &mut Sink) {
        self.raised += 1;
        let id = self.raised.to_string();
        self.open.insert(id.clone(), request);
        sink.emit(Body::Approval { id, tool, input }).await;
    }

    /// The open request that `decision` is about.
    pub fn close(&mut self, decision: &Decision) -> Option<R> {
        self.open.remove(&decision.approval)
    }
}
