//! Removes files from a checkout, whatever modes the agent has left on its folders. No link is followed.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::host::GitError;
use crate::host::plumbing::{AtPath, Paths, folders_above, unless_missing};

const OWNER_ALL: u32 = 0o700;

/// Removes all under `root` but the files and whole folders in `keep`, and names what it removed. Git
/// would not do: it sees neither an empty folder nor a `.git` beside tracked files.
pub fn sweep(root: &Path, keep: &Paths, keeps_git_folders: bool) -> Result<Paths, GitError> {
    let needed: std::collections::BTreeSet<&OsStr> =
        keep.iter().flat_map(|path| folders_above(path)).collect();
    let (mut removed, mut folders) = (Paths::new(), vec![PathBuf::new()]);
    while let Some(folder) = folders.pop() {
        let full = root.join(&folder);
        for entry in unlock(&full).and_then(|()| fs::read_dir(&full)).at(&full)? {
            let entry = entry.at(&full)?;
            let name = entry.file_name();
            let path = folder.join(&name);
            if keep.contains(path.as_os_str()) || (keeps_git_folders && name == ".git") {
                continue;
            }
            if needed.contains(path.as_os_str()) && entry.file_type().at(&full)?.is_dir() {
                folders.push(path);
            } else {
                remove(&entry.path())?;
                removed.insert(path.into());
            }
        }
    }
    Ok(removed)
}

pub fn remove(path: &Path) -> Result<(), GitError> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => {
            fs::remove_dir_all(path).or_else(|_| unlock_all(path).and_then(|()| fs::remove_dir_all(path)))
        }
        _ => fs::remove_file(path),
    };
    unless_missing(removed).at(path)
}

/// Makes `path` a folder that can be written to, in place of anything else.
pub fn make_folder(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        fs::remove_file(path)?;
    }
    fs::create_dir_all(path).and_then(|()| unlock(path))
}

pub fn unlock_all(root: &Path) -> io::Result<()> {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        unlock(&folder)?;
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                folders.push(entry.path());
            }
        }
    }
    Ok(())
}

fn unlock(folder: &Path) -> io::Result<()> {
    let mode = folder.symlink_metadata()?.permissions().mode();
    if mode & OWNER_ALL == OWNER_ALL {
        return Ok(());
    }
    fs::set_permissions(folder, Permissions::from_mode(mode | OWNER_ALL))
}
