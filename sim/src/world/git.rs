//! A fake of git, on a machine's files. It refuses whatever real git could not do, and each call takes
//! time, so that a crash or a cancel can leave one half done.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use iop::domain::{ArtifactHasher, Base, CommitId, DiffStat, FileChange, Pack};
use iop::host::{Checkout, Files, Git, GitError, Recorded};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::incarnation::Incarnation;

/// For each half of a call.
const STEP_TIME: Duration = Duration::from_millis(40);

/// Each file's text, by its path in the repository.
type Snapshot = BTreeMap<String, String>;

#[derive(Clone, Serialize, Deserialize)]
struct Commit {
    parent: Option<CommitId>,
    files: Snapshot,
}

impl Commit {
    fn id(&self) -> CommitId {
        let hash = digest(&SHA256, json(self).as_bytes());
        hex::encode(&hash.as_ref()[..20]).try_into().expect("40 hex digits")
    }
}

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
    fn files(&self) -> &dyn Files {
        &*self.0.drive.files
    }

    async fn work(&self) {
        sleep(STEP_TIME).await;
        self.0.halt_if_over().await;
    }

    fn write(&self, path: &Path, text: &str) {
        self.files().write(path, text).expect("memory takes every write");
    }

    fn read<T: serde::de::DeserializeOwned>(&self, path: &Path) -> Option<T> {
        serde_json::from_str(&self.files().read(path).ok()?).ok()
    }

    fn imported(&self, objects: &Path, id: &CommitId) -> Result<Commit, GitError> {
        self.read(&objects.join(id.as_str())).ok_or_else(|| GitError(format!("{id} was never imported")))
    }

    fn index(&self, checkout: &Checkout) -> Result<Index, GitError> {
        let index = self.read(&checkout.private.join("index"));
        index.ok_or_else(|| GitError(format!("{} was not reset", checkout.files.display())))
    }

    fn save(&self, checkout: &Checkout, index: &Index) {
        self.write(&checkout.private.join("index"), &json(index));
    }

    /// The files that git does not ignore.
    fn snapshot(&self, root: &Path) -> Snapshot {
        let (mut snapshot, mut folders) = (Snapshot::new(), vec![root.to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in self.files().list(&folder).unwrap_or_default() {
                let name = path.strip_prefix(root).expect("it is inside").to_string_lossy().into_owned();
                match self.files().read(&path) {
                    _ if name == "target" || name == ".env" => {}
                    Ok(text) => _ = snapshot.insert(name, text),
                    Err(_) => folders.push(path),
                }
            }
        }
        snapshot
    }

    /// Writes those of `wanted` that differ, and names them.
    fn put_back(&self, root: &Path, wanted: &Snapshot) -> Vec<String> {
        let found = self.snapshot(root);
        let altered = wanted.iter().filter(|&(name, text)| found.get(name) != Some(text));
        altered
            .inspect(|(name, text)| self.write(&root.join(name), text))
            .map(|file| file.0.clone())
            .collect()
    }

    fn remove_all_but(&self, root: &Path, wanted: &Snapshot) {
        for name in self.snapshot(root).keys().filter(|name| !wanted.contains_key(*name)) {
            self.files().remove_folder(&root.join(name)).expect("it was just listed");
        }
    }
}

#[async_trait]
impl Git for FakeGit {
    async fn import(&self, objects: &Path, file: &Path, pack: &Pack) -> Result<(), GitError> {
        self.work().await;
        let text =
            self.files().read(file).map_err(|error| GitError(format!("no pack to import: {error}")))?;
        let mut hasher = ArtifactHasher::default();
        hasher.update(text.as_bytes());
        if hasher.finish() != pack.artifact {
            return Err(GitError(format!("{} is not the pack {}", file.display(), pack.artifact.digest)));
        }
        self.files().remove_folder(file).expect("it was just read");
        self.work().await;
        let commits: Vec<Commit> =
            serde_json::from_str(&text).map_err(|error| GitError(error.to_string()))?;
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
            return Err(GitError(format!("{start} is no checkpoint on {}", base.commit)));
        }
        let included = base.included.as_ref().map(|id| self.imported(&checkout.objects, id)).transpose()?;
        let _ = self.files().remove_folder(&checkout.private);
        self.files().create_folder(&checkout.files).expect("memory takes every write");
        self.put_back(&checkout.files, &files);
        self.work().await;
        self.remove_all_but(&checkout.files, &files);
        let _ = self.files().remove_folder(&checkout.files.join(".env"));
        self.put_back(&checkout.files, &included.map(|commit| commit.files).unwrap_or_default());
        let (base, start) = (base.commit.clone(), start.clone());
        let (added_by_setup, recorded) = Default::default();
        self.save(checkout, &Index { base, start, added_by_setup, recorded, last_seen: None });
        Ok(())
    }

    async fn discount_setup(&self, checkout: &Checkout) -> Result<Vec<String>, GitError> {
        self.work().await;
        let mut index = self.index(checkout)?;
        let start = self.imported(&checkout.objects, &index.start)?.files;
        let altered = self.put_back(&checkout.files, &start);
        self.work().await;
        index.added_by_setup = self.snapshot(&checkout.files);
        index.added_by_setup.retain(|name, _| !start.contains_key(name));
        self.save(checkout, &index);
        Ok(altered)
    }

    async fn record(&self, checkout: &Checkout) -> Result<Recorded, GitError> {
        self.work().await;
        let (mut index, seen) = (self.index(checkout)?, self.snapshot(&checkout.files));
        let mut files = seen.clone();
        files.retain(|name, text| index.added_by_setup.get(name) != Some(text));
        let mut id = None;
        for known in [&index.start, &index.base] {
            if self.imported(&checkout.objects, known)?.files == files {
                id.get_or_insert(known.clone());
            }
        }
        let commit = Commit { parent: Some(index.base.clone()), files };
        let id = id.unwrap_or_else(|| commit.id());
        self.work().await;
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
            recorded.ok_or_else(|| GitError(format!("{commit} was not recorded since the reset")))?;
        self.write(pack, &json(&Vec::from_iter((*commit != index.base).then_some(recorded))));
        self.work().await;
        let names = base.keys().chain(recorded.files.keys());
        let changed: BTreeMap<&String, Option<&String>> = names
            .map(|name| (name, recorded.files.get(name)))
            .filter(|&(name, text)| base.get(name) != text)
            .collect();
        self.write(patch, &json(&changed));
        let file = |name: &&String| FileChange { path: (*name).clone(), added: 1, removed: 0 };
        let count = changed.len() as u64;
        Ok(DiffStat {
            files: changed.keys().map(file).collect(),
            files_changed: count,
            added: count,
            removed: 0,
        })
    }

    async fn undo(&self, checkout: &Checkout) -> Result<Vec<String>, GitError> {
        self.work().await;
        let seen = self.index(checkout)?.last_seen;
        let seen = seen.ok_or_else(|| GitError("nothing was recorded since the reset".to_owned()))?;
        let altered = self.put_back(&checkout.files, &seen);
        self.work().await;
        self.remove_all_but(&checkout.files, &seen);
        Ok(altered)
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its keys are text")
}
