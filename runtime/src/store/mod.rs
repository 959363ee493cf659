//! SQLite, for the edge and for a node. All SQL is in here, behind operations named for their meaning.

pub mod edge;
pub mod node;

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{Connection, Params, Row, ToSql, TransactionBehavior};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;

use crate::host::{Disk, DiskWork, Host};

/// A commit changes a few bytes in each of about ten pages, and syncs them whole.
const PAGE_BYTES: u32 = 2048;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot use the data folder {}: {cause}; set `data_dir` to a folder that iop may write", folder.display())]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("another iop process is using the data folder {}; stop it, or set another `data_dir`", folder.display())]
    InUse { folder: PathBuf },
    #[error(
        "{} was written by a newer version of iop (format {found}; this build reads up to {known}); \
         upgrade iop. The store was not changed",
        file.display()
    )]
    Newer { file: PathBuf, found: usize, known: usize },
    #[error("cannot open the store {}: {cause}; check the disk, or restore the file from a backup", file.display())]
    Unusable { file: PathBuf, cause: StoreError },
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Sqlite(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error.to_string())
    }
}

/// What tells the edge's store from a node's.
struct Schema {
    name: &'static str,
    /// A released migration is never edited.
    migrations: &'static [M<'static>],
    /// The log starts over at about this length.
    log_pages: u32,
}

/// One connection, used off the async thread.
#[derive(Clone)]
struct Database {
    connection: Arc<Mutex<Connection>>,
    disk: Arc<dyn Disk>,
}

/// The sole right to a store, held until it is dropped.
pub struct Lock(#[expect(dead_code, reason = "held for its drop")] Box<dyn Any + Send + Sync>);

impl Schema {
    fn file(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{}.db", self.name))
    }

    /// Locks the store, and brings it up to date.
    fn open(&self, host: &Host, folder: &Path) -> Result<(Database, Lock), OpenError> {
        let locked = host.files.create_folder(folder);
        let lock = locked.and_then(|()| host.files.lock(&folder.join(format!("{}.lock", self.name))));
        let lock = lock.map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => OpenError::InUse { folder: folder.to_owned() },
            _ => OpenError::Folder { folder: folder.to_owned(), cause },
        })?;

        let file = self.file(folder);
        let unusable = |cause: StoreError| OpenError::Unusable { file: file.clone(), cause };
        let log = file.with_extension("db-wal");
        // Asked first, since the first read makes a log.
        let had_log = host.files.resolve(&log).is_ok();
        let database = Database::connect(host, &file).map_err(unusable)?;
        let (found, known) = (database.now(format_version).map_err(unusable)?, self.migrations.len());
        if found > known {
            // Closing would otherwise fold the newer version's log into the file.
            let keep_log = rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
            database.now(|connection| connection.set_db_config(keep_log, had_log)).map_err(unusable)?;
            return Err(OpenError::Newer { file, found, known });
        }
        database.migrate(self).map_err(unusable)?;
        // Overwriting a file syncs in half the time that growing it does. SQLite ignores the zeros,
        // and does as well without them on a disk that has no room.
        host.disk.lay_out(&log, (self.log_pages * PAGE_BYTES).into()).ok();
        Ok((database, Lock(lock)))
    }
}

fn format_version(connection: &mut Connection) -> rusqlite::Result<usize> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

impl Database {
    fn connect(host: &Host, file: &Path) -> Result<Self, StoreError> {
        let connection = Connection::open(host.disk.database(file))?;
        connection.set_prepared_statement_cache_capacity(32);
        Ok(Self { connection: Arc::new(Mutex::new(connection)), disk: host.disk.clone() })
    }

    fn migrate(&self, schema: &Schema) -> Result<(), StoreError> {
        let migrated = self.now(|connection| {
            connection.pragma_update(None, "page_size", PAGE_BYTES)?;
            connection.pragma_update(None, "wal_autocheckpoint", schema.log_pages)?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216",
            )?;
            Ok(Migrations::from_slice(schema.migrations).to_latest(connection))
        });
        migrated?.map_err(|error| StoreError::Sqlite(error.to_string()))
    }

    /// Runs `work` on this thread: for start-up, and for looking up one row.
    fn now<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        Ok(work(&mut self.connection.lock().unwrap_or_else(PoisonError::into_inner))?)
    }

    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (job, result) = self.job(work);
        self.disk.blocking(job).await;
        result.await.map_err(io::Error::other)?
    }

    /// `work` in a form that the disk can run on any thread, and where its result arrives.
    fn job<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> (DiskWork, oneshot::Receiver<Result<T, StoreError>>) {
        let (done, result) = oneshot::channel();
        let database = self.clone();
        (Box::new(move || drop(done.send(database.now(work)))), result)
    }

    /// Runs `work` in one transaction, which is on the disk when this returns.
    async fn commit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.disk.before_commit().await?;
        let transact = |connection: &mut Connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit().map(|()| result)
        };
        let (job, result) = self.job(transact);
        self.disk.commit(job).await;
        let result = result.await.map_err(io::Error::other)??;
        self.disk.after_commit().await?;
        Ok(result)
    }
}

fn execute(connection: &Connection, sql: &str, params: impl Params) -> rusqlite::Result<usize> {
    connection.prepare_cached(sql)?.execute(params)
}

fn select<T, Rows: FromIterator<T>>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Rows> {
    connection.prepare_cached(sql)?.query_map(params, read)?.collect()
}

fn select_one<T>(
    connection: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> rusqlite::Result<T>,
) -> rusqlite::Result<Option<T>> {
    connection.prepare_cached(sql)?.query_map(params, read)?.next().transpose()
}

/// A column of JSON.
struct Json<T>(T);

impl<T: Serialize> ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let text = serde_json::to_string(&self.0);
        Ok(text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.into())
    }
}

impl<T: DeserializeOwned> FromSql for Json<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?).map(Self).map_err(FromSqlError::other)
    }
}

fn json<T: DeserializeOwned>(row: &Row, column: &str) -> rusqlite::Result<T> {
    row.get(column).map(|Json(value)| value)
}

/// A column of Unix milliseconds.
struct Time(Timestamp);

impl ToSql for Time {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.0.as_millisecond().into())
    }
}

impl FromSql for Time {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        Timestamp::from_millisecond(value.as_i64()?).map(Self).map_err(FromSqlError::other)
    }
}

fn time(row: &Row, column: &str) -> rusqlite::Result<Option<Timestamp>> {
    Ok(row.get::<_, Option<Time>>(column)?.map(|Time(at)| at))
}
