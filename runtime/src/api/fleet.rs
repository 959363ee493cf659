//! `/v1/nodes` and `/v1/usage`.

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;

use super::extract::{JsonBody, Path, Query};
use super::{Api, ApiError};
use crate::domain::Scope;
use crate::domain::bodies::{AddedNode, Fleet, NewNode, RemovedNode, Usage};
use crate::edge::{Probe, UsageQuery};

pub async fn nodes(api: Api) -> Result<Json<Fleet>, ApiError> {
    let nodes = api.edge.nodes().await?;
    Ok(Json(Fleet { nodes, version: crate::VERSION.to_owned(), certificate: hex::encode(api.edge.pin()) }))
}

pub async fn add_node(
    api: Api,
    JsonBody(NewNode { alias }): JsonBody<NewNode>,
) -> Result<(StatusCode, Json<AddedNode>), ApiError> {
    let join = api.edge.add_node(&alias).await?;
    Ok((StatusCode::CREATED, Json(AddedNode { alias, join })))
}

pub async fn remove_node(api: Api, Path(alias): Path<String>) -> Result<Json<RemovedNode>, ApiError> {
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

pub async fn usage(api: Api, Query(accounts): Query<Accounts>) -> Result<Json<Usage>, ApiError> {
    let Accounts { target, node, refresh } = accounts;
    // A probe starts a CLI, and its reading steers the queue.
    let probe = match (api.edge.caller().scope(), refresh) {
        (Scope::Full, true) => Probe::All,
        (Scope::Full, false) => Probe::Stale,
        (_, true) => return Err(ApiError::forbidden("this token changes nothing; leave `refresh` out")),
        (_, false) => Probe::None,
    };
    Ok(Json(Usage { usage: api.edge.usage(UsageQuery { target, node, probe }).await? }))
}
