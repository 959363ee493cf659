//! The routes that OpenAI's and Anthropic's clients expect. Each call is an ordinary run.

mod anthropic;
mod call_ids;
mod chat_request;
mod content;
pub mod models;
mod openai;
mod reply;
pub mod responses;
mod retry;
mod sent_text;
pub mod tokens;

pub use anthropic::Anthropic;
pub use openai::OpenAi;
pub use responses::Responses;

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::chat_request::ChatRequest;
use self::reply::{Call, PendingReply, Reply, Step};
use super::extract::{self, JsonBody};
use super::sse::{self, Batch};
use super::{Api, ApiError, run_header};
use crate::domain::{Request, Run};
use crate::edge::Edge;

/// How long a stream's status line waits for the first text or the ending. An error within this time
/// gets its real status. Past it, keep-alives matter more, and they cannot come before the status.
const STATUS_WAIT: Duration = Duration::from_secs(10);

/// How the `User-Agent` of a coding agent begins.
const CODING_AGENTS: [&str; 4] = ["claude-cli", "codex", "opencode", "cline"];

/// One vendor's JSON. A value of it writes one reply.
pub trait Vendor: Send + 'static {
    type Body: DeserializeOwned + Send;

    /// The edge has what a request refers to.
    fn read(body: Self::Body, edge: &Edge) -> impl Future<Output = Result<ChatRequest, ApiError>> + Send;
    fn error_body(error: &ApiError) -> Value;

    fn new(request: &Request, stream_usage: bool) -> Self;
    /// Before anything is written.
    fn begin(&mut self, run: &Run);
    /// The reply when it is not streamed.
    fn whole(&self, reply: &Reply) -> impl Serialize;

    fn open(&mut self, batch: &mut Batch);
    fn text(&mut self, text: &str, batch: &mut Batch);
    /// All that follows the text.
    fn close(&mut self, reply: &Reply, batch: &mut Batch);
    fn fail(&mut self, error: &ApiError, batch: &mut Batch);
}

/// How errors are written for a request, if it comes from a vendor's client.
pub fn error_shape(path: &str, headers: &HeaderMap) -> Option<fn(&ApiError) -> Value> {
    match path.strip_prefix("/v1/")?.split('/').next()? {
        "messages" => Some(Anthropic::error_body),
        "models" if anthropic::is_client(headers) => Some(Anthropic::error_body),
        "models" | "chat" => Some(OpenAi::error_body),
        "responses" => Some(Responses::error_body),
        _ => None,
    }
}

pub async fn answer<V: Vendor>(
    api: Api,
    headers: HeaderMap,
    JsonBody(body): JsonBody<V::Body>,
) -> Result<Response, ApiError> {
    let chat = V::read(body, &api.edge).await?;
    let (streamed, stream_usage, single_call) = (chat.stream, chat.stream_usage, chat.single_call);
    let mut request = chat.into_request()?;
    // Its commands and edits are meant for its own folder, so the node's CLI must not offer its own.
    request.agentic &= !is_coding_agent(&headers);
    let mut vendor = V::new(&request, stream_usage);
    let call = Call {
        request,
        streamed,
        single_call,
        key: extract::idempotency_key(&headers)?,
        is_retry: retry::is_retry(&headers),
    };
    let (run, reply) = PendingReply::submit(api, call).await?;
    vendor.begin(&run);
    let response =
        if streamed { respond_streamed(vendor, reply).await } else { respond_whole(vendor, reply).await };
    Ok((run_header(&run.id), response).into_response())
}

fn is_coding_agent(headers: &HeaderMap) -> bool {
    let name = headers.get(header::USER_AGENT).map(|name| name.as_bytes().to_ascii_lowercase());
    name.is_some_and(|name| CODING_AGENTS.iter().any(|agent| name.starts_with(agent.as_bytes())))
}

async fn respond_whole<V: Vendor>(vendor: V, mut reply: PendingReply) -> Result<Response, ApiError> {
    loop {
        if let Step::Done(whole) = reply.next().await? {
            return Ok(Json(vendor.whole(&whole)).into_response());
        }
    }
}

async fn respond_streamed<V: Vendor>(mut vendor: V, mut reply: PendingReply) -> Result<Response, ApiError> {
    let first = tokio::time::timeout(STATUS_WAIT, reply.next()).await.ok().transpose()?;
    let mut opening = Batch::default();
    vendor.open(&mut opening);
    let goes_on = first.is_none_or(|step| write(&mut vendor, Ok(step), &mut opening));
    let rest = stream::unfold(goes_on.then_some((vendor, reply)), async |open| {
        let (mut vendor, mut reply) = open?;
        let mut batch = Batch::default();
        let goes_on = write(&mut vendor, reply.next().await, &mut batch);
        Some((batch, goes_on.then_some((vendor, reply))))
    });
    Ok(sse::response(stream::iter([opening]).chain(rest).map(Ok)))
}

/// Returns whether more follows.
fn write<V: Vendor>(vendor: &mut V, step: Result<Step, ApiError>, batch: &mut Batch) -> bool {
    match &step {
        Ok(Step::Text(text)) => vendor.text(text, batch),
        Ok(Step::Done(reply)) => {
            if !reply.text.is_empty() {
                vendor.text(&reply.text, batch);
            }
            vendor.close(reply, batch);
        }
        Err(error) => vendor.fail(error, batch),
    }
    matches!(step, Ok(Step::Text(_)))
}
