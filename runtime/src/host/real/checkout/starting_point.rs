//! What a checkout held when its agent started. It is on disk, so that a record can follow a crash.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::CommitId;
use crate::host::GitError;
use crate::host::plumbing::{AtPath, ChangedFile, Paths, is_within, unless_missing};

/// The coarsest file systems count in steps of two seconds.
const CLOCK_STEP_MILLISECONDS_MAX: u32 = 2000;

/// Seconds and nanoseconds, on the file system's clock.
type FileTime = (i64, i64);

#[derive(Serialize, Deserialize)]
pub struct StartingPoint {
    pub base: CommitId,
    pub start: CommitId,
    /// Where `start` differs from `base`.
    pub changed_before: Paths,
    pub included: Paths,
    pub added_by_setup: Paths,
    /// Files and folders that were there and in no index, such as a warm `target`.
    pub bystanders: Paths,
    pub at: FileTime,
}

impl StartingPoint {
    pub fn read(private: &Path) -> Result<Self, GitError> {
        let read = fs::read(path(private)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        read.ok_or_else(|| {
            GitError(format!("the checkout of {} was not fully prepared; retry the task", private.display()))
        })
    }

    pub fn forget(private: &Path) -> Result<(), GitError> {
        unless_missing(fs::remove_file(path(private))).at(private)
    }

    /// Takes this for the moment at which the agent starts. It blocks for a step of the clock.
    pub fn save(mut self, private: &Path) -> Result<(), GitError> {
        let draft = path(private).with_extension("draft");
        if !self.bystanders.is_empty() {
            self.at = next_file_time(&draft).at(&draft)?;
        }
        let json = serde_json::to_vec(&self).expect("plain data is always JSON");
        fs::write(&draft, json).and_then(|()| fs::rename(&draft, path(private))).at(&draft)
    }

    /// Whether a file is no work of the agent's, whatever `.gitignore` says by now.
    pub fn leaves_out(&self, file: &ChangedFile) -> bool {
        let is_untouched = file.found.as_ref().is_some_and(|found| changed_at(found) < self.at);
        self.included.contains(&file.path) || (is_untouched && is_within(&self.bystanders, &file.path))
    }
}

fn path(private: &Path) -> PathBuf {
    private.join("starting-point.json")
}

fn changed_at(file: &Metadata) -> FileTime {
    (file.ctime(), file.ctime_nsec())
}

/// A time that is after that of every file so far, and not after that of any later one.
fn next_file_time(probe: &Path) -> std::io::Result<FileTime> {
    let now = || fs::write(probe, "-").and_then(|()| probe.metadata()).map(|file| changed_at(&file));
    let first = now()?;
    for _ in 0..CLOCK_STEP_MILLISECONDS_MAX {
        if now()? > first {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    now()
}
