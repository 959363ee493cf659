//! Every process of a node, so that the node can outlast them all.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// One for a node's whole life. It also holds the processes of a start or a probe that was given up.
#[derive(Clone, Default)]
pub struct ProcessSet {
    /// One task for each process, which returns once nothing of that process is left.
    pub(super) supervisors: TaskTracker,
    pub(super) ending: CancellationToken,
}

impl ProcessSet {
    /// Ends each process, whoever still holds it, and returns once none is left.
    pub async fn end_all(&self) {
        self.ending.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}
