//! Telling the owner what needs them.
//!
//! Each receiver reads the stored feed at its own pace, and its place there is stored once it has taken
//! a notice. So it gets each at least once and in order, and one that is dead holds up nothing else.

mod notice;
mod send;

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tracing::{debug, info, warn};

use self::notice::Notice;
use crate::config::Receiver;
use crate::domain::Change;
use crate::domain::bodies::ReceiverStatus;
use crate::edge::{Changes, Edge, Refusal};
use crate::host::Host;
use crate::http::BaseUrl;

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const BACK_OFF_MAX: Duration = Duration::from_mins(5);
/// How long a notice for a phone waits for others to go with it.
const BURST: Duration = Duration::from_secs(3);
/// Between two messages to a phone.
const QUIET_TIME: Duration = Duration::from_secs(15);
/// Past this many, no more notices are read until some are delivered.
const PENDING_MAX: usize = 1000;
/// Changes that need nobody are stored as passed only this often, so that a turn costs no further commit.
const UNSAVED_CHANGES_MAX: u64 = 1000;

pub struct Notifier {
    host: Host,
    edge: Edge,
    /// Where links lead, with no slash at its end.
    dashboard: String,
    receivers: Vec<(Receiver, Mutex<ReceiverStatus>)>,
}

impl Notifier {
    pub fn new(host: Host, edge: Edge, receivers: &[Receiver], dashboard: String) -> Self {
        let with_status = |(number, receiver): (usize, &Receiver)| {
            let name = format!("{} (#{number})", describe(receiver));
            (receiver.clone(), Mutex::new(ReceiverStatus { name, ..ReceiverStatus::default() }))
        };
        Self { host, edge, dashboard, receivers: (1..).zip(receivers).map(with_status).collect() }
    }

    pub fn statuses(&self) -> Vec<ReceiverStatus> {
        self.receivers.iter().map(|(_, status)| lock(status).clone()).collect()
    }

    /// Tries each receiver once.
    pub async fn test(&self) -> Vec<ReceiverStatus> {
        let id = format!("ntc_test_{}", self.host.random.token());
        let notice = [Notice::test(id, self.host.clock.now().wall, &self.dashboard)];
        join_all(self.receivers.iter().map(async |(receiver, status)| {
            self.deliver(receiver, status, &notice).await;
            lock(status).clone()
        }))
        .await
    }

    /// Safe to cancel. It returns only if there is no receiver.
    pub async fn run(&self) {
        join_all(self.receivers.iter().map(async |(receiver, status)| {
            if let Receiver::Webhook { secret_env: Some(variable), .. } = receiver
                && let Err(error) = send::signing_key(&self.host, variable)
            {
                self.note_failure(status, error);
            }
            loop {
                let Err(refusal) = self.follow(receiver, status).await;
                debug!("cannot read the feed for a receiver of notices: {refusal}");
                sleep(FIRST_BACK_OFF).await;
            }
        }))
        .await;
    }

    /// Goes on from the receiver's stored place, until the edge's store fails or it no longer leads.
    async fn follow(
        &self,
        receiver: &Receiver,
        status: &Mutex<ReceiverStatus>,
    ) -> Result<Infallible, Refusal> {
        let (id, is_phone) = (receiver.id(), matches!(receiver, Receiver::Ntfy(_)));
        let mut changes = self.edge.changes_for_receiver(&id).await?;
        let (mut saved, mut pending) = (changes.cursor(), Vec::new());
        let (mut back_off, mut next_try) = (FIRST_BACK_OFF, Instant::now());
        loop {
            while pending.is_empty() {
                self.add_notices(changes.next().await?, &mut pending).await?;
                if pending.is_empty() && changes.cursor() - saved >= UNSAVED_CHANGES_MAX {
                    saved = changes.cursor();
                    self.edge.advance_receiver(&id, saved).await?;
                }
            }
            if is_phone {
                self.gather(&mut changes, &mut pending, next_try.max(Instant::now() + BURST)).await?;
            }
            sleep_until(next_try).await;
            self.edge.check_leads()?;
            let count = if is_phone { pending.len() } else { 1 };
            if !self.deliver(receiver, status, &pending[..count]).await {
                next_try = Instant::now() + back_off;
                back_off = BACK_OFF_MAX.min(2 * back_off);
                continue;
            }
            back_off = FIRST_BACK_OFF;
            next_try = Instant::now() + if is_phone { QUIET_TIME } else { Duration::ZERO };
            pending.drain(..count);
            let next = pending.first().and_then(|notice| notice.data.as_ref());
            saved = next.map_or(changes.cursor(), |change| change.seq - 1);
            self.edge.advance_receiver(&id, saved).await?;
        }
    }

    async fn gather(
        &self,
        changes: &mut Changes,
        pending: &mut Vec<Notice>,
        until: Instant,
    ) -> Result<(), Refusal> {
        while pending.len() < PENDING_MAX
            && Instant::now() < until
            && let Ok(page) = timeout_at(until, changes.next()).await
        {
            self.add_notices(page?, pending).await?;
        }
        Ok(())
    }

    async fn add_notices(&self, changes: Vec<Change>, pending: &mut Vec<Notice>) -> Result<(), Refusal> {
        for change in &changes {
            pending.extend(Notice::of(change, &self.edge, self.host.clock.as_ref(), &self.dashboard).await?);
        }
        Ok(())
    }

    /// True if the receiver has taken them.
    async fn deliver(&self, receiver: &Receiver, status: &Mutex<ReceiverStatus>, notices: &[Notice]) -> bool {
        if let Err(error) = send::send(&self.host, receiver, notices, &self.dashboard).await {
            self.note_failure(status, error);
            return false;
        }
        let mut status = lock(status);
        status.delivered += notices.len() as u64;
        status.error = None;
        if status.failing_since.take().is_some() {
            info!("{} takes notices again", status.name);
        }
        true
    }

    /// The log has each failure once, and not at every try.
    fn note_failure(&self, status: &Mutex<ReceiverStatus>, error: String) {
        let mut status = lock(status);
        if status.error.as_ref() != Some(&error) {
            warn!("cannot notify {}: {error}", status.name);
        }
        status.error = Some(error);
        status.failures += 1;
        status.failing_since.get_or_insert(self.host.clock.now().wall);
    }
}

fn describe(receiver: &Receiver) -> String {
    let host = |url: &str| url.parse::<BaseUrl>().map(|url| url.authority).unwrap_or_default();
    match receiver {
        Receiver::Ntfy(url) => format!("ntfy at {}", host(&url.0)),
        Receiver::Webhook { url, .. } => format!("webhook at {}", host(&url.0)),
        Receiver::Command { program, .. } => format!("command {program}"),
    }
}

fn lock(status: &Mutex<ReceiverStatus>) -> MutexGuard<'_, ReceiverStatus> {
    status.lock().unwrap_or_else(PoisonError::into_inner)
}
