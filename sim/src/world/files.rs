//! A machine's files, in memory.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use iop::host::Files;

use crate::lock;

#[derive(Default)]
pub struct Tree(Mutex<BTreeMap<PathBuf, Entry>>);

enum Entry {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
    Lock(Weak<()>),
}

impl Tree {
    /// The files in a folder and those below it, by their paths from there.
    pub fn texts_in(&self, folder: &Path) -> BTreeMap<String, String> {
        let entries = lock(&self.0);
        let inside = entries
            .range(folder.to_owned()..)
            .map_while(|(path, entry)| Some((path.strip_prefix(folder).ok()?, entry)));
        let files = inside.filter_map(|(name, entry)| match entry {
            Entry::File(bytes) => {
                Some((name.display().to_string(), String::from_utf8_lossy(bytes).into_owned()))
            }
            _ => None,
        });
        files.collect()
    }

    fn put(&self, path: &Path, entry: Entry) {
        let path = self.follow(path.parent().unwrap_or(path)).join(path.file_name().unwrap_or_default());
        let mut entries = lock(&self.0);
        for folder in path.ancestors().skip(1) {
            entries.entry(folder.to_owned()).or_insert(Entry::Folder);
        }
        entries.insert(path, entry);
    }

    /// Resolves links and `..`, whether or not anything is there.
    fn follow(&self, path: &Path) -> PathBuf {
        let entries = lock(&self.0);
        let mut resolved = PathBuf::from("/");
        for component in path.components() {
            match component {
                Component::Normal(name) => resolved.push(name),
                Component::ParentDir => _ = resolved.pop(),
                _ => {}
            }
            if let Some(Entry::Link(original)) = entries.get(&resolved) {
                resolved.clone_from(original);
            }
        }
        resolved
    }
}

impl Files for Tree {
    fn read(&self, path: &Path) -> io::Result<String> {
        String::from_utf8(self.read_at(path, 0, usize::MAX)?).map_err(io::Error::other)
    }

    fn read_at(&self, path: &Path, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let path = self.follow(path);
        match lock(&self.0).get(&path) {
            Some(Entry::File(bytes)) => {
                let rest = bytes.get(offset as usize..).unwrap_or_default();
                Ok(rest[..length.min(rest.len())].to_vec())
            }
            Some(Entry::Folder) => Err(io::ErrorKind::IsADirectory.into()),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        self.put(path, Entry::File(text.into()));
        Ok(())
    }

    fn write_durably(&self, path: &Path, text: &str) -> io::Result<()> {
        self.write(path, text)
    }

    fn write_at(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.read_at(path, 0, usize::MAX).unwrap_or_default();
        let place = offset as usize..offset as usize + bytes.len();
        file.resize(file.len().max(place.end), 0);
        file[place].copy_from_slice(bytes);
        self.put(path, Entry::File(file));
        Ok(())
    }

    fn link(&self, original: &Path, link: &Path) -> io::Result<()> {
        self.put(link, Entry::Link(original.to_owned()));
        Ok(())
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.put(&self.follow(path), Entry::Folder);
        Ok(())
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        let mut entries = lock(&self.0);
        let inside =
            entries.range(path.to_owned()..).map(|entry| entry.0).take_while(|entry| entry.starts_with(path));
        for entry in Vec::from_iter(inside.cloned()) {
            entries.remove(&entry);
        }
        Ok(())
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let path = self.follow(path);
        if lock(&self.0).contains_key(&path) { Ok(path) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn is_folder(&self, path: &Path) -> bool {
        let path = self.follow(path);
        matches!(lock(&self.0).get(&path), Some(Entry::Folder))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let folder = self.resolve(folder)?;
        let entries = lock(&self.0);
        let inside =
            entries.range(folder.clone()..).map(|entry| entry.0).take_while(|path| path.starts_with(&folder));
        Ok(inside.filter(|path| path.parent() == Some(&folder)).cloned().collect())
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        if matches!(lock(&self.0).get(path), Some(Entry::Lock(holder)) if holder.strong_count() > 0) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let holder = Arc::new(());
        self.put(path, Entry::Lock(Arc::downgrade(&holder)));
        Ok(Box::new(holder))
    }
}
