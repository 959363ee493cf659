//! Puts a checkout's files back: for a new run, after `setup`, and after the check.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use super::starting_point::StartingPoint;
use super::sweep::{remove, sweep, unlock_all};
use super::{Index, OpenCheckout};
use crate::domain::{Base, CommitId};
use crate::host::GitError;
use crate::host::plumbing::{
    AtPath, ChangedFile, EMPTY_TREE, Paths, Status, borrow_objects, copy_index, folders_above, names,
    unless_missing,
};

/// Each pass may change a `.gitignore`, and so bring more files to light.
const PASSES_MAX: usize = 32;

/// What agents read as settings or instructions. It must not pass from one task to the next, even
/// where git ignores it.
const AGENT_SETTINGS: [&str; 16] = [
    ".agents",
    ".claude",
    ".claude.json",
    ".cline",
    ".clinerules",
    ".codex",
    ".gemini",
    ".mcp.json",
    ".opencode",
    "AGENTS.md",
    "AGENTS.override.md",
    "CLAUDE.local.md",
    "CLAUDE.md",
    "GEMINI.md",
    "opencode.json",
    "opencode.jsonc",
];

impl OpenCheckout {
    pub(super) async fn reset(&self, base: &Base, start: &CommitId) -> Result<(), GitError> {
        let is_new = self.blocking(Self::forget_last_run).await?;
        borrow_objects(&self.private, &self.objects, base.packs.iter().flat_map(|pack| &pack.shallow))?;
        if self.path(Index::Included).exists() {
            self.switch(Index::Included, EMPTY_TREE).await?;
            remove(&self.path(Index::Included))?;
        }
        self.switch(Index::Start, start.as_str()).await?;
        let bystanders = if is_new { Paths::new() } else { self.clean_for_next_task().await? };

        let (mut included, mut changed_before) = (Paths::new(), Paths::new());
        if let Some(commit) = &base.included {
            self.switch(Index::Included, commit.as_str()).await?;
            included.extend(self.on(Index::Included).fields(&["ls-files", "-z"]).await?);
        }
        if *start != base.commit {
            let differences = self.git.differences(base.commit.as_str(), start.as_str()).await?;
            changed_before.extend(differences.into_iter().map(|difference| difference.path));
        }
        self.make_agent_git(base, start, &included).await?;
        let point = StartingPoint {
            base: base.commit.clone(),
            start: start.clone(),
            changed_before,
            included,
            added_by_setup: Paths::new(),
            bystanders,
            at: Default::default(),
        };
        self.blocking(|open| point.save(&open.private)).await
    }

    pub(super) async fn undo(&self) -> Result<Vec<String>, GitError> {
        let point = std::sync::Arc::new(StartingPoint::read(&self.private)?);
        let index = if self.path(Index::Recorded).exists() { Index::Recorded } else { Index::Start };
        let mut altered = Paths::new();
        for _ in 0..PASSES_MAX {
            let (status, point) = (self.put_back(index, &point.included, &mut altered).await?, point.clone());
            let removed = self.blocking(move |open| {
                let untracked =
                    status.untracked.into_iter().map(|path| ChangedFile::look_at(&open.files, path));
                let left_out = untracked.filter(|file| point.leaves_out(file)).map(|file| file.path);
                sweep(&open.files, &left_out.chain(status.staged).chain(status.ignored).collect(), true)
            });
            if removed.await?.is_empty() {
                return Ok(names(&altered));
            }
        }
        Err(self.restless())
    }

    /// Makes the files of an index, but for those to `spare`, as it has them. It adds those that were
    /// not to `altered`, and gives the status after that.
    pub(super) async fn put_back(
        &self,
        index: Index,
        spare: &Paths,
        altered: &mut Paths,
    ) -> Result<Status, GitError> {
        let git = self.on(index);
        for _ in 0..PASSES_MAX {
            let status = git.status().await?;
            let paths: Vec<_> =
                status.altered.union(&status.deleted).filter(|path| !spare.contains(*path)).collect();
            if paths.is_empty() {
                return Ok(status);
            }
            altered.extend(paths.iter().copied().cloned());
            if git.check_out(paths.clone()).await.is_err() {
                self.unlock_folders().await?;
                git.check_out(paths).await?;
            }
        }
        Err(self.restless())
    }

    /// Says whether the checkout has no files.
    fn forget_last_run(&self) -> Result<bool, GitError> {
        StartingPoint::forget(&self.private)?;
        // From that index git removes what the last run added, even where the next one ignores it.
        unless_missing(fs::rename(self.path(Index::Recorded), self.path(Index::Start))).at(&self.private)?;
        remove(&self.private.join("objects"))?;
        remove(&self.files.join(".git"))?;
        Ok(fs::read_dir(&self.files).at(&self.files)?.next().is_none())
    }

    /// Moves an index and its files to a tree. Files that are right already are not touched.
    async fn switch(&self, index: Index, tree: &str) -> Result<(), GitError> {
        let (git, args) = (self.on(index), ["read-tree", "--reset", "-u", tree]);
        let before = self.path(Index::Draft);
        copy_index(&self.path(index), &before)?;
        // Git only warns of a file that it cannot remove, and forgets it.
        let first = git.attempt(&args).await?;
        if first.status.success() && first.stderr.is_empty() {
            return Ok(());
        }
        self.unlock_folders().await?;
        copy_index(&before, &self.path(index))?;
        if git.run(&args).await.is_err() {
            // A loss of power can leave an index in pieces.
            remove(&self.path(index))?;
            git.run(&args).await?;
        }
        Ok(())
    }

    /// Leaves the tracked files, and the ignored ones that cannot steer a task. It names the latter.
    async fn clean_for_next_task(&self) -> Result<Paths, GitError> {
        for _ in 0..PASSES_MAX {
            let status = self.put_back(Index::Start, &Paths::new(), &mut Paths::new()).await?;
            let (ignored, removed) = self
                .blocking(move |open| {
                    let Status { staged: mut keep, mut ignored, .. } = status;
                    ignored.retain(|path| !is_agent_setting(path) && !hides_new_files(path, &keep));
                    keep.extend(ignored.iter().cloned());
                    Ok((ignored, sweep(&open.files, &keep, false)?))
                })
                .await?;
            if removed.is_empty() {
                return Ok(ignored);
            }
        }
        Err(self.restless())
    }

    async fn unlock_folders(&self) -> Result<(), GitError> {
        self.blocking(|open| unlock_all(&open.files).at(&open.files)).await
    }

    fn restless(&self) -> GitError {
        GitError(format!(
            "the files in {} do not stay as git writes them; end what is changing them, or use `--fresh`",
            self.files.display()
        ))
    }
}

fn is_agent_setting(path: &OsStr) -> bool {
    Path::new(path).iter().any(|part| AGENT_SETTINGS.iter().any(|name| part.eq_ignore_ascii_case(name)))
}

/// A `.gitignore` that ignores itself, among tracked files. In a folder of its own, as in `.venv`, it
/// only marks a cache.
fn hides_new_files(path: &OsStr, tracked: &Paths) -> bool {
    let has_tracked_files = |folder: &OsStr| {
        let prefix = Path::new(folder).join("").into_os_string();
        tracked.range(prefix..).next().is_some_and(|next| Path::new(next).starts_with(folder))
    };
    Path::new(path).ends_with(".gitignore") && folders_above(path).next().is_none_or(has_tracked_files)
}
