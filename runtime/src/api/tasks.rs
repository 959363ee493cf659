//! `/v1/tasks` and the routes under it.

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::extract::{self, JsonBody, Path, Query, Wait};
use super::{Api, ApiError};
use crate::domain::bodies::{Applied, NewTask, TaskReply, Tasks};
use crate::domain::{Task, TaskId};
use crate::edge::{TaskAction, TasksQuery};

const TASKS_PAGE_DEFAULT: usize = 100;

pub async fn submit(
    api: Api,
    headers: HeaderMap,
    JsonBody(new): JsonBody<NewTask>,
) -> Result<Response, ApiError> {
    let (task, created) = api.edge.submit_task(new, extract::idempotency_key(&headers)?).await?;
    let status = if created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((status, [(header::LOCATION, format!("/v1/tasks/{}", task.id))], Json(task)).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    #[serde(default)]
    all: bool,
    limit: Option<usize>,
    before: Option<TaskId>,
}

pub async fn list(api: Api, Query(page): Query<Page>) -> Result<Json<Tasks>, ApiError> {
    let Page { all, limit, before } = page;
    let query = TasksQuery { all, limit: limit.unwrap_or(TASKS_PAGE_DEFAULT), before };
    Ok(Json(Tasks { tasks: api.edge.tasks(query).await? }))
}

pub async fn show(
    api: Api,
    Path(id): Path<TaskId>,
    Query(wait): Query<Wait>,
) -> Result<Json<Task>, ApiError> {
    match wait.for_at_most(api.edge.task_ended(id)).await? {
        Some(ended) => Ok(Json(ended?)),
        None => Ok(Json(api.edge.task(id).await?)),
    }
}

/// A piece that cannot be read breaks the connection off, so that the patch cannot look whole.
pub async fn diff(api: Api, Path(id): Path<TaskId>) -> Result<Response, ApiError> {
    let kind = [(header::CONTENT_TYPE, "text/x-diff"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    let Some(patch) = api.edge.task(id).await?.change.map(|change| change.patch) else {
        return Ok((kind, Body::empty()).into_response());
    };
    let length = [(header::CONTENT_LENGTH, patch.bytes)];
    let pieces = stream::iter(patch.pieces()).then(move |number| {
        let (edge, digest) = (api.edge.clone(), patch.digest.clone());
        async move { edge.piece(&digest, number).await }
    });
    Ok((kind, length, Body::from_stream(pieces)).into_response())
}

pub async fn reply(
    api: Api,
    Path(id): Path<TaskId>,
    headers: HeaderMap,
    JsonBody(reply): JsonBody<Box<TaskReply>>,
) -> Result<Json<Task>, ApiError> {
    act(api, id, TaskAction::Reply { reply, key: extract::idempotency_key(&headers)? }).await
}

pub async fn retry(api: Api, Path(id): Path<TaskId>, headers: HeaderMap) -> Result<Json<Task>, ApiError> {
    act(api, id, TaskAction::Retry { key: extract::idempotency_key(&headers)? }).await
}

pub async fn cancel(api: Api, Path(id): Path<TaskId>) -> Result<Json<Task>, ApiError> {
    act(api, id, TaskAction::Cancel).await
}

pub async fn drop(api: Api, Path(id): Path<TaskId>) -> Result<Json<Task>, ApiError> {
    act(api, id, TaskAction::Drop).await
}

pub async fn applied(
    api: Api,
    Path(id): Path<TaskId>,
    JsonBody(Applied { commit }): JsonBody<Applied>,
) -> Result<Json<Task>, ApiError> {
    act(api, id, TaskAction::Applied(commit)).await
}

async fn act(api: Api, id: TaskId, action: TaskAction) -> Result<Json<Task>, ApiError> {
    Ok(Json(api.edge.act_on_task(id, action).await?))
}
