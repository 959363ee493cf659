//! A node's store: the attempts that it has taken, and events that the edge may not have yet.
//!
//! An attempt's row is what keeps it from being started twice. Pruning deletes old rows but the newest,
//! whose `state` becomes `pruned`. Run ids begin with their time, so that one row stands for all
//! before it: a run whose id is not later is refused.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::{Connection, params};
use rusqlite_migration::M;
use serde_json::value::RawValue;
use tracing::warn;

use super::{Database, Json, Lock, OpenError, Schema, StoreError, execute, select, select_one};
use crate::domain::{AttemptId, Body, ErrorKind, Failure, RunId, State};
use crate::host::Host;

const SCHEMA: Schema =
    Schema { name: "node", migrations: &[M::up(include_str!("migrations/node-1.sql"))], log_pages: 100 };
const PRUNE_ROWS_MAX: u32 = 10_000;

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
    Save(Save),
    Release { attempt: AttemptId, state: State },
}

/// Adds an attempt's events, and drops those up to `acknowledged`.
#[derive(Clone, Debug, PartialEq)]
pub struct Save {
    pub held: Held,
    pub state: State,
    pub acknowledged: u64,
}

impl Save {
    /// One save that does what both would.
    pub fn followed_by(self, mut later: Self) -> Self {
        let mut events = self.held.events;
        events.retain(|(seq, _)| *seq > later.acknowledged);
        events.append(&mut later.held.events);
        later.held.events = events;
        later
    }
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

    /// One commit. Says of each claim whether it is the first, so that its attempt may start.
    pub async fn release_and_claim(
        &self,
        releases: BTreeMap<AttemptId, State>,
        claims: Vec<AttemptId>,
    ) -> Result<Vec<bool>, StoreError> {
        let work = move |connection: &Connection| {
            releases.iter().try_for_each(|(attempt, state)| release(connection, attempt, *state))?;
            claims.iter().map(|attempt| claim(connection, attempt)).collect()
        };
        Ok(self.database.commit(work).await?)
    }

    /// For a claim that could not be committed. Its own row does not count, since a commit that is
    /// reported as failed may have landed.
    pub async fn has_run_before(&self, attempt: AttemptId) -> Result<bool, StoreError> {
        self.database.blocking(move |connection| has_run_before(connection, &attempt)).await
    }

    pub async fn save(&self, saves: Arc<BTreeMap<AttemptId, Save>>) -> Result<(), StoreError> {
        let work = move |connection: &Connection| saves.values().try_for_each(|one| save(connection, one));
        Ok(self.database.commit(work).await?)
    }

    /// Deletes released attempts of runs that were made before `cutoff`, and says how many. There may
    /// be more, until it says 0.
    pub async fn prune(&self, cutoff: Timestamp) -> Result<usize, StoreError> {
        let work = move |connection: &Connection| {
            let sql = "SELECT run, number FROM ( \
                           SELECT run, number FROM attempts WHERE released AND run < ? ORDER BY run, number LIMIT ? \
                       ) ORDER BY run DESC, number DESC LIMIT 1";
            let bounds = (first_run_id_at(cutoff), PRUNE_ROWS_MAX);
            let newest = select_one(connection, sql, bounds, |row| <(String, i64)>::try_from(row))?;
            let Some(newest) = newest else { return Ok(0) };
            let sql = "UPDATE attempts SET state = 'pruned', session = NULL WHERE run = ? AND number = ?";
            execute(connection, sql, newest.clone())?;
            execute(connection, "DELETE FROM attempts WHERE released AND (run, number) < (?, ?)", newest)
        };
        Ok(self.database.commit(work).await?)
    }
}

fn first_run_id_at(time: Timestamp) -> String {
    RunId::new(time, &[0; 10]).0
}

fn identify(connection: &Connection, host: &Host) -> rusqlite::Result<String> {
    if let Some(id) = select_one(connection, "SELECT id FROM identity", (), |row| row.get(0))? {
        return Ok(id);
    }
    let id = host.random.token();
    execute(connection, "INSERT INTO identity VALUES (?)", [&id])?;
    Ok(id)
}

fn claim(connection: &Connection, attempt: &AttemptId) -> rusqlite::Result<bool> {
    let sql = "INSERT OR IGNORE INTO attempts (run, number) VALUES (?, ?)";
    Ok(!has_run_before(connection, attempt)?
        && execute(connection, sql, (&attempt.run.0, attempt.number))? == 1)
}

/// An edge that was restored from a backup numbers a run's attempts anew, so the run's other attempts
/// count too: a later one, or one that completed.
fn has_run_before(connection: &Connection, attempt: &AttemptId) -> rusqlite::Result<bool> {
    let sql = "SELECT 1 FROM attempts WHERE run >= ?1 AND (state = 'pruned' OR \
               run = ?1 AND (number > ?2 OR number = ?2 AND released OR state = 'complete')) LIMIT 1";
    Ok(select_one(connection, sql, (&attempt.run.0, attempt.number), |_| Ok(()))?.is_some())
}

fn save(connection: &Connection, save: &Save) -> rusqlite::Result<()> {
    let Save { held: Held { attempt: AttemptId { run, number }, session, events }, state, acknowledged } =
        save;
    let sql = "UPDATE attempts SET state = ?3, session = ?4 WHERE run = ?1 AND number = ?2 AND NOT released";
    if execute(connection, sql, params![run.0, number, state.to_string(), session])? == 0 {
        // Its claim failed or was refused. A later claim would take these events for its own.
        return Ok(());
    }
    let sql = "DELETE FROM events WHERE run = ? AND number = ? AND seq <= ?";
    execute(connection, sql, params![run.0, number, acknowledged])?;
    for (seq, body) in events {
        let sql = "INSERT OR REPLACE INTO events VALUES (?, ?, ?, ?)";
        execute(connection, sql, params![run.0, number, seq, Json(body)])?;
    }
    Ok(())
}

fn release(
    connection: &Connection,
    AttemptId { run, number }: &AttemptId,
    state: State,
) -> rusqlite::Result<()> {
    let sql = "UPDATE attempts SET state = ?3, released = 1 WHERE run = ?1 AND number = ?2 AND NOT released";
    execute(connection, sql, params![run.0, number, state.to_string()])?;
    execute(connection, "DELETE FROM events WHERE run = ? AND number = ?", params![run.0, number])?;
    Ok(())
}

/// A damaged row costs its own attempt, and never the node's start.
fn held(connection: &Connection) -> rusqlite::Result<Vec<Held>> {
    let sql = "SELECT run, number, session FROM attempts WHERE NOT released";
    let rows: Vec<_> = select(connection, sql, (), |row| {
        let (Ok(run), Ok(number)) = (row.get("run"), row.get("number")) else {
            warn!("the node's store has an attempt that cannot be read; it is skipped");
            return Ok(None);
        };
        let attempt = AttemptId { run: RunId(run), number };
        let events = events(connection, &attempt)?;
        Ok(Some(Held { attempt, session: row.get("session").unwrap_or(None), events }))
    })?;
    Ok(rows.into_iter().flatten().collect())
}

/// An event that is damaged or missing becomes an error, since what follows it would pass for a
/// whole answer.
fn events(connection: &Connection, attempt: &AttemptId) -> rusqlite::Result<Vec<(u64, Body)>> {
    let sql = "SELECT seq, body FROM events WHERE run = ? AND number = ? ORDER BY seq";
    let rows: Vec<_> = select(connection, sql, (&attempt.run.0, attempt.number), |row| {
        Ok((row.get::<_, u64>("seq").unwrap_or(0), row.get_ref("body")?.as_str().ok().and_then(parse_event)))
    })?;
    let first_seq = rows.first().map_or(1, |(seq, _)| *seq).max(1);
    let mut events = Vec::new();
    for (seq, (stored_seq, body)) in (first_seq..).zip(rows) {
        let body = match body {
            Some(body) if stored_seq == seq => body,
            _ => {
                warn!("event {seq} of run {} is damaged in the node's store", attempt.run);
                let message =
                    "part of the run's output is damaged in the node's store; check the node's disk";
                Body::Error(Failure::new(ErrorKind::Interrupted, message))
            }
        };
        let is_last = body.is_ending();
        events.push((seq, body));
        if is_last {
            break;
        }
    }
    Ok(events)
}

/// An earlier build stored a tool's input however deep it was. One that is too deep to parse is
/// given as text.
fn parse_event(json: &str) -> Option<Body> {
    serde_json::from_str(json).ok().or_else(|| {
        let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_str(json).ok()?;
        let input = fields.get_mut("input")?;
        *input = serde_json::value::to_raw_value(input.get()).ok()?;
        serde_json::from_str(&serde_json::to_string(&fields).ok()?).ok()
    })
}

#[cfg(test)]
mod tests;
