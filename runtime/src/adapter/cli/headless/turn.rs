//! One run on a process: its events go to the sink, and its permission requests get their answers.

use std::time::Duration;

use tokio::time::timeout;

use super::edits::needs_no_approval;
use super::process::{AgentProcess, Phase};
use crate::adapter::cli::approver::{Approver, Call, Ruling};
use crate::adapter::cli::profile::before_prompt;
use crate::adapter::{Decision, Job, Sink};
use crate::agent::{Output, Permission};
use crate::domain::{Body, Failure, Outcome};
use crate::host::Files;

/// The CLIs confirm within 60 ms. With the time that ending one takes, this stays under `STOP_GRACE`.
const INTERRUPT_WAIT: Duration = Duration::from_secs(2);

pub struct HeadlessTurn<'a> {
    process: &'a mut AgentProcess,
    job: &'a mut Job,
    sink: &'a mut Sink,
    files: &'a dyn Files,
    /// It keeps the agent's own id of each open request.
    approver: Approver<String>,
}

impl<'a> HeadlessTurn<'a> {
    pub fn new(
        process: &'a mut AgentProcess,
        job: &'a mut Job,
        sink: &'a mut Sink,
        files: &'a dyn Files,
    ) -> Self {
        let approver =
            Approver::new(process.spec.approvals, process.spec.allow.clone()).for_run(&job.request);
        Self { approver, process, job, sink, files }
    }

    /// Afterwards the process's phase tells whether it can take another.
    pub async fn play(mut self) -> Outcome {
        let outcome = self.until_stopped().await;
        let counted = outcome.as_ref().ok().and_then(|completion| completion.usage);
        self.sink.count(counted.or(self.process.take_usage()));
        outcome
    }

    async fn until_stopped(&mut self) -> Outcome {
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
                Some(decision) = self.job.decisions.recv() => self.decide(decision).await,
                output = self.process.next() => match output {
                    Output::Event(body) => {
                        self.process.has_history |= !matches!(body, Body::Notice { .. });
                        self.sink.emit(body).await;
                    }
                    Output::Session(_) => self.report_session(),
                    Output::Quota(windows) => self.sink.quota(windows),
                    Output::Permission(permission) => self.permit(permission).await,
                    Output::End(outcome) => {
                        self.process.has_history |= outcome.is_ok();
                        return outcome;
                    }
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
        let spec = &self.process.spec;
        let is_harmless = needs_no_approval(self.files, &spec.cwd, &permission);
        let Permission { id, tool, input, commands, .. } = permission;
        let call = Call { tool: &tool, is_harmless, commands: &commands };
        match self.approver.rule(&call, self.sink).await {
            Ruling::Allow => self.process.answer(&id, true),
            Ruling::Deny => self.process.answer(&id, false),
            Ruling::Ask => self.approver.ask(id, &call, input, self.sink).await,
        }
    }

    async fn decide(&mut self, decision: Decision) {
        if let Some(permission) = self.approver.close(&decision, self.sink).await {
            self.process.answer(&permission, decision.allow);
        }
    }
}
