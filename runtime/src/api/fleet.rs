//! `/v1/nodes` and `/v1/usage`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::extract::{JsonBody, Path, Query};
use super::{Api, ApiError};
use crate::edge::UsageQuery;

pub async fn nodes(State(api): State<Api>) -> Result<Json<Value>, ApiError> {
    let nodes = api.edge.nodes().await?;
    Ok(Json(json!({"nodes": nodes, "version": crate::VERSION, "certificate": hex::encode(api.edge.pin())})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewNode {
    alias: String,
}

pub async fn add_node(
    State(api): State<Api>,
    JsonBody(node): JsonBody<NewNode>,
) -> Result<(StatusCode, Json<Value>), ApiError> {
    let join = api.edge.add_node(&node.alias).await?;
    Ok((StatusCode::CREATED, Json(json!({"alias": node.alias, "join": join}))))
}

pub async fn remove_node(State(api): State<Api>, Path(alias): Path<String>) -> Result<Json<Value>, ApiError> {
    api.edge.remove_node(&alias).await?;
    Ok(Json(json!({"alias": alias})))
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
) -> Result<Json<Value>, ApiError> {
    let Accounts { target, node, refresh } = accounts;
    Ok(Json(json!({"usage": api.edge.usage(UsageQuery { target, node, refresh }).await?})))
}
