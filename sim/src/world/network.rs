//! The connections between machines, and the ways in which one end of them can break.

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use turmoil::net::TcpStream;

use crate::history::{Fact, History};
use crate::lock;
use crate::plan::Place;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Live,
    /// Reads and writes fail.
    Reset,
    /// Nothing arrives any more, not even the peer's close, and what is written is lost.
    Silent,
    /// What has been sent to this end arrives only once it is live again. That is at the worst moment:
    /// just as the dialler's next link is first heard, if that comes before the window's end.
    Late,
}

/// Every open end of a connection. All connections lead to an edge, so the dialler names a route.
pub struct Network {
    history: Arc<History>,
    pub ends: Mutex<Ends>,
}

#[derive(Default)]
pub struct Ends {
    pub open: BTreeMap<u64, End>,
    pub opened: u64,
}

pub struct End {
    pub socket: TcpStream,
    pub owner: Place,
    pub dialler: Place,
    pub edge: Place,
    pub opened_at: Duration,
    pub is_link: bool,
    pub fate: Fate,
    pub heard_at: Duration,
    pub has_heard: bool,
    pub has_spoken: bool,
    /// What it may still write in this tick, while its route is throttled.
    pub allowance: Option<usize>,
    pub reader: Option<Waker>,
    pub writer: Option<Waker>,
}

impl End {
    pub fn is_edges_link(&self) -> bool {
        self.is_link && self.owner.is_edge()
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
                end.meet(if end.owner.is_edge() { at_edge } else { at_dialler });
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

    /// Says how much each end of a node's links may write in the coming tick. `None` is no limit.
    pub fn throttle(&self, node: Place, allowance: Option<usize>) {
        for end in lock(&self.ends).open.values_mut().filter(|end| end.dialler == node) {
            if replace(&mut end.allowance, allowance) == Some(0) {
                end.writer.take().into_iter().for_each(Waker::wake);
            }
        }
    }

    /// The edge at the other end of a node's only link.
    pub fn edge_of(&self, node: Place) -> Option<Place> {
        let ends = lock(&self.ends);
        let mut links = ends.open.values().filter(|end| end.owner == node && end.is_link && end.has_heard);
        links.next().filter(|_| links.next().is_none()).map(|end| end.edge)
    }

    /// A machine that loses power tells nobody.
    pub fn silence_peers_of(&self, place: Place) {
        for end in lock(&self.ends).open.values_mut() {
            if end.owner != place && (end.edge == place || end.dialler == place) {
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

    pub fn close(&self, id: u64, end: End) {
        if end.is_link {
            // After a panic, ends are closed when the trace and its clock have been taken.
            let silence = self.history.now().saturating_sub(end.heard_at);
            self.history.record(Fact::LinkClosed {
                by: end.owner,
                edge: end.edge,
                node: end.dialler,
                end: id,
                silence,
            });
        }
    }
}
