//! The `.git` that the agent gets. iop never reads it.

use std::fs;
use std::os::unix::ffi::OsStrExt;

use super::{Index, OpenCheckout};
use crate::domain::{Base, CommitId};
use crate::host::GitError;
use crate::host::plumbing::{AtPath, Paths, borrow_objects, copy_index, lay_out_git_folder};

impl OpenCheckout {
    /// `HEAD` and the index are at the base, so the change so far shows as edits that are not staged.
    pub(super) async fn make_agent_git(
        &self,
        base: &Base,
        start: &CommitId,
        included: &Paths,
    ) -> Result<(), GitError> {
        let folder = self.files.join(".git");
        lay_out_git_folder(&folder)?;
        borrow_objects(&folder, &self.objects, base.packs.iter().flat_map(|pack| &pack.shallow))?;
        fs::write(folder.join("refs/heads/task"), format!("{}\n", base.commit)).at(&folder)?;
        fs::write(folder.join("info/exclude"), patterns(included)).at(&folder)?;
        let index = folder.join("index");
        copy_index(&self.path(Index::Start), &index)?;
        if *start != base.commit {
            self.git.with_index(&index).run(&["read-tree", "--reset", base.commit.as_str()]).await?;
        }
        Ok(())
    }
}

/// The owner may have ignored the included files by a rule that is not in the repository.
fn patterns(paths: &Paths) -> Vec<u8> {
    let mut text = Vec::new();
    for path in paths {
        text.push(b'/');
        for &byte in path.as_bytes() {
            match byte {
                b'\n' | b'\r' => text.push(b'?'),
                b'\\' | b'*' | b'?' | b'[' | b' ' => text.extend([b'\\', byte]),
                _ => text.push(byte),
            }
        }
        text.push(b'\n');
    }
    text
}
