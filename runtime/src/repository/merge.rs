//! Three-way merges, which are made of objects alone and touch no file.

use std::fs;

use super::{Repository, RepositoryError, Upload};
use crate::domain::{Base, Checkpoint, Task};
use crate::host::plumbing::AtPath;

/// The names of the two sides in conflict markers.
const SIDES: [&str; 2] = ["repository", "this-task"];

pub(super) struct Merged {
    /// With markers in the files that conflict.
    pub tree: String,
    pub conflicts: Vec<String>,
}

/// A task's change on another base.
#[derive(Debug)]
pub struct Rebased {
    /// `None` if the task had no change, or the new base holds all of it.
    pub change: Option<Checkpoint>,
    /// The change's pack and patch.
    pub uploads: Vec<Upload>,
    /// The files that hold conflict markers, or that one side deleted and the other changed.
    pub conflicts: Vec<String>,
}

impl Repository {
    /// Moves the task's change onto a base that this repository has just packed.
    pub async fn rebase(&self, task: &Task, onto: &Base) -> Result<Rebased, RepositoryError> {
        self.refuse_if_unrelated(task).await?;
        let mut rebased = Rebased { change: None, uploads: Vec::new(), conflicts: Vec::new() };
        let Some(change) = &task.change else { return Ok(rebased) };
        let merged =
            self.merge(task.base.commit.as_str(), onto.commit.as_str(), change.commit.as_str()).await?;
        // The markers of an earlier rebase move with the change.
        let conflicts = merged.conflicts.into_iter().chain(task.conflicts.iter().cloned());
        rebased.conflicts.extend(conflicts.collect::<std::collections::BTreeSet<_>>());
        let commit = self.isolated.checkpoint(&merged.tree, &onto.commit).await?;
        if commit != onto.commit {
            let (pack, patch) = (self.temporary_file(), self.temporary_file());
            let stat = self.isolated.export(&onto.commit, &commit, &pack, &patch).await?;
            let (pack, patch) = (Upload::of(pack).await?, Upload::of(patch).await?);
            rebased.change =
                Some(Checkpoint { commit, stat, pack: pack.artifact.clone(), patch: patch.artifact.clone() });
            rebased.uploads = vec![pack, patch];
        }
        Ok(rebased)
    }

    /// Adds to `ours` the difference from `base` to `theirs`. Each is a tree or a commit.
    pub(super) async fn merge(
        &self,
        base: &str,
        ours: &str,
        theirs: &str,
    ) -> Result<Merged, RepositoryError> {
        let (git, folder) = self.isolated_with_history_to([])?;
        let trees = [base, ours, theirs].map(|side| format!("{side}^{{tree}}"));
        let trees = git.line(&["rev-parse", &trees[0], &trees[1], &trees[2]]).await?;
        let mut trees = trees.lines();
        // Git 2.39 cannot be told the base, so it gets a history that has no other.
        let base = git.commit(trees.next().unwrap_or_default(), None, "Base").await?;
        for (side, tree) in SIDES.into_iter().zip(trees) {
            let commit = git.commit(tree, Some(&base), side).await?;
            fs::write(folder.join("refs/heads").join(side), format!("{commit}\n")).at(&folder)?;
        }
        let args = ["merge-tree", "--write-tree", "-z", "--name-only", "--no-messages", SIDES[0], SIDES[1]];
        let output = git.with_settings(&["merge.directoryRenames=false"]).attempt(&args).await?;
        let has_conflicts = output.status.code() == Some(1) && !output.stdout.is_empty();
        let said = if has_conflicts { output.stdout } else { output.checked(&args)? };
        let said = String::from_utf8_lossy(&said);
        let mut fields = said.split_terminator('\0').filter(|field| !field.is_empty()).map(str::to_owned);
        Ok(Merged { tree: fields.next().unwrap_or_default(), conflicts: fields.collect() })
    }

    /// Another clone will do, if it has history in common with the task's base.
    pub(super) async fn refuse_if_unrelated(&self, task: &Task) -> Result<(), RepositoryError> {
        if task.repository == self.id {
            return Ok(());
        }
        if let (Some(theirs), Some(ours)) = (&task.base.head, self.resolve("HEAD").await?) {
            let shallow = task.base.packs.iter().flat_map(|pack| &pack.shallow).chain(&self.shallow);
            let (git, _) = self.isolated_with_history_to(shallow)?;
            if git.attempt(&["merge-base", theirs.as_str(), ours.as_str()]).await?.status.success() {
                return Ok(());
            }
        }
        let or_deepen = if self.shallow.is_empty() { "" } else { ", or run `git fetch --unshallow` here" };
        Err(RepositoryError::Failed(format!(
            "task {} was made in the repository `{}`, and this one has no commit in common with that; \
             change to a clone of it{or_deepen}",
            task.id, task.repository_name
        )))
    }
}

/// Git moves a file that is in a folder's way to a name that ends with its side.
pub(super) fn name_before_merge(file: &str) -> &str {
    SIDES.iter().find_map(|side| file.strip_suffix(side)?.strip_suffix('~')).unwrap_or(file)
}
