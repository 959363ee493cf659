//! A repository's files as they travel: commits, and the artifacts that carry them.

use serde::{Deserialize, Serialize};

use crate::limits::ARTIFACT_PIECE_BYTES;

/// Defines a name made of hex digits, which is thus safe in a path and on a command line.
macro_rules! hex_name {
    ($(#[$doc:meta])* $name:ident, $what:literal, $lengths:pat) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let is_hex = text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
                if is_hex && matches!(text.len(), $lengths) {
                    return Ok(Self(text));
                }
                Err(format!("`{text:.80}` is not {}", $what))
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

hex_name!(
    /// Random, and chosen by the client.
    RepositoryId, "a repository's id, which is 32 hex digits in lower case", 32
);
hex_name!(CommitId, "a commit's whole id, in lower case", 40 | 64);
hex_name!(
    /// A SHA-256.
    Digest, "a SHA-256, which is 64 hex digits in lower case", 64
);

/// Bytes that the edge keeps. They travel in pieces of [`ARTIFACT_PIECE_BYTES`], numbered from 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Artifact {
    pub digest: Digest,
    pub bytes: u64,
}

impl Artifact {
    pub fn pieces(&self) -> std::ops::Range<u64> {
        0..self.bytes.div_ceil(ARTIFACT_PIECE_BYTES as u64)
    }
}

/// Works out which artifact some bytes are.
pub struct ArtifactHasher {
    context: ring::digest::Context,
    bytes: u64,
}

impl Default for ArtifactHasher {
    fn default() -> Self {
        Self { context: ring::digest::Context::new(&ring::digest::SHA256), bytes: 0 }
    }
}

impl ArtifactHasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.bytes += bytes.len() as u64;
    }

    pub fn finish(self) -> Artifact {
        Artifact { digest: Digest(hex::encode(self.context.finish())), bytes: self.bytes }
    }
}

/// A git pack. With those before it in its chain, it has all that its tips need.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pack {
    pub artifact: Artifact,
    pub tips: Vec<CommitId>,
    /// The commits whose parents the owner's clone lacks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shallow: Vec<CommitId>,
}

/// What a task starts from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Base {
    pub commit: CommitId,
    /// The owner's own commit under it, which is another one if there were uncommitted changes.
    pub head: Option<CommitId>,
    /// The owner's branch, or the ref that was asked for.
    pub branch: Option<String>,
    /// A commit of the ignored files that `.worktreeinclude` names.
    pub included: Option<CommitId>,
    /// The chain that holds these commits, oldest first.
    pub packs: Vec<Pack>,
}

/// A task's files at some moment, as a commit on its base.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub commit: CommitId,
    #[serde(flatten)]
    pub stat: DiffStat,
    /// The objects that the base lacks.
    pub pack: Artifact,
    /// The difference from the base, as `git apply` takes it.
    pub patch: Artifact,
}

impl Checkpoint {
    pub fn artifacts(&self) -> [&Artifact; 2] {
        [&self.pack, &self.patch]
    }

    /// Its pack, as the next in its base's chain.
    pub fn as_pack(&self) -> Pack {
        Pack { artifact: self.pack.clone(), tips: vec![self.commit.clone()], shallow: Vec::new() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiffStat {
    /// The first [`LISTED_FILES_MAX`](crate::limits::LISTED_FILES_MAX). The totals count them all.
    pub files: Vec<FileChange>,
    pub files_changed: u64,
    pub added: u64,
    pub removed: u64,
}

/// A binary file has no lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileChange {
    pub path: String,
    pub added: u64,
    pub removed: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_a_peer_can_be_no_path_or_flag() {
        assert!(CommitId::try_from("0a".repeat(20)).is_ok());
        for unfit in ["", "--upload-pack=x", &format!("../{}", "a".repeat(37)), &"A".repeat(40)] {
            assert!(serde_json::from_value::<CommitId>(unfit.into()).is_err(), "{unfit}");
        }
    }
}
