//! Writing server-sent events.

use std::io::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::json::{self, Pieces};
use super::{ApiError, extract};
use crate::edge::{Refusal, TextReader};

/// Shorter than any proxy's read timeout.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

/// Where a reader wants a stream to begin, as the query gives it.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cursor {
    after: Option<u64>,
}

impl Cursor {
    /// A client that reconnects keeps its URL, so the header is the later word.
    pub fn or_header(self, headers: &HeaderMap) -> Result<Option<u64>, ApiError> {
        let id = extract::header(headers, "Last-Event-ID")?.filter(|id| !id.is_empty());
        let invalid = |_| ApiError::invalid("the header Last-Event-ID must be an event's `seq`");
        Ok(id.map(str::parse).transpose().map_err(invalid)?.or(self.after))
    }
}

/// Events that go out in one write, but for those with a long text.
#[derive(Default)]
pub struct Batch {
    /// All that comes before `bytes`.
    earlier: Vec<Pieces>,
    bytes: Vec<u8>,
}

impl Batch {
    /// Moves the reader's cursor, and is no event.
    pub fn cursor(id: u64) -> Self {
        Self { earlier: Vec::new(), bytes: format!("id: {id}\n\n").into() }
    }

    /// Gives the next event its `id:`.
    pub fn id(&mut self, id: u64) -> &mut Self {
        let _ = writeln!(self.bytes, "id: {id}");
        self
    }

    /// Gives the next event its `event:`.
    pub fn name(&mut self, name: &str) -> &mut Self {
        let _ = writeln!(self.bytes, "event: {name}");
        self
    }

    /// Compact JSON has no line break, so no text in it can end the event.
    pub fn json(&mut self, data: &impl Serialize) {
        self.bytes.extend_from_slice(b"data: ");
        serde_json::to_writer(&mut self.bytes, data).expect("events have only strings as keys");
        self.bytes.extend_from_slice(b"\n\n");
    }

    /// As [`Batch::json`], with `text` in the place that [`json::pieces`] gives it.
    pub fn long_json(&mut self, data: &impl Serialize, field: &str, text: TextReader) {
        self.bytes.extend_from_slice(b"data: ");
        let head = std::mem::replace(&mut self.bytes, b"\n\n".to_vec());
        self.earlier.extend([json::piece(head), json::pieces(data, field, Some(text))]);
    }

    pub fn word(&mut self, data: &'static str) {
        let _ = writeln!(self.bytes, "data: {data}\n");
    }
}

/// An `Err` breaks the connection off, so that the stream cannot look complete.
pub fn response(batches: impl Stream<Item = Result<Batch, Refusal>> + Send + 'static) -> Response {
    let body = stream::unfold(Box::pin(batches), async |mut batches| {
        let batch = match tokio::time::timeout(KEEP_ALIVE, batches.next()).await {
            Ok(batch) => batch?,
            Err(_) => Ok(Batch { earlier: Vec::new(), bytes: b": keep-alive\n\n".into() }),
        };
        Some((batch, batches))
    });
    let body =
        body.map_ok(|Batch { earlier, bytes }| stream::iter(earlier).flatten().chain(json::piece(bytes)));
    let body = body.try_flatten();
    let headers = [
        (header::CONTENT_TYPE.as_str(), "text/event-stream"),
        (header::CACHE_CONTROL.as_str(), "no-cache, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(body)).into_response()
}
