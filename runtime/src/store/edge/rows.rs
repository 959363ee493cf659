//! Rows as records. JSON that cannot be read costs its own record, and not what is read with it.

use rusqlite::{Connection, Row};
use serde::de::DeserializeOwned;
use tracing::warn;

use crate::domain::{Body, ErrorKind, Event, Failure, Request, Run, RunId, State};
use crate::store::edge::{Abridged, AccountId, Conversation, TextSpan};
use crate::store::{Time, json, select_one, time};

/// `None`, with a warning, if the column's JSON is damaged.
pub fn readable<T: DeserializeOwned>(row: &Row, column: &str) -> Option<T> {
    json(row, column).inspect_err(|error| warn!("a `{column}` in the edge's store is damaged: {error}")).ok()
}

pub fn conversation(connection: &Connection, name: &str) -> rusqlite::Result<Option<Conversation>> {
    let sql = "SELECT record FROM conversations WHERE name = ?";
    select_one(connection, sql, [name], |row| json(row, "record"))
}

pub fn account(row: &Row) -> rusqlite::Result<AccountId> {
    Ok(AccountId { node: row.get("node")?, target: row.get("target")? })
}

/// A damaged event keeps its number, as a notice.
pub fn event(row: &Row) -> rusqlite::Result<Event> {
    let body = readable(row, "body").unwrap_or_else(damaged_event);
    Ok(Event { run: RunId(row.get("run")?), seq: row.get("seq")?, at: row.get::<_, Time>("at")?.0, body })
}

pub fn damaged_event() -> Body {
    Body::notice("an event is missing here, since it is damaged in the edge's store")
}

/// From a row that is joined with `long_texts`.
pub fn long_text(row: &Row) -> rusqlite::Result<Option<TextSpan>> {
    let Some(bytes) = row.get("long_bytes")? else { return Ok(None) };
    Ok(Some(TextSpan { first_seq: row.get("first_seq")?, last_seq: row.get("last_seq")?, bytes }))
}

pub fn run(row: &Row) -> rusqlite::Result<Abridged<Run>> {
    let request: Request = readable(row, "request").unwrap_or_default();
    let mut run = Run {
        node: row.get("node")?,
        served_by: row.get("served_by")?,
        text: row.get("text")?,
        denials: row
            .get::<_, Option<String>>("denials")?
            .and_then(|_| readable(row, "denials"))
            .unwrap_or_default(),
        started_at: time(row, "started_at")?,
        ended_at: time(row, "ended_at")?,
        ..Run::queued(RunId(row.get("id")?), &request, row.get::<_, Time>("created_at")?.0)
    };
    if run.node.is_some() {
        run.state = State::Running;
    }
    if run.ended_at.is_some() {
        let damaged = || Failure::new(ErrorKind::Agent, "the run's ending is damaged in the edge's store");
        let ending = readable(row, "ending").unwrap_or_else(|| Body::Error(damaged()));
        run.state = ending.state();
        match ending {
            Body::Complete { finish, usage, .. } => (run.finish, run.usage) = (Some(finish), Some(usage)),
            Body::Error(mut failure) => (run.usage, run.error) = (failure.usage.take(), Some(failure)),
            _ => {}
        }
    }
    Ok(Abridged { value: run, long_text: long_text(row)? })
}
