//! The edge's store on SQLite.

mod artifacts;
mod columns;
mod conversations;
mod history;
mod hourly_use;
mod prune;
mod search;
mod snapshot;
mod tables;
mod tasks;
#[cfg(test)]
mod tests;
mod write;

use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use rusqlite::{Connection, Row};
use rusqlite_migration::M;

use self::history::SqliteHistory;
pub use self::tables::{SqliteTables, exists};
use super::rows::Columns;
use super::{Found, KeyPair, Lookup, Opened, Snapshot, Store, Write};
use crate::domain::RunId;
use crate::host::Host;
use crate::store::{
    CommitError, Database, Lock, OpenError, Schema, StoreError, execute, format_version, select_one,
};

const MIGRATIONS: &[M] = &[
    M::up(include_str!("../../migrations/edge-1.sql")),
    M::up(include_str!("../../migrations/edge-2.sql")),
    M::up(include_str!("../../migrations/edge-3.sql")),
    M::up(include_str!("../../migrations/edge-4.sql")),
    M::up(include_str!("../../migrations/edge-5.sql")),
    M::up(include_str!("../../migrations/edge-6.sql")),
];
const SCHEMA: Schema = Schema { name: "edge", migrations: MIGRATIONS, log_pages: 1000 };

struct SqliteStore {
    database: Database,
    _lock: Lock,
}

/// Locks the data folder for as long as the store is held.
pub fn open(host: &Host, folder: &Path) -> Result<Opened, OpenError> {
    let (database, lock) = SCHEMA.open(host, folder)?;
    let reader = database.connect_again().and_then(|reader| reader.now(search::prepare).map(|()| reader));
    let reader = reader.map_err(|cause| OpenError::Unusable { file: SCHEMA.file(folder), cause })?;
    Ok((Box::new(SqliteStore { database, _lock: lock }), Arc::new(SqliteHistory(reader))))
}

#[async_trait]
impl Store for SqliteStore {
    async fn identity(&self, make: fn() -> io::Result<KeyPair>) -> Result<KeyPair, StoreError> {
        let read = |row: &Row| Ok(KeyPair { certificate: row.get("certificate")?, key: row.get("key")? });
        let find =
            move |connection: &mut Connection| select_one(connection, "SELECT * FROM identity", (), read);
        if let Some(found) = self.database.blocking(find).await? {
            return Ok(found);
        }
        let made = make()?;
        let keep = |connection: &mut Connection| {
            execute(connection, "INSERT INTO identity VALUES (?, ?)", [&made.certificate, &made.key])?;
            Ok(made)
        };
        self.database.blocking(keep).await
    }

    async fn snapshot(&self) -> Result<Snapshot, StoreError> {
        self.database.blocking(|connection| snapshot::read(connection)).await
    }

    async fn lookup(&self, wanted: Lookup) -> Result<Found, StoreError> {
        let work = |connection: &mut Connection| {
            let mut found = Found::default();
            for key in wanted.keys {
                let sql = "SELECT id, request FROM runs WHERE idempotency_key = ?";
                let read = |row: &Row| Ok((RunId(row.get("id")?), row.json("request")?));
                if let Some(run) = select_one(connection, sql, [&key], read)? {
                    found.runs.insert(key, run);
                }
            }
            for name in wanted.conversations {
                let sql = "SELECT record FROM conversations WHERE name = ?";
                if let Some(conversation) = select_one(connection, sql, [&name], |row| row.json("record"))? {
                    found.conversations.insert(name, conversation);
                }
            }
            for id in wanted.tasks {
                found.tasks.extend(tasks::by_id(connection, id)?.map(|task| (id, task)));
            }
            for key in wanted.task_keys {
                if let Some(task) = tasks::by_key(connection, &key)? {
                    found.task_keys.insert(key, task.id);
                    found.tasks.insert(task.id, task);
                }
            }
            for artifact in wanted.artifacts {
                if artifacts::is_sealed(connection, &artifact)? {
                    found.artifacts.insert(artifact);
                }
            }
            Ok(found)
        };
        self.database.blocking(work).await
    }

    async fn commit(&self, writes: Arc<Vec<Write>>) -> Result<(), CommitError> {
        let work = move |connection: &Connection| {
            if writes.is_empty() {
                // An empty transaction would not touch the disk. This rewrites the first page as it is.
                connection.pragma_update(None, "user_version", format_version(connection)?)?;
            }
            writes.iter().try_for_each(|write| write::apply(connection, write))
        };
        self.database.commit(work).await
    }

    async fn prune(&self, cutoff: Timestamp) -> Result<bool, CommitError> {
        self.database.commit(move |connection| prune::some(connection, cutoff)).await
    }

    async fn prune_artifacts(&self, cutoff: Timestamp) -> Result<bool, CommitError> {
        // Usually there is none, and then nothing is written.
        let unused = self.database.blocking(move |connection| artifacts::unused(connection, cutoff)).await;
        let Some(digest) = unused.map_err(CommitError::NotStored)? else { return Ok(false) };
        self.database
            .commit(move |connection| artifacts::delete_some(connection, &digest).map(|()| true))
            .await
    }
}
