//! Conversations, as clients list them.

use rusqlite::{Connection, Row};

use super::rows::readable;
use crate::domain::{ConversationSummary, RunId};
use crate::store::edge::{Conversation, ConversationsQuery};
use crate::store::{Time, select};

pub fn page(
    connection: &Connection,
    query: ConversationsQuery,
) -> rusqlite::Result<Vec<ConversationSummary>> {
    let ConversationsQuery { name, limit, before } = query;
    let named = if name.is_some() { "conversation = ?1" } else { "?1 IS NULL" };
    // Runs' ids begin with their times.
    let sql = format!(
        "SELECT name, record, turns, last_run, created_at
         FROM (SELECT conversation, count(*) AS turns, max(run) AS last_run
               FROM conversation_runs WHERE {named} GROUP BY conversation)
         JOIN conversations ON name = conversation JOIN runs ON id = last_run
         WHERE (?2 IS NULL OR last_run < ?2)
           AND iif(json_valid(record), ended_at IS NULL OR record ->> 'has_history' OR record ->> 'session' IS NOT NULL, 0)
         ORDER BY last_run DESC LIMIT ?3"
    );
    let found: Vec<_> = select(connection, &sql, (name, before.map(|run| run.0), limit), summary)?;
    Ok(found.into_iter().flatten().collect())
}

fn summary(row: &Row) -> rusqlite::Result<Option<ConversationSummary>> {
    let Some(Conversation { target, agentic, cwd, account, session, .. }) = readable(row, "record") else {
        return Ok(None);
    };
    let (node, served_by) = account.map(|account| (account.node, account.target)).unzip();
    Ok(Some(ConversationSummary {
        name: row.get("name")?,
        target,
        agentic,
        cwd,
        node,
        served_by,
        session,
        turns: row.get("turns")?,
        last_run: RunId(row.get("last_run")?),
        last_run_at: row.get::<_, Time>("created_at")?.0,
    }))
}
