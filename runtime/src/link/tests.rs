//! Links over a slow path with deep buffers, on a paused clock.

use tokio::io::DuplexStream;
use tokio::time::sleep;

use super::*;
use crate::domain::{AttemptId, Request, RunId};
use crate::limits::{MIB, PROMPT_BYTES_MAX};
use crate::wire::{Dispatch, FromEdge, FromNode};

fn attempt(run: &str) -> AttemptId {
    AttemptId { run: RunId(run.into()), number: 1 }
}

fn dispatch(run: &str, bytes: usize) -> FromEdge {
    let request = Request::new("mock/mock-echo", "x".repeat(bytes)).into();
    FromEdge::Dispatch(Dispatch { attempt: attempt(run), request, resume: None, cancelled: false })
}

/// A path whose first end sends this many bytes a second. Like a kernel, it takes 2 MiB at once, and
/// no more until those have gone.
fn path(rate: usize, delay: Duration) -> (DuplexStream, DuplexStream) {
    let ((near, near_inside), (far, far_inside)) = (tokio::io::duplex(2 * MIB), tokio::io::duplex(2 * MIB));
    let ((mut from_near, mut to_near), (mut from_far, mut to_far)) =
        (tokio::io::split(near_inside), tokio::io::split(far_inside));
    tokio::spawn(async move { tokio::io::copy(&mut from_far, &mut to_near).await });
    tokio::spawn(async move {
        let mut buffer = vec![0; 2 * MIB];
        while let Ok(length @ 1..) = from_near.read(&mut buffer).await {
            sleep(delay).await;
            for chunk in buffer[..length].chunks(rate / 100) {
                sleep(Duration::from_secs_f64(chunk.len() as f64 / rate as f64)).await;
                to_far.write_all(chunk).await.ok();
            }
        }
    });
    (near, far)
}

/// One end of a link. Its `frames` end when the link does.
struct End<In, Out> {
    outbox: mpsc::UnboundedSender<Out>,
    frames: mpsc::UnboundedReceiver<In>,
}

fn end<In: Frame + 'static, Out: Frame + 'static>(stream: DuplexStream) -> End<In, Out> {
    let ((outbox, outgoing), (deliver, frames)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    tokio::spawn(Link::new(Box::new(stream)).carry(outgoing, move |frame| {
        deliver.send(frame).ok();
        std::future::ready(())
    }));
    End { outbox, frames }
}

/// An edge's end and a node's, which have each heard the other.
async fn linked(rate: usize, delay: Duration) -> (End<FromNode, FromEdge>, End<FromEdge, FromNode>) {
    let (near, far) = path(rate, delay);
    let (mut edge, mut node) = (end(near), end(far));
    node.outbox.send(FromNode::Leaving).unwrap();
    edge.frames.recv().await.unwrap();
    edge.outbox.send(FromEdge::Probe { target: String::new() }).unwrap();
    node.frames.recv().await.unwrap();
    (edge, node)
}

/// The first release's end of a link: it sends heartbeats, and skips what it does not know.
async fn first_frame_at_an_old_node(stream: DuplexStream) -> FromEdge {
    let (mut reader, writer) = tokio::io::split(stream);
    tokio::spawn(send_heartbeats(writer));
    let mut incoming = Incoming::default();
    loop {
        if let Some(frame) =
            FromEdge::decode(&incoming.next(&mut reader, FRAME_BYTES_MAX).await.unwrap()).unwrap()
        {
            return frame;
        }
    }
}

async fn send_heartbeats(mut writer: impl AsyncWrite + Unpin) {
    let mut heartbeat = BytesMut::new();
    FromNode::encode(None, &mut heartbeat);
    while writer.write_all(&heartbeat).await.is_ok() {
        sleep(HEARTBEAT_INTERVAL).await;
    }
}

async fn carry_nothing(stream: DuplexStream) -> Result<(), LinkError> {
    let (_keep, outbox) = mpsc::unbounded_channel::<FromNode>();
    Link::new(Box::new(stream)).carry(outbox, |_: FromNode| async {}).await
}

#[tokio::test(start_paused = true)]
async fn heartbeats_keep_an_idle_link_open() {
    let (one, other) = tokio::io::duplex(64);
    let either = async {
        tokio::select! {
            ended = carry_nothing(one) => ended,
            ended = carry_nothing(other) => ended,
        }
    };
    assert!(timeout(STALL_MAX * 2, either).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_silent_peer_is_found_within_15_seconds() {
    let (one, _silent) = tokio::io::duplex(64);
    assert!(matches!(timeout(Duration::from_secs(15), carry_nothing(one)).await, Ok(Err(LinkError::Silent))));
}

#[tokio::test]
async fn a_frame_past_the_limit_is_refused_by_its_length_alone() {
    let (one, mut other) = tokio::io::duplex(64);
    other.write_u32(FRAME_BYTES_MAX as u32 + 1).await.unwrap();
    assert!(matches!(carry_nothing(one).await, Err(LinkError::Io(_))));
}

#[tokio::test(start_paused = true)]
async fn the_largest_prompt_crosses_a_slow_link_and_holds_up_only_its_own_run() {
    let (edge, mut node) = linked(100_000, Duration::ZERO).await;
    let large = [dispatch("large", PROMPT_BYTES_MAX), FromEdge::Cancel(attempt("large"))];
    large.iter().for_each(|frame| edge.outbox.send(frame.clone()).unwrap());
    let began = Instant::now();

    for other in [FromEdge::Cancel(attempt("other")), dispatch("medium", 40_000)] {
        sleep(Duration::from_secs(20)).await;
        edge.outbox.send(other.clone()).unwrap();
        assert!(timeout(Duration::from_secs(3), node.frames.recv()).await == Ok(Some(other)));
    }
    for frame in large {
        assert!(node.frames.recv().await == Some(frame));
    }
    assert!(Instant::now() - began < Duration::from_secs(90), "the link was not kept busy");
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_small_frames_holds_up_no_other_run() {
    let (edge, mut node) = linked(100_000, Duration::ZERO).await;
    (0..1000).for_each(|_| edge.outbox.send(dispatch("flood", 4000)).unwrap());
    let cancel = FromEdge::Cancel(attempt("other"));
    edge.outbox.send(cancel.clone()).unwrap();
    let arrival = async { while node.frames.recv().await.unwrap() != cancel {} };
    assert!(timeout(Duration::from_secs(3), arrival).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_window_grows_to_fill_a_fast_link_with_a_long_delay() {
    let (edge, mut node) = linked(100 * MIB, Duration::from_millis(100)).await;
    edge.outbox.send(dispatch("large", PROMPT_BYTES_MAX)).unwrap();
    assert!(timeout(Duration::from_secs(3), node.frames.recv()).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn more_large_frames_than_a_peer_may_hold_in_pieces_take_turns() {
    let (edge, mut node) = linked(100 * MIB, Duration::ZERO).await;
    let runs = ["a", "b", "c"];
    runs.iter().for_each(|run| edge.outbox.send(dispatch(run, 24 * MIB)).unwrap());
    for _ in runs {
        assert!(node.frames.recv().await.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_of_the_first_release_gets_a_large_frame_whole_over_a_slow_link() {
    let (near, far) = path(100_000, Duration::ZERO);
    let (mut edge, frame) = (end::<FromNode, _>(near), dispatch("large", PROMPT_BYTES_MAX));
    edge.outbox.send(frame.clone()).unwrap();
    tokio::select! {
        arrived = first_frame_at_an_old_node(far) => assert!(arrived == frame),
        _ = edge.frames.recv() => panic!("the link was closed"),
    }
}

#[tokio::test(start_paused = true)]
async fn a_peer_that_is_heard_but_never_reads_is_given_up() {
    for (closes_outbox, limit) in [(false, STALL_MAX), (true, CLOSE_WAIT)] {
        let (near, far) = tokio::io::duplex(64);
        tokio::spawn(send_heartbeats(far));
        let (End { outbox, mut frames }, began) = (end::<FromNode, _>(near), Instant::now());
        outbox.send(dispatch("unread", 1000)).unwrap();
        if closes_outbox {
            drop(outbox);
        }
        assert_eq!(timeout(limit * 2, frames.recv()).await, Ok(None));
        assert!(Instant::now() - began >= limit);
    }
}
