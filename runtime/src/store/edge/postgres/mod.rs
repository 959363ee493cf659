//! The edge's store on PostgreSQL, in the schema `iop`. Several edges may share it.

mod connection;
mod history;
mod lease;
mod prune;
mod search;
mod session;
mod snapshot;
mod sql;
mod tables;
#[cfg(test)]
mod tests;
mod tls;
mod write;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::time::timeout;

use self::connection::{Connection, Server};
use self::history::PostgresHistory;
use self::lease::PostgresLease;
use self::search::Index;
use self::session::Session;
use self::sql::sql;
pub use self::tables::PostgresTables;
use super::rows::Columns;
use super::{Found, KeyPair, Lease, Lookup, Opened, Snapshot, Store, Write};
use crate::config::DatabaseUrl;
use crate::host::Host;
use crate::store::{CommitError, OpenError, StoreError};

/// A released migration is never edited.
const MIGRATIONS: &[&str] = &[include_str!("../../migrations/postgres-1.sql")];
const FIRST_CONNECTION_TIME_MAX: Duration = Duration::from_secs(10);
/// For a commit, and for a read.
const TIME_MAX: Duration = Duration::from_secs(30);
/// A leader that is paused inside a transaction keeps the others from the lease for this long.
const WRITER_SETTINGS: &str = "SET idle_in_transaction_session_timeout = '10s'";

struct PostgresStore {
    writer: Session,
    epoch: u64,
    lease: Arc<PostgresLease>,
    index: Arc<Index>,
}

pub async fn open(host: &Host, url: &DatabaseUrl) -> Result<Opened, OpenError> {
    let (server, _) = connect(host, url).await?;
    let index = Arc::new(Index::new(&server));
    let store = PostgresStore {
        writer: Session::new(&server, TIME_MAX, WRITER_SETTINGS),
        epoch: 0,
        lease: Arc::new(PostgresLease::new(&server)),
        index: index.clone(),
    };
    Ok((Box::new(store), Arc::new(PostgresHistory { reader: Session::new(&server, TIME_MAX, ""), index })))
}

/// Also brings the schema up to date.
async fn connect(host: &Host, url: &DatabaseUrl) -> Result<(Arc<Server>, Connection), OpenError> {
    let unusable = |cause: String| OpenError::Postgres { place: url.to_string(), cause };
    let cause = |error| match error {
        StoreError::Postgres(cause) => cause,
        error => error.to_string(),
    };
    let tls = tls::connector(url, host.files.as_ref()).map_err(|error| unusable(error.to_string()))?;
    let server = Arc::new(Server { net: host.net.clone(), url: url.clone(), tls });
    let connected = match timeout(FIRST_CONNECTION_TIME_MAX, server.connect("")).await {
        Ok(connected) => connected.map_err(cause),
        Err(_) => Err(format!("no answer came in {} s", FIRST_CONNECTION_TIME_MAX.as_secs())),
    };
    let connection =
        connected.map_err(|why| unusable(format!("{why}; check the store's URL, and its server")))?;
    migrate(&connection).await.map_err(|error| unusable(cause(error)))?;
    Ok((server, connection))
}

async fn migrate(connection: &Connection) -> Result<(), StoreError> {
    let client = &connection.client;
    // Edges that start together take turns. The lock's number is "iop" in ASCII.
    client.batch_execute(&format!("{WRITER_SETTINGS}; BEGIN; SELECT pg_advisory_xact_lock(6909808)")).await?;
    // `IF NOT EXISTS` would still need the right to create it, which the owner of a ready schema may lack.
    let count_schemas = sql!("SELECT count(*) AS number FROM pg_namespace WHERE nspname = 'iop'");
    if connection.number(&count_schemas).await? == 0 {
        client.batch_execute("CREATE SCHEMA iop").await?;
    }
    client.batch_execute("CREATE TABLE IF NOT EXISTS format (version bigint NOT NULL)").await?;
    let found = connection.number(&sql!("SELECT version AS number FROM format")).await? as usize;
    for (version, migration) in (found + 1..).zip(MIGRATIONS.get(found..).ok_or_else(|| newer_format(found))?)
    {
        client
            .batch_execute(&format!("{migration}; DELETE FROM format; INSERT INTO format VALUES ({version})"))
            .await?;
    }
    Ok(client.batch_execute("COMMIT; RESET idle_in_transaction_session_timeout").await?)
}

fn newer_format(found: usize) -> StoreError {
    StoreError::Postgres(format!(
        "the store was written by a newer version of iop (format {found}; this build reads up to {}); upgrade iop",
        MIGRATIONS.len()
    ))
}

#[async_trait]
impl Store for PostgresStore {
    async fn identity(&self, make: fn() -> io::Result<KeyPair>) -> Result<KeyPair, StoreError> {
        let read = |row: &tokio_postgres::Row| {
            Ok(KeyPair { certificate: row.try_get("certificate")?, key: row.try_get("key")? })
        };
        loop {
            if let Some(found) = self.writer.select_one(sql!("SELECT * FROM identity"), read).await? {
                return Ok(found);
            }
            // Of edges that start together, the first one's stays.
            let KeyPair { certificate, key } = make()?;
            let keep = sql!(
                "INSERT INTO identity VALUES ($1, $2) ON CONFLICT DO NOTHING",
                &certificate[..],
                &key[..]
            );
            self.writer.query(keep).await?;
        }
    }

    fn lease(&self) -> Option<Arc<dyn Lease>> {
        Some(self.lease.clone())
    }

    async fn fence(&mut self, epoch: u64) {
        self.epoch = epoch;
        // The old one may lead to a server that has since been lost without a word.
        self.writer.disconnect().await;
    }

    async fn snapshot(&self) -> Result<Snapshot, StoreError> {
        snapshot::read(&self.writer).await
    }

    async fn lookup(&self, wanted: Lookup) -> Result<Found, StoreError> {
        let found = snapshot::look_up(&self.writer, wanted).await?;
        let held = self.writer.query(sql!("SELECT FROM lease WHERE epoch = $1", self.epoch)).await?;
        if held.is_empty() { Err(StoreError::Deposed) } else { Ok(found) }
    }

    async fn commit(&self, writes: Arc<Vec<Write>>) -> Result<(), CommitError> {
        self.writer.transact(self.epoch, write::statements(&writes)).await?;
        self.index.note_endings(writes.iter().filter(|write| matches!(write, Write::End { .. })).count());
        Ok(())
    }

    async fn prune(&self, cutoff: Timestamp) -> Result<bool, CommitError> {
        if self.writer.transact(self.epoch, prune::some(cutoff)).await? > 0 {
            return Ok(true);
        }
        self.writer.transact(self.epoch, vec![prune::conversations()]).await.map(|_| false)
    }

    async fn prune_artifacts(&self, cutoff: Timestamp) -> Result<bool, CommitError> {
        let unused = self.writer.select_one(prune::unused_artifact(cutoff), |row| row.text("digest")).await;
        let Some(digest) = unused.map_err(CommitError::NotStored)? else { return Ok(false) };
        self.writer.transact(self.epoch, prune::some_of_artifact(&digest)).await.map(|_| true)
    }
}
