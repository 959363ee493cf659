//! What the dashboard reads beside runs, tasks and nodes.

use jiff::Timestamp;

use super::command::Query;
use super::{Edge, Refusal};
use crate::domain::usage::HourlyUse;
use crate::domain::{Event, RunId};

impl Edge {
    /// Each as its run and the number of its event.
    pub async fn open_approvals(&self) -> Result<Vec<(RunId, u64)>, Refusal> {
        self.query(|reply| Query::Approvals { reply }).await
    }

    /// A page, newest first.
    pub async fn events_before(&self, id: &RunId, before: u64) -> Result<Vec<Event>, Refusal> {
        Ok(self.history().events_before(id, before).await?)
    }

    /// Newest first.
    pub async fn turns(&self, conversation: &str, limit: usize) -> Result<Vec<RunId>, Refusal> {
        Ok(self.history().turns(conversation, limit).await?)
    }

    pub async fn hourly_use(&self, since: Timestamp) -> Result<Vec<HourlyUse>, Refusal> {
        Ok(self.history().hourly_use(since).await?)
    }
}
