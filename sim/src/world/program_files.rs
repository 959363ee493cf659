//! A machine's files as its program reaches them: a dead program writes nothing, a failing disk fails
//! a sync, and what it does to a checkout goes into the history.

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};

use iop::host::Files;

use super::checkout::WorkTree;
use super::files::Tree;
use super::incarnation::Incarnation;
use crate::history::CheckoutStep;

pub struct ProgramFiles(pub Incarnation);

impl ProgramFiles {
    fn change(&self, work: impl FnOnce(&Tree) -> io::Result<()>) -> io::Result<()> {
        if self.0.is_over() { Ok(()) } else { work(&self.0.drive.files) }
    }
}

impl Files for ProgramFiles {
    fn read(&self, path: &Path) -> io::Result<String> {
        self.0.drive.files.read(path)
    }

    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        self.change(|files| {
            // Only the mock works among a checkout's files from inside the node.
            let tree = WorkTree::around(&self.0, path);
            let Some((tree, name)) =
                tree.and_then(|tree| Some((tree.clone(), path.strip_prefix(tree.root()).ok()?)))
            else {
                return files.write(path, text);
            };
            let run = tree.begin_turn(path.parent().expect("it is in the checkout"));
            tree.edit(run, [(name.display().to_string(), Some(text.to_owned()))].into());
            Ok(())
        })
    }

    fn write_durably(&self, path: &Path, text: &str) -> io::Result<()> {
        self.change(|files| {
            if self.0.fails_commit(false) {
                return Err(io::ErrorKind::StorageFull.into());
            }
            files.write_durably(path, text)?;
            if self.0.fails_commit(true) { Err(io::Error::other("the sync failed")) } else { Ok(()) }
        })
    }

    fn read_at(&self, path: &Path, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.0.drive.files.read_at(path, offset, length)
    }

    fn write_at(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(|files| files.write_at(path, offset, bytes))
    }

    fn link(&self, original: &Path, link: &Path) -> io::Result<()> {
        self.change(|files| files.link(original, link))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.change(|files| files.create_folder(path))
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        if let Some(tree) = WorkTree::around(&self.0, path).filter(|tree| tree.root().starts_with(path)) {
            tree.note(CheckoutStep::Removed);
        }
        self.change(|files| files.remove_folder(path))
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        self.0.drive.files.resolve(path)
    }

    fn is_folder(&self, path: &Path) -> bool {
        self.0.drive.files.is_folder(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        self.0.drive.files.list(folder)
    }

    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        self.0.drive.files.lock(path)
    }
}
