//! `/v1/runs` and the routes under it.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Deserialize;

use super::extract::{self, JsonBody, Path, Query, Wait};
use super::sse::{self, Batch, Cursor};
use super::{Api, ApiError, json, run_header};
use crate::domain::bodies::{Decided, Decision, NewRun, Runs};
use crate::domain::{Run, RunId};
use crate::edge::{Abridged, Events, RunsQuery, Submitted};

const RUNS_PAGE_DEFAULT: usize = 50;

pub async fn submit(
    State(api): State<Api>,
    headers: HeaderMap,
    JsonBody(new): JsonBody<NewRun>,
) -> Result<Response, ApiError> {
    let wants_events =
        extract::header(&headers, "Accept")?.is_some_and(|accept| accept.contains("text/event-stream"));
    let seen = Cursor::default().or_header(&headers)?;
    let Submitted { run, long_text, created, .. } =
        api.edge.submit(new.into(), extract::idempotency_key(&headers)?).await?;
    let id = run.id.clone();
    let response = if wants_events {
        // A cursor can only come from an earlier reply for this same run.
        let after = if created { 0 } else { seen.unwrap_or(0) };
        match api.edge.events(&id, after).await {
            Ok(events) => event_stream(events),
            Err(refusal) => ApiError { retry: false, ..refusal.into() }.into_response(),
        }
    } else {
        let status = if created { StatusCode::CREATED } else { StatusCode::OK };
        let run = run_response(&api, Abridged { value: run, long_text });
        (status, [(header::LOCATION, format!("/v1/runs/{id}"))], run).into_response()
    };
    Ok((run_header(&id), response).into_response())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Page {
    limit: Option<usize>,
    before: Option<RunId>,
    #[serde(default)]
    brief: bool,
}

pub async fn list(State(api): State<Api>, Query(page): Query<Page>) -> Result<Response, ApiError> {
    let Page { limit, before, brief } = page;
    let runs = api.edge.runs(RunsQuery { limit: limit.unwrap_or(RUNS_PAGE_DEFAULT), before, brief }).await?;
    if runs.iter().all(|run| run.long_text.is_none()) {
        return Ok(Json(Runs { runs: runs.into_iter().map(|run| run.value).collect() }).into_response());
    }
    let items = stream::iter(runs).enumerate().flat_map(move |(index, run)| {
        json::piece(if index == 0 { r#"{"runs":["# } else { "," }).chain(run_pieces(&api, run))
    });
    Ok(json::response(items.chain(json::piece("]}")).boxed()))
}

pub async fn show(
    State(api): State<Api>,
    Path(id): Path<RunId>,
    Query(wait): Query<Wait>,
) -> Result<Response, ApiError> {
    match wait.for_at_most(api.edge.ended(&id)).await? {
        Some(ended) => Ok(run_response(&api, ended?)),
        None => Ok(run_response(&api, api.edge.run(&id).await?)),
    }
}

pub async fn events(
    State(api): State<Api>,
    Path(id): Path<RunId>,
    Query(cursor): Query<Cursor>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let after = cursor.or_header(&headers)?.unwrap_or(0);
    Ok(event_stream(api.edge.events(&id, after).await?))
}

pub async fn cancel(State(api): State<Api>, Path(id): Path<RunId>) -> Result<Response, ApiError> {
    Ok(run_response(&api, api.edge.cancel(&id).await?))
}

pub async fn approve(
    State(api): State<Api>,
    Path((id, approval)): Path<(RunId, String)>,
    JsonBody(decision): JsonBody<Decision>,
) -> Result<Json<Decided>, ApiError> {
    api.edge.approve(&id, &approval, decision.allow).await?;
    Ok(Json(Decided { id: approval, allowed: decision.allow }))
}

fn run_response(api: &Api, run: Abridged<Run>) -> Response {
    match run.long_text {
        Some(_) => json::response(run_pieces(api, run)),
        None => Json(run.value).into_response(),
    }
}

fn run_pieces(api: &Api, Abridged { value: run, long_text }: Abridged<Run>) -> json::Pieces {
    json::pieces(&run, "text", long_text.map(|span| api.edge.text(&run.id, span)))
}

fn event_stream(events: Events) -> Response {
    // After any other status, a standard `EventSource` would ask again for ever.
    if events.has_ended() {
        return StatusCode::NO_CONTENT.into_response();
    }
    sse::response(stream::try_unfold(events, async |mut source| {
        let Some(Abridged { value: events, long_text }) = source.next_abridged().await? else {
            return Ok(None);
        };
        let mut batch = Batch::default();
        for event in &events {
            batch.id(event.seq).name(event.body.name());
            match long_text {
                Some(span) if event.body.is_ending() => batch.long_json(event, "text", source.text(span)),
                _ => batch.json(event),
            }
        }
        Ok(Some((batch, source)))
    }))
}
