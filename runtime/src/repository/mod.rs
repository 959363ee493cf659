//! The owner's repository, as `iop`'s commands use it. Only `apply` changes anything in it.
//!
//! The commits that iop makes, and those that it downloads, go to an object folder of its own, which
//! borrows the repository's.

mod apply;
mod commit;
mod merge;
mod open;
mod own_folder;
mod packs;
mod snapshot;
mod write_files;

#[cfg(test)]
mod tests;

pub use apply::{Destination, Outcome};
pub use packs::Upload;
pub use snapshot::Snapshot;

use std::path::PathBuf;

use crate::domain::{CommitId, RepositoryId, TaskId};
use crate::host::GitError;
use crate::host::plumbing::GitCommand;
use own_folder::OwnFolder;

/// The files that a message names.
const NAMED_FILES_MAX: usize = 20;

/// As text each names the cause, and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RepositoryError {
    /// The command was typed in the wrong place, or with a name that git does not take.
    #[error("{0}")]
    Usage(String),
    #[error(
        "task {task} conflicts with your files, so nothing was changed:{}\n\
         `iop reply {task} --rebase` has the agent settle that",
        listed(files)
    )]
    Conflict { task: TaskId, files: Vec<String> },
    #[error("{0}")]
    Failed(String),
}

impl From<GitError> for RepositoryError {
    fn from(error: GitError) -> Self {
        Self::Failed(error.0)
    }
}

/// Dropping it deletes its temporary files.
pub struct Repository {
    /// The top of the working files.
    pub root: PathBuf,
    /// The name of that folder.
    pub name: String,
    /// Where it was opened, from the root. Empty at the root.
    pub folder: String,
    pub id: RepositoryId,
    /// This worktree's.
    git_folder: PathBuf,
    index: PathBuf,
    objects: PathBuf,
    /// The commits whose parents this clone lacks, in order.
    shallow: Vec<CommitId>,
    own: OwnFolder,
    /// The owner's git, with their hooks. It writes to the repository.
    as_owner: GitCommand,
    /// Sees the repository and the owner's settings, and writes objects to iop's own folder.
    reader: GitCommand,
    /// Sees the objects of both, and nothing else.
    isolated: GitCommand,
}

impl Repository {
    /// A new path, in a folder that exists.
    pub fn temporary_file(&self) -> PathBuf {
        self.own.temporary_file()
    }

    /// `None` if there is no such commit.
    async fn resolve(&self, name: &str) -> Result<Option<CommitId>, GitError> {
        let args = ["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{name}^{{commit}}")];
        let said = self.reader.attempt(&args).await?.stdout;
        Ok(String::from_utf8_lossy(&said).trim_end().to_owned().try_into().ok())
    }
}

/// Each on a line of its own.
fn listed(files: &[String]) -> String {
    let mut lines: String = files.iter().take(NAMED_FILES_MAX).map(|file| format!("\n  {file}")).collect();
    if files.len() > NAMED_FILES_MAX {
        lines += &format!("\n  and {} more", files.len() - NAMED_FILES_MAX);
    }
    lines
}
