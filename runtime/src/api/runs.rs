//! `/v1/runs` with the routes under it, and `/v1/conversations`.

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use serde::Deserialize;

use super::extract::{self, JsonBody, Path, Query, Wait};
use super::sse::{self, Batch, Cursor};
use super::{Api, ApiError, json, run_header};
use crate::domain::bodies::{Conversations, Decided, Decision, NewRun, Runs};
use crate::domain::{self, Run, RunFilter, RunId};
use crate::edge::{Abridged, ConversationsQuery, Events, RunsQuery, Submitted};

const RUNS_PAGE_DEFAULT: usize = 50;
/// Each text of a filter.
const FILTER_BYTES_MAX: usize = 4 << 10;

pub async fn submit(
    api: Api,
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
    state: Option<domain::State>,
    node: Option<String>,
    target: Option<String>,
    folder: Option<String>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    words: Option<String>,
}

pub async fn list(api: Api, Query(page): Query<Page>) -> Result<Response, ApiError> {
    let Page { limit, mut before, brief, state, node, target, folder, since, until, words } = page;
    if let Some(id) = before.take() {
        before = Some(api.edge.full_id(id).await?);
    }
    let filter = RunFilter { state, node, target, folder, since, until, words };
    check_filter(&filter)?;
    let runs =
        api.edge.runs(RunsQuery { limit: limit.unwrap_or(RUNS_PAGE_DEFAULT), before, brief, filter }).await?;
    if runs.iter().all(|run| run.long_text.is_none()) {
        return Ok(Json(Runs { runs: runs.into_iter().map(|run| run.value).collect() }).into_response());
    }
    let items = stream::iter(runs).enumerate().flat_map(move |(index, run)| {
        json::piece(if index == 0 { r#"{"runs":["# } else { "," }).chain(run_pieces(&api, run))
    });
    Ok(json::response(items.chain(json::piece("]}")).boxed()))
}

pub fn check_filter(RunFilter { node, target, folder, words, .. }: &RunFilter) -> Result<(), ApiError> {
    if [node, target, folder, words].into_iter().flatten().any(|text| text.len() > FILTER_BYTES_MAX) {
        return Err(ApiError::invalid(format!("a filter may have at most {FILTER_BYTES_MAX} bytes")));
    }
    Ok(())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ConversationsPage {
    name: Option<String>,
    limit: Option<usize>,
    before: Option<RunId>,
}

pub async fn conversations(
    api: Api,
    Query(ConversationsPage { name, limit, before }): Query<ConversationsPage>,
) -> Result<Json<Conversations>, ApiError> {
    let query = ConversationsQuery { name, limit: limit.unwrap_or(RUNS_PAGE_DEFAULT), before };
    Ok(Json(Conversations { conversations: api.edge.conversations(query).await? }))
}

pub async fn show(api: Api, Path(id): Path<RunId>, Query(wait): Query<Wait>) -> Result<Response, ApiError> {
    let id = api.edge.full_id(id).await?;
    match wait.for_at_most(api.edge.ended(&id)).await? {
        Some(ended) => Ok(run_response(&api, ended?)),
        None => Ok(run_response(&api, api.edge.run(&id).await?)),
    }
}

pub async fn events(
    api: Api,
    Path(id): Path<RunId>,
    Query(cursor): Query<Cursor>,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let after = cursor.or_header(&headers)?.unwrap_or(0);
    Ok(event_stream(api.edge.events(&api.edge.full_id(id).await?, after).await?))
}

pub async fn cancel(api: Api, Path(id): Path<RunId>) -> Result<Response, ApiError> {
    Ok(run_response(&api, api.edge.cancel(&api.edge.full_id(id).await?).await?))
}

pub async fn approve(
    api: Api,
    Path((id, approval)): Path<(RunId, String)>,
    JsonBody(decision): JsonBody<Decision>,
) -> Result<Json<Decided>, ApiError> {
    api.edge.approve(&api.edge.full_id(id).await?, &approval, decision.allow).await?;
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
