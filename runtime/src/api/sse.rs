//! Writing server-sent events.

use std::io::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;

use crate::edge::Refusal;

/// Shorter than any proxy's read timeout.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

/// Events that go out in one write.
#[derive(Default)]
pub struct Batch(Vec<u8>);

impl Batch {
    /// Gives the next event its `id:`.
    pub fn id(&mut self, id: u64) -> &mut Self {
        let _ = writeln!(self.0, "id: {id}");
        self
    }

    /// Gives the next event its `event:`.
    pub fn name(&mut self, name: &str) -> &mut Self {
        let _ = writeln!(self.0, "event: {name}");
        self
    }

    /// Compact JSON has no line break, so no text in it can end the event.
    pub fn json(&mut self, data: &impl Serialize) {
        self.0.extend_from_slice(b"data: ");
        serde_json::to_writer(&mut self.0, data).expect("events have only strings as keys");
        self.0.extend_from_slice(b"\n\n");
    }

    pub fn word(&mut self, data: &'static str) {
        let _ = writeln!(self.0, "data: {data}\n");
    }
}

/// An `Err` breaks the connection off, so that the stream cannot look complete.
pub fn response(batches: impl Stream<Item = Result<Batch, Refusal>> + Send + 'static) -> Response {
    let body = stream::unfold(Box::pin(batches), async |mut batches| {
        let bytes = match tokio::time::timeout(KEEP_ALIVE, batches.next()).await {
            Ok(batch) => batch?.map(|batch| Bytes::from(batch.0)),
            Err(_) => Ok(Bytes::from_static(b": keep-alive\n\n")),
        };
        Some((bytes, batches))
    });
    let headers = [
        (header::CONTENT_TYPE.as_str(), "text/event-stream"),
        (header::CACHE_CONTROL.as_str(), "no-cache, no-transform"),
        ("x-accel-buffering", "no"),
    ];
    (headers, Body::from_stream(body)).into_response()
}
