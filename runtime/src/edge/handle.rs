//! The one handle to the edge, which the console and the API share.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::core::Submission;
use super::driver::{Desk, Mailbox, Message};
use super::events::{Events, Tails};
use super::{Refusal, RefusalKind};
use crate::config::{EdgeAccess, Secret};
use crate::domain::usage::AccountUsage;
use crate::domain::{NodeStatus, Request, Run, RunId, State};
use crate::host::{Host, Now};
use crate::limits::RUNS_PAGE_MAX;
use crate::store::edge::Reader;

pub struct Submitted {
    pub run: Run,
    /// False where the idempotency key named an earlier run.
    pub created: bool,
    /// The idempotency key names this run from now on.
    pub has_key: bool,
}

#[derive(Clone, Debug, Default)]
pub struct UsageQuery {
    pub target: Option<String>,
    pub node: Option<String>,
    /// Probe even the accounts whose reading is under a minute old.
    pub refresh: bool,
}

/// Counts since the edge started, and what is open now.
#[derive(Clone, Debug, Default)]
pub struct Stats {
    pub queued: usize,
    pub running: usize,
    pub ended: BTreeMap<State, u64>,
    pub events: u64,
    pub store_failures: u64,
}

/// Its futures are safe to drop, though what they asked for may then still happen.
#[derive(Clone)]
pub struct Edge(Arc<Shared>);

pub(super) struct Shared {
    pub host: Host,
    pub mailbox: Mailbox,
    pub reader: Reader,
    pub tails: Tails,
    pub address: SocketAddr,
    pub advertised: String,
    pub pin: [u8; 32],
}

impl Edge {
    pub(super) fn new(shared: Shared) -> Self {
        Self(Arc::new(shared))
    }

    /// Where nodes dial.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The SHA-256 of the edge's certificate.
    pub fn pin(&self) -> [u8; 32] {
        self.0.pin
    }

    /// Returns once `shutdown` has fired and the store is closed.
    pub async fn stopped(&self) {
        self.0.mailbox.closed().await;
    }

    /// Returns once the run is stored. Its `target` is then the full name, and `node` is set if it was dispatched.
    pub async fn submit(&self, request: Request, key: Option<String>) -> Result<Submitted, Refusal> {
        let id = self.new_id();
        let (id, created, has_key, open) = self
            .ask(move |Desk { core, store, .. }, now| {
                let earlier = key.as_deref().map(|key| store.run_with_key(key)).transpose()?.flatten();
                let conversation = request.conversation.as_deref().map(|name| store.conversation(name));
                let conversation = conversation.transpose()?.flatten();
                let run = core.submit(
                    now,
                    Submission { id: id.clone(), request, key: key.clone(), earlier, conversation },
                )?;
                let has_key = key.is_some_and(|key| run != id || core.is_storing_key(&key));
                Ok((run.clone(), run == id, has_key, core.view(now, &run)))
            })
            .await?;
        Ok(Submitted { run: self.or_stored(&id, open).await?, created, has_key })
    }

    /// The newest run of this very request that is open, or has ended within `look_back`.
    pub(crate) async fn latest_run_of(
        &self,
        mut request: Request,
        look_back: Duration,
    ) -> Result<Option<Run>, Refusal> {
        let (request, since) = self
            .ask(move |Desk { core, .. }, now| {
                request.target = core.full_target_name(&request.target, request.node.as_deref())?;
                Ok((request, now.wall.checked_sub(look_back).unwrap_or(jiff::Timestamp::MIN)))
            })
            .await?;
        Ok(self.0.reader.latest_run_of(request, since).await?)
    }

    pub async fn run(&self, id: &RunId) -> Result<Run, Refusal> {
        let open = if self.0.tails.is_open(id)? {
            self.views(vec![id.clone()]).await?.pop().flatten()
        } else {
            None
        };
        self.or_stored(id, open).await
    }

    /// Waits for the run's ending.
    pub async fn ended(&self, id: &RunId) -> Result<Run, Refusal> {
        self.0.tails.closed(id).await?;
        self.or_stored(id, None).await
    }

    /// Newest first. A page of very large runs is cut short, so only an empty one is the last.
    pub async fn runs(&self, limit: usize, before: Option<RunId>) -> Result<Vec<Run>, Refusal> {
        let page = self.0.reader.runs(limit.min(RUNS_PAGE_MAX), before.clone()).await?;
        let mut runs = page.ok_or_else(|| Refusal::no_run(&before.unwrap_or(RunId(String::new()))))?;
        let mut open: Vec<_> = runs.iter_mut().filter(|run| !run.state.has_ended()).collect();
        if !open.is_empty() {
            let views = self.views(open.iter().map(|run| run.id.clone()).collect()).await?;
            for (run, view) in open.iter_mut().zip(views) {
                **run = self.or_stored(&run.id, view).await?;
            }
        }
        Ok(runs)
    }

    /// The run's events after the one numbered `after`.
    pub async fn events(&self, id: &RunId, after: u64) -> Result<Events, Refusal> {
        Events::new(id.clone(), after, self.0.tails.clone(), self.0.reader.clone()).await
    }

    /// Returns once the cancel is stored; the run ends when its node has stopped it.
    pub async fn cancel(&self, id: &RunId) -> Result<Run, Refusal> {
        let run = id.clone();
        let cancel = move |desk: &mut Desk, now| {
            desk.core.cancel(now, &run);
            Ok(desk.core.view(now, &run))
        };
        self.or_stored(id, self.ask(cancel).await?).await
    }

    /// The first answer counts. The run's `approval_result` event tells what the CLI was given.
    pub async fn approve(&self, id: &RunId, approval: &str, allow: bool) -> Result<(), Refusal> {
        let (run, approval) = (id.clone(), approval.to_owned());
        if self.ask(move |desk, _| desk.core.approve(&run, &approval, allow).transpose()).await?.is_some() {
            return Ok(());
        }
        self.or_stored(id, None).await?;
        Err(RefusalKind::Conflict
            .because(format!("run {id} has ended, so its approvals already have their answers")))
    }

    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Refusal> {
        self.ask(|desk, _| Ok(desk.core.nodes())).await
    }

    /// Returns the join string.
    pub async fn add_node(&self, alias: &str) -> Result<String, Refusal> {
        let (alias, token) = (alias.to_owned(), Secret(self.0.host.random.token()));
        let access =
            EdgeAccess { address: self.0.advertised.clone(), token: token.clone(), pin: Some(self.0.pin) };
        self.ask(move |desk, _| desk.core.add_node(&alias, &token)).await?;
        Ok(access.join_string())
    }

    pub async fn remove_node(&self, alias: &str) -> Result<(), Refusal> {
        let alias = alias.to_owned();
        self.ask(move |desk, now| desk.core.remove_node(now, &alias)).await
    }

    /// Probes the accounts that need it, all at once, and waits for them.
    pub async fn usage(&self, query: UsageQuery) -> Result<Vec<AccountUsage>, Refusal> {
        let probe = move |Desk { core, probe_waiters, .. }: &mut Desk, now| {
            let accounts = core.probe(now, &query)?;
            let probes = accounts.iter().filter(|(_, probed)| *probed).map(|(account, _)| {
                let (waiter, ended) = oneshot::channel();
                probe_waiters.entry(account.clone()).or_default().push(waiter);
                ended
            });
            Ok((probes.collect::<Vec<_>>(), accounts))
        };
        let (probes, accounts) = self.ask(probe).await?;
        for ended in probes {
            ended.await.ok();
        }
        self.ask(move |desk, now| {
            Ok(accounts.iter().filter_map(|(id, _)| desk.core.usage(now, id)).collect())
        })
        .await
    }

    pub async fn stats(&self) -> Result<Stats, Refusal> {
        let stats = |desk: &mut Desk, _| {
            let (queued, running) = desk.core.load();
            Ok(Stats { queued, running, ..desk.stats.clone() })
        };
        self.ask(stats).await
    }

    /// Runs `call` in the driver, and gives its result once all that it did or saw is committed.
    async fn ask<T: Send + 'static>(
        &self,
        call: impl FnOnce(&mut Desk, Now) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (reply, result) = oneshot::channel();
        let ask = Message::Ask(Box::new(move |desk, now| {
            let result = call(desk, now);
            Box::new(move |committed| drop(reply.send(committed.and(result))))
        }));
        self.0.mailbox.send(ask).await.map_err(|_| Refusal::stopping())?;
        result.await.map_err(|_| Refusal::stopping())?
    }

    async fn views(&self, ids: Vec<RunId>) -> Result<Vec<Option<Run>>, Refusal> {
        self.ask(move |desk, now| Ok(ids.iter().map(|id| desk.core.view(now, id)).collect())).await
    }

    async fn or_stored(&self, id: &RunId, open: Option<Run>) -> Result<Run, Refusal> {
        match open {
            Some(run) => Ok(run),
            None => self.0.reader.run(id.clone()).await?.ok_or_else(|| Refusal::no_run(id)),
        }
    }

    /// Ids begin with the time, so that the store's indexes grow at their ends.
    fn new_id(&self) -> RunId {
        let Host { clock, random, .. } = &self.0.host;
        let mut bytes = [0; 10];
        random.fill(&mut bytes);
        let milliseconds = clock.wall().as_millisecond().try_into().unwrap_or(0);
        RunId(uuid::Builder::from_unix_timestamp_millis(milliseconds, &bytes).into_uuid().to_string())
    }
}
