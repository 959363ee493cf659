//! The frames of the link. Protobuf's types stay in this module.
//!
//! Every conversion names each field of what it takes apart and of what it builds, with no `..`, so
//! that a new field does not compile until it is carried or knowingly left out.

mod events;
mod frames;
mod request;
mod setup;
mod tasks;
#[cfg(test)]
mod tests;

#[allow(clippy::all, reason = "generated")]
mod pb {
    include!(concat!(env!("OUT_DIR"), "/iop.link.rs"));
}

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BytesMut;

use crate::config::{NodeSetup, Secret};
use crate::domain::usage::Reading;
use crate::domain::{
    Artifact, AttemptId, Body, Capability, Checkpoint, Digest, Request, RunId, Target, TaskId,
};

pub const PROTOCOL_VERSION: u32 = 1;
/// The length that stands before each message.
pub const LENGTH_BYTES: usize = size_of::<u32>();

#[derive(Clone, Debug, PartialEq)]
pub enum FromNode {
    Hello(Hello),
    Ready {
        targets: Vec<Target>,
        attempts: Vec<AttemptId>,
        capabilities: BTreeSet<Capability>,
        workspace: Option<String>,
    },
    StartFailed(String),
    Leaving,
    Events(Events),
    Usage {
        target: String,
        reading: Result<Reading, String>,
    },
    FoldersCompared {
        id: u64,
        same: bool,
    },
    Call {
        id: u64,
        call: Call,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum FromEdge {
    Welcome { alias: String, setup: NodeSetup, epoch: Option<u64> },
    Refused { message: String, try_later: bool },
    Dispatch(Dispatch),
    Resume { attempt: AttemptId, cursor: u64 },
    Acknowledge { attempt: AttemptId, cursor: u64 },
    Release(AttemptId),
    Cancel(AttemptId),
    Decision { attempt: AttemptId, approval: String, allow: bool },
    Probe { target: String },
    CompareFolders { id: u64, first: Option<String>, second: Option<String> },
    CallResult { id: u64, result: CallResult },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Hello {
    pub protocol: u32,
    pub token: Secret,
    pub store_id: String,
    pub version: String,
    pub epoch: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dispatch {
    pub attempt: AttemptId,
    /// What only the edge needs, such as `metadata`, does not cross the link.
    pub request: Arc<Request>,
    pub resume: Option<String>,
    pub cancelled: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Events {
    pub attempt: AttemptId,
    pub first_seq: u64,
    pub bodies: Vec<Body>,
    pub session: Option<String>,
}

/// What a node asks of the edge for a task. Each is safe to repeat.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    GetPiece { digest: Digest, number: u64 },
    PutPiece { digest: Digest, number: u64, data: Vec<u8> },
    Seal(Artifact),
    Deliver(Box<Delivery>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delivery {
    pub task: TaskId,
    pub attempt: AttemptId,
    pub checkpoint: Checkpoint,
}

#[derive(Clone, Debug, PartialEq)]
pub enum CallResult {
    /// With the piece, if one was asked for.
    Done(Vec<u8>),
    /// The edge lacks a piece or an artifact that the call names.
    Missing,
    Refused(String),
    TryLater,
}

/// What the two ends of a link tell each other, apart from the frames that they carry.
#[derive(Clone, Debug, PartialEq)]
pub enum Transport {
    Piece(Piece),
    /// The bytes that this end has read so far.
    Received(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub frame: u64,
    pub bytes: Vec<u8>,
    pub last: bool,
}

pub trait Frame: Sized + Send {
    /// The run that it is about.
    fn run(&self) -> Option<&RunId>;
    /// `None` is a heartbeat.
    fn encode(frame: Option<Self>, buffer: &mut BytesMut);
    /// `None` is a heartbeat, a [`Transport`], or a kind of frame from a newer peer.
    fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed>;
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the peer sent a frame that this build cannot read ({0}); check that both ends are iop, and upgrade the older"
)]
pub struct Malformed(String);

impl Malformed {
    pub fn because(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

fn json<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, Malformed> {
    serde_json::from_str(text).map_err(Malformed::because)
}

fn time(milliseconds: Option<i64>) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_millisecond(milliseconds?).ok()
}
