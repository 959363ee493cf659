//! A run's request, to and from protobuf.

use super::pb::{self, part::Kind, request::ToolChoice as Choice};
use super::{Malformed, json};
use crate::domain::{Attachment, Function, Message, Part, Request, Sampling, ToolChoice};

impl From<Request> for pb::Request {
    fn from(request: Request) -> Self {
        let Request {
            target,
            prompt,
            agentic,
            system,
            conversation,
            cwd,
            timeout_sec,
            history,
            functions,
            tool_choice,
            response_schema,
            response_strict,
            sampling: Sampling { max_tokens, temperature, top_p, stop, effort: effort_wish },
            allow,
            approvals,
            work,
            depth,
            model,
            effort,
            attachments,
            // Only the edge reads these.
            fallbacks: _,
            wait_sec: _,
            delay_sec: _,
            node: _,
            metadata: _,
            fail_fast: _,
            route_state: _,
            asked_by: _,
        } = request;
        let history = history.into_iter().map(|Message { role, parts }| pb::Message {
            role: role.to_string(),
            parts: parts.into_iter().map(Into::into).collect(),
        });
        let functions = functions.into_iter().map(|Function { name, description, parameters }| {
            pb::Function { name, description, parameters_json: parameters.to_string() }
        });
        Self {
            target,
            prompt,
            agentic: Some(agentic),
            system,
            conversation,
            cwd,
            timeout_sec,
            history: history.collect(),
            functions: functions.collect(),
            tool_choice: match tool_choice {
                ToolChoice::Auto => None,
                ToolChoice::None => Some(Choice::NoFunction(pb::Empty {})),
                ToolChoice::Required => Some(Choice::AnyFunction(pb::Empty {})),
                ToolChoice::Function(name) => Some(Choice::ThisFunction(name)),
            },
            response_schema_json: response_schema.map(|schema| schema.to_string()),
            response_strict,
            max_tokens,
            temperature,
            top_p,
            stop,
            effort_wish,
            allow,
            approvals: approvals.map(|mode| mode.to_string()),
            work: work.map(|work| (*work).into()),
            depth,
            model,
            effort,
            attachments: attachments.into_iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<pb::Request> for Request {
    type Error = Malformed;

    fn try_from(request: pb::Request) -> Result<Self, Malformed> {
        let pb::Request {
            target,
            prompt,
            agentic,
            system,
            conversation,
            cwd,
            timeout_sec,
            history,
            functions,
            tool_choice,
            response_schema_json,
            response_strict,
            max_tokens,
            temperature,
            top_p,
            stop,
            effort_wish,
            allow,
            approvals,
            work,
            depth,
            model,
            effort,
            attachments,
        } = request;
        let history = history.into_iter().map(|pb::Message { role, parts }| {
            let parts = parts.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
            Ok(Message { role: role.parse().map_err(Malformed::because)?, parts })
        });
        let functions = functions.into_iter().map(|pb::Function { name, description, parameters_json }| {
            Ok(Function { name, description, parameters: json(&parameters_json)? })
        });
        Ok(Self {
            target,
            prompt,
            agentic: agentic.unwrap_or(true),
            system,
            conversation,
            cwd,
            timeout_sec,
            history: history.collect::<Result<_, _>>()?,
            functions: functions.collect::<Result<_, _>>()?,
            tool_choice: match tool_choice {
                None => ToolChoice::Auto,
                Some(Choice::NoFunction(_)) => ToolChoice::None,
                Some(Choice::AnyFunction(_)) => ToolChoice::Required,
                Some(Choice::ThisFunction(name)) => ToolChoice::Function(name),
            },
            response_schema: response_schema_json.as_deref().map(json).transpose()?,
            response_strict,
            sampling: Sampling { max_tokens, temperature, top_p, stop, effort: effort_wish },
            allow,
            approvals: approvals.map(|mode| mode.parse()).transpose().map_err(Malformed::because)?,
            work: work.map(|work| work.try_into().map(Box::new)).transpose()?,
            depth,
            model,
            effort,
            attachments: attachments.into_iter().map(Into::into).collect(),
            fallbacks: Vec::new(),
            wait_sec: None,
            delay_sec: None,
            node: None,
            metadata: None,
            fail_fast: false,
            route_state: None,
            asked_by: None,
        })
    }
}

impl From<Attachment> for pb::Attachment {
    fn from(attachment: Attachment) -> Self {
        match attachment {
            Attachment::Text { name, text } => Self { name, content: text, is_image: false },
            Attachment::Image { name, url } => Self { name, content: url, is_image: true },
        }
    }
}

impl From<pb::Attachment> for Attachment {
    fn from(pb::Attachment { name, content, is_image }: pb::Attachment) -> Self {
        if is_image { Self::Image { name, url: content } } else { Self::Text { name, text: content } }
    }
}

impl From<Part> for pb::Part {
    fn from(part: Part) -> Self {
        let kind = match part {
            Part::Text { text } => Kind::Text(text),
            Part::Image { url } => Kind::ImageUrl(url),
            Part::Call { id, name, input, provider_state } => Kind::Call(pb::ToolCall {
                id,
                name,
                input_json: input.to_string(),
                caller: true,
                provider_state,
            }),
            Part::Result { id, output, failed, images } => {
                Kind::Result(pb::ToolResult { id, output, failed, image_urls: images })
            }
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<pb::Part> for Part {
    type Error = Malformed;

    fn try_from(pb::Part { kind }: pb::Part) -> Result<Self, Malformed> {
        Ok(match kind.ok_or_else(|| Malformed::because("a message has an unknown kind of part"))? {
            Kind::Text(text) => Self::Text { text },
            Kind::ImageUrl(url) => Self::Image { url },
            Kind::Call(pb::ToolCall { id, name, input_json, provider_state, caller: _ }) => {
                Self::Call { id, name, input: json(&input_json)?, provider_state }
            }
            Kind::Result(pb::ToolResult { id, output, failed, image_urls: images }) => {
                Self::Result { id, output, failed, images }
            }
        })
    }
}
