//! One run on a process: its events go to the sink, and its permission requests get their answers.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout;

use super::edits::all_inside;
use super::process::{AgentProcess, Phase};
use crate::adapter::cli::profile::before_prompt;
use crate::adapter::{Decision, Job, Sink};
use crate::agent::{Output, Permission};
use crate::domain::{Approvals, Body, Failure, Outcome};
use crate::host::Files;

/// The CLIs confirm within 60 ms. With the time that ending one takes, this stays under `STOP_GRACE`.
const INTERRUPT_WAIT: Duration = Duration::from_secs(2);

pub struct Turn<'a> {
    process: &'a mut AgentProcess,
    job: &'a mut Job,
    sink: &'a mut Sink,
    files: &'a dyn Files,
    /// The permission that each unanswered approval stands for.
    open_approvals: BTreeMap<String, String>,
    approvals_raised: u64,
}

impl<'a> Turn<'a> {
    pub fn new(
        process: &'a mut AgentProcess,
        job: &'a mut Job,
        sink: &'a mut Sink,
        files: &'a dyn Files,
    ) -> Self {
        Self { process, job, sink, files, open_approvals: BTreeMap::new(), approvals_raised: 0 }
    }

    /// Afterwards the process's phase tells whether it can take another.
    pub async fn play(mut self) -> Outcome {
        let stop = self.job.stop.clone();
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            outcome = self.relay() => return outcome,
        }
        if self.job.request.conversation.is_some() && self.process.phase() == Phase::InTurn {
            let _ = timeout(INTERRUPT_WAIT, self.interrupt()).await;
        }
        Err(Failure::cancelled())
    }

    async fn relay(&mut self) -> Outcome {
        self.process.ready().await.map_err(before_prompt)?;
        self.process.send(&self.job.request).map_err(before_prompt)?;
        // Not before the prompt: an agent cannot resume a conversation in which nothing was said.
        self.report_session();
        loop {
            tokio::select! {
                biased;
                Some(decision) = self.job.decisions.recv() => self.decide(decision),
                output = self.process.next() => match output {
                    Output::Event(body) => self.sink.emit(body).await,
                    Output::Session(_) => self.report_session(),
                    Output::Quota(windows) => self.sink.quota(windows),
                    Output::Permission(permission) => self.permit(permission).await,
                    Output::End(outcome) => return outcome,
                    Output::Write(_) | Output::Ready | Output::Tools(_) => {}
                },
            }
        }
    }

    async fn interrupt(&mut self) {
        self.process.interrupt();
        while self.process.phase() == Phase::InTurn {
            match self.process.next().await {
                Output::Session(_) => self.report_session(),
                Output::Permission(permission) => self.process.answer(&permission.id, false),
                _ => {}
            }
        }
    }

    fn report_session(&mut self) {
        if let (Some(_), Some(id)) = (&self.job.request.conversation, &self.process.session)
            && self.job.resume.as_ref() != Some(id)
        {
            self.sink.session(id.clone());
            self.job.resume = Some(id.clone());
        }
    }

    async fn permit(&mut self, permission: Permission) {
        let Permission { id, tool, input, edits } = permission;
        let spec = &self.process.spec;
        match spec.approvals {
            Approvals::Allow => self.process.answer(&id, true),
            _ if all_inside(self.files, &spec.cwd, &edits) => self.process.answer(&id, true),
            Approvals::Edits => {
                self.process.answer(&id, false);
                let why = "with `approvals: edits`, only edits of ordinary files inside the working folder are allowed";
                self.sink.emit(Body::notice(format!("{tool} was denied: {why}"))).await;
            }
            Approvals::Ask => {
                self.approvals_raised += 1;
                let approval = self.approvals_raised.to_string();
                self.open_approvals.insert(approval.clone(), id);
                self.sink.emit(Body::Approval { id: approval, tool, input }).await;
            }
        }
    }

    fn decide(&mut self, decision: Decision) {
        if let Some(permission) = self.open_approvals.remove(&decision.approval) {
            self.process.answer(&permission, decision.allow);
        }
    }
}
