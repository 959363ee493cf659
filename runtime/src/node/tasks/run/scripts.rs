//! A task's `setup` and its check. What they do to the files is no part of the change.

use super::TaskRun;
use crate::adapter::{ScriptOutcome, Sink};
use crate::domain::{Body, CheckResult, CommitId, ErrorKind, Failure, TaskPhase};
use crate::host::{Checkout, GitError};
use crate::limits::CHANGED_FILE_BYTES_MAX;
use crate::node::tasks::delivery::some_of;

/// What stands for the command in the check of a rebase, which iop makes itself.
const CONFLICT_CHECK: &str = "(no conflict markers)";

impl TaskRun<'_> {
    pub(super) async fn set_up(&self, checkout: &Checkout, sink: &mut Sink) -> Result<(), Failure> {
        let Some(command) = &self.work.setup else { return Ok(()) };
        let ScriptOutcome { exit, output } = self.script(TaskPhase::Setup, command, checkout, sink).await?;
        if !exit.success() {
            let message = format!("the setup `{command}` {exit}:\n{output}");
            return Err(Failure::new(ErrorKind::Setup, message.trim_end_matches([':', '\n'])));
        }
        let altered = self.tasks.host.git.discount_setup(checkout).await;
        let altered = altered.map_err(|GitError(cause)| Failure::new(ErrorKind::Setup, cause))?;
        report_altered("the setup", &altered, sink).await;
        Ok(())
    }

    /// `None` if the task has no check.
    pub(super) async fn check(
        &self,
        checkout: &Checkout,
        commit: CommitId,
        sink: &mut Sink,
    ) -> Result<Option<CheckResult>, Failure> {
        let unsettled = self.unsettled_conflicts(checkout).await;
        let Some(command) = self.work.check.as_ref().filter(|_| unsettled.is_empty()) else {
            let passed = unsettled.is_empty();
            let output =
                if passed { String::new() } else { format!("Conflicts remain in {}", some_of(&unsettled)) };
            let check = CheckResult { command: CONFLICT_CHECK.to_owned(), commit, passed, output };
            return Ok((!self.work.conflicts.is_empty()).then_some(check));
        };
        let ScriptOutcome { exit, mut output } =
            self.script(TaskPhase::Check, command, checkout, sink).await?;
        // The checkpoint is made already, and the next run resets the files in any case.
        match self.tasks.host.git.undo(checkout).await {
            Ok(altered) => report_altered("the check", &altered, sink).await,
            Err(error) => {
                sink.emit(Body::notice(format!("cannot tell what the check altered: {error}"))).await
            }
        }
        if !exit.success() && output.trim().is_empty() {
            output = format!("It {exit}, and printed nothing.");
        }
        Ok(Some(CheckResult { command: command.clone(), commit, passed: exit.success(), output }))
    }

    async fn script(
        &self,
        phase: TaskPhase,
        command: &str,
        checkout: &Checkout,
        sink: &mut Sink,
    ) -> Result<ScriptOutcome, Failure> {
        if self.stop.is_cancelled() {
            return Err(Failure::cancelled());
        }
        sink.emit(Body::Phase { phase }).await;
        let ran =
            self.adapters.processes().run_script(&self.tasks.host, command, &checkout.files, self.stop).await;
        let unstarted =
            |error| Failure::new(ErrorKind::Setup, format!("cannot start `sh` for the {phase}: {error}"));
        ran.map_err(unstarted)?.ok_or_else(Failure::cancelled)
    }

    async fn unsettled_conflicts(&self, checkout: &Checkout) -> Vec<String> {
        if self.work.conflicts.is_empty() {
            return Vec::new();
        }
        let (root, mut paths) = (checkout.files.clone(), self.work.conflicts.clone());
        let unsettled = self.tasks.host.on_files(move |files| {
            paths.retain(|path| {
                let bytes =
                    files.read_at(&root.join(path), 0, CHANGED_FILE_BYTES_MAX as usize).unwrap_or_default();
                let has =
                    |marker: &[u8]| bytes.split(|byte| *byte == b'\n').any(|line| line.starts_with(marker));
                has(b"<<<<<<< ") && has(b">>>>>>> ")
            });
            paths
        });
        unsettled.await
    }
}

async fn report_altered(script: &str, altered: &[String], sink: &mut Sink) {
    if !altered.is_empty() {
        let message =
            format!("{script} altered {}; that was undone, and is not in the change", some_of(altered));
        sink.emit(Body::notice(message)).await;
    }
}
