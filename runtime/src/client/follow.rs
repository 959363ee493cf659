//! A run's events, each once and in order, across broken connections and restarts of the edge.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};
use serde::Deserialize;
use serde_json::Value;

use super::{Client, Error, REPLY_BYTES_MAX, RETRY_PAUSE, run_path, through_outage};
use crate::display::Update;
use crate::domain::{Event, RunId};
use crate::http::{Method, sse};

/// Several of the edge's keep-alives.
const SILENCE_MAX: Duration = Duration::from_secs(45);

impl Client {
    pub fn updates<'a>(&'a self, id: &'a RunId) -> LocalBoxStream<'a, Result<Vec<Update>, String>> {
        let cursor = Cursor { client: self, id, seen: 0, stream: None, reconnecting: false };
        let next = async |mut cursor: Cursor<'a>| {
            let update = cursor.next().await.map_err(|error| error.to_string())?;
            Ok(Some((vec![update], cursor)))
        };
        stream::try_unfold(cursor, next).boxed_local()
    }
}

struct Cursor<'a> {
    client: &'a Client,
    id: &'a RunId,
    seen: u64,
    stream: Option<sse::Stream>,
    reconnecting: bool,
}

impl Cursor<'_> {
    async fn next(&mut self) -> Result<Update, Error> {
        loop {
            let Some(stream) = &mut self.stream else { return self.connect().await };
            match stream.next().await.map_err(Error::from) {
                Ok(Some(event)) => {
                    if let Some(event) = self.decode(&event.data)? {
                        return Ok(Update::Event(event));
                    }
                }
                Err(error) if !error.may_pass() => return Err(error),
                Ok(None) | Err(_) => {
                    (self.stream, self.reconnecting) = (None, true);
                    return Ok(Update::Reachable(false));
                }
            }
        }
    }

    async fn connect(&mut self) -> Result<Update, Error> {
        if self.reconnecting {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        let path = format!("{}/events?after={}", run_path(self.id), self.seen);
        let response = through_outage(async || self.client.send_bare(Method::GET, &path).await).await?;
        if response.status() == 204 {
            let message = format!(
                "run {} has ended with fewer events than were shown; was the edge's store restored?",
                self.id
            );
            return Err(Error::Refused { status: 204, message });
        }
        self.stream = Some(response.events(REPLY_BYTES_MAX).silence_max(SILENCE_MAX));
        Ok(Update::Reachable(true))
    }

    /// A type of event that only a newer edge knows is skipped.
    fn decode(&mut self, data: &str) -> Result<Option<Event>, Error> {
        let value: Value = serde_json::from_str(data)?;
        let event = match (Event::deserialize(&value), value["type"].as_str()) {
            (Err(error), Some("complete" | "error") | None) => return Err(error.into()),
            (event, _) => event.ok(),
        };
        self.seen = u64::deserialize(&value["seq"])?;
        Ok(event)
    }
}
