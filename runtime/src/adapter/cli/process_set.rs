//! Every process of a node has a task that sees it to its end, so that the node can outlast them all.

use std::future::pending;

use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::scratch::Scratch;
use crate::host::{Control, Exit};

/// One for a node's whole life. It also holds the processes of a start or a probe that was given up.
#[derive(Clone, Default)]
pub struct ProcessSet {
    supervisors: TaskTracker,
    ending: CancellationToken,
}

impl ProcessSet {
    /// `scratch` is kept, and `tasks` stays busy, until nothing of the process is left.
    pub(super) fn supervise(
        &self,
        mut control: Box<dyn Control>,
        scratch: Option<Scratch>,
        tasks: &TaskTracker,
    ) -> Supervisor {
        let (report, exit) = watch::channel(None);
        let end = self.ending.child_token();
        let supervisor = Supervisor { exit, end: end.clone().drop_guard() };
        tasks.spawn(self.supervisors.track_future(async move {
            let watch = async {
                report.send_replace(Some(control.exit().await));
                pending::<()>().await
            };
            end.run_until_cancelled(watch).await;
            control.end().await;
            report.send_replace(Some(control.exit().await));
            drop(scratch);
            // This tells `Supervisor::end` that all is gone.
            drop(report);
        }));
        supervisor
    }

    /// Ends each process, whoever still holds it, and returns once none is left.
    pub async fn end_all(&self) {
        self.ending.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
    }
}

/// The handle to one process's task. Dropping it ends the process without waiting.
pub struct Supervisor {
    exit: watch::Receiver<Option<Exit>>,
    end: DropGuard,
}

impl Supervisor {
    /// Safe to cancel, and to call again.
    pub async fn exit(&mut self) -> Exit {
        let exit = self.exit.wait_for(Option::is_some).await.ok().and_then(|exit| *exit);
        exit.unwrap_or(Exit::KILLED)
    }

    /// Returns once nothing of the process is left. Safe to cancel, and to call again.
    pub async fn end(&mut self) {
        self.end.token().cancel();
        while self.exit.changed().await.is_ok() {}
    }
}
