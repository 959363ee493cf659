//! `/v1/nodes` and `/v1/usage`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;

use super::extract::{JsonBody, Path, Query};
use super::{Api, ApiError};
use crate::domain::bodies::{AddedNode, Fleet, NewNode, RemovedNode, Usage};
use crate::edge::UsageQuery;

pub async fn nodes(State(api): State<Api>) -> Result<Json<Fleet>, ApiError> {
    let nodes = api.edge.nodes().await?;
    Ok(Json(Fleet { nodes, version: crate::VERSION.to_owned(), certificate: hex::encode(api.edge.pin()) }))
}

pub async fn add_node(
    State(api): State<Api>,
    JsonBody(NewNode { alias }): JsonBody<NewNode>,
) -> Result<(StatusCode, Json<AddedNode>), ApiError> {
    let join = api.edge.add_node(&alias).await?;
    Ok((StatusCode::CREATED, Json(AddedNode { alias, join })))
}

pub async fn remove_node(
    State(api): State<Api>,
    Path(alias): Path<String>,
) -> Result<Json<RemovedNode>, ApiError> {
    api.edge.remove_node(&alias).await?;
    Ok(Json(RemovedNode { alias }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accounts {
    target: Option<String>,
    node: Option<String>,
    #[serde(default)]
    refresh: bool,
}

pub async fn usage(
    State(api): State<Api>,
    Query(accounts): Query<Accounts>,
) -> Result<Json<Usage>, ApiError> {
    let Accounts { target, node, refresh } = accounts;
    Ok(Json(Usage { usage: api.edge.usage(UsageQuery { target, node, refresh }).await? }))
}
