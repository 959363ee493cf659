//! Whole frames, to and from bytes.

use std::sync::Arc;

use bytes::{BufMut, BytesMut};
use prost::Message;

use super::pb::{self, from_edge, from_node};
use super::{
    Call, Dispatch, Events, Frame, FromEdge, FromNode, Hello, LENGTH_BYTES, Malformed, Piece, Transport,
    events, setup, tasks,
};
use crate::config::Secret;
use crate::domain::{AttemptId, RunId};

/// Artifacts take their turns on a link as one more run would, so that they hold up no events.
static ARTIFACTS: RunId = RunId(String::new());

impl Frame for FromNode {
    fn run(&self) -> Option<&RunId> {
        match self {
            Self::Events(events) => Some(&events.attempt.run),
            Self::Call { call: Call::Deliver(delivery), .. } => Some(&delivery.attempt.run),
            Self::Call { .. } => Some(&ARTIFACTS),
            Self::Hello(_)
            | Self::Ready { .. }
            | Self::StartFailed(_)
            | Self::Leaving
            | Self::Usage { .. }
            | Self::FoldersCompared { .. } => None,
        }
    }

    fn encode(frame: Option<Self>, buffer: &mut BytesMut) {
        use from_node::Kind;
        let kind = frame.map_or(Kind::Heartbeat(pb::Empty {}), |frame| match frame {
            Self::Hello(Hello { protocol, token, store_id, version, epoch }) => {
                Kind::Hello(pb::Hello { protocol, token: token.0, store_id, version, epoch })
            }
            Self::Ready { targets, attempts, capabilities, workspace } => Kind::Ready(pb::Ready {
                workspace,
                targets: targets.into_iter().map(Into::into).collect(),
                attempts: attempts.into_iter().map(Into::into).collect(),
                capabilities: capabilities.iter().map(ToString::to_string).collect(),
            }),
            Self::StartFailed(message) => Kind::StartFailed(message),
            Self::Leaving => Kind::Leaving(pb::Empty {}),
            Self::Events(Events { attempt, first_seq, bodies, session }) => Kind::Events(pb::Events {
                attempt: Some(attempt.into()),
                first_seq,
                events: bodies.into_iter().map(Into::into).collect(),
                session,
            }),
            Self::Usage { target, reading } => Kind::Usage(events::to_usage(target, reading)),
            Self::FoldersCompared { id, same } => Kind::FoldersCompared(pb::FoldersCompared { id, same }),
            Self::Call { id, call } => Kind::Call(tasks::to_call(id, call)),
        });
        put(&pb::FromNode { kind: Some(kind) }, buffer);
    }

    fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        use from_node::Kind;
        Ok(Some(match pb::FromNode::decode(bytes).map_err(Malformed::because)?.kind {
            None | Some(Kind::Heartbeat(_)) => return Ok(None),
            Some(Kind::Hello(pb::Hello { protocol, token, store_id, version, epoch })) => {
                Self::Hello(Hello { protocol, token: Secret(token), store_id, version, epoch })
            }
            Some(Kind::Ready(pb::Ready { targets, attempts, capabilities, workspace })) => Self::Ready {
                workspace,
                targets: targets.into_iter().map(Into::into).collect(),
                attempts: attempts.into_iter().map(Into::into).collect(),
                capabilities: capabilities.iter().filter_map(|name| name.parse().ok()).collect(),
            },
            Some(Kind::StartFailed(message)) => Self::StartFailed(message),
            Some(Kind::Leaving(_)) => Self::Leaving,
            Some(Kind::Events(pb::Events { attempt, first_seq, events, session })) => Self::Events(Events {
                attempt: required(attempt)?.into(),
                first_seq,
                bodies: events.into_iter().map(Into::into).collect(),
                session,
            }),
            Some(Kind::FoldersCompared(pb::FoldersCompared { id, same })) => {
                Self::FoldersCompared { id, same }
            }
            Some(Kind::Usage(usage)) => events::from_usage(usage),
            Some(Kind::Call(call)) => {
                return Ok(tasks::from_call(call)?.map(|(id, call)| Self::Call { id, call }));
            }
        }))
    }
}

impl Frame for FromEdge {
    fn run(&self) -> Option<&RunId> {
        match self {
            Self::Dispatch(Dispatch { attempt, .. })
            | Self::Resume { attempt, .. }
            | Self::Acknowledge { attempt, .. }
            | Self::Release(attempt)
            | Self::Cancel(attempt)
            | Self::Decision { attempt, .. } => Some(&attempt.run),
            Self::CallResult { .. } => Some(&ARTIFACTS),
            Self::Welcome { .. }
            | Self::Refused { .. }
            | Self::Probe { .. }
            | Self::CompareFolders { .. } => None,
        }
    }

    fn encode(frame: Option<Self>, buffer: &mut BytesMut) {
        use from_edge::Kind;
        let at = |attempt: AttemptId, seq| pb::Cursor { attempt: Some(attempt.into()), seq };
        let kind = frame.map_or(Kind::Heartbeat(pb::Empty {}), |frame| match frame {
            Self::Welcome { alias, setup, epoch } => Kind::Welcome(setup::to_welcome(alias, setup, epoch)),
            Self::Refused { message, try_later } => Kind::Refused(pb::Refused { message, try_later }),
            Self::Dispatch(Dispatch { attempt, request, resume, cancelled }) => {
                Kind::Dispatch(pb::Dispatch {
                    attempt: Some(attempt.into()),
                    request: Some(Arc::unwrap_or_clone(request).into()),
                    resume,
                    cancelled,
                })
            }
            Self::Resume { attempt, cursor } => Kind::Resume(at(attempt, cursor)),
            Self::Acknowledge { attempt, cursor } => Kind::Acknowledge(at(attempt, cursor)),
            Self::Release(attempt) => Kind::Release(attempt.into()),
            Self::Cancel(attempt) => Kind::Cancel(attempt.into()),
            Self::Decision { attempt, approval, allow } => {
                Kind::Decision(pb::Decision { attempt: Some(attempt.into()), approval, allow })
            }
            Self::Probe { target } => Kind::Probe(target),
            Self::CallResult { id, result } => Kind::CallResult(tasks::to_result(id, result)),
            Self::CompareFolders { id, first, second } => {
                Kind::CompareFolders(pb::CompareFolders { id, first, second })
            }
        });
        put(&pb::FromEdge { kind: Some(kind) }, buffer);
    }

    fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        use from_edge::Kind;
        Ok(Some(match pb::FromEdge::decode(bytes).map_err(Malformed::because)?.kind {
            None | Some(Kind::Heartbeat(_)) => return Ok(None),
            Some(Kind::Welcome(welcome)) => setup::from_welcome(welcome)?,
            Some(Kind::Refused(pb::Refused { message, try_later })) => Self::Refused { message, try_later },
            Some(Kind::Dispatch(pb::Dispatch { attempt, request, resume, cancelled })) => {
                Self::Dispatch(Dispatch {
                    attempt: required(attempt)?.into(),
                    request: Arc::new(required(request)?.try_into()?),
                    resume,
                    cancelled,
                })
            }
            Some(Kind::Resume(pb::Cursor { attempt, seq })) => {
                Self::Resume { attempt: required(attempt)?.into(), cursor: seq }
            }
            Some(Kind::Acknowledge(pb::Cursor { attempt, seq })) => {
                Self::Acknowledge { attempt: required(attempt)?.into(), cursor: seq }
            }
            Some(Kind::Release(attempt)) => Self::Release(attempt.into()),
            Some(Kind::Cancel(attempt)) => Self::Cancel(attempt.into()),
            Some(Kind::Decision(pb::Decision { attempt, approval, allow })) => {
                Self::Decision { attempt: required(attempt)?.into(), approval, allow }
            }
            Some(Kind::Probe(target)) => Self::Probe { target },
            Some(Kind::CallResult(result)) => {
                let (id, result) = tasks::from_result(result);
                Self::CallResult { id, result }
            }
            Some(Kind::CompareFolders(pb::CompareFolders { id, first, second })) => {
                Self::CompareFolders { id, first, second }
            }
        }))
    }
}

impl Transport {
    pub fn encode(self, buffer: &mut BytesMut) {
        use pb::transport::Kind;
        let kind = match self {
            Self::Piece(Piece { frame, bytes, last }) => Kind::Piece(pb::Piece { frame, bytes, last }),
            Self::Received(bytes) => Kind::Received(bytes),
        };
        put(&pb::Transport { kind: Some(kind) }, buffer);
    }

    /// `None` is any other message.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        use pb::transport::Kind;
        Ok(pb::Transport::decode(bytes).map_err(Malformed::because)?.kind.map(|kind| match kind {
            Kind::Piece(pb::Piece { frame, bytes, last }) => Self::Piece(Piece { frame, bytes, last }),
            Kind::Received(bytes) => Self::Received(bytes),
        }))
    }
}

fn put(message: &impl Message, buffer: &mut BytesMut) {
    let length = message.encoded_len();
    buffer.reserve(LENGTH_BYTES + length);
    // The limits on requests and events keep a frame far below 4 GiB.
    buffer.put_u32(length as u32);
    message.encode(buffer).expect("a BytesMut grows as needed");
}

pub fn required<T>(field: Option<T>) -> Result<T, Malformed> {
    field.ok_or_else(|| Malformed::because("a field is missing"))
}

impl From<AttemptId> for pb::Attempt {
    fn from(AttemptId { run, number }: AttemptId) -> Self {
        Self { run: run.0, number }
    }
}

impl From<pb::Attempt> for AttemptId {
    fn from(pb::Attempt { run, number }: pb::Attempt) -> Self {
        Self { run: RunId(run), number }
    }
}
