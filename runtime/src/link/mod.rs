//! Frames over a byte stream, with heartbeats. The edge and a node use the same code.

pub mod tls;

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use crate::host::Stream;
use crate::limits::FRAME_BYTES_MAX;
use crate::wire::{Frame, Malformed};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(4);
/// Three intervals, so that one late heartbeat does not end a link.
pub const SILENCE_MAX: Duration = Duration::from_secs(12);
/// Frames that wait are written together, up to about this much.
const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the peer closed the link")]
    Closed,
    #[error("nothing crossed the link for {} s", SILENCE_MAX.as_secs())]
    Silent,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

pub struct Link {
    stream: Box<dyn Stream>,
    received: BytesMut,
}

impl Link {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, received: BytesMut::new() }
    }

    /// Reads the first frame, from a peer that is not yet trusted with a large one.
    pub async fn first<In: Frame>(&mut self, bytes_max: usize) -> Result<In, LinkError> {
        next_frame(&mut self.stream, &mut self.received, bytes_max).await
    }

    /// Says what there is to say to a peer that is refused, and hears no more of it.
    pub async fn dismiss<Out: Frame>(self, outbox: mpsc::UnboundedReceiver<Out>) -> Result<(), LinkError> {
        write_frames(self.stream, outbox).await
    }

    /// Carries frames both ways until the link fails, or until `outbox` is closed and empty.
    pub async fn carry<In: Frame, Out: Frame, Delivery: Future<Output = ()>>(
        mut self,
        outbox: mpsc::UnboundedReceiver<Out>,
        mut deliver: impl FnMut(In) -> Delivery,
    ) -> Result<(), LinkError> {
        let (mut reader, writer) = tokio::io::split(self.stream);
        let reading = async {
            loop {
                deliver(next_frame(&mut reader, &mut self.received, FRAME_BYTES_MAX).await?).await;
            }
        };
        tokio::select! {
            biased;
            ended = write_frames(writer, outbox) => ended,
            ended = reading => ended,
        }
    }
}

async fn next_frame<In: Frame>(
    reader: &mut (impl AsyncRead + Unpin),
    received: &mut BytesMut,
    bytes_max: usize,
) -> Result<In, LinkError> {
    let mut codec = LengthDelimitedCodec::builder().max_frame_length(bytes_max).new_codec();
    loop {
        while let Some(bytes) = codec.decode(received)? {
            if let Some(frame) = In::decode(&bytes)? {
                return Ok(frame);
            }
        }
        received.reserve(4096);
        // Any byte counts as life, so that a large frame may take its time on a slow link.
        if patiently(reader.read_buf(received)).await? == 0 {
            return Err(LinkError::Closed);
        }
    }
}

async fn write_frames<Out: Frame>(
    mut writer: impl AsyncWrite + Unpin,
    mut outbox: mpsc::UnboundedReceiver<Out>,
) -> Result<(), LinkError> {
    loop {
        let frame = match timeout(HEARTBEAT_INTERVAL, outbox.recv()).await {
            Ok(None) => return patiently(writer.shutdown()).await,
            Ok(frame) => frame,
            Err(_) => None,
        };
        let mut buffer = BytesMut::with_capacity(512);
        Out::encode(frame, &mut buffer);
        while buffer.len() < WRITE_BYTES
            && let Ok(frame) = outbox.try_recv()
        {
            Out::encode(Some(frame), &mut buffer);
        }
        while buffer.has_remaining() {
            if patiently(writer.write_buf(&mut buffer)).await? == 0 {
                return Err(LinkError::Closed);
            }
        }
        patiently(writer.flush()).await?;
    }
}

async fn patiently<T>(step: impl Future<Output = io::Result<T>>) -> Result<T, LinkError> {
    Ok(timeout(SILENCE_MAX, step).await.map_err(|_| LinkError::Silent)??)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::FromNode;

    async fn carry_nothing(stream: tokio::io::DuplexStream) -> Result<(), LinkError> {
        let (_keep, outbox) = mpsc::unbounded_channel::<FromNode>();
        Link::new(Box::new(stream)).carry(outbox, |_: FromNode| async {}).await
    }

    #[tokio::test(start_paused = true)]
    async fn heartbeats_keep_an_idle_link_open() {
        let (one, other) = tokio::io::duplex(64);
        let both = async { tokio::join!(carry_nothing(one), carry_nothing(other)) };
        assert!(timeout(SILENCE_MAX * 10, both).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_peer_is_found_within_15_seconds() {
        let (one, _silent) = tokio::io::duplex(64);
        assert!(matches!(
            timeout(Duration::from_secs(15), carry_nothing(one)).await,
            Ok(Err(LinkError::Silent))
        ));
    }

    #[tokio::test]
    async fn a_frame_past_the_limit_is_refused_by_its_length_alone() {
        let (one, mut other) = tokio::io::duplex(64);
        other.write_u32(FRAME_BYTES_MAX as u32 + 1).await.unwrap();
        assert!(matches!(carry_nothing(one).await, Err(LinkError::Io(_))));
    }
}
