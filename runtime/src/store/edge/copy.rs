//! Copying one store into another that is empty, table by table, in one transaction.

use std::cell::Cell;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use futures_util::stream::LocalBoxStream;
use ring::digest::{Context, SHA256};

pub(super) use super::value::Value;
use super::{postgres, sqlite};
use crate::config::StorePlace;
use crate::host::Host;
use crate::store::{OpenError, StoreError};

pub struct Table {
    pub name: &'static str,
    pub columns: &'static str,
}

/// All that an edge keeps. The index for search is made again, and the lease belongs to its database.
pub(super) const TABLES: &[Table] = {
    const fn table(name: &'static str, columns: &'static str) -> Table {
        Table { name, columns }
    }
    &[
        table("identity", "certificate, key"),
        table("tokens", "name, record"),
        table("nodes", "alias, record"),
        table("accounts", "node, target, record"),
        table(
            "runs",
            "number, id, idempotency_key, state, node, cancelled, waits_long, created_at, started_at, ended_at, ending, request, text",
        ),
        table("events", "run, seq, at, body"),
        table("attempts", "run, number, node, target, node_store, cursor, refused, failure"),
        table("decisions", "run, approval, allow"),
        table("long_texts", "run, first_seq, last_seq, bytes"),
        table("run_denials", "run, denials"),
        table("conversations", "name, record"),
        table("conversation_runs", "run, conversation"),
        table("changes", "seq, at, body"),
        table("receivers", "id, cursor"),
        table("hourly_use", "hour, target, runs, input_tokens, output_tokens"),
        // Before the tasks, for the first of which SQLite would add a row here.
        table("sequences", "name, seq"),
        table("tasks", "id, idempotency_key, repository, is_open, settled_at, group_name, record"),
        table("task_runs", "run, task"),
        table("artifacts", "digest, bytes, uploaded_at"),
        table("pieces", "digest, number, data"),
        table("task_artifacts", "task, digest"),
    ]
};

pub type Rows<'a> = LocalBoxStream<'a, Result<Vec<Value>, StoreError>>;

/// A store that no edge can use meanwhile, inside a transaction.
#[async_trait(?Send)]
pub trait Tables {
    async fn count(&self, table: &Table) -> Result<u64, StoreError>;
    /// In any order.
    async fn read(&self, table: &Table) -> Result<Rows<'_>, StoreError>;
    async fn write(&self, table: &Table, rows: Rows<'_>) -> Result<(), StoreError>;
    /// Commits what was written, and indexes it.
    async fn finish(&self) -> Result<(), StoreError>;
}

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("there is no edge's store at {0}; name the edge's `data_dir`, its edge.yaml, or its database")]
    NoSource(String),
    #[error("the store at {0} is not empty, and was not changed; name a new folder or a new database")]
    NotEmpty(String),
    #[error(
        "the copy of `{0}` differs from the original, so nothing was kept; check both disks, and try again"
    )]
    Differs(&'static str),
    #[error("the copy failed: {0}; the original is as it was")]
    Store(#[from] StoreError),
}

/// How far a copy has come. Each row is counted when it is copied, and again when it is checked.
#[derive(Default)]
pub struct Progress {
    pub done: Cell<u64>,
    pub total: Cell<u64>,
}

/// Gives the count of each table's rows.
pub async fn copy(
    host: &Host,
    from: &StorePlace,
    to: &StorePlace,
    progress: &Progress,
) -> Result<Vec<(&'static str, u64)>, CopyError> {
    if matches!(from, StorePlace::Sqlite(folder) if !sqlite::exists(host, folder)) {
        return Err(CopyError::NoSource(from.to_string()));
    }
    let (source, mut counts) = (open(host, from).await?, Vec::new());
    for table in TABLES {
        counts.push((table.name, source.count(table).await?));
    }
    progress.total.set(2 * counts.iter().map(|(_, count)| count).sum::<u64>());
    if progress.total.get() == 0 {
        return Err(CopyError::NoSource(from.to_string()));
    }
    let target = open(host, to).await?;
    for table in TABLES {
        if target.count(table).await? > 0 {
            return Err(CopyError::NotEmpty(to.to_string()));
        }
    }

    let tally = |sum: &Cell<u128>, row: &[Value]| {
        sum.set(sum.get().wrapping_add(digest(row)));
        progress.done.update(|done| done + 1);
    };
    for table in TABLES {
        // A sum of digests does not depend on the order of the rows.
        let (original, copied) = (Cell::new(0), Cell::new(0));
        target
            .write(table, Box::pin(source.read(table).await?.inspect_ok(|row| tally(&original, row))))
            .await?;
        target.read(table).await?.map_ok(|row| tally(&copied, &row)).try_collect::<()>().await?;
        if original != copied {
            return Err(CopyError::Differs(table.name));
        }
    }
    target.finish().await?;
    Ok(counts)
}

async fn open(host: &Host, place: &StorePlace) -> Result<Box<dyn Tables>, OpenError> {
    Ok(match place {
        StorePlace::Sqlite(folder) => Box::new(sqlite::SqliteTables::open(host, folder)?),
        StorePlace::Postgres(url) => Box::new(postgres::PostgresTables::open(host, url).await?),
    })
}

fn digest(row: &[Value]) -> u128 {
    let mut digest = Context::new(&SHA256);
    for value in row {
        let (kind, number, bytes) = match value {
            Value::Null | Value::List(_) => (0, 0, &[][..]),
            Value::Integer(number) => (1, number.cast_unsigned(), &[][..]),
            Value::Real(number) => (2, number.to_bits(), &[][..]),
            Value::Bytes(bytes) => (3, bytes.len() as u64, &bytes[..]),
        };
        [&[kind][..], &number.to_le_bytes(), bytes].into_iter().for_each(|part| digest.update(part));
    }
    u128::from_le_bytes(*digest.finish().as_ref().first_chunk().expect("a SHA-256 has 32 bytes"))
}
