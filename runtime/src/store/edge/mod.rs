//! The edge's store: runs, their events and attempts, and what is known of nodes and accounts.

mod read;
mod records;
mod write;

pub use read::Reader;
pub use records::*;

use std::path::Path;

use jiff::Timestamp;
use rusqlite::Connection;
use rusqlite_migration::M;

use super::{Database, Lock, OpenError, Schema, StoreError, execute, json, select_one};
use crate::domain::{Request, RunId};
use crate::host::Host;

const MIGRATIONS: &[M] =
    &[M::up(include_str!("../migrations/edge-1.sql")), M::up(include_str!("../migrations/edge-2.sql"))];
const SCHEMA: Schema = Schema { name: "edge", migrations: MIGRATIONS, log_pages: 1000 };

/// The one writer.
pub struct EdgeStore {
    database: Database,
    _lock: Lock,
}

impl EdgeStore {
    pub fn open(host: &Host, folder: &Path) -> Result<(Self, Reader), OpenError> {
        let (database, lock) = SCHEMA.open(host, folder)?;
        let file = SCHEMA.file(folder);
        let reader = Database::connect(host, &file).map_err(|cause| OpenError::Unusable { file, cause })?;
        Ok((Self { database, _lock: lock }, Reader(reader)))
    }

    /// The TLS certificate and its key. `make` is called the first time.
    pub fn identity(
        &self,
        make: impl FnOnce() -> std::io::Result<(Vec<u8>, Vec<u8>)>,
    ) -> Result<(Vec<u8>, Vec<u8>), StoreError> {
        let sql = "SELECT certificate, key FROM identity";
        if let Some(found) =
            self.database.now(|connection| select_one(connection, sql, (), |row| row.try_into()))?
        {
            return Ok(found);
        }
        let made = make()?;
        self.database.now(|connection| {
            execute(connection, "INSERT INTO identity VALUES (?, ?)", [&made.0, &made.1])
        })?;
        Ok(made)
    }

    pub async fn snapshot(&self) -> Result<Snapshot, StoreError> {
        self.database.read(|connection| read::snapshot(connection)).await
    }

    pub fn run_with_key(&self, key: &str) -> Result<Option<(RunId, Request)>, StoreError> {
        let sql = "SELECT id, request FROM runs WHERE idempotency_key = ?";
        let read = |row: &rusqlite::Row| Ok((RunId(row.get("id")?), json(row, "request")?));
        self.database.now(|connection| select_one(connection, sql, [key], read))
    }

    pub fn conversation(&self, name: &str) -> Result<Option<Conversation>, StoreError> {
        self.database.now(|connection| read::conversation(connection, name))
    }

    /// Commits all the writes or none, and gives them back.
    pub async fn commit(&self, writes: Vec<Write>) -> Result<Vec<Write>, StoreError> {
        let work = |connection: &Connection| {
            writes.iter().try_for_each(|write| write::apply(connection, write))?;
            Ok(writes)
        };
        self.database.commit(work).await
    }

    /// Deletes some of the runs that ended before `cutoff`, and says how many.
    pub async fn prune(&self, cutoff: Timestamp) -> Result<usize, StoreError> {
        self.database.commit(move |connection| write::prune(connection, cutoff)).await
    }
}
