//! The loop that feeds the edge's core. It takes all that waits as one batch, looks up what the batch
//! needs, steps the core, commits once for the whole batch, and only then tells anyone.

mod recovery;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{debug, info, warn};

use super::Refusal;
use super::command::{Accepted, Caller, Command, HeldReply, NodeAnswer, Query, Stats, answer};
use super::core::{Core, Effects, LinkId, Question, Submission, Tokens};
use super::election::{Election, Role};
use super::live::LiveRuns;
use crate::config::EdgeConfig;
use crate::domain::{Body, Event, RunId};
use crate::host::{Host, Now};
use crate::store::edge::{Abridged, Found, Lookup, Snapshot, Store, Write};
use crate::store::{CommitError, StoreError};
use crate::timers::sleep_until;
use crate::wire::{FromEdge, FromNode, Hello};

/// Messages that may wait, and that share one commit. Past it, links and clients are held up.
const BATCH_MAX: usize = 256;
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// How long an artifact is kept for a task that is yet to name it.
const UPLOAD_GRACE: Duration = Duration::from_secs(3600);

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
    Command(Caller, Command),
}

impl Message {
    fn refuse(self, refusal: Refusal) {
        match self {
            Self::Command(_, command) => command.refuse(refusal),
            Self::Hello { outbox, .. } => {
                _ = outbox.send(FromEdge::Refused { message: refusal.cause, try_later: true })
            }
            Self::Frame(..) | Self::Disconnected(_) => {}
        }
    }
}

/// The other ends of the driver's channels.
pub struct Channels {
    pub mailbox: Mailbox,
    pub queries: mpsc::Sender<Query>,
    pub live_runs: LiveRuns,
    /// The number of the feed's newest change.
    pub last_change: watch::Receiver<u64>,
    /// Those that are stored.
    pub tokens: watch::Receiver<Tokens>,
    /// Why the store could not be used, until a commit has succeeded again.
    pub store_failure: watch::Receiver<Option<Refusal>>,
    /// It is a leader's only once the core is restored.
    pub role: watch::Receiver<Role>,
}

pub struct Driver {
    host: Host,
    config: EdgeConfig,
    core: Core,
    store: Box<dyn Store>,
    links: BTreeMap<LinkId, mpsc::UnboundedSender<FromEdge>>,
    waiters: BTreeMap<Question, Vec<oneshot::Sender<bool>>>,
    stats: Stats,
    prune_at: Instant,
    live_runs: LiveRuns,
    last_change: watch::Sender<u64>,
    tokens: watch::Sender<Tokens>,
    store_failure: watch::Sender<Option<Refusal>>,
    role: watch::Sender<Role>,
    /// On a shared store.
    election: Option<Election>,
    queries: mpsc::Receiver<Query>,
    /// Last, so that whoever sees it closed finds the store closed too.
    messages: mpsc::Receiver<Message>,
}

impl Driver {
    pub async fn start(
        host: Host,
        config: EdgeConfig,
        store: Box<dyn Store>,
    ) -> Result<(Self, Channels), StoreError> {
        let election = store.lease().map(Election::new);
        let (role, snapshot) = match election {
            Some(_) => (Role::Standby, Snapshot::default()),
            None => (Role::Alone, store.snapshot().await?),
        };
        let now = host.clock.now();
        let (mailbox, messages) = mpsc::channel(BATCH_MAX);
        let (ask, queries) = mpsc::channel(BATCH_MAX);
        let driver = Self {
            last_change: watch::Sender::new(snapshot.last_change),
            live_runs: LiveRuns::new(&snapshot),
            core: Core::restore(now, &config, snapshot),
            tokens: watch::Sender::default(),
            prune_at: now.mono,
            links: BTreeMap::new(),
            waiters: BTreeMap::new(),
            stats: Stats::default(),
            store_failure: watch::Sender::new(None),
            role: watch::Sender::new(role),
            election,
            host,
            config,
            store,
            queries,
            messages,
        };
        driver.publish_tokens();
        let channels = Channels {
            tokens: driver.tokens.subscribe(),
            role: driver.role.subscribe(),
            mailbox,
            queries: ask,
            live_runs: driver.live_runs.clone(),
            last_change: driver.last_change.subscribe(),
            store_failure: driver.store_failure.subscribe(),
        };
        Ok((driver, channels))
    }

    pub async fn run(mut self, shutdown: CancellationToken) {
        let mut batch = Vec::new();
        while !shutdown.is_cancelled() {
            let stepped = self.step(std::mem::take(&mut batch)).await;
            if stepped.is_err() {
                shutdown.run_until_cancelled(self.recover()).await;
            }
            self.prune_if_due().await;
            // A store that has failed is tried again even if nothing comes, so that health recovers.
            let retry_at = stepped.is_err().then(Instant::now);
            shutdown.run_until_cancelled(self.receive(&mut batch, retry_at)).await;
        }
        self.live_runs.close(Refusal::stopping());
        if let Some(election) = self.election.take() {
            election.resign().await;
        }
    }

    fn role(&self) -> Role {
        self.role.borrow().clone()
    }

    /// Waits for messages, a timer or the end of the term. The core is now just what is stored, so queries may see it.
    async fn receive(&mut self, batch: &mut Vec<Message>, retry_at: Option<Instant>) {
        let wake_at = [self.core.wake_at(), Some(self.prune_at), retry_at].into_iter().flatten().min();
        // Those that wait go first, since a busy edge always has messages.
        for _ in 0..self.queries.len() {
            if let Ok(query) = self.queries.try_recv() {
                self.serve(query);
            }
        }
        let role = self.role();
        loop {
            tokio::select! {
                biased;
                _ = self.messages.recv_many(batch, BATCH_MAX) => return,
                () = role.ended() => return,
                () = sleep_until(wake_at) => return,
                Some(query) = self.queries.recv() => self.serve(query),
            }
        }
    }

    async fn step(&mut self, mut batch: Vec<Message>) -> Result<(), CommitError> {
        let found = self.look_up(&mut batch).await;
        // A deposed edge may find nothing to do for a command, such as the cancel of its successor's run.
        let must_check_epoch =
            self.election.is_some() && batch.iter().any(|it| matches!(it, Message::Command(..)));
        let now = self.host.clock.now();
        let replies: Vec<_> =
            batch.into_iter().filter_map(|message| self.handle(now, message, &found)).collect();
        let Effects { writes, frames, answers, later_epoch } = self.core.effects(now);

        let writes = match self.commit(writes, must_check_epoch).await {
            Ok(writes) => writes,
            Err(error) => {
                let (CommitError::NotStored(cause) | CommitError::OutcomeUnknown(cause)) = &error;
                self.note_failure("write", cause);
                replies.into_iter().for_each(|reply| reply.send(Err(Refusal::from(&error))));
                return Err(error);
            }
        };
        self.core.committed();

        // Readers first: someone waits for these events, and nobody for their acknowledgement.
        self.publish(writes);
        self.send(frames);
        for (question, answer) in answers {
            for waiter in self.waiters.remove(&question).unwrap_or_default() {
                waiter.send(answer).ok();
            }
        }
        replies.into_iter().for_each(|reply| reply.send(Ok(())));
        if let Some((election, epoch)) = self.election.as_mut().zip(later_epoch) {
            election.end_term_for(epoch);
        }
        Ok(())
    }

    /// If the store cannot be read, the batch's commands are refused, and the rest of it goes on.
    async fn look_up(&mut self, batch: &mut Vec<Message>) -> Found {
        let mut lookup = Lookup::default();
        for message in &*batch {
            if let Message::Command(_, command) = message {
                command.add_to(&mut lookup);
            }
        }
        lookup.conversations.retain(|name| !self.core.knows_conversation(name));
        lookup.tasks.retain(|id| !self.core.knows_task(*id));
        if lookup == Lookup::default() {
            return Found::default();
        }
        let found = self.role().during(self.store.lookup(lookup)).await;
        found.unwrap_or(Err(StoreError::Deposed)).unwrap_or_else(|error| {
            warn!("cannot read the edge's store: {error}");
            let commands = batch.extract_if(.., |message| matches!(message, Message::Command(..)));
            commands.for_each(|message| message.refuse((&error).into()));
            Found::default()
        })
    }

    fn handle(&mut self, now: Now, message: Message, found: &Found) -> Option<Box<dyn HeldReply>> {
        match message {
            Message::Hello { link, hello, loopback, outbox, verdict } => {
                self.links.insert(link, outbox);
                verdict.send(self.core.hello(now, link, hello, loopback)).ok();
            }
            Message::Frame(link, frame) => self.core.frame(now, link, frame),
            Message::Disconnected(link) => self.core.disconnected(now, link),
            Message::Command(caller, command) => {
                debug!(caller = caller.name(), "{}", command.name());
                return self.carry_out(now, command, found);
            }
        }
        None
    }

    fn carry_out(&mut self, now: Now, command: Command, found: &Found) -> Option<Box<dyn HeldReply>> {
        let core = &mut self.core;
        Some(match command {
            Command::Submit { submission, reply } => Box::new((reply, self.submit(now, *submission, found))),
            Command::Cancel { run, reply } => {
                core.cancel(now, &run);
                Box::new((reply, Ok(core.view(now, &run))))
            }
            Command::Approve { run, approval, allow, reply } => {
                let asked = core.approve(&run, &approval, allow);
                Box::new((reply, asked.map(|question| Some(self.await_answer(question?)))))
            }
            Command::AddNode { alias, token, reply } => Box::new((reply, core.add_node(now, &alias, &token))),
            Command::RemoveNode { alias, reply } => Box::new((reply, core.remove_node(now, &alias))),
            Command::AddToken { token, reply } => Box::new((reply, core.add_token(token))),
            Command::RemoveToken { name, reply } => Box::new((reply, core.remove_token(&name))),
            Command::AdvanceReceiver { id, cursor, reply } => {
                core.advance_receiver(id, cursor);
                Box::new((reply, Ok(())))
            }
            Command::CompareFolder { conversation, cwd, reply } => {
                let asked = core.compare_folder(&conversation, found.conversations.get(&conversation), cwd);
                Box::new((reply, Ok(asked.map(|question| self.await_answer(question)))))
            }
            Command::ResolveTarget { name, node, reply } => {
                Box::new((reply, core.full_target_name(&name, node.as_deref())))
            }
            Command::SubmitTask { submission, reply } => {
                Box::new((reply, core.submit_task(now, *submission, found)))
            }
            Command::ActOnTask { task, action, reply } => {
                Box::new((reply, core.act_on_task(now, task, action, found)))
            }
            Command::Upload { upload, reply } => {
                core.upload(now, upload);
                Box::new((reply, Ok(())))
            }
            Command::Deliver { link, delivery, reply } => {
                Box::new((reply, core.deliver(now, link, *delivery, found)))
            }
            Command::Probe { query, reply } => {
                let accounts = core.probe(now, &query).map(|accounts| {
                    let awaited = accounts.into_iter().map(|(id, is_probed)| {
                        (id.clone(), is_probed.then(|| self.await_answer(Question::Probe(id))))
                    });
                    awaited.collect()
                });
                // It stores nothing, so the quota can be read while commits fail.
                answer(reply, accounts);
                return None;
            }
        })
    }

    fn submit(&mut self, now: Now, submission: Submission, found: &Found) -> Result<Accepted, Refusal> {
        let (new_id, key) = (submission.id.clone(), submission.key.clone());
        let id = self.core.submit(now, submission, found)?;
        let created = id == new_id;
        let has_key = key.is_some_and(|key| !created || self.core.is_storing_key(&key));
        Ok(Accepted { open: self.core.view(now, &id), id, created, has_key })
    }

    fn await_answer(&mut self, question: Question) -> NodeAnswer {
        // A node may never answer, so those who have stopped waiting are forgotten here.
        self.waiters.retain(|_, waiters| waiters.iter().any(|waiter| !waiter.is_closed()));
        let (waiter, answer) = oneshot::channel();
        self.waiters.entry(question).or_default().push(waiter);
        answer
    }

    fn serve(&self, query: Query) {
        if !self.role.borrow().serves() {
            return query.refuse(Refusal::standby());
        }
        let (core, now) = (&self.core, self.host.clock.now());
        match query {
            Query::Runs { ids, reply } => {
                answer(reply, Ok(ids.iter().map(|id| core.view(now, id)).collect()))
            }
            Query::Tasks { ids, reply } => {
                answer(reply, Ok(ids.into_iter().map(|id| core.view_task(now, id)).collect()));
            }
            Query::Approvals { reply } => answer(reply, Ok(core.open_approvals())),
            Query::ReceiverCursor { id, reply } => answer(reply, Ok(core.receiver_cursor(&id))),
            Query::Nodes { reply } => answer(reply, Ok(core.nodes(now))),
            Query::Usage { accounts, reply } => {
                answer(reply, Ok(accounts.iter().filter_map(|id| core.usage(now, id)).collect()));
            }
            Query::Stats { reply } => {
                let (queued, running) = core.load();
                answer(reply, Ok(Stats { queued, running, ..self.stats.clone() }));
            }
        }
    }

    /// Gives the writes back. With `must_check_epoch` it commits even if there are none.
    async fn commit(
        &mut self,
        writes: Vec<Write>,
        must_check_epoch: bool,
    ) -> Result<Vec<Write>, CommitError> {
        // Even with nothing to write, a deposed edge must not go on to tell nodes anything.
        let role = self.role();
        if !role.serves() {
            return Err(CommitError::NotStored(StoreError::Deposed));
        }
        let has_failed = self.store_failure.borrow().is_some();
        if writes.is_empty() && !has_failed && !must_check_epoch {
            return Ok(writes);
        }
        for write in &writes {
            if let Write::Accept { run, .. } = write {
                self.live_runs.open(run.clone());
            }
        }
        let writes = Arc::new(writes);
        let committed = role.during(self.store.commit(writes.clone())).await;
        committed.ok_or(CommitError::OutcomeUnknown(StoreError::Deposed))??;
        if has_failed {
            info!("the edge's store works again");
            self.store_failure.send_replace(None);
        }
        Ok(Arc::unwrap_or_clone(writes))
    }

    fn send(&mut self, frames: Vec<(LinkId, Option<FromEdge>)>) {
        for (link, frame) in frames {
            match (frame, self.links.get(&link)) {
                (Some(frame), Some(outbox)) => {
                    outbox.send(frame).ok();
                }
                _ => {
                    self.links.remove(&link);
                }
            }
        }
    }

    fn publish(&mut self, writes: Vec<Write>) {
        let mut by_run = BTreeMap::<RunId, Abridged<Vec<Event>>>::new();
        for write in writes {
            let (event, long_text) = match write {
                Write::Event(event) => (event, None),
                Write::End { mut event, text: answer, .. } => {
                    *self.stats.ended.entry(event.body.state()).or_default() += 1;
                    match &mut event.body {
                        Body::Complete { text, .. } => {
                            *text = answer.value;
                            (event, answer.long_text)
                        }
                        _ => (event, None),
                    }
                }
                Write::Change(change) => {
                    self.last_change.send_replace(change.seq);
                    continue;
                }
                Write::Token(_) | Write::RemoveToken(_) => {
                    self.publish_tokens();
                    continue;
                }
                _ => continue,
            };
            self.stats.events += 1;
            let events = by_run.entry(event.run.clone()).or_default();
            events.value.push(event);
            events.long_text = long_text;
        }
        by_run.into_iter().for_each(|(id, events)| self.live_runs.publish(&id, events));
    }

    fn publish_tokens(&self) {
        self.tokens.send_replace(self.core.api_tokens().clone());
    }

    async fn prune_if_due(&mut self) {
        let (now, role) = (self.host.clock.now(), self.role());
        if self.prune_at > now.mono || !role.serves() {
            return;
        }
        let Some(pruned) = role.during(self.prune(now)).await else { return };
        if !pruned.inspect_err(|error| warn!("cannot delete old runs or artifacts: {error}")).unwrap_or(false)
        {
            self.prune_at = now.mono + PRUNE_INTERVAL;
        }
    }

    /// Deletes a little, and says whether there may be more.
    async fn prune(&mut self, now: Now) -> Result<bool, CommitError> {
        let ago = |time| now.wall.checked_sub(time).unwrap_or(jiff::Timestamp::MIN);
        if self.store.prune_artifacts(ago(UPLOAD_GRACE)).await? {
            return Ok(true);
        }
        let Some(keep) = self.config.keep_runs else { return Ok(false) };
        // The core must not know one that the store has deleted.
        self.core.forget_idle_conversations(0);
        self.store.prune(ago(keep)).await
    }
}
