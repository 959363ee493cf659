//! The loop that feeds the node's core, and performs its effects.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::core::{Core, Effect, Input};
use super::scribe::{self, Entry};
use super::work::{Workshop, scratch_dir};
use super::{Activity, NodeError, dialer};
use crate::adapter::{ConversationTable, Decision, Report, Sink};
use crate::config::{NodeConfig, NodeSetup};
use crate::domain::AttemptId;
use crate::domain::usage::{Reading, Source};
use crate::host::Host;
use crate::store::node::NodeStore;
use crate::timers::sleep_until;
use crate::wire::{Dispatch, FromEdge, FromNode};

/// Messages handled before effects are performed, so that a noisy CLI starves nothing.
const BATCH_MAX: usize = 1024;
/// How long a node that is shutting down waits for the edge to store the last endings.
const FAREWELL: Duration = Duration::from_secs(2);

pub enum Message {
    Connected(mpsc::UnboundedSender<FromNode>),
    Frame(FromEdge),
    Disconnected,
    Started(Result<Arc<Workshop>, NodeError>),
    Failed(NodeError),
    Core(Input),
    Usage { target: String, reading: Result<Reading, String> },
}

/// Each sender is bounded by itself: a run by its sink's room, the edge by `max_runs`.
#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Message>);

impl Mailbox {
    pub fn send(&self, message: Message) {
        self.0.send(message).ok();
    }
}

type Watcher = Box<dyn Fn(Activity<'_>) + Send + Sync>;

struct Driver {
    host: Host,
    data_dir: PathBuf,
    core: Core,
    mailbox: Mailbox,
    watcher: Watcher,
    scribe: mpsc::UnboundedSender<Entry>,
    link: Option<mpsc::UnboundedSender<FromNode>>,
    /// The current link's alias and setup, until the edge has been told that the node is ready.
    welcome: Option<(String, NodeSetup)>,
    conversations: ConversationTable,
    workshop: Option<Arc<Workshop>>,
    starting: Option<AbortOnDropHandle<()>>,
    /// Workshops of earlier setups, whose runs go on.
    closing: JoinSet<()>,
    running: BTreeMap<AttemptId, Controls>,
    /// Fires when the node begins to shut down.
    leaving: CancellationToken,
    failure: Option<NodeError>,
}

struct Controls {
    stop: CancellationToken,
    decisions: mpsc::UnboundedSender<Decision>,
    room: Arc<Semaphore>,
}

pub async fn run(
    host: Host,
    config: NodeConfig,
    watcher: Watcher,
    shutdown: CancellationToken,
) -> Result<(), NodeError> {
    let (store, held) = NodeStore::open(&host, &config.data_dir)?;
    // What a node that was killed left behind. Usually there is nothing.
    host.files.remove_folder(&scratch_dir(&config.data_dir)).ok();

    let (sender, mut messages) = mpsc::unbounded_channel();
    let mailbox = Mailbox(sender);
    let dialing = dialer::dial(host.clone(), config.edge, store.id.clone(), mailbox.clone());
    let failures = mailbox.clone();
    let dialer =
        AbortOnDropHandle::new(tokio::spawn(async move { failures.send(Message::Failed(dialing.await)) }));
    let (entries, receiver) = mpsc::unbounded_channel();
    let scribe = tokio::spawn(scribe::commit_all(store, receiver, mailbox.clone()));

    let mut driver = Driver {
        core: Core::new(host.clock.now().mono, held),
        host,
        data_dir: config.data_dir,
        mailbox,
        watcher,
        scribe: entries,
        link: None,
        welcome: None,
        conversations: ConversationTable::default(),
        workshop: None,
        starting: None,
        closing: JoinSet::new(),
        running: BTreeMap::new(),
        leaving: CancellationToken::new(),
        failure: None,
    };
    while driver.failure.is_none() && shutdown.run_until_cancelled(driver.turn(&mut messages)).await.is_some()
    {
    }
    let failure = driver.leave(&mut messages).await;
    drop(dialer);
    scribe.await.ok();
    failure.map_or(Ok(()), Err)
}

impl Driver {
    /// Waits for messages or a timer, and acts on them. Safe to cancel.
    async fn turn(&mut self, messages: &mut mpsc::UnboundedReceiver<Message>) {
        let mut batch = Vec::new();
        tokio::select! {
            biased;
            _ = messages.recv_many(&mut batch, BATCH_MAX) => {}
            () = sleep_until(self.core.wake_at()) => {}
        }
        let now = self.host.clock.now().mono;
        batch.into_iter().for_each(|message| self.handle(now, message));
        self.perform(now);
    }

    async fn leave(mut self, messages: &mut mpsc::UnboundedReceiver<Message>) -> Option<NodeError> {
        self.leaving.cancel();
        self.starting = None;
        let now = self.host.clock.now().mono;
        self.core.step(now, Input::Shutdown);
        self.perform(now);
        while self.core.has_running() {
            self.turn(messages).await;
        }
        let farewell = async {
            while self.core.is_delivering() {
                self.turn(messages).await;
            }
        };
        timeout(FAREWELL, farewell).await.ok();
        self.core.save();
        self.perform(self.host.clock.now().mono);
        if let Some(workshop) = self.workshop {
            workshop.close().await;
        }
        self.closing.join_all().await;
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
            Message::Frame(FromEdge::Welcome { alias, setup }) => {
                self.welcome = Some((alias, setup));
                self.get_ready(now);
            }
            Message::Frame(FromEdge::Probe { target }) => self.probe(target),
            Message::Frame(frame) => self.core.step(now, Input::Frame(frame)),
            Message::Started(Ok(workshop)) => {
                (self.starting, self.workshop) = (None, Some(workshop));
                self.get_ready(now);
            }
            Message::Started(Err(error)) => {
                self.send(FromNode::StartFailed(error.to_string()));
                self.failure = Some(error);
            }
            Message::Failed(error) => self.failure = Some(error),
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
        if let Some(workshop) = self.workshop.as_ref().filter(|workshop| workshop.setup == *setup) {
            self.core.step(
                now,
                Input::Ready { targets: workshop.targets(), approval_timeout: setup.approval_timeout },
            );
            info!("registered with the edge as {alias}");
            (self.watcher)(Activity::Online { alias });
            self.welcome = None;
            return;
        }
        let start = Workshop::start(
            self.host.clone(),
            self.data_dir.clone(),
            self.conversations.clone(),
            setup.clone(),
        );
        let (old, mailbox) = (self.workshop.clone(), self.mailbox.clone());
        let (closed, is_closed) = tokio::sync::oneshot::channel::<()>();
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
            mailbox.send(Message::Started(start.await.map(Arc::new)));
        })));
    }

    fn perform(&mut self, now: Instant) {
        for effect in self.core.effects(now) {
            match effect {
                Effect::Send(frame) => self.send(frame),
                Effect::Claim(attempt) => drop(self.scribe.send(Entry::Claim(attempt))),
                Effect::Write(write) => drop(self.scribe.send(Entry::Write(write))),
                Effect::Spawn(dispatch) => self.spawn(dispatch),
                Effect::Stop(id) => self.running.get(&id).into_iter().for_each(|run| run.stop.cancel()),
                Effect::Decide(id, decision) => {
                    drop(self.running.get(&id).map(|run| run.decisions.send(decision)))
                }
                Effect::GiveRoom(id, bytes) => {
                    self.running.get(&id).into_iter().for_each(|run| run.room.add_permits(bytes))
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

    fn spawn(&mut self, dispatch: Dispatch) {
        let workshop =
            self.workshop.clone().expect("the core takes attempts only once a workshop has started");
        (self.watcher)(Activity::Received(&dispatch.request));
        let (id, target, mailbox) =
            (dispatch.attempt.clone(), dispatch.request.target.clone(), self.mailbox.clone());
        let stop = CancellationToken::new();
        let sink = Sink::new(stop.clone(), move |report| {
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
        workshop.tasks.clone().spawn(async move { workshop.run(dispatch, stop, receiver, sink).await });
    }

    fn probe(&self, target: String) {
        let Some(workshop) = self.workshop.clone() else { return };
        let (mailbox, leaving) = (self.mailbox.clone(), self.leaving.clone());
        workshop.tasks.clone().spawn(async move {
            if let Some(reading) = leaving.run_until_cancelled(workshop.probe(&target)).await {
                mailbox.send(Message::Usage { target, reading });
            }
        });
    }
}
