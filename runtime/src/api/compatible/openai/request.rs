//! The body of `POST /v1/chat/completions`. Fields that are not named here are ignored.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::ApiError;
use crate::api::compatible::ask::{Ask, TextOrList, TextPart, refuse_used};
use crate::domain::{Function, Message, Part, Role, Sampling, ToolChoice};

#[derive(Deserialize)]
pub struct Body {
    model: String,
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<Value>,
    parallel_tool_calls: Option<bool>,
    response_format: Option<ResponseFormat>,
    max_completion_tokens: Option<u32>,
    max_tokens: Option<u32>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    #[serde(default)]
    stop: TextOrList<String>,
    metadata: Option<Value>,

    n: Option<u32>,
    logprobs: Option<bool>,
    modalities: Option<Vec<String>>,
    functions: Option<Vec<IgnoredAny>>,
    function_call: Option<IgnoredAny>,
    audio: Option<IgnoredAny>,
    web_search_options: Option<IgnoredAny>,
    moderation: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum ChatMessage {
    System {
        content: TextOrList<TextPart>,
    },
    Developer {
        content: TextOrList<TextPart>,
    },
    User {
        content: TextOrList<ContentPart>,
    },
    Assistant {
        #[serde(default)]
        content: TextOrList<ContentPart>,
        tool_calls: Option<Vec<ToolCall>>,
    },
    Tool {
        tool_call_id: String,
        content: TextOrList<TextPart>,
    },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart {
    Text { text: String },
    Refusal { refusal: String },
    ImageUrl { image_url: ImageUrl },
}

#[derive(Deserialize)]
struct ImageUrl {
    url: String,
}

#[derive(Deserialize)]
struct ToolCall {
    id: String,
    function: Called,
}

#[derive(Deserialize)]
struct Called {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tool {
    Function { function: Offered },
}

#[derive(Deserialize)]
struct Offered {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    JsonObject,
    JsonSchema { json_schema: Schema },
}

#[derive(Deserialize)]
struct Schema {
    schema: Value,
    strict: Option<bool>,
}

pub fn read(body: Body) -> Result<Ask, ApiError> {
    refuse_used(&[
        ("n", body.n.is_some_and(|n| n != 1), "a run has one answer, so send a request for each"),
        ("logprobs", body.logprobs == Some(true), "leave it out"),
        ("modalities", body.modalities.iter().flatten().any(|kind| kind != "text"), "answers are text"),
        ("audio", body.audio.is_some(), "answers are text"),
        ("functions", body.functions.is_some_and(|all| !all.is_empty()), "use `tools`"),
        ("function_call", body.function_call.is_some(), "use `tool_choice`"),
        ("web_search_options", body.web_search_options.is_some(), "leave it out"),
        ("moderation", body.moderation.is_some(), "leave it out"),
    ])?;
    let (response_schema, response_strict) = match body.response_format {
        None | Some(ResponseFormat::Text) => (None, false),
        Some(ResponseFormat::JsonObject) => (Some(json!({"type": "object"})), false),
        Some(ResponseFormat::JsonSchema { json_schema }) => {
            (Some(json_schema.schema), json_schema.strict == Some(true))
        }
    };
    let mut ask = Ask {
        model: body.model,
        functions: body.tools.into_iter().flatten().map(Function::from).collect(),
        tool_choice: body.tool_choice.as_ref().map_or(Ok(ToolChoice::Auto), tool_choice)?,
        single_call: body.parallel_tool_calls == Some(false),
        response_schema: response_schema.map(Into::into),
        response_strict,
        sampling: Sampling {
            max_tokens: body.max_completion_tokens.or(body.max_tokens),
            temperature: body.temperature,
            top_p: body.top_p,
            stop: body.stop.0,
        },
        metadata: body.metadata.map(Into::into),
        stream: body.stream == Some(true),
        stream_usage: body.stream_options.is_some_and(|options| options.include_usage == Some(true)),
        ..Ask::default()
    };
    for (index, message) in body.messages.into_iter().enumerate() {
        add_message(&mut ask, message).map_err(|error| {
            ApiError::invalid(format!(
                "`messages[{index}].tool_calls` has arguments that are not JSON: {error}"
            ))
        })?;
    }
    Ok(ask)
}

fn add_message(ask: &mut Ask, message: ChatMessage) -> serde_json::Result<()> {
    let parts = |content: TextOrList<ContentPart>| content.0.into_iter().map(Part::from).collect::<Vec<_>>();
    match message {
        ChatMessage::System { content } | ChatMessage::Developer { content } => {
            ask.system.push(content.joined())
        }
        ChatMessage::User { content } => {
            ask.messages.push(Message { role: Role::User, parts: parts(content) })
        }
        ChatMessage::Assistant { content, tool_calls } => {
            let mut parts = parts(content);
            for ToolCall { id, function: Called { name, arguments } } in tool_calls.into_iter().flatten() {
                let input = if arguments.is_empty() { json!({}) } else { serde_json::from_str(&arguments)? };
                parts.push(Part::Call { id, name, input: input.into(), provider_state: None });
            }
            ask.messages.push(Message { role: Role::Assistant, parts });
        }
        ChatMessage::Tool { tool_call_id, content } => {
            let result = Part::Result { id: tool_call_id, output: content.joined(), failed: false };
            // The results of one turn's calls are one message.
            match ask.messages.last_mut() {
                Some(last) if matches!(last.parts.last(), Some(Part::Result { .. })) => {
                    last.parts.push(result)
                }
                _ => ask.messages.push(Message { role: Role::User, parts: vec![result] }),
            }
        }
    }
    Ok(())
}

fn tool_choice(choice: &Value) -> Result<ToolChoice, ApiError> {
    match (choice.as_str(), choice["function"]["name"].as_str()) {
        (Some("auto"), _) => Ok(ToolChoice::Auto),
        (Some("none"), _) => Ok(ToolChoice::None),
        (Some("required"), _) => Ok(ToolChoice::Required),
        (_, Some(name)) => Ok(ToolChoice::Function(name.to_owned())),
        _ => {
            Err(ApiError::unsupported("`tool_choice` must be auto, none, required, or one function by name"))
        }
    }
}

impl From<String> for ContentPart {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

impl From<ContentPart> for Part {
    fn from(part: ContentPart) -> Self {
        match part {
            ContentPart::Text { text } | ContentPart::Refusal { refusal: text } => Self::Text { text },
            ContentPart::ImageUrl { image_url } => Self::Image { url: image_url.url },
        }
    }
}

impl From<Tool> for Function {
    fn from(Tool::Function { function }: Tool) -> Self {
        Self {
            name: function.name,
            description: function.description.unwrap_or_default(),
            parameters: function
                .parameters
                .unwrap_or_else(|| json!({"type": "object", "properties": {}}))
                .into(),
        }
    }
}
