//! A program's sockets: turmoil's TCP, subject to the [network](super::network).

use std::io;
use std::mem::replace;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use async_trait::async_trait;
use iop::host::{Connection, Listener, Net};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

use super::incarnation::Incarnation;
use super::network::{End, Fate};
use crate::addresses::LINK_PORT;
use crate::history::Fact;
use crate::lock;
use crate::plan::{Place, Seam};

/// turmoil's window counts writes, so only bounded writes let a slow reader push back.
const SEGMENT_BYTES_MAX: usize = 1400;

struct Stream {
    program: Incarnation,
    id: u64,
}

impl Stream {
    fn open(program: &Incarnation, socket: TcpStream, dialler: Place, port: u16) -> Connection {
        let end = End {
            socket,
            owner: program.place,
            dialler,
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
            if !replace(&mut end.has_spoken, true) && end.is_edges_link() {
                self.program.history.record(Fact::LinkAnswered { node: end.dialler, end: self.id });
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
        let dialler = turmoil::reverse_lookup(from.ip()).and_then(|name| Place::named(&name));
        Stream::open(&self.program, socket, dialler.expect("every host is a place"), self.address().port())
    }

    fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("a listener has an address")
    }
}

#[async_trait]
impl Net for Incarnation {
    async fn connect(&self, address: &str) -> io::Result<Connection> {
        self.halt_if_over().await;
        if let Some(connection) = self.call_model_api(address).or_else(|| self.call_receiver(address)) {
            return Ok(connection);
        }
        let socket = TcpStream::connect(address).await?;
        let port = socket.peer_addr()?.port();
        Ok(Stream::open(self, socket, self.place, port))
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(Port { program: self.clone(), listener: TcpListener::bind(address).await? }))
    }
}
