//! Commits to the node's store in a task of its own, so that a slow disk holds up no event.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::timeout;
use tracing::warn;

use super::core::Input;
use super::driver::{Mailbox, Message};
use crate::domain::AttemptId;
use crate::store::node::{NodeStore, Write};

const RETRY_DELAY: Duration = Duration::from_secs(1);

pub enum Entry {
    Claim(AttemptId),
    Write(Write),
}

/// Returns once `entries` is closed and a last commit was tried. A claim that fails is reported;
/// a write that fails is tried again.
pub async fn commit_all(store: NodeStore, mut entries: mpsc::UnboundedReceiver<Entry>, mailbox: Mailbox) {
    let (mut writes, mut failing) = (Vec::new(), false);
    loop {
        let mut batch = Vec::new();
        let next = entries.recv_many(&mut batch, usize::MAX);
        let received = if writes.is_empty() { Ok(next.await) } else { timeout(RETRY_DELAY, next).await };
        let mut claims = Vec::new();
        for entry in batch {
            match entry {
                Entry::Claim(attempt) => claims.push(attempt),
                Entry::Write(write) => writes.push(write),
            }
        }
        if writes.is_empty() && claims.is_empty() {
            return;
        }

        let shared = Arc::new(std::mem::take(&mut writes));
        let committed = store.commit(shared.clone(), claims.clone()).await;
        for (index, attempt) in claims.into_iter().enumerate() {
            let first = committed.as_ref().map(|firsts| firsts[index]).map_err(ToString::to_string);
            mailbox.send(Message::Core(Input::Claimed { attempt, first }));
        }
        if let Err(error) = &committed {
            if !failing {
                warn!(
                    "cannot write the node's store: {error}; new runs are refused until its disk is mended"
                );
            }
            writes = Arc::unwrap_or_clone(shared);
        }
        failing = committed.is_err();
        if received == Ok(0) {
            return;
        }
    }
}
