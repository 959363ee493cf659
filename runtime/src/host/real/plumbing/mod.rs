//! The `git` program, and the steps that a node's checkouts and the owner's repository share.

mod command;
mod folder;
mod objects;
mod working_files;

pub use command::GitCommand;
pub use folder::{borrow_objects, lay_out_git_folder};
pub use objects::{Difference, EMPTY_TREE, Entry, import_pack, is_imported};
pub use working_files::{ChangedFile, Paths, Status, copy_index, folders_above, is_within, names};

use std::io;
use std::path::Path;

use crate::host::GitError;

/// Names the file that an I/O error is about.
pub trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T, GitError>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, GitError> {
        self.map_err(|error| GitError(format!("cannot use {}: {error}", path.display())))
    }
}

/// Counts it as done if the file was not there.
pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

/// Runs work on files without holding up other tasks.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, GitError> + Send + 'static,
) -> Result<T, GitError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| GitError(error.to_string()))?
}
