//! The body of `POST /v1/messages`. Fields that are not named here are ignored.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::ApiError;
use crate::api::compatible::chat_request::{ChatRequest, refuse_used};
use crate::api::compatible::content::{TextOrList, Words, only_text, required, result};
use crate::domain::{Function, Message, Part, RawJson, Role, Sampling, ToolChoice};

/// Claude Code's first system block is a word to its vendor, and differs from one call to the next.
const BILLING_MARK: &str = "x-anthropic-billing-header:";

#[derive(Deserialize)]
pub struct MessagesBody {
    model: String,
    messages: Vec<InputMessage>,
    system: Option<TextContent>,
    stream: Option<bool>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<Choice>,
    output_config: Option<OutputConfig>,
    /// The earlier name of `output_config.format`.
    output_format: Option<Format>,
    max_tokens: Option<u32>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    #[serde(default)]
    stop_sequences: Words,
    metadata: Option<RawJson>,

    container: Option<IgnoredAny>,
    mcp_servers: Option<Vec<IgnoredAny>>,
    thread: Option<Thread>,
    resumption: Option<Resumption>,
    compaction: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Thread {
    r#type: String,
}

#[derive(Deserialize)]
struct Resumption {
    token: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(try_from = "MessageFields")]
enum InputMessage {
    System(String),
    Said(Message),
}

#[derive(Deserialize)]
#[serde(expecting = "a message")]
struct MessageFields {
    role: MessageRole,
    content: TextOrList<Block>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum MessageRole {
    System,
    User,
    Assistant,
}

/// Content in which only text may stand.
#[derive(Deserialize)]
#[serde(try_from = "TextOrList<Block>")]
struct TextContent(String);

/// Empty for a block that is left out.
#[derive(Deserialize)]
#[serde(try_from = "BlockFields")]
struct Block(Option<Part>);

#[derive(Deserialize)]
#[serde(expecting = "a block with a `type`")]
struct BlockFields {
    r#type: BlockType,
    text: Option<String>,
    source: Option<ImageSource>,
    id: Option<String>,
    name: Option<String>,
    input: Option<RawJson>,
    tool_use_id: Option<String>,
    tool_name: Option<String>,
    content: Option<TextOrList<Block>>,
    is_error: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum BlockType {
    Text,
    Image,
    ToolUse,
    ToolResult,
    ToolReference,
    Thinking,
    RedactedThinking,
}

#[derive(Deserialize)]
struct ImageSource {
    r#type: SourceType,
    media_type: Option<String>,
    data: Option<String>,
    url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SourceType {
    Base64,
    Url,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    description: Option<String>,
    /// The vendor's own tools, such as its web search, have none.
    input_schema: Option<RawJson>,
}

#[derive(Deserialize)]
struct Choice {
    r#type: ChoiceType,
    name: Option<String>,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ChoiceType {
    Auto,
    None,
    Any,
    Tool,
}

#[derive(Deserialize)]
struct OutputConfig {
    format: Option<Format>,
    effort: Option<String>,
}

#[derive(Deserialize)]
struct Format {
    r#type: FormatType,
    schema: RawJson,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FormatType {
    JsonSchema,
}

pub fn read(body: MessagesBody) -> Result<ChatRequest, ApiError> {
    let tools = body.tools.unwrap_or_default();
    refuse_used(&[
        (
            "tools",
            tools.iter().any(|tool| tool.input_schema.is_none()),
            "each must be your own, with an `input_schema`",
        ),
        ("container", body.container.is_some(), "leave it out"),
        ("mcp_servers", body.mcp_servers.is_some_and(|all| !all.is_empty()), "use `tools`"),
        // The first request of a thread has all its messages.
        ("thread", body.thread.is_some_and(|it| it.r#type != "create"), "send the whole history"),
        ("resumption", body.resumption.is_some_and(|it| it.token.is_some()), "send the whole history"),
        ("compaction", body.compaction.is_some(), "ask for a summary in a message"),
    ])?;
    let (format, effort) =
        body.output_config.map(|config| (config.format, config.effort)).unwrap_or_default();
    let format = format.or(body.output_format);
    let mut chat = ChatRequest {
        model: body.model,
        system: body.system.into_iter().map(|TextContent(text)| text).collect(),
        functions: tools.into_iter().map(Function::from).collect(),
        single_call: body
            .tool_choice
            .as_ref()
            .is_some_and(|choice| choice.disable_parallel_tool_use == Some(true)),
        tool_choice: body.tool_choice.map_or(Ok(ToolChoice::Auto), tool_choice)?,
        response_strict: format.is_some(),
        response_schema: format.map(|Format { r#type: FormatType::JsonSchema, schema }| schema),
        sampling: Sampling {
            max_tokens: body.max_tokens,
            temperature: body.temperature,
            top_p: body.top_p,
            stop: body.stop_sequences.0,
            effort,
        },
        metadata: body.metadata,
        stream: body.stream == Some(true),
        ..ChatRequest::default()
    };
    for message in body.messages {
        match message {
            InputMessage::System(text) => chat.system.push(text),
            InputMessage::Said(message) => chat.messages.push(message),
        }
    }
    Ok(chat)
}

fn tool_choice(choice: Choice) -> Result<ToolChoice, ApiError> {
    match (choice.r#type, choice.name) {
        (ChoiceType::Auto, _) => Ok(ToolChoice::Auto),
        (ChoiceType::None, _) => Ok(ToolChoice::None),
        (ChoiceType::Any, _) => Ok(ToolChoice::Required),
        (ChoiceType::Tool, Some(name)) => Ok(ToolChoice::Function(name)),
        (ChoiceType::Tool, None) => {
            Err(ApiError::invalid("`tool_choice`: missing field `name`").about("tool_choice"))
        }
    }
}

fn parts(blocks: TextOrList<Block>) -> Vec<Part> {
    blocks.0.into_iter().filter_map(|Block(part)| part).collect()
}

impl TryFrom<MessageFields> for InputMessage {
    type Error = String;

    fn try_from(MessageFields { role, content }: MessageFields) -> Result<Self, String> {
        let parts = parts(content);
        Ok(match role {
            MessageRole::System => Self::System(only_text(parts)?),
            MessageRole::User => Self::Said(Message { role: Role::User, parts }),
            MessageRole::Assistant => Self::Said(Message { role: Role::Assistant, parts }),
        })
    }
}

impl TryFrom<TextOrList<Block>> for TextContent {
    type Error = String;

    fn try_from(blocks: TextOrList<Block>) -> Result<Self, String> {
        let is_for_the_model =
            |part: &Part| !matches!(part, Part::Text { text } if text.starts_with(BILLING_MARK));
        only_text(parts(blocks).into_iter().filter(is_for_the_model)).map(Self)
    }
}

impl From<String> for Block {
    fn from(text: String) -> Self {
        Self(Some(Part::Text { text }))
    }
}

impl TryFrom<BlockFields> for Block {
    type Error = String;

    fn try_from(fields: BlockFields) -> Result<Self, String> {
        Ok(Self(Some(match fields.r#type {
            BlockType::Text => Part::Text { text: required(fields.text, "text")? },
            BlockType::Image => Part::Image { url: image_url(required(fields.source, "source")?)? },
            BlockType::ToolUse => Part::Call {
                id: required(fields.id, "id")?,
                name: required(fields.name, "name")?,
                input: required(fields.input, "input")?,
                provider_state: None,
            },
            BlockType::ToolResult => result(
                required(fields.tool_use_id, "tool_use_id")?,
                parts(fields.content.unwrap_or_default()),
                fields.is_error == Some(true),
            )?,
            // The result of a search for tools. None is deferred here, so the model has it already.
            BlockType::ToolReference => {
                Part::Text { text: format!("You can call {}.", required(fields.tool_name, "tool_name")?) }
            }
            // Replies have no thinking, so this came from elsewhere, and only its own model could take it back.
            BlockType::Thinking | BlockType::RedactedThinking => return Ok(Self(None)),
        })))
    }
}

fn image_url(ImageSource { r#type, media_type, data, url }: ImageSource) -> Result<String, String> {
    match r#type {
        SourceType::Url => required(url, "url"),
        SourceType::Base64 => {
            Ok(format!("data:{};base64,{}", required(media_type, "media_type")?, required(data, "data")?))
        }
    }
}

impl From<Tool> for Function {
    fn from(Tool { name, description, input_schema }: Tool) -> Self {
        Self {
            name,
            description: description.unwrap_or_default(),
            parameters: input_schema.unwrap_or_else(|| Value::Null.into()),
        }
    }
}
