//! The items of a request's `input`.

use serde::Deserialize;
use serde_json::json;

use super::tools::{CUSTOM_INPUT, Tool, function_name};
use crate::api::compatible::content::{TextOrList, input_of, only_text, required, result};
use crate::domain::{Message, Part, Role};

#[derive(Deserialize)]
#[serde(try_from = "ItemFields")]
pub enum Item {
    System(String),
    Said(Message),
    Call(Part),
    Result(Part),
    Tools(Vec<Tool>),
    /// The id of an item in an earlier response.
    Reference(String),
    /// Replies have none, so it came from elsewhere, and only its own model could take it back.
    Reasoning,
}

#[derive(Deserialize)]
#[serde(expecting = "an item")]
struct ItemFields {
    r#type: Option<ItemType>,
    id: Option<String>,
    role: Option<ItemRole>,
    content: Option<TextOrList<ContentPart>>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    arguments: Option<String>,
    input: Option<String>,
    output: Option<TextOrList<ContentPart>>,
    tools: Option<Vec<Tool>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ItemType {
    Message,
    FunctionCall,
    FunctionCallOutput,
    CustomToolCall,
    CustomToolCallOutput,
    AdditionalTools,
    ItemReference,
    Reasoning,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ItemRole {
    System,
    Developer,
    User,
    Assistant,
}

#[derive(Deserialize)]
#[serde(try_from = "PartFields")]
struct ContentPart(Part);

#[derive(Deserialize)]
#[serde(expecting = "a part with a `type`")]
struct PartFields {
    r#type: PartType,
    text: Option<String>,
    refusal: Option<String>,
    image_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PartType {
    #[serde(alias = "text", alias = "output_text", alias = "reasoning_text")]
    InputText,
    Refusal,
    InputImage,
}

impl From<String> for Item {
    fn from(text: String) -> Self {
        Self::Said(Message { role: Role::User, parts: vec![Part::Text { text }] })
    }
}

impl TryFrom<ItemFields> for Item {
    type Error = String;

    fn try_from(item: ItemFields) -> Result<Self, String> {
        let parts = |list: TextOrList<ContentPart>| list.0.into_iter().map(|ContentPart(part)| part);
        let untyped = if item.role.is_none() && item.id.is_some() {
            ItemType::ItemReference
        } else {
            ItemType::Message
        };
        let input = match item.r#type.unwrap_or(untyped) {
            ItemType::Message => {
                let (role, parts) = (required(item.role, "role")?, parts(required(item.content, "content")?));
                return Ok(match role {
                    ItemRole::System | ItemRole::Developer => Self::System(only_text(parts)?),
                    ItemRole::User => Self::Said(Message { role: Role::User, parts: parts.collect() }),
                    ItemRole::Assistant => {
                        Self::Said(Message { role: Role::Assistant, parts: parts.collect() })
                    }
                });
            }
            ItemType::FunctionCallOutput | ItemType::CustomToolCallOutput => {
                let (id, output) = (required(item.call_id, "call_id")?, required(item.output, "output")?);
                return result(id, parts(output), false).map(Self::Result);
            }
            ItemType::AdditionalTools => return required(item.tools, "tools").map(Self::Tools),
            ItemType::ItemReference => return required(item.id, "id").map(Self::Reference),
            ItemType::Reasoning => return Ok(Self::Reasoning),
            ItemType::FunctionCall => input_of(&required(item.arguments, "arguments")?),
            ItemType::CustomToolCall => json!({CUSTOM_INPUT: required(item.input, "input")?}).into(),
        };
        let name = function_name(item.namespace.as_deref(), &required(item.name, "name")?);
        Ok(Self::Call(Part::Call {
            id: required(item.call_id, "call_id")?,
            name,
            input,
            provider_state: None,
        }))
    }
}

impl From<String> for ContentPart {
    fn from(text: String) -> Self {
        Self(Part::Text { text })
    }
}

impl TryFrom<PartFields> for ContentPart {
    type Error = String;

    fn try_from(fields: PartFields) -> Result<Self, String> {
        Ok(Self(match fields.r#type {
            PartType::InputText => Part::Text { text: required(fields.text, "text")? },
            PartType::Refusal => Part::Text { text: required(fields.refusal, "refusal")? },
            PartType::InputImage => Part::Image { url: required(fields.image_url, "image_url")? },
        }))
    }
}
