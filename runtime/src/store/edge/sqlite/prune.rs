//! Deleting what is older than `keep_runs_days`.

use jiff::Timestamp;
use rusqlite::Connection;

use super::{search, tasks};
use crate::store::{Time, execute, select};

/// Few enough that runs in progress do not notice.
const RUNS_AT_ONCE: usize = 100;
const CHANGES_AT_ONCE: usize = 1000;

/// Returns whether there may be more to delete.
pub fn some(connection: &Connection, cutoff: Timestamp) -> rusqlite::Result<bool> {
    if tasks::prune(connection, cutoff)? + runs(connection, cutoff)? + changes(connection, cutoff)? > 0 {
        return Ok(true);
    }
    let sql = "DELETE FROM conversations WHERE name NOT IN (SELECT conversation FROM conversation_runs)";
    execute(connection, sql, ()).map(|_| false)
}

fn runs(connection: &Connection, cutoff: Timestamp) -> rusqlite::Result<usize> {
    let sql = "SELECT id FROM runs WHERE ended_at < ? AND id NOT IN (SELECT run FROM task_runs) LIMIT ?";
    let old: Vec<String> = select(connection, sql, (Time(cutoff), RUNS_AT_ONCE), |row| row.get(0))?;
    if !old.is_empty() {
        search::flush(connection)?;
    }
    for id in &old {
        for sql in [
            "DELETE FROM events WHERE run = ?",
            "DELETE FROM attempts WHERE run = ?",
            "DELETE FROM decisions WHERE run = ?",
            "DELETE FROM long_texts WHERE run = ?",
            "DELETE FROM conversation_runs WHERE run = ?",
            "DELETE FROM run_denials WHERE run = ?",
            "DELETE FROM run_index WHERE rowid = (SELECT number FROM runs WHERE id = ?)",
            "DELETE FROM runs WHERE id = ?",
        ] {
            execute(connection, sql, [id])?;
        }
    }
    Ok(old.len())
}

/// Only from the feed's start, so that a clock that was set back leaves no hole in it. The newest
/// change stays, since the next one is numbered from it, and so does what a receiver has yet to be told.
fn changes(connection: &Connection, cutoff: Timestamp) -> rusqlite::Result<usize> {
    let sql = "SELECT seq, at < ? AND seq <= ifnull((SELECT min(cursor) FROM receivers), seq)
               FROM changes WHERE seq < (SELECT max(seq) FROM changes) ORDER BY seq LIMIT ?";
    let oldest: Vec<(u64, bool)> =
        select(connection, sql, (Time(cutoff), CHANGES_AT_ONCE), |row| row.try_into())?;
    match oldest.into_iter().take_while(|(_, is_old)| *is_old).last() {
        Some((last, _)) => execute(connection, "DELETE FROM changes WHERE seq <= ?", [last]),
        None => Ok(0),
    }
}
