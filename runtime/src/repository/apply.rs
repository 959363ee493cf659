//! Works out all that `apply` will change, before anything is changed.

use std::collections::BTreeSet;

use super::merge::name_before_merge;
use super::write_files::FileChanges;
use super::{Repository, RepositoryError, listed};
use crate::domain::{CommitId, Task};
use crate::host::plumbing::{Difference, EMPTY_TREE, Paths, names};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The working files. The index and `HEAD` stay.
    Files,
    /// The working files, and the owner's own `git commit`.
    Commit { message: String },
    /// A new branch, one commit ahead of `HEAD`. The files, the index and `HEAD` stay.
    Branch { name: String, message: String },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied {
        files: Vec<String>,
        commit: Option<CommitId>,
    },
    /// The destination holds the change already, and nothing was done.
    AlreadyApplied,
}

/// A task's change, as the two commits that it lies between.
#[derive(Clone, Copy)]
struct Change<'a> {
    task: &'a Task,
    from: &'a str,
    to: &'a str,
}

/// The commit that a change makes on another.
pub(super) struct NewCommit {
    pub parent: Option<CommitId>,
    pub tree: String,
    pub files: Vec<String>,
}

impl Repository {
    /// Merges a task's change into the destination: all of it, or nothing. It must be left to finish.
    pub async fn apply(&self, task: &Task, destination: &Destination) -> Result<Outcome, RepositoryError> {
        let Some(checkpoint) = &task.change else {
            return Err(RepositoryError::Failed(format!("task {} has no change to apply", task.id)));
        };
        self.refuse_if_unrelated(task).await?;
        let change = Change { task, from: task.base.commit.as_str(), to: checkpoint.commit.as_str() };
        match destination {
            Destination::Files => self.apply_to_files(self.plan_files(change).await?).await,
            Destination::Commit { message } => self.apply_and_commit(change, message).await,
            Destination::Branch { name, message } => self.apply_to_branch(change, name, message).await,
        }
    }

    async fn apply_to_files(&self, files: FileChanges) -> Result<Outcome, RepositoryError> {
        if files.differences.is_empty() {
            return Ok(Outcome::AlreadyApplied);
        }
        self.refuse_if_not_checked_out(&files)?;
        self.write_files(&files).await?;
        Ok(Outcome::Applied { files: paths_of(&files.differences), commit: None })
    }

    async fn apply_and_commit(&self, change: Change<'_>, message: &str) -> Result<Outcome, RepositoryError> {
        self.refuse_if_git_is_busy()?;
        let files = self.plan_files(change).await?;
        let planned = self.plan_commit(change, self.resolve("HEAD").await?).await?;
        let new = planned.map_err(|conflicts| needs_drafts(change.task, &conflicts))?;
        if new.files.is_empty() && !files.differences.is_empty() {
            return Err(needs_drafts(change.task, &paths_of(&files.differences)));
        }
        if new.files.is_empty() {
            return Ok(Outcome::AlreadyApplied);
        }
        let index =
            self.plan_index(&new).await?.map_err(|conflicts| needs_drafts(change.task, &conflicts))?;
        let backup = self.write_files(&files).await?;
        let commit = self.commit_as_owner(&new, message).await.map_err(|error| backup.restore(error))?;
        self.update_index(&new, index, &commit).await?;
        Ok(Outcome::Applied { files: new.files, commit: Some(commit) })
    }

    async fn apply_to_branch(
        &self,
        change: Change<'_>,
        name: &str,
        message: &str,
    ) -> Result<Outcome, RepositoryError> {
        let branch = self.branch_named(name).await?;
        if let Some(tip) = self.resolve(&branch).await? {
            return match self.plan_commit(change, Some(tip)).await? {
                Ok(new) if new.files.is_empty() => Ok(Outcome::AlreadyApplied),
                _ => Err(RepositoryError::Failed(format!("the branch `{name}` exists; choose another name"))),
            };
        }
        let new = match self.plan_commit(change, self.resolve("HEAD").await?).await? {
            Ok(new) if !new.files.is_empty() => new,
            // The working files tell whether that is for want of the owner's drafts.
            planned => {
                let in_files = paths_of(&self.plan_files(change).await?.differences);
                let files = planned.err().unwrap_or(in_files);
                return if files.is_empty() {
                    Ok(Outcome::AlreadyApplied)
                } else {
                    Err(needs_drafts(change.task, &files))
                };
            }
        };
        let commit = self.make_branch(&branch, &new, message).await?;
        Ok(Outcome::Applied { files: new.files, commit: Some(commit) })
    }

    async fn plan_files(&self, change: Change<'_>) -> Result<FileChanges, RepositoryError> {
        let wanted = self.isolated.differences(change.from, change.to).await?;
        let touched = wanted.iter().map(|difference| difference.path.clone()).collect();
        let ours = self.stage_working_files(&touched).await?.tree;
        let merged = self.merge(change.from, &ours, change.to).await?;
        let mut conflicts =
            BTreeSet::from_iter(merged.conflicts.iter().map(|file| name_before_merge(file).to_owned()));
        let files = FileChanges {
            differences: self.isolated.differences(&ours, &merged.tree).await?,
            tree: merged.tree,
        };
        if conflicts.is_empty() {
            // Git merges a new file into an empty one of the owner's without a word.
            let added: Paths = wanted.into_iter().filter(|file| file.is_new).map(|file| file.path).collect();
            let replaced = files.differences.iter().filter(|file| !file.is_new && added.contains(&file.path));
            conflicts.extend(names(replaced.map(|file| &file.path).chain(&self.in_the_way(&files))));
        }
        if conflicts.is_empty() {
            return Ok(files);
        }
        Err(RepositoryError::Conflict { task: change.task.id, files: Vec::from_iter(conflicts) })
    }

    /// The inner error names the files that conflict.
    async fn plan_commit(
        &self,
        change: Change<'_>,
        parent: Option<CommitId>,
    ) -> Result<Result<NewCommit, Vec<String>>, RepositoryError> {
        let ours = tree_of(parent.as_ref());
        let merged = self.merge(change.from, ours, change.to).await?;
        if !merged.conflicts.is_empty() {
            return Ok(Err(merged.conflicts));
        }
        let files = paths_of(&self.isolated.differences(ours, &merged.tree).await?);
        Ok(Ok(NewCommit { parent, tree: merged.tree, files }))
    }
}

/// What git takes for the files of a commit, or of none.
pub(super) fn tree_of(commit: Option<&CommitId>) -> &str {
    commit.map_or(EMPTY_TREE, CommitId::as_str)
}

fn paths_of(differences: &[Difference]) -> Vec<String> {
    names(differences.iter().map(|difference| &difference.path))
}

fn needs_drafts(task: &Task, files: &[String]) -> RepositoryError {
    RepositoryError::Failed(format!(
        "task {id} cannot be committed apart from your uncommitted changes to these files, so nothing was \
         changed:{}\ncommit those first, or use `iop apply {id}` alone",
        listed(files),
        id = task.id
    ))
}
