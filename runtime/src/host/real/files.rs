//! Real files and folders.

use std::any::Any;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::Machine;
use crate::host::{Files, Random};

impl Machine {
    /// Has `make` create a file beside `path`, and moves that into place, so that nobody sees half.
    fn replace(&self, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        self.create_parent(path)?;
        let draft = path.with_file_name(format!(".{}", self.token()));
        make(&draft).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    fn create_parent(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), |folder| self.create_folder(folder))
    }
}

/// Closing the file would not free its lock while a child that is being started still shares it.
struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        self.0.unlock().ok();
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}

impl Files for Machine {
    fn read(&self, path: &Path) -> io::Result<String> {
        fs::read_to_string(path)
    }

    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        self.replace(path, |draft| open_private(draft)?.write_all(text.as_bytes()))
    }

    fn write_durably(&self, path: &Path, text: &str) -> io::Result<()> {
        self.replace(path, |draft| {
            let mut file = open_private(draft)?;
            file.write_all(text.as_bytes())?;
            file.sync_all()
        })?;
        path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
    }

    fn read_at(&self, path: &Path, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(offset))?;
        file.take(length as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn write_at(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.create_parent(path)?;
        open_private(path)?.write_all_at(bytes, offset)
    }

    fn link(&self, original: &Path, link: &Path) -> io::Result<()> {
        self.replace(link, |draft| std::os::unix::fs::symlink(original, draft))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        match fs::remove_dir_all(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        fs::canonicalize(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if path.is_symlink() => io::Error::other("it is a link to nothing"),
            _ => error,
        })
    }

    fn is_folder(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.create_parent(path)?;
        let file = open_private(path)?;
        file.try_lock()?;
        Ok(Box::new(Locked(file)))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_written_file_is_private_and_replaces_a_link_instead_of_following_it() {
        let folder = tempfile::tempdir().unwrap();
        let (original, path) = (folder.path().join("original"), folder.path().join("a/b"));
        Machine.write(&original, "kept").unwrap();
        Machine.link(&original, &path).unwrap();
        assert_eq!(Machine.read(&path).unwrap(), "kept");

        Machine.write(&path, "new").unwrap();
        assert_eq!([Machine.read(&original).unwrap(), Machine.read(&path).unwrap()], ["kept", "new"]);
        let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!([mode(&path), mode(path.parent().unwrap())], [0o600, 0o700]);
    }

    #[test]
    fn a_link_to_nothing_is_not_taken_for_a_missing_file() {
        let folder = tempfile::tempdir().unwrap();
        let (missing, link) = (folder.path().join("missing"), folder.path().join("link"));
        Machine.link(&missing, &link).unwrap();
        assert_eq!(Machine.resolve(&missing).unwrap_err().kind(), io::ErrorKind::NotFound);
        assert_eq!(Machine.resolve(&link).unwrap_err().kind(), io::ErrorKind::Other);
    }

    #[test]
    fn a_lock_has_one_holder_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("data/lock");
        let held = Machine.lock(&path).unwrap();
        assert_eq!(Machine.lock(&path).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        drop(held);
        assert!(Machine.lock(&path).is_ok());
    }
}
