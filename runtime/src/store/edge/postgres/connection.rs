//! Reaching the server, and one connection to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::{BoxFuture, join_all, maybe_done, select_ok};
use futures_util::{FutureExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::sql::{Sql, sql};
use crate::config::DatabaseUrl;
use crate::host::{Net, Stream};
use crate::store::edge::rows::Columns;
use crate::store::{CommitError, StoreError};

const VERSION_MIN: u32 = 15;
/// Every statement is written for an index, which a plan that was made while its table was small would not use.
const SETTINGS: &str = "SET search_path = iop; SET enable_seqscan = off; SET jit = off;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub struct Server {
    pub net: Arc<dyn Net>,
    pub url: DatabaseUrl,
    pub tls: MakeRustlsConnect,
}

/// Statements may be sent by several tasks at once, and are answered in their order.
pub struct Connection {
    pub client: Client,
    prepared: Mutex<BTreeMap<&'static str, Statement>>,
    task: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Server {
    /// To whichever of the URL's hosts takes writes. `settings` is SQL that comes on top of the usual.
    pub async fn connect(&self, settings: &str) -> Result<Connection, StoreError> {
        let tries = self.url.hosts.iter().map(|(name, address)| self.connect_to(name, address).boxed());
        let (connection, _) = select_ok(tries).await?;
        connection.client.batch_execute(&format!("{SETTINGS}; {settings}")).await?;
        Ok(connection)
    }

    async fn connect_to(&self, name: &str, address: &str) -> Result<Connection, StoreError> {
        let connected =
            self.net.connect(address).await.map_err(|error| StoreError::Postgres(error.to_string()))?;
        self.log_in(name, connected.stream).await
    }

    /// Generic and boxed, since the compiler cannot otherwise prove the driver's future to be `Send`.
    fn log_in<'a, S: Stream + 'static>(
        &'a self,
        name: &'a str,
        stream: S,
    ) -> BoxFuture<'a, Result<Connection, StoreError>> {
        Box::pin(async move {
            let Ok(tls) = MakeTlsConnect::<S>::make_tls_connect(&mut self.tls.clone(), name);
            let (client, messages) = self.url.settings.connect_raw(stream, tls).await?;
            if let Some(why) = unfitness(|name| messages.parameter(name)) {
                return Err(StoreError::Postgres(why));
            }
            let task = AbortOnDropHandle::new(tokio::spawn(messages));
            Ok(Connection { client, prepared: Mutex::default(), task })
        })
    }
}

/// Why a server that says this of itself cannot hold the store.
fn unfitness<'a>(parameter: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let [version, encoding, is_replica] = ["server_version", "server_encoding", "in_hot_standby"]
        .map(|name| parameter(name).unwrap_or_default());
    let major = version.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok());
    if major < Some(VERSION_MIN) {
        Some(format!("the server's version is {version}, and iop needs {VERSION_MIN} or later"))
    } else if encoding != "UTF8" {
        Some(format!("the database's encoding is {encoding}, and iop needs one that was created with UTF8"))
    } else {
        (is_replica == "on").then(|| "the server is a replica, and iop needs its primary".to_owned())
    }
}

impl Connection {
    pub async fn query(&self, sql: &Sql) -> Result<Vec<Row>, StoreError> {
        Ok(self.client.query_raw(&self.prepare(sql).await?, &sql.values).await?.try_collect().await?)
    }

    pub async fn number(&self, sql: &Sql) -> Result<u64, StoreError> {
        self.query(sql).await?.first().map_or(Ok(0), |row| row.number("number"))
    }

    /// One transaction in one round trip. It gives the count of rows that the statements changed.
    pub async fn transact(&self, epoch: u64, statements: Vec<Sql>) -> Result<u64, CommitError> {
        let opening = [sql!("BEGIN"), sql!("SELECT check_epoch($1)", epoch)];
        let opening_count = opening.len();
        let mut pipeline = Vec::new();
        for sql in opening.into_iter().chain(statements).chain([sql!("COMMIT")]) {
            let statement = self.prepare(&sql).await.map_err(CommitError::NotStored)?;
            let executed = async move { self.client.execute_raw(&statement, sql.values).await };
            pipeline.push(Box::pin(maybe_done(executed)));
        }
        // The first poll sends a statement. One that cannot even be sent must keep the `COMMIT` from following.
        let last = pipeline.len() - 1;
        for executed in &mut pipeline[..last] {
            std::future::poll_fn(|context| Poll::Ready(executed.poll_unpin(context).is_ready())).await;
            if let Some(Err(_)) = executed.as_mut().output_mut()
                && let Some(Err(error)) = executed.as_mut().take_output()
            {
                return Err(CommitError::NotStored(error.into()));
            }
        }
        join_all(&mut pipeline).await;

        let mut changed = 0;
        for (position, mut executed) in pipeline.into_iter().enumerate() {
            match executed.as_mut().take_output().expect("all are done") {
                Ok(rows) if position >= opening_count => changed += rows,
                Ok(_) => {}
                // After the server has refused a statement, a `COMMIT` rolls back.
                Err(error) if position < last && error.as_db_error().is_some() => {
                    return Err(CommitError::NotStored(error.into()));
                }
                Err(error) => return Err(CommitError::OutcomeUnknown(error.into())),
            }
        }
        Ok(changed)
    }

    pub fn is_open(&self) -> bool {
        !self.client.is_closed()
    }

    /// Fails all that waits on it. The server rolls back what it has not committed.
    pub fn close(&self) {
        self.task.abort();
    }

    async fn prepare(&self, sql: &Sql) -> Result<Statement, StoreError> {
        if let Some(statement) = self.prepared.lock().await.get(sql.text) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql.text).await?;
        self.prepared.lock().await.insert(sql.text, statement.clone());
        Ok(statement)
    }
}

#[test]
fn an_old_server_and_a_replica_are_refused() {
    let of = |version: &str, is_replica: &str| {
        let said = [("server_version", version), ("server_encoding", "UTF8"), ("in_hot_standby", is_replica)];
        unfitness(|name| BTreeMap::from(said).get(name).copied()).unwrap_or_default()
    };
    assert_eq!([of("15.1 (Debian 15.1-1)", "off"), of("19beta1", "off")], ["", ""]);
    assert_eq!(of("9.6.24", ""), "the server's version is 9.6.24, and iop needs 15 or later");
    assert!(of("14.9", "off").contains("15 or later") && of("16.0", "on").contains("replica"));
}
