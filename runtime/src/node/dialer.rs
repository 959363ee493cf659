//! Keeps one link to the edge, and dials again when it is lost.

use std::io;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use super::NodeError;
use super::driver::{Mailbox, Message};
use crate::config::EdgeAccess;
use crate::host::{Host, Stream};
use crate::link::{Link, SILENCE_MAX, tls};
use crate::wire::{FromEdge, FromNode, Hello, PROTOCOL_VERSION};

const DELAY_MIN: Duration = Duration::from_millis(50);
const DELAY_MAX: Duration = Duration::from_secs(5);

/// Returns only with what no further try would mend.
pub async fn dial(host: Host, edge: EdgeAccess, store_id: String, mailbox: Mailbox) -> NodeError {
    let hello = Hello {
        protocol: PROTOCOL_VERSION,
        token: edge.token.clone(),
        store_id,
        version: crate::VERSION.into(),
    };
    let (mut delay, mut ever_welcomed, mut last_complaint) = (DELAY_MIN, false, String::new());
    loop {
        let mut welcomed = false;
        let complaint = match connect(&host, &edge).await {
            // Once the edge is known, a stranger at its address must not end the runs in progress.
            Err(Unreachable::Wrong(error)) if !ever_welcomed => return error,
            Err(error) => error.to_string(),
            Ok(stream) => {
                let (outbox, frames) = mpsc::unbounded_channel();
                outbox.send(FromNode::Hello(hello.clone())).ok();
                mailbox.send(Message::Connected(outbox));
                let mut refusal = None;
                let deliver = |frame| {
                    welcomed |= matches!(frame, FromEdge::Welcome { .. });
                    match frame {
                        FromEdge::Refused { message, try_later } => refusal = Some((message, try_later)),
                        frame => mailbox.send(Message::Frame(frame)),
                    }
                    std::future::ready(())
                };
                let ended = Link::new(stream).carry(frames, deliver).await;
                mailbox.send(Message::Disconnected);
                match (refusal, ended) {
                    (Some((message, false)), _) => return NodeError::Refused(message),
                    (Some((message, true)), _) => message,
                    (None, Err(error)) => error.to_string(),
                    (None, Ok(())) => String::new(),
                }
            }
        };
        if welcomed {
            debug!(path = "link lost");
            (delay, ever_welcomed) = (DELAY_MIN, true);
        }
        if welcomed || complaint != last_complaint {
            warn!("waiting for the edge at {}: {complaint}", edge.address);
            last_complaint = complaint;
        }
        // Jitter keeps a fleet from dialling a restarted edge all at once.
        sleep(delay.mul_f64(0.5 + host.random.fraction() / 2.0)).await;
        delay = DELAY_MAX.min(delay.mul_f64(1.5));
    }
}

#[derive(Debug, thiserror::Error)]
enum Unreachable {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Wrong(NodeError),
}

async fn connect(host: &Host, edge: &EdgeAccess) -> Result<Box<dyn Stream>, Unreachable> {
    let address = edge.address.clone();
    let connecting = async {
        let connection = host.net.connect(&address).await?;
        match edge.pin {
            None if connection.loopback => Ok(connection.stream),
            None => Err(Unreachable::Wrong(NodeError::NeedsTls { address })),
            Some(pin) => tls::connect(connection.stream, pin).await.map_err(|error| match error {
                error if tls::is_wrong_certificate(&error) => {
                    Unreachable::Wrong(NodeError::WrongCertificate { address })
                }
                error => error.into(),
            }),
        }
    };
    timeout(SILENCE_MAX, connecting).await.map_err(io::Error::from)?
}
