//! The folder that a node's runs work in, and what a request's `cwd` means inside it.

use std::path::{Path, PathBuf};

use crate::domain::{ErrorKind, Failure, Request, RunId, Target, TargetName};
use crate::host::Files;

pub struct Workspace<'a> {
    pub files: &'a dyn Files,
    /// With its links resolved.
    pub root: &'a Path,
    /// See [`NodeSetup::any_folder`](crate::config::NodeSetup::any_folder).
    pub any_folder: bool,
}

pub struct RunFolder {
    pub path: PathBuf,
    /// It was made for this run alone.
    is_temporary: bool,
}

impl Workspace<'_> {
    pub fn folder_of(&self, run: &RunId, request: &Request, target: &Target) -> Result<RunFolder, Failure> {
        // A chat turn works in an empty folder, wherever it was typed.
        let cwd = request.cwd.as_deref().filter(|_| request.agentic);
        let is_agents_chat = !request.agentic && target.abilities.conversations;
        let is_used = TargetName::has_adapter(&target.name, "cli") && !is_agents_chat;
        if self.any_folder && is_used && cwd.is_none() && !target.abilities.shared_process {
            return self.new_folder(run, request.conversation.as_deref());
        }
        if cwd.is_some() && !self.any_folder || cwd.is_none() && is_used {
            self.check()?;
        }
        Ok(RunFolder { path: self.folder(cwd)?, is_temporary: false })
    }

    /// A conversation gets the same one each time, since an agent finds its session by the folder.
    fn new_folder(&self, run: &RunId, conversation: Option<&str>) -> Result<RunFolder, Failure> {
        let (kind, name) = conversation.map_or(("run", run.0.as_str()), |name| ("conversation", name));
        let digest = ring::digest::digest(&ring::digest::SHA256, name.as_bytes());
        let path = self.root.join(format!("{kind}-{:.16}", hex::encode(digest)));
        self.files.create_folder(&path).map_err(|error| {
            Failure::new(
                ErrorKind::Unavailable,
                format!("cannot create {} on the node: {error}", path.display()),
            )
        })?;
        Ok(RunFolder { path, is_temporary: conversation.is_none() })
    }

    /// Removes a temporary folder if it is still empty, and else gives its path.
    pub fn leave(&self, RunFolder { path, is_temporary }: RunFolder) -> Option<PathBuf> {
        if is_temporary && self.files.list(&path).is_ok_and(|inside| inside.is_empty()) {
            self.files.remove_folder(&path).ok();
            return None;
        }
        is_temporary.then_some(path)
    }

    /// A deleted workspace is not made again, since an agent would then work on an empty project.
    fn check(&self) -> Result<(), Failure> {
        if self.files.is_folder(self.root) {
            return Ok(());
        }
        let message = format!(
            "the node's workspace {} is gone; make that folder again, or set another `workspace_root`",
            self.root.display()
        );
        Err(Failure::new(ErrorKind::Unavailable, message))
    }

    /// The real path of `cwd`, if that is a folder that a run may work in. `None` is the workspace.
    pub fn folder(&self, cwd: Option<&str>) -> Result<PathBuf, Failure> {
        let Some(cwd) = cwd else { return Ok(self.root.to_owned()) };
        let why = match self.files.resolve(&self.root.join(cwd)) {
            Ok(path) if !self.any_folder && !path.starts_with(self.root) => {
                "is outside the workspace".to_owned()
            }
            Ok(path) if !self.files.is_folder(&path) => "is not a folder".to_owned(),
            Ok(path) => return Ok(path),
            Err(error) => format!("cannot be opened on the node ({error})"),
        };
        let place = if self.any_folder {
            "on the node".to_owned()
        } else {
            format!("inside {}", self.root.display())
        };
        let message = format!("the `cwd` {cwd} {why}; name a folder {place}");
        Err(Failure::new(ErrorKind::Invalid, message))
    }

    /// False too where either is no folder that a run could work in.
    pub fn is_same_folder(&self, first: Option<&str>, second: Option<&str>) -> bool {
        let is_one_new = self.any_folder && first.is_some() != second.is_some();
        !is_one_new
            && matches!((self.folder(first), self.folder(second)), (Ok(first), Ok(second)) if first == second)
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
        let workspace = Workspace { files: files.as_ref(), root: &root, any_folder: false };

        assert!(workspace.is_same_folder(Some("link"), root.join("project").to_str()));
        assert!(workspace.is_same_folder(None, Some("link/..")));
        assert!(!workspace.is_same_folder(None, Some("link")));
        assert!(!workspace.is_same_folder(Some("missing"), Some("./missing")));
    }
}
