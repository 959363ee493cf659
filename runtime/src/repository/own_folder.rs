//! What iop keeps about one clone, in the user's data folder: its id, objects and temporary files.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use crate::domain::{ArtifactHasher, RepositoryId};
use crate::host::plumbing::{AtPath, unless_missing};
use crate::host::{GitError, Host};

/// The objects only save uploads and downloads, since the edge has all that a task needs.
const OBJECTS_AGE_SEC_MAX: i64 = 30 * 24 * 3600;

pub struct OwnFolder {
    path: PathBuf,
    temporary: PathBuf,
    temporary_files: AtomicU32,
    /// Every command holds it shared, so one that can hold it alone may tidy up.
    _in_use: File,
}

impl OwnFolder {
    /// `git_folder` is the one that the clone's worktrees share.
    pub fn open(
        host: &Host,
        data_home: &Path,
        git_folder: &Path,
        owners_objects: &Path,
    ) -> Result<(Self, RepositoryId), GitError> {
        let path = std::path::absolute(data_home).at(data_home)?.join("clones").join(name_for(git_folder));
        host.files.create_folder(&path).at(&path)?;
        let in_use = File::create(path.join("in-use")).at(&path)?;
        if in_use.try_lock().is_ok() {
            tidy(host, &path).at(&path)?;
        }
        in_use.lock_shared().at(&path)?;

        let temporary = path.join("temporary").join(host.random.token());
        host.files.create_folder(&temporary).at(&temporary)?;
        let own = Self { path, temporary, temporary_files: AtomicU32::new(0), _in_use: in_use };
        own.write_once("objects/info/alternates", &[owners_objects.as_os_str().as_bytes(), b"\n"].concat())?;
        let id_file = own.write_once("id", host.random.token().as_bytes())?;
        let id = fs::read_to_string(&id_file).at(&id_file)?.try_into();
        Ok((own, id.map_err(|why| GitError(format!("{why}; delete {}", id_file.display())))?))
    }

    pub fn objects(&self) -> PathBuf {
        self.path.join("objects")
    }

    pub fn temporary_file(&self) -> PathBuf {
        self.temporary.join(self.temporary_files.fetch_add(1, Ordering::Relaxed).to_string())
    }

    /// Of several commands that start at once, the first wins, and none sees half a file.
    fn write_once(&self, name: &str, bytes: &[u8]) -> Result<PathBuf, GitError> {
        let (path, draft) = (self.path.join(name), self.temporary_file());
        if !path.exists() {
            path.parent().map_or(Ok(()), fs::create_dir_all).at(&path)?;
            fs::write(&draft, bytes).and_then(|()| File::open(&draft)?.sync_all()).at(&draft)?;
            fs::hard_link(&draft, &path)
                .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
                .at(&path)?;
        }
        Ok(path)
    }
}

impl Drop for OwnFolder {
    fn drop(&mut self) {
        // What stays, a later command removes.
        let _ = fs::remove_dir_all(&self.temporary);
    }
}

/// The time of its making tells a repository from an earlier one at the same path.
fn name_for(git_folder: &Path) -> String {
    let made = git_folder.metadata().and_then(|folder| folder.created()).ok();
    let made = made.and_then(|made| made.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or_default();
    let mut hasher = ArtifactHasher::default();
    hasher.update(git_folder.as_os_str().as_bytes());
    hasher.update(&made.as_nanos().to_le_bytes());
    format!("{:.32}", hasher.finish().digest)
}

fn tidy(host: &Host, path: &Path) -> std::io::Result<()> {
    let made = path.join("objects/info/alternates").metadata();
    let temporary = path.join("temporary");
    if made.is_ok_and(|made| host.clock.wall().as_second() - made.mtime() > OBJECTS_AGE_SEC_MAX) {
        // All at once, since a commit must not be left without its files.
        fs::create_dir_all(&temporary)?;
        fs::rename(path.join("objects"), temporary.join(host.random.token()))?;
    }
    unless_missing(fs::remove_dir_all(temporary))
}
