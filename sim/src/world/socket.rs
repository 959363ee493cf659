//! A program's sockets: turmoil's TCP, subject to the [network](super::network).

use std::io;
use std::mem::replace;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use iop::host::{Connection, Listener, Net};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

use super::incarnation::Incarnation;
use super::network::{End, Fate};
use crate::addresses::LINK_PORT;
use crate::history::{Fact, LeaseStep};
use crate::lock;
use crate::plan::{Place, Seam};

/// turmoil's window counts writes, so only bounded writes let a slow reader push back.
const SEGMENT_BYTES_MAX: usize = 1400;
/// A request that is served sooner after a renewal is not worth a line in the history.
const USUAL_LEASE_AGE_MAX: Duration = Duration::from_secs(1);
/// The share of clients' connections that go to any edge, as from a load balancer that is behind the times.
const STRAY_SHARE: f64 = 0.15;

struct Stream {
    program: Incarnation,
    id: u64,
}

impl Stream {
    fn open(program: &Incarnation, socket: TcpStream, dialler: Place, edge: Place, port: u16) -> Connection {
        let end = End {
            socket,
            owner: program.place,
            dialler,
            edge,
            opened_at: program.history.now(),
            is_link: port == LINK_PORT,
            fate: Fate::Live,
            heard_at: program.history.now(),
            has_heard: false,
            has_spoken: false,
            allowance: None,
            reader: None,
            writer: None,
        };
        let mut ends = lock(&program.network.ends);
        ends.opened += 1;
        let id = ends.opened;
        ends.open.insert(id, end);
        // Off loopback a link uses TLS, whose random bytes would differ from one replay to the next.
        Connection { stream: Box::new(Self { program: program.clone(), id }), loopback: true }
    }

    fn note_answer(&self, end: &End, first_bytes: &[u8]) {
        let history = &self.program.history;
        if end.is_link {
            history.record(Fact::LinkAnswered { edge: end.edge, node: end.dialler, end: self.id });
        } else if self.program.plan.standbys > 0 && first_bytes.starts_with(b"HTTP/1.1 2") {
            let renewed_at = lock(&self.program.lease).renewed_at.get(&end.edge).copied();
            let age = renewed_at.map_or(Duration::MAX, |at| end.opened_at.saturating_sub(at));
            if age > USUAL_LEASE_AGE_MAX {
                history.record(Fact::Lease(end.edge, LeaseStep::Served(age)));
            }
        }
    }

    fn with<T>(&self, work: impl FnOnce(&mut End) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        match lock(&self.program.network.ends).open.get_mut(&self.id) {
            Some(_) if self.program.is_over() => Poll::Pending,
            Some(end) if end.fate == Fate::Reset => Poll::Ready(Err(io::ErrorKind::ConnectionReset.into())),
            Some(end) => work(end),
            None => Poll::Pending,
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut redialled = None;
        let read = self.with(|end| {
            end.reader = Some(cx.waker().clone());
            if end.fate != Fate::Live {
                return Poll::Pending;
            }
            let before = buf.filled().len();
            ready!(Pin::new(&mut end.socket).poll_read(cx, buf))?;
            if buf.filled().len() > before {
                end.heard_at = self.program.history.now();
                self.program.history.note_traffic(self.id, buf.filled().len() - before);
                redialled =
                    (!replace(&mut end.has_heard, true) && end.is_edges_link()).then_some(end.dialler);
            }
            Poll::Ready(Ok(()))
        });
        redialled.into_iter().for_each(|dialler| self.program.network.deliver_late(dialler));
        read
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.with(|end| {
            end.writer = Some(cx.waker().clone());
            if !replace(&mut end.has_spoken, true) && end.owner.is_edge() {
                self.note_answer(end, bytes);
            }
            if end.fate == Fate::Silent {
                return Poll::Ready(Ok(bytes.len()));
            }
            let most = end.allowance.unwrap_or(usize::MAX).min(SEGMENT_BYTES_MAX);
            if most == 0 {
                return Poll::Pending;
            }
            let written = ready!(Pin::new(&mut end.socket).poll_write(cx, &bytes[..bytes.len().min(most)]))?;
            end.allowance = end.allowance.map(|allowance| allowance - written);
            Poll::Ready(Ok(written))
        }));
        self.program.pass(Seam::AfterSend);
        Poll::Ready(written)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.with(|end| Pin::new(&mut end.socket).poll_shutdown(cx))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.program.is_over() {
            let end = lock(&self.program.network.ends).open.remove(&self.id);
            end.into_iter().for_each(|end| self.program.network.close(self.id, end));
        }
    }
}

struct Port {
    program: Incarnation,
    listener: TcpListener,
}

#[async_trait]
impl Listener for Port {
    async fn accept(&mut self) -> Connection {
        let (socket, from) = self.listener.accept().await.expect("turmoil's accept does not fail");
        Stream::open(&self.program, socket, place_of(from), self.program.place, self.address().port())
    }

    fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("a listener has an address")
    }
}

fn place_of(address: SocketAddr) -> Place {
    turmoil::reverse_lookup(address.ip()).and_then(|name| Place::named(&name)).expect("every host is a place")
}

impl Incarnation {
    /// Clients know one name for all the edges.
    fn balanced(&self, address: &str) -> String {
        if self.place != Place::Clients || self.plan.standbys == 0 {
            return address.to_owned();
        }
        let mut dice = lock(&self.dice);
        let edge = if dice.chance(STRAY_SHARE) {
            dice.pick(&Vec::from_iter(self.plan.edges()))
        } else {
            self.leader()
        };
        address.replacen(&Place::Edge.to_string(), &edge.to_string(), 1)
    }
}

#[async_trait]
impl Net for Incarnation {
    async fn connect(&self, address: &str) -> io::Result<Connection> {
        self.halt_if_over().await;
        if let Some(connection) = self.call_model_api(address).or_else(|| self.call_receiver(address)) {
            return Ok(connection);
        }
        let socket = TcpStream::connect(self.balanced(address).as_str()).await?;
        let peer = socket.peer_addr()?;
        Ok(Stream::open(self, socket, self.place, place_of(peer), peer.port()))
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(Port { program: self.clone(), listener: TcpListener::bind(address).await? }))
    }
}
