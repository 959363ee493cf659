//! Follows one run to its ending, for the console and for `iop run` alike.

use std::collections::VecDeque;
use std::future::pending;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::{FuturesUnordered, LocalBoxStream};
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::signal::unix::Signal;
use tokio::time::{Instant, MissedTickBehavior};

use super::text::line;
use super::{Answers, View, times};
use crate::domain::{Body, Event, Failure, Run, RunId, TaskPhase};

pub const TICK: Duration = Duration::from_millis(100);
/// How often a run that has done nothing yet is asked what it waits for.
const QUEUE_POLL: Duration = Duration::from_secs(1);

/// The edge, by its handle or through its API. An error is a message for the user.
#[async_trait(?Send)]
pub trait Control {
    async fn run(&self, id: &RunId) -> Result<Run, String>;
    async fn cancel(&self, id: &RunId) -> Result<(), String>;
    async fn approve(&self, id: &RunId, approval: &str, allow: bool) -> Result<(), String>;
}

pub enum Update {
    Event(Event),
    /// The run has gone to this node.
    Node(Option<String>),
    /// A line about the run, safe already.
    Note(String),
    /// Whether the edge can be reached.
    Reachable(bool),
}

pub enum Watched {
    Complete,
    Failed(Failure),
    /// Ctrl-C, before the run had ended. `cancelled` says that the edge has the cancel.
    Left {
        cancelled: bool,
    },
    /// Past [`Watch::patience`].
    Overdue,
    /// The events cannot be had.
    Lost(String),
    /// Whoever read the events has left.
    Unread,
}

pub struct Watch<'a> {
    pub control: &'a dyn Control,
    pub view: &'a mut View,
    pub answers: Option<&'a mut dyn Answers>,
    pub interrupts: Option<&'a mut Signal>,
    /// The first Ctrl-C cancels the run, and only the second leaves it.
    pub cancels: bool,
    /// How long to wait in the queue, and again from the run's start.
    pub patience: Option<Duration>,
}

enum Reply {
    Polled(Option<Box<Run>>),
    Cancelled(Result<(), String>),
    Approved(Result<(), String>),
}

#[derive(Default)]
struct Progress {
    started: bool,
    /// Until then the run may go back to the queue.
    has_worked: bool,
    queued_for: Option<String>,
    tool: Option<String>,
    phase: Option<TaskPhase>,
    unreachable: bool,
    cancelling: bool,
    cancelled: bool,
    /// Open approvals: id, tool and input.
    approvals: VecDeque<(String, String, Value)>,
    /// The first of them is on the screen.
    asking: bool,
}

impl Progress {
    fn apply(&mut self, body: &Body) {
        self.has_worked |= body.shows_work();
        self.queued_for.take_if(|_| matches!(body, Body::Start | Body::Phase { .. }));
        match body {
            Body::Start => self.started = true,
            Body::Phase { phase } => (self.phase, self.tool) = (Some(*phase), None),
            Body::ToolCall { name, .. } => self.tool = Some(name.clone()),
            Body::ToolResult { .. } | Body::Delta { .. } => self.tool = None,
            Body::Approval { id, tool, input } => {
                self.approvals.push_back((id.clone(), tool.clone(), input.clone()))
            }
            Body::ApprovalResult { id, .. } => {
                self.asking &= self.approvals.front().is_some_and(|first| first.0 != *id);
                self.approvals.retain(|open| open.0 != *id);
            }
            _ => {}
        }
    }

    fn waits_for(&self, target: &str, node: Option<&str>) -> String {
        let worker = match self.phase {
            None | Some(TaskPhase::Agent) => target,
            Some(TaskPhase::Fetch) => "the repository to arrive",
            Some(TaskPhase::Checkout) => "a checkout",
            Some(TaskPhase::Setup) => "the setup",
            Some(TaskPhase::Check) => "the check",
        };
        match (&self.queued_for, &self.tool, node) {
            _ if self.unreachable => "the edge to come back".to_owned(),
            _ if self.cancelling => "the run to stop; Ctrl-C again leaves it".to_owned(),
            _ if !self.approvals.is_empty() => "an approval".to_owned(),
            (Some(what), _, _) if !self.has_worked => times::localised(what),
            (_, Some(tool), _) => format!("the tool {tool}"),
            (_, _, Some(node)) => format!("{worker} on {node}"),
            (_, _, None) => worker.to_owned(),
        }
    }
}

impl Watch<'_> {
    pub async fn follow(
        mut self,
        run: &Run,
        updates: LocalBoxStream<'_, Result<Vec<Update>, String>>,
    ) -> Watched {
        self.view.node = run.node.clone();
        let watched = self.until_ending(run, updates).await;
        self.view.clear();
        watched
    }

    async fn until_ending(
        &mut self,
        run: &Run,
        mut updates: LocalBoxStream<'_, Result<Vec<Update>, String>>,
    ) -> Watched {
        let (control, id, printer) = (self.control, &run.id, self.view.printer().clone());
        let mut progress = Progress { queued_for: run.waiting_for.clone(), ..Progress::default() };
        let mut calls = FuturesUnordered::<LocalBoxFuture<'_, Reply>>::new();
        let poll = || async {
            tokio::time::sleep(QUEUE_POLL).await;
            Reply::Polled(control.run(id).await.ok().map(Box::new))
        };
        calls.push(poll().boxed_local());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut since = Instant::now();
        loop {
            self.view.wait_for(&progress.waits_for(&run.target, self.view.node.as_deref()));
            let next = async {
                // A slow reader sets the pace.
                if printer.is_behind() {
                    printer.flush().await.ok();
                }
                updates.next().await
            };
            let answers = self.answers.as_mut().filter(|_| progress.asking);
            tokio::select! {
                batch = next => {
                    let was_started = progress.started;
                    let ending = match batch {
                        Some(Ok(batch)) => self.apply(batch, &mut progress),
                        Some(Err(why)) => Some(Watched::Lost(why)),
                        None => Some(Watched::Lost("its events stopped before its ending".to_owned())),
                    };
                    if let Some(ending) = ending {
                        return ending;
                    }
                    if progress.started != was_started {
                        since = Instant::now();
                    }
                }
                (allow, echoed) = or_never(answers.map(async |it| (it.answer().await, it.echoes()))) => {
                    self.view.answered(allow, echoed);
                    progress.asking = false;
                    if let Some((approval, ..)) = progress.approvals.pop_front() {
                        let approve = async move { Reply::Approved(control.approve(id, &approval, allow).await) };
                        calls.push(approve.boxed_local());
                    }
                }
                _ = or_never(self.interrupts.as_mut().map(|signal| signal.recv())) => {
                    self.view.interrupted();
                    if !self.cancels || progress.cancelling {
                        return Watched::Left { cancelled: progress.cancelled };
                    }
                    (progress.cancelling, progress.asking) = (true, false);
                    calls.push(control.cancel(id).map(Reply::Cancelled).boxed_local());
                }
                Some(reply) = calls.next() => match reply {
                    Reply::Polled(now) => {
                        if let Some(now) = now {
                            (progress.queued_for, self.view.node) = (now.waiting_for, now.node);
                        }
                        if !progress.has_worked {
                            calls.push(poll().boxed_local());
                        }
                    }
                    Reply::Cancelled(Ok(())) => progress.cancelled = true,
                    Reply::Approved(Ok(())) => {}
                    Reply::Cancelled(Err(why)) | Reply::Approved(Err(why)) => {
                        self.view.note(&line(&why));
                        progress.asking = false;
                    }
                },
                _ = ticks.tick() => {
                    if self.patience.is_some_and(|patience| since.elapsed() > patience) {
                        return Watched::Overdue;
                    }
                    if self.view.is_unread() {
                        return Watched::Unread;
                    }
                    // Asked here, so that an approval whose result follows at once in a replay is not.
                    self.ask(&mut progress);
                    self.view.tick();
                }
            }
        }
    }

    fn apply(&mut self, batch: Vec<Update>, progress: &mut Progress) -> Option<Watched> {
        for update in batch {
            match update {
                Update::Node(node) => self.view.node = node,
                Update::Note(note) => self.view.note(&note),
                Update::Reachable(reachable) => progress.unreachable = !reachable,
                Update::Event(event) => {
                    progress.apply(&event.body);
                    self.view.event(&event);
                    match event.body {
                        Body::Complete { .. } => return Some(Watched::Complete),
                        Body::Error(failure) => return Some(Watched::Failed(failure)),
                        Body::Approval { id, tool, input } if self.answers.is_none() => {
                            self.view.approval(&id, &tool, &input);
                            let command =
                                shlex::try_join(["iop", "approve", &event.run.0, &id]).unwrap_or_default();
                            self.view.note(&line(&format!("answer with `{command}`, or add `--deny`")));
                        }
                        _ => {}
                    }
                }
            }
        }
        None
    }

    fn ask(&mut self, progress: &mut Progress) {
        let (Some(answers), Some((id, tool, input))) = (&mut self.answers, progress.approvals.front()) else {
            return;
        };
        if !progress.asking && !progress.cancelling {
            answers.prepare();
            self.view.approval(id, tool, input);
            progress.asking = true;
        }
        if progress.asking && !self.view.is_asking() {
            self.view.ask("Allow?");
        }
    }
}

async fn or_never<T>(future: Option<impl Future<Output = T>>) -> T {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
