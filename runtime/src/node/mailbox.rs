//! What the node's tasks tell its driver.

use std::sync::Arc;

use tokio::sync::mpsc;

use super::adapter_set::AdapterSet;
use super::core::Input;
use super::error::NodeError;
use crate::domain::usage::Reading;
use crate::wire::{FromEdge, FromNode};

pub enum Message {
    /// A link that the edge has welcomed, and the way to send on it.
    Connected(mpsc::UnboundedSender<FromNode>),
    Frame(FromEdge),
    Disconnected,
    /// No further dialling would help.
    DialFailed(NodeError),
    Started(Arc<AdapterSet>),
    /// The node's first adapters did not start.
    StartFailed(NodeError),
    /// A target that was broken works.
    Recovered,
    Core(Input),
    Usage {
        target: String,
        reading: Result<Reading, String>,
    },
}

/// Unbounded, since each sender has a bound of its own: a run its sink's room, the edge `max_runs`.
#[derive(Clone)]
pub struct Mailbox(mpsc::UnboundedSender<Message>);

impl Mailbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Message>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// Once the driver has stopped, the message is dropped.
    pub fn send(&self, message: Message) {
        self.0.send(message).ok();
    }
}
