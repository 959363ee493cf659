//! Finding runs. The index narrows those that have ended, and [`RunFilter::admits`] has the last word.
//!
//! Indexing one run costs nearly as much as indexing many, so small runs wait to be indexed together.
//! Meanwhile each search indexes them for itself, in memory.

use rusqlite::{Connection, Statement};

use super::hourly_use;
use crate::domain::{RunFilter, RunId};
use crate::store::{Time, execute, select, select_one};

const OPEN_RUNS: &str = "runs INDEXED BY runs_by_end WHERE ended_at IS NULL";
const UNINDEXED_RUNS_MAX: usize = 32;
/// A run with a larger request and answer does not wait.
const UNINDEXED_RUN_BYTES_MAX: usize = 4 << 10;

/// For a connection that searches. The table is like `run_index`, and empty outside a search's transaction.
pub fn prepare(connection: &mut Connection) -> rusqlite::Result<()> {
    connection.execute_batch(
        "ATTACH ':memory:' AS memory;
         CREATE VIRTUAL TABLE memory.latest_index USING fts5 (
             short_id, state, node, target, folder, words, content = '', tokenize = 'porter unicode61')",
    )
}

/// For a run that has just ended.
pub fn add(connection: &Connection, run: &RunId, has_long_text: bool) -> rusqlite::Result<()> {
    execute(connection, "INSERT INTO unindexed_runs SELECT number FROM runs WHERE id = ?", [&run.0])?;
    let sql =
        "SELECT octet_length(request) + octet_length(text) > ? OR (SELECT count(*) FROM unindexed_runs) > ?
               FROM runs WHERE id = ?";
    let params = (UNINDEXED_RUN_BYTES_MAX, UNINDEXED_RUNS_MAX, &run.0);
    if has_long_text || select_one(connection, sql, params, |row| row.get(0))? == Some(true) {
        flush(connection)?;
    }
    Ok(())
}

/// Indexes the runs that wait, and adds up their use.
pub fn flush(connection: &Connection) -> rusqlite::Result<()> {
    index_waiting_runs(connection, "run_index")?;
    hourly_use::add_unindexed_runs(connection)?;
    execute(connection, "DELETE FROM unindexed_runs", ()).map(drop)
}

/// For a store whose runs were copied in, and whose index is still empty.
pub fn index_all_runs(connection: &Connection) -> rusqlite::Result<()> {
    index_runs(connection, "run_index", "true")
}

fn index_waiting_runs(connection: &Connection, index: &str) -> rusqlite::Result<()> {
    index_runs(connection, index, "number IN unindexed_runs")
}

fn index_runs(connection: &Connection, index: &str, condition: &str) -> rusqlite::Result<()> {
    let sql = format!(
        "INSERT INTO {index} (rowid, short_id, state, node, target, folder, words)
         SELECT number, short_id, state, node, target, folder, words FROM run_terms WHERE {condition}"
    );
    execute(connection, &sql, ()).map(drop)
}

pub fn by_short_id(connection: &Connection, digits: &str) -> rusqlite::Result<Vec<RunId>> {
    let sql = format!(
        "SELECT id FROM runs WHERE substr(id, -8) = ?1 AND number IN (
             SELECT rowid FROM run_index(?2) UNION ALL SELECT number FROM unindexed_runs
             UNION ALL SELECT number FROM {OPEN_RUNS})"
    );
    select(connection, &sql, (digits, term("short_id", digits)), |row| row.get(0).map(RunId))
}

/// A statement, with its parameters bound, for the numbers of the runs below `below` that may pass,
/// from the newest. It needs a transaction, which is then rolled back.
pub fn candidates<'a>(
    connection: &'a Connection,
    filter: &RunFilter,
    below: i64,
) -> rusqlite::Result<Statement<'a>> {
    let terms = terms(filter);
    let open = format!("SELECT number FROM {OPEN_RUNS} AND number BETWEEN ?1 AND ?2");
    let ended = "SELECT rowid AS number FROM run_index(?3) WHERE rowid BETWEEN ?1 AND ?2
                 UNION ALL SELECT rowid FROM latest_index(?3) WHERE rowid BETWEEN ?1 AND ?2";
    let sql = match filter.state {
        _ if terms.is_empty() => "SELECT number FROM runs WHERE number BETWEEN ?1 AND ?2".to_owned(),
        Some(state) if state.has_ended() => ended.to_owned(),
        Some(_) => open,
        None => format!("{open} UNION ALL {ended}"),
    };
    let mut statement = connection.prepare(&format!("{sql} ORDER BY number DESC"))?;

    // Runs are numbered in the order of their times, unless the clock was set back between them.
    let bound = |sql, at| select_one(connection, sql, [Time(at)], |row| row.get::<_, i64>(0));
    let from = "SELECT number FROM runs WHERE created_at >= ? ORDER BY created_at, number LIMIT 1";
    let to = "SELECT number FROM runs WHERE created_at < ? ORDER BY created_at DESC, number DESC LIMIT 1";
    let first = filter.since.map_or(Ok(Some(0)), |at| bound(from, at))?.unwrap_or(i64::MAX);
    let last = filter.until.map_or(Ok(Some(i64::MAX)), |at| bound(to, at))?.unwrap_or(0);
    statement.raw_bind_parameter(1, first)?;
    statement.raw_bind_parameter(2, last.min(below - 1))?;
    if statement.parameter_count() == 3 {
        index_waiting_runs(connection, "latest_index")?;
        statement.raw_bind_parameter(3, terms.join(" AND "))?;
    }
    Ok(statement)
}

fn terms(filter: &RunFilter) -> Vec<String> {
    let state = filter.state.map(|state| state.to_string());
    let names =
        [("state", &state), ("node", &filter.node), ("target", &filter.target), ("folder", &filter.folder)];
    // A name such as `/` has nothing that the index keeps.
    let names = names.into_iter().filter_map(|(column, name)| {
        name.as_deref().filter(|name| name.contains(char::is_alphanumeric)).map(|name| term(column, name))
    });
    let words = filter.words().map(|word| term("words", word) + if word.ends_with('*') { " *" } else { "" });
    names.chain(words).collect()
}

/// In quotes, no text is taken for the index's own syntax.
fn term(column: &str, text: &str) -> String {
    format!("{column} : \"{}\"", text.replace(['"', '\0'], " "))
}
