//! The JSON of a request to a model API. `json!` would parse each `RawJson` that it is given, which
//! can take a hundred times its size.

use serde::{Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};

/// A JSON object whose values are text already. It leaves out nulls and empty lists, which some
/// servers refuse.
#[derive(Default)]
pub struct Object(Vec<(&'static str, Box<RawValue>)>);

impl Object {
    pub fn with(mut self, key: &'static str, value: impl Serialize) -> Self {
        let value = to_raw_value(&value).expect("its keys are strings");
        if !matches!(value.get(), "null" | "[]") {
            self.0.push((key, value));
        }
        self
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

/// An [`Object`], as in `object! {"type": "text", "text": text}`.
macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        Object::default()$(.with($key, $value))*
    };
}
pub(super) use object;
