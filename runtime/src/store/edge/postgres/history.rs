//! What clients read, on a connection of their own.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio_postgres::Row;

use super::search::Index;
use super::session::Session;
use super::sql::{Sql, sql};
use crate::domain::usage::HourlyUse;
use crate::domain::{
    Artifact, Body, Change, ConversationSummary, Digest, Event, Pack, RepositoryId, Request, Run, RunId,
    Task, TaskId,
};
use crate::limits::TARGETS_MAX;
use crate::store::StoreError;
use crate::store::edge::rows::{self, Columns};
use crate::store::edge::value::Value;
use crate::store::edge::{
    Abridged, Conversation, ConversationsQuery, EVENTS_PAGE_BYTES, History, RunsQuery, TasksQuery,
};

pub struct PostgresHistory {
    pub reader: Session,
    pub index: Arc<Index>,
}

/// The columns that [`rows::run`] reads. `$1` says whether to leave the text out.
macro_rules! select_runs {
    ($rest:literal) => {
        concat!(
            "SELECT number, id, node, created_at, started_at, ended_at, ending, request, first_seq, last_seq,
                    CASE WHEN $1 THEN '' ELSE text END AS text, CASE WHEN NOT $1 THEN bytes END AS long_bytes,
                    (SELECT target FROM attempts WHERE run = id ORDER BY attempts.number DESC LIMIT 1) AS served_by,
                    (SELECT denials FROM run_denials WHERE run = id) AS denials, terms IS NOT NULL AS is_indexed
             FROM runs LEFT JOIN long_texts ON run = id ",
            $rest
        )
    };
}
pub(super) use select_runs;

/// The rows of `$source` in an order, up to the one that passes `$1` bytes.
macro_rules! select_page {
    ($source:literal, $order:literal) => {
        concat!(
            "SELECT * FROM (
                 SELECT *, sum(octet_length(body) + 100) OVER (ORDER BY ",
            $order,
            " ROWS UNBOUNDED PRECEDING) AS total
                 FROM ",
            $source,
            " ORDER BY ",
            $order,
            " LIMIT 1000
             ) page WHERE total - octet_length(body) - 100 < $1 ORDER BY ",
            $order
        )
    };
}

pub async fn events_after(session: &Session, id: &RunId, after: u64) -> Result<Vec<Event>, StoreError> {
    let sql = sql!(select_page!("events WHERE run = $2 AND seq > $3", "seq"), EVENTS_PAGE_BYTES, id, after);
    session.select(sql, rows::event).await
}

/// A damaged task counts as missing, so that it fails nothing that is read with it.
pub async fn tasks(session: &Session, sql: Sql, shorten: fn(Task) -> Task) -> Result<Vec<Task>, StoreError> {
    Ok(session.query(sql).await?.iter().filter_map(|row| row.readable("record").map(shorten)).collect())
}

pub async fn task(session: &Session, id: TaskId) -> Result<Option<Task>, StoreError> {
    Ok(tasks(session, sql!("SELECT record FROM tasks WHERE id = $1", id.0), |task| task).await?.pop())
}

pub async fn is_sealed(session: &Session, Artifact { digest, bytes }: &Artifact) -> Result<bool, StoreError> {
    Ok(!session
        .query(sql!("SELECT FROM artifacts WHERE digest = $1 AND bytes = $2", digest, *bytes))
        .await?
        .is_empty())
}

fn run_id(row: &Row) -> Result<RunId, StoreError> {
    row.text("id").map(RunId)
}

#[async_trait]
impl History for PostgresHistory {
    async fn check(&self) -> Result<(), StoreError> {
        self.reader.query(sql!("SELECT FROM format")).await.map(drop)
    }

    async fn run(&self, id: &RunId) -> Result<Option<Abridged<Run>>, StoreError> {
        self.reader.select_one(sql!(select_runs!("WHERE id = $2"), false, id), rows::run).await
    }

    async fn request(&self, id: &RunId) -> Result<Option<Request>, StoreError> {
        self.reader
            .select_one(sql!("SELECT request FROM runs WHERE id = $1", id), |row| row.json("request"))
            .await
    }

    async fn runs(&self, query: RunsQuery) -> Result<Option<Vec<Abridged<Run>>>, StoreError> {
        self.index.find(query).await
    }

    async fn runs_ending_in(&self, digits: &str) -> Result<Vec<RunId>, StoreError> {
        let sql = sql!("SELECT id FROM runs WHERE substr(id, length(id) - 7) = $1 ORDER BY number", digits);
        self.reader.select(sql, run_id).await
    }

    async fn conversations(&self, query: ConversationsQuery) -> Result<Vec<ConversationSummary>, StoreError> {
        let ConversationsQuery { name, limit, mut before } = query;
        let mut found = Vec::new();
        // PostgreSQL cannot look inside JSON that has a NUL, so those that no agent saw are left out here.
        while found.len() < limit {
            let sql = sql!(
                "SELECT name, record, turns, last_run, created_at, ended_at
                 FROM conversations,
                      LATERAL (SELECT count(*) AS turns, (array_agg(run ORDER BY run DESC))[1] AS last_run
                               FROM conversation_runs WHERE conversation = name) its_runs
                      JOIN runs ON id = last_run
                 WHERE ($1::bytea IS NULL OR name = $1) AND ($2::bytea IS NULL OR last_run < $2)
                 ORDER BY last_run DESC LIMIT $3",
                name.as_ref(),
                before.as_ref(),
                limit,
            );
            let page = self.reader.query(sql).await?;
            for row in &page {
                let is_known = |record: Conversation| record.has_history || record.session.is_some();
                if row.maybe_time("ended_at")?.is_none() || row.json("record").is_ok_and(is_known) {
                    found.extend(rows::conversation_summary(row)?);
                }
                before = Some(RunId(row.text("last_run")?));
            }
            if page.len() < limit {
                break;
            }
        }
        found.truncate(limit);
        Ok(found)
    }

    async fn turns(&self, conversation: &str, limit: usize) -> Result<Vec<RunId>, StoreError> {
        let sql = "SELECT id FROM conversation_runs JOIN runs ON id = run WHERE conversation = $1
                   ORDER BY number DESC LIMIT $2";
        self.reader.select(sql!(sql, conversation, limit), run_id).await
    }

    async fn hourly_use(&self, since: Timestamp) -> Result<Vec<HourlyUse>, StoreError> {
        let read = |row: &Row| {
            Ok(HourlyUse {
                hour: row.time("hour")?,
                target: row.text("target")?,
                runs: row.number("runs")?,
                input_tokens: row.try_get::<_, f64>("input_tokens")? as u64,
                output_tokens: row.try_get::<_, f64>("output_tokens")? as u64,
            })
        };
        self.reader
            .select(sql!("SELECT * FROM hourly_use WHERE hour >= $1 ORDER BY hour, target", since), read)
            .await
    }

    async fn latest_run_of(&self, request: Request, since: Timestamp) -> Result<Option<RunId>, StoreError> {
        let sql = "WITH recent AS MATERIALIZED (
                       SELECT id, number FROM runs WHERE (ended_at IS NULL OR ended_at >= $2) AND request = $1)
                   SELECT id FROM recent ORDER BY number DESC LIMIT 1";
        self.reader.select_one(sql!(sql, Value::json(&request), since), run_id).await
    }

    async fn last_seq(&self, id: &RunId) -> Result<Option<u64>, StoreError> {
        let sql =
            "SELECT (SELECT coalesce(max(seq), 0) FROM events WHERE run = $1) AS seq FROM runs WHERE id = $1";
        self.reader.select_one(sql!(sql, id), |row| row.number("seq")).await
    }

    async fn events(&self, id: &RunId, after: u64) -> Result<Abridged<Vec<Event>>, StoreError> {
        let mut page = Abridged::whole(events_after(&self.reader, id, after).await?);
        if let Some(Event { body: Body::Complete { text, .. }, .. }) = page.value.last_mut() {
            let sql = "SELECT text, first_seq, last_seq, bytes AS long_bytes
                       FROM runs LEFT JOIN long_texts ON run = id WHERE id = $1";
            let read = |row: &Row| Ok((row.text("text")?, rows::long_text(row)?));
            match self.reader.select_one(sql!(sql, id), read).await? {
                Some(answer) => (*text, page.long_text) = answer,
                // It was pruned meanwhile.
                None => return Ok(Abridged::default()),
            }
        }
        Ok(page)
    }

    async fn events_before(&self, id: &RunId, before: u64) -> Result<Vec<Event>, StoreError> {
        let sql = select_page!("events WHERE run = $2 AND seq < $3", "seq DESC");
        self.reader.select(sql!(sql, EVENTS_PAGE_BYTES, id, before), rows::event).await
    }

    async fn feed_cursors(&self) -> Result<RangeInclusive<u64>, StoreError> {
        let sql =
            sql!("SELECT coalesce(min(seq), 1) - 1 AS first, coalesce(max(seq), 0) AS last FROM changes");
        let cursors =
            self.reader.select_one(sql, |row| Ok(row.number("first")?..=row.number("last")?)).await?;
        Ok(cursors.unwrap_or(0..=0))
    }

    async fn changes(&self, after: u64) -> Result<Vec<Change>, StoreError> {
        let sql = select_page!("changes WHERE seq > $2", "seq");
        self.reader.select(sql!(sql, EVENTS_PAGE_BYTES, after), rows::change).await
    }

    async fn task(&self, id: TaskId) -> Result<Option<Task>, StoreError> {
        task(&self.reader, id).await
    }

    async fn tasks(&self, TasksQuery { all, limit, before }: TasksQuery) -> Result<Vec<Task>, StoreError> {
        let sql = match all {
            true => "SELECT record FROM tasks WHERE id < $1 ORDER BY id DESC LIMIT $2",
            false => {
                "SELECT record FROM tasks WHERE settled_at IS NULL AND id < $1 ORDER BY id DESC LIMIT $2"
            }
        };
        tasks(&self.reader, sql!(sql, before.map_or(i64::MAX, |id| id.0.into()), limit), Task::brief).await
    }

    async fn tasks_of_group(&self, group: &str) -> Result<Vec<Task>, StoreError> {
        let sql =
            sql!("SELECT record FROM tasks WHERE group_name = $1 ORDER BY id LIMIT $2", group, TARGETS_MAX);
        tasks(&self.reader, sql, Task::brief).await
    }

    async fn newest_task_by_repository(&self, limit: usize) -> Result<Vec<Task>, StoreError> {
        let sql = "SELECT record FROM tasks WHERE id IN (SELECT max(id) FROM tasks GROUP BY repository)
                   ORDER BY id DESC LIMIT $1";
        tasks(&self.reader, sql!(sql, limit), Task::brief).await
    }

    async fn latest_packs(&self, repository: RepositoryId) -> Result<Vec<Pack>, StoreError> {
        let sql = sql!(
            "SELECT record FROM tasks WHERE repository = $1 ORDER BY id DESC LIMIT 1",
            repository.as_str()
        );
        Ok(tasks(&self.reader, sql, |task| task).await?.pop().map(|task| task.base.packs).unwrap_or_default())
    }

    async fn is_sealed(&self, artifact: &Artifact) -> Result<bool, StoreError> {
        is_sealed(&self.reader, artifact).await
    }

    async fn piece(&self, digest: &Digest, number: u64) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = sql!("SELECT data FROM pieces WHERE digest = $1 AND number = $2", digest, number);
        self.reader.select_one(sql, |row| Ok(row.try_get("data")?)).await
    }
}
