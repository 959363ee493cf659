//! The one handle to the edge, which the console and the API share.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::command::{Accepted, Caller, Command, NodeAnswer, Query, Reply, Stats};
use super::core::{LinkId, Submission, UsageQuery};
use super::driver::{Channels, Message};
use super::election::Role;
use super::readers::{Changes, Events, TextReader};
use super::{Refusal, RefusalKind, listener, reachable};
use crate::config::{EdgeAccess, Secret};
use crate::domain::usage::AccountUsage;
use crate::domain::{ConversationSummary, Event, NodeStatus, Request, Run, RunId};
use crate::host::{Host, Listener};
use crate::limits::RUNS_PAGE_MAX;
use crate::store::edge::{Abridged, ConversationsQuery, History, RUNS_PAGE_BYTES, RunsQuery, TextSpan};

/// How long a reply waits for a word from a node that is online.
const NODE_ANSWER_WAIT: Duration = Duration::from_secs(5);

pub struct Submitted {
    pub run: Run,
    /// Where the run's text is, if an earlier run is meant and its text is long.
    pub long_text: Option<TextSpan>,
    /// False where the idempotency key named an earlier run.
    pub created: bool,
    /// The idempotency key names this run from now on.
    pub has_key: bool,
}

/// Its futures are safe to drop, though what they asked for may then still happen.
#[derive(Clone)]
pub struct Edge(pub(super) Arc<Shared>, pub(super) Caller);

pub(super) struct Shared {
    pub host: Host,
    pub driver: Channels,
    pub history: Arc<dyn History>,
    pub address: SocketAddr,
    pub advertised: Vec<String>,
    /// What is advertised in its place, once the edge has a second port.
    pub second_port: OnceLock<Vec<String>>,
    pub pin: [u8; 32],
    pub acceptor: TlsAcceptor,
    pub links: AtomicU64,
}

impl Edge {
    pub(super) fn new(shared: Shared) -> Self {
        Self(Arc::new(shared), Caller::Console)
    }

    /// The same edge, whose commands are then this caller's.
    pub fn for_caller(&self, caller: Caller) -> Self {
        Self(self.0.clone(), caller)
    }

    /// Where nodes dial.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// Takes nodes on a second address too, which join strings name from now on.
    pub async fn listen_also(&self, address: &str) -> std::io::Result<SocketAddr> {
        let listener = self.0.host.net.listen(address).await?;
        let address = listener.address();
        self.0.second_port.get_or_init(|| vec![reachable(address)]);
        self.accept_nodes(listener);
        Ok(address)
    }

    pub(super) fn accept_nodes(&self, listener: Box<dyn Listener>) {
        let (acceptor, mailbox) = (self.0.acceptor.clone(), self.0.driver.mailbox.clone());
        tokio::spawn(listener::accept(listener, acceptor, mailbox, self.clone()));
    }

    pub(super) fn new_link_id(&self) -> LinkId {
        LinkId(self.0.links.fetch_add(1, Ordering::Relaxed))
    }

    /// The SHA-256 of the edge's certificate.
    pub fn pin(&self) -> [u8; 32] {
        self.0.pin
    }

    /// Returns once `shutdown` has fired and the store is closed.
    pub async fn stopped(&self) {
        self.0.driver.mailbox.closed().await;
    }

    /// Fails while the edge cannot use its store.
    pub async fn check_health(&self) -> Result<(), Refusal> {
        if let Some(failure) = self.0.driver.store_failure.borrow().clone() {
            return Err(failure);
        }
        Ok(self.0.history.check().await?)
    }

    /// Fails while the edge is a standby.
    pub fn check_leads(&self) -> Result<(), Refusal> {
        let Channels { role, store_failure, .. } = &self.0.driver;
        if role.borrow().serves() {
            Ok(())
        } else {
            Err(store_failure.borrow().clone().unwrap_or_else(Refusal::standby))
        }
    }

    /// Returns once the run is stored. Its `target` is then the full name, and `node` is set if it was dispatched.
    pub async fn submit(&self, request: Request, key: Option<String>) -> Result<Submitted, Refusal> {
        let (request, key) = (self.confine(request), key.map(|key| self.own_key(key)));
        let submit = async |request, is_same_folder| {
            let submission =
                Box::new(Submission { id: self.new_id(), request, key: key.clone(), is_same_folder });
            self.command(|reply| Command::Submit { submission, reply }).await
        };
        let Accepted { id, created, has_key, open } =
            match (request.conversation.clone(), request.cwd.clone()) {
                // Only the node knows whether two paths are one folder.
                (Some(conversation), Some(cwd)) => match submit(request.clone(), false).await {
                    Err(refusal) if refusal.field == Some("cwd") => {
                        let asked =
                            self.command(|reply| Command::CompareFolder { conversation, cwd, reply }).await?;
                        if node_says(asked).await != Some(true) {
                            return Err(refusal);
                        }
                        submit(request, true).await?
                    }
                    accepted => accepted?,
                },
                _ => submit(request, false).await?,
            };
        // The run is stored by now, so a failure to read it back must not say that it is not.
        let unread = |refusal: Refusal| {
            let cause = format!("run {id} is stored, but {}", refusal.cause);
            RefusalKind::OutcomeUnknown.because(cause).advise(format!("see `iop show {id}`"))
        };
        let Abridged { value: run, long_text } = self.or_stored(&id, open).await.map_err(unread)?;
        Ok(Submitted { run, long_text, created, has_key })
    }

    /// The newest run of this very request that is open, or has ended within `look_back`. It comes
    /// without a long text.
    pub(crate) async fn latest_run_of(
        &self,
        request: Request,
        look_back: Duration,
    ) -> Result<Option<Run>, Refusal> {
        let mut request = self.confine(request);
        request.target = self.full_target_name(request.target, request.node.clone()).await?;
        let since = self.0.host.clock.wall().checked_sub(look_back).unwrap_or(jiff::Timestamp::MIN);
        let Some(id) = self.0.history.latest_run_of(request, since).await? else { return Ok(None) };
        Ok(self.0.history.run(&id).await?.map(|run| run.value))
    }

    pub(crate) async fn full_target_name(
        &self,
        name: String,
        node: Option<String>,
    ) -> Result<String, Refusal> {
        self.command(|reply| Command::ResolveTarget { name, node, reply }).await
    }

    pub(crate) async fn request(&self, id: &RunId) -> Result<Request, Refusal> {
        let request = self.0.history.request(id).await?;
        request.filter(|request| self.may_see(request)).ok_or_else(|| Refusal::no_run(id))
    }

    /// What a short id stands for. Any other is given back as it is.
    pub async fn full_id(&self, id: RunId) -> Result<RunId, Refusal> {
        let Some(digits) = id.short_digits() else { return Ok(id) };
        match &self.0.history.runs_ending_in(digits).await?[..] {
            [] => Err(Refusal::no_run(&id)),
            [only] => Ok(only.clone()),
            several => {
                let ids = Vec::from_iter(several.iter().map(|id| id.0.as_str())).join(", ");
                let refusal = RefusalKind::Conflict.because(format!("several runs have the short id {id}"));
                Err(refusal.advise(format!("use one of: {ids}")))
            }
        }
    }

    pub async fn conversations(
        &self,
        query: ConversationsQuery,
    ) -> Result<Vec<ConversationSummary>, Refusal> {
        let limit = query.limit.min(RUNS_PAGE_MAX);
        Ok(self.0.history.conversations(ConversationsQuery { limit, ..query }).await?)
    }

    pub async fn run(&self, id: &RunId) -> Result<Abridged<Run>, Refusal> {
        self.check_may_see(id).await?;
        let open = match self.0.driver.live_runs.follow(id)? {
            Some(_) => {
                self.query(|reply| Query::Runs { ids: vec![id.clone()], reply }).await?.pop().flatten()
            }
            None => None,
        };
        self.or_stored(id, open).await
    }

    /// Waits for the run's ending.
    pub async fn ended(&self, id: &RunId) -> Result<Abridged<Run>, Refusal> {
        self.0.driver.live_runs.closed(id).await?;
        self.or_stored(id, None).await
    }

    /// Newest first. A page of very large runs is cut short, so only an empty one is the last.
    pub async fn runs(&self, query: RunsQuery) -> Result<Vec<Abridged<Run>>, Refusal> {
        let RunsQuery { limit, before, brief, .. } = query.clone();
        let page = self.0.history.runs(RunsQuery { limit: limit.min(RUNS_PAGE_MAX), ..query }).await?;
        let mut runs = page.ok_or_else(|| Refusal::no_run(&before.unwrap_or(RunId(String::new()))))?;
        let open: Vec<_> = runs.iter_mut().filter(|run| !run.value.state.has_ended()).collect();
        if open.is_empty() {
            return Ok(runs);
        }
        let ids = open.iter().map(|run| run.value.id.clone()).collect();
        for (run, view) in open.into_iter().zip(self.query(|reply| Query::Runs { ids, reply }).await?) {
            let view = self.or_stored(&run.value.id, view).await?;
            *run = if brief { Abridged::whole(view.value.brief()) } else { view };
        }
        Ok(cut_to_page(runs))
    }

    pub fn text(&self, id: &RunId, span: TextSpan) -> TextReader {
        TextReader::new(id.clone(), span, self.0.history.clone())
    }

    /// The run's events after the one numbered `after`.
    pub async fn events(&self, id: &RunId, after: u64) -> Result<Events, Refusal> {
        self.check_may_see(id).await?;
        let events =
            Events::new(id.clone(), after, self.0.driver.live_runs.clone(), self.0.history.clone()).await?;
        if events.has_ended() && self.shares_store() {
            self.or_stored(id, None).await?;
        }
        Ok(events)
    }

    /// One stored event, without a long text. It never waits for one.
    pub async fn event(&self, id: &RunId, seq: u64) -> Result<Option<Event>, Refusal> {
        let page = self.0.history.events(id, seq.saturating_sub(1)).await?;
        Ok(page.value.into_iter().find(|event| event.seq == seq))
    }

    /// The feed after a cursor; from its oldest change for 0; from now on for `None`.
    pub async fn changes(&self, after: Option<u64>) -> Result<Changes, Refusal> {
        let role = self.0.driver.role.borrow().clone();
        Changes::new(after, self.0.driver.last_change.clone(), role, self.0.history.clone()).await
    }

    /// The feed from where a receiver of notices has got to.
    pub async fn changes_for_receiver(&self, id: &str) -> Result<Changes, Refusal> {
        self.changes(self.query(|reply| Query::ReceiverCursor { id: id.to_owned(), reply }).await?).await
    }

    pub async fn advance_receiver(&self, id: &str, cursor: u64) -> Result<(), Refusal> {
        self.command(|reply| Command::AdvanceReceiver { id: id.to_owned(), cursor, reply }).await
    }

    /// Returns once the cancel is stored; the run ends when its node has stopped it.
    pub async fn cancel(&self, id: &RunId) -> Result<Abridged<Run>, Refusal> {
        let open = self.command(|reply| Command::Cancel { run: id.clone(), reply }).await?;
        self.or_stored(id, open).await
    }

    /// The first answer counts. The run's `approval_result` event tells what the CLI was given.
    pub async fn approve(&self, id: &RunId, approval: &str, allow: bool) -> Result<(), Refusal> {
        let command =
            |reply| Command::Approve { run: id.clone(), approval: approval.to_owned(), allow, reply };
        match self.command(command).await {
            Ok(asked) => {
                if allow && node_says(asked).await == Some(false) {
                    let cause = format!("approval {approval} was denied before this answer reached its node");
                    return Err(RefusalKind::Conflict.because(cause));
                }
                Ok(())
            }
            Err(refusal) if refusal.kind == RefusalKind::Conflict => {
                self.0.history.last_seq(id).await?.ok_or_else(|| Refusal::no_run(id))?;
                Err(refusal)
            }
            Err(refusal) => Err(refusal),
        }
    }

    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Refusal> {
        self.query(|reply| Query::Nodes { reply }).await
    }

    /// Returns the join string.
    pub async fn add_node(&self, alias: &str) -> Result<String, Refusal> {
        let (alias, token) = (alias.to_owned(), Secret(self.0.host.random.token()));
        let addresses = self.0.second_port.get().unwrap_or(&self.0.advertised).clone();
        let access = EdgeAccess { addresses, token: token.clone(), pin: Some(self.0.pin) };
        self.command(|reply| Command::AddNode { alias, token, reply }).await?;
        Ok(access.join_string())
    }

    pub async fn remove_node(&self, alias: &str) -> Result<(), Refusal> {
        self.command(|reply| Command::RemoveNode { alias: alias.to_owned(), reply }).await
    }

    /// Probes the accounts that need it, all at once, and waits for them.
    pub async fn usage(&self, query: UsageQuery) -> Result<Vec<AccountUsage>, Refusal> {
        let (accounts, probes): (Vec<_>, Vec<_>) =
            self.command(|reply| Command::Probe { query, reply }).await?.into_iter().unzip();
        for ended in probes.into_iter().flatten() {
            ended.await.ok();
        }
        self.query(|reply| Query::Usage { accounts, reply }).await
    }

    pub async fn stats(&self) -> Result<Stats, Refusal> {
        self.query(|reply| Query::Stats { reply }).await
    }

    pub(super) fn history(&self) -> &dyn History {
        self.0.history.as_ref()
    }

    pub(super) async fn command<T>(&self, command: impl FnOnce(Reply<T>) -> Command) -> Result<T, Refusal> {
        self.send_command(command).await.await
    }

    /// Returns once the driver has the command, with a future of its result.
    pub(super) async fn send_command<T, F: FnOnce(Reply<T>) -> Command>(
        &self,
        command: F,
    ) -> impl Future<Output = Result<T, Refusal>> + use<T, F> {
        let (reply, result) = oneshot::channel();
        // A command that cannot be sent is dropped with its reply.
        self.0.driver.mailbox.send(Message::Command(self.1.clone(), command(reply))).await.ok();
        async { result.await.map_err(|_| Refusal::stopping())? }
    }

    pub(super) async fn query<T>(&self, query: impl FnOnce(Reply<T>) -> Query) -> Result<T, Refusal> {
        let (reply, result) = oneshot::channel();
        self.0.driver.queries.send(query(reply)).await.map_err(|_| Refusal::stopping())?;
        result.await.map_err(|_| Refusal::stopping())?
    }

    async fn or_stored(&self, id: &RunId, open: Option<Abridged<Run>>) -> Result<Abridged<Run>, Refusal> {
        if let Some(run) = open {
            return Ok(run);
        }
        let stored = self.0.history.run(id).await?.ok_or_else(|| Refusal::no_run(id))?;
        // An open run that the core lacks is a successor's, of which this edge has yet to learn.
        if !stored.value.state.has_ended() && self.shares_store() {
            return Err(Refusal::standby());
        }
        Ok(stored)
    }

    fn shares_store(&self) -> bool {
        !matches!(*self.0.driver.role.borrow(), Role::Alone)
    }

    pub(super) fn new_id(&self) -> RunId {
        let Host { clock, random, .. } = &self.0.host;
        let mut bytes = [0; 10];
        random.fill(&mut bytes);
        RunId::new(clock.wall(), &bytes)
    }
}

/// `None` if the node was not asked, or does not answer in time.
async fn node_says(asked: Option<NodeAnswer>) -> Option<bool> {
    timeout(NODE_ANSWER_WAIT, asked?).await.ok()?.ok()
}

/// The store cut the page without knowing the text of open runs.
fn cut_to_page(runs: Vec<Abridged<Run>>) -> Vec<Abridged<Run>> {
    let mut bytes = 0;
    let fits = |run: &Abridged<Run>| {
        let fits = bytes < RUNS_PAGE_BYTES as u64;
        bytes += run.long_text.map_or(run.value.text.len() as u64, |span| span.bytes);
        fits
    };
    runs.into_iter().take_while(fits).collect()
}
