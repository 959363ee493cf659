//! Artifacts to and from the edge. Only a few pieces are in memory, and each is sent again if it fails.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, stream};

use super::{Client, Error, in_time, through_outage};
use crate::domain::bodies::ArtifactSize;
use crate::domain::{Artifact, ArtifactHasher};
use crate::http::Method;
use crate::limits::ARTIFACT_PIECE_BYTES;

const PIECES_IN_FLIGHT: usize = 4;

impl Client {
    /// `file` holds the artifact. `sent` grows by the bytes that the edge has taken.
    pub async fn upload(&self, artifact: &Artifact, file: &Path, sent: &Cell<u64>) -> Result<(), Error> {
        // Asking whether the edge has it costs as much as sending one piece.
        if artifact.pieces().end > 1 {
            match self.keep(artifact).await {
                Err(error) if error.is_not_found() => {}
                settled => return settled,
            }
        }
        let unreadable = |error| Error::Artifact(format!("cannot read {}: {error}", file.display()));
        let file = File::open(file).map_err(unreadable)?;
        let send = async |number: u64| {
            let offset = number * ARTIFACT_PIECE_BYTES as u64;
            let mut piece = vec![0; (artifact.bytes - offset).min(ARTIFACT_PIECE_BYTES as u64) as usize];
            file.read_exact_at(&mut piece, offset).map_err(unreadable)?;
            let (piece, path) = (Bytes::from(piece), piece_path(artifact, number));
            through_outage(async || self.send(Method::PUT, &path, |it| it.bytes(piece.clone())).await)
                .await?;
            sent.set(sent.get() + piece.len() as u64);
            Ok::<_, Error>(())
        };
        stream::iter(artifact.pieces().map(Ok)).try_for_each_concurrent(PIECES_IN_FLIGHT, &send).await?;
        self.keep(artifact).await
    }

    /// Has the edge check the pieces against the digest.
    async fn keep(&self, artifact: &Artifact) -> Result<(), Error> {
        let (path, size) =
            (format!("/v1/artifacts/{}", artifact.digest), ArtifactSize { bytes: artifact.bytes });
        through_outage(async || self.send(Method::PUT, &path, |it| it.json(&size)).await).await.map(drop)
    }

    pub fn download<'a>(&'a self, artifact: &'a Artifact) -> Download<'a> {
        Download { client: self, artifact, next: 0, hasher: ArtifactHasher::default() }
    }
}

pub struct Download<'a> {
    client: &'a Client,
    artifact: &'a Artifact,
    next: u64,
    hasher: ArtifactHasher,
}

impl Download<'_> {
    /// The next few pieces. The last are given only if the whole matches its digest.
    ///
    /// No request is open between calls, so a reader such as a pager may take as long as it likes.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let Self { client, artifact, .. } = *self;
        let count = artifact.pieces().end;
        if self.next == count {
            return Ok(None);
        }
        let numbers = self.next..count.min(self.next + PIECES_IN_FLIGHT as u64);
        self.next = numbers.end;
        let fetch = |number| {
            through_outage(async move || {
                let response = client.send_bare(Method::GET, &piece_path(artifact, number)).await?;
                in_time(response.bytes(ARTIFACT_PIECE_BYTES)).await
            })
        };
        let bytes = try_join_all(numbers.map(fetch)).await?.concat();
        self.hasher.update(&bytes);
        if self.next == count && std::mem::take(&mut self.hasher).finish() != *artifact {
            return Err(Error::Artifact(format!(
                "what the edge sent does not match its digest, {:.12}; its store may be damaged",
                artifact.digest
            )));
        }
        Ok(Some(bytes))
    }
}

fn piece_path(artifact: &Artifact, number: u64) -> String {
    format!("/v1/artifacts/{}/pieces/{number}", artifact.digest)
}
