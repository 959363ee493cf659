//! The highest epoch for which the node has worked. An edge with a lower one has been deposed, though it may not know.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tracing::warn;

use crate::host::Files;

pub struct HighestEpoch {
    files: Arc<dyn Files>,
    file: PathBuf,
    epoch: Option<u64>,
}

impl HighestEpoch {
    pub fn load(files: Arc<dyn Files>, data_dir: &Path) -> Self {
        let file = data_dir.join("edge-epoch");
        Self { epoch: files.read(&file).ok().and_then(|text| text.trim().parse().ok()), files, file }
    }

    pub fn get(&self) -> Option<u64> {
        self.epoch
    }

    /// Whether to work for an edge with this epoch. One with none shares its store with no other.
    pub fn admit(&mut self, epoch: Option<u64>) -> bool {
        if let Some(higher) = epoch.filter(|_| epoch > self.epoch) {
            self.epoch = epoch;
            if let Err(error) = self.files.write_durably(&self.file, &format!("{higher}\n")) {
                warn!("cannot save the edge's epoch in {}: {error}", self.file.display());
            }
        }
        epoch.is_none() || epoch >= self.epoch
    }
}

#[test]
fn a_lower_epoch_is_refused_after_a_restart_too() {
    let folder = tempfile::tempdir().unwrap();
    let load = || HighestEpoch::load(crate::host::Host::real().files, folder.path());
    assert!(load().admit(Some(7)));
    let mut highest = load();
    assert_eq!(
        [Some(6), None, Some(7), Some(9), Some(7)].map(|it| highest.admit(it)),
        [false, true, true, true, false]
    );
}
