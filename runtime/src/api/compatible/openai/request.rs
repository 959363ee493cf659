//! The body of `POST /v1/chat/completions`. Fields that are not named here are ignored.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::shapes::{FormatType, tool_choice};
use crate::api::ApiError;
use crate::api::compatible::chat_request::{ChatRequest, refuse_used};
use crate::api::compatible::content::{
    TextOrList, Words, input_of, no_parameters, only_text, present, required, result,
};
use crate::domain::{Function, Message, Part, RawJson, Role, Sampling};

#[derive(Deserialize)]
pub struct CompletionBody {
    model: String,
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<RawJson>,
    parallel_tool_calls: Option<bool>,
    response_format: Option<ResponseFormat>,
    max_completion_tokens: Option<u32>,
    max_tokens: Option<u32>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    #[serde(default)]
    stop: Words,
    reasoning_effort: Option<String>,
    metadata: Option<RawJson>,

    n: Option<u32>,
    logprobs: Option<bool>,
    #[serde(default)]
    modalities: Words,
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
#[serde(try_from = "MessageFields")]
enum ChatMessage {
    System(String),
    Said(Message),
    Result(Part),
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct MessageFields {
    role: MessageRole,
    #[serde(default, deserialize_with = "present")]
    content: Option<TextOrList<ContentPart>>,
    tool_calls: Option<Vec<ToolCall>>,
    tool_call_id: Option<String>,
    refusal: Option<String>,
    audio: Option<IgnoredAny>,
    function_call: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum MessageRole {
    System,
    Developer,
    User,
    Assistant,
    Tool,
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
    image_url: Option<ImageUrl>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PartType {
    Text,
    Refusal,
    ImageUrl,
}

#[derive(Deserialize)]
struct ImageUrl {
    url: String,
}

#[derive(Deserialize)]
struct ToolCall {
    id: String,
    function: CalledFunction,
}

#[derive(Deserialize)]
struct CalledFunction {
    name: String,
    arguments: String,
}

#[derive(Deserialize)]
struct Tool {
    r#type: ToolType,
    function: OfferedFunction,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ToolType {
    Function,
}

#[derive(Deserialize)]
struct OfferedFunction {
    name: String,
    description: Option<String>,
    parameters: Option<RawJson>,
}

#[derive(Deserialize)]
struct ResponseFormat {
    r#type: FormatType,
    json_schema: Option<Schema>,
}

#[derive(Deserialize)]
struct Schema {
    schema: RawJson,
    strict: Option<bool>,
}

pub fn read(body: CompletionBody) -> Result<ChatRequest, ApiError> {
    refuse_used(&[
        ("n", body.n.is_some_and(|n| n != 1), "a run has one answer, so send a request for each"),
        ("logprobs", body.logprobs == Some(true), "leave it out"),
        ("modalities", body.modalities.0.iter().any(|kind| kind != "text"), "answers are text"),
        ("audio", body.audio.is_some(), "answers are text"),
        ("functions", body.functions.is_some_and(|all| !all.is_empty()), "use `tools`"),
        ("function_call", body.function_call.is_some(), "use `tool_choice`"),
        ("web_search_options", body.web_search_options.is_some(), "leave it out"),
        ("moderation", body.moderation.is_some(), "leave it out"),
    ])?;
    let (response_schema, response_strict) = match body.response_format {
        Some(ResponseFormat { r#type, json_schema }) => {
            let (schema, strict) = json_schema.map(|it| (it.schema, it.strict)).unzip();
            (r#type.schema(schema, "response_format", "json_schema")?, strict == Some(Some(true)))
        }
        None => (None, false),
    };
    let mut chat = ChatRequest {
        model: body.model,
        functions: body.tools.into_iter().flatten().map(Function::from).collect(),
        tool_choice: tool_choice(body.tool_choice.as_ref())?,
        single_call: body.parallel_tool_calls == Some(false),
        response_schema,
        response_strict,
        sampling: Sampling {
            max_tokens: body.max_completion_tokens.or(body.max_tokens),
            temperature: body.temperature,
            top_p: body.top_p,
            stop: body.stop.0,
            effort: body.reasoning_effort,
        },
        metadata: body.metadata,
        stream: body.stream == Some(true),
        stream_usage: body.stream_options.is_some_and(|options| options.include_usage == Some(true)),
        ..ChatRequest::default()
    };
    for message in body.messages {
        match message {
            ChatMessage::System(text) => chat.system.push(text),
            ChatMessage::Said(message) => chat.messages.push(message),
            ChatMessage::Result(result) => chat.push_result(result),
        }
    }
    Ok(chat)
}

impl TryFrom<MessageFields> for ChatMessage {
    type Error = String;

    fn try_from(
        MessageFields { role, content, tool_calls, tool_call_id, refusal, audio, function_call }: MessageFields,
    ) -> Result<Self, String> {
        if audio.is_some() || function_call.is_some() {
            return Err(
                "`audio` and `function_call` cannot be honoured; use `content` and `tool_calls`".to_owned()
            );
        }
        let content = match role {
            MessageRole::Assistant => content.unwrap_or_default(),
            _ => required(content, "content")?,
        };
        let parts = content.0.into_iter().map(|ContentPart(part)| part);
        Ok(match role {
            MessageRole::System | MessageRole::Developer => Self::System(only_text(parts)?),
            MessageRole::User => Self::Said(Message { role: Role::User, parts: parts.collect() }),
            MessageRole::Assistant => {
                let calls = tool_calls.unwrap_or_default().into_iter().map(Part::from);
                Self::Said(Message {
                    role: Role::Assistant,
                    parts: parts.chain(refusal.map(|text| Part::Text { text })).chain(calls).collect(),
                })
            }
            MessageRole::Tool => Self::Result(result(required(tool_call_id, "tool_call_id")?, parts, false)?),
        })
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
            PartType::Text => Part::Text { text: required(fields.text, "text")? },
            PartType::Refusal => Part::Text { text: required(fields.refusal, "refusal")? },
            PartType::ImageUrl => Part::Image { url: required(fields.image_url, "image_url")?.url },
        }))
    }
}

impl From<ToolCall> for Part {
    fn from(ToolCall { id, function: CalledFunction { name, arguments } }: ToolCall) -> Self {
        Self::Call { id, name, input: input_of(&arguments), provider_state: None }
    }
}

impl From<Tool> for Function {
    fn from(Tool { r#type: ToolType::Function, function }: Tool) -> Self {
        Self {
            name: function.name,
            description: function.description.unwrap_or_default(),
            parameters: function.parameters.unwrap_or_else(no_parameters),
        }
    }
}
