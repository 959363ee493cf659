//! The body of `POST /v1/responses`. Fields that are not named here are ignored.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::items::Item;
use super::stored::{self, RouteState, Stored};
use super::tools::{Tool, Tools};
use crate::api::ApiError;
use crate::api::compatible::chat_request::{ChatRequest, refuse_used};
use crate::api::compatible::content::TextOrList;
use crate::api::compatible::openai::shapes::{FormatType, tool_choice};
use crate::domain::{Message, Part, RawJson, Role, Sampling};
use crate::edge::Edge;
use crate::limits::{MIB, PROMPT_BYTES_MAX, REFERENCES_MAX};

#[derive(Deserialize)]
pub struct ResponseBody {
    model: String,
    input: TextOrList<Item>,
    instructions: Option<String>,
    previous_response_id: Option<String>,
    store: Option<bool>,
    stream: Option<bool>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<RawJson>,
    parallel_tool_calls: Option<bool>,
    text: Option<Text>,
    reasoning: Option<Reasoning>,
    max_output_tokens: Option<u32>,
    temperature: Option<f64>,
    top_p: Option<f64>,
    metadata: Option<RawJson>,

    conversation: Option<IgnoredAny>,
    prompt: Option<IgnoredAny>,
    background: Option<bool>,
    moderation: Option<IgnoredAny>,
    top_logprobs: Option<u32>,
}

#[derive(Deserialize)]
struct Text {
    format: Option<Format>,
}

#[derive(Deserialize)]
struct Format {
    r#type: FormatType,
    schema: Option<RawJson>,
    strict: Option<bool>,
}

#[derive(Deserialize)]
struct Reasoning {
    effort: Option<String>,
}

pub async fn read(body: ResponseBody, edge: &Edge) -> Result<ChatRequest, ApiError> {
    refuse_used(&[
        ("conversation", body.conversation.is_some(), "use `previous_response_id`, or send the history"),
        ("prompt", body.prompt.is_some(), "send its text as `instructions`"),
        ("background", body.background == Some(true), "stream the answer, or use POST /v1/runs"),
        ("moderation", body.moderation.is_some(), "leave it out"),
        ("top_logprobs", body.top_logprobs.is_some_and(|count| count > 0), "leave it out"),
    ])?;
    let mut chat = ChatRequest {
        model: body.model,
        system: Vec::from_iter(body.instructions),
        tool_choice: tool_choice(body.tool_choice.as_ref())?,
        single_call: body.parallel_tool_calls == Some(false),
        sampling: Sampling {
            max_tokens: body.max_output_tokens,
            temperature: body.temperature,
            top_p: body.top_p,
            stop: Vec::new(),
            effort: body.reasoning.and_then(|reasoning| reasoning.effort),
        },
        metadata: body.metadata,
        stream: body.stream == Some(true),
        ..ChatRequest::default()
    };
    if let Some(Format { r#type, schema, strict }) = body.text.and_then(|text| text.format) {
        chat.response_schema = r#type.schema(schema, "text.format", "schema")?;
        chat.response_strict = strict == Some(true);
    }
    let instructions_bytes = chat.system.first().map_or(0, String::len);
    if let Some(id) = &body.previous_response_id {
        Stored::previous(edge, id).await?.go_on_in(&mut chat);
    }
    let mut tools = Tools::default();
    tools.add(body.tools.unwrap_or_default(), None)?;
    add_items(body.input.0, edge, &mut chat, &mut tools).await?;
    let state = RouteState {
        instructions_bytes,
        previous_response_id: body.previous_response_id,
        is_hidden: body.store == Some(false),
        single_call: chat.single_call,
        origins: tools.origins,
    };
    Ok(ChatRequest { functions: tools.functions, route_state: Some(state.to_json()), ..chat })
}

async fn add_items(
    items: Vec<Item>,
    edge: &Edge,
    chat: &mut ChatRequest,
    tools: &mut Tools,
) -> Result<(), ApiError> {
    let (mut references, mut added_bytes) = (0, 0);
    for item in items {
        match item {
            Item::System(text) => chat.system.push(text),
            Item::Said(message) => chat.messages.push(message),
            Item::Call(call) => push_output(chat, call),
            Item::Result(result) => chat.push_result(result),
            Item::Tools(more) => tools.add(more, None)?,
            Item::Reasoning => {}
            Item::Reference(id) => {
                let part = stored::item(edge, &id).await?;
                (references, added_bytes) = (references + 1, added_bytes + part.text_bytes());
                if references > REFERENCES_MAX || added_bytes > PROMPT_BYTES_MAX {
                    let limit = format!("{REFERENCES_MAX} items or {} MiB", PROMPT_BYTES_MAX / MIB);
                    let message = format!("`input` refers to more than {limit}; leave older ones out");
                    return Err(ApiError::too_large(message).about("input"));
                }
                push_output(chat, part);
            }
        }
    }
    Ok(())
}

/// The items of one response are one message.
fn push_output(chat: &mut ChatRequest, part: Part) {
    match chat.messages.last_mut() {
        Some(last) if last.role == Role::Assistant => last.parts.push(part),
        _ => chat.messages.push(Message { role: Role::Assistant, parts: vec![part] }),
    }
}
