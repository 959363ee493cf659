//! `/v1/artifacts`, and the packs that the edge has of a repository.

use axum::Json;
use axum::http::StatusCode;

use super::extract::{JsonBody, Path, RawBody};
use super::{Api, ApiError};
use crate::domain::bodies::{ArtifactSize, Packs};
use crate::domain::{Artifact, Digest, RepositoryId};

pub async fn put_piece(
    api: Api,
    Path((digest, number)): Path<(Digest, u64)>,
    RawBody(data): RawBody,
) -> Result<StatusCode, ApiError> {
    api.edge.put_piece(digest, number, data.into()).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn piece(api: Api, Path((digest, number)): Path<(Digest, u64)>) -> Result<Vec<u8>, ApiError> {
    Ok(api.edge.piece(&digest, number).await?)
}

pub async fn seal(
    api: Api,
    Path(digest): Path<Digest>,
    JsonBody(ArtifactSize { bytes }): JsonBody<ArtifactSize>,
) -> Result<StatusCode, ApiError> {
    api.edge.seal(Artifact { digest, bytes }).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn packs(api: Api, Path(id): Path<RepositoryId>) -> Result<Json<Packs>, ApiError> {
    Ok(Json(Packs { packs: api.edge.packs(id).await? }))
}
