//! The stores of the edge and of a node, and the SQLite that they share. All SQL is in here, behind operations named for their meaning.

pub mod edge;
pub mod node;

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{Connection, Params, Row, ToSql, TransactionBehavior, ffi};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use tokio::sync::oneshot;

use crate::host::{Disk, FileId, Host};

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
    #[error(
        "the store {} is empty, so what it held is lost; restore the file from a backup, or delete it to \
         start with a new store",
        file.display()
    )]
    Emptied { file: PathBuf },
    #[error("cannot open the store {}: {cause}; check the disk, or restore the file from a backup", file.display())]
    Unusable { file: PathBuf, cause: StoreError },
    #[error("cannot use PostgreSQL at {place}: {cause}")]
    Postgres { place: String, cause: String },
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Sqlite(String),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("the data folder, or {0} in it, was deleted, emptied or replaced while it was in use")]
    Gone(String),
    #[error("PostgreSQL: {0}")]
    Postgres(String),
    #[error("this edge no longer holds the lease")]
    Deposed,
}

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error(transparent)]
    NotStored(StoreError),
    /// Only reading the store again tells whether the commit landed.
    #[error(transparent)]
    OutcomeUnknown(StoreError),
}

impl From<CommitError> for StoreError {
    fn from((CommitError::NotStored(cause) | CommitError::OutcomeUnknown(cause)): CommitError) -> Self {
        cause
    }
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
    /// The database and its write-ahead log, each as it was when it was opened.
    files: Arc<[(PathBuf, Option<FileId>); 2]>,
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
        // SQLite would take an empty file for a new store.
        if host.disk.is_empty(&file) {
            return Err(OpenError::Emptied { file });
        }
        host.disk.make_private(&file).map_err(|error| unusable(error.into()))?;
        let files = Arc::new([(file.clone(), None), (log.clone(), None)]);
        let mut database = Database::connect(host.disk.clone(), files).map_err(unusable)?;
        let found = database.now(|connection| format_version(connection)).map_err(unusable)?;
        let known = self.migrations.len();
        if found > known {
            // Closing would otherwise fold the newer version's log into the file.
            let keep_log = rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
            database.now(|connection| connection.set_db_config(keep_log, had_log)).map_err(unusable)?;
            return Err(OpenError::Newer { file, found, known });
        }
        database.migrate(self).map_err(unusable)?;
        if found == 0 {
            tracing::info!("made a new store, {}", file.display());
        }
        database.files = Arc::new([file, log].map(|path| {
            let id = host.disk.file_id(&path);
            (path, id)
        }));
        Ok((database, Lock(lock)))
    }
}

fn format_version(connection: &Connection) -> rusqlite::Result<usize> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

impl Database {
    fn connect(disk: Arc<dyn Disk>, files: Arc<[(PathBuf, Option<FileId>); 2]>) -> Result<Self, StoreError> {
        let connection = Connection::open(disk.database(&files[0].0))?;
        connection.set_prepared_statement_cache_capacity(64);
        // On macOS a plain `fsync` leaves the data in the drive's cache. Elsewhere this has no effect.
        connection.pragma_update(None, "fullfsync", true)?;
        Ok(Self { connection: Arc::new(Mutex::new(connection)), disk, files })
    }

    /// Another connection to the same database.
    fn connect_again(&self) -> Result<Self, StoreError> {
        Self::connect(self.disk.clone(), self.files.clone())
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

    /// Runs `work` on this thread, which is for when nothing else is going on.
    fn now<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T, StoreError> {
        Ok(work(&mut self.connection.lock().unwrap_or_else(PoisonError::into_inner))?)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.off_thread(|database| database.now(work)).await
    }

    async fn off_thread<T: Send + 'static>(&self, work: impl FnOnce(&Self) -> T + Send + 'static) -> T {
        let (done, result) = oneshot::channel();
        let database = self.clone();
        self.disk.blocking(Box::new(move || _ = done.send(work(&database)))).await;
        result.await.expect("`Disk::blocking` returns once the work is done")
    }

    /// Fails if the store cannot be read, or its files are gone.
    async fn check(&self) -> Result<(), StoreError> {
        self.off_thread(|database| {
            database.check_files()?;
            database.now(|connection| format_version(connection).map(drop))
        })
        .await
    }

    /// SQLite goes on writing to a file that was deleted, where the next start would find nothing.
    fn check_files(&self) -> Result<(), StoreError> {
        let [(database, _), _] = &*self.files;
        if self.disk.is_empty(database) || self.files.iter().any(|(path, id)| self.disk.file_id(path) != *id)
        {
            return Err(StoreError::Gone(database.file_name().unwrap_or_default().display().to_string()));
        }
        Ok(())
    }

    /// Runs `work` in one transaction, which is on the disk when this returns.
    async fn commit<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, CommitError> {
        self.disk.before_commit().await.map_err(|error| CommitError::NotStored(error.into()))?;
        let result = self.off_thread(|database| database.transact(work)).await?;
        self.disk.after_commit().await.map_err(|error| CommitError::OutcomeUnknown(error.into()))?;
        Ok(result)
    }

    fn transact<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T, CommitError> {
        let not_stored = |error: rusqlite::Error| CommitError::NotStored(error.into());
        self.check_files().map_err(CommitError::NotStored)?;
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        let transaction =
            connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(not_stored)?;
        let result = work(&transaction).map_err(not_stored)?;
        transaction.commit().map_err(|error| {
            match error.sqlite_error().map(|error| error.extended_code) {
                // The log's record of the commit is its last write. After a failed sync it may be there.
                Some(ffi::SQLITE_FULL | ffi::SQLITE_IOERR_WRITE) => not_stored(error),
                _ => CommitError::OutcomeUnknown(error.into()),
            }
        })?;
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
