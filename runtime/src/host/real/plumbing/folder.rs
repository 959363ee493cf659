//! Makes git folders by hand, which saves a process and copies no template.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::AtPath;
use crate::domain::CommitId;
use crate::host::GitError;

const CONFIG: &str = "\
[core]
\trepositoryformatversion = 0
\tfilemode = true
\tautocrlf = false
[user]
\tname = iop
\temail = iop@localhost
[commit]
\tgpgSign = false
[gc]
\tauto = 0
";

/// This file outranks every `.gitattributes`, so a file's bytes are those of its blob.
const ATTRIBUTES: &str = "* -text !eol !filter !ident !working-tree-encoding !diff !merge\n";

/// Its `HEAD` is the branch `task`, which has no commit yet. Objects and indexes that are there stay.
pub fn lay_out_git_folder(folder: &Path) -> Result<(), GitError> {
    for name in ["objects", "refs/heads", "info"] {
        fs::create_dir_all(folder.join(name)).at(folder)?;
    }
    let files = [("HEAD", "ref: refs/heads/task\n"), ("config", CONFIG), ("info/attributes", ATTRIBUTES)];
    for (name, text) in files {
        let path = folder.join(name);
        if fs::read(&path).ok().as_deref() != Some(text.as_bytes()) {
            fs::write(&path, text).at(&path)?;
        }
    }
    Ok(())
}

/// Lets a git folder read `objects`, whose history ends at the `shallow` commits.
pub fn borrow_objects<'a>(
    folder: &Path,
    objects: &Path,
    shallow: impl IntoIterator<Item = &'a CommitId>,
) -> Result<(), GitError> {
    let info = folder.join("objects/info");
    fs::create_dir_all(&info).at(&info)?;
    fs::write(info.join("alternates"), [objects.as_os_str().as_bytes(), b"\n"].concat()).at(&info)?;
    let lines: std::collections::BTreeSet<_> =
        shallow.into_iter().map(|commit| format!("{commit}\n")).collect();
    let path = folder.join("shallow");
    // Even an empty file would make the repository count as shallow.
    if lines.is_empty() {
        return super::unless_missing(fs::remove_file(&path)).at(&path);
    }
    fs::write(&path, String::from_iter(lines)).at(&path)
}
