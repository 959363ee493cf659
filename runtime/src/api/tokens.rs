//! `/v1/tokens`.

use axum::Json;
use axum::http::StatusCode;

use super::extract::{JsonBody, Path};
use super::{Api, ApiError};
use crate::domain::bodies::{AddedToken, ListedToken, NewToken, Tokens};

pub async fn list(api: Api) -> Json<Tokens> {
    Json(Tokens { tokens: api.edge.tokens().into_iter().map(Into::into).collect() })
}

pub async fn add(
    api: Api,
    JsonBody(NewToken { name, scope }): JsonBody<NewToken>,
) -> Result<(StatusCode, Json<AddedToken>), ApiError> {
    let token = api.edge.add_token(name.clone(), scope).await?.0;
    Ok((StatusCode::CREATED, Json(AddedToken { name, scope, token })))
}

pub async fn remove(api: Api, Path(name): Path<String>) -> Result<Json<ListedToken>, ApiError> {
    Ok(Json(api.edge.remove_token(name).await?.into()))
}
