//! A client of `/v1/events`. It reads the feed for as long as the simulation lasts.

use iop::domain::Change;
use iop::http::{Method, sse};
use tokio::time::sleep;

use super::{Clients, Failed, PATIENCE, REPLY_BYTES_MAX, RETRY_PAUSE, response};
use crate::history::{Fact, FeedStep};
use crate::plan::Reader;

impl Clients {
    pub async fn follow_feed(&self, reader: usize) {
        let habits = self.plan.feed_readers[reader];
        let note = |step| self.history.record(Fact::FeedReader(reader, step));
        let (mut cursor, mut stall) =
            (Some(habits.cursor).filter(|&at| at != Reader::NOW), Some(habits.stall));
        sleep(habits.joins_after).await;
        loop {
            note(FeedStep::Asked(cursor));
            // Until its first change, one that reads from now on lacks nothing. A cursor that the edge
            // has yet to accept may be past the feed's end.
            self.feed_cursors[reader].set(cursor.map_or(u64::MAX, |_| 0));
            let mut stream = match self.changes(cursor).await {
                Ok(stream) => stream,
                Err(Failed::Refused { status: 410, .. }) => {
                    note(FeedStep::Gone);
                    cursor = Some(0);
                    continue;
                }
                Err(_) => {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
            };
            self.feed_cursors[reader].set(cursor.unwrap_or(u64::MAX));
            for _ in 0..habits.resumes_every.unwrap_or(usize::MAX) {
                let Ok(Some(sent)) = stream.next().await else { break };
                let change: Change = serde_json::from_str(&sent.data).expect("a change is JSON");
                assert_eq!(sent.id, Some(change.seq.to_string()), "a change's `id:` is its `seq`");
                cursor = Some(change.seq);
                self.feed_cursors[reader].set(change.seq);
                note(FeedStep::Saw(change));
                if let Some(stall) = stall.take() {
                    sleep(stall).await;
                }
            }
        }
    }

    /// Whether every reader of the feed is at this change, or lacks none. One that is past it has its
    /// cursor from before a restore, and has yet to find that out.
    pub fn have_read(&self, seq: u64) -> bool {
        self.feed_cursors.iter().all(|cursor| [seq, u64::MAX].contains(&cursor.get()))
    }

    async fn changes(&self, cursor: Option<u64>) -> Result<sse::Stream, Failed> {
        let mut request = self.request(Method::GET, "/v1/events");
        if let Some(cursor) = cursor {
            request = request.header("last-event-id", &cursor.to_string());
        }
        Ok(response(request, PATIENCE).await?.events(REPLY_BYTES_MAX).silence_max(PATIENCE))
    }
}
