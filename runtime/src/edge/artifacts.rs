//! Artifacts, as clients and nodes upload and read them: a piece at a time, in any order, as often as they like.

use super::command::Command;
use super::{Edge, Refusal, RefusalKind};
use crate::domain::{Artifact, ArtifactHasher, Digest};
use crate::limits::{ARTIFACT_BYTES_MAX, ARTIFACT_PIECE_BYTES};
use crate::store::edge::Upload;

impl Edge {
    /// Does nothing if the edge has that piece.
    pub async fn put_piece(&self, digest: Digest, number: u64, data: Vec<u8>) -> Result<(), Refusal> {
        if data.is_empty() || data.len() > ARTIFACT_PIECE_BYTES {
            let cause = format!("a piece must be from 1 to {ARTIFACT_PIECE_BYTES} bytes long");
            return Err(RefusalKind::Invalid.because(cause));
        }
        if number >= ARTIFACT_BYTES_MAX / ARTIFACT_PIECE_BYTES as u64 {
            return Err(too_large());
        }
        self.upload(Upload::Piece { digest, number, data }).await
    }

    /// Checks the pieces against the digest. Only after that can a task use the artifact.
    pub async fn seal(&self, artifact: Artifact) -> Result<(), Refusal> {
        if artifact.bytes > ARTIFACT_BYTES_MAX {
            return Err(too_large());
        }
        if self.history().is_sealed(&artifact).await? {
            return Ok(());
        }
        let (mut hasher, mut are_whole) = (ArtifactHasher::default(), true);
        for number in artifact.pieces() {
            let data = self.piece(&artifact.digest, number).await?;
            are_whole &= data.len() == ARTIFACT_PIECE_BYTES || number + 1 == artifact.pieces().end;
            hasher.update(&data);
        }
        if hasher.finish() == artifact && are_whole {
            return self.upload(Upload::Seal(artifact)).await;
        }
        let cause = format!("the pieces of {} do not have that digest and size", artifact.digest);
        self.upload(Upload::Discard(artifact.digest)).await?;
        let advice = format!("upload it again, with {ARTIFACT_PIECE_BYTES} bytes in each piece but the last");
        Err(RefusalKind::Invalid.because(cause).advise(advice))
    }

    pub async fn piece(&self, digest: &Digest, number: u64) -> Result<Vec<u8>, Refusal> {
        let missing = || RefusalKind::NotFound.because(format!("the edge has no piece {number} of {digest}"));
        self.history().piece(digest, number).await?.ok_or_else(missing)
    }

    async fn upload(&self, upload: Upload) -> Result<(), Refusal> {
        self.command(|reply| Command::Upload { upload, reply }).await
    }
}

fn too_large() -> Refusal {
    RefusalKind::TooLarge.because(format!("an artifact may have at most {} GiB", ARTIFACT_BYTES_MAX >> 30))
}
