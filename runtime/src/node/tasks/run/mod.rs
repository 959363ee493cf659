//! One run of a task: its checkout, `setup`, the agent's turn, its checkpoints, and the check.

mod agent;
mod scripts;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};

use super::checkouts::{Holds, Lease};
use super::delivery::{Delivered, all_fit};
use super::transfer::TransferError;
use super::{Tasks, Undelivered};
use crate::adapter::{Decision, Sink};
use crate::domain::{
    Attachment, AttemptId, Body, CheckResult, Checkpoint, DiffStat, ErrorKind, Failure, Outcome, Request,
    TaskPhase, Work,
};
use crate::host::{Checkout, Recorded};
use crate::node::adapter_set::AdapterSet;
use crate::node::workspace::Workspace;
use crate::wire::Delivery;

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);

/// What an agent starts with, beside its prompt.
struct Opening {
    cwd: PathBuf,
    attachments: Vec<Attachment>,
}

pub struct TaskRun<'a> {
    pub tasks: &'a Tasks,
    pub adapters: &'a AdapterSet,
    pub attempt: &'a AttemptId,
    pub request: &'a Arc<Request>,
    pub work: &'a Work,
    pub stop: &'a CancellationToken,
    /// Called when all that is left is to wait for the edge, which the time limit does not count.
    pub on_finished: &'a (dyn Fn() + Sync),
}

impl TaskRun<'_> {
    pub async fn play(
        &self,
        decisions: mpsc::UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> Result<Outcome, Undelivered> {
        let mut lease = self.tasks.checkouts.lease(&self.attempt.run, self.work);
        let session = lease.state.visits.begin(&self.attempt.run, self.work.previous_run.as_ref());
        let opening = match self.prepare(&mut lease, sink).await {
            Ok(opening) => opening,
            Err(failure) => {
                self.tasks.release(lease, Ok(())).await.ok();
                return Ok(Err(failure));
            }
        };

        sink.emit(Body::Phase { phase: TaskPhase::Agent }).await;
        let root = lease.checkout().files;
        let processes = self.adapters.processes().scope(&root);
        let turn_over = CancellationToken::new();
        let turn = async {
            let turn = self.agent_turn(&root, &opening, session, decisions, sink).await;
            // What the agent left running could change the files after their checkpoint.
            processes.end().await;
            turn_over.cancel();
            turn
        };
        let ((outcome, session), has_delivered) =
            tokio::join!(turn, self.keep_delivering(&lease, &turn_over));
        if let Some(session) = session {
            lease.state.visits.keep_session(session, self.work.previous_run.as_ref());
        }

        let (delivered, check) = self.conclude(&mut lease, has_delivered, outcome.is_ok(), sink).await?;
        // Not before the checkpoint, which the edge must have in order to believe it.
        if let (Ok(()), Ok(Some(check))) = (&delivered, &check) {
            sink.emit(Body::Check(check.clone())).await;
        }
        Ok(self.tasks.release(lease, delivered).await.and(check).and(outcome))
    }

    /// Afterwards the checkout counts as holding work.
    async fn prepare(&self, lease: &mut Lease, sink: &mut Sink) -> Result<Opening, Failure> {
        self.adapters.check(self.request)?;
        let unready = |error: TransferError| {
            Failure::new(ErrorKind::Setup, format!("the node cannot make the task's checkout: {error}"))
                .not_started()
        };
        self.check_out(lease, sink).await.map_err(unready)?;
        let attachments = self.attachments(lease).await.map_err(unready)?;
        let checkout = lease.checkout();
        self.set_up(&checkout, sink).await?;
        let cwd = self.folder(&checkout)?;
        if self.stop.is_cancelled() {
            return Err(Failure::cancelled());
        }
        let holds = Holds::Work { task: self.work.task, attempt: self.attempt.clone(), recorded: None };
        lease.hold(holds).await.map_err(|error| unready(error.into()))?;
        Ok(Opening { cwd, attachments })
    }

    /// None if the run is stopped first.
    async fn attachments(&self, lease: &Lease) -> Result<Vec<Attachment>, TransferError> {
        let Some(attached) = &self.work.attached else { return Ok(Vec::new()) };
        let (files, file) = (&self.tasks.host.files, lease.outgoing().join("attachments"));
        files.remove_folder(&lease.outgoing())?;
        let download = self.tasks.download(&attached.artifact, &file);
        let Some(()) = self.stop.run_until_cancelled(download).await.transpose()? else {
            return Ok(Vec::new());
        };
        serde_json::from_str(&files.read(&file)?)
            .map_err(|error| TransferError::Refused(format!("its attachments cannot be read: {error}")))
    }

    /// Returns early, with the checkout not made, if the run is stopped.
    async fn check_out(&self, lease: &Lease, sink: &mut Sink) -> Result<(), TransferError> {
        let (git, checkout, work) = (&self.tasks.host.git, lease.checkout(), self.work);
        self.fetch(lease, sink).await?;
        if self.stop.is_cancelled() {
            return Ok(());
        }
        sink.emit(Body::Phase { phase: TaskPhase::Checkout }).await;
        let Err(error) = git.reset(&checkout, &work.base, work.start_commit()).await else { return Ok(()) };
        // It is only a cache, and whatever an earlier task did to it must not fail every later one.
        warn!("cannot reset the checkout {}, so it is made anew: {error}", checkout.files.display());
        lease.remove().await?;
        self.fetch(lease, sink).await?;
        Ok(git.reset(&checkout, &work.base, work.start_commit()).await?)
    }

    /// Imports the packs that the node lacks. Git is never cut short, so that it leaves nothing half done.
    async fn fetch(&self, lease: &Lease, sink: &mut Sink) -> Result<(), TransferError> {
        let (host, work) = (&self.tasks.host, self.work);
        let Some(objects) = self.stop.run_until_cancelled(lease.lock_objects()).await else { return Ok(()) };
        let mut lacking = Vec::from_iter(
            work.base.packs.iter().cloned().chain(work.start.as_ref().map(Checkpoint::as_pack)),
        );
        lacking.retain(|pack| host.files.read(&objects.mark(&pack.artifact.digest)).is_err());
        if lacking.is_empty() {
            return Ok(());
        }
        sink.emit(Body::Phase { phase: TaskPhase::Fetch }).await;
        let clear = || {
            let incoming = objects.incoming();
            host.on_files(move |files| files.remove_folder(&incoming))
        };
        let importing = async {
            for pack in lacking {
                clear().await?;
                let file = objects.incoming().join("pack");
                match self.stop.run_until_cancelled(self.tasks.download(&pack.artifact, &file)).await {
                    Some(downloaded) => downloaded?,
                    None => break,
                }
                host.git.import(&lease.checkout().objects, &file, &pack).await?;
                host.files.write(&objects.mark(&pack.artifact.digest), "")?;
            }
            Ok(())
        };
        let imported = importing.await;
        clear().await?;
        imported
    }

    /// Where the task was typed. Git does not carry a folder that is empty or ignored, so it may be new.
    fn folder(&self, checkout: &Checkout) -> Result<PathBuf, Failure> {
        let files = self.tasks.host.files.as_ref();
        files.create_folder(&checkout.files.join(&self.work.folder)).ok();
        Workspace { files, root: &checkout.files, any_folder: false }.folder(Some(&self.work.folder))
    }

    /// Delivers the files now and then, if they have changed. Says whether the edge may have had any.
    async fn keep_delivering(&self, lease: &Lease, turn_over: &CancellationToken) -> bool {
        let (mut delivered, mut has_tried) = (self.work.start_commit().clone(), false);
        while turn_over.run_until_cancelled(sleep(CHECKPOINT_INTERVAL)).await.is_some() {
            let delivering = async {
                let Recorded { commit, .. } = self.tasks.host.git.record(&lease.checkout()).await?;
                if commit != delivered {
                    debug!(path = "checkpoint in mid-turn", run = %self.attempt.run);
                    let delivery = self.delivery(self.tasks.export(lease, commit.clone()).await?);
                    has_tried = true;
                    turn_over.run_until_cancelled(self.tasks.deliver(lease, delivery)).await.transpose()?;
                    delivered = commit;
                }
                Ok::<(), TransferError>(())
            };
            // The files change under git's hands, so the next try may well work.
            if let Err(error) = delivering.await {
                warn!("cannot make a checkpoint of run {}: {error}", self.attempt.run);
            }
        }
        has_tried
    }

    /// Makes the last checkpoint, and delivers it while the check runs.
    async fn conclude(
        &self,
        lease: &mut Lease,
        has_delivered: bool,
        has_finished: bool,
        sink: &mut Sink,
    ) -> Result<(Delivered, Result<Option<CheckResult>, Failure>), Undelivered> {
        let (Recorded { commit, too_large }, checkpoint) = match self.record(lease, has_delivered).await {
            Ok(recorded) => recorded,
            Err(error) => return Ok((Err(error.to_string()), Ok(None))),
        };
        let has_change =
            checkpoint.as_ref().map_or(self.work.start.is_some(), |it| it.stat.files_changed > 0);
        let receipt = checkpoint.as_ref().map(|Checkpoint { commit, stat, .. }| Body::Checkpoint {
            commit: commit.clone(),
            stat: DiffStat { files: Vec::new(), ..*stat },
        });
        let checkout = lease.checkout();
        let checking = async {
            let is_due = has_finished && has_change && too_large.is_empty();
            let check = if is_due { self.check(&checkout, commit, sink).await } else { Ok(None) };
            (self.on_finished)();
            check
        };
        let delivering =
            checkpoint.map(|checkpoint| self.tasks.deliver_last(lease, self.delivery(checkpoint)));
        let (delivered, check) = tokio::join!(OptionFuture::from(delivering), checking);
        let delivered = delivered.transpose()?.unwrap_or(Ok(()));
        // Unlike the call, an event is sent again to an edge that was restored from before it.
        if let (Ok(()), Some(receipt)) = (&delivered, receipt) {
            sink.emit(receipt).await;
        }
        Ok((delivered.and(all_fit(&too_large)), check))
    }

    /// Gives no checkpoint if the edge surely has these very files as the task's.
    async fn record(
        &self,
        lease: &mut Lease,
        has_delivered: bool,
    ) -> Result<(Recorded, Option<Checkpoint>), TransferError> {
        let recorded = self.tasks.host.git.record(&lease.checkout()).await?;
        if recorded.too_large.is_empty() {
            let (task, attempt) = (self.work.task, self.attempt.clone());
            lease.hold(Holds::Work { task, attempt, recorded: Some(recorded.commit.clone()) }).await?;
        }
        if recorded.commit == *self.work.start_commit() && !has_delivered {
            return Ok((recorded, None));
        }
        let checkpoint = self.tasks.export(lease, recorded.commit.clone()).await?;
        Ok((recorded, Some(checkpoint)))
    }

    fn delivery(&self, checkpoint: Checkpoint) -> Delivery {
        Delivery { task: self.work.task, attempt: self.attempt.clone(), checkpoint }
    }
}
