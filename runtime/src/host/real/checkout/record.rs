//! Makes a commit of a checkout's files.
//!
//! Each record begins from the index of the start, and not from the last record. So a file that was
//! caught by one, and has since been ignored, is not in the next.

use std::fs;

use super::starting_point::StartingPoint;
use super::{Index, OpenCheckout};
use crate::host::plumbing::{AtPath, ChangedFile, Paths, Status, copy_index, names};
use crate::host::{GitError, Recorded};
use crate::limits::{CHANGE_BYTES_MAX, CHANGED_FILE_BYTES_MAX};

/// Git fails on a file that changes while it is being read.
const TRIES_MAX: usize = 3;

/// What went into the draft index, and what did not fit.
struct Draft {
    staged: Paths,
    too_large: Paths,
}

impl OpenCheckout {
    pub(super) async fn record(&self) -> Result<Recorded, GitError> {
        let point = StartingPoint::read(&self.private)?;
        for _ in 1..TRIES_MAX {
            if let Ok(recorded) = self.try_to_record(&point).await {
                return Ok(recorded);
            }
        }
        self.try_to_record(&point).await
    }

    async fn try_to_record(&self, point: &StartingPoint) -> Result<Recorded, GitError> {
        let Draft { staged, too_large } = self.draft(point, &self.on(Index::Start).status().await?).await?;
        let too_large = names(&too_large);
        self.keep_draft_as(Index::Recorded)?;
        if staged.is_empty() {
            return Ok(Recorded { commit: point.start.clone(), too_large });
        }
        copy_index(&self.path(Index::Recorded), &self.path(Index::Draft))?;
        let git = self.on(Index::Draft);
        git.set_entries(point.added_by_setup.difference(&staged).map(|path| (path, None)).collect()).await?;
        Ok(Recorded { commit: git.checkpoint(&git.write_tree().await?, &point.base).await?, too_large })
    }

    pub(super) async fn discount_setup(&self) -> Result<Vec<String>, GitError> {
        let (mut point, mut altered) = (StartingPoint::read(&self.private)?, Paths::new());
        let status = self.put_back(Index::Start, &point.included, &mut altered).await?;
        let Draft { staged, too_large } = self.draft(&point, &status).await?;
        point.added_by_setup.extend(staged);
        point.bystanders.extend(too_large.into_iter().chain(status.ignored));
        // In this order, a call that is cut short can be made again.
        self.blocking(|open| point.save(&open.private)).await?;
        self.keep_draft_as(Index::Start)?;
        Ok(names(&altered))
    }

    /// Makes the draft index from that of the start, whose `status` this is.
    async fn draft(&self, point: &StartingPoint, status: &Status) -> Result<Draft, GitError> {
        copy_index(&self.path(Index::Start), &self.path(Index::Draft))?;
        let git = self.on(Index::Draft);
        let mut files = git.changed_files(status).await?;
        files.retain(|file| !point.leaves_out(file));

        let mut earlier = point.changed_before.clone();
        for file in &files {
            earlier.remove(&file.path);
        }
        let earlier_bytes = self.blocking(|open| {
            Ok(earlier.into_iter().map(|path| ChangedFile::look_at(&open.files, path).bytes()).sum())
        });
        let too_large = take_too_large(&mut files, earlier_bytes.await?);
        git.stage(&files).await?;
        Ok(Draft { staged: files.into_iter().map(|file| file.path).collect(), too_large })
    }

    fn keep_draft_as(&self, index: Index) -> Result<(), GitError> {
        fs::rename(self.path(Index::Draft), self.path(index)).at(&self.private)
    }
}

/// Takes out the largest files, until the rest are within the limits.
fn take_too_large(files: &mut Vec<ChangedFile>, earlier_bytes: u64) -> Paths {
    files.sort_by_key(ChangedFile::bytes);
    let mut room = CHANGE_BYTES_MAX.saturating_sub(earlier_bytes);
    let first_unfit = files.iter().position(|file| {
        let fits = file.bytes() <= room.min(CHANGED_FILE_BYTES_MAX);
        room = room.saturating_sub(file.bytes());
        !fits
    });
    files.drain(first_unfit.unwrap_or(files.len())..).map(|file| file.path).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_files_give_way_when_a_change_is_too_large_as_a_whole() {
        let folder = tempfile::tempdir().unwrap();
        let mut files = Vec::new();
        for (name, bytes) in [("large", 60), ("small", 10), ("medium", 50)] {
            fs::write(folder.path().join(name), vec![0; bytes]).unwrap();
            files.push(ChangedFile::look_at(folder.path(), name.into()));
        }
        assert_eq!(names(&take_too_large(&mut files, CHANGE_BYTES_MAX - 100)), ["large"]);
        assert_eq!(names(files.iter().map(|file| &file.path)), ["small", "medium"]);
    }
}
