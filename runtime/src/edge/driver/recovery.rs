//! Starting again from the store, as after a crash: when a commit has failed, and when a standby takes over.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::{debug, error, info};

use super::{Driver, Message};
use crate::edge::command::Query;
use crate::edge::core::Core;
use crate::edge::election::Role;
use crate::edge::{Refusal, RefusalKind};
use crate::store::StoreError;

/// Between two tries at a failing store, or at the lease.
const RETRY_DELAY: Duration = Duration::from_millis(200);

impl Driver {
    /// The core is ahead of the store, or behind it. Nodes dial again, and send what was not acknowledged.
    pub(super) async fn recover(&mut self) {
        let has_failed = self.store_failure.borrow().is_some();
        if has_failed {
            debug!(path = "edge commit failed");
        }
        self.waiters.clear();
        let now = self.host.clock.now();
        for link in std::mem::take(&mut self.links).into_keys() {
            self.core.disconnected(now, link);
        }
        let (role, snapshot) = loop {
            let role = self.stand_by().await;
            let error = match role.during(self.store.snapshot()).await {
                Some(Ok(snapshot)) => break (role, snapshot),
                Some(Err(error)) => error,
                None => StoreError::Deposed,
            };
            self.note_failure("read", &error);
            self.pause(Some(&error)).await;
        };
        self.last_change.send_replace(snapshot.last_change);
        self.live_runs.reset(&snapshot);
        self.core = Core::restore(self.host.clock.now(), &self.config, snapshot);
        self.core.epoch = role.epoch();
        self.publish_tokens();
        role.epoch().inspect(|epoch| info!("this edge leads, with epoch {epoch}"));
        self.role.send_replace(role);
        if has_failed {
            self.pause(None).await;
        }
    }

    /// On a shared store, refuses everyone until the edge has the lease anew.
    async fn stand_by(&mut self) -> Role {
        let mut has_told = false;
        while let Some(election) = &mut self.election {
            self.role.send_replace(Role::Standby);
            self.live_runs.close(Refusal::standby());
            let refusal = self.store_failure.borrow().clone().unwrap_or_else(Refusal::standby);
            match refusing(&mut self.messages, &mut self.queries, &refusal, election.campaign()).await {
                Ok(Some(term)) => {
                    self.store.fence(term.epoch).await;
                    return Role::Leader(term);
                }
                Ok(None) => {
                    if self.store_failure.send_replace(None).is_some() || !has_told {
                        debug!(path = "edge stands by");
                        info!("this edge is a standby, since another has the lease");
                        has_told = true;
                    }
                }
                Err(error) => self.note_failure("reach", &error),
            }
            refusing(&mut self.messages, &mut self.queries, &refusal, sleep(RETRY_DELAY)).await;
        }
        Role::Alone
    }

    /// Gives a failing store some time, and answers queries meanwhile. While it is `unreadable` the
    /// core holds runs that may never have been stored, so nothing is told of those.
    async fn pause(&mut self, unreadable: Option<&StoreError>) {
        let mut delay = pin!(sleep(RETRY_DELAY));
        loop {
            tokio::select! {
                biased;
                () = &mut delay => return,
                Some(query) = self.queries.recv() => match (&query, unreadable) {
                    (Query::Runs { .. } | Query::Tasks { .. } | Query::Approvals { .. }, Some(error)) => {
                        query.refuse(error.into());
                    }
                    _ => self.serve(query),
                },
                Some(message) = self.messages.recv(), if unreadable.is_some() => {
                    message.refuse(unreadable.expect("the branch is guarded").into());
                }
            }
        }
    }

    /// The log has each failure once, and not at every try.
    pub(super) fn note_failure(&mut self, verb: &str, error: &StoreError) {
        if matches!(error, StoreError::Deposed) {
            return;
        }
        self.stats.store_failures += 1;
        let (place, advice) = match self.election {
            Some(_) => (String::new(), "check its database"),
            None => (format!(" in {}", self.config.data_dir.display()), "check its disk"),
        };
        let failure = RefusalKind::Unavailable.because(format!("cannot {verb} the edge's store: {error}"));
        let failure = Some(failure.advise(advice));
        if self.store_failure.send_replace(failure.clone()) != failure {
            error!("cannot {verb} the edge's store{place}: {error}; new runs are refused until it is mended");
        }
    }
}

async fn refusing<T>(
    messages: &mut mpsc::Receiver<Message>,
    queries: &mut mpsc::Receiver<Query>,
    refusal: &Refusal,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(work);
    loop {
        tokio::select! {
            biased;
            done = &mut work => return done,
            Some(message) = messages.recv() => message.refuse(refusal.clone()),
            Some(query) = queries.recv() => query.refuse(refusal.clone()),
        }
    }
}
