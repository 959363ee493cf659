//! Which objects go to the edge, and which must come from it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::{Repository, RepositoryError, Snapshot};
use crate::domain::{Artifact, ArtifactHasher, Base, Checkpoint, CommitId, Pack, Task};
use crate::host::GitError;
use crate::host::plumbing::{AtPath, GitCommand, blocking, import_pack, is_imported};
use crate::limits::{ARTIFACT_BYTES_MAX, ARTIFACT_PIECE_BYTES};

/// A new node fetches each pack of a chain by itself.
pub(super) const LONG_CHAIN: usize = 32;
/// Its header and its checksum.
const EMPTY_PACK_BYTES: u64 = 32;

/// A temporary file, which lasts as long as the [`Repository`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upload {
    pub artifact: Artifact,
    pub path: PathBuf,
}

#[derive(Debug)]
pub struct Packed {
    pub base: Base,
    /// The last of the base's packs, unless the edge has them all.
    pub upload: Option<Upload>,
}

impl Repository {
    /// Packs what the edge's `chain` lacks of a snapshot.
    pub async fn pack(&self, snapshot: &Snapshot, chain: &[Pack]) -> Result<Packed, RepositoryError> {
        let Snapshot { commit, head, branch, included } = snapshot.clone();
        let tips: BTreeSet<_> = head.iter().chain([&commit]).chain(&included).cloned().collect();
        // A partial clone lacks the files of its history, so that stays behind.
        let shallow = if self.is_partial() { Vec::from_iter(head.clone()) } else { self.shallow.clone() };
        let known = self.known(chain.iter().flat_map(|pack| &pack.tips)).await?;
        let mut packs = usable_start(chain, &shallow, &known).to_vec();

        let mut upload = None;
        if !tips.iter().all(|tip| packs.iter().any(|pack| pack.tips.contains(tip))) {
            packs.truncate(packs_to_keep(&packs));
            let (git, _) = self.isolated_with_history_to(&shallow)?;
            if packs.is_empty() {
                self.refuse_large_history(&git, &commit).await?;
            }
            let sent: BTreeSet<_> =
                packs.iter().flat_map(|pack| &pack.tips).filter(|tip| known.contains(tip)).collect();
            let (path, wanted) = (self.temporary_file(), Vec::from_iter(tips.iter().map(CommitId::as_str)));
            let written = git.write_pack(&path, &wanted, &Vec::from_iter(sent)).await;
            written.map_err(|error| self.explain_missing_objects(error))?;
            upload = Some(Upload::of(path).await?).filter(|upload| upload.artifact.bytes > EMPTY_PACK_BYTES);
        }
        if let Some(Upload { artifact, .. }) = &upload {
            packs.push(Pack { artifact: artifact.clone(), tips: Vec::from_iter(tips), shallow });
        }
        Ok(Packed { base: Base { commit, head, branch, included, packs }, upload })
    }

    /// The packs of a task's base and change that this clone lacks, oldest first.
    pub async fn lacking(&self, task: &Task) -> Result<Vec<Pack>, RepositoryError> {
        let Some(change) = &task.change else { return Ok(Vec::new()) };
        let mut packs = Vec::new();
        if !self.has_files_of(&task.base.commit).await? {
            let chain = &task.base.packs;
            let known = self.known(chain.iter().flat_map(|pack| &pack.tips)).await?;
            packs.extend(
                chain.iter().filter(|pack| !pack.tips.iter().all(|tip| known.contains(tip))).cloned(),
            );
            // The commits are here, but the owner's git has pruned or never fetched some of their files.
            if known.contains(&task.base.commit) {
                packs.clone_from(chain);
            }
        }
        packs.push(Checkpoint::as_pack(change));
        packs.retain(|pack| !is_imported(&self.own.objects(), pack));
        Ok(packs)
    }

    /// Adds a downloaded pack to iop's own objects, and may use the file up.
    pub async fn import(&self, file: &Path, pack: &Pack) -> Result<(), RepositoryError> {
        Ok(import_pack(&self.isolated, &self.own.objects(), file, pack).await?)
    }

    pub(super) fn explain_missing_objects(&self, error: GitError) -> RepositoryError {
        RepositoryError::Failed(match self.is_partial() {
            true => format!(
                "this partial clone may lack some of the commit's files, and a task needs them all; \
                 `git sparse-checkout disable`, or checking that commit out, fetches them ({error})"
            ),
            false => error.0,
        })
    }

    /// Those of these commits that are here.
    async fn known<'a>(
        &self,
        commits: impl Iterator<Item = &'a CommitId>,
    ) -> Result<BTreeSet<CommitId>, GitError> {
        let commits: Vec<_> = commits.collect();
        if commits.is_empty() {
            return Ok(BTreeSet::new());
        }
        let asked: String = commits.iter().map(|commit| format!("{commit}^{{tree}}\n")).collect();
        let said = self.isolated.feed(&["cat-file", "--batch-check=%(objecttype)"], asked.as_bytes()).await?;
        let answers = commits.into_iter().zip(said.split(|&byte| byte == b'\n'));
        Ok(answers.filter(|(_, kind)| kind == b"tree").map(|(commit, _)| commit.clone()).collect())
    }

    async fn has_files_of(&self, commit: &CommitId) -> Result<bool, GitError> {
        let args = ["rev-list", "--objects", "--quiet", "--no-walk", commit.as_str(), "--"];
        Ok(self.isolated.attempt(&args).await?.status.success())
    }

    fn is_partial(&self) -> bool {
        self.owners_pack_files().any(|file| file.extension().is_some_and(|extension| extension == "promisor"))
    }

    fn owners_pack_files(&self) -> impl Iterator<Item = PathBuf> {
        fs::read_dir(self.objects.join("pack")).into_iter().flatten().flatten().map(|entry| entry.path())
    }

    /// Finds out without writing the pack.
    async fn refuse_large_history(&self, git: &GitCommand, commit: &CommitId) -> Result<(), RepositoryError> {
        let on_disk: u64 =
            self.owners_pack_files().filter_map(|file| Some(file.metadata().ok()?.len())).sum();
        if on_disk <= ARTIFACT_BYTES_MAX {
            return Ok(());
        }
        let bytes = git.line(&["rev-list", "--objects", "--disk-usage", commit.as_str(), "--"]).await?;
        refuse_large_pack(bytes.parse().unwrap_or_default())
    }
}

impl Upload {
    pub(super) async fn of(path: PathBuf) -> Result<Self, RepositoryError> {
        refuse_large_pack(path.metadata().at(&path)?.len())?;
        let hash = move || {
            let mut file = BufReader::with_capacity(ARTIFACT_PIECE_BYTES, File::open(&path).at(&path)?);
            let mut hasher = ArtifactHasher::default();
            while let bytes @ [_, ..] = file.fill_buf().at(&path)? {
                let length = bytes.len();
                hasher.update(bytes);
                file.consume(length);
            }
            Ok(Self { artifact: hasher.finish(), path })
        };
        Ok(blocking(hash).await?)
    }
}

/// The packs that a new one can build on: their history ends where this clone's does, and git can
/// tell what is in them. A checkpoint's pack has no history, and so no `shallow` list.
fn usable_start<'a>(chain: &'a [Pack], shallow: &[CommitId], known: &BTreeSet<CommitId>) -> &'a [Pack] {
    let is_usable = |(place, pack): &(usize, &Pack)| {
        let ends_alike = pack.shallow == shallow || (*place > 0 && pack.shallow.is_empty());
        ends_alike && pack.tips.iter().any(|tip| known.contains(tip))
    };
    &chain[..chain.iter().enumerate().take_while(is_usable).count()]
}

/// A long chain is cut back to its first pack, or given up once the rest outweigh that.
fn packs_to_keep(chain: &[Pack]) -> usize {
    match chain {
        [first, later @ ..] if chain.len() >= LONG_CHAIN => {
            let later_bytes = later.iter().fold(0, |sum: u64, pack| sum.saturating_add(pack.artifact.bytes));
            usize::from(later_bytes <= first.artifact.bytes)
        }
        _ => chain.len(),
    }
}

fn refuse_large_pack(bytes: u64) -> Result<(), RepositoryError> {
    if bytes <= ARTIFACT_BYTES_MAX {
        return Ok(());
    }
    Err(too_large(
        "this repository's files and history",
        bytes,
        "work in a clone made with `git clone --depth 1`",
    ))
}

pub(super) fn too_large(what: &str, bytes: u64, advice: &str) -> RepositoryError {
    let [size, limit] = [bytes, ARTIFACT_BYTES_MAX].map(|bytes| bytes as f64 / f64::from(1 << 30));
    RepositoryError::Failed(format!("{what} take {size:.1} GiB, and a task can carry {limit} GiB; {advice}"))
}
