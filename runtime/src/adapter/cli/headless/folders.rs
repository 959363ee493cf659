//! The folder that the node keeps for each conversation, and its removal once the edge has forgotten
//! the conversation. A run's working folder is the user's, and is never touched.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::adapter::NodeContext;
use crate::adapter::cli::profile::unwritable;
use crate::domain::Failure;
use crate::host::Host;

/// Says that the conversation has a history, and that its agent gave no id to resume that by.
const UNRESUMABLE: &str = "unresumable";
/// Holds the time of the conversation's latest run.
const LAST_USED: &str = "last-used";
/// That time may be this far behind, since replacing a file costs as much as a commit.
const MARK_INTERVAL: SignedDuration = SignedDuration::from_mins(10);
const DIGEST_BYTES: usize = 16;
const PRUNE_INTERVAL: Duration = Duration::from_secs(3600);
/// The edge prunes once an hour too, and may ask for a conversation until it has.
const PRUNE_DELAY: Duration = Duration::from_secs(2 * 3600);

pub struct ConversationFolder {
    host: Host,
    path: PathBuf,
}

impl ConversationFolder {
    /// Named by a digest, since a conversation's name is any text.
    pub fn of(node: &NodeContext, profile: &str, conversation: &str) -> Self {
        let digest =
            ring::digest::digest(&ring::digest::SHA256, format!("{profile}\0{conversation}").as_bytes());
        Self { host: node.host.clone(), path: root(node).join(hex::encode(&digest.as_ref()[..DIGEST_BYTES])) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn is_unresumable(&self) -> bool {
        self.host.files.read(&self.path.join(UNRESUMABLE)).is_ok()
    }

    pub fn mark_unresumable(&self) -> Result<(), Failure> {
        let marker = self.path.join(UNRESUMABLE);
        self.host.files.write(&marker, "").map_err(|error| unwritable(&marker, &error))
    }

    /// `marked` is the marker's time as far as the caller knows it, which spares most turns a read.
    /// A failure is only logged, since a full disk need not stop the run.
    pub fn mark_used(&self, marked: &mut Option<Timestamp>) {
        let now = self.host.clock.wall();
        *marked = marked.or_else(|| self.last_used());
        if marked.is_some_and(|at| now.duration_since(at).abs() < MARK_INTERVAL) {
            return;
        }
        let marker = self.path.join(LAST_USED);
        match self.host.files.write(&marker, &now.to_string()) {
            Ok(()) => *marked = Some(now),
            Err(error) => tracing::warn!("cannot write {}: {error}", marker.display()),
        }
    }

    fn last_used(&self) -> Option<Timestamp> {
        self.host.files.read(&self.path.join(LAST_USED)).ok()?.parse().ok()
    }

    /// False for a link, or for anything else that [`ConversationFolder::of`] did not name.
    fn is_own(&self) -> bool {
        let name = self.path.file_name().and_then(|name| hex::decode(name.as_encoded_bytes()).ok());
        name.is_some_and(|digest| digest.len() == DIGEST_BYTES)
            && self.host.files.is_folder(&self.path)
            && self.host.files.resolve(&self.path).is_ok_and(|resolved| resolved == self.path)
    }

    fn remove_if_unused_since(&self, cutoff: Timestamp) -> io::Result<()> {
        match self.last_used() {
            Some(last_used) if last_used < cutoff => self.host.files.remove_folder(&self.path)?,
            Some(_) => {}
            // An older version made it, so its time starts now.
            None => self.mark_used(&mut None),
        }
        Ok(())
    }
}

fn root(node: &NodeContext) -> PathBuf {
    node.state_dir.join("conversations")
}

/// Removes, now and then, the folders of conversations that have had no run for `keep`. Never returns.
pub async fn prune_folders(node: NodeContext, keep: Duration) {
    let host = &node.host;
    loop {
        let cutoff =
            host.clock.wall().checked_sub(keep.saturating_add(PRUNE_DELAY)).unwrap_or(Timestamp::MIN);
        // There is no root before the first conversation.
        for path in host.files.list(&root(&node)).unwrap_or_default() {
            let Some(hold) = node.conversations.hold_unused(&path) else { continue };
            let folder = ConversationFolder { host: host.clone(), path };
            let prune = move || {
                if folder.is_own()
                    && let Err(error) = folder.remove_if_unused_since(cutoff)
                {
                    tracing::warn!("cannot remove {}: {error}", folder.path.display());
                }
                drop(hold);
            };
            host.disk.blocking(Box::new(prune)).await;
        }
        tokio::time::sleep(PRUNE_INTERVAL).await;
    }
}
