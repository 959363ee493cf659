//! Whole tables, for a [copy](crate::store::edge::copy).

use std::path::Path;

use async_trait::async_trait;
use futures_util::{TryStreamExt, stream};
use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, params_from_iter};
use tokio::sync::mpsc;

use super::{SCHEMA, search};
use crate::host::Host;
use crate::store::edge::copy::{Rows, Table, Tables, Value};
use crate::store::{Database, Lock, OpenError, StoreError, execute};

const BLOBS: [&str; 3] = ["certificate", "key", "data"];
/// A row may have megabytes.
const ROWS_IN_FLIGHT: usize = 8;

pub struct SqliteTables {
    database: Database,
    _lock: Lock,
}

pub fn exists(host: &Host, folder: &Path) -> bool {
    host.files.resolve(&SCHEMA.file(folder)).is_ok()
}

impl SqliteTables {
    pub fn open(host: &Host, folder: &Path) -> Result<Self, OpenError> {
        let (database, lock) = SCHEMA.open(host, folder)?;
        // Until they are indexed, the latest runs are missing from `hourly_use`.
        let begun = database
            .now(|connection| connection.execute_batch("BEGIN").and_then(|()| search::flush(connection)));
        begun.map_err(|cause| OpenError::Unusable { file: SCHEMA.file(folder), cause })?;
        Ok(Self { database, _lock: lock })
    }
}

fn name_of(table: &Table) -> &'static str {
    if table.name == "sequences" { "sqlite_sequence" } else { table.name }
}

#[async_trait(?Send)]
impl Tables for SqliteTables {
    async fn count(&self, table: &Table) -> Result<u64, StoreError> {
        let sql = format!("SELECT count(*) FROM {}", name_of(table));
        self.database.blocking(move |connection| connection.query_row(&sql, (), |row| row.get(0))).await
    }

    async fn read(&self, table: &Table) -> Result<Rows<'_>, StoreError> {
        let sql = format!("SELECT {} FROM {}", table.columns, name_of(table));
        let (database, (sender, mut receiver)) = (self.database.clone(), mpsc::channel(ROWS_IN_FLIGHT));
        tokio::spawn(async move {
            let rows = sender.clone();
            let read = database.blocking(move |connection| {
                scan(connection, &sql, |row| rows.blocking_send(Ok(row)).is_ok())
            });
            if let Err(error) = read.await {
                sender.send(Err(error)).await.ok();
            }
        });
        Ok(Box::pin(stream::poll_fn(move |context| receiver.poll_recv(context))))
    }

    async fn write(&self, table: &Table, mut rows: Rows<'_>) -> Result<(), StoreError> {
        let are_blobs = Vec::from_iter(table.columns.split(", ").map(|column| BLOBS.contains(&column)));
        let places = vec!["?"; are_blobs.len()].join(", ");
        let sql = format!("INSERT INTO {} ({}) VALUES ({places})", name_of(table), table.columns);
        while let Some(row) = rows.try_next().await? {
            let values = row.iter().zip(&are_blobs).map(|(value, is_blob)| {
                ToSqlOutput::Borrowed(match value {
                    Value::Null | Value::List(_) => ValueRef::Null,
                    Value::Integer(number) => ValueRef::Integer(*number),
                    Value::Real(number) => ValueRef::Real(*number),
                    Value::Bytes(bytes) if *is_blob => ValueRef::Blob(bytes),
                    Value::Bytes(bytes) => ValueRef::Text(bytes),
                })
            });
            self.database.now(|connection| execute(connection, &sql, params_from_iter(values)))?;
        }
        Ok(())
    }

    async fn finish(&self) -> Result<(), StoreError> {
        let commit = |connection: &mut Connection| {
            search::index_all_runs(connection)?;
            connection.execute_batch("COMMIT")
        };
        self.database.blocking(commit).await
    }
}

/// Goes on for as long as `take` says so.
fn scan(connection: &Connection, sql: &str, take: impl Fn(Vec<Value>) -> bool) -> rusqlite::Result<()> {
    let mut statement = connection.prepare(sql)?;
    let columns = 0..statement.column_count();
    let mut rows = statement.query(())?;
    while let Some(row) = rows.next()? {
        let values = columns.clone().map(|column| match row.get_ref_unwrap(column) {
            ValueRef::Null => Value::Null,
            ValueRef::Integer(number) => number.into(),
            ValueRef::Real(number) => number.into(),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.into(),
        });
        if !take(values.collect()) {
            break;
        }
    }
    Ok(())
}
