//! An owner's repository, and its way to and from the edge.

use bytes::Bytes;
use iop::domain::bodies::{ArtifactSize, Rebase};
use iop::domain::{Artifact, Base, Checkpoint, CommitId, Pack, Task};
use iop::http::Method;
use iop::limits::ARTIFACT_PIECE_BYTES;

use super::{Clients, Failed};
use crate::history::Fact;
use crate::repository::{
    CLASH, CONFLICT_MARKERS, Commit, INCLUDED, README, Snapshot, artifact, pack, unpack,
};

/// What a request names, with the bytes that the edge must have for it.
pub struct Parcel<T> {
    pub named: T,
    pub artifacts: Vec<String>,
}

impl Clients {
    /// The base of a task, and its files. Those of a repository's tasks share their first pack.
    pub(super) fn base(&self, number: usize) -> (Parcel<Base>, Snapshot) {
        let planned = &self.plan.tasks[number];
        let files = [(README, format!("repository {}", planned.repository)), ("src/main", String::new())];
        let mut tip =
            Commit { parent: None, files: files.map(|(name, text)| (name.to_owned(), text)).into() };
        let named =
            Base { commit: tip.id(), head: Some(tip.id()), branch: None, included: None, packs: Vec::new() };
        let mut base = Parcel { named, artifacts: Vec::new() };
        self.extend(&mut base, &[&tip], false);
        if planned.has_drafts {
            let included =
                Commit { parent: None, files: [(INCLUDED.to_owned(), format!("key {number}"))].into() };
            tip.parent = Some(tip.id());
            tip.files.insert("draft".to_owned(), number.to_string());
            self.extend(&mut base, &[&tip, &included], planned.has_large_draft);
            base.named.included = Some(included.id());
        }
        (base, tip.files)
    }

    /// Adds a pack to the chain. Its first commit is the new base.
    fn extend(&self, base: &mut Parcel<Base>, commits: &[&Commit], is_large: bool) {
        commits.iter().for_each(|&commit| self.history.record(Fact::Commit(commit.clone())));
        let (bytes, tips) =
            (pack(commits, is_large), Vec::from_iter(commits.iter().map(|commit| commit.id())));
        base.named.commit = tips[0].clone();
        base.named.packs.push(Pack { artifact: artifact(bytes.as_bytes()), tips, shallow: Vec::new() });
        base.artifacts.push(bytes);
    }

    /// Moves the task's change onto files that have gained one with this name.
    pub(super) async fn rebase(
        &self,
        number: usize,
        task: &Task,
        name: &str,
        conflicts: bool,
    ) -> Result<Parcel<Rebase>, Failed> {
        let (mut base, mut files) = self.base(number);
        files.insert(name.to_owned(), String::new());
        let newer = Commit { parent: Some(base.named.commit.clone()), files };
        self.extend(&mut base, &[&newer], false);

        let from: Option<CommitId> = task.change.as_ref().map(|change| change.commit.clone());
        let mut rebase = Rebase { from, base: base.named, change: None, conflicts: Vec::new() };
        let Some(change) = &task.change else {
            return Ok(Parcel { named: rebase, artifacts: base.artifacts });
        };
        let mut files = unpack(&self.download(&change.pack).await?).expect("a pack is JSON").remove(0).files;
        files.insert(name.to_owned(), String::new());
        if conflicts {
            files.insert(CLASH.to_owned(), CONFLICT_MARKERS.to_owned());
            rebase.conflicts.push(CLASH.to_owned());
        }
        let moved = Commit { parent: Some(newer.id()), files };
        let (pack, patch, stat) = moved.export(&newer.files);
        let [pack_artifact, patch_artifact] = [&pack, &patch].map(|bytes| artifact(bytes.as_bytes()));
        rebase.change =
            Some(Checkpoint { commit: moved.id(), stat, pack: pack_artifact, patch: patch_artifact });
        base.artifacts.extend([pack, patch]);
        self.history.record(Fact::Commit(moved));
        Ok(Parcel { named: rebase, artifacts: base.artifacts })
    }

    /// Sends those that the edge lacks.
    pub(super) async fn upload(&self, artifacts: &[String]) -> Result<(), Failed> {
        for text in artifacts {
            let Artifact { digest, bytes } = artifact(text.as_bytes());
            let path = format!("/v1/artifacts/{digest}");
            let seal = || self.request(Method::PUT, &path).json(&ArtifactSize { bytes });
            loop {
                match self.insist_on_bytes(seal).await {
                    Err(Failed::Refused { status: 404, .. }) => {}
                    sealed => break sealed.map(drop)?,
                }
                for (number, piece) in text.as_bytes().chunks(ARTIFACT_PIECE_BYTES).enumerate() {
                    let (path, piece) = (format!("{path}/pieces/{number}"), Bytes::copy_from_slice(piece));
                    self.insist_on_bytes(|| self.request(Method::PUT, &path).bytes(piece.clone())).await?;
                }
            }
        }
        Ok(())
    }

    pub(super) async fn download(&self, artifact: &Artifact) -> Result<Vec<u8>, Failed> {
        let mut bytes = Vec::new();
        for number in artifact.pieces() {
            let path = format!("/v1/artifacts/{}/pieces/{number}", artifact.digest);
            bytes.extend(self.insist_on_bytes(|| self.request(Method::GET, &path)).await?);
        }
        Ok(bytes)
    }
}
