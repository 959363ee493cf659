//! A node's checkouts, on real git.

mod agent_git;
mod record;
mod reset;
mod starting_point;
mod sweep;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::plumbing::{AtPath, GitCommand, blocking, import_pack, lay_out_git_folder, unless_missing};
use crate::domain::{Base, CommitId, DiffStat, Pack};
use crate::host::{Checkout, Git, GitError, Recorded};
use starting_point::StartingPoint;

const SETTINGS: [&str; 2] = [
    // A larger file is streamed, and counts as binary.
    "core.bigFileThreshold=32m",
    // One for each core.
    "checkout.workers=0",
];

pub struct RealGit {
    git: GitCommand,
    version_checked: OnceCell<()>,
}

impl RealGit {
    pub fn new(environment: &BTreeMap<String, String>) -> Self {
        Self {
            git: GitCommand::isolated(environment).with_settings(&SETTINGS),
            version_checked: OnceCell::new(),
        }
    }

    async fn git(&self) -> Result<&GitCommand, GitError> {
        self.version_checked.get_or_try_init(|| self.git.check_version()).await?;
        Ok(&self.git)
    }

    /// Waits for whatever a cancelled call or a dead node has left at work in the checkout.
    async fn open(&self, checkout: &Checkout) -> Result<OpenCheckout, GitError> {
        let git = self.git().await?;
        let absolute = |path: &Path| std::path::absolute(path).at(path);
        let (objects, private) = (absolute(&checkout.objects)?, absolute(&checkout.private)?);
        let files = absolute(&checkout.files)?;
        let git = git.with("GIT_DIR", &private).with_files(&files);
        blocking(move || {
            fs::create_dir_all(&private).at(&private)?;
            let lock = File::create(private.join("in-use")).at(&private)?;
            lock.lock().at(&private)?;
            lay_out_git_folder(&private)?;
            sweep::make_folder(&files).at(&files)?;
            let lock = Arc::new(lock);
            let open = OpenCheckout { git: git.holding(lock.clone()), objects, private, files, _lock: lock };
            for index in [Index::Start, Index::Recorded, Index::Draft, Index::Included] {
                let stale = open.path(index).with_added_extension("lock");
                unless_missing(fs::remove_file(&stale)).at(&stale)?;
            }
            Ok(open)
        })
        .await
    }
}

#[async_trait]
impl Git for RealGit {
    async fn import(&self, objects: &Path, file: &Path, pack: &Pack) -> Result<(), GitError> {
        import_pack(self.git().await?, objects, file, pack).await
    }

    async fn reset(&self, checkout: &Checkout, base: &Base, start: &CommitId) -> Result<(), GitError> {
        self.open(checkout).await?.reset(base, start).await
    }

    async fn discount_setup(&self, checkout: &Checkout) -> Result<Vec<String>, GitError> {
        self.open(checkout).await?.discount_setup().await
    }

    async fn record(&self, checkout: &Checkout) -> Result<Recorded, GitError> {
        self.open(checkout).await?.record().await
    }

    async fn export(
        &self,
        checkout: &Checkout,
        commit: &CommitId,
        pack: &Path,
        patch: &Path,
    ) -> Result<DiffStat, GitError> {
        let open = self.open(checkout).await?;
        for folder in [pack, patch].into_iter().filter_map(Path::parent) {
            fs::create_dir_all(folder).at(folder)?;
        }
        open.git.export(&StartingPoint::read(&open.private)?.base, commit, pack, patch).await
    }

    async fn undo(&self, checkout: &Checkout) -> Result<Vec<String>, GitError> {
        self.open(checkout).await?.undo().await
    }
}

/// The indexes in a checkout's private folder.
#[derive(Clone, Copy)]
enum Index {
    /// The files when the agent started, with those that `setup` added. Each record begins from it.
    Start,
    /// The same, as of the last record.
    Recorded,
    /// One that is being made.
    Draft,
    Included,
}

/// A checkout that nothing else in iop is using.
#[derive(Clone)]
struct OpenCheckout {
    git: GitCommand,
    objects: PathBuf,
    private: PathBuf,
    files: PathBuf,
    _lock: Arc<File>,
}

impl OpenCheckout {
    fn path(&self, index: Index) -> PathBuf {
        self.private.join(match index {
            Index::Start => "start.index",
            Index::Recorded => "recorded.index",
            Index::Draft => "draft.index",
            Index::Included => "included.index",
        })
    }

    fn on(&self, index: Index) -> GitCommand {
        self.git.with_index(&self.path(index))
    }

    /// Such work outlasts a cancelled call, so it keeps the checkout locked.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, GitError> + Send + 'static,
    ) -> Result<T, GitError> {
        let open = self.clone();
        blocking(move || work(&open)).await
    }
}
