//! Reading what the edge starts from.

use rusqlite::{Connection, Row};

use super::tasks;
use crate::store::edge::rows::{self, Columns};
use crate::store::edge::{OpenRun, Snapshot};
use crate::store::{select, select_one};

pub fn read(connection: &Connection) -> rusqlite::Result<Snapshot> {
    let tokens: Vec<_> =
        select(connection, "SELECT record FROM tokens", (), |row| Ok(row.readable("record")))?;
    let sql = "SELECT * FROM runs INDEXED BY runs_by_end WHERE ended_at IS NULL ORDER BY number";
    let mut snapshot = Snapshot {
        runs: select(connection, sql, (), |row| open_run(connection, row))?,
        nodes: select(connection, "SELECT * FROM nodes", (), |row| {
            Ok((row.get("alias")?, row.readable("record").unwrap_or_default()))
        })?,
        accounts: select(connection, "SELECT * FROM accounts", (), |row| {
            Ok((rows::account(row)?, row.readable("record").unwrap_or_default()))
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
        if let Some(Some(record)) = select_one(connection, sql, [name], |row| Ok(row.readable("record")))? {
            snapshot.conversations.insert(name.clone(), record);
        }
    }
    Ok(snapshot)
}

/// One event is in memory at a time.
fn open_run(connection: &Connection, row: &Row) -> rusqlite::Result<OpenRun> {
    let mut run = OpenRun::from_row(row)?;
    let id = run.id.0.clone();
    let each = |sql, add: &mut dyn FnMut(&Row) -> rusqlite::Result<()>| {
        select::<(), ()>(connection, sql, [&id], add)
    };
    each("SELECT * FROM attempts WHERE run = ? ORDER BY number", &mut |row| run.add_attempt(row))?;
    each("SELECT * FROM events WHERE run = ? ORDER BY seq", &mut |row| {
        rows::event(row).map(|it| run.add_event(&it))
    })?;
    each("SELECT * FROM decisions WHERE run = ?", &mut |row| run.add_decision(row))?;
    Ok(run)
}
