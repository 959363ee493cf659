//! The fake git's formats, which nodes, the owner and the checker share: commits, packs and patches are JSON.

use std::collections::BTreeMap;

use iop::domain::{Artifact, ArtifactHasher, CommitId, DiffStat, FileChange};
use iop::limits::ARTIFACT_PIECE_BYTES;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// Tracked from the first commit on. Scripts alter it.
pub const README: &str = "README";
/// What `setup` adds, and git does not ignore.
pub const GENERATED: &str = "generated";
/// Ignored, and named by `.worktreeinclude`.
pub const INCLUDED: &str = ".env";
/// Ignored, so it stays from one task to the next.
pub const CACHE: &str = "target/";
/// Where a rebase has its conflict.
pub const CLASH: &str = "clash";
pub const CONFLICT_MARKERS: &str = "<<<<<<< ours\n=======\n>>>>>>> theirs\n";
/// A file whose name ends so stands for a large one: its pack has two pieces.
pub const LARGE: &str = ".large";

/// Each file's text, by its path in the repository.
pub type Snapshot = BTreeMap<String, String>;

/// The new text of each file that differs. `None` deletes it.
pub type Patch = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    pub parent: Option<CommitId>,
    pub files: Snapshot,
}

impl Commit {
    pub fn id(&self) -> CommitId {
        let hash = digest(&SHA256, json(self).as_bytes());
        hex::encode(&hash.as_ref()[..20]).try_into().expect("40 hex digits")
    }

    /// Its pack, its patch, and what that changes.
    pub fn export(&self, base: &Snapshot) -> (String, String, DiffStat) {
        let names = base.keys().chain(self.files.keys());
        let changed = names.filter(|name| base.get(*name) != self.files.get(*name));
        let patch: Patch = changed.map(|name| (name.clone(), self.files.get(name).cloned())).collect();
        let file = |path: &String| FileChange { path: path.clone(), added: 1, removed: 0 };
        let (files, count) = (patch.keys().map(file).collect(), patch.len() as u64);
        let stat = DiffStat { files, files_changed: count, added: count, removed: 0 };
        (pack(&[self], patch.keys().any(|name| name.ends_with(LARGE))), json(&patch), stat)
    }
}

pub fn pack(commits: &[&Commit], is_large: bool) -> String {
    json(&commits) + &" ".repeat(if is_large { ARTIFACT_PIECE_BYTES } else { 0 })
}

pub fn unpack(pack: &[u8]) -> serde_json::Result<Vec<Commit>> {
    serde_json::from_slice(pack.trim_ascii_end())
}

pub fn apply(files: &mut Snapshot, patch: &Patch) {
    for (name, text) in patch {
        match text {
            Some(text) => files.insert(name.clone(), text.clone()),
            None => files.remove(name),
        };
    }
}

pub fn is_ignored(name: &str) -> bool {
    name == INCLUDED || name.starts_with(CACHE)
}

pub fn artifact(bytes: &[u8]) -> Artifact {
    let mut hasher = ArtifactHasher::default();
    hasher.update(bytes);
    hasher.finish()
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its keys are text")
}
