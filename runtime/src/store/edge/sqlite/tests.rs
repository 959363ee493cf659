//! The conformance suite on SQLite, and what only a file can suffer.

use tempfile::TempDir;

use super::*;
use crate::domain::{Body, State};
use crate::store::edge::RunsQuery;
use crate::store::edge::conformance::{Place, accept, after, conformance_suite, end, event, id};

impl Place for TempDir {
    async fn open(&self) -> Opened {
        open(&Host::real(), self.path()).unwrap()
    }
}

conformance_suite!(TempDir::new().unwrap());

#[tokio::test]
async fn a_damaged_row_costs_only_itself() {
    let folder = TempDir::new().unwrap();
    let writes = [accept("a", None), accept("b", None), accept("c", None), end("c", 1, 1, "")];
    let events = [1, 2].map(|seq| Write::Event(event("b", seq, Body::Start)));
    let (store, history) = after(&folder, writes.into_iter().chain(events)).await;
    let damage = "UPDATE runs SET request = '{' WHERE id = 'a'; UPDATE runs SET ending = '{' WHERE id = 'c';
                  UPDATE events SET body = '{' WHERE run = 'b' AND seq = 2;
                  INSERT INTO nodes VALUES ('n', '{'); INSERT INTO accounts VALUES ('n', 't', '{')";
    Connection::open(SCHEMA.file(folder.path())).unwrap().execute_batch(damage).unwrap();

    let [a, b] = store.snapshot().await.unwrap().runs.try_into().unwrap();
    assert_eq!((a.request, b.progress.last_seq, b.progress.touched), (None, 2, true));
    assert_eq!(history.events(&id("b"), 1).await.unwrap().value[0].body.name(), "notice");
    let runs = history.runs(RunsQuery { limit: 9, ..RunsQuery::default() }).await.unwrap().unwrap();
    assert_eq!(
        Vec::from_iter(runs.iter().map(|run| run.value.state)),
        [State::Failed, State::Queued, State::Queued]
    );
}

#[tokio::test]
async fn format_1_gains_the_runs_of_its_conversations_and_why_an_attempt_was_declined() {
    let folder = TempDir::new().unwrap();
    let old = Connection::open(SCHEMA.file(folder.path())).unwrap();
    old.execute_batch(include_str!("../../migrations/edge-1.sql")).unwrap();
    let rows = r#"PRAGMA user_version = 1;
        INSERT INTO runs (id, state, created_at, request) VALUES ('a', 'running', 0, '{"conversation":"c"}'), ('b', 'queued', 0, '{');
        INSERT INTO attempts VALUES ('a', 1, 'n', 't', 's', 0, 1);
        INSERT INTO conversations VALUES ('c', '{"target":"t","agentic":true,"has_history":false}')"#;
    old.execute_batch(rows).unwrap();
    drop(old);

    let (store, _) = folder.open().await;
    assert!(!store.prune(Timestamp::MAX).await.unwrap());
    let snapshot = store.snapshot().await.unwrap();
    assert!(snapshot.conversations.contains_key("c"));
    assert_eq!(snapshot.runs[0].declined[0].failure.kind, crate::domain::ErrorKind::Quota);
}
