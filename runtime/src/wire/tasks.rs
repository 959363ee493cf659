//! What only tasks need, to and from protobuf: a run's work, checkpoints, and a node's calls.

use super::frames::required;
use super::pb::{self, call, call_result};
use super::{Call, CallResult, Delivery, Malformed};
use crate::domain::{
    Artifact, Attached, Base, CheckResult, Checkpoint, CommitId, DiffStat, FileChange, Pack, RunId, TaskId,
    Work,
};

fn name<T: TryFrom<String, Error = String>>(text: String) -> Result<T, Malformed> {
    T::try_from(text).map_err(Malformed::because)
}

fn commits(ids: Vec<String>) -> Result<Vec<CommitId>, Malformed> {
    ids.into_iter().map(name).collect()
}

impl From<Artifact> for pb::Artifact {
    fn from(Artifact { digest, bytes }: Artifact) -> Self {
        Self { digest: digest.to_string(), bytes }
    }
}

impl TryFrom<pb::Artifact> for Artifact {
    type Error = Malformed;

    fn try_from(pb::Artifact { digest, bytes }: pb::Artifact) -> Result<Self, Malformed> {
        Ok(Self { digest: name(digest)?, bytes })
    }
}

impl From<Base> for pb::Base {
    fn from(Base { commit, head, branch, included, packs }: Base) -> Self {
        let names = |ids: Vec<CommitId>| ids.iter().map(ToString::to_string).collect();
        let packs = packs.into_iter().map(|Pack { artifact, tips, shallow }| pb::Pack {
            artifact: Some(artifact.into()),
            tips: names(tips),
            shallow: names(shallow),
        });
        Self {
            commit: commit.to_string(),
            head: head.map(|id| id.to_string()),
            branch,
            included: included.map(|id| id.to_string()),
            packs: packs.collect(),
        }
    }
}

impl TryFrom<pb::Base> for Base {
    type Error = Malformed;

    fn try_from(pb::Base { commit, head, branch, included, packs }: pb::Base) -> Result<Self, Malformed> {
        let packs = packs.into_iter().map(|pb::Pack { artifact, tips, shallow }| {
            Ok(Pack {
                artifact: required(artifact)?.try_into()?,
                tips: commits(tips)?,
                shallow: commits(shallow)?,
            })
        });
        Ok(Self {
            commit: name(commit)?,
            head: head.map(name).transpose()?,
            branch,
            included: included.map(name).transpose()?,
            packs: packs.collect::<Result<_, _>>()?,
        })
    }
}

impl From<Checkpoint> for pb::Checkpoint {
    fn from(Checkpoint { commit, stat, pack, patch }: Checkpoint) -> Self {
        let DiffStat { files, files_changed, added, removed } = stat;
        let files = files.into_iter().map(|FileChange { path, added, removed }| pb::FileChange {
            path,
            added,
            removed,
        });
        Self {
            commit: commit.to_string(),
            pack: Some(pack.into()),
            patch: Some(patch.into()),
            files: files.collect(),
            files_changed,
            added,
            removed,
        }
    }
}

impl TryFrom<pb::Checkpoint> for Checkpoint {
    type Error = Malformed;

    fn try_from(checkpoint: pb::Checkpoint) -> Result<Self, Malformed> {
        let pb::Checkpoint { commit, pack, patch, files, files_changed, added, removed } = checkpoint;
        let files = files.into_iter().map(|pb::FileChange { path, added, removed }| FileChange {
            path,
            added,
            removed,
        });
        Ok(Self {
            commit: name(commit)?,
            stat: DiffStat { files: files.collect(), files_changed, added, removed },
            pack: required(pack)?.try_into()?,
            patch: required(patch)?.try_into()?,
        })
    }
}

impl From<CheckResult> for pb::Check {
    fn from(CheckResult { command, commit, passed, output }: CheckResult) -> Self {
        Self { command, commit: commit.to_string(), passed, output }
    }
}

impl TryFrom<pb::Check> for CheckResult {
    type Error = Malformed;

    fn try_from(pb::Check { command, commit, passed, output }: pb::Check) -> Result<Self, Malformed> {
        Ok(Self { command, commit: name(commit)?, passed, output })
    }
}

impl From<Work> for pb::Work {
    fn from(work: Work) -> Self {
        let Work {
            task,
            repository,
            base,
            start,
            folder,
            setup,
            check,
            fresh,
            conflicts,
            previous_run,
            brief,
            number,
            attached,
        } = work;
        Self {
            number,
            has_images: attached.as_ref().is_some_and(|attached| attached.has_images),
            attached: attached.map(|attached| attached.artifact.into()),
            task: task.0,
            repository: repository.to_string(),
            base: Some(base.into()),
            start: start.map(Into::into),
            folder,
            setup,
            check,
            fresh,
            conflicts,
            previous_run: previous_run.map(|run| run.0),
            brief,
        }
    }
}

impl TryFrom<pb::Work> for Work {
    type Error = Malformed;

    fn try_from(work: pb::Work) -> Result<Self, Malformed> {
        let pb::Work {
            task,
            repository,
            base,
            start,
            folder,
            setup,
            check,
            fresh,
            conflicts,
            previous_run,
            brief,
            number,
            attached,
            has_images,
        } = work;
        let attached = attached.map(Artifact::try_from).transpose()?;
        Ok(Self {
            number,
            attached: attached.map(|artifact| Attached { artifact, has_images }),
            task: TaskId(task),
            repository: name(repository)?,
            base: required(base)?.try_into()?,
            start: start.map(TryInto::try_into).transpose()?,
            folder,
            setup,
            check,
            fresh,
            conflicts,
            previous_run: previous_run.map(RunId),
            brief,
        })
    }
}

pub fn to_call(id: u64, call: Call) -> pb::Call {
    let kind = match call {
        Call::GetPiece { digest, number } => {
            call::Kind::GetPiece(pb::ArtifactPiece { digest: digest.to_string(), number, data: Vec::new() })
        }
        Call::PutPiece { digest, number, data } => {
            call::Kind::PutPiece(pb::ArtifactPiece { digest: digest.to_string(), number, data })
        }
        Call::Seal(artifact) => call::Kind::Seal(artifact.into()),
        Call::Deliver(delivery) => {
            let Delivery { task, attempt, checkpoint } = *delivery;
            call::Kind::Deliver(pb::Delivery {
                task: task.0,
                attempt: Some(attempt.into()),
                checkpoint: Some(checkpoint.into()),
            })
        }
    };
    pb::Call { id, kind: Some(kind) }
}

/// `None` is a kind of call from a newer peer.
pub fn from_call(pb::Call { id, kind }: pb::Call) -> Result<Option<(u64, Call)>, Malformed> {
    let call = match kind {
        None => return Ok(None),
        Some(call::Kind::GetPiece(pb::ArtifactPiece { digest, number, data: _ })) => {
            Call::GetPiece { digest: name(digest)?, number }
        }
        Some(call::Kind::PutPiece(pb::ArtifactPiece { digest, number, data })) => {
            Call::PutPiece { digest: name(digest)?, number, data }
        }
        Some(call::Kind::Seal(artifact)) => Call::Seal(artifact.try_into()?),
        Some(call::Kind::Deliver(pb::Delivery { task, attempt, checkpoint })) => {
            Call::Deliver(Box::new(Delivery {
                task: TaskId(task),
                attempt: required(attempt)?.into(),
                checkpoint: required(checkpoint)?.try_into()?,
            }))
        }
    };
    Ok(Some((id, call)))
}

pub fn to_result(id: u64, result: CallResult) -> pb::CallResult {
    let kind = match result {
        CallResult::Done(data) => call_result::Kind::Done(data),
        CallResult::Missing => call_result::Kind::Missing(pb::Empty {}),
        CallResult::Refused(message) => call_result::Kind::Refused(message),
        CallResult::TryLater => call_result::Kind::TryLater(pb::Empty {}),
    };
    pb::CallResult { id, kind: Some(kind) }
}

pub fn from_result(pb::CallResult { id, kind }: pb::CallResult) -> (u64, CallResult) {
    let result = match kind {
        Some(call_result::Kind::Done(data)) => CallResult::Done(data),
        Some(call_result::Kind::Missing(_)) => CallResult::Missing,
        Some(call_result::Kind::Refused(message)) => CallResult::Refused(message),
        Some(call_result::Kind::TryLater(_)) => CallResult::TryLater,
        None => CallResult::Refused("this node cannot read the edge's answer; upgrade it".to_owned()),
    };
    (id, result)
}
