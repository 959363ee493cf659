//! The lease, on a connection of its own so that a long commit does not hold up its renewal.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::connection::Server;
use super::session::Session;
use super::sql::sql;
use super::{MIGRATIONS, newer_format};
use crate::store::StoreError;
use crate::store::edge::rows::Columns;
use crate::store::edge::{LEASE_TIME, Lease};

/// Less than the edge waits, so that a connection which has fallen silent is given up.
const TIME_MAX: Duration = Duration::from_secs(3);

pub struct PostgresLease(Session);

impl PostgresLease {
    pub fn new(server: &Arc<Server>) -> Self {
        Self(Session::new(server, TIME_MAX, ""))
    }
}

#[async_trait]
impl Lease for PostgresLease {
    async fn acquire(&self, held: Option<u64>, above: u64) -> Result<Option<u64>, StoreError> {
        // While a commit of the old epoch is under way the row is locked, and a later try gets it.
        let sql = sql!(
            "WITH free AS (
                 SELECT epoch FROM lease
                 WHERE (epoch = $1 OR expires_at < clock_timestamp()) AND $4 = (SELECT version FROM format)
                 FOR UPDATE SKIP LOCKED
             ), taken AS (
                 UPDATE lease SET epoch = greatest(epoch, $2) + 1, expires_at = clock_timestamp() + make_interval(secs => $3)
                 WHERE epoch IN (TABLE free) RETURNING epoch
             )
             SELECT (TABLE taken) AS epoch, version FROM format",
            held,
            above,
            LEASE_TIME.as_secs_f64(),
            MIGRATIONS.len(),
        );
        let read = |row: &tokio_postgres::Row| Ok((row.maybe_number("epoch")?, row.number("version")?));
        match self.0.select_one(sql, read).await? {
            Some((_, format)) if format != MIGRATIONS.len() => Err(newer_format(format)),
            found => Ok(found.and_then(|(epoch, _)| epoch?.try_into().ok())),
        }
    }

    async fn renew(&self, epoch: u64) -> Result<(), StoreError> {
        if !self.0.is_connected().await {
            return Err(StoreError::Postgres("the connection was lost".to_owned()));
        }
        // It does not wait for a busy disk. A crash that loses it also breaks this connection.
        let sql = sql!(
            "UPDATE lease SET expires_at = clock_timestamp() + make_interval(secs => $2) WHERE epoch = $1
             RETURNING set_config('synchronous_commit', 'off', true)",
            epoch,
            LEASE_TIME.as_secs_f64(),
        );
        self.0.select_one(sql, |_| Ok(())).await?.ok_or(StoreError::Deposed)
    }

    async fn release(&self, epoch: u64) -> Result<(), StoreError> {
        self.0
            .query(sql!("UPDATE lease SET expires_at = '-infinity' WHERE epoch = $1", epoch))
            .await
            .map(drop)
    }
}
