//! Whether a call only reads inside a run's folder, or only edits ordinary files there.

use std::io;
use std::path::{Component, Path, PathBuf};

use crate::agent::Permission;
use crate::agent::protected::PROTECTED;
use crate::host::Files;

/// No system opens a longer path.
const PATH_BYTES_MAX: usize = 4096;

/// `folder` has its links resolved.
pub fn needs_no_approval(files: &dyn Files, folder: &Path, permission: &Permission) -> bool {
    let Permission { edits, reads, .. } = permission;
    let is_inside = |path: &String| names_inside(files, folder, path).is_some();
    let is_ordinary = |path: &String| {
        names_inside(files, folder, path).is_some_and(|names| !names.iter().any(|name| is_protected(name)))
    };
    let is_file_access = reads.is_some() || !edits.is_empty();
    is_file_access && reads.iter().flatten().all(is_inside) && edits.iter().all(is_ordinary)
}

/// The paths from `folder` that `text` can stand for. `None` if any of them leads outside.
fn names_inside(files: &dyn Files, folder: &Path, text: &str) -> Option<Vec<PathBuf>> {
    // A CLI may trim a path or expand its `~`, and then open another file than the one checked here.
    if text.len() > PATH_BYTES_MAX || text.starts_with('~') || text.trim() != text {
        return None;
    }
    let relative = |path: &Path| path.strip_prefix(folder).ok().map(Path::to_owned);
    let path = folder.join(text);
    // It may also drop `link/..` before the system gets to follow the link.
    let normalized = normalize(&path);
    let mut names =
        vec![relative(&destination(files, &path)?)?, relative(&destination(files, &normalized)?)?];
    // A protected name stays so where it is a link to an ordinary one.
    names.extend(relative(&normalized));
    Some(names)
}

/// Case is ignored, as some file systems do.
fn is_protected(relative: &Path) -> bool {
    let path = format!("/{}/", relative.to_string_lossy().to_lowercase());
    PROTECTED.iter().any(|name| path.contains(&format!("/{name}/")))
}

/// `path` with its links resolved, though its last parts may not exist yet.
fn destination(files: &dyn Files, path: &Path) -> Option<PathBuf> {
    let mut reached = PathBuf::new();
    for part in path.components() {
        step(&mut reached, part);
        match files.resolve(&reached) {
            Ok(resolved) => reached = resolved,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(_) => return None,
        }
    }
    Some(reached)
}

/// Removes `..` by the path's text alone.
fn normalize(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    path.components().for_each(|part| step(&mut normalized, part));
    normalized
}

fn step(path: &mut PathBuf, part: Component<'_>) {
    if part == Component::ParentDir {
        path.pop();
    } else {
        path.push(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Host;

    /// A working folder inside a protected one, beside `work-other`, with links of every kind.
    struct Folder {
        path: PathBuf,
        _root: tempfile::TempDir,
    }

    impl Folder {
        fn new() -> Self {
            let (root, files) = (tempfile::tempdir().unwrap(), Host::real().files);
            let parent = files.resolve(root.path()).unwrap().join(".claude");
            for made in ["work/deep/er", "work/.git/hooks", "work-other"] {
                files.create_folder(&parent.join(made)).unwrap();
            }
            for (original, link) in [
                ("work-other", "out"),
                ("nothing", "dangling"),
                ("work/deep/er", "in"),
                ("work/.git/hooks", "hooks"),
                ("work/deep", ".gemini"),
            ] {
                files.link(&parent.join(original), &parent.join("work").join(link)).unwrap();
            }
            Self { path: parent.join("work"), _root: root }
        }

        fn allows(&self, edits: &[&str], reads: Option<&[&str]>) -> bool {
            let owned = |paths: &[&str]| paths.iter().map(|path| path.to_string()).collect();
            let permission = Permission {
                id: String::new(),
                tool: String::new(),
                input: serde_json::Value::Null,
                edits: owned(edits),
                reads: reads.map(owned),
                commands: Vec::new(),
            };
            needs_no_approval(Host::real().files.as_ref(), &self.path, &permission)
        }

        /// Whether `path` may be edited, and whether it may be read.
        fn access(&self, path: &str) -> (bool, bool) {
            (self.allows(&[path], None), self.allows(&[], Some(&[path])))
        }
    }

    #[test]
    fn links_and_dots_are_resolved_before_a_path_counts_as_inside() {
        let folder = Folder::new();
        let full = folder.path.display();
        for path in ["a.txt", "new/folder/a.txt", "deep/../a.txt", "in/a.txt", &format!("{full}/a")] {
            assert_eq!(folder.access(path), (true, true), "{path}");
        }
        for path in [
            "../a.txt",
            " ../a.txt",
            "../work-other/a.txt",
            "new/../../a.txt",
            "out/a.txt",
            "out/../a.txt",
            "new/../out/a.txt",
            "in/../../a.txt",
            "dangling",
            "~/a.txt",
            &format!("{full}-other/a"),
        ] {
            assert_eq!(folder.access(path), (false, false), "{path}");
        }
    }

    #[test]
    fn a_protected_file_may_be_read_but_not_edited_under_any_name() {
        let folder = Folder::new();
        for path in [
            ".git",
            ".git/hooks/pre-commit",
            ".GIT/config",
            "deep/.git/config",
            "deep/../.git/config",
            "hooks/pre-commit",
            "hooks/../config",
            ".gemini/settings.json",
            "deep/opencode.json",
            ".clinerules/hooks/PreToolUse",
        ] {
            assert_eq!(folder.access(path), (false, true), "{path}");
        }
        for path in [".gitignore", ".github/workflows/ci.yml", "repo.git/a", ".clinerules/style.md"] {
            assert_eq!(folder.access(path), (true, true), "{path}");
        }
    }

    #[test]
    fn every_file_of_a_call_counts_and_a_command_has_none() {
        let folder = Folder::new();
        assert!(!folder.allows(&["a.txt", "../a.txt"], None));
        assert!(!folder.allows(&[], Some(&["a.txt", "../a.txt"])));
        assert!(!folder.allows(&[], None));
        assert!(folder.allows(&[], Some(&[])));
    }
}
