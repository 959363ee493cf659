//! `/v1/models`: the targets, as either vendor lists its models.

use std::collections::BTreeSet;

use axum::Json;
use axum::http::HeaderMap;
use serde_json::{Value, json};

use super::anthropic;
use crate::api::extract::Path;
use crate::api::{Api, ApiError};
use crate::domain::TargetName;

pub async fn list(api: Api, headers: HeaderMap) -> Result<Json<Value>, ApiError> {
    let names = target_names(&api).await?;
    let data: Vec<_> = names.iter().map(|name| model(name, &headers)).collect();
    Ok(Json(if anthropic::is_client(&headers) {
        json!({"data": data, "has_more": false, "first_id": names.first(), "last_id": names.last()})
    } else {
        json!({"object": "list", "data": data})
    }))
}

pub async fn show(api: Api, Path(asked): Path<String>, headers: HeaderMap) -> Result<Json<Value>, ApiError> {
    let names = target_names(&api).await?;
    let fits = |name: &&String| **name == asked || TargetName::model_of(name) == asked;
    match names.iter().filter(fits).collect::<Vec<_>>()[..] {
        [name] => Ok(Json(model(name, &headers))),
        _ => {
            let known = Vec::from_iter(names.iter().map(String::as_str)).join(", ");
            Err(ApiError::not_found(format!("{asked:?} does not name one target; the targets are: {known}")))
        }
    }
}

async fn target_names(api: &Api) -> Result<BTreeSet<String>, ApiError> {
    let targets = api.edge.nodes().await?.into_iter().flat_map(|node| node.targets);
    Ok(targets.flat_map(|target| [Some(target.name), target.serves]).flatten().collect())
}

/// A target has no date of release, which both vendors write as the epoch.
fn model(name: &str, headers: &HeaderMap) -> Value {
    if anthropic::is_client(headers) {
        json!({"type": "model", "id": name, "display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"})
    } else {
        json!({"object": "model", "id": name, "created": 0, "owned_by": "iop"})
    }
}
