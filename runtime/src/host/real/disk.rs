//! The real disk.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use crate::host::{Disk, DiskWork, FileId};

const OWNER_ONLY: u32 = 0o600;

pub struct RealDisk;

#[async_trait]
impl Disk for RealDisk {
    fn database(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    /// SQLite gives the files that it makes later the mode of the database.
    fn make_private(&self, database: &Path) -> io::Result<()> {
        if !database.try_exists()? {
            File::options().append(true).create(true).mode(OWNER_ONLY).open(database)?;
        }
        for suffix in ["", "-wal", "-shm"] {
            let mut path = database.to_owned();
            path.as_mut_os_string().push(suffix);
            let is_shared = fs::metadata(&path).is_ok_and(|file| file.mode() & 0o077 != 0);
            // A file of another user's, or on a file system without modes, still has to open.
            if is_shared && let Err(error) = fs::set_permissions(&path, Permissions::from_mode(OWNER_ONLY)) {
                tracing::warn!(
                    "other users can read {}, and iop cannot change that: {error}",
                    path.display()
                );
            }
        }
        Ok(())
    }

    fn file_id(&self, path: &Path) -> Option<FileId> {
        fs::metadata(path).ok().map(|file| FileId { device: file.dev(), inode: file.ino() })
    }

    fn is_empty(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|file| file.len() == 0)
    }

    async fn before_commit(&self) -> io::Result<()> {
        Ok(())
    }

    async fn after_commit(&self) -> io::Result<()> {
        Ok(())
    }

    async fn blocking(&self, work: DiskWork) {
        match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
            Ok(()) => {}
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and the caller must not go on as if the work were done.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
