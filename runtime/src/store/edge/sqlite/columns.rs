//! SQLite's rows, as the readers in [`rows`](crate::store::edge::rows) take them.

use rusqlite::Row;
use rusqlite::types::FromSqlError;

use crate::store::edge::rows::Columns;

impl Columns for Row<'_> {
    type Error = rusqlite::Error;

    fn maybe_text(&self, column: &str) -> rusqlite::Result<Option<&str>> {
        Ok(self.get_ref(column)?.as_str_or_null()?)
    }

    fn maybe_number(&self, column: &str) -> rusqlite::Result<Option<i64>> {
        self.get(column)
    }

    fn damaged(column: &str, why: impl std::fmt::Display) -> rusqlite::Error {
        FromSqlError::Other(format!("`{column}`: {why}").into()).into()
    }
}
