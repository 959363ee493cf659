//! The statements for tasks.

use jiff::Timestamp;
use rusqlite::{Connection, Params, params};

use crate::domain::{Pack, RepositoryId, Task, TaskId};
use crate::limits::TARGETS_MAX;
use crate::store::edge::TasksQuery;
use crate::store::edge::rows::Columns;
use crate::store::{Json, Time, execute, select, select_one};

const TASKS_PRUNED_AT_ONCE: usize = 100;

/// A task keeps the key with which it was first put.
pub fn put(connection: &Connection, task: &Task, key: Option<&str>) -> rusqlite::Result<()> {
    let id = task.id.0;
    let settled_at = task.ended_at.filter(|_| task.state.is_settled()).map(Time);
    let sql = "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
               ON CONFLICT (id) DO UPDATE SET is_open = ?4, settled_at = ?5, record = ?6";
    let (repository, group) = (task.repository.as_str(), &task.settings.group);
    let values = params![id, key, repository, task.state.is_open(), settled_at, Json(task), group];
    execute(connection, sql, values)?;
    execute(connection, "DELETE FROM task_artifacts WHERE task = ?", [id])?;
    for artifact in task.artifacts() {
        let sql = "INSERT OR IGNORE INTO task_artifacts VALUES (?, ?)";
        execute(connection, sql, (id, artifact.digest.as_str()))?;
    }
    Ok(())
}

/// A damaged task counts as missing, here and below, so that it fails nothing that is read with it.
pub fn by_id(connection: &Connection, id: TaskId) -> rusqlite::Result<Option<Task>> {
    let sql = "SELECT record FROM tasks WHERE id = ?";
    Ok(select_one(connection, sql, [id.0], |row| Ok(row.readable("record")))?.flatten())
}

pub fn by_key(connection: &Connection, key: &str) -> rusqlite::Result<Option<Task>> {
    let sql = "SELECT record FROM tasks WHERE idempotency_key = ?";
    select_one(connection, sql, [key], |row| row.json("record"))
}

pub fn open(connection: &Connection) -> rusqlite::Result<Vec<Task>> {
    let sql = "SELECT record FROM tasks WHERE is_open ORDER BY id";
    let tasks: Vec<_> = select(connection, sql, (), |row| Ok(row.readable("record")))?;
    Ok(tasks.into_iter().flatten().collect())
}

pub fn last_id(connection: &Connection) -> rusqlite::Result<u32> {
    let sql = "SELECT seq FROM sqlite_sequence WHERE name = 'tasks'";
    Ok(select_one(connection, sql, (), |row| row.get(0))?.unwrap_or(0))
}

pub fn page(connection: &Connection, query: TasksQuery) -> rusqlite::Result<Vec<Task>> {
    let TasksQuery { all, limit, before } = query;
    let unsettled = if all { "" } else { "settled_at IS NULL AND" };
    let sql = format!("SELECT record FROM tasks WHERE {unsettled} id < ? ORDER BY id DESC LIMIT ?");
    let below = before.map_or(i64::MAX, |id| id.0.into());
    briefs(connection, &sql, (below, limit))
}

pub fn of_group(connection: &Connection, group: &str) -> rusqlite::Result<Vec<Task>> {
    briefs(
        connection,
        "SELECT record FROM tasks WHERE group_name = ? ORDER BY id LIMIT ?",
        (group, TARGETS_MAX),
    )
}

pub fn newest_by_repository(connection: &Connection, limit: usize) -> rusqlite::Result<Vec<Task>> {
    let sql = "SELECT record FROM tasks WHERE id IN (SELECT max(id) FROM tasks GROUP BY repository)
               ORDER BY id DESC LIMIT ?";
    briefs(connection, sql, [limit])
}

fn briefs(connection: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<Vec<Task>> {
    let tasks: Vec<_> = select(connection, sql, params, |row| Ok(row.readable("record").map(Task::brief)))?;
    Ok(tasks.into_iter().flatten().collect())
}

pub fn latest_packs(connection: &Connection, repository: &RepositoryId) -> rusqlite::Result<Vec<Pack>> {
    let sql = "SELECT record FROM tasks WHERE repository = ? ORDER BY id DESC LIMIT 1";
    let task = select_one(connection, sql, [repository.as_str()], |row| Ok(row.readable::<Task>("record")))?;
    Ok(task.flatten().map(|task| task.base.packs).unwrap_or_default())
}

/// Deletes some of those that were settled before `cutoff`, and says how many. Their runs and
/// artifacts are then pruned like any others.
pub fn prune(connection: &Connection, cutoff: Timestamp) -> rusqlite::Result<usize> {
    let sql = "SELECT id FROM tasks WHERE settled_at < ? LIMIT ?";
    let old: Vec<u32> = select(connection, sql, (Time(cutoff), TASKS_PRUNED_AT_ONCE), |row| row.get(0))?;
    for id in &old {
        for sql in [
            "DELETE FROM task_runs WHERE task = ?",
            "DELETE FROM task_artifacts WHERE task = ?",
            "DELETE FROM tasks WHERE id = ?",
        ] {
            execute(connection, sql, [id])?;
        }
    }
    Ok(old.len())
}
