//! The body of `POST /v1/messages`. Fields that are not named here are ignored.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::ApiError;
use crate::api::compatible::ask::{Ask, TextOrList, TextPart, refuse_used};
use crate::domain::{Function, Message, Part, RawJson, Role, Sampling, ToolChoice};

#[derive(Deserialize)]
pub struct Body {
    model: String,
    messages: Vec<Turn>,
    #[serde(default)]
    system: TextOrList<TextPart>,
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
    stop_sequences: TextOrList<String>,
    metadata: Option<RawJson>,

    container: Option<IgnoredAny>,
    mcp_servers: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Turn {
    System { content: TextOrList<TextPart> },
    User { content: TextOrList<Block> },
    Assistant { content: TextOrList<Block> },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Block {
    Text {
        text: String,
    },
    Image {
        source: ImageSource,
    },
    ToolUse {
        id: String,
        name: String,
        input: RawJson,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(default)]
        content: TextOrList<TextPart>,
        is_error: Option<bool>,
    },
    Thinking,
    RedactedThinking,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ImageSource {
    Base64 { media_type: String, data: String },
    Url { url: String },
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    description: Option<String>,
    /// The vendor's own tools, such as its web search, have none.
    input_schema: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    #[serde(flatten)]
    kind: ChoiceKind,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ChoiceKind {
    Auto,
    None,
    Any,
    Tool { name: String },
}

#[derive(Deserialize)]
struct OutputConfig {
    format: Option<Format>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Format {
    JsonSchema { schema: RawJson },
}

pub fn read(body: Body) -> Result<Ask, ApiError> {
    let tools = body.tools.unwrap_or_default();
    refuse_used(&[
        (
            "tools",
            tools.iter().any(|tool| tool.input_schema.is_none()),
            "each must be your own, with an `input_schema`",
        ),
        ("container", body.container.is_some(), "leave it out"),
        ("mcp_servers", body.mcp_servers.is_some_and(|all| !all.is_empty()), "use `tools`"),
    ])?;
    let format = body.output_config.and_then(|config| config.format).or(body.output_format);
    let mut ask = Ask {
        model: body.model,
        system: vec![body.system.joined()],
        functions: tools.into_iter().map(Function::from).collect(),
        single_call: body
            .tool_choice
            .as_ref()
            .is_some_and(|choice| choice.disable_parallel_tool_use == Some(true)),
        tool_choice: match body.tool_choice.map(|choice| choice.kind) {
            None | Some(ChoiceKind::Auto) => ToolChoice::Auto,
            Some(ChoiceKind::None) => ToolChoice::None,
            Some(ChoiceKind::Any) => ToolChoice::Required,
            Some(ChoiceKind::Tool { name }) => ToolChoice::Function(name),
        },
        response_strict: format.is_some(),
        response_schema: format.map(|Format::JsonSchema { schema }| schema),
        sampling: Sampling {
            max_tokens: body.max_tokens,
            temperature: body.temperature,
            top_p: body.top_p,
            stop: body.stop_sequences.0,
        },
        metadata: body.metadata,
        stream: body.stream == Some(true),
        ..Ask::default()
    };
    let message =
        |role, blocks: Vec<Block>| Message { role, parts: blocks.into_iter().filter_map(part).collect() };
    for turn in body.messages {
        match turn {
            Turn::System { content } => ask.system.push(content.joined()),
            Turn::User { content } => ask.messages.push(message(Role::User, content.0)),
            Turn::Assistant { content } => ask.messages.push(message(Role::Assistant, content.0)),
        }
    }
    Ok(ask)
}

fn part(block: Block) -> Option<Part> {
    Some(match block {
        Block::Text { text } => Part::Text { text },
        Block::Image { source: ImageSource::Url { url } } => Part::Image { url },
        Block::Image { source: ImageSource::Base64 { media_type, data } } => {
            Part::Image { url: format!("data:{media_type};base64,{data}") }
        }
        Block::ToolUse { id, name, input } => Part::Call { id, name, input, provider_state: None },
        Block::ToolResult { tool_use_id, content, is_error } => {
            Part::Result { id: tool_use_id, output: content.joined(), failed: is_error == Some(true) }
        }
        // Only the model that signed its thinking could take it back.
        Block::Thinking | Block::RedactedThinking => return None,
    })
}

impl From<String> for Block {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

impl From<Tool> for Function {
    fn from(Tool { name, description, input_schema }: Tool) -> Self {
        Self {
            name,
            description: description.unwrap_or_default(),
            parameters: input_schema.unwrap_or_default().into(),
        }
    }
}
