use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::*;

const DAY: Duration = Duration::from_hours(24);

/// The first attempt at a run that was made on this day.
fn attempt(day: u32) -> AttemptId {
    AttemptId { run: RunId(first_run_id_at(Timestamp::UNIX_EPOCH + DAY * day)), number: 1 }
}

fn open(folder: &TempDir) -> (NodeStore, Vec<Held>) {
    NodeStore::open(&Host::real(), folder.path()).unwrap()
}

async fn claims(store: &NodeStore, attempt: AttemptId) -> bool {
    store.release_and_claim(BTreeMap::new(), vec![attempt]).await.unwrap()[0]
}

async fn finish(store: &NodeStore, attempt: AttemptId, state: State) {
    assert!(claims(store, attempt.clone()).await);
    store.release_and_claim([(attempt, state)].into(), Vec::new()).await.unwrap();
}

/// What a start finds of an attempt after this SQL has changed its three saved events.
async fn restored_after(sql: &str) -> Vec<(u64, Body)> {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder);
    claims(&store, attempt(1)).await;
    let held =
        Held { attempt: attempt(1), session: None, events: (4..7).map(|seq| (seq, Body::Reset)).collect() };
    let save = Save { held, state: State::Running, acknowledged: 3 };
    store.save(Arc::new([(attempt(1), save)].into())).await.unwrap();
    drop(store);
    Connection::open(folder.path().join("node.db")).unwrap().execute_batch(sql).unwrap();
    let [held] = <[_; 1]>::try_from(open(&folder).1).unwrap();
    held.events
}

#[tokio::test]
async fn a_damaged_or_missing_event_ends_its_attempt_in_an_error() {
    for sql in [
        "UPDATE events SET body = '{\"type\":' WHERE seq = 5",
        "UPDATE events SET body = CAST(x'ff' AS TEXT) WHERE seq = 5",
        "DELETE FROM events WHERE seq = 5",
    ] {
        let events = restored_after(sql).await;
        assert!(matches!(events[..], [(4, Body::Reset), (5, Body::Error(_))]), "{sql}: {events:?}");
    }
}

#[tokio::test]
async fn a_damaged_attempt_is_skipped_and_the_others_are_restored() {
    let sql = "INSERT INTO attempts (run, number) VALUES ('x', -1); UPDATE attempts SET session = CAST(x'ff' AS TEXT)";
    assert_eq!(restored_after(sql).await.len(), 3);
}

#[tokio::test]
async fn an_input_that_an_earlier_build_stored_too_deep_is_read_as_text() {
    let input = "[".repeat(127) + &"]".repeat(127);
    let body = format!(r#"{{"type":"approval","id":"1","tool":"f","input":{input}}}"#);
    let events = restored_after(&format!("UPDATE events SET body = '{body}' WHERE seq = 5")).await;
    let approval = Body::Approval { id: "1".into(), tool: "f".into(), input: json!(input) };
    assert_eq!(events, [(4, Body::Reset), (5, approval), (6, Body::Reset)]);
}

#[tokio::test]
async fn the_ending_of_a_failed_claim_is_not_taken_for_that_of_a_later_one() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder);
    let refusal = Body::Error(Failure::new(ErrorKind::Unavailable, "full").not_started());
    let held = Held { attempt: attempt(1), session: None, events: vec![(1, refusal)] };
    store
        .save(Arc::new([(attempt(1), Save { held, state: State::Failed, acknowledged: 0 })].into()))
        .await
        .unwrap();
    assert!(claims(&store, attempt(1)).await);
    drop(store);
    assert_eq!(open(&folder).1[0].events, []);
}

#[tokio::test]
async fn a_run_is_not_repeated_under_another_attempts_number() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder);
    let numbered = |day, number| AttemptId { number, ..attempt(day) };
    finish(&store, numbered(1, 2), State::Failed).await;
    finish(&store, numbered(2, 1), State::Complete).await;
    for (attempt, may_start) in
        [(numbered(1, 1), false), (numbered(1, 2), false), (numbered(2, 2), false), (numbered(1, 3), true)]
    {
        assert_eq!(claims(&store, attempt.clone()).await, may_start, "{attempt:?}");
    }
    assert!(!claims(&store, numbered(1, 3)).await);
}

#[tokio::test]
async fn pruning_deletes_old_released_rows_and_their_runs_are_still_refused() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder);
    assert!(claims(&store, attempt(2)).await);
    for day in [1, 3, 4, 9] {
        finish(&store, attempt(day), State::Failed).await;
    }
    let cutoff = Timestamp::UNIX_EPOCH + DAY * 8;
    assert_eq!([store.prune(cutoff).await.unwrap(), store.prune(cutoff).await.unwrap()], [2, 0]);

    drop(store);
    let (store, held) = open(&folder);
    assert_eq!(held[0].attempt, attempt(2));
    for day in [1, 2, 3, 4, 9] {
        assert!(!claims(&store, attempt(day)).await, "day {day}");
    }
    assert!(claims(&store, attempt(5)).await);
}
