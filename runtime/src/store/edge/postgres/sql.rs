//! A statement with its values, and the rows that come back.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};

use crate::store::StoreError;
use crate::store::edge::rows::Columns;
use crate::store::edge::value::Value;

/// What `check_epoch` raises.
const EPOCH_IS_OVER: &str = "IOP01";

pub struct Sql {
    pub text: &'static str,
    pub values: Vec<Value>,
}

/// `sql!("… $1 …", value)`
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::edge::postgres::sql::Sql { text: $text, values: vec![$($value.into()),*] }
    };
}
pub(super) use sql;

type ConversionError = Box<dyn Error + Send + Sync>;

impl ToSql for Value {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Result<IsNull, ConversionError> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(flag) if *kind == Type::BOOL => (*flag != 0).to_sql(kind, out),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            Self::Real(number) => number.to_sql_checked(kind, out),
            // On the wire, `text` is its bytes too.
            Self::Bytes(bytes) if *kind == Type::TEXT => bytes.to_sql(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
            Self::List(items) => items.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Result<Self, ConversionError> {
        Ok(match *kind {
            Type::BOOL => bool::from_sql(kind, raw)?.into(),
            Type::INT8 => i64::from_sql(kind, raw)?.into(),
            Type::FLOAT8 => f64::from_sql(kind, raw)?.into(),
            _ => raw.into(),
        })
    }

    fn from_sql_null(_: &Type) -> Result<Self, ConversionError> {
        Ok(Self::Null)
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::BOOL | Type::INT8 | Type::FLOAT8) || Text::accepts(kind)
    }
}

struct Text<'a>(&'a str);

impl<'a> FromSql<'a> for Text<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, ConversionError> {
        Ok(Self(str::from_utf8(raw)?))
    }

    fn accepts(kind: &Type) -> bool {
        matches!(*kind, Type::BYTEA | Type::TEXT)
    }
}

impl Columns for Row {
    type Error = StoreError;

    fn maybe_text(&self, column: &str) -> Result<Option<&str>, StoreError> {
        Ok(self.try_get::<_, Option<Text>>(column)?.map(|Text(text)| text))
    }

    fn maybe_number(&self, column: &str) -> Result<Option<i64>, StoreError> {
        match self.try_get(column)? {
            Value::Null => Ok(None),
            Value::Integer(number) => Ok(Some(number)),
            _ => Err(Self::damaged(column, "it is no whole number")),
        }
    }

    fn damaged(column: &str, why: impl std::fmt::Display) -> StoreError {
        StoreError::Postgres(format!("cannot read `{column}`: {why}"))
    }
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        if error.code().map(SqlState::code) == Some(EPOCH_IS_OVER) {
            return Self::Deposed;
        }
        Self::Postgres(match (error.as_db_error(), error.source()) {
            // Its detail is left out, since that may quote a row.
            (Some(said), _) => said.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        })
    }
}
