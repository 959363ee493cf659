//! Getting what a checkout holds to the edge, after a run and after a crash.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::checkouts::{Holds, Lease};
use super::transfer::TransferError;
use super::{Tasks, Undelivered};
use crate::domain::{AttemptId, Checkpoint, CommitId, ErrorKind, Failure, TaskId};
use crate::host::Recorded;
use crate::limits::{CHANGE_BYTES_MAX, CHANGED_FILE_BYTES_MAX};
use crate::wire::{Call, Delivery};

/// How long a node that is shutting down goes on with a delivery.
const LEAVING_GRACE: Duration = Duration::from_secs(3);
/// An edge loses an upload only if its store is restored, or if the node is away for long in the middle.
const UPLOADS_MAX: usize = 5;

/// Why a checkout is kept, or else nothing: the edge has all that it held.
pub type Delivered = Result<(), String>;

impl Tasks {
    /// Writes the checkpoint's pack and patch, which stay until the next is exported.
    pub(super) async fn export(&self, lease: &Lease, commit: CommitId) -> Result<Checkpoint, TransferError> {
        let [pack, patch] = artifact_files(lease);
        self.host.files.remove_folder(&lease.outgoing())?;
        self.host.files.create_folder(&lease.outgoing())?;
        let stat = self.host.git.export(&lease.checkout(), &commit, &pack, &patch).await?;
        Ok(Checkpoint { commit, stat, pack: self.measure(&pack).await?, patch: self.measure(&patch).await? })
    }

    /// Returns once the edge has stored the checkpoint, however long it is away. Safe to cancel.
    pub(super) async fn deliver(&self, lease: &Lease, delivery: Delivery) -> Result<(), TransferError> {
        let [pack, patch] = artifact_files(lease);
        let checkpoint = &delivery.checkpoint;
        for _ in 0..UPLOADS_MAX {
            let delivering = async {
                if checkpoint.stat.files_changed > 0 {
                    tokio::try_join!(
                        self.upload(&checkpoint.pack, &pack),
                        self.upload(&checkpoint.patch, &patch)
                    )?;
                }
                Ok(self.calls.call(Call::Deliver(Box::new(delivery.clone()))).await?)
            };
            match delivering.await {
                Err(TransferError::Missing) => {}
                delivered => return delivered.map(drop),
            }
        }
        Err(TransferError::Missing)
    }

    /// As [`Tasks::deliver`], but a node that is shutting down does not wait for long.
    pub(super) async fn deliver_last(
        &self,
        lease: &Lease,
        delivery: Delivery,
    ) -> Result<Delivered, Undelivered> {
        tokio::select! {
            biased;
            delivered = self.deliver(lease, delivery) => Ok(delivered.map_err(|error| error.to_string())),
            () = self.leaving.cancelled().then(|()| sleep(LEAVING_GRACE)) => Err(Undelivered),
        }
    }

    /// Frees the checkout for other tasks, or keeps it and gives the failure that says so.
    pub(super) async fn release(&self, mut lease: Lease, delivered: Delivered) -> Result<(), Failure> {
        let folder = lease.checkout().files;
        self.host.files.remove_folder(&lease.outgoing()).ok();
        if let Err(error) = lease.hold(if delivered.is_ok() { Holds::Nothing } else { Holds::Kept }).await {
            warn!("cannot store the state of the checkout {}: {error}", folder.display());
        }
        drop(lease);
        let checkouts = self.checkouts.clone();
        tokio::spawn(async move { checkouts.trim().await });
        delivered.map_err(|cause| {
            let message = format!(
                "not all of the work could be stored: {cause}. It is kept on the node, in {}",
                folder.display()
            );
            warn!("{message}");
            Failure::new(ErrorKind::Agent, message)
        })
    }

    /// For each checkout that held work when the node last stopped: its attempt, and its delivery.
    pub fn recover(&self) -> Vec<(AttemptId, impl Future<Output = Result<(), Undelivered>> + use<>)> {
        let recovery = |lease: Lease| {
            let Holds::Work { task, attempt, recorded } = lease.state.holds.clone() else { return None };
            debug!(path = "checkout recovered", run = %attempt.run);
            Some((attempt.clone(), self.clone().recover_one(lease, task, attempt, recorded)))
        };
        self.checkouts.lease_undelivered().into_iter().filter_map(recovery).collect()
    }

    async fn recover_one(
        self,
        lease: Lease,
        task: TaskId,
        attempt: AttemptId,
        recorded: Option<CommitId>,
    ) -> Result<(), Undelivered> {
        let exporting = async {
            let Recorded { commit, too_large } = match recorded {
                Some(commit) => Recorded { commit, too_large: Vec::new() },
                None => self.host.git.record(&lease.checkout()).await?,
            };
            Ok::<_, TransferError>((self.export(&lease, commit).await?, too_large))
        };
        let delivered = match exporting.await {
            Ok((checkpoint, too_large)) => self
                .deliver_last(&lease, Delivery { task, attempt, checkpoint })
                .await?
                .and(all_fit(&too_large)),
            Err(error) => Err(error.to_string()),
        };
        // The run ends as interrupted in any case, and the node's log has the rest.
        self.release(lease, delivered).await.ok();
        Ok(())
    }
}

pub fn all_fit(too_large: &[String]) -> Delivered {
    if too_large.is_empty() {
        return Ok(());
    }
    Err(format!(
        "a change may have {} MiB in one file and {} MiB in all, which leaves out {}",
        CHANGED_FILE_BYTES_MAX >> 20,
        CHANGE_BYTES_MAX >> 20,
        some_of(too_large)
    ))
}

pub fn some_of(paths: &[String]) -> String {
    const NAMED_MAX: usize = 10;
    match paths.split_at_checked(NAMED_MAX) {
        Some((named, rest)) if !rest.is_empty() => format!("{}, and {} more", named.join(", "), rest.len()),
        _ => paths.join(", "),
    }
}

fn artifact_files(lease: &Lease) -> [PathBuf; 2] {
    ["pack", "patch"].map(|name| lease.outgoing().join(name))
}
