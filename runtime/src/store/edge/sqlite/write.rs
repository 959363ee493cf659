//! The statements behind each [`Write`].

use rusqlite::{Connection, params};

use super::{artifacts, search, tasks};
use crate::domain::{Body, Change, Event};
use crate::store::edge::{Abridged, TextSpan, Write};
use crate::store::{Json, Time, execute};

pub fn apply(connection: &Connection, write: &Write) -> rusqlite::Result<()> {
    let run = |sql, params: &[&dyn rusqlite::ToSql]| execute(connection, sql, params).map(drop);
    match write {
        Write::Accept { run: id, key, request, at } => {
            if let Some(conversation) = &request.conversation {
                run("INSERT INTO conversation_runs VALUES (?, ?)", params![id.0, conversation])?;
            }
            if let Some(work) = &request.work {
                run("INSERT INTO task_runs VALUES (?, ?)", params![id.0, work.task.0])?;
            }
            run(
                "INSERT INTO runs (id, idempotency_key, state, created_at, request) VALUES (?, ?, 'queued', ?, ?)",
                params![id.0, key, Time(*at), Json(request)],
            )
        }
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
        Write::Decline { attempt, failure } => run(
            "UPDATE attempts SET refused = 1, failure = ?3 WHERE run = ?1 AND number = ?2",
            params![attempt.run.0, attempt.number, Json(failure)],
        ),
        Write::Event(event) => {
            if event.body == Body::Start {
                run("UPDATE runs SET started_at = ?2 WHERE id = ?1", params![event.run.0, Time(event.at)])?;
            }
            insert(connection, event)
        }
        Write::End { event, text: Abridged { value: text, long_text }, denials } => {
            if !denials.is_empty() {
                run("INSERT INTO run_denials VALUES (?, ?)", params![event.run.0, Json(denials)])?;
            }
            if let Some(TextSpan { first_seq, last_seq, bytes }) = long_text {
                let sql = "INSERT INTO long_texts VALUES (?, ?, ?, ?)";
                run(sql, params![event.run.0, first_seq, last_seq, bytes])?;
            }
            run(
                "UPDATE runs SET state = ?2, ended_at = ?3, ending = ?4, text = ?5 WHERE id = ?1",
                params![event.run.0, event.body.state().to_string(), Time(event.at), Json(&event.body), text],
            )?;
            search::add(connection, &event.run, long_text.is_some())?;
            insert(connection, event)
        }
        Write::Cancel(id) => run("UPDATE runs SET cancelled = 1 WHERE id = ?", params![id.0]),
        Write::WaitsLong(id) => run("UPDATE runs SET waits_long = 1 WHERE id = ?", params![id.0]),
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
        Write::Token(token) => {
            run("INSERT OR REPLACE INTO tokens VALUES (?, ?)", params![token.name, Json(token)])
        }
        Write::RemoveToken(name) => run("DELETE FROM tokens WHERE name = ?", params![name]),
        Write::Receiver { id, cursor } => {
            run("INSERT OR REPLACE INTO receivers VALUES (?, ?)", params![id, cursor])
        }
        Write::RemoveReceiver(id) => run("DELETE FROM receivers WHERE id = ?", params![id]),
        Write::Change(Change { seq, at, news }) => {
            run("INSERT INTO changes VALUES (?, ?, ?)", params![seq, Time(*at), Json(news)])
        }
        Write::Task { task, key } => tasks::put(connection, task, key.as_deref()),
        Write::Upload { upload, at } => artifacts::upload(connection, upload, *at),
    }
}

fn insert(connection: &Connection, event: &Event) -> rusqlite::Result<()> {
    let values = params![event.run.0, event.seq, Time(event.at), Json(&event.body)];
    execute(connection, "INSERT INTO events VALUES (?, ?, ?, ?)", values).map(drop)
}
