//! Values for the tests of tasks, in any layer.

use super::*;

pub fn artifact(content: &[u8]) -> Artifact {
    let mut hasher = ArtifactHasher::default();
    hasher.update(content);
    hasher.finish()
}

pub fn commit(number: u8) -> CommitId {
    hex::encode([number; 20]).try_into().unwrap()
}

pub fn repository() -> RepositoryId {
    "ab".repeat(16).try_into().unwrap()
}

/// Its pack holds the one byte `number`.
pub fn base(number: u8) -> Base {
    let pack = Pack { artifact: artifact(&[number]), tips: vec![commit(number)], shallow: vec![commit(255)] };
    Base {
        commit: commit(number),
        head: Some(commit(254)),
        branch: Some("main".into()),
        included: Some(commit(253)),
        packs: vec![pack],
    }
}

/// Its pack holds the one byte `number`, and its patch two.
pub fn checkpoint(number: u8) -> Checkpoint {
    let files = vec![FileChange { path: format!("file-{number}"), added: 2, removed: 1 }];
    let stat = DiffStat { files, files_changed: 1, added: 2, removed: 1 };
    Checkpoint { commit: commit(number), stat, pack: artifact(&[number]), patch: artifact(&[number; 2]) }
}

pub fn work(task: u32) -> Work {
    Work {
        task: TaskId(task),
        number: 2,
        repository: repository(),
        base: base(0),
        start: Some(checkpoint(1)),
        folder: "src".into(),
        setup: Some("npm ci".into()),
        check: Some("make".into()),
        fresh: true,
        conflicts: vec!["a".into()],
        previous_run: Some(RunId("before".into())),
        brief: Some("so far".into()),
        attached: Some(Attached { artifact: artifact(&[9]), has_images: true }),
    }
}

pub fn new_task(target: &str) -> bodies::NewTask {
    bodies::NewTask {
        prompt: "the goal".into(),
        repository: repository(),
        repository_name: "project".into(),
        base: base(0),
        targets: vec![target.into()],
        settings: TaskSettings { check: Some("make".into()), rounds: 2, ..TaskSettings::default() },
    }
}
