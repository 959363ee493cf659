//! The loop that feeds the node's core, and performs its effects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};

use super::adapter_set::{AdapterSet, NodeResources, OnError, scratch_dir};
use super::calls::EdgeCalls;
use super::core::{Core, Effect, Input};
use super::dialer::Dialer;
use super::error::NodeError;
use super::mailbox::{Mailbox, Message};
use super::store_writer::{Command, StoreWriter};
use super::tasks::{Checkouts, TaskRun, Tasks, Undelivered};
use crate::adapter::{ConversationTable, Decision, ProcessSet, Report, Sink};
use crate::config::{NodeConfig, NodeSetup};
use crate::domain::usage::{Reading, Source};
use crate::domain::{AttemptId, Body, Request};
use crate::host::Host;
use crate::store::node::NodeStore;
use crate::timers::sleep_until;
use crate::wire::{Dispatch, FromEdge, FromNode};

/// Messages handled before effects are performed, so that a noisy CLI starves nothing.
const BATCH_MAX: usize = 1024;
/// How long a node that is shutting down waits for the edge to store the last endings.
const LAST_DELIVERY_WAIT: Duration = Duration::from_secs(2);

/// What a node tells whoever watches it.
pub enum Activity<'a> {
    /// Its adapters have started, and the edge has been told.
    Online {
        alias: &'a str,
    },
    Received(&'a Request),
    /// A run's `start`, `complete` or `error`.
    Event(&'a Body),
}

type Watcher = Box<dyn Fn(Activity<'_>) + Send + Sync>;

struct Driver {
    resources: NodeResources,
    core: Core,
    tasks: Tasks,
    mailbox: Mailbox,
    watcher: Watcher,
    store_writer: mpsc::UnboundedSender<Command>,
    link: Option<mpsc::UnboundedSender<FromNode>>,
    /// The current link's alias and setup, until the edge has been told that the node is ready.
    welcome: Option<(String, NodeSetup)>,
    adapters: Option<Arc<AdapterSet>>,
    /// The task that starts the adapters of a new setup.
    starting: Option<AbortOnDropHandle<()>>,
    /// The adapters of earlier setups, which stop once their runs have ended.
    closing: JoinSet<()>,
    running: BTreeMap<AttemptId, Controls>,
    /// Fires when the node begins to shut down.
    leaving: CancellationToken,
    failure: Option<NodeError>,
}

/// The driver's ends of the channels to one running attempt.
struct Controls {
    stop: CancellationToken,
    decisions: mpsc::UnboundedSender<Decision>,
    room: Arc<Semaphore>,
}

/// Serves until `shutdown`, a refused token or a failed first start. No CLI is left when it returns.
pub async fn run(
    host: Host,
    config: NodeConfig,
    watcher: impl Fn(Activity<'_>) + Send + Sync + 'static,
    shutdown: CancellationToken,
) -> Result<(), NodeError> {
    let (store, held) = NodeStore::open(&host, &config.data_dir)?;
    // What a node that was killed left behind. Usually there is nothing.
    host.files.remove_folder(&scratch_dir(&config.data_dir)).ok();

    let (mailbox, mut messages) = Mailbox::new();
    let dialer = Dialer::new(host.clone(), &config, store.id.clone(), mailbox.clone());
    let dialing = AbortOnDropHandle::new(tokio::spawn({
        let mailbox = mailbox.clone();
        async move { mailbox.send(Message::DialFailed(dialer.run().await)) }
    }));
    let (store_writer, commands) = mpsc::unbounded_channel();
    let writing = tokio::spawn(StoreWriter::new(store, host.clock.clone(), mailbox.clone()).run(commands));

    let leaving = CancellationToken::new();
    let tasks = Tasks {
        host: host.clone(),
        checkouts: Checkouts::new(host.clone(), &config.data_dir),
        calls: EdgeCalls::default(),
        leaving: leaving.clone(),
    };
    let mut driver = Driver {
        core: Core::new(host.clock.now().mono, held, &recover_checkouts(&tasks, &mailbox)),
        tasks,
        resources: NodeResources {
            host,
            data_dir: config.data_dir,
            conversations: ConversationTable::default(),
            processes: ProcessSet::default(),
        },
        mailbox,
        watcher: Box::new(watcher),
        store_writer,
        link: None,
        welcome: None,
        adapters: None,
        starting: None,
        closing: JoinSet::new(),
        running: BTreeMap::new(),
        leaving,
        failure: None,
    };
    while driver.failure.is_none() && !shutdown.is_cancelled() {
        shutdown.run_until_cancelled(driver.next_batch(&mut messages)).await;
    }
    let failure = driver.shut_down(&mut messages).await;
    drop(dialing);
    writing.await.ok();
    failure.map_or(Ok(()), Err)
}

/// Begins to deliver the work that checkouts held when the node last stopped, and gives their attempts.
fn recover_checkouts(tasks: &Tasks, mailbox: &Mailbox) -> BTreeSet<AttemptId> {
    let mut attempts = BTreeSet::new();
    for (attempt, recovery) in tasks.recover() {
        attempts.insert(attempt.clone());
        let mailbox = mailbox.clone();
        tokio::spawn(async move {
            mailbox.send(Message::Core(match recovery.await {
                Ok(()) => Input::Recovered(attempt),
                Err(Undelivered) => Input::Suspended(attempt),
            }));
        });
    }
    attempts
}

impl Driver {
    /// Waits for messages or a timer, and acts on them. Safe to cancel.
    async fn next_batch(&mut self, messages: &mut mpsc::UnboundedReceiver<Message>) {
        let mut batch = Vec::new();
        tokio::select! {
            biased;
            _ = messages.recv_many(&mut batch, BATCH_MAX) => {}
            () = sleep_until(self.core.wake_at()) => {}
        }
        let now = self.resources.host.clock.now().mono;
        batch.into_iter().for_each(|message| self.handle(now, message));
        self.perform(now);
    }

    async fn shut_down(mut self, messages: &mut mpsc::UnboundedReceiver<Message>) -> Option<NodeError> {
        self.leaving.cancel();
        self.starting = None;
        let now = self.resources.host.clock.now().mono;
        self.core.step(now, Input::Shutdown);
        self.perform(now);
        while self.core.has_running() {
            self.next_batch(messages).await;
        }
        let last_delivery = async {
            while self.core.is_delivering() {
                self.next_batch(messages).await;
            }
        };
        timeout(LAST_DELIVERY_WAIT, last_delivery).await.ok();
        self.core.save();
        self.perform(self.resources.host.clock.now().mono);
        if let Some(adapters) = self.adapters {
            adapters.close().await;
        }
        self.closing.join_all().await;
        self.resources.processes.end_all().await;
        // Lets the link write the reason for a failed start.
        tokio::task::yield_now().await;
        self.failure
    }

    fn handle(&mut self, now: Instant, message: Message) {
        match message {
            Message::Connected(link) => self.link = Some(link),
            Message::Disconnected => {
                // What the core has for the old link must not go out on the next.
                self.core.step(now, Input::Disconnected);
                self.perform(now);
                (self.link, self.welcome) = (None, None);
            }
            Message::Frame(FromEdge::Welcome { alias, setup, epoch: _ }) => {
                self.write(Command::KeepRuns(setup.keep_runs));
                self.welcome = Some((alias, setup));
                self.link.iter().for_each(|link| self.tasks.calls.use_link(link));
                self.get_ready(now);
            }
            Message::Frame(FromEdge::CallResult { id, result }) => self.tasks.calls.answer(id, result),
            Message::Frame(FromEdge::Probe { target }) => self.probe(target),
            Message::Frame(FromEdge::CompareFolders { id, first, second }) => {
                let same = self
                    .adapters
                    .as_ref()
                    .is_some_and(|adapters| adapters.is_same_folder(first.as_deref(), second.as_deref()));
                self.send(FromNode::FoldersCompared { id, same });
            }
            Message::Frame(frame) => self.core.step(now, Input::Frame(frame)),
            Message::Started(adapters) => {
                self.retry_broken_profiles(adapters.clone());
                (self.starting, self.adapters) = (None, Some(adapters));
                self.get_ready(now);
            }
            Message::StartFailed(error) => {
                self.send(FromNode::StartFailed(error.to_string()));
                self.failure = Some(error);
            }
            // A link lists its targets once, so the node closes it and registers again.
            Message::Recovered => {
                debug!(path = "broken profile recovered");
                self.link = None;
            }
            Message::DialFailed(error) => self.failure = Some(error),
            Message::Core(input) => {
                if let Input::Event { attempt, body, .. } = &input
                    && body.is_ending()
                {
                    self.running.remove(attempt);
                }
                self.core.step(now, input);
            }
            Message::Usage { target, reading } => self.send(FromNode::Usage { target, reading }),
        }
    }

    /// Tells the edge that the node is ready, after starting adapters if its setup is new.
    fn get_ready(&mut self, now: Instant) {
        let Some((alias, setup)) = &self.welcome else { return };
        if self.starting.is_some() || self.leaving.is_cancelled() {
            return;
        }
        match &self.adapters {
            Some(adapters) if adapters.setup == *setup => {
                let ready = Input::Ready {
                    targets: adapters.targets(),
                    workspace: adapters.workspace(),
                    approval_timeout: setup.approval_timeout,
                    task_approval_timeout: setup.task_approval_timeout,
                };
                self.core.step(now, ready);
                info!("registered with the edge as {alias}");
                (self.watcher)(Activity::Online { alias });
                self.welcome = None;
            }
            _ => self.start_adapters(setup.clone()),
        }
    }

    fn start_adapters(&mut self, setup: NodeSetup) {
        let (old, mailbox) = (self.adapters.clone(), self.mailbox.clone());
        let on_error = if old.is_none() { OnError::Fail } else { OnError::MarkTargets };
        let start = AdapterSet::start(self.resources.clone(), setup, on_error);
        let (closed, is_closed) = oneshot::channel::<()>();
        let is_idle = old.as_ref().is_none_or(|old| old.tasks.is_empty());
        self.closing.spawn(async move {
            if let Some(old) = old {
                warn!("the edge has a new configuration for this node; starting its adapters again");
                old.close().await;
            }
            drop(closed);
        });
        self.starting = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            // Runs in progress keep the old adapters, and the edge should not wait for those.
            if is_idle {
                is_closed.await.ok();
            }
            mailbox.send(match start.await {
                Ok(adapters) => Message::Started(Arc::new(adapters)),
                Err(error) => Message::StartFailed(error),
            });
        })));
    }

    fn retry_broken_profiles(&self, adapters: Arc<AdapterSet>) {
        let mailbox = self.mailbox.clone();
        let retrying = async move { adapters.keep_retrying(|| mailbox.send(Message::Recovered)).await };
        tokio::spawn(self.leaving.clone().run_until_cancelled_owned(retrying));
    }

    fn perform(&mut self, now: Instant) {
        for effect in self.core.effects(now) {
            match effect {
                Effect::Send(frame) => self.send(frame),
                Effect::Claim(attempt) => self.write(Command::Claim(attempt)),
                Effect::Write(write) => self.write(Command::Write(write)),
                Effect::Spawn(dispatch) => self.spawn(dispatch),
                Effect::Stop(id) => {
                    if let Some(run) = self.running.get(&id) {
                        run.stop.cancel();
                    }
                }
                Effect::Decide(id, decision) => {
                    if let Some(run) = self.running.get(&id) {
                        run.decisions.send(decision).ok();
                    }
                }
                Effect::GiveRoom(id, bytes) => {
                    if let Some(run) = self.running.get(&id) {
                        run.room.add_permits(bytes);
                    }
                }
                Effect::Announce(body) => (self.watcher)(Activity::Event(&body)),
            }
        }
    }

    fn send(&self, frame: FromNode) {
        if let Some(link) = &self.link {
            link.send(frame).ok();
        }
    }

    fn write(&self, command: Command) {
        self.store_writer.send(command).ok();
    }

    fn spawn(&mut self, dispatch: Dispatch) {
        let adapters =
            self.adapters.clone().expect("the core takes attempts only once adapters have started");
        (self.watcher)(Activity::Received(&dispatch.request));
        let (id, target, mailbox) =
            (dispatch.attempt.clone(), dispatch.request.target.clone(), self.mailbox.clone());
        let stop = CancellationToken::new();
        let mut sink = Sink::new(stop.clone(), move |report| {
            mailbox.send(match report {
                Report::Event { body, cost } => {
                    Message::Core(Input::Event { attempt: id.clone(), body, cost })
                }
                Report::Session(session) => {
                    Message::Core(Input::Session { attempt: id.clone(), id: session })
                }
                Report::Quota(windows) => Message::Usage {
                    target: target.clone(),
                    reading: Ok(Reading { source: Source::Run, windows, raw: None }),
                },
            });
        });
        let (decisions, receiver) = mpsc::unbounded_channel();
        self.running
            .insert(dispatch.attempt.clone(), Controls { stop: stop.clone(), decisions, room: sink.room() });
        let (tasks, mailbox) = (self.tasks.clone(), self.mailbox.clone());
        adapters.tasks.clone().spawn(async move {
            let (attempt, request) = (&dispatch.attempt.clone(), &dispatch.request.clone());
            let outcome = match &request.work {
                None => Ok(adapters.run(dispatch, stop, receiver, &mut sink).await),
                Some(work) => {
                    let on_finished = &|| mailbox.send(Message::Core(Input::Finished(attempt.clone())));
                    let (tasks, adapters, stop) = (&tasks, &adapters, &stop);
                    let run = TaskRun { tasks, adapters, attempt, request, work, stop, on_finished };
                    Box::pin(run.play(receiver, &mut sink)).await
                }
            };
            match outcome {
                Ok(outcome) => sink.end(request, outcome).await,
                Err(Undelivered) => mailbox.send(Message::Core(Input::Suspended(attempt.clone()))),
            }
        });
    }

    fn probe(&self, target: String) {
        let (Some(adapters), Some(link)) = (self.adapters.clone(), &self.link) else { return };
        // Only the link that asked is answered. On a later one, the reading would pass for a fresh one.
        let (link, leaving) = (link.downgrade(), self.leaving.clone());
        adapters.tasks.clone().spawn(async move {
            if let Some(reading) = leaving.run_until_cancelled(adapters.probe(&target)).await
                && let Some(link) = link.upgrade()
            {
                link.send(FromNode::Usage { target, reading }).ok();
            }
        });
    }
}
