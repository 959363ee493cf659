//! The folder that a node's runs work in, and what a request's `cwd` means inside it.

use std::path::{Path, PathBuf};

use crate::domain::{ErrorKind, Failure};
use crate::host::Files;

pub struct Workspace<'a> {
    pub files: &'a dyn Files,
    /// With its links resolved.
    pub root: &'a Path,
}

impl Workspace<'_> {
    /// A deleted workspace is not made again, since an agent would then work on an empty project.
    pub fn check(&self) -> Result<(), Failure> {
        if self.files.is_folder(self.root) {
            return Ok(());
        }
        let message = format!(
            "the node's workspace {} is gone; make that folder again, or set another `workspace_root`",
            self.root.display()
        );
        Err(Failure::new(ErrorKind::Unavailable, message))
    }

    /// The real path of `cwd`, if that is a folder inside the workspace. `None` is the workspace.
    pub fn folder(&self, cwd: Option<&str>) -> Result<PathBuf, Failure> {
        let Some(cwd) = cwd else { return Ok(self.root.to_owned()) };
        let why = match self.files.resolve(&self.root.join(cwd)) {
            Ok(path) if !path.starts_with(self.root) => "is outside the workspace".to_owned(),
            Ok(path) if !self.files.is_folder(&path) => "is not a folder".to_owned(),
            Ok(path) => return Ok(path),
            Err(error) => format!("cannot be opened on the node ({error})"),
        };
        let message = format!("the `cwd` {cwd} {why}; name a folder inside {}", self.root.display());
        Err(Failure::new(ErrorKind::Invalid, message))
    }

    /// False too where either is no folder that a run could work in.
    pub fn is_same_folder(&self, first: Option<&str>, second: Option<&str>) -> bool {
        matches!((self.folder(first), self.folder(second)), (Ok(first), Ok(second)) if first == second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Host;

    #[test]
    fn two_paths_are_one_folder_once_links_are_resolved() {
        let (temporary, files) = (tempfile::tempdir().unwrap(), Host::real().files);
        let root = files.resolve(temporary.path()).unwrap();
        files.create_folder(&root.join("project")).unwrap();
        files.link(&root.join("project"), &root.join("link")).unwrap();
        let workspace = Workspace { files: files.as_ref(), root: &root };

        assert!(workspace.is_same_folder(Some("link"), root.join("project").to_str()));
        assert!(workspace.is_same_folder(None, Some("link/..")));
        assert!(!workspace.is_same_folder(None, Some("link")));
        assert!(!workspace.is_same_folder(Some("missing"), Some("./missing")));
    }
}
