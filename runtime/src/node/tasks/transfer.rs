//! Artifacts between a node's files and the edge, with only a few pieces in memory.

use std::io;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Tasks;
use crate::domain::{Artifact, ArtifactHasher};
use crate::host::GitError;
use crate::limits::ARTIFACT_PIECE_BYTES;
use crate::node::calls::CallError;
use crate::wire::Call;

/// Enough that the link need not wait for a commit or for the disk.
const PIECES_UNDER_WAY: usize = 4;

#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("the edge does not have all of its files; was its store restored?")]
    Missing,
    #[error("{0}")]
    Refused(String),
    #[error("what came from the edge does not match its digest; check the edge's disk")]
    Damaged,
    #[error("{0}; check the node's disk")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Git(#[from] GitError),
}

impl From<CallError> for TransferError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Missing => Self::Missing,
            CallError::Refused(message) => Self::Refused(message),
        }
    }
}

impl Tasks {
    /// `file` must not exist yet.
    pub(super) async fn download(&self, artifact: &Artifact, file: &Path) -> Result<(), TransferError> {
        let get = |number| self.calls.call(Call::GetPiece { digest: artifact.digest.clone(), number });
        let mut pieces = stream::iter(artifact.pieces()).map(get).buffered(PIECES_UNDER_WAY);
        let (mut hasher, mut offset) = (ArtifactHasher::default(), 0);
        while let Some(data) = pieces.try_next().await? {
            hasher.update(&data);
            let (file, at) = (file.to_owned(), offset);
            offset += data.len() as u64;
            self.host.on_files(move |files| files.write_at(&file, at, &data)).await?;
        }
        if hasher.finish() == *artifact { Ok(()) } else { Err(TransferError::Damaged) }
    }

    pub(super) async fn measure(&self, file: &Path) -> io::Result<Artifact> {
        let mut hasher = ArtifactHasher::default();
        for number in 0.. {
            let data = self.read_piece(file, number).await?;
            hasher.update(&data);
            if data.len() < ARTIFACT_PIECE_BYTES {
                break;
            }
        }
        Ok(hasher.finish())
    }

    pub(super) async fn upload(&self, artifact: &Artifact, file: &Path) -> Result<(), TransferError> {
        let put = |number| async move {
            let (digest, data) = (artifact.digest.clone(), self.read_piece(file, number).await?);
            self.calls.call(Call::PutPiece { digest, number, data }).await?;
            Ok::<(), TransferError>(())
        };
        stream::iter(artifact.pieces()).map(put).buffered(PIECES_UNDER_WAY).try_collect::<()>().await?;
        self.calls.call(Call::Seal(artifact.clone())).await?;
        Ok(())
    }

    async fn read_piece(&self, file: &Path, number: u64) -> io::Result<Vec<u8>> {
        let (file, offset) = (file.to_owned(), number * ARTIFACT_PIECE_BYTES as u64);
        self.host.on_files(move |files| files.read_at(&file, offset, ARTIFACT_PIECE_BYTES)).await
    }
}
