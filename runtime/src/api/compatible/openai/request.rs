//! The body of `POST /v1/chat/completions`. Fields that are not named here are ignored.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::api::ApiError;
use crate::api::compatible::chat_request::{ChatRequest, refuse_used};
use crate::api::compatible::content::{TextOrList, Words, only_text, present, required};
use crate::domain::{Function, Message, Part, RawJson, Role, Sampling, ToolChoice};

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
    Result(Message),
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct MessageFields {
    role: MessageRole,
    #[serde(default, deserialize_with = "present")]
    content: Option<TextOrList<ContentPart>>,
    tool_calls: Option<Vec<ToolCall>>,
    tool_call_id: Option<String>,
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
struct NamedChoice {
    function: FunctionName,
}

#[derive(Deserialize)]
struct FunctionName {
    name: String,
}

#[derive(Deserialize)]
struct ResponseFormat {
    r#type: FormatType,
    json_schema: Option<Schema>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FormatType {
    Text,
    JsonObject,
    JsonSchema,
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
    let (response_schema, response_strict) =
        match body.response_format.map(|it| (it.r#type, it.json_schema)) {
            None | Some((FormatType::Text, _)) => (None, false),
            Some((FormatType::JsonObject, _)) => (Some(json!({"type": "object"}).into()), false),
            Some((FormatType::JsonSchema, Some(Schema { schema, strict }))) => {
                (Some(schema), strict == Some(true))
            }
            Some((FormatType::JsonSchema, None)) => {
                return Err(ApiError::invalid("`response_format`: missing field `json_schema`")
                    .about("response_format"));
            }
        };
    let mut chat = ChatRequest {
        model: body.model,
        functions: body.tools.into_iter().flatten().map(Function::from).collect(),
        tool_choice: body.tool_choice.as_ref().map_or(Ok(ToolChoice::Auto), tool_choice)?,
        single_call: body.parallel_tool_calls == Some(false),
        response_schema,
        response_strict,
        sampling: Sampling {
            max_tokens: body.max_completion_tokens.or(body.max_tokens),
            temperature: body.temperature,
            top_p: body.top_p,
            stop: body.stop.0,
        },
        metadata: body.metadata,
        stream: body.stream == Some(true),
        stream_usage: body.stream_options.is_some_and(|options| options.include_usage == Some(true)),
        ..ChatRequest::default()
    };
    for message in body.messages {
        match (message, chat.messages.last_mut()) {
            (ChatMessage::System(text), _) => chat.system.push(text),
            // The results of one turn's calls are one message.
            (ChatMessage::Result(result), Some(last))
                if matches!(last.parts.last(), Some(Part::Result { .. })) =>
            {
                last.parts.extend(result.parts);
            }
            (ChatMessage::Said(message) | ChatMessage::Result(message), _) => chat.messages.push(message),
        }
    }
    Ok(chat)
}

fn tool_choice(choice: &RawJson) -> Result<ToolChoice, ApiError> {
    match choice.as_str() {
        r#""auto""# => Ok(ToolChoice::Auto),
        r#""none""# => Ok(ToolChoice::None),
        r#""required""# => Ok(ToolChoice::Required),
        other => match serde_json::from_str(other) {
            Ok(NamedChoice { function }) => Ok(ToolChoice::Function(function.name)),
            Err(_) => {
                let message = "`tool_choice` must be auto, none, required, or one function by name";
                Err(ApiError::unsupported(message).about("tool_choice"))
            }
        },
    }
}

/// A model may write arguments that are no JSON object, and a client then keeps them in its history
/// for good. Most APIs take only an object, so such text is put in one.
fn input_of(arguments: &str) -> RawJson {
    match serde_json::from_str::<RawJson>(arguments) {
        Ok(input) if input.is_object() => input,
        _ if arguments.trim().is_empty() => json!({}).into(),
        _ => json!({"unparsed_arguments": arguments}).into(),
    }
}

impl TryFrom<MessageFields> for ChatMessage {
    type Error = String;

    fn try_from(
        MessageFields { role, content, tool_calls, tool_call_id }: MessageFields,
    ) -> Result<Self, String> {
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
                Self::Said(Message { role: Role::Assistant, parts: parts.chain(calls).collect() })
            }
            MessageRole::Tool => {
                let (id, output) = (required(tool_call_id, "tool_call_id")?, only_text(parts)?);
                Self::Result(Message {
                    role: Role::User,
                    parts: vec![Part::Result { id, output, failed: false }],
                })
            }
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
            parameters: function
                .parameters
                .unwrap_or_else(|| json!({"type": "object", "properties": {}}).into()),
        }
    }
}
