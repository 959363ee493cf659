//! One process that speaks its agent's protocol.

use std::collections::VecDeque;

use async_trait::async_trait;
use futures_util::FutureExt;
use jiff::Timestamp;

use crate::adapter::cli::parked::Parkable;
use crate::adapter::cli::stream::{OutputStream, check_tools_off};
use crate::agent::{Output, Protocol, Spec};
use crate::domain::{Completion, ErrorKind, Failure, Finish, Request, TokenUsage};

/// Bounds the catching up with a process that never stops talking.
const STALE_READS_MAX: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Idle,
    InTurn,
    /// It can take no more turns.
    Spent,
}

/// Dropping it ends the process without waiting.
pub struct AgentProcess {
    /// What was asked of it, without the folders, secret and session that any two differ in.
    pub spec: Spec,
    /// The agent's own id of its conversation.
    pub session: Option<String>,
    /// A turn has completed on it, or has shown some work.
    pub has_history: bool,
    /// When its conversation's folder was last marked as used.
    pub folder_marked: Option<Timestamp>,
    phase: Phase,
    stream: OutputStream<dyn Protocol>,
    unread: VecDeque<Output>,
}

impl AgentProcess {
    pub fn open(spec: Spec, session: Option<String>, stream: OutputStream<dyn Protocol>) -> Self {
        let mut process = Self {
            spec,
            session,
            has_history: false,
            folder_marked: None,
            phase: Phase::Starting,
            stream,
            unread: VecDeque::new(),
        };
        process.tell(|protocol, out| protocol.open(out));
        process
    }

    /// Gives a process that was started ahead its call.
    pub fn assign(&mut self, spec: &Spec) {
        if self.spec.ahead {
            self.tell(|protocol, out| protocol.assign(spec, out));
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// It can take a turn, now or once it has started.
    fn is_free(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Idle)
            && !self.stream.is_broken()
            && self.stream.child.is_intact()
    }

    /// Whether its history is the one that the edge means by `resume`. The edge forgets a session whose
    /// only turn was refused, and sends that turn again, which this process must not hear twice.
    pub fn continues(&self, resume: Option<&str>) -> bool {
        // Where an agent gives no id, its process is all there is of the conversation.
        self.session.as_deref() == resume && (resume.is_some() || self.has_history)
    }

    /// Starts a turn. Whatever the process has said so far is no part of it.
    pub fn send(&mut self, request: &Request) -> Result<(), Failure> {
        self.catch_up()?;
        self.tell(|protocol, out| protocol.send(&request.history, &request.prompt, out))?;
        self.phase = Phase::InTurn;
        Ok(())
    }

    /// See [`Protocol::take_usage`].
    pub fn take_usage(&mut self) -> Option<TokenUsage> {
        self.stream.emitter.take_usage()
    }

    pub fn interrupt(&mut self) {
        self.tell(|protocol, out| protocol.interrupt(out));
    }

    pub fn answer(&mut self, permission: &str, allow: bool) {
        self.tell(|protocol, out| protocol.answer(permission, allow, out));
    }

    fn tell<T>(&mut self, say: impl FnOnce(&mut dyn Protocol, &mut Vec<Output>) -> T) -> T {
        let mut outputs = Vec::new();
        let said = say(self.stream.emitter.as_mut(), &mut outputs);
        self.take_in(outputs);
        said
    }

    /// Queues the lines at once, so that they keep the order in which the protocol made them.
    fn take_in(&mut self, outputs: Vec<Output>) {
        let mut lines = String::new();
        for output in outputs {
            match output {
                Output::Write(line) => lines.extend([&line, "\n"]),
                output => self.unread.push_back(output),
            }
        }
        self.stream.child.send(lines.as_bytes());
    }

    /// The next output, which has been checked and has moved the phase on. Safe to cancel.
    pub async fn next(&mut self) -> Output {
        let mut output = loop {
            match self.unread.pop_front() {
                Some(output) => break output,
                None => match self.stream.next(self.stream.emitter.stall_timeout()).await {
                    Some(outputs) => self.take_in(outputs),
                    None => self.tell(|protocol, out| protocol.stalled(out)),
                },
            }
        };
        if !self.spec.builtin_tools
            && let Err(failure) = check_tools_off(&output)
        {
            (output, self.phase) = (Output::End(Err(failure)), Phase::Spent);
        }
        match (&output, self.phase) {
            (Output::Session(id), _) => self.session = Some(id.clone()),
            (Output::Ready, Phase::Starting) => self.phase = Phase::Idle,
            // It waits for a function's result, which the caller brings as a new run.
            (Output::End(Ok(Completion { finish: Finish::ToolCalls, .. })), _) => self.phase = Phase::Spent,
            (Output::End(_), Phase::Starting) => self.phase = Phase::Spent,
            (Output::End(_), _) if self.stream.is_broken() => self.phase = Phase::Spent,
            (Output::End(_), Phase::InTurn) => self.phase = Phase::Idle,
            _ => {}
        }
        output
    }

    /// Reads one output that belongs to no run, and drops it. An error says why the process is spent.
    async fn skip(&mut self) -> Result<(), Failure> {
        match self.next().await {
            Output::Permission(permission) => self.answer(&permission.id, false),
            Output::End(outcome) if self.phase == Phase::Spent => {
                return Err(outcome.err().unwrap_or_else(ended_outside_a_turn));
            }
            _ => {}
        }
        Ok(())
    }

    /// Waits until it can take its first turn. Safe to cancel.
    pub async fn ready(&mut self) -> Result<(), Failure> {
        while self.phase == Phase::Starting {
            self.skip().await?;
        }
        Ok(())
    }

    /// Keeps a process with no run drained, until it is spent. Safe to cancel.
    pub async fn skip_until_spent(&mut self) -> Failure {
        loop {
            if let Err(failure) = self.skip().await {
                return failure;
            }
        }
    }

    /// Drops what can be read without waiting.
    fn catch_up(&mut self) -> Result<(), Failure> {
        let mut reads = 0;
        while reads < STALE_READS_MAX || !self.unread.is_empty() {
            reads += usize::from(self.unread.is_empty());
            match self.skip().now_or_never() {
                Some(skipped) => skipped?,
                None => break,
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Parkable for AgentProcess {
    async fn drain(&mut self) {
        self.skip_until_spent().await;
    }

    fn is_usable(&mut self) -> bool {
        self.is_free() && self.catch_up().is_ok() && self.is_free()
    }

    /// Only one that is between turns may leave by itself: with its input closed, any other might go
    /// on with its turn.
    async fn retire(mut self) {
        match self.phase {
            Phase::Idle => self.stream.child.close().await,
            _ => self.stream.child.end().await,
        }
    }
}

fn ended_outside_a_turn() -> Failure {
    Failure::new(ErrorKind::Agent, "the CLI ended a turn before it was given the prompt")
}
