//! A connection for one purpose, with a time limit, which is opened again after it has failed.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_postgres::Row;

use super::connection::{Connection, Server};
use super::sql::Sql;
use crate::store::{CommitError, StoreError};

pub struct Session {
    server: Arc<Server>,
    time_max: Duration,
    settings: String,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Session {
    /// `settings` is SQL for the start of each connection.
    pub fn new(server: &Arc<Server>, time_max: Duration, settings: &str) -> Self {
        let settings = format!("SET statement_timeout = {}; {settings}", time_max.as_millis());
        Self { server: server.clone(), time_max, settings, connection: Mutex::default() }
    }

    /// Safe to cancel.
    pub async fn query(&self, sql: Sql) -> Result<Vec<Row>, StoreError> {
        let connection = self.connect().await?;
        timeout(self.time_max, connection.query(&sql)).await.unwrap_or_else(|_| {
            connection.close();
            Err(self.too_slow())
        })
    }

    pub async fn select<T, Rows: FromIterator<T>>(
        &self,
        sql: Sql,
        read: impl Fn(&Row) -> Result<T, StoreError>,
    ) -> Result<Rows, StoreError> {
        self.query(sql).await?.iter().map(read).collect()
    }

    pub async fn select_one<T>(
        &self,
        sql: Sql,
        read: impl Fn(&Row) -> Result<T, StoreError>,
    ) -> Result<Option<T>, StoreError> {
        self.query(sql).await?.first().map(read).transpose()
    }

    /// See [`Connection::transact`]. If this fails or is dropped, so is its connection, which may be in mid-transaction.
    pub async fn transact(&self, epoch: u64, statements: Vec<Sql>) -> Result<u64, CommitError> {
        let connection = self.connect().await.map_err(CommitError::NotStored)?;
        self.disconnect().await;
        let committed = timeout(self.time_max, connection.transact(epoch, statements)).await;
        let changed = committed.map_err(|_| CommitError::OutcomeUnknown(self.too_slow()))??;
        *self.connection.lock().await = Some(connection);
        Ok(changed)
    }

    pub async fn is_connected(&self) -> bool {
        self.connection.lock().await.as_ref().is_some_and(|connection| connection.is_open())
    }

    pub async fn disconnect(&self) {
        *self.connection.lock().await = None;
    }

    async fn connect(&self) -> Result<Arc<Connection>, StoreError> {
        let connect = async {
            let mut kept = self.connection.lock().await;
            match &*kept {
                Some(connection) if connection.is_open() => Ok(connection.clone()),
                _ => Ok(kept.insert(Arc::new(self.server.connect(&self.settings).await?)).clone()),
            }
        };
        timeout(self.time_max, connect).await.map_err(|_| self.too_slow())?
    }

    fn too_slow(&self) -> StoreError {
        StoreError::Postgres(format!("no answer came in {} s", self.time_max.as_secs()))
    }
}
