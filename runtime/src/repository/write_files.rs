//! Writes to the owner's working files, in a way that can be taken back.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Repository, RepositoryError, listed};
use crate::host::plumbing::{AtPath, ChangedFile, Difference, Paths, folders_above, names, unless_missing};

/// From the working files as they are, to `tree`.
pub(super) struct FileChanges {
    pub tree: String,
    pub differences: Vec<Difference>,
}

impl FileChanges {
    fn deleted(&self) -> Paths {
        self.differences.iter().filter(|file| file.after.is_none()).map(|file| file.path.clone()).collect()
    }
}

/// The files as they were.
pub(super) struct Backup<'a> {
    repository: &'a Repository,
    added: Paths,
    /// Each file's path, and that of its copy.
    copies: Vec<(PathBuf, PathBuf)>,
}

impl Repository {
    /// What git does not know of, and would destroy to make room for a new file.
    pub(super) fn in_the_way(&self, changes: &FileChanges) -> Paths {
        let (deleted, mut found) = (changes.deleted(), Paths::new());
        let kind = |path: &OsStr| self.root.join(path).symlink_metadata().ok().map(|found| found.file_type());
        for new in changes.differences.iter().filter(|file| file.is_new) {
            let no_folder =
                folders_above(&new.path).filter(|above| kind(above).is_some_and(|kind| !kind.is_dir()));
            // The highest one hides those below it, which may be reached through a link.
            let mut places = vec![no_folder.last().unwrap_or(&new.path).to_owned()];
            while let Some(place) = places.pop() {
                match kind(&place).map(|kind| kind.is_dir()) {
                    Some(true) => {
                        let inside = fs::read_dir(self.root.join(&place)).into_iter().flatten().flatten();
                        places.extend(inside.map(|entry| Path::new(&place).join(entry.file_name()).into()));
                    }
                    Some(false)
                        if !deleted.contains(&place) && !self.is_deleted_in_other_case(&place, &deleted) =>
                    {
                        found.insert(place);
                    }
                    _ => {}
                }
            }
        }
        found
    }

    /// Where the file system ignores case, a file that is renamed to `README` is there already.
    fn is_deleted_in_other_case(&self, path: &OsStr, deleted: &Paths) -> bool {
        let inode = |path: &OsStr| self.root.join(path).symlink_metadata().ok().map(|file| file.ino());
        deleted.iter().any(|other| other.eq_ignore_ascii_case(path) && inode(other) == inode(path))
    }

    /// Without a commit, there is no way to delete a file that a sparse checkout leaves out.
    pub(super) fn refuse_if_not_checked_out(&self, changes: &FileChanges) -> Result<(), RepositoryError> {
        let mut absent = changes.deleted();
        absent.retain(|path| self.root.join(path).symlink_metadata().is_err());
        if absent.is_empty() {
            return Ok(());
        }
        Err(RepositoryError::Failed(format!(
            "the change deletes files outside your sparse checkout, so nothing was changed:{}\n\
             use `--commit` or `--branch`, or add them with `git sparse-checkout add`",
            listed(&names(&absent))
        )))
    }

    /// Git writes the files, so that they get the owner's line endings. A failure leaves them as they were.
    pub(super) async fn write_files(&self, changes: &FileChanges) -> Result<Backup<'_>, RepositoryError> {
        let git = self.reader.with_index(&self.temporary_file());
        git.run(&["read-tree", &changes.tree]).await?;
        let mut backup = Backup { repository: self, added: Paths::new(), copies: Vec::new() };
        for Difference { path, is_new, .. } in &changes.differences {
            if *is_new || ChangedFile::look_at(&self.root, path.clone()).found.is_none() {
                backup.added.insert(path.clone());
            } else {
                let (original, copy) = (self.root.join(path), self.temporary_file());
                copy_file(&original, &copy).at(&original)?;
                backup.copies.push((original, copy));
            }
        }
        let write = async {
            changes.deleted().iter().try_for_each(|path| self.remove(path).at(&self.root.join(path)))?;
            let written = changes.differences.iter().filter(|file| file.after.is_some());
            git.check_out(written.map(|file| &file.path).collect()).await
        };
        match write.await {
            Ok(()) => Ok(backup),
            Err(error) => Err(backup.restore(error.into())),
        }
    }

    /// Removes the folders that this empties too, as git does, but not the one that the owner is in.
    fn remove(&self, path: &OsStr) -> io::Result<()> {
        if ChangedFile::look_at(&self.root, path.to_owned()).found.is_some() {
            fs::remove_file(self.root.join(path))?;
            let folders = folders_above(path).take_while(|folder| *folder != self.folder.as_str());
            let _ = folders.map(|folder| self.root.join(folder)).try_for_each(fs::remove_dir);
        }
        Ok(())
    }
}

impl Backup<'_> {
    /// Puts the files back after `error`, and adds to that whether it could.
    pub fn restore(&self, error: RepositoryError) -> RepositoryError {
        let root = &self.repository.root;
        let removed = self.added.iter().map(|path| self.repository.remove(path).at(&root.join(path)));
        let restored = self.copies.iter().map(|(original, copy)| put_back(copy, original).at(original));
        let failures: Vec<_> = removed.chain(restored).filter_map(|done| Some(done.err()?.0)).collect();
        RepositoryError::Failed(match failures.is_empty() {
            true => format!("nothing was changed, as {error}"),
            false => format!("{error}\nand some files could not be put back:{}", listed(&failures)),
        })
    }
}

fn put_back(copy: &Path, original: &Path) -> io::Result<()> {
    let stamp = |path: &Path| {
        let file = path.symlink_metadata().ok()?;
        Some((file.len(), file.permissions(), file.modified().ok()?))
    };
    // One that was never reached may lie in a folder that cannot be written to.
    if stamp(copy) == stamp(original) && !copy.is_symlink() {
        return Ok(());
    }
    original.parent().map_or(Ok(()), fs::create_dir_all)?;
    unless_missing(fs::remove_dir(original).or_else(|_| fs::remove_file(original)))?;
    copy_file(copy, original)
}

/// With its mode and its time. A link stays a link.
fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_symlink() {
        return std::os::unix::fs::symlink(fs::read_link(from)?, to);
    }
    fs::copy(from, to)?;
    File::open(to)?.set_modified(from.metadata()?.modified()?)
}
