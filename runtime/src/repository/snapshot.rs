//! Makes commits of the owner's files, through a copy of their index.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::packs::too_large;
use super::{Repository, RepositoryError, listed};
use crate::domain::CommitId;
use crate::host::GitError;
use crate::host::plumbing::{ChangedFile, Entry, GitCommand, Paths, copy_index, is_within, names};
use crate::limits::ARTIFACT_BYTES_MAX;

const INCLUDE_FILE: &str = ".worktreeinclude";
const SUBMODULE_MODE: &str = "160000";
/// Filters under which a blob is not the file, and the names that people know them by.
const UNFIT_FILTERS: [(&str, &str); 2] = [("lfs", "Git LFS"), ("git-crypt", "git-crypt")];

type Entries = BTreeMap<OsString, Entry>;

/// The owner's files at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// Differs from `head` if there were uncommitted changes.
    pub commit: CommitId,
    pub head: Option<CommitId>,
    pub branch: Option<String>,
    pub included: Option<CommitId>,
}

/// An index of iop's own, which holds the files of a snapshot.
pub(super) struct Staged {
    pub git: GitCommand,
    pub tree: String,
    ignored: Paths,
}

impl Repository {
    /// `HEAD` with the uncommitted edits and the untracked files, or else the commit `reference` alone.
    /// The same files give the same snapshot.
    pub async fn snapshot(&self, reference: Option<&str>) -> Result<Snapshot, RepositoryError> {
        if let Some(reference) = reference {
            return self.snapshot_of(reference).await;
        }
        let head = async {
            let branch = self.reader.attempt(&["symbolic-ref", "--quiet", "--short", "HEAD"]);
            Ok(tokio::try_join!(self.resolve("HEAD"), branch)?)
        };
        let no_more = Paths::new();
        let ((head, branch), staged) = tokio::try_join!(head, self.stage_working_files(&no_more))?;
        let branch =
            branch.status.success().then(|| String::from_utf8_lossy(&branch.stdout).trim_end().to_owned());
        let commit = self.isolated.commit(&staged.tree, head.as_ref(), "Uncommitted changes").await?;
        Ok(Snapshot { commit, head, branch, included: self.included(&staged).await? })
    }

    async fn snapshot_of(&self, reference: &str) -> Result<Snapshot, RepositoryError> {
        let commit = self.resolve(reference).await?.ok_or_else(|| {
            RepositoryError::Usage(format!(
                "`{reference}` is no commit here; name a branch, a tag or a commit's id"
            ))
        })?;
        let git = self.reader.with_index(&self.temporary_file());
        git.run(&["read-tree", commit.as_str()]).await?;
        let entries = entries(&git).await?;
        refuse_submodules(&entries)?;
        refuse_filters(&git, &["--cached"], entries.keys().collect()).await?;
        let ignored = match self.root.join(INCLUDE_FILE).is_file() {
            true => self.copy_of_index()?.status().await?.ignored,
            false => Paths::new(),
        };
        let included = self.included(&Staged { git, tree: commit.to_string(), ignored }).await?;
        Ok(Snapshot { head: Some(commit.clone()), commit, branch: Some(reference.to_owned()), included })
    }

    /// The working files, as `git add` would take them. Those at the paths `in_any_case` count even if
    /// git ignores them, or was told to assume them unchanged.
    pub(super) async fn stage_working_files(&self, in_any_case: &Paths) -> Result<Staged, RepositoryError> {
        let git = self.copy_of_index()?;
        let (entries, status) = tokio::try_join!(entries(&git), git.status())?;
        refuse_submodules(&entries)?;
        let mut files = git.changed_files(&status).await?;
        let forced = in_any_case.iter().map(|path| ChangedFile::look_at(&self.root, path.clone()));
        let forced: Vec<_> = forced.filter(|file| file.found.is_some()).collect();
        // An entry that is set anew loses the marks by which git would skip it.
        let tracked = forced.iter().filter_map(|file| Some((&file.path, Some(entries.get(&file.path)?))));
        git.set_entries(tracked.collect()).await?;
        files.extend(forced);

        refuse_large_files(&files)?;
        let new = files.iter().filter(|file| file.found.is_some() && !entries.contains_key(&file.path));
        refuse_filters(&git, &[], entries.keys().chain(new.map(|file| &file.path)).collect()).await?;
        git.stage(&files).await?;
        let tree = git.write_tree().await.map_err(|error| self.explain_missing_objects(error))?;
        Ok(Staged { git, tree, ignored: status.ignored })
    }

    pub(super) fn copy_of_index(&self) -> Result<GitCommand, GitError> {
        let copy = self.temporary_file();
        copy_index(&self.index, &copy)?;
        Ok(self.reader.with_index(&copy))
    }

    /// A commit of the ignored files that `.worktreeinclude` names, byte for byte.
    async fn included(&self, staged: &Staged) -> Result<Option<CommitId>, RepositoryError> {
        if !self.root.join(INCLUDE_FILE).is_file() {
            return Ok(None);
        }
        let args = ["ls-files", "-z", "--others", "--ignored", "--exclude-from", INCLUDE_FILE];
        let named =
            staged.git.fields(&args).await?.into_iter().filter(|path| is_within(&staged.ignored, path));
        let mut files: Vec<_> = named.map(|path| ChangedFile::look_at(&self.root, path)).collect();
        // The others are repositories, such as an agent's worktrees.
        files.retain(|file| file.found.is_some());
        if files.is_empty() {
            return Ok(None);
        }
        refuse_large_files(&files)?;
        let git = self.isolated.with_files(&self.root).with_index(&self.temporary_file());
        git.stage(&files).await?;
        Ok(Some(git.commit(&git.write_tree().await?, None, "The files of .worktreeinclude").await?))
    }
}

async fn entries(git: &GitCommand) -> Result<Entries, GitError> {
    let parse = |line: &OsString| {
        let (about, path) = line.as_bytes().split_at(memchr::memchr(b'\t', line.as_bytes())?);
        let mut words = std::str::from_utf8(about).ok()?.split(' ').map(str::to_owned);
        Some((OsStr::from_bytes(&path[1..]).into(), Entry { mode: words.next()?, blob: words.next()? }))
    };
    Ok(git.fields(&["ls-files", "-z", "--stage"]).await?.iter().filter_map(parse).collect())
}

fn refuse_submodules(entries: &Entries) -> Result<(), RepositoryError> {
    let submodules =
        names(entries.iter().filter(|(_, entry)| entry.mode == SUBMODULE_MODE).map(|(path, _)| path));
    if submodules.is_empty() {
        return Ok(());
    }
    Err(RepositoryError::Failed(format!(
        "a task cannot carry submodules, so the agent would find these folders empty:{}\n\
         use `iop run` here, or start the task inside a submodule",
        listed(&submodules)
    )))
}

async fn refuse_filters(
    git: &GitCommand,
    options: &[&str],
    paths: Vec<&OsString>,
) -> Result<(), RepositoryError> {
    let said =
        git.feed_paths(&[&["check-attr", "-z", "--stdin"], options, &["filter"]].concat(), paths).await?;
    let fields: Vec<_> = said.split(|&byte| byte == 0).collect();
    for (filter, name) in UNFIT_FILTERS {
        let filtered =
            fields.as_chunks().0.iter().filter(|[_, _, value]| value.starts_with(filter.as_bytes()));
        let files: Vec<_> = filtered.map(|[path, ..]| String::from_utf8_lossy(path).into_owned()).collect();
        if !files.is_empty() {
            return Err(RepositoryError::Failed(format!(
                "a task cannot carry files that are kept with {name}, so the agent would not see what is in \
                 these:{}\nuse `iop run` here",
                listed(&files)
            )));
        }
    }
    Ok(())
}

fn refuse_large_files(files: &[ChangedFile]) -> Result<(), RepositoryError> {
    let bytes: u64 = files.iter().map(ChangedFile::bytes).sum();
    match files.iter().max_by_key(|file| file.bytes()) {
        Some(largest) if bytes > ARTIFACT_BYTES_MAX => {
            let advice = format!("have git ignore the large ones, such as {}", largest.path.display());
            Err(too_large("the files that are not committed", bytes, &advice))
        }
        _ => Ok(()),
    }
}
