//! Answers the calls that a node makes on one link, for artifacts and checkpoints.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Semaphore, mpsc};

use super::command::{Caller, Command};
use super::core::LinkId;
use super::{Edge, Refusal, RefusalKind};
use crate::wire::{Call, CallResult, FromEdge};

/// Each may hold a piece. Past it, the link is not read.
const CALLS_MAX: usize = 64;

pub struct Calls {
    edge: Edge,
    link: LinkId,
    /// Weak, since the driver closes the link by dropping its sender.
    outbox: mpsc::WeakUnboundedSender<FromEdge>,
    room: Arc<Semaphore>,
}

impl Calls {
    pub fn new(edge: &Edge, link: LinkId, outbox: &mpsc::UnboundedSender<FromEdge>) -> Self {
        let room = Arc::new(Semaphore::new(CALLS_MAX));
        Self { edge: edge.for_caller(Caller::Node), link, outbox: outbox.downgrade(), room }
    }

    /// Returns once the call has begun.
    pub async fn serve(&self, id: u64, call: Call) {
        let permit = self.room.clone().acquire_owned().await;
        let (answer, outbox) = (self.begin(call).await, self.outbox.clone());
        tokio::spawn(async move {
            let result = answer.await.map_or_else(refused, CallResult::Done);
            if let Some(outbox) = outbox.upgrade() {
                outbox.send(FromEdge::CallResult { id, result }).ok();
            }
            drop(permit);
        });
    }

    async fn begin(&self, call: Call) -> BoxFuture<'static, Result<Vec<u8>, Refusal>> {
        let (edge, link) = (self.edge.clone(), self.link);
        let no_data = |result: Result<(), Refusal>| result.map(|()| Vec::new());
        match call {
            Call::GetPiece { digest, number } => async move { edge.piece(&digest, number).await }.boxed(),
            Call::PutPiece { digest, number, data } => {
                async move { edge.put_piece(digest, number, data).await }.map(no_data).boxed()
            }
            Call::Seal(artifact) => async move { edge.seal(artifact).await }.map(no_data).boxed(),
            // The driver gets it before the link's next frame, so that no checkpoint overtakes another.
            Call::Deliver(delivery) => {
                let sent = edge.send_command(move |reply| Command::Deliver { link, delivery, reply }).await;
                sent.map(no_data).boxed()
            }
        }
    }
}

fn refused(refusal: Refusal) -> CallResult {
    use RefusalKind::*;
    match refusal.kind {
        NotFound => CallResult::Missing,
        Unavailable | OutcomeUnknown => CallResult::TryLater,
        Invalid | Unsupported | Conflict | Gone | TooLarge => CallResult::Refused(refusal.to_string()),
    }
}
