//! JSON whose shape is the caller's own, and which iop only carries.

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::limits::JSON_DEPTH_MAX;

/// A JSON value kept as compact text. As a [`Value`] it could take a hundred times the memory.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct RawJson(Box<RawValue>);

impl RawJson {
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    pub fn is_object(&self) -> bool {
        self.as_str().starts_with('{')
    }

    /// The response schema that stands for OpenAI's `json_object`.
    pub fn is_any_object(&self) -> bool {
        self.as_str() == r#"{"type":"object"}"#
    }

    /// For the few places that must look inside.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(self.as_str()).unwrap_or_default()
    }

    /// Such a value could be stored, and then not be read back.
    pub fn is_too_deep(&self) -> bool {
        let (mut depth, mut in_string) = (0, false);
        let mut bytes = self.as_str().bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => in_string = !in_string,
                b'\\' => _ = bytes.next(),
                b'[' | b'{' if !in_string && depth == JSON_DEPTH_MAX => return true,
                b'[' | b'{' if !in_string => depth += 1,
                b']' | b'}' if !in_string => depth -= 1,
                _ => {}
            }
        }
        false
    }
}

/// As [`RawJson::is_too_deep`], for a value that has been parsed.
pub fn is_too_deep(value: &Value) -> bool {
    RawJson::from(value).is_too_deep()
}

impl From<&Value> for RawJson {
    fn from(value: &Value) -> Self {
        Self(serde_json::value::to_raw_value(value).expect("a `Value` has only strings as keys"))
    }
}

impl From<Value> for RawJson {
    fn from(value: Value) -> Self {
        Self::from(&value)
    }
}

impl std::fmt::Display for RawJson {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The order of an object's keys makes no difference.
impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        let (this, that) = (self.as_str(), other.as_str());
        this == that || (this.len() == that.len() && self.to_value() == other.to_value())
    }
}

/// The value is written out again as it is read, since `RawValue` itself keeps white space and
/// cannot be read inside a tagged enum.
impl<'de> Deserialize<'de> for RawJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_transcode::Transcoder::new(deserializer);
        serde_json::value::to_raw_value(&value).map(Self).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn raw(text: &str) -> RawJson {
        serde_json::from_str(text).unwrap()
    }

    #[test]
    fn it_is_compact_and_equal_whatever_the_order_of_keys() {
        assert_eq!(raw("{ \"b\": [1, 2.5],\n \"a\": null }").as_str(), r#"{"b":[1,2.5],"a":null}"#);
        assert_eq!(raw(r#"{"a":1,"b":2}"#), raw(r#"{"b":2,"a":1}"#));
        assert_ne!(raw(r#"{"a":1,"b":2}"#), raw(r#"{"a":2,"b":1}"#));
    }

    #[test]
    fn brackets_in_a_string_are_no_depth() {
        let nested = |depth| raw(&format!(r#"{}"\"[{{"{}"#, "[".repeat(depth), "]".repeat(depth)));
        assert!(!nested(JSON_DEPTH_MAX).is_too_deep());
        assert!(nested(JSON_DEPTH_MAX + 1).is_too_deep());
    }
}
