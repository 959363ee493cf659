//! Reading what the edge starts from.

use rusqlite::{Connection, Row};

use super::rows::{self, readable};
use super::tasks;
use crate::domain::{ErrorKind, Failure, RunId};
use crate::store::edge::{Approval, Attempt, Declined, OpenRun, Progress, Snapshot};
use crate::store::{Time, select, select_one};

pub fn read(connection: &Connection) -> rusqlite::Result<Snapshot> {
    let tokens: Vec<_> =
        select(connection, "SELECT record FROM tokens", (), |row| Ok(readable(row, "record")))?;
    let sql = "SELECT * FROM runs INDEXED BY runs_by_end WHERE ended_at IS NULL ORDER BY number";
    let mut snapshot = Snapshot {
        runs: select(connection, sql, (), |row| open_run(connection, row))?,
        nodes: select(connection, "SELECT * FROM nodes", (), |row| {
            Ok((row.get("alias")?, readable(row, "record").unwrap_or_default()))
        })?,
        accounts: select(connection, "SELECT * FROM accounts", (), |row| {
            Ok((rows::account(row)?, readable(row, "record").unwrap_or_default()))
        })?,
        last_change: connection.query_row("SELECT ifnull(max(seq), 0) FROM changes", (), |row| row.get(0))?,
        conversations: Default::default(),
        tasks: tasks::open(connection)?,
        last_task: tasks::last_id(connection)?,
        tokens: tokens.into_iter().flatten().collect(),
        receivers: select(connection, "SELECT id, cursor FROM receivers", (), |row| row.try_into())?,
    };
    for name in snapshot.runs.iter().filter_map(|run| run.request.as_ref()?.conversation.as_ref()) {
        let sql = "SELECT record FROM conversations WHERE name = ?";
        if let Some(Some(record)) = select_one(connection, sql, [name], |row| Ok(readable(row, "record")))? {
            snapshot.conversations.insert(name.clone(), record);
        }
    }
    Ok(snapshot)
}

fn open_run(connection: &Connection, row: &Row) -> rusqlite::Result<OpenRun> {
    let id: String = row.get("id")?;
    let sql = "SELECT * FROM attempts WHERE run = ? AND NOT refused";
    let attempt = select_one(connection, sql, [&id], |row| {
        Ok(Attempt {
            number: row.get("number")?,
            account: rows::account(row)?,
            node_store: row.get("node_store")?,
            cursor: row.get("cursor")?,
        })
    })?;
    let sql = "SELECT * FROM attempts WHERE run = ? AND refused ORDER BY number";
    let declined = select(connection, sql, [&id], |row| {
        let unknown = || Failure::new(ErrorKind::Unavailable, "the account declined the run");
        Ok(Declined {
            account: rows::account(row)?,
            failure: readable(row, "failure").unwrap_or_else(unknown),
        })
    })?;
    Ok(OpenRun {
        request: readable(row, "request"),
        created_at: row.get::<_, Time>("created_at")?.0,
        cancelled: row.get("cancelled")?,
        waits_long: row.get("waits_long")?,
        attempt,
        declined,
        progress: progress(connection, &id)?,
        id: RunId(id),
    })
}

/// One event is in memory at a time.
fn progress(connection: &Connection, run: &str) -> rusqlite::Result<Progress> {
    let mut progress = Progress::default();
    let damaged = rows::damaged_event();
    select::<_, ()>(connection, "SELECT * FROM events WHERE run = ? ORDER BY seq", [run], |row| {
        let event = rows::event(row)?;
        progress.observe(&event);
        // It may have told of a tool call, after which the run must not move.
        progress.touched |= event.body == damaged;
        Ok(())
    })?;
    let sql = "SELECT approval, allow FROM decisions WHERE run = ?";
    for (id, allow) in select::<(String, bool), Vec<_>>(connection, sql, [run], |row| row.try_into())? {
        if let Some(approval @ Approval::Open { .. }) = progress.approvals.get_mut(&id) {
            *approval = Approval::Answered { allow };
        }
    }
    Ok(progress)
}
