//! From working files to a tree, through an index of iop's own.
//!
//! `git add -A` would not do: it reads a file of any size, and stores a nested repository as a bare link.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::{AtPath, Entry, GitCommand, blocking, unless_missing};
use crate::host::GitError;

const EMPTY_BLOB: &str = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391";
const NO_OBJECT: &str = "0000000000000000000000000000000000000000";
/// Git looks into a nested repository as into any folder, once the index has a file in it.
const PLACEHOLDER: &str = ".iop-placeholder";
const NESTING_MAX: usize = 32;

/// From the root, with no slash at the end.
pub type Paths = BTreeSet<OsString>;

/// How the working files differ from an index.
#[derive(Default)]
pub struct Status {
    /// Where the index differs from `HEAD`. In iop's own git folders that is all of it.
    pub staged: Paths,
    pub altered: Paths,
    pub deleted: Paths,
    pub untracked: Paths,
    /// Untracked folders that are repositories.
    pub nested: Paths,
    /// A folder that is ignored stands for all that is in it.
    pub ignored: Paths,
}

/// A path at which the index is out of date.
pub struct ChangedFile {
    pub path: OsString,
    /// `None` if no file or link is there now.
    pub found: Option<Metadata>,
}

impl ChangedFile {
    pub fn look_at(root: &Path, path: OsString) -> Self {
        let is_real_folder = |folder| root.join(folder).symlink_metadata().is_ok_and(|found| found.is_dir());
        let found = root.join(&path).symlink_metadata().ok();
        let found = found.filter(|found| {
            (found.is_file() || found.is_symlink()) && folders_above(&path).all(is_real_folder)
        });
        Self { path, found }
    }

    pub fn bytes(&self) -> u64 {
        self.found.as_ref().map_or(0, Metadata::len)
    }
}

impl GitCommand {
    /// Also brings the index's record of sizes and times up to date.
    pub async fn status(&self) -> Result<Status, GitError> {
        let args = [
            "status",
            "--porcelain",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--ignored=matching",
            "--ignore-submodules=all",
        ];
        let mut status = Status::default();
        for record in records(&self.run(&args).await?) {
            let [in_index, in_files, b' ', path @ ..] = record else { continue };
            let name = OsStr::from_bytes(path.strip_suffix(b"/").unwrap_or(path));
            if !b" ?!".contains(in_index) {
                status.staged.insert(name.into());
            }
            let list = match in_files {
                b' ' => continue,
                b'!' => &mut status.ignored,
                b'?' if path.ends_with(b"/") => &mut status.nested,
                b'?' => &mut status.untracked,
                b'D' => &mut status.deleted,
                _ => &mut status.altered,
            };
            list.insert(name.into());
        }
        Ok(status)
    }

    /// All that a `status` of this index found changed, with the files inside nested repositories. It
    /// reads none of them. The index is fit for use again after [`Self::stage`].
    pub async fn changed_files(&self, status: &Status) -> Result<Vec<ChangedFile>, GitError> {
        let (mut later, mut opened) = (None, Paths::new());
        for _ in 0..NESTING_MAX {
            let status: &Status = later.as_ref().unwrap_or(status);
            let paths = status.altered.iter().chain(&status.deleted).chain(&status.untracked);
            let (root, paths) =
                (self.folder.clone(), paths.chain(&status.nested).cloned().collect::<Paths>());
            let (files, mut repositories) = blocking(move || {
                let files: Vec<_> = paths.into_iter().map(|path| ChangedFile::look_at(&root, path)).collect();
                // One that has taken a tracked file's place is not listed as nested.
                let others = files.iter().filter(|file| file.found.is_none()).map(|file| &file.path);
                let repositories = others.filter(|path| root.join(path).join(".git").exists());
                let repositories: Paths = repositories.cloned().collect();
                Ok((files, repositories))
            })
            .await?;
            repositories.retain(|folder| opened.insert(folder.clone()));
            if repositories.is_empty() {
                return Ok(files);
            }
            let empty = Entry { mode: "100644".to_owned(), blob: EMPTY_BLOB.to_owned() };
            let inside: Paths =
                repositories.iter().map(|folder| Path::new(folder).join(PLACEHOLDER).into()).collect();
            self.set_entries(inside.iter().map(|path| (path, Some(&empty))).collect()).await?;
            later = Some(self.status().await?);
        }
        Err(GitError(format!("repositories are nested more than {NESTING_MAX} deep; remove the inner ones")))
    }

    /// Stores these files as they are now, and puts them in the index.
    pub async fn stage(&self, files: &[ChangedFile]) -> Result<(), GitError> {
        let (present, gone): (Vec<_>, Vec<_>) = files.iter().partition(|file| file.found.is_some());
        self.set_entries(gone.iter().map(|file| (&file.path, None)).collect()).await?;
        let args = ["update-index", "--add", "--replace", "--remove", "-z", "--stdin"];
        self.feed_paths(&args, present.iter().map(|file| &file.path).collect()).await.map(drop)
    }

    /// Changes the index alone. `None` removes an entry.
    pub async fn set_entries(&self, entries: Vec<(&OsString, Option<&Entry>)>) -> Result<(), GitError> {
        let line = |(path, entry): (&OsString, Option<&Entry>)| {
            let (mode, blob) = entry.map_or(("0", NO_OBJECT), |entry| (&entry.mode, &entry.blob));
            OsString::from_iter([format!("{mode} {blob}\t").as_ref(), path.as_os_str()])
        };
        let lines: Vec<_> = entries.into_iter().map(line).collect();
        self.feed_paths(&["update-index", "-z", "--index-info"], lines.iter().collect()).await.map(drop)
    }

    /// Writes these files from the index, over whatever is in their way.
    pub async fn check_out(&self, paths: Vec<&OsString>) -> Result<(), GitError> {
        self.feed_paths(&["checkout-index", "--force", "--index", "-z", "--stdin"], paths).await.map(drop)
    }

    pub async fn write_tree(&self) -> Result<String, GitError> {
        self.line(&["write-tree"]).await
    }

    /// The fields of what a command with `-z` prints.
    pub async fn fields(&self, args: &[&str]) -> Result<Vec<OsString>, GitError> {
        Ok(records(&self.run(args).await?).map(|field| OsStr::from_bytes(field).into()).collect())
    }

    /// Runs nothing if there are no paths.
    pub async fn feed_paths(&self, args: &[&str], paths: Vec<&OsString>) -> Result<Vec<u8>, GitError> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let input: Vec<_> = paths.iter().flat_map(|path| [path.as_bytes(), b"\0"]).collect();
        self.feed(args, &input.concat()).await
    }
}

/// The copy keeps the index's time, by which git knows which files may have changed unseen in that
/// very second. A missing index is an empty one.
pub fn copy_index(from: &Path, to: &Path) -> Result<(), GitError> {
    unless_missing(fs::remove_file(to)).at(to)?;
    let mut original = match File::open(from) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened.at(from)?,
    };
    let mut copy = File::create(to).at(to)?;
    io::copy(&mut original, &mut copy)
        .and_then(|_| copy.set_modified(original.metadata()?.modified()?))
        .at(to)
}

/// The nearest first, without the root.
pub fn folders_above(path: &OsStr) -> impl Iterator<Item = &OsStr> {
    let bytes = path.as_bytes();
    memchr::memrchr_iter(b'/', bytes).map(|end| OsStr::from_bytes(&bytes[..end]))
}

/// Whether `paths` has this path, or a folder above it.
pub fn is_within(paths: &Paths, path: &OsStr) -> bool {
    paths.contains(path) || folders_above(path).any(|folder| paths.contains(folder))
}

pub fn names<'a>(paths: impl IntoIterator<Item = &'a OsString>) -> Vec<String> {
    paths.into_iter().map(|path| path.to_string_lossy().into_owned()).collect()
}

pub(super) fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|&byte| byte == 0).filter(|record| !record.is_empty())
}
