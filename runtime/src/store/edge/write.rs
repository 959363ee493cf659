//! The statements behind each [`Write`].

use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::Write;
use crate::domain::{Body, Event};
use crate::store::{Json, Time, execute, select};

/// Few enough that runs in progress do not notice.
const PRUNED_AT_ONCE: usize = 100;

pub fn apply(connection: &Connection, write: &Write) -> rusqlite::Result<()> {
    let run = |sql, params: &[&dyn rusqlite::ToSql]| execute(connection, sql, params).map(drop);
    match write {
        Write::Accept { run: id, key, request, at } => run(
            "INSERT INTO runs (id, idempotency_key, state, created_at, request) VALUES (?, ?, 'queued', ?, ?)",
            params![id.0, key, Time(*at), Json(request)],
        ),
        Write::Attempt { run: id, attempt } => {
            let account = &attempt.account;
            run("UPDATE runs SET state = 'running', node = ?2 WHERE id = ?1", params![id.0, account.node])?;
            run(
                "INSERT INTO attempts (run, number, node, target, node_store) VALUES (?, ?, ?, ?, ?)",
                params![id.0, attempt.number, account.node, account.target, attempt.node_store],
            )
        }
        Write::Advance { attempt, cursor } => run(
            "UPDATE attempts SET cursor = ?3 WHERE run = ?1 AND number = ?2",
            params![attempt.run.0, attempt.number, cursor],
        ),
        Write::Refuse(attempt) => run(
            "UPDATE attempts SET refused = 1 WHERE run = ? AND number = ?",
            params![attempt.run.0, attempt.number],
        ),
        Write::Event(event) => {
            if event.body == Body::Start {
                run("UPDATE runs SET started_at = ?2 WHERE id = ?1", params![event.run.0, Time(event.at)])?;
            }
            insert(connection, event)
        }
        Write::End { event, text } => {
            run(
                "UPDATE runs SET state = ?2, ended_at = ?3, ending = ?4, text = ?5 WHERE id = ?1",
                params![event.run.0, event.body.state().to_string(), Time(event.at), Json(&event.body), text],
            )?;
            insert(connection, event)
        }
        Write::Cancel(id) => run("UPDATE runs SET cancelled = 1 WHERE id = ?", params![id.0]),
        Write::Decide { run: id, approval, allow } => {
            run("INSERT OR REPLACE INTO decisions VALUES (?, ?, ?)", params![id.0, approval, allow])
        }
        Write::Conversation { name, record } => {
            run("INSERT OR REPLACE INTO conversations VALUES (?, ?)", params![name, Json(record)])
        }
        Write::Account { id, record } => {
            run("INSERT OR REPLACE INTO accounts VALUES (?, ?, ?)", params![id.node, id.target, Json(record)])
        }
        Write::Node { alias, record } => {
            run("INSERT OR REPLACE INTO nodes VALUES (?, ?)", params![alias, Json(record)])
        }
        Write::RemoveNode(alias) => {
            run("DELETE FROM accounts WHERE node = ?", params![alias])?;
            run("DELETE FROM nodes WHERE alias = ?", params![alias])
        }
    }
}

fn insert(connection: &Connection, event: &Event) -> rusqlite::Result<()> {
    let values = params![event.run.0, event.seq, Time(event.at), Json(&event.body)];
    execute(connection, "INSERT INTO events VALUES (?, ?, ?, ?)", values).map(drop)
}

pub fn prune(connection: &Connection, cutoff: Timestamp) -> rusqlite::Result<usize> {
    let sql = "SELECT id FROM runs WHERE ended_at < ? LIMIT ?";
    let old: Vec<String> = select(connection, sql, (Time(cutoff), PRUNED_AT_ONCE), |row| row.get(0))?;
    for id in &old {
        for sql in [
            "DELETE FROM events WHERE run = ?",
            "DELETE FROM attempts WHERE run = ?",
            "DELETE FROM decisions WHERE run = ?",
            "DELETE FROM runs WHERE id = ?",
        ] {
            execute(connection, sql, [id])?;
        }
    }
    Ok(old.len())
}
