//! Deleting what is old, in steps so small that runs in progress do not notice.

use jiff::Timestamp;

use super::sql::{Sql, sql};

/// They change no row once there is nothing left to delete.
pub fn some(cutoff: Timestamp) -> Vec<Sql> {
    let tasks = "WITH old AS (SELECT id FROM tasks WHERE settled_at < $1 LIMIT 100),
                      its_runs AS (DELETE FROM task_runs WHERE task IN (TABLE old)),
                      its_artifacts AS (DELETE FROM task_artifacts WHERE task IN (TABLE old))
                 DELETE FROM tasks WHERE id IN (TABLE old)";
    let runs = "WITH old AS (
                    SELECT id FROM runs WHERE ended_at < $1 AND NOT EXISTS (SELECT FROM task_runs WHERE run = id) LIMIT 50
                ),
                its_events AS (DELETE FROM events WHERE run = ANY (ARRAY(TABLE old))),
                its_attempts AS (DELETE FROM attempts WHERE run = ANY (ARRAY(TABLE old))),
                its_decisions AS (DELETE FROM decisions WHERE run = ANY (ARRAY(TABLE old))),
                its_text AS (DELETE FROM long_texts WHERE run = ANY (ARRAY(TABLE old))),
                its_turn AS (DELETE FROM conversation_runs WHERE run = ANY (ARRAY(TABLE old))),
                its_denials AS (DELETE FROM run_denials WHERE run = ANY (ARRAY(TABLE old)))
                DELETE FROM runs WHERE id = ANY (ARRAY(TABLE old))";
    // Only from the feed's start, up to the first change that must stay. The newest always does.
    let changes = "WITH oldest AS (SELECT seq, at FROM changes ORDER BY seq LIMIT 1000)
                   DELETE FROM changes WHERE seq < least(
                       (SELECT max(seq) FROM oldest),
                       (SELECT min(seq) FROM oldest WHERE at >= $1),
                       (SELECT min(cursor) + 1 FROM receivers))";
    [tasks, runs, changes].map(|text| sql!(text, cutoff)).into()
}

pub fn conversations() -> Sql {
    sql!(
        "DELETE FROM conversations WHERE NOT EXISTS (SELECT FROM conversation_runs WHERE conversation = name)"
    )
}

/// One that no task needs, and of which nothing has been uploaded since `cutoff`.
pub fn unused_artifact(cutoff: Timestamp) -> Sql {
    sql!(
        "SELECT digest FROM artifacts WHERE uploaded_at < $1
         AND NOT EXISTS (SELECT FROM task_artifacts WHERE digest = artifacts.digest) LIMIT 1",
        cutoff,
    )
}

/// From then on no task can take it up.
pub fn some_of_artifact(digest: &str) -> Vec<Sql> {
    let steps = [
        "UPDATE artifacts SET bytes = NULL WHERE digest = $1",
        "DELETE FROM pieces WHERE digest = $1 AND number IN (SELECT number FROM pieces WHERE digest = $1 LIMIT 16)",
        "DELETE FROM artifacts WHERE digest = $1 AND NOT EXISTS (SELECT FROM pieces WHERE digest = $1)",
    ];
    steps.map(|text| sql!(text, digest)).into()
}
