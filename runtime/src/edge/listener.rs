//! The port that nodes dial.

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;
use tracing::debug;

use super::Edge;
use super::calls::Calls;
use super::core::LinkId;
use super::driver::{Mailbox, Message};
use crate::host::{Connection, Listener};
use crate::limits::HELLO_BYTES_MAX;
use crate::link::{Link, LinkError, tls};
use crate::unauthenticated::{Ticket, Unauthenticated};
use crate::wire::{FromEdge, FromNode};

/// Returns when the driver has stopped.
pub async fn accept(mut listener: Box<dyn Listener>, acceptor: TlsAcceptor, mailbox: Mailbox, edge: Edge) {
    let unauthenticated = Unauthenticated::new(listener.descriptors_max());
    loop {
        let connection = tokio::select! {
            biased;
            () = mailbox.closed() => return,
            connection = listener.accept() => connection,
        };
        let (ticket, acceptor, mailbox) = (unauthenticated.admit(), acceptor.clone(), mailbox.clone());
        let (id, edge) = (edge.new_link_id(), edge.clone());
        tokio::spawn(async move {
            // The driver hears of a link's end only if it has heard its hello.
            let mut introduced = false;
            tokio::select! {
                biased;
                ended = serve(id, connection, acceptor, &ticket, &mailbox, &edge, &mut introduced) => {
                    if let Err(error) = ended {
                        debug!("link {} ended: {error}", id.0);
                    }
                }
                () = ticket.evicted() => {}
            }
            if introduced {
                mailbox.send(Message::Disconnected(id)).await.ok();
            }
        });
    }
}

async fn serve(
    id: LinkId,
    Connection { stream, loopback }: Connection,
    acceptor: TlsAcceptor,
    ticket: &Ticket,
    mailbox: &Mailbox,
    edge: &Edge,
    introduced: &mut bool,
) -> Result<(), LinkError> {
    // The first byte tells TLS from the plain frames that an older node sends on loopback.
    let mut stream = BufReader::with_capacity(1, stream);
    let is_tls = stream.fill_buf().await?.first() == Some(&tls::HANDSHAKE_BYTE);
    let mut link = if is_tls {
        Link::new(Box::new(acceptor.accept(stream).await?))
    } else {
        Link::new(Box::new(stream))
    };
    let FromNode::Hello(hello) = link.first(HELLO_BYTES_MAX).await? else { return Ok(()) };

    let (outbox, frames) = mpsc::unbounded_channel();
    if !is_tls && !loopback {
        let message =
            "a link from another machine needs TLS; use the join string from `iop add-node`".to_owned();
        outbox.send(FromEdge::Refused { message, try_later: false }).ok();
        drop(outbox);
        return link.send_and_close(frames).await;
    }
    let calls = &Calls::new(edge, id, &outbox);
    let (verdict, welcomed) = tokio::sync::oneshot::channel();
    *introduced = mailbox.send(Message::Hello { link: id, hello, loopback, outbox, verdict }).await.is_ok();
    if welcomed.await != Ok(true) {
        return link.send_and_close(frames).await;
    }
    ticket.authenticate();
    link.carry(frames, |frame| async move {
        match frame {
            FromNode::Call { id, call } => calls.serve(id, call).await,
            frame => _ = mailbox.send(Message::Frame(id, frame)).await,
        }
    })
    .await
}
