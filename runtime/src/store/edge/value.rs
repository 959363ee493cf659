//! What one column holds, in a form that both stores take.

use jiff::Timestamp;
use serde::Serialize;

use crate::domain::{Digest, RunId};

/// Text is its bytes, and a flag is 0 or 1.
#[derive(Clone)]
pub enum Value {
    Null,
    Integer(i64),
    Real(f64),
    Bytes(Vec<u8>),
    List(Vec<Value>),
}

impl Value {
    pub fn json(record: &impl Serialize) -> Self {
        Self::Bytes(serde_json::to_vec(record).expect("what the edge stores has only text as keys"))
    }

    pub fn list<T: Into<Self>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

/// PostgreSQL's driver logs the values of each statement, among which are prompts and a key.
impl std::fmt::Debug for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("…")
    }
}

macro_rules! conversions {
    ($($value:ident: $source:ty => $converted:expr),+ $(,)?) => {$(
        impl From<$source> for Value {
            fn from($value: $source) -> Self {
                $converted
            }
        }
    )+};
}

conversions! {
    flag: bool => Self::Integer(flag.into()),
    number: i64 => Self::Integer(number),
    number: u32 => Self::Integer(number.into()),
    // A cursor is the client's word, and can be more than a column holds.
    number: u64 => Self::Integer(number.try_into().unwrap_or(i64::MAX)),
    number: usize => (number as u64).into(),
    number: f64 => Self::Real(number),
    at: Timestamp => Self::Integer(at.as_millisecond()),
    bytes: &[u8] => Self::Bytes(bytes.to_vec()),
    text: &str => text.as_bytes().into(),
    text: &String => text.as_bytes().into(),
    text: String => Self::Bytes(text.into_bytes()),
    id: &RunId => (&id.0).into(),
    digest: &Digest => digest.as_str().into(),
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
