//! A folder that lasts as long as its owner.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::host::Files;

/// The folder is removed when this is dropped.
pub struct Scratch {
    files: Arc<dyn Files>,
    path: PathBuf,
}

impl Scratch {
    pub fn new(files: Arc<dyn Files>, path: PathBuf) -> Self {
        Self { files, path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Err(error) = self.files.remove_folder(&self.path) {
            tracing::debug!("{} stays until the node's next start: {error}", self.path.display());
        }
    }
}
