//! A node's store: the attempts that it has taken, and events that the edge may not have yet.

use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, params};
use rusqlite_migration::M;

use super::{Database, Json, Lock, OpenError, Schema, StoreError, execute, json, select, select_one};
use crate::domain::{AttemptId, Body, RunId, State};
use crate::host::Host;

const SCHEMA: Schema =
    Schema { name: "node", migrations: &[M::up(include_str!("migrations/node-1.sql"))], log_pages: 100 };

/// An attempt that the edge has not released.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub attempt: AttemptId,
    pub session: Option<String>,
    /// With their numbers, which have no gap.
    pub events: Vec<(u64, Body)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Adds events, and drops those up to `acknowledged`.
    Save {
        held: Held,
        state: State,
        acknowledged: u64,
    },
    Release {
        attempt: AttemptId,
        state: State,
    },
}

pub struct NodeStore {
    database: Database,
    pub id: String,
    _lock: Lock,
}

impl NodeStore {
    pub fn open(host: &Host, folder: &Path) -> Result<(Self, Vec<Held>), OpenError> {
        let (database, lock) = SCHEMA.open(host, folder)?;
        let loaded = database.now(|connection| Ok((identify(connection, host)?, held(connection)?)));
        let (id, held) = loaded.map_err(|cause| OpenError::Unusable { file: SCHEMA.file(folder), cause })?;
        Ok((Self { database, id, _lock: lock }, held))
    }

    /// Commits the writes, and claims the attempts. Says of each claim whether it was the first.
    pub async fn commit(
        &self,
        writes: Arc<Vec<Write>>,
        claims: Vec<AttemptId>,
    ) -> Result<Vec<bool>, StoreError> {
        let work = move |connection: &Connection| {
            writes.iter().try_for_each(|write| apply(connection, write))?;
            let sql = "INSERT OR IGNORE INTO attempts (run, number) VALUES (?, ?)";
            claims
                .iter()
                .map(|claim| Ok(execute(connection, sql, (&claim.run.0, claim.number))? == 1))
                .collect()
        };
        self.database.commit(work).await
    }
}

fn identify(connection: &Connection, host: &Host) -> rusqlite::Result<String> {
    if let Some(id) = select_one(connection, "SELECT id FROM identity", (), |row| row.get(0))? {
        return Ok(id);
    }
    let id = host.random.token();
    execute(connection, "INSERT INTO identity VALUES (?)", [&id])?;
    Ok(id)
}

fn held(connection: &Connection) -> rusqlite::Result<Vec<Held>> {
    select(connection, "SELECT run, number, session FROM attempts WHERE NOT released", (), |row| {
        let attempt = AttemptId { run: RunId(row.get("run")?), number: row.get("number")? };
        let sql = "SELECT seq, body FROM events WHERE run = ? AND number = ? ORDER BY seq";
        let key = (&attempt.run.0, attempt.number);
        let events = select(connection, sql, key, |row| Ok((row.get("seq")?, json(row, "body")?)))?;
        Ok(Held { attempt, session: row.get("session")?, events })
    })
}

fn apply(connection: &Connection, write: &Write) -> rusqlite::Result<()> {
    match write {
        Write::Save {
            held: Held { attempt: AttemptId { run, number }, session, events },
            state,
            acknowledged,
        } => {
            let sql = "UPDATE attempts SET state = ?3, session = ?4 WHERE run = ?1 AND number = ?2";
            execute(connection, sql, params![run.0, number, state.to_string(), session])?;
            let sql = "DELETE FROM events WHERE run = ? AND number = ? AND seq <= ?";
            execute(connection, sql, params![run.0, number, acknowledged])?;
            for (seq, body) in events {
                let sql = "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?)";
                execute(connection, sql, params![run.0, number, seq, Json(body)])?;
            }
        }
        Write::Release { attempt: AttemptId { run, number }, state } => {
            let sql = "UPDATE attempts SET state = ?3, released = 1 WHERE run = ?1 AND number = ?2 AND NOT released";
            execute(connection, sql, params![run.0, number, state.to_string()])?;
            execute(connection, "DELETE FROM events WHERE run = ? AND number = ?", params![run.0, number])?;
        }
    }
    Ok(())
}
