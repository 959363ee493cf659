//! The conformance suite on a real server, the lease, and copies. `just postgres` runs them.

use std::collections::BTreeSet;

use tempfile::TempDir;

use super::*;
use crate::config::StorePlace;
use crate::domain::{Body, RunFilter, State};
use crate::store::edge::conformance::{Place, accept, after, conformance_suite, end, event, id};
use crate::store::edge::copy::{self, Progress, TABLES};
use crate::store::edge::{LEASE_TIME, RunsQuery};

/// A new database on the server of `just postgres`.
struct Database(DatabaseUrl);

impl Database {
    async fn new() -> Self {
        let server = std::env::var("IOP_TEST_POSTGRES").expect("run this with `just postgres`");
        let name = format!("test_{}", Host::real().random.token());
        let [first, own] = ["postgres", &name].map(|name| Self(format!("{server}/{name}").parse().unwrap()));
        first.execute(&format!("CREATE DATABASE {name}")).await;
        own
    }

    async fn execute(&self, sql: &str) -> Connection {
        let Host { net, files, .. } = Host::real();
        let server =
            Server { net, url: self.0.clone(), tls: tls::connector(&self.0, files.as_ref()).unwrap() };
        let connection = server.connect("").await.unwrap();
        connection.client.batch_execute(sql).await.unwrap();
        connection
    }

    /// An edge that has just taken the lease.
    async fn lead(&self) -> (Box<dyn Store>, Arc<dyn Lease>, u64) {
        let (mut store, _) = self.open().await;
        let lease = store.lease().unwrap();
        let epoch = until_acquired(&*lease).await;
        store.fence(epoch).await;
        (store, lease, epoch)
    }
}

impl Place for Database {
    async fn open(&self) -> Opened {
        open(&Host::real(), &self.0).await.unwrap()
    }
}

async fn until_acquired(lease: &dyn Lease) -> u64 {
    let acquire = async {
        loop {
            if let Some(epoch) = lease.acquire(None, 0).await.unwrap() {
                return epoch;
            }
            tokio::time::sleep(LEASE_TIME / 100).await;
        }
    };
    timeout(Duration::from_secs(60), acquire).await.unwrap()
}

conformance_suite!(Database::new().await, #[ignore = "needs `just postgres`"]);

#[tokio::test]
#[ignore = "needs `just postgres`"]
async fn a_deposed_edge_can_neither_write_nor_renew_nor_release() {
    let database = Database::new().await;
    let (old, old_lease, old_epoch) = database.lead().await;
    old.commit(vec![accept("a", None), end("a", 1, 1, "")].into()).await.unwrap();
    let (new, lease, epoch) = database.lead().await;
    assert!(epoch > old_epoch);

    let is_fenced = |result| matches!(result, Err(CommitError::NotStored(StoreError::Deposed)));
    assert!(is_fenced(old.commit(vec![accept("b", None)].into()).await));
    assert!(is_fenced(old.prune(Timestamp::MAX).await.map(drop)));
    assert!(matches!(old.lookup(Lookup::default()).await, Err(StoreError::Deposed)));
    assert!(matches!(old_lease.renew(old_epoch).await, Err(StoreError::Deposed)));
    lease.renew(epoch).await.unwrap();
    old_lease.release(old_epoch).await.unwrap();
    assert_eq!(old_lease.acquire(Some(old_epoch), 0).await.unwrap(), None);
    assert!(new.snapshot().await.unwrap().runs.is_empty());

    assert_eq!(lease.acquire(Some(epoch), 70).await.unwrap(), Some(71));
    lease.release(71).await.unwrap();
    assert_eq!(old_lease.acquire(None, 0).await.unwrap(), Some(72));
}

#[tokio::test]
#[ignore = "needs `just postgres`"]
async fn a_leader_that_is_paused_in_a_transaction_holds_up_a_takeover_for_a_time_and_no_renewal() {
    let database = Database::new().await;
    let (_, lease, epoch) = database.lead().await;
    let begin = format!(
        "{WRITER_SETTINGS}; BEGIN; SELECT check_epoch({epoch}); INSERT INTO receivers VALUES ('a', 1)"
    );
    let paused = database.execute(&begin).await;
    lease.renew(epoch).await.unwrap();
    lease.release(epoch).await.unwrap();
    assert_eq!(lease.acquire(None, 0).await.unwrap(), None);

    let (store, ..) = database.lead().await;
    paused.client.batch_execute("COMMIT").await.unwrap_err();
    assert!(store.snapshot().await.unwrap().receivers.is_empty());
}

#[tokio::test]
#[ignore = "needs `just postgres`"]
async fn a_commit_whose_connection_breaks_at_its_end_has_an_unknown_outcome() {
    let database = Database::new().await;
    let (store, _) = database.open().await;
    let die_at_commit = "CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS
                         'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END';
                         CREATE CONSTRAINT TRIGGER die AFTER INSERT ON runs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION die()";
    database.execute(die_at_commit).await;
    assert!(matches!(
        store.commit(vec![accept("a", None)].into()).await,
        Err(CommitError::OutcomeUnknown(_))
    ));
    store.commit(Arc::default()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs `just postgres`"]
async fn a_statement_that_cannot_be_sent_stores_none_of_the_others() {
    let database = Database::new().await;
    let (store, _) = database.open().await;
    let insert = "INSERT INTO receivers VALUES ($1, $2)";
    let connection = database.execute("").await;
    let committed =
        connection.transact(0, vec![sql!(insert, "a", 1u64), sql!(insert, "b", "no number")]).await;
    assert!(matches!(committed, Err(CommitError::NotStored(_))));
    connection.client.batch_execute("ROLLBACK").await.unwrap();
    assert!(store.snapshot().await.unwrap().receivers.is_empty());
}

#[tokio::test]
#[ignore = "needs `just postgres`"]
async fn a_damaged_row_costs_only_itself_and_a_newer_format_is_refused() {
    let database = Database::new().await;
    let writes =
        [accept("a", None), accept("b", None), end("b", 1, 1, ""), Write::Event(event("a", 1, Body::Start))];
    let (store, history) = after(&database, writes).await;
    database.execute("UPDATE runs SET request = '{', ending = '{'; UPDATE events SET body = '{'").await;
    let [a] = store.snapshot().await.unwrap().runs.try_into().unwrap();
    assert_eq!((a.request, a.progress.touched), (None, true));
    let filter = RunFilter { state: Some(State::Failed), ..RunFilter::default() };
    let failed = history.runs(RunsQuery { limit: 9, filter, ..RunsQuery::default() }).await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(failed.into_iter().map(|run| run.value.id)), [id("b")]);

    database.execute("UPDATE format SET version = 99").await;
    let at_start = open(&Host::real(), &database.0).await.err().unwrap().to_string();
    let as_standby = store.lease().unwrap().acquire(None, 0).await.unwrap_err().to_string();
    assert!(
        at_start.contains("(format 99;") && as_standby.contains("(format 99;"),
        "{at_start}, {as_standby}"
    );
}

#[tokio::test]
#[ignore = "needs `just postgres`"]
async fn a_copy_that_differs_is_not_kept() {
    let (folder, database) = (TempDir::new().unwrap(), Database::new().await);
    after(&folder, [accept("a", None), end("a", 1, 1, "right")]).await;
    database.open().await;
    let spoil =
        "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.at = 0; RETURN NEW; END';
                 CREATE TRIGGER spoil BEFORE INSERT ON events FOR EACH ROW EXECUTE FUNCTION spoil()";
    database.execute(spoil).await;
    let (from, to) =
        (StorePlace::Sqlite(folder.path().into()), StorePlace::Postgres(database.0.clone().into()));
    let copied = copy::copy(&Host::real(), &from, &to, &Progress::default()).await;
    assert!(matches!(copied, Err(copy::CopyError::Differs("events"))), "{copied:?}");
    assert_eq!(database.open().await.1.run(&id("a")).await.unwrap(), None);
}

#[tokio::test]
#[ignore = "needs `just postgres`"]
async fn a_copy_takes_every_column_of_both_stores() {
    let (folder, database) = (TempDir::new().unwrap(), Database::new().await);
    folder.open().await;
    database.open().await;
    let copied = TABLES
        .iter()
        .flat_map(|table| table.columns.split(", ").map(|column| format!("{}.{column}", table.name)));
    let copied = BTreeSet::from_iter(copied);

    let sql = sql!(
        "SELECT table_name || '.' || column_name AS name FROM information_schema.columns
         WHERE table_schema = 'iop' AND table_name NOT IN ('format', 'lease') AND column_name != 'terms'"
    );
    let columns = database.execute("").await.query(&sql).await.unwrap();
    assert_eq!(BTreeSet::from_iter(columns.iter().map(|row| row.get::<_, String>("name"))), copied);

    let sqlite = rusqlite::Connection::open(folder.path().join("edge.db")).unwrap();
    let sql = "SELECT replace(t.name, 'sqlite_sequence', 'sequences') || '.' || c.name
               FROM sqlite_schema t, pragma_table_info(t.name) c
               WHERE t.type = 'table' AND t.name NOT LIKE 'run_index%' AND t.name != 'unindexed_runs'";
    assert_eq!(
        crate::store::select::<String, BTreeSet<_>>(&sqlite, sql, (), |row| row.get(0)).unwrap(),
        copied
    );
}
