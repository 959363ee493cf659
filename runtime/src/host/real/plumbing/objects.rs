//! From a tree to a commit, and from a commit to a pack, a patch and a count of lines.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::working_files::records;
use super::{AtPath, GitCommand, blocking, unless_missing};
use crate::domain::{CommitId, DiffStat, FileChange, Pack};
use crate::host::GitError;
use crate::limits::LISTED_FILES_MAX;

/// Git knows this tree without storing it.
pub const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";

/// A file in a tree or an index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub mode: String,
    pub blob: String,
}

pub struct Difference {
    pub path: OsString,
    pub is_new: bool,
    /// `None` if it is deleted.
    pub after: Option<Entry>,
}

impl GitCommand {
    /// The same arguments always give the same commit. It has its parent's date, since git walks
    /// history in the order of dates.
    pub async fn commit(
        &self,
        tree: &str,
        parent: Option<&CommitId>,
        message: &str,
    ) -> Result<CommitId, GitError> {
        let (mut header, mut seconds) = (format!("tree {tree}\n"), 0_u64);
        if let Some(parent) = parent {
            let text = self.line(&["cat-file", "commit", parent.as_str()]).await?;
            // With nothing to add, the parent itself stands for the files.
            if text.starts_with(&header) {
                return Ok(parent.clone());
            }
            let committer = text.lines().find(|line| line.starts_with("committer "));
            seconds = committer.and_then(|line| line.rsplit(' ').nth(1)?.parse().ok()).unwrap_or_default();
            header += &format!("parent {parent}\n");
        }
        let iop = format!("iop <iop@localhost> {seconds} +0000");
        let text = format!("{header}author {iop}\ncommitter {iop}\n\n{message}\n");
        let id = self.feed(&["hash-object", "-t", "commit", "-w", "--stdin"], text.as_bytes()).await?;
        String::from_utf8_lossy(&id).trim_end().to_owned().try_into().map_err(GitError)
    }

    pub async fn checkpoint(&self, tree: &str, base: &CommitId) -> Result<CommitId, GitError> {
        self.commit(tree, Some(base), "The task's change").await
    }

    /// File by file, between two trees or commits.
    pub async fn differences(&self, from: &str, to: &str) -> Result<Vec<Difference>, GitError> {
        let raw = self.run(&["diff-tree", "-r", "-z", "--no-renames", from, to, "--"]).await?;
        let (mut records, mut differences) = (records(&raw), Vec::new());
        while let (Some(about), Some(path)) = (records.next(), records.next()) {
            let about = String::from_utf8_lossy(about);
            if let [_, mode, _, blob, kind] = about.split(' ').collect::<Vec<_>>()[..] {
                let after = (kind != "D").then(|| Entry { mode: mode.to_owned(), blob: blob.to_owned() });
                differences.push(Difference {
                    path: OsStr::from_bytes(path).into(),
                    is_new: kind == "A",
                    after,
                });
            }
        }
        Ok(differences)
    }

    /// Packs what `wanted` needs beyond the commits `known`. The deltas that exist are kept, and no new
    /// ones are looked for, which would take most of the time.
    pub async fn write_pack(
        &self,
        file: &Path,
        wanted: &[&str],
        known: &[&CommitId],
    ) -> Result<(), GitError> {
        let wanted = wanted.iter().map(|object| format!("{object}\n"));
        // Unless it is named, git looks at a known commit's tree only if that is a parent of a wanted one.
        let known = known.iter().map(|commit| format!("^{commit}\n^{commit}^{{tree}}\n"));
        let args = [
            "pack-objects",
            "--revs",
            "--stdout",
            "--quiet",
            "--window=0",
            "--delta-base-offset",
            "--no-sparse",
            "--no-use-bitmap-index",
        ];
        self.write_to(file, &args, wanted.chain(known).collect::<String>().as_bytes()).await
    }

    /// Writes the files `pack` and `patch` for a commit on `base`.
    pub async fn export(
        &self,
        base: &CommitId,
        commit: &CommitId,
        pack: &Path,
        patch: &Path,
    ) -> Result<DiffStat, GitError> {
        let (from, to) = (base.as_str(), commit.as_str());
        let (wanted, known) = ([to], [base]);
        // A renamed file is counted under both its names, so that the list has every path that is touched.
        let count = ["diff-tree", "-r", "-z", "--numstat", "--no-renames", from, to, "--"];
        let describe = async {
            let counts = self.run(&count).await?;
            // `git apply` stumbles over a link that is renamed while a folder takes its place.
            let renames = if swaps_file_and_folder(&counts) { "--no-renames" } else { "--find-renames" };
            self.write_to(patch, &["diff-tree", "-r", "--patch", "--binary", renames, from, to, "--"], &[])
                .await?;
            Ok(counts)
        };
        let ((), counts) = tokio::try_join!(self.write_pack(pack, &wanted, &known), describe)?;
        let mut stat = DiffStat::default();
        for record in records(&counts).map(String::from_utf8_lossy) {
            let [added, removed, path] = record.splitn(3, '\t').collect::<Vec<_>>()[..] else { continue };
            let [added, removed] = [added, removed].map(|lines| lines.parse().unwrap_or_default());
            stat.files_changed += 1;
            stat.added += added;
            stat.removed += removed;
            if stat.files.len() < LISTED_FILES_MAX {
                stat.files.push(FileChange { path: path.to_owned(), added, removed });
            }
        }
        Ok(stat)
    }
}

/// Moves `file` into `objects`. Git sees a pack only once its index is there, and that goes last.
pub async fn import_pack(git: &GitCommand, objects: &Path, file: &Path, pack: &Pack) -> Result<(), GitError> {
    if is_imported(objects, pack) {
        return Ok(());
    }
    let file = std::path::absolute(file).at(file)?;
    let index = file.with_added_extension("idx");
    unless_missing(fs::remove_file(&index)).at(&index)?;
    let args = [
        "index-pack".as_ref(),
        "--no-rev-index".as_ref(),
        "-o".as_ref(),
        index.as_os_str(),
        file.as_os_str(),
    ];
    // Otherwise a loss of power could leave an index whose pack is not whole.
    let unsynced = file.clone();
    let sync = blocking(move || File::open(&unsynced).and_then(|file| file.sync_all()).at(&unsynced));
    let outside = git.with("GIT_DIR", "/dev/null");
    tokio::try_join!(outside.run(&args), sync)?;

    let (folder, place) = (objects.join("pack"), place_of(objects, pack));
    blocking(move || {
        fs::create_dir_all(&folder).at(&folder)?;
        move_file(&file, &place.with_extension("pack")).and_then(|()| move_file(&index, &place)).at(&folder)
    })
    .await
}

pub fn is_imported(objects: &Path, pack: &Pack) -> bool {
    place_of(objects, pack).exists()
}

fn place_of(objects: &Path, pack: &Pack) -> PathBuf {
    objects.join(format!("pack/pack-{}.idx", pack.artifact.digest))
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let draft = to.with_added_extension("part");
            unless_missing(fs::remove_file(&draft))?;
            fs::copy(from, &draft)?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, to).and_then(|()| fs::remove_file(from))
        }
        moved => moved,
    }
}

/// Whether one of the paths in a `--numstat` is a folder of another.
fn swaps_file_and_folder(counts: &[u8]) -> bool {
    let paths = records(counts).filter_map(|record| record.splitn(3, |&byte| byte == b'\t').nth(2));
    let paths = std::collections::BTreeSet::from_iter(paths);
    paths.iter().any(|path| memchr::memchr_iter(b'/', path).any(|end| paths.contains(&path[..end])))
}
