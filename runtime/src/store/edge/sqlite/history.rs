//! What clients read, on a connection of their own.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, Row};

use super::{artifacts, conversations, hourly_use, search, tasks};
use crate::domain::usage::HourlyUse;
use crate::domain::{
    Artifact, Body, Change, ConversationSummary, Digest, Event, Pack, RepositoryId, Request, Run, RunId,
    Task, TaskId,
};
use crate::store::edge::rows::Columns;
use crate::store::edge::{
    Abridged, ConversationsQuery, EVENTS_PAGE_BYTES, History, RUNS_PAGE_BYTES, RunsQuery, TasksQuery, rows,
};
use crate::store::{Database, Json, StoreError, Time, select, select_one};

pub struct SqliteHistory(pub(super) Database);

/// The columns that [`rows::run`] reads, and each run's size as `bytes`.
fn select_runs(brief: bool) -> String {
    let (text, long_bytes) = if brief { ("''", "NULL") } else { ("text", "long_texts.bytes") };
    format!(
        "SELECT id, node, created_at, started_at, ended_at, ending, request, first_seq, last_seq,
                {text} AS text, {long_bytes} AS long_bytes,
                (SELECT target FROM attempts WHERE run = runs.id ORDER BY number DESC LIMIT 1) AS served_by,
                (SELECT denials FROM run_denials WHERE run = runs.id) AS denials,
                octet_length(request) + octet_length({text}) + ifnull({long_bytes}, 0) AS bytes
         FROM runs LEFT JOIN long_texts ON run = id"
    )
}

#[async_trait]
impl History for SqliteHistory {
    async fn check(&self) -> Result<(), StoreError> {
        self.0.check().await
    }

    async fn run(&self, id: &RunId) -> Result<Option<Abridged<Run>>, StoreError> {
        let (sql, id) = (select_runs(false) + " WHERE id = ?", id.0.clone());
        self.0.blocking(move |connection| select_one(connection, &sql, [id], |row| rows::run(row))).await
    }

    async fn request(&self, id: &RunId) -> Result<Option<Request>, StoreError> {
        let (sql, id) = ("SELECT request FROM runs WHERE id = ?", id.0.clone());
        self.0.blocking(|connection| select_one(connection, sql, [id], |row| row.json("request"))).await
    }

    async fn runs(&self, query: RunsQuery) -> Result<Option<Vec<Abridged<Run>>>, StoreError> {
        let RunsQuery { limit, before, brief, filter } = query;
        let work = move |connection: &mut Connection| {
            // One view of all the tables, in case a run ends or is pruned meanwhile.
            let connection = &connection.transaction()?;
            let sql = "SELECT number FROM runs WHERE id = ?";
            let number = |id: RunId| select_one(connection, sql, [id.0], |row| row.get(0));
            let Some(below) = before.map_or(Ok(Some(i64::MAX)), number)? else { return Ok(None) };
            let sql = select_runs(brief) + " WHERE runs.number = ?";
            let mut by_number = connection.prepare_cached(&sql)?;
            let mut candidates = search::candidates(connection, &filter, below)?;
            let (mut numbers, mut page, mut bytes) = (candidates.raw_query(), Vec::new(), 0);
            while page.len() < limit
                && bytes < RUNS_PAGE_BYTES
                && let Some(number) = numbers.next()?
            {
                let read = |row: &Row| Ok((rows::run(row)?, row.get::<_, usize>("bytes")?));
                let (run, size) = by_number.query_row([number.get::<_, i64>(0)?], read)?;
                if filter.admits(&run.value) {
                    page.push(if brief { Abridged::whole(run.value.brief()) } else { run });
                    bytes += size;
                }
            }
            Ok(Some(page))
        };
        self.0.blocking(work).await
    }

    async fn runs_ending_in(&self, digits: &str) -> Result<Vec<RunId>, StoreError> {
        let digits = digits.to_owned();
        self.0.blocking(move |connection| search::by_short_id(connection, &digits)).await
    }

    async fn conversations(&self, query: ConversationsQuery) -> Result<Vec<ConversationSummary>, StoreError> {
        self.0.blocking(move |connection| conversations::page(connection, query)).await
    }

    async fn turns(&self, conversation: &str, limit: usize) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT id FROM conversation_runs JOIN runs ON id = run WHERE conversation = ?
                   ORDER BY number DESC LIMIT ?";
        let params = (conversation.to_owned(), limit);
        self.0.blocking(|connection| select(connection, sql, params, |row| row.get(0).map(RunId))).await
    }

    async fn hourly_use(&self, since: Timestamp) -> Result<Vec<HourlyUse>, StoreError> {
        self.0.blocking(move |connection| hourly_use::since(connection, since)).await
    }

    async fn latest_run_of(&self, request: Request, since: Timestamp) -> Result<Option<RunId>, StoreError> {
        let sql = "SELECT id FROM runs WHERE number = (SELECT max(number) FROM (
                       SELECT number FROM runs WHERE ended_at IS NULL AND request = ?1 UNION ALL
                       SELECT number FROM runs WHERE ended_at >= ?2 AND request = ?1))";
        let params = (Json(request), Time(since));
        self.0.blocking(|connection| select_one(connection, sql, params, |row| row.get(0).map(RunId))).await
    }

    async fn last_seq(&self, id: &RunId) -> Result<Option<u64>, StoreError> {
        let sql = "SELECT (SELECT ifnull(max(seq), 0) FROM events WHERE run = ?1) FROM runs WHERE id = ?1";
        let id = id.0.clone();
        self.0.blocking(|connection| select_one(connection, sql, [id], |row| row.get(0))).await
    }

    async fn events(&self, id: &RunId, after: u64) -> Result<Abridged<Vec<Event>>, StoreError> {
        let id = id.0.clone();
        let work = move |connection: &mut Connection| {
            // One view of all the tables, in case the run is pruned meanwhile.
            let connection = connection.transaction()?;
            let sql = "SELECT *, octet_length(body) + 100 AS bytes FROM events
                       WHERE run = ? AND seq > ? ORDER BY seq";
            let mut events = page(&connection, sql, (&id, signed(after)), |row| rows::event(row))?;
            let mut long_text = None;
            if let Some(Event { body: Body::Complete { text, .. }, .. }) = events.last_mut() {
                let sql = "SELECT text, first_seq, last_seq, bytes AS long_bytes
                           FROM runs LEFT JOIN long_texts ON run = id WHERE id = ?";
                let read = |row: &Row| Ok((row.get("text")?, rows::long_text(row)?));
                (*text, long_text) = connection.prepare_cached(sql)?.query_row([&id], read)?;
            }
            Ok(Abridged { value: events, long_text })
        };
        self.0.blocking(work).await
    }

    async fn events_before(&self, id: &RunId, before: u64) -> Result<Vec<Event>, StoreError> {
        let sql = "SELECT *, octet_length(body) + 100 AS bytes FROM events
                   WHERE run = ? AND seq < ? ORDER BY seq DESC";
        let params = (id.0.clone(), signed(before));
        self.0.blocking(|connection| page(connection, sql, params, |row| rows::event(row))).await
    }

    async fn feed_cursors(&self) -> Result<RangeInclusive<u64>, StoreError> {
        let sql =
            "SELECT (SELECT ifnull(min(seq), 1) - 1 FROM changes), (SELECT ifnull(max(seq), 0) FROM changes)";
        self.0.blocking(|connection| connection.query_row(sql, (), |row| Ok(row.get(0)?..=row.get(1)?))).await
    }

    async fn changes(&self, after: u64) -> Result<Vec<Change>, StoreError> {
        let sql = "SELECT *, octet_length(body) + 100 AS bytes FROM changes WHERE seq > ? ORDER BY seq";
        self.0
            .blocking(move |connection| page(connection, sql, [signed(after)], |row| rows::change(row)))
            .await
    }

    async fn task(&self, id: TaskId) -> Result<Option<Task>, StoreError> {
        self.0.blocking(move |connection| tasks::by_id(connection, id)).await
    }

    async fn tasks(&self, query: TasksQuery) -> Result<Vec<Task>, StoreError> {
        self.0.blocking(move |connection| tasks::page(connection, query)).await
    }

    async fn tasks_of_group(&self, group: &str) -> Result<Vec<Task>, StoreError> {
        let group = group.to_owned();
        self.0.blocking(move |connection| tasks::of_group(connection, &group)).await
    }

    async fn newest_task_by_repository(&self, limit: usize) -> Result<Vec<Task>, StoreError> {
        self.0.blocking(move |connection| tasks::newest_by_repository(connection, limit)).await
    }

    async fn latest_packs(&self, repository: RepositoryId) -> Result<Vec<Pack>, StoreError> {
        self.0.blocking(move |connection| tasks::latest_packs(connection, &repository)).await
    }

    async fn is_sealed(&self, artifact: &Artifact) -> Result<bool, StoreError> {
        let artifact = artifact.clone();
        self.0.blocking(move |connection| artifacts::is_sealed(connection, &artifact)).await
    }

    async fn piece(&self, digest: &Digest, number: u64) -> Result<Option<Vec<u8>>, StoreError> {
        let digest = digest.clone();
        self.0.blocking(move |connection| artifacts::piece(connection, &digest, signed(number))).await
    }
}

/// A cursor is the client's word, and can be more than SQLite's integers hold.
fn signed(cursor: u64) -> i64 {
    cursor.try_into().unwrap_or(i64::MAX)
}

/// `sql` gives each row's size as `bytes`. A page ends with the row that passes its limit.
fn page<T>(
    connection: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
    read: impl Fn(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    while bytes < EVENTS_PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        bytes += row.get::<_, usize>("bytes")?;
        page.push(read(row)?);
    }
    Ok(page)
}
