//! The loop that feeds the edge's core: take what waits, commit it as one, and only then speak.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{debug, error, warn};

use super::core::{Core, Effects, LinkId};
use super::events::Tails;
use super::{Refusal, Stats};
use crate::config::EdgeConfig;
use crate::domain::{Body, Event, RunId};
use crate::host::{Host, Now};
use crate::store::StoreError;
use crate::store::edge::{AccountId, EdgeStore, Write};
use crate::timers::sleep_until;
use crate::wire::{FromEdge, FromNode, Hello};

/// Messages that may wait, and that share one commit. Past it, links and clients are held up.
const BATCH_MAX: usize = 256;
const RETRY_DELAY: Duration = Duration::from_millis(200);
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);

pub type Mailbox = mpsc::Sender<Message>;

pub enum Message {
    Hello {
        link: LinkId,
        hello: Hello,
        loopback: bool,
        outbox: mpsc::UnboundedSender<FromEdge>,
        verdict: oneshot::Sender<bool>,
    },
    Frame(LinkId, FromNode),
    Disconnected(LinkId),
    /// A client's call. What it returns is called once the batch is committed, or has failed.
    Ask(Call),
}

type Call = Box<dyn FnOnce(&mut Desk, Now) -> Reply + Send>;
type Reply = Box<dyn FnOnce(Result<(), Refusal>) + Send>;

/// What a client's call may use.
pub struct Desk {
    pub core: Core,
    pub store: EdgeStore,
    /// Dropped when the account's probe ends.
    pub probe_waiters: BTreeMap<AccountId, Vec<oneshot::Sender<()>>>,
    pub stats: Stats,
}

pub struct Driver {
    host: Host,
    config: EdgeConfig,
    desk: Desk,
    links: BTreeMap<LinkId, mpsc::UnboundedSender<FromEdge>>,
    tails: Tails,
    prune_at: Option<Instant>,
    /// Last, so that whoever sees it closed finds the store closed too.
    messages: mpsc::Receiver<Message>,
}

impl Driver {
    pub async fn restore(
        host: Host,
        config: EdgeConfig,
        store: EdgeStore,
    ) -> Result<(Self, Mailbox), StoreError> {
        let now = host.clock.now();
        let core = Core::restore(now, &config, store.snapshot().await?);
        let tails = Tails::new();
        tails.reset(core.open_runs());
        let (mailbox, messages) = mpsc::channel(BATCH_MAX);
        let desk = Desk { core, store, probe_waiters: BTreeMap::new(), stats: Stats::default() };
        let prune_at = config.keep_runs.map(|_| now.mono);
        Ok((Self { host, config, desk, links: BTreeMap::new(), tails, prune_at, messages }, mailbox))
    }

    pub fn tails(&self) -> Tails {
        self.tails.clone()
    }

    pub async fn run(mut self, shutdown: CancellationToken) {
        let mut batch = Vec::new();
        while !shutdown.is_cancelled() {
            if let Err(error) = self.turn(batch.drain(..)).await {
                shutdown.run_until_cancelled(self.recover(error)).await;
            }
            self.prune_if_due().await;
            let wake_at = self.desk.core.wake_at().into_iter().chain(self.prune_at).min();
            tokio::select! {
                biased;
                () = shutdown.cancelled() => {}
                _ = self.messages.recv_many(&mut batch, BATCH_MAX) => {}
                () = sleep_until(wake_at) => {}
            }
        }
        self.tails.close();
    }

    async fn turn(&mut self, batch: impl Iterator<Item = Message>) -> Result<(), StoreError> {
        let now = self.host.clock.now();
        let replies: Vec<_> = batch.filter_map(|message| self.handle(now, message)).collect();
        let Effects { mut writes, frames, probed } = self.desk.core.effects(now);
        for write in &writes {
            if let Write::Accept { run, .. } = write {
                self.tails.open(run.clone());
            }
        }
        if !writes.is_empty() {
            writes = match self.desk.store.commit(writes).await {
                Ok(writes) => writes,
                Err(error) => {
                    replies.into_iter().for_each(|reply| reply(Err(Refusal::from(&error))));
                    return Err(error);
                }
            };
        }
        self.desk.core.committed();

        // Readers first: someone waits for these events, and nobody for their acknowledgement.
        self.publish(writes);
        self.send(frames);
        probed.iter().for_each(|account| drop(self.desk.probe_waiters.remove(account)));
        replies.into_iter().for_each(|reply| reply(Ok(())));
        Ok(())
    }

    fn handle(&mut self, now: Now, message: Message) -> Option<Reply> {
        let core = &mut self.desk.core;
        match message {
            Message::Hello { link, hello, loopback, outbox, verdict } => {
                self.links.insert(link, outbox);
                verdict.send(core.hello(now, link, hello, loopback)).ok();
            }
            Message::Frame(link, frame) => core.frame(now, link, frame),
            Message::Disconnected(link) => core.disconnected(now, link),
            Message::Ask(ask) => return Some(ask(&mut self.desk, now)),
        }
        None
    }

    fn send(&mut self, frames: Vec<(LinkId, Option<FromEdge>)>) {
        for (link, frame) in frames {
            match frame {
                Some(frame) => drop(self.links.get(&link).and_then(|outbox| outbox.send(frame).ok())),
                None => drop(self.links.remove(&link)),
            }
        }
    }

    fn publish(&mut self, writes: Vec<Write>) {
        let mut by_run = BTreeMap::<RunId, Vec<Event>>::new();
        for write in writes {
            let event = match write {
                Write::Event(event) => event,
                Write::End { mut event, text: answer } => {
                    if let Body::Complete { text, .. } = &mut event.body {
                        *text = answer;
                    }
                    *self.desk.stats.ended.entry(event.body.state()).or_default() += 1;
                    event
                }
                _ => continue,
            };
            self.desk.stats.events += 1;
            by_run.entry(event.run.clone()).or_default().push(event);
        }
        by_run.into_iter().for_each(|(id, events)| self.tails.publish(&id, events));
    }

    /// The core is ahead of the store, so the edge starts again from the store, as after a crash.
    /// Nodes dial again, and send what was not acknowledged.
    async fn recover(&mut self, error: StoreError) {
        debug!(path = "edge commit failed");
        error!("cannot write the edge's store: {error}; new runs are refused until its disk is mended");
        self.desk.stats.store_failures += 1;
        self.links.clear();
        self.desk.probe_waiters.clear();
        loop {
            sleep(RETRY_DELAY).await;
            match self.desk.store.snapshot().await {
                Ok(snapshot) => {
                    self.desk.core = Core::restore(self.host.clock.now(), &self.config, snapshot);
                    return self.tails.reset(self.desk.core.open_runs());
                }
                Err(error) => warn!("cannot read the edge's store: {error}"),
            }
        }
    }

    async fn prune_if_due(&mut self) {
        let now = self.host.clock.now();
        let Some(keep) = self.config.keep_runs.filter(|_| self.prune_at <= Some(now.mono)) else { return };
        let cutoff = now.wall.checked_sub(keep).unwrap_or(jiff::Timestamp::MIN);
        let pruned =
            self.desk.store.prune(cutoff).await.inspect_err(|error| warn!("cannot delete old runs: {error}"));
        if pruned.unwrap_or(0) == 0 {
            self.prune_at = Some(now.mono + PRUNE_INTERVAL);
        }
    }
}
