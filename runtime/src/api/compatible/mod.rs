//! The routes that OpenAI's and Anthropic's clients expect. Each call is an ordinary run.

mod anthropic;
mod call_ids;
mod chat_request;
mod content;
pub mod models;
mod openai;
mod reply;
mod retry;
mod sent_text;

pub use anthropic::Anthropic;
pub use openai::OpenAi;

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::chat_request::ChatRequest;
use self::reply::{PendingReply, Reply, Step};
use super::extract::{self, JsonBody};
use super::sse::{self, Batch};
use super::{Api, ApiError, run_header};
use crate::domain::Run;

/// How long a stream's status line waits for the first text or the ending. An error within this time
/// gets its real status. Past it, keep-alives matter more, and they cannot come before the status.
const STATUS_WAIT: Duration = Duration::from_secs(10);

/// One vendor's JSON. A value of it writes one reply.
pub trait Vendor: Send + 'static {
    type Body: DeserializeOwned + Send;

    fn read(body: Self::Body) -> Result<ChatRequest, ApiError>;
    fn error_body(error: &ApiError) -> Value;

    fn new(run: &Run, stream_usage: bool) -> Self;
    /// The reply when it is not streamed.
    fn whole(&self, reply: &Reply) -> Value;

    fn open(&mut self, batch: &mut Batch);
    fn text(&mut self, text: &str, batch: &mut Batch);
    /// All that follows the text.
    fn close(&mut self, reply: &Reply, batch: &mut Batch);
    fn fail(error: &ApiError, batch: &mut Batch);
}

/// How errors are written for a request, if it comes from a vendor's client.
pub fn error_shape(path: &str, headers: &HeaderMap) -> Option<fn(&ApiError) -> Value> {
    match path.strip_prefix("/v1/")?.split('/').next()? {
        "messages" => Some(Anthropic::error_body),
        "models" if anthropic::is_client(headers) => Some(Anthropic::error_body),
        "models" | "chat" => Some(OpenAi::error_body),
        _ => None,
    }
}

pub async fn answer<V: Vendor>(
    State(api): State<Api>,
    headers: HeaderMap,
    JsonBody(body): JsonBody<V::Body>,
) -> Result<Response, ApiError> {
    let chat = V::read(body)?;
    let (streamed, stream_usage) = (chat.stream, chat.stream_usage);
    let (run, reply) =
        PendingReply::submit(api, chat, extract::idempotency_key(&headers)?, retry::is_retry(&headers))
            .await?;
    let vendor = V::new(&run, stream_usage);
    let response =
        if streamed { respond_streamed(vendor, reply).await } else { respond_whole(vendor, reply).await };
    Ok((run_header(&run.id), response).into_response())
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
        Err(error) => V::fail(error, batch),
    }
    matches!(step, Ok(Step::Text(_)))
}
