//! A fake of `sh -c`, for a task's `setup` and its check. Both leave litter.

use std::future::pending;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use super::checkout::WorkTree;
use super::incarnation::Incarnation;
use crate::history::Step;
use crate::plan::{Seam, Verdict};
use crate::repository::{Commit, GENERATED, README, is_ignored};

const SCRIPT_TIME: Duration = Duration::from_millis(300);
/// What a check that fails asks for.
const REMEDY: &str = "remedy";

/// Gives the exit code.
pub async fn run(
    program: &Incarnation,
    tree: WorkTree,
    command: &str,
    mut stdout: impl AsyncWrite + Unpin,
) -> i32 {
    program.halt_if_over().await;
    let (name, _) = command.split_once(' ').expect("a script of the plan");
    let verdict = Verdict::ALL.into_iter().find(|verdict| verdict.command(name) == command);
    let (checked_run, files) = ((name == "check").then(|| tree.run()), tree.all());
    tree.put(README, Some("altered by a script"));
    tree.put(if checked_run.is_some() { "litter" } else { GENERATED }, Some("left by a script"));
    program.pass(Seam::InScript);
    sleep(SCRIPT_TIME).await;

    let passed = match verdict.expect("a script of the plan") {
        Verdict::Passes => true,
        Verdict::Fails => false,
        Verdict::PassesOnceTold => files.values().any(|text| text.contains(REMEDY)),
        Verdict::Fickle => {
            let files = files.clone().into_iter().filter(|(name, _)| !is_ignored(name));
            Commit { parent: None, files: files.collect() }.id().as_str() < "8"
        }
        Verdict::Hangs => pending().await,
    };
    if !passed {
        let _ = stdout.write_all(format!("it needs a {REMEDY} [[lines 3]]\n").as_bytes()).await;
    }
    program.halt_if_over().await;
    if let Some(run) = checked_run {
        program.history.step(run.number, Step::Checked { files, passed });
    }
    i32::from(!passed)
}
