//! A fake of git, on a machine's files. It refuses whatever real git could not do, and each call takes
//! time, so that a crash or a cancel can leave one half done.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use iop::domain::{Base, CommitId, DiffStat, Pack};
use iop::host::{Checkout, Files, Git, GitError, Recorded};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::checkout::WorkTree;
use super::incarnation::Incarnation;
use crate::history::{CheckoutStep, Fact};
use crate::plan::Seam;
use crate::repository::{Commit, INCLUDED, Snapshot, artifact, json, unpack};

/// For each half of a call.
const STEP_TIME: Duration = Duration::from_millis(40);

/// What is in a checkout's private folder. There is none from the start of a reset to its end.
#[derive(Serialize, Deserialize)]
struct Index {
    base: CommitId,
    start: CommitId,
    added_by_setup: Snapshot,
    recorded: BTreeMap<CommitId, Commit>,
    /// The files at the last record, with those that it left out.
    last_seen: Option<Snapshot>,
}

pub struct FakeGit(pub Incarnation);

impl FakeGit {
    async fn work(&self) {
        sleep(STEP_TIME).await;
        self.0.pass(Seam::InGit);
        self.0.halt_if_over().await;
    }

    /// No fault spoils a node's files, so only a bug can make git fail. The node may hide that, and the history does not.
    fn refuse(&self, why: String) -> GitError {
        self.0.history.record(Fact::GitRefused(self.0.place, why.clone()));
        GitError(why)
    }

    fn write(&self, path: &Path, text: &str) {
        self.0.drive.files.write(path, text).expect("memory takes every write");
    }

    fn remove(&self, path: &Path) {
        let _ = self.0.drive.files.remove_folder(path);
    }

    fn read<T: DeserializeOwned>(&self, path: &Path) -> Option<T> {
        serde_json::from_str(&self.0.drive.files.read(path).ok()?).ok()
    }

    fn imported(&self, objects: &Path, id: &CommitId) -> Result<Commit, GitError> {
        self.read(&objects.join(id.as_str())).ok_or_else(|| self.refuse(format!("{id} was never imported")))
    }

    fn index(&self, checkout: &Checkout) -> Result<Index, GitError> {
        let index = self.read(&checkout.private.join("index"));
        index.ok_or_else(|| self.refuse(format!("{} was not reset", checkout.files.display())))
    }

    fn save(&self, checkout: &Checkout, index: &Index) {
        self.write(&checkout.private.join("index"), &json(index));
    }

    fn tree(&self, checkout: &Checkout) -> WorkTree {
        WorkTree::around(&self.0, &checkout.files).expect("git works in a checkout")
    }
}

#[async_trait]
impl Git for FakeGit {
    async fn import(&self, objects: &Path, file: &Path, pack: &Pack) -> Result<(), GitError> {
        self.work().await;
        let text = self.0.drive.files.read(file).unwrap_or_default();
        let commits = unpack(text.as_bytes()).ok().filter(|_| artifact(text.as_bytes()) == pack.artifact);
        let commits =
            commits.ok_or_else(|| self.refuse(format!("{file:?} is not {}", pack.artifact.digest)))?;
        self.remove(file);
        self.work().await;
        let ids = Vec::from_iter(commits.iter().map(Commit::id));
        let needed = commits.iter().filter_map(|commit| commit.parent.as_ref()).chain(&pack.tips);
        for id in needed.filter(|id| !ids.contains(id)) {
            self.imported(objects, id)?;
        }
        for (id, commit) in ids.iter().zip(&commits) {
            self.write(&objects.join(id.as_str()), &json(commit));
        }
        Ok(())
    }

    async fn reset(&self, checkout: &Checkout, base: &Base, start: &CommitId) -> Result<(), GitError> {
        self.work().await;
        self.imported(&checkout.objects, &base.commit)?;
        let Commit { parent, files } = self.imported(&checkout.objects, start)?;
        if *start != base.commit && parent.as_ref() != Some(&base.commit) {
            return Err(self.refuse(format!("{start} is no checkpoint on {}", base.commit)));
        }
        let included = base.included.as_ref().map(|id| self.imported(&checkout.objects, id)).transpose()?;
        let tree = self.tree(checkout);
        tree.note(CheckoutStep::Reset);
        self.remove(&checkout.private);
        tree.put_back(&files);
        self.work().await;
        tree.remove_all_but(&files);
        tree.put(
            INCLUDED,
            included.as_ref().and_then(|commit| commit.files.get(INCLUDED)).map(String::as_str),
        );
        let (base, start) = (base.commit.clone(), start.clone());
        let (added_by_setup, recorded) = Default::default();
        self.save(checkout, &Index { base, start, added_by_setup, recorded, last_seen: None });
        Ok(())
    }

    async fn discount_setup(&self, checkout: &Checkout) -> Result<Vec<String>, GitError> {
        self.work().await;
        let (mut index, tree) = (self.index(checkout)?, self.tree(checkout));
        let start = self.imported(&checkout.objects, &index.start)?.files;
        let altered = tree.put_back(&start);
        self.work().await;
        index.added_by_setup = tree.unignored();
        index.added_by_setup.retain(|name, _| !start.contains_key(name));
        self.save(checkout, &index);
        Ok(altered)
    }

    async fn record(&self, checkout: &Checkout) -> Result<Recorded, GitError> {
        self.work().await;
        let (mut index, seen) = (self.index(checkout)?, self.tree(checkout).unignored());
        let mut files = seen.clone();
        files.retain(|name, text| index.added_by_setup.get(name) != Some(text));
        let commit = Commit { parent: Some(index.base.clone()), files };
        let mut id = commit.id();
        for known in [&index.base, &index.start] {
            if self.imported(&checkout.objects, known)?.files == commit.files {
                id = known.clone();
            }
        }
        self.work().await;
        self.0.history.record(Fact::Commit(commit.clone()));
        index.recorded.insert(id.clone(), commit);
        index.last_seen = Some(seen);
        self.save(checkout, &index);
        Ok(Recorded { commit: id, too_large: Vec::new() })
    }

    async fn export(
        &self,
        checkout: &Checkout,
        commit: &CommitId,
        pack: &Path,
        patch: &Path,
    ) -> Result<DiffStat, GitError> {
        self.work().await;
        let index = self.index(checkout)?;
        let base = self.imported(&checkout.objects, &index.base)?.files;
        let recorded = index.recorded.get(commit);
        let recorded =
            recorded.ok_or_else(|| self.refuse(format!("{commit} was not recorded since the reset")))?;
        let (pack_text, patch_text, stat) = recorded.export(&base);
        self.write(pack, &pack_text);
        self.work().await;
        self.write(patch, &patch_text);
        Ok(stat)
    }

    async fn undo(&self, checkout: &Checkout) -> Result<Vec<String>, GitError> {
        self.work().await;
        let (seen, tree) = (self.index(checkout)?.last_seen, self.tree(checkout));
        let seen = seen.ok_or_else(|| self.refuse("nothing was recorded since the reset".to_owned()))?;
        let altered = tree.put_back(&seen);
        self.work().await;
        tree.remove_all_but(&seen);
        Ok(altered)
    }
}
