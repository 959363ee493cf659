//! Reading the edge's store.

use jiff::Timestamp;
use rusqlite::{Connection, Row};

use super::{AccountId, Attempt, Conversation, OpenRun, Snapshot};
use crate::domain::{Body, Event, Request, Run, RunId, State};
use crate::limits::MIB;
use crate::store::{Database, Json, StoreError, Time, json, select, select_one, time};

/// A page ends with the row that passes its limit.
const EVENTS_PAGE_BYTES: usize = MIB;
const RUNS_PAGE_BYTES: usize = 16 * MIB;
const SERVED_BY: &str =
    "(SELECT target FROM attempts WHERE run = runs.id ORDER BY number DESC LIMIT 1) AS served_by";

/// A connection for clients, who then never wait for a commit. An open run comes without its text.
#[derive(Clone)]
pub struct Reader(pub(super) Database);

impl Reader {
    pub async fn run(&self, id: RunId) -> Result<Option<Run>, StoreError> {
        self.0
            .read(move |connection| {
                select_one(connection, &format!("SELECT *, {SERVED_BY} FROM runs WHERE id = ?"), [id.0], run)
            })
            .await
    }

    pub async fn has_run(&self, id: RunId) -> Result<bool, StoreError> {
        self.0.read(move |connection| Ok(number(connection, &id)?.is_some())).await
    }

    /// Newest first. `None` if `before` is unknown.
    pub async fn runs(&self, limit: usize, before: Option<RunId>) -> Result<Option<Vec<Run>>, StoreError> {
        let work = move |connection: &mut Connection| {
            let Some(below) = before.map_or(Ok(Some(i64::MAX)), |id| number(connection, &id))? else {
                return Ok(None);
            };
            let sql = &format!(
                "SELECT *, {SERVED_BY}, octet_length(request) + octet_length(text) AS bytes
                       FROM runs WHERE number < ? ORDER BY number DESC LIMIT ?"
            );
            page(connection, sql, (below, limit), RUNS_PAGE_BYTES, run).map(Some)
        };
        self.0.read(work).await
    }

    /// Among the runs that are open or have ended `since`.
    pub async fn latest_run_of(&self, request: Request, since: Timestamp) -> Result<Option<Run>, StoreError> {
        let sql = format!(
            "SELECT *, {SERVED_BY} FROM runs WHERE number = (SELECT max(number) FROM (
                       SELECT number FROM runs WHERE ended_at IS NULL AND request = ?1 UNION ALL
                       SELECT number FROM runs WHERE ended_at >= ?2 AND request = ?1))"
        );
        self.0.read(move |connection| select_one(connection, &sql, (Json(request), Time(since)), run)).await
    }

    /// A page of the events after the one numbered `after`.
    pub async fn events(&self, id: RunId, after: u64) -> Result<Vec<Event>, StoreError> {
        let work = move |connection: &mut Connection| {
            let sql = "SELECT *, octet_length(body) + 100 AS bytes FROM events WHERE run = ? AND seq > ? ORDER BY seq";
            let after = i64::try_from(after).unwrap_or(i64::MAX);
            // One view of both tables, in case the run is pruned meanwhile.
            let connection = connection.transaction()?;
            let mut events = page(&connection, sql, (&id.0, after), EVENTS_PAGE_BYTES, event)?;
            if let Some(Event { body: Body::Complete { text, .. }, .. }) = events.last_mut() {
                *text =
                    connection.query_row("SELECT text FROM runs WHERE id = ?", [&id.0], |row| row.get(0))?;
            }
            Ok(events)
        };
        self.0.read(work).await
    }
}

pub fn snapshot(connection: &Connection) -> rusqlite::Result<Snapshot> {
    let sql = "SELECT * FROM runs INDEXED BY runs_by_end WHERE ended_at IS NULL ORDER BY number";
    let mut snapshot = Snapshot {
        runs: select(connection, sql, (), |row| open_run(connection, row))?,
        nodes: select(connection, "SELECT * FROM nodes", (), |row| {
            Ok((row.get("alias")?, json(row, "record")?))
        })?,
        accounts: select(connection, "SELECT * FROM accounts", (), |row| {
            Ok((account(row)?, json(row, "record")?))
        })?,
        ..Snapshot::default()
    };
    for name in snapshot.runs.iter().filter_map(|run| run.request.conversation.as_ref()) {
        snapshot.conversations.extend(conversation(connection, name)?.map(|record| (name.clone(), record)));
    }
    Ok(snapshot)
}

pub fn conversation(connection: &Connection, name: &str) -> rusqlite::Result<Option<Conversation>> {
    select_one(connection, "SELECT record FROM conversations WHERE name = ?", [name], |row| {
        json(row, "record")
    })
}

fn number(connection: &Connection, id: &RunId) -> rusqlite::Result<Option<i64>> {
    select_one(connection, "SELECT number FROM runs WHERE id = ?", [&id.0], |row| row.get(0))
}

/// `sql` gives each row's size as `bytes`.
fn page<T>(
    connection: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
    bytes_max: usize,
    read: fn(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    let mut statement = connection.prepare_cached(sql)?;
    let mut rows = statement.query(params)?;
    let (mut page, mut bytes) = (Vec::new(), 0);
    while bytes < bytes_max
        && let Some(row) = rows.next()?
    {
        bytes += row.get::<_, usize>("bytes")?;
        page.push(read(row)?);
    }
    Ok(page)
}

fn open_run(connection: &Connection, row: &Row) -> rusqlite::Result<OpenRun> {
    let id: String = row.get("id")?;
    let sql = "SELECT * FROM attempts WHERE run = ? ORDER BY number DESC LIMIT 1";
    let attempt = select_one(connection, sql, [&id], |row| {
        Ok(Attempt {
            number: row.get("number")?,
            account: account(row)?,
            node_store: row.get("node_store")?,
            cursor: row.get("cursor")?,
            refused: row.get("refused")?,
        })
    })?;
    let sql = "SELECT approval, allow FROM decisions WHERE run = ?";
    Ok(OpenRun {
        request: json(row, "request")?,
        created_at: row.get::<_, Time>("created_at")?.0,
        cancelled: row.get("cancelled")?,
        attempt,
        events: select(connection, "SELECT * FROM events WHERE run = ? ORDER BY seq", [&id], event)?,
        decisions: select(connection, sql, [&id], |row| row.try_into())?,
        id: RunId(id),
    })
}

fn account(row: &Row) -> rusqlite::Result<AccountId> {
    Ok(AccountId { node: row.get("node")?, target: row.get("target")? })
}

fn event(row: &Row) -> rusqlite::Result<Event> {
    let at = row.get::<_, Time>("at")?.0;
    Ok(Event { run: RunId(row.get("run")?), seq: row.get("seq")?, at, body: json(row, "body")? })
}

fn run(row: &Row) -> rusqlite::Result<Run> {
    let request: Request = json(row, "request")?;
    let mut run = Run {
        node: row.get("node")?,
        served_by: row.get("served_by")?,
        text: row.get("text")?,
        started_at: time(row, "started_at")?,
        ended_at: time(row, "ended_at")?,
        ..Run::queued(RunId(row.get("id")?), &request, row.get::<_, Time>("created_at")?.0)
    };
    if run.node.is_some() {
        run.state = State::Running;
    }
    if let Some(Json(ending)) = row.get::<_, Option<Json<Body>>>("ending")? {
        run.state = ending.state();
        match ending {
            Body::Complete { finish, usage, .. } => (run.finish, run.usage) = (Some(finish), Some(usage)),
            Body::Error(failure) => run.error = Some(failure),
            _ => {}
        }
    }
    Ok(run)
}
