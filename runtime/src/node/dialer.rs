//! Keeps one link to the edge, and dials again when it is lost.

use std::io;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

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

pub struct Dialer {
    host: Host,
    edge: EdgeAccess,
    known_edge: KnownEdge,
    store_id: String,
    mailbox: Mailbox,
}

/// How a link ended, where another is worth trying.
struct Ended {
    was_welcomed: bool,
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
        let known_edge = KnownEdge::load(host.files.clone(), &config.data_dir, &config.edge.address);
        Self { host, edge: config.edge.clone(), known_edge, store_id, mailbox }
    }

    /// Returns only with an error that dialling again would not mend.
    pub async fn run(mut self) -> NodeError {
        let (mut delay, mut ever_welcomed, mut last_reason) = (DELAY_MIN, false, String::new());
        loop {
            let connected = timeout(SILENCE_MAX, self.connect()).await;
            let ended = match connected.unwrap_or_else(|late| Err(ConnectError::Io(late.into()))) {
                Ok((stream, to_remember)) => self.serve(stream, to_remember).await,
                // Later, another program at the edge's address must not end the runs in progress.
                Err(ConnectError::Untrusted(error)) if !ever_welcomed => Err(error),
                Err(error) => Ok(Ended { was_welcomed: false, reason: error.to_string() }),
            };
            let Ended { was_welcomed, reason } = match ended {
                Ok(ended) => ended,
                Err(error) => return error,
            };
            if was_welcomed {
                debug!(path = "link lost");
                (delay, ever_welcomed) = (DELAY_MIN, true);
            }
            if was_welcomed || reason != last_reason {
                warn!("waiting for the edge at {}: {reason}", self.edge.address);
                last_reason = reason;
            }
            // Jitter keeps a fleet from dialling a restarted edge all at once.
            sleep(delay.mul_f64(0.5 + self.host.random.fraction() / 2.0)).await;
            delay = DELAY_MAX.min(delay.mul_f64(1.5));
        }
    }

    /// Also gives the edge's certificate, where the configuration pins none.
    async fn connect(&self) -> Result<(Box<dyn Stream>, Option<Pin>), ConnectError> {
        let address = self.edge.address.clone();
        let Connection { stream, loopback } = self.host.net.connect(&address).await?;
        let (pin, mismatch) = match self.edge.pin {
            Some(pin) => (Some(pin), NodeError::WrongCertificate { address }),
            None if !loopback => return Err(ConnectError::Untrusted(NodeError::NeedsTls { address })),
            None if !self.host.net.shares_ports() => return Ok((stream, None)),
            None => (
                self.known_edge.pin(),
                NodeError::AnotherEdge { address, file: self.known_edge.file.clone() },
            ),
        };
        match tls::connect(stream, pin).await {
            Ok((stream, seen)) => Ok((stream, self.edge.pin.is_none().then_some(seen))),
            Err(error) if tls::is_wrong_certificate(&error) => Err(ConnectError::Untrusted(mismatch)),
            Err(error) => Err(error.into()),
        }
    }

    /// Says hello, and passes the edge's frames to the driver until the link ends.
    async fn serve(&mut self, stream: Box<dyn Stream>, to_remember: Option<Pin>) -> Result<Ended, NodeError> {
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            token: self.edge.token.clone(),
            store_id: self.store_id.clone(),
            version: crate::VERSION.into(),
        };
        let (outbox, frames) = mpsc::unbounded_channel();
        outbox.send(FromNode::Hello(hello)).ok();
        self.mailbox.send(Message::Connected(outbox));

        let (mut was_welcomed, mut refusal) = (false, None);
        let deliver = |frame| {
            if matches!(frame, FromEdge::Welcome { .. }) {
                was_welcomed = true;
                if let Some(pin) = to_remember {
                    self.known_edge.remember(pin);
                }
            }
            match frame {
                FromEdge::Refused { message, try_later } => refusal = Some((message, try_later)),
                frame => self.mailbox.send(Message::Frame(frame)),
            }
            std::future::ready(())
        };
        let carried = Link::new(stream).carry(frames, deliver).await;
        self.mailbox.send(Message::Disconnected);
        let reason = match (refusal, carried) {
            (Some((message, false)), _) => return Err(NodeError::Refused(message)),
            (Some((message, true)), _) => message,
            (None, Err(error)) => error.to_string(),
            (None, Ok(())) => "the node closed the link, to register again".to_owned(),
        };
        Ok(Ended { was_welcomed, reason })
    }
}
