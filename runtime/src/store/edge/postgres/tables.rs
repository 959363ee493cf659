//! Whole tables, for a [copy](crate::store::edge::copy).

use std::pin::pin;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use tokio_postgres::binary_copy::BinaryCopyInWriter;

use super::connection::Connection;
use super::search::Index;
use super::sql::sql;
use crate::config::DatabaseUrl;
use crate::host::Host;
use crate::store::edge::copy::{Rows, Table, Tables, Value};
use crate::store::edge::rows::Columns;
use crate::store::{OpenError, StoreError};

pub struct PostgresTables {
    connection: Connection,
    index: Index,
}

impl PostgresTables {
    /// Locks the lease, so that no edge can lead until this is dropped.
    pub async fn open(host: &Host, url: &DatabaseUrl) -> Result<Self, OpenError> {
        let (server, connection) = super::connect(host, url).await?;
        let lock = async {
            connection
                .client
                .batch_execute("SET enable_seqscan = on; SET statement_timeout = 0; BEGIN")
                .await?;
            connection
                .query(&sql!("SELECT FROM lease WHERE expires_at < clock_timestamp() FOR UPDATE SKIP LOCKED"))
                .await
        };
        let cause = match lock.await {
            Ok(free) if free.is_empty() => "an edge or another copy is using it; stop that first".to_owned(),
            Ok(_) => return Ok(Self { connection, index: Index::new(&server) }),
            Err(error) => error.to_string(),
        };
        Err(OpenError::Postgres { place: url.to_string(), cause })
    }
}

#[async_trait(?Send)]
impl Tables for PostgresTables {
    async fn count(&self, table: &Table) -> Result<u64, StoreError> {
        self.connection
            .client
            .query_one(&format!("SELECT count(*) FROM {}", table.name), &[])
            .await?
            .number("count")
    }

    async fn read(&self, Table { name, columns }: &Table) -> Result<Rows<'_>, StoreError> {
        let rows = self
            .connection
            .client
            .query_raw(&format!("SELECT {columns} FROM {name}"), [Value::Null; 0])
            .await?;
        Ok(Box::pin(rows.map(|row| {
            let row = row?;
            (0..row.len()).map(|column| Ok(row.try_get(column)?)).collect()
        })))
    }

    async fn write(&self, Table { name, columns }: &Table, mut rows: Rows<'_>) -> Result<(), StoreError> {
        let client = &self.connection.client;
        let described = client.prepare(&format!("SELECT {columns} FROM {name}")).await?;
        let kinds = Vec::from_iter(described.columns().iter().map(|column| column.type_().clone()));
        let sink = client.copy_in(&format!("COPY {name} ({columns}) FROM STDIN BINARY")).await?;
        let mut writer = pin!(BinaryCopyInWriter::new(sink, &kinds));
        while let Some(row) = rows.try_next().await? {
            writer.as_mut().write_raw(row).await?;
        }
        Ok(writer.finish().await.map(drop)?)
    }

    async fn finish(&self) -> Result<(), StoreError> {
        let commit = "SELECT setval(pg_get_serial_sequence('runs', 'number'), max(number)) FROM runs; COMMIT";
        self.connection.client.batch_execute(commit).await?;
        self.index.catch_up().await?;
        Ok(self.connection.client.batch_execute("ANALYZE runs").await?)
    }
}
