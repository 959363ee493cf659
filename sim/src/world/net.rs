//! turmoil's TCP, with the ways in which one end of a connection can break.

use std::collections::BTreeMap;
use std::io;
use std::mem::replace;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use async_trait::async_trait;
use iop::host::{Connection, Listener, Net};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::{TcpListener, TcpStream};

use super::machine::Life;
use super::programs::LINK_PORT;
use crate::history::{Fact, History};
use crate::lock;
use crate::plan::{Place, Seam};

/// turmoil's window counts writes, so only bounded writes let a slow reader push back.
const SEGMENT_BYTES_MAX: usize = 1400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Live,
    /// Reads and writes fail.
    Reset,
    /// Nothing arrives any more, not even the peer's close, and what is written is lost.
    Silent,
    /// What has been sent to this end arrives only once it is live again. That is at the worst moment:
    /// just as the dialler's next link is first heard, if that comes before the spell's end.
    Late,
}

/// Every open end of a connection. All connections lead to the edge, so the dialler names a route.
pub struct Network {
    history: Arc<History>,
    ends: Mutex<Ends>,
}

#[derive(Default)]
struct Ends {
    open: BTreeMap<u64, End>,
    opened: u64,
}

struct End {
    socket: TcpStream,
    owner: Place,
    dialler: Place,
    is_link: bool,
    fate: Fate,
    heard_at: Duration,
    has_heard: bool,
    has_spoken: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl End {
    fn is_edges_link(&self) -> bool {
        self.is_link && self.owner == Place::Edge
    }

    fn meet(&mut self, fate: Fate) {
        self.fate = fate;
        self.reader.take().into_iter().chain(self.writer.take()).for_each(Waker::wake);
    }
}

impl Network {
    pub fn new(history: Arc<History>) -> Self {
        Self { history, ends: Mutex::default() }
    }

    /// Breaks the connections that `dialler` has open now.
    pub fn sever(&self, dialler: Place, at_dialler: Fate, at_edge: Fate) {
        for end in lock(&self.ends).open.values_mut() {
            if end.dialler == dialler && end.fate == Fate::Live {
                end.meet(if end.owner == Place::Edge { at_edge } else { at_dialler });
            }
        }
    }

    pub fn deliver_late(&self, dialler: Place) {
        for end in lock(&self.ends).open.values_mut() {
            if end.dialler == dialler && end.fate == Fate::Late {
                end.meet(Fate::Live);
            }
        }
    }

    /// A machine that loses power tells nobody.
    pub fn silence_peers_of(&self, place: Place) {
        for end in lock(&self.ends).open.values_mut() {
            if end.owner != place && (place == Place::Edge || end.dialler == place) {
                end.meet(Fate::Silent);
            }
        }
    }

    /// Closes what a dead program left open. tokio drops a runtime's tasks in an order that depends
    /// on the whole process, so they must not close their own.
    pub fn close_all_of(&self, place: Place) {
        let ends: Vec<_> = lock(&self.ends).open.extract_if(.., |_, end| end.owner == place).collect();
        ends.into_iter().for_each(|(id, end)| self.close(id, end));
    }

    fn close(&self, id: u64, end: End) {
        if end.is_link {
            // After a panic, ends are closed when the trace and its clock have been taken.
            let silence = self.history.now().saturating_sub(end.heard_at);
            self.history.record(Fact::LinkClosed { by: end.owner, node: end.dialler, end: id, silence });
        }
    }
}

struct Stream {
    life: Life,
    id: u64,
}

impl Stream {
    fn open(life: &Life, socket: TcpStream, dialler: Place, port: u16) -> Connection {
        let end = End {
            socket,
            owner: life.place,
            dialler,
            is_link: port == LINK_PORT,
            fate: Fate::Live,
            heard_at: life.history.now(),
            has_heard: false,
            has_spoken: false,
            reader: None,
            writer: None,
        };
        let mut ends = lock(&life.network.ends);
        ends.opened += 1;
        let id = ends.opened;
        ends.open.insert(id, end);
        // Off loopback a link uses TLS, whose random bytes would differ from one replay to the next.
        Connection { stream: Box::new(Self { life: life.clone(), id }), loopback: true }
    }

    fn with<T>(&self, work: impl FnOnce(&mut End) -> Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        match lock(&self.life.network.ends).open.get_mut(&self.id) {
            Some(_) if self.life.is_over() => Poll::Pending,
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
                end.heard_at = self.life.history.now();
                self.life.history.note_traffic(self.id, buf.filled().len() - before);
                redialled =
                    (!replace(&mut end.has_heard, true) && end.is_edges_link()).then_some(end.dialler);
            }
            Poll::Ready(Ok(()))
        });
        redialled.into_iter().for_each(|dialler| self.life.network.deliver_late(dialler));
        read
    }
}

impl AsyncWrite for Stream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = ready!(self.with(|end| {
            end.writer = Some(cx.waker().clone());
            if !replace(&mut end.has_spoken, true) && end.is_edges_link() {
                self.life.history.record(Fact::LinkAnswered { node: end.dialler, end: self.id });
            }
            if end.fate == Fate::Silent {
                return Poll::Ready(Ok(bytes.len()));
            }
            Pin::new(&mut end.socket).poll_write(cx, &bytes[..bytes.len().min(SEGMENT_BYTES_MAX)])
        }));
        self.life.pass(Seam::AfterSend);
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
        if !self.life.is_over() {
            let end = lock(&self.life.network.ends).open.remove(&self.id);
            end.into_iter().for_each(|end| self.life.network.close(self.id, end));
        }
    }
}

struct Port {
    life: Life,
    listener: TcpListener,
}

#[async_trait]
impl Listener for Port {
    async fn accept(&mut self) -> Connection {
        let (socket, from) = self.listener.accept().await.expect("turmoil's accept does not fail");
        let dialler = turmoil::reverse_lookup(from.ip()).and_then(|name| Place::named(&name));
        Stream::open(&self.life, socket, dialler.expect("every host is a place"), self.address().port())
    }

    fn address(&self) -> SocketAddr {
        self.listener.local_addr().expect("a listener has an address")
    }
}

#[async_trait]
impl Net for Life {
    async fn connect(&self, address: &str) -> io::Result<Connection> {
        self.halt_if_over().await;
        if let Some(connection) = self.call_model_api(address) {
            return Ok(connection);
        }
        let socket = TcpStream::connect(address).await?;
        let port = socket.peer_addr()?.port();
        Ok(Stream::open(self, socket, self.place, port))
    }

    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>> {
        Ok(Box::new(Port { life: self.clone(), listener: TcpListener::bind(address).await? }))
    }
}
