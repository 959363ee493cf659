//! Whether an edit stays inside a run's folder.

use std::io;
use std::path::{Component, Path, PathBuf};

use crate::host::Files;

/// No system opens a longer path.
const PATH_BYTES_MAX: usize = 4096;

/// False for no paths at all: that is not an edit. `folder` has its links resolved.
pub fn all_inside(files: &dyn Files, folder: &Path, paths: &[String]) -> bool {
    let is_inside = |path: &Path| destination(files, path).is_some_and(|found| found.starts_with(folder));
    !paths.is_empty()
        && paths.iter().all(|text| {
            let path = folder.join(text);
            // A CLI may expand `~`, and may drop `link/..` before the system gets to follow the link.
            text.len() <= PATH_BYTES_MAX
                && !text.starts_with('~')
                && is_inside(&path)
                && is_inside(&tidied(&path))
        })
}

/// Where a write to `path` would land, though its last parts may not exist yet.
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

fn tidied(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    path.components().for_each(|part| step(&mut tidy, part));
    tidy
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

    #[test]
    fn links_and_dots_are_resolved_before_a_path_counts_as_inside() {
        let (root, files) = (tempfile::tempdir().unwrap(), Host::real().files);
        let root = files.resolve(root.path()).unwrap();
        let folder = root.join("work");
        for made in ["work/deep/er", "work-other"] {
            files.create_folder(&root.join(made)).unwrap();
        }
        for (original, link) in [("work-other", "out"), ("nothing", "dangling"), ("work/deep/er", "in")] {
            files.link(&root.join(original), &folder.join(link)).unwrap();
        }
        let allows = |paths: &[&str]| {
            all_inside(
                files.as_ref(),
                &folder,
                &paths.iter().map(|path| path.to_string()).collect::<Vec<_>>(),
            )
        };

        for path in
            ["a.txt", "new/folder/a.txt", "deep/../a.txt", "in/a.txt", &format!("{}/a", folder.display())]
        {
            assert!(allows(&[path]), "{path}");
        }
        for path in [
            "../a.txt",
            "../work-other/a.txt",
            "new/../../a.txt",
            "out/a.txt",
            "out/../a.txt",
            "new/../out/a.txt",
            "in/../../a.txt",
            "dangling",
            "~/a.txt",
            &format!("{}/a", root.display()),
        ] {
            assert!(!allows(&[path]), "{path}");
        }
        assert!(!allows(&["a.txt", "../a.txt"]));
        assert!(!allows(&[]));
    }
}
