//! What chat completions and responses have in common.

use serde::Deserialize;
use serde_json::json;

use crate::api::ApiError;
use crate::domain::{RawJson, ToolChoice};

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FormatType {
    Text,
    JsonObject,
    JsonSchema,
}

impl FormatType {
    /// `given` is what the request has in the `key` of its `field`.
    pub fn schema(self, given: Option<RawJson>, field: &str, key: &str) -> Result<Option<RawJson>, ApiError> {
        match (self, given) {
            (Self::Text, _) => Ok(None),
            (Self::JsonObject, _) => Ok(Some(json!({"type": "object"}).into())),
            (Self::JsonSchema, None) => {
                Err(ApiError::invalid(format!("`{field}`: missing field `{key}`")).about(field))
            }
            (Self::JsonSchema, given) => Ok(given),
        }
    }
}

/// A response names its function at the top, and a chat completion inside `function`.
#[derive(Deserialize)]
struct NamedChoice {
    name: Option<String>,
    function: Option<Box<NamedChoice>>,
}

pub fn tool_choice(choice: Option<&RawJson>) -> Result<ToolChoice, ApiError> {
    match choice.map(RawJson::as_str) {
        None | Some(r#""auto""#) => Ok(ToolChoice::Auto),
        Some(r#""none""#) => Ok(ToolChoice::None),
        Some(r#""required""#) => Ok(ToolChoice::Required),
        Some(other) => {
            let named = serde_json::from_str(other).ok();
            let name = named.and_then(|NamedChoice { name, function }| function.map_or(name, |it| it.name));
            name.map(ToolChoice::Function).ok_or_else(|| {
                let message = "`tool_choice` must be auto, none, required, or one function by name";
                ApiError::unsupported(message).about("tool_choice")
            })
        }
    }
}
