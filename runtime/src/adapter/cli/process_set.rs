//! Every process of a node has a task that sees it to its end, so that the node can outlast them all.

use std::collections::BTreeMap;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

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
    /// By folder.
    scopes: Arc<Mutex<BTreeMap<PathBuf, ProcessSet>>>,
}

/// The processes that are started inside one folder, until it is ended.
pub struct ProcessScope {
    all: ProcessSet,
    folder: PathBuf,
}

impl ProcessSet {
    /// `scratch` is kept, and `tasks` stays busy, until nothing of the process is left.
    pub(super) fn supervise(
        &self,
        mut control: Box<dyn Control>,
        cwd: &Path,
        scratch: Option<Scratch>,
        tasks: &TaskTracker,
    ) -> Supervisor {
        let (report, exit) = watch::channel(None);
        let scope = cwd.ancestors().find_map(|folder| self.scopes().get(folder).cloned());
        let end = scope.as_ref().unwrap_or(self).ending.child_token();
        let in_scope = scope.map(|scope| scope.supervisors.token());
        let supervisor = Supervisor { exit, end: end.clone().drop_guard() };
        tasks.spawn(self.supervisors.track_future(async move {
            let watch = async {
                report.send_replace(Some(control.exit().await));
                pending::<()>().await
            };
            end.run_until_cancelled(watch).await;
            control.end().await;
            report.send_replace(Some(control.exit().await));
            drop((scratch, in_scope));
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

    pub fn scope(&self, folder: &Path) -> ProcessScope {
        let scope = Self { ending: self.ending.child_token(), ..Self::default() };
        self.scopes().insert(folder.to_owned(), scope);
        ProcessScope { all: self.clone(), folder: folder.to_owned() }
    }

    fn scopes(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Self>> {
        self.scopes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ProcessScope {
    /// Ends its processes, and returns once none is left.
    pub async fn end(self) {
        let scope = self.all.scopes().remove(&self.folder);
        if let Some(scope) = scope {
            scope.end_all().await;
        }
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
