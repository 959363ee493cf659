//! Git, as a node needs it for tasks.
//!
//! Every method is safe to cancel, and to call again after a crash. None reads a hook or a setting
//! that an agent or the node's owner could have written.

use std::path::{Path, PathBuf};

use async_trait::async_trait;

use crate::domain::{Base, CommitId, DiffStat, Pack};

/// As text it names the cause, and what to do where that is known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct GitError(pub String);

/// The folders of one checkout. Git makes those that are missing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    /// The imported packs, which all the checkouts of a repository share.
    pub objects: PathBuf,
    /// iop's own git folder for this checkout.
    pub private: PathBuf,
    /// Where the agent works.
    pub files: PathBuf,
}

/// A checkout's files at some moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recorded {
    /// The same files on the same base always give the same commit. Files that are still as
    /// [`Git::reset`] put them give its `start`, and those of the base give the base's commit.
    pub commit: CommitId,
    /// New or altered files that were left out, as they are over the limits on a change.
    pub too_large: Vec<String>,
}

#[async_trait]
pub trait Git: Send + Sync {
    /// Adds the pack in `file` to `objects`, whole or not at all, and may use the file up. Those
    /// before it in its chain are there already.
    async fn import(&self, objects: &Path, file: &Path, pack: &Pack) -> Result<(), GitError>;

    /// Makes the files those of `start`, which is the base's commit or a checkpoint on it, with the
    /// base's included files and a new `.git` for the agent. Other ignored files stay, but for agents'
    /// settings. They count for a checkpoint only once they are both altered and no longer ignored.
    async fn reset(&self, checkout: &Checkout, base: &Base, start: &CommitId) -> Result<(), GitError>;

    /// For after a task's `setup`. Puts back the files that it altered or deleted, and names them.
    /// Those that it added stay, and count for a checkpoint only once they are altered.
    async fn discount_setup(&self, checkout: &Checkout) -> Result<Vec<String>, GitError>;

    /// Commits the files on the base of the last reset. The agent may be at work meanwhile.
    async fn record(&self, checkout: &Checkout) -> Result<Recorded, GitError>;

    /// Writes the files `pack` and `patch` for a commit that was recorded since the last reset.
    async fn export(
        &self,
        checkout: &Checkout,
        commit: &CommitId,
        pack: &Path,
        patch: &Path,
    ) -> Result<DiffStat, GitError>;

    /// For after a task's check. Makes the files that git does not ignore those of the last record
    /// again, and names the ones that had been altered or deleted.
    async fn undo(&self, checkout: &Checkout) -> Result<Vec<String>, GitError>;
}
