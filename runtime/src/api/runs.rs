//! `/v1/runs` and the routes under it.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::extract::{self, JsonBody, Path, Query};
use super::sse::{self, Batch};
use super::{Api, ApiError, run_header};
use crate::domain::{RawJson, Request, Run, RunId};
use crate::edge::Events;
use crate::limits::RUNS_PAGE_MAX;

const RUNS_PAGE_DEFAULT: usize = 50;

/// Unknown fields are refused: a misspelt `agentic` would give a chat turn its tools.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewRun {
    target: String,
    prompt: String,
    node: Option<String>,
    agentic: Option<bool>,
    system: Option<String>,
    conversation: Option<String>,
    cwd: Option<String>,
    timeout_sec: Option<u32>,
    metadata: Option<RawJson>,
}

impl From<NewRun> for Request {
    fn from(new: NewRun) -> Self {
        let NewRun { target, prompt, node, agentic, system, conversation, cwd, timeout_sec, metadata } = new;
        let plain = Self::new(target, prompt);
        let agentic = agentic.unwrap_or(plain.agentic);
        Self { node, agentic, system, conversation, cwd, timeout_sec, metadata, ..plain }
    }
}

pub async fn submit(
    State(api): State<Api>,
    headers: HeaderMap,
    JsonBody(new): JsonBody<NewRun>,
) -> Result<Response, ApiError> {
    let wants_events =
        extract::header(&headers, "Accept")?.is_some_and(|accept| accept.contains("text/event-stream"));
    let seen = last_event_id(&headers)?;
    let submitted = api.edge.submit(new.into(), extract::idempotency_key(&headers)?).await?;
    let id = &submitted.run.id;
    let response = if wants_events {
        // A cursor can only come from an earlier reply for this same run.
        let after = seen.filter(|_| !submitted.created).unwrap_or(0);
        match api.edge.events(id, after).await {
            Ok(events) => event_stream(events),
            Err(refusal) => ApiError { retry: false, ..refusal.into() }.into_response(),
        }
    } else {
        let status = if submitted.created { StatusCode::CREATED } else { StatusCode::OK };
        (status, [(header::LOCATION, format!("/v1/runs/{id}"))], Json(&submitted.run)).into_response()
    };
    Ok((run_header(id), response).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    limit: Option<usize>,
    before: Option<RunId>,
}

#[derive(Serialize)]
pub struct Runs {
    runs: Vec<Run>,
}

pub async fn list(State(api): State<Api>, Query(page): Query<Page>) -> Result<Json<Runs>, ApiError> {
    let limit = page.limit.unwrap_or(RUNS_PAGE_DEFAULT).min(RUNS_PAGE_MAX);
    Ok(Json(Runs { runs: api.edge.runs(limit, page.before).await? }))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    wait: Option<f64>,
}

pub async fn show(
    State(api): State<Api>,
    Path(id): Path<RunId>,
    Query(query): Query<Wait>,
) -> Result<Json<Run>, ApiError> {
    if let Some(seconds) = query.wait {
        let wait = Duration::try_from_secs_f64(seconds)
            .map_err(|_| ApiError::invalid("`wait` must be a number of seconds, 0 or more"))?;
        if let Ok(ended) = tokio::time::timeout(wait, api.edge.ended(&id)).await {
            return Ok(Json(ended?));
        }
    }
    Ok(Json(api.edge.run(&id).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cursor {
    after: Option<u64>,
}

pub async fn events(
    State(api): State<Api>,
    Path(id): Path<RunId>,
    Query(cursor): Query<Cursor>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    // A client that reconnects keeps its URL, so the header is the later word.
    let after = last_event_id(&headers)?.or(cursor.after).unwrap_or(0);
    Ok(event_stream(api.edge.events(&id, after).await?))
}

pub async fn cancel(State(api): State<Api>, Path(id): Path<RunId>) -> Result<Json<Run>, ApiError> {
    Ok(Json(api.edge.cancel(&id).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    allow: bool,
}

pub async fn approve(
    State(api): State<Api>,
    Path((id, approval)): Path<(RunId, String)>,
    JsonBody(decision): JsonBody<Decision>,
) -> Result<Json<Value>, ApiError> {
    api.edge.approve(&id, &approval, decision.allow).await?;
    Ok(Json(json!({"id": approval, "allowed": decision.allow})))
}

fn last_event_id(headers: &HeaderMap) -> Result<Option<u64>, ApiError> {
    let id = extract::header(headers, "Last-Event-ID")?.filter(|id| !id.is_empty());
    id.map(str::parse)
        .transpose()
        .map_err(|_| ApiError::invalid("the header Last-Event-ID must be an event's `seq`"))
}

fn event_stream(events: Events) -> Response {
    sse::response(stream::try_unfold(Some(events), async |source| {
        let Some(mut source) = source else { return Ok(None) };
        let Some(events) = source.next().await? else { return Ok(None) };
        let mut batch = Batch::default();
        for event in &events {
            batch.id(event.seq).name(event.body.name()).json(event);
        }
        // Not asking the edge again lets the end of the body share the ending's write.
        let ended = events.last().is_some_and(|event| event.body.is_ending());
        Ok(Some((batch, (!ended).then_some(source))))
    }))
}
