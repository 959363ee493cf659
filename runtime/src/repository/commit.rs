//! Commits a change in the owner's name, and leaves what they have staged as it is.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;

use super::apply::{NewCommit, tree_of};
use super::{Repository, RepositoryError};
use crate::domain::CommitId;
use crate::host::GitError;
use crate::host::plumbing::{AtPath, copy_index};

/// A commit would conclude these, and the files that git keeps while they last.
const UNFINISHED: [(&str, &str); 3] =
    [("MERGE_HEAD", "merge"), ("CHERRY_PICK_HEAD", "cherry-pick"), ("REVERT_HEAD", "revert")];

/// The trees of the owner's index, before a commit and after it.
pub(super) struct IndexChange {
    before: String,
    after: String,
}

impl Repository {
    pub(super) fn refuse_if_git_is_busy(&self) -> Result<(), RepositoryError> {
        if let Some((_, what)) = UNFINISHED.iter().find(|(file, _)| self.git_folder.join(file).exists()) {
            return Err(RepositoryError::Failed(format!(
                "a {what} is under way here; finish or abort it first"
            )));
        }
        let lock = self.index.with_added_extension("lock");
        if lock.exists() {
            let advice = format!("wait for it, or if there is none, delete {}", lock.display());
            return Err(RepositoryError::Failed(format!("another git is at work here; {advice}")));
        }
        Ok(())
    }

    /// The inner error names the files whose staged changes are in the way.
    pub(super) async fn plan_index(
        &self,
        new: &NewCommit,
    ) -> Result<Result<IndexChange, Vec<String>>, RepositoryError> {
        let before = self.copy_of_index()?.write_tree().await?;
        let merged = self.merge(tree_of(new.parent.as_ref()), &before, &new.tree).await?;
        Ok(if merged.conflicts.is_empty() {
            Ok(IndexChange { before, after: merged.tree })
        } else {
            Err(merged.conflicts)
        })
    }

    /// The owner's own `git commit`, with their hooks and signature, of an index that holds only `new`.
    pub(super) async fn commit_as_owner(
        &self,
        new: &NewCommit,
        message: &str,
    ) -> Result<CommitId, RepositoryError> {
        let index = self.temporary_file();
        copy_index(&self.index, &index)?;
        self.reader.with_index(&index).run(&["read-tree", "--reset", &new.tree]).await?;
        self.hand_over_objects(&new.tree, new.parent.as_ref()).await?;
        // On another parent, this tree would take back what was committed meanwhile.
        if self.resolve("HEAD").await? != new.parent {
            return Err(RepositoryError::Failed("HEAD has just moved; apply it again".to_owned()));
        }
        let message = self.message_file(message)?;
        let args = ["commit".as_ref(), "--quiet".as_ref(), "--file".as_ref(), message.as_os_str()];
        let committed = self.as_owner.with_index(&index).run(&args).await;
        // Git may have been stopped in a hook that runs after the commit.
        match (self.resolve("HEAD").await?.filter(|head| Some(head) != new.parent.as_ref()), committed) {
            (Some(head), Ok(_)) => Ok(head),
            (Some(head), Err(_)) if self.isolated.differences(head.as_str(), &new.tree).await?.is_empty() => {
                Ok(head)
            }
            (_, Err(error)) => Err(error.into()),
            (None, Ok(_)) => Err(RepositoryError::Failed("a hook took the commit back".to_owned())),
        }
    }

    /// Otherwise the index would stage the undoing of the new commit.
    pub(super) async fn update_index(
        &self,
        new: &NewCommit,
        index: IndexChange,
        commit: &CommitId,
    ) -> Result<(), RepositoryError> {
        let update = async {
            // A hook may have changed what was committed.
            let with_hooks = self.merge(&new.tree, &index.after, commit.as_str()).await?;
            let after = if with_hooks.conflicts.is_empty() { with_hooks.tree } else { index.after };
            self.hand_over_objects(&after, Some(commit)).await?;
            let mut differences = self.isolated.differences(&index.before, &after).await?;
            // A file may be taking the place of a folder.
            differences.sort_by_key(|file| file.after.is_some());
            let git = self.as_owner.quiet();
            git.set_entries(differences.iter().map(|file| (&file.path, file.after.as_ref())).collect())
                .await?;
            git.attempt(&["update-index", "-q", "--refresh"]).await?;
            Ok(())
        };
        update.await.map_err(|error: RepositoryError| {
            RepositoryError::Failed(format!(
                "the change is committed as {commit:.7}, but your index is behind it; run `git reset` ({error})"
            ))
        })
    }

    /// The branch's whole name.
    pub(super) async fn branch_named(&self, name: &str) -> Result<String, RepositoryError> {
        let branch = format!("refs/heads/{name}");
        let is_fit = self.isolated.attempt(&["check-ref-format", &branch]).await?.status.success();
        if !is_fit || name.starts_with('-') || name == "HEAD" {
            return Err(RepositoryError::Usage(format!(
                "git takes no branch named `{name}`; choose another name"
            )));
        }
        Ok(branch)
    }

    /// No commit hook runs, since those look at the working files.
    pub(super) async fn make_branch(
        &self,
        branch: &str,
        new: &NewCommit,
        message: &str,
    ) -> Result<CommitId, RepositoryError> {
        if self.reader.attempt(&["symbolic-ref", "--quiet", "HEAD"]).await?.stdout.trim_ascii()
            == branch.as_bytes()
        {
            return Err(RepositoryError::Failed(
                "that is the branch that you are on; use `--commit`".to_owned(),
            ));
        }
        self.hand_over_objects(&new.tree, new.parent.as_ref()).await?;
        let message = self.message_file(message)?;
        let mut args: Vec<&OsStr> =
            vec!["commit-tree".as_ref(), new.tree.as_ref(), "-F".as_ref(), message.as_ref()];
        args.extend(new.parent.iter().flat_map(|parent| ["-p", parent.as_str()]).map(OsStr::new));
        if self.reader.attempt(&["config", "--type=bool", "commit.gpgSign"]).await?.stdout.trim_ascii()
            == b"true"
        {
            args.push("-S".as_ref());
        }
        let commit = CommitId::try_from(self.as_owner.line(&args).await?).map_err(RepositoryError::Failed)?;
        // The empty old value has git refuse if the branch has come to exist.
        self.as_owner.run(&["update-ref", "-m", "iop apply", branch, commit.as_str(), ""]).await?;
        Ok(commit)
    }

    /// Copies what a tree needs beyond a commit from iop's own objects into the repository.
    async fn hand_over_objects(&self, tree: &str, known: Option<&CommitId>) -> Result<(), GitError> {
        let pack = self.temporary_file();
        self.isolated.write_pack(&pack, &[tree], &Vec::from_iter(known)).await?;
        self.as_owner.quiet().read_from(&pack, &["unpack-objects", "-q"]).await
    }

    fn message_file(&self, message: &str) -> Result<PathBuf, GitError> {
        let file = self.temporary_file();
        fs::write(&file, format!("{}\n", message.trim_end())).at(&file)?;
        Ok(file)
    }
}
