//! Keeps one link to the edge, and dials again when it is lost.
//!
//! Several addresses are dialled side by side, so that a dead one holds up no other. The first welcome wins.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::select_all;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::epoch::HighestEpoch;
use super::error::NodeError;
use super::known_edge::KnownEdge;
use super::mailbox::{Mailbox, Message};
use crate::config::{EdgeAccess, NodeConfig};
use crate::host::{Connection, Host, Stream};
use crate::link::tls::{self, Pin};
use crate::link::{Link, SILENCE_MAX};
use crate::wire::{FromEdge, FromNode, Hello, PROTOCOL_VERSION};

const DELAY_MIN: Duration = Duration::from_millis(50);
const DELAY_MAX: Duration = Duration::from_secs(5);
/// For an edge that refuses only until it leads, which may be at any moment.
const STANDBY_DELAY_MAX: Duration = Duration::from_millis(500);

pub struct Dialer {
    host: Host,
    edge: EdgeAccess,
    known_edge: Mutex<KnownEdge>,
    highest_epoch: Mutex<HighestEpoch>,
    store_id: String,
    mailbox: Mailbox,
    /// The address of the present link.
    welcomed_at: watch::Sender<Option<String>>,
}

/// How a link ended, where another is worth trying.
struct Ended {
    was_welcomed: bool,
    was_refused: bool,
    reason: String,
}

#[derive(Debug, thiserror::Error)]
enum ConnectError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// What answers at the address cannot be trusted to be the edge.
    #[error(transparent)]
    Untrusted(NodeError),
}

impl Dialer {
    pub fn new(host: Host, config: &NodeConfig, store_id: String, mailbox: Mailbox) -> Self {
        let known_edge = KnownEdge::load(host.files.clone(), &config.data_dir, &config.edge.listed()).into();
        let highest_epoch = HighestEpoch::load(host.files.clone(), &config.data_dir).into();
        let (edge, welcomed_at) = (config.edge.clone(), watch::Sender::default());
        Self { host, edge, known_edge, highest_epoch, store_id, mailbox, welcomed_at }
    }

    /// Returns only with an error that dialling again would not mend.
    pub async fn run(self) -> NodeError {
        let mut ever_welcomed = false;
        loop {
            self.welcomed_at.send_replace(None);
            let dials =
                self.edge.addresses.iter().map(|address| Box::pin(self.compete(address, ever_welcomed)));
            if let (Err(error), ..) = select_all(dials).await {
                return error;
            }
            debug!(path = "link lost");
            ever_welcomed = true;
            self.pause(DELAY_MIN).await;
        }
    }

    /// Dials until another address has welcomed the node, and then never returns.
    async fn compete(&self, address: &str, ever_welcomed: bool) -> Result<(), NodeError> {
        let mut welcomed_at = self.welcomed_at.subscribe();
        tokio::select! {
            biased;
            _ = welcomed_at.wait_for(|at| at.as_ref().is_some_and(|at| at != address)) => {}
            ended = self.dial(address, ever_welcomed) => return ended,
        }
        std::future::pending().await
    }

    /// Returns when a link that was welcomed has ended.
    async fn dial(&self, address: &str, ever_welcomed: bool) -> Result<(), NodeError> {
        let (mut delay, mut last_reason) = (DELAY_MIN, String::new());
        loop {
            let connected = timeout(SILENCE_MAX, self.connect(address)).await;
            let ended = match connected.unwrap_or_else(|late| Err(ConnectError::Io(late.into()))) {
                Ok((stream, to_remember)) => self.serve(address, stream, to_remember).await?,
                // Later, another program at the edge's address must not end the runs in progress.
                Err(ConnectError::Untrusted(error)) if !ever_welcomed => return Err(error),
                Err(error) => Ended { was_welcomed: false, was_refused: false, reason: error.to_string() },
            };
            if ended.was_welcomed || ended.reason != last_reason {
                warn!("waiting for the edge at {address}: {}", ended.reason);
                last_reason = ended.reason;
            }
            if ended.was_welcomed {
                return Ok(());
            }
            let may_be_standby = ended.was_refused && self.edge.addresses.len() > 1;
            delay = delay.mul_f64(1.5).min(if may_be_standby { STANDBY_DELAY_MAX } else { DELAY_MAX });
            self.pause(delay).await;
        }
    }

    /// Jitter keeps a fleet from dialling a restarted edge all at once.
    async fn pause(&self, delay: Duration) {
        sleep(delay.mul_f64(0.5 + self.host.random.fraction() / 2.0)).await;
    }

    /// Also gives the edge's certificate, where the configuration pins none.
    async fn connect(&self, address: &str) -> Result<(Box<dyn Stream>, Option<Pin>), ConnectError> {
        let address = address.to_owned();
        let Connection { stream, loopback } = self.host.net.connect(&address).await?;
        let (pin, mismatch) = match self.edge.pin {
            Some(pin) => (Some(pin), NodeError::WrongCertificate { address }),
            None if !loopback => return Err(ConnectError::Untrusted(NodeError::NeedsTls { address })),
            None if !self.host.net.shares_ports() => return Ok((stream, None)),
            None => {
                let known = lock(&self.known_edge);
                (known.pin(), NodeError::AnotherEdge { address, file: known.file.clone() })
            }
        };
        match tls::connect(stream, pin).await {
            Ok((stream, seen)) => Ok((stream, self.edge.pin.is_none().then_some(seen))),
            Err(error) if tls::is_wrong_certificate(&error) => Err(ConnectError::Untrusted(mismatch)),
            Err(error) => Err(error.into()),
        }
    }

    /// Says hello and, once welcomed, passes the edge's frames to the driver until the link ends.
    async fn serve(
        &self,
        address: &str,
        stream: Box<dyn Stream>,
        to_remember: Option<Pin>,
    ) -> Result<Ended, NodeError> {
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            token: self.edge.token.clone(),
            store_id: self.store_id.clone(),
            version: crate::VERSION.into(),
            epoch: lock(&self.highest_epoch).get(),
        };
        let (outbox, frames) = mpsc::unbounded_channel();
        outbox.send(FromNode::Hello(hello)).ok();

        let (mut outbox, mut was_welcomed, mut refusal) = (Some(outbox), false, None);
        let deliver = |frame| {
            // Dropping the outbox closes the link.
            if let FromEdge::Welcome { epoch, .. } = frame
                && let Some(outbox) = outbox.take()
            {
                was_welcomed = lock(&self.highest_epoch).admit(epoch);
                if was_welcomed {
                    self.welcomed_at.send_replace(Some(address.to_owned()));
                    to_remember.into_iter().for_each(|pin| lock(&self.known_edge).remember(pin));
                    self.mailbox.send(Message::Connected(outbox));
                } else {
                    refusal = Some(("another edge has led since this one did".to_owned(), true));
                }
            }
            match frame {
                FromEdge::Refused { message, try_later } => refusal = Some((message, try_later)),
                frame if was_welcomed => self.mailbox.send(Message::Frame(frame)),
                _ => {}
            }
            std::future::ready(())
        };
        let carried = Link::new(stream).carry(frames, deliver).await;
        if was_welcomed {
            self.mailbox.send(Message::Disconnected);
        }
        let was_refused = refusal.is_some();
        let reason = match (refusal, carried) {
            (Some((message, false)), _) => return Err(NodeError::Refused(message)),
            (Some((message, true)), _) => message,
            (None, Err(error)) => error.to_string(),
            (None, Ok(())) => "the node closed the link, to register again".to_owned(),
        };
        Ok(Ended { was_welcomed, was_refused, reason })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
