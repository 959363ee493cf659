//! A run's request, to and from protobuf.

use super::pb::{self, part::Kind, request::ToolChoice as Choice};
use super::{Malformed, json};
use crate::domain::{Function, Message, Part, Request, Sampling, ToolChoice};

impl From<Request> for pb::Request {
    fn from(request: Request) -> Self {
        let history = request.history.into_iter().map(|message| pb::Message {
            role: message.role.to_string(),
            parts: message.parts.into_iter().map(Into::into).collect(),
        });
        let functions = request.functions.into_iter().map(|Function { name, description, parameters }| {
            pb::Function { name, description, parameters_json: parameters.to_string() }
        });
        Self {
            target: request.target,
            prompt: request.prompt,
            agentic: Some(request.agentic),
            system: request.system,
            conversation: request.conversation,
            cwd: request.cwd,
            timeout_sec: request.timeout_sec,
            history: history.collect(),
            functions: functions.collect(),
            tool_choice: match request.tool_choice {
                ToolChoice::Auto => None,
                ToolChoice::None => Some(Choice::NoFunction(pb::Empty {})),
                ToolChoice::Required => Some(Choice::AnyFunction(pb::Empty {})),
                ToolChoice::Function(name) => Some(Choice::ThisFunction(name)),
            },
            response_schema_json: request.response_schema.map(|schema| schema.to_string()),
            response_strict: request.response_strict,
            max_tokens: request.sampling.max_tokens,
            temperature: request.sampling.temperature,
            top_p: request.sampling.top_p,
            stop: request.sampling.stop,
        }
    }
}

impl TryFrom<pb::Request> for Request {
    type Error = Malformed;

    fn try_from(request: pb::Request) -> Result<Self, Malformed> {
        let history = request.history.into_iter().map(|message| {
            let parts = message.parts.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?;
            Ok(Message { role: message.role.parse().map_err(Malformed::because)?, parts })
        });
        let functions =
            request.functions.into_iter().map(|pb::Function { name, description, parameters_json }| {
                Ok(Function { name, description, parameters: json(&parameters_json)? })
            });
        let pb::Request { max_tokens, temperature, top_p, stop, .. } = request;
        Ok(Self {
            target: request.target,
            prompt: request.prompt,
            agentic: request.agentic.unwrap_or(true),
            system: request.system,
            conversation: request.conversation,
            cwd: request.cwd,
            timeout_sec: request.timeout_sec,
            history: history.collect::<Result<_, _>>()?,
            functions: functions.collect::<Result<_, _>>()?,
            tool_choice: match request.tool_choice {
                None => ToolChoice::Auto,
                Some(Choice::NoFunction(_)) => ToolChoice::None,
                Some(Choice::AnyFunction(_)) => ToolChoice::Required,
                Some(Choice::ThisFunction(name)) => ToolChoice::Function(name),
            },
            response_schema: request.response_schema_json.as_deref().map(json).transpose()?,
            response_strict: request.response_strict,
            sampling: Sampling { max_tokens, temperature, top_p, stop },
            ..Self::default()
        })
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
            Part::Result { id, output, failed } => Kind::Result(pb::ToolResult { id, output, failed }),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<pb::Part> for Part {
    type Error = Malformed;

    fn try_from(part: pb::Part) -> Result<Self, Malformed> {
        Ok(match part.kind.ok_or_else(|| Malformed::because("a message has an unknown kind of part"))? {
            Kind::Text(text) => Self::Text { text },
            Kind::ImageUrl(url) => Self::Image { url },
            Kind::Call(pb::ToolCall { id, name, input_json, provider_state, caller: _ }) => {
                Self::Call { id, name, input: json(&input_json)?, provider_state }
            }
            Kind::Result(pb::ToolResult { id, output, failed }) => Self::Result { id, output, failed },
        })
    }
}
