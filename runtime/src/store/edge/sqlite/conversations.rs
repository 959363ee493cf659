//! Conversations, as clients list them.

use rusqlite::Connection;

use crate::domain::ConversationSummary;
use crate::store::edge::{ConversationsQuery, rows};
use crate::store::select;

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
    let params = (name, before.map(|run| run.0), limit);
    let found: Vec<_> = select(connection, &sql, params, |row| rows::conversation_summary(row))?;
    Ok(found.into_iter().flatten().collect())
}
