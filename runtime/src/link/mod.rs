//! Frames over a byte stream, with heartbeats and flow control. The edge and a node use the same code.

mod pieces;
mod send_queue;
#[cfg(test)]
mod tests;
pub mod tls;

use std::io;
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::codec::{Decoder, LengthDelimitedCodec};

use self::pieces::{Assembler, PIECE_BYTES};
use self::send_queue::SendQueue;
use crate::host::Stream;
use crate::limits::FRAME_BYTES_MAX;
use crate::wire::{Frame, LENGTH_BYTES, Malformed, Transport};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(4);
/// Three intervals, so that one late heartbeat does not end a link.
pub const SILENCE_MAX: Duration = Duration::from_secs(12);
/// For a peer that is heard, but takes nothing. It is long because a write waits until the kernel has
/// sent a third of its buffer, which can be megabytes.
const STALL_MAX: Duration = Duration::from_mins(5);
/// How long a link that is being closed may go on sending. What it does not send, the next one will.
const CLOSE_WAIT: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the peer closed the link")]
    Closed,
    #[error("nothing crossed the link for {} s", SILENCE_MAX.as_secs())]
    Silent,
    #[error("the peer does not read what it is sent")]
    Stalled,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

pub struct Link {
    stream: Box<dyn Stream>,
    incoming: Incoming,
}

/// What the reading half of a link tells the writing half. Both count bytes from the link's start.
#[derive(Clone, Copy, Default)]
struct Progress {
    /// To be reported to the peer.
    received: u64,
    /// The peer's latest report. A peer of the first release makes none.
    peer_received: Option<u64>,
}

impl Link {
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, incoming: Incoming::default() }
    }

    /// Reads the first frame, from a peer that is not yet trusted with a large one.
    pub async fn first<In: Frame>(&mut self, bytes_max: usize) -> Result<In, LinkError> {
        loop {
            if let Some(frame) = In::decode(&self.incoming.next(&mut self.stream, bytes_max).await?)? {
                return Ok(frame);
            }
        }
    }

    /// For a peer that is refused: sends what `outbox` has and closes the link, reading nothing more.
    pub async fn send_and_close<Out: Frame>(
        self,
        outbox: mpsc::UnboundedReceiver<Out>,
    ) -> Result<(), LinkError> {
        let (_no_reader, progress) = watch::channel(Progress::default());
        write_frames(self.stream, outbox, progress).await
    }

    /// Carries frames both ways until the link fails, or until `outbox` is closed and empty. The frames
    /// of one run keep their order; a frame may overtake those of another run.
    pub async fn carry<In: Frame, Out: Frame, Delivery: Future<Output = ()>>(
        self,
        outbox: mpsc::UnboundedReceiver<Out>,
        deliver: impl FnMut(In) -> Delivery,
    ) -> Result<(), LinkError> {
        let (reader, writer) = tokio::io::split(self.stream);
        let (report, progress) = watch::channel(Progress::default());
        tokio::select! {
            biased;
            ended = write_frames(writer, outbox, progress) => ended,
            ended = read_frames(reader, self.incoming, &report, deliver) => ended,
        }
    }
}

/// Bytes from the peer, cut into messages.
#[derive(Default)]
struct Incoming {
    buffer: BytesMut,
    /// The bytes of all the messages so far.
    total: u64,
}

impl Incoming {
    async fn next(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
        bytes_max: usize,
    ) -> Result<BytesMut, LinkError> {
        let mut codec = LengthDelimitedCodec::builder().max_frame_length(bytes_max).new_codec();
        loop {
            if let Some(message) = codec.decode(&mut self.buffer)? {
                self.total += (LENGTH_BYTES + message.len()) as u64;
                return Ok(message);
            }
            self.buffer.reserve(4096);
            // Any byte counts as life, so that a large frame may take its time on a slow link.
            match timeout(SILENCE_MAX, reader.read_buf(&mut self.buffer)).await {
                Err(_) => return Err(LinkError::Silent),
                Ok(Ok(0)) => return Err(LinkError::Closed),
                // How TLS reports a peer that went without a word.
                Ok(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Err(LinkError::Closed);
                }
                Ok(read) => read?,
            };
        }
    }
}

async fn read_frames<In: Frame, Delivery: Future<Output = ()>>(
    mut reader: impl AsyncRead + Unpin,
    mut incoming: Incoming,
    progress: &watch::Sender<Progress>,
    mut deliver: impl FnMut(In) -> Delivery,
) -> Result<(), LinkError> {
    let (mut assembler, mut reported) = (Assembler::default(), 0);
    loop {
        let message = incoming.next(&mut reader, FRAME_BYTES_MAX).await?;
        if incoming.total - reported >= PIECE_BYTES as u64 {
            reported = incoming.total;
            progress.send_modify(|progress| progress.received = reported);
        }
        let frame = match In::decode(&message)? {
            Some(frame) => Some(frame),
            None => match Transport::decode(&message)? {
                Some(Transport::Piece(piece)) => match assembler.add(piece)? {
                    Some(whole) => In::decode(&whole)?,
                    None => None,
                },
                Some(Transport::Received(bytes)) => {
                    progress.send_modify(|progress| progress.peer_received = Some(bytes));
                    None
                }
                None => None,
            },
        };
        if let Some(frame) = frame {
            deliver(frame).await;
        }
    }
}

/// A write has no short time limit: the reading half finds a dead link by its silence.
async fn write_frames<Out: Frame>(
    mut writer: impl AsyncWrite + Unpin,
    mut outbox: mpsc::UnboundedReceiver<Out>,
    mut progress: watch::Receiver<Progress>,
) -> Result<(), LinkError> {
    let mut queue = SendQueue::new(Instant::now());
    let (mut wrote_at, mut is_flushed, mut close_by) = (Instant::now(), true, None);
    while close_by.is_none() || !queue.is_empty() {
        let now = Instant::now();
        queue.fill(now);
        let has_output = !queue.output().is_empty() || !is_flushed;
        let give_up_at = close_by.unwrap_or(queue.moved_at() + STALL_MAX);
        if now >= give_up_at {
            return Err(LinkError::Stalled);
        }
        // Frames are taken first, so that those which wait are written together.
        tokio::select! {
            biased;
            frame = outbox.recv(), if close_by.is_none() => match frame {
                Some(frame) => queue.push(frame),
                None => close_by = Some(Instant::now() + CLOSE_WAIT),
            },
            Ok(()) = progress.changed() => {
                let Progress { received, peer_received } = *progress.borrow_and_update();
                queue.set_received(received);
                if let Some(bytes) = peer_received {
                    queue.set_peer_received(Instant::now(), bytes);
                }
            }
            written = write_or_flush(&mut writer, queue.output()), if has_output => {
                let written = written?;
                (wrote_at, is_flushed) = (Instant::now(), written == 0);
                queue.consume(wrote_at, written);
            }
            () = sleep_until(give_up_at), if has_output => {}
            () = sleep_until(give_up_at.min(wrote_at + HEARTBEAT_INTERVAL)), if !has_output => {
                queue.push_heartbeat::<Out>();
            }
        }
    }
    Ok(timeout(CLOSE_WAIT, writer.shutdown()).await.map_err(|_| LinkError::Stalled)??)
}

/// Writes some of `bytes` and says how many. With none to write, it flushes.
async fn write_or_flush(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> Result<usize, LinkError> {
    if bytes.is_empty() {
        writer.flush().await?;
        return Ok(0);
    }
    match writer.write(bytes).await? {
        0 => Err(LinkError::Closed),
        written => Ok(written),
    }
}
