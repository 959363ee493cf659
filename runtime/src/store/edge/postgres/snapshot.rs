//! What the leader reads. Nobody else writes meanwhile, so its statements need no common transaction.

use std::collections::BTreeMap;

use tokio_postgres::Row;

use super::history::{events_after, is_sealed, task, tasks};
use super::session::Session;
use super::sql::sql;
use crate::domain::{RunId, Task};
use crate::store::StoreError;
use crate::store::edge::rows::{self, Columns};
use crate::store::edge::value::Value;
use crate::store::edge::{Found, Lookup, OpenRun, Snapshot};

/// Each request may have megabytes.
const RUNS_AT_ONCE: usize = 64;

pub async fn read(session: &Session) -> Result<Snapshot, StoreError> {
    let runs = open_runs(session).await?;
    let names = Value::list(runs.iter().filter_map(|run| run.request.as_ref()?.conversation.as_ref()));
    let conversation = |row: &Row| Ok(Some(row.text("name")?).zip(row.readable("record")));
    let conversations: Vec<_> = session
        .select(sql!("SELECT * FROM conversations WHERE name = ANY ($1)", names), conversation)
        .await?;
    let tokens: Vec<_> =
        session.select(sql!("SELECT record FROM tokens"), |row| Ok(row.readable("record"))).await?;
    let node = |row: &Row| Ok((row.text("alias")?, row.readable("record").unwrap_or_default()));
    let account = |row: &Row| Ok((rows::account(row)?, row.readable("record").unwrap_or_default()));
    let receiver = |row: &Row| Ok((row.text("id")?, row.number("cursor")?));
    let last_change = sql!("SELECT seq FROM changes ORDER BY seq DESC LIMIT 1");
    let last_task = sql!("SELECT seq FROM sequences WHERE name = 'tasks'");
    Ok(Snapshot {
        runs,
        conversations: conversations.into_iter().flatten().collect(),
        nodes: session.select(sql!("SELECT * FROM nodes"), node).await?,
        accounts: session.select(sql!("SELECT * FROM accounts"), account).await?,
        last_change: session.select_one(last_change, |row| row.number("seq")).await?.unwrap_or(0),
        tasks: tasks(session, sql!("SELECT record FROM tasks WHERE is_open ORDER BY id"), |task| task)
            .await?,
        last_task: session.select_one(last_task, |row| row.number("seq")).await?.unwrap_or(0),
        tokens: tokens.into_iter().flatten().collect(),
        receivers: session.select(sql!("SELECT * FROM receivers"), receiver).await?,
    })
}

/// One page of events is in memory at a time.
async fn open_runs(session: &Session) -> Result<Vec<OpenRun>, StoreError> {
    let sql = sql!("SELECT id FROM runs WHERE ended_at IS NULL ORDER BY number");
    let ids: Vec<String> = session.select(sql, |row| row.text("id")).await?;
    let mut runs = Vec::new();
    for ids in ids.chunks(RUNS_AT_ONCE) {
        let of_these = async |text| session.query(sql!(text, Value::list(ids))).await;
        let mut by_id = BTreeMap::new();
        let sql = "SELECT *, EXISTS (SELECT FROM events WHERE run = id) AS has_events FROM runs WHERE id = ANY ($1)";
        for row in of_these(sql).await? {
            let mut run = OpenRun::from_row(&row)?;
            while row.flag("has_events")?
                && let page @ [_, ..] = &events_after(session, &run.id, run.progress.last_seq).await?[..]
            {
                page.iter().for_each(|event| run.add_event(event));
            }
            by_id.insert(run.id.0.clone(), run);
        }
        for row in of_these("SELECT * FROM attempts WHERE run = ANY ($1) ORDER BY number").await? {
            by_id.get_mut(&row.text("run")?).map(|run| run.add_attempt(&row)).transpose()?;
        }
        for row in of_these("SELECT * FROM decisions WHERE run = ANY ($1)").await? {
            by_id.get_mut(&row.text("run")?).map(|run| run.add_decision(&row)).transpose()?;
        }
        runs.extend(ids.iter().filter_map(|id| by_id.remove(id)));
    }
    Ok(runs)
}

pub async fn look_up(session: &Session, wanted: Lookup) -> Result<Found, StoreError> {
    let Lookup { keys, conversations, tasks, task_keys, artifacts } = wanted;
    let mut found = Found::default();
    if !keys.is_empty() {
        let sql = sql!("SELECT * FROM runs WHERE idempotency_key = ANY ($1)", Value::list(keys));
        let read =
            |row: &Row| Ok((row.text("idempotency_key")?, (RunId(row.text("id")?), row.json("request")?)));
        found.runs = session.select(sql, read).await?;
    }
    if !conversations.is_empty() {
        let sql = sql!("SELECT * FROM conversations WHERE name = ANY ($1)", Value::list(conversations));
        found.conversations = session.select(sql, |row| Ok((row.text("name")?, row.json("record")?))).await?;
    }
    for id in tasks {
        found.tasks.extend(task(session, id).await?.map(|task| (id, task)));
    }
    for key in task_keys {
        let sql = sql!("SELECT record FROM tasks WHERE idempotency_key = $1", &key);
        if let Some(task) = session.select_one(sql, |row| row.json::<Task>("record")).await? {
            found.task_keys.insert(key, task.id);
            found.tasks.insert(task.id, task);
        }
    }
    for artifact in artifacts {
        if is_sealed(session, &artifact).await? {
            found.artifacts.insert(artifact);
        }
    }
    Ok(found)
}
