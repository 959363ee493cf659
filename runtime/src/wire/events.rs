//! Events and quota readings, to and from protobuf.

use serde_json::Value;

use super::pb::{self, event::Kind};
use super::{json, time};
use crate::domain::usage::{Reading, Source, Window};
use crate::domain::{Body, ErrorKind, Failure, TokenUsage};

impl From<Body> for pb::Event {
    fn from(body: Body) -> Self {
        let kind = match body {
            Body::Start => Kind::Start(pb::Empty {}),
            Body::Delta { text } => Kind::Delta(text),
            Body::Reset => Kind::Reset(pb::Empty {}),
            Body::Thinking { text } => Kind::Thinking(text),
            Body::ToolCall { id, name, input, caller, provider_state } => Kind::ToolCall(pb::ToolCall {
                id,
                name,
                input_json: input.to_string(),
                caller,
                provider_state,
            }),
            Body::ToolResult { id, output, failed } => {
                Kind::ToolResult(pb::ToolResult { id, output, failed })
            }
            Body::Approval { id, tool, input } => Kind::Approval(pb::ToolCall {
                id,
                name: tool,
                input_json: input.to_string(),
                ..pb::ToolCall::default()
            }),
            Body::ApprovalResult { id, allowed } => Kind::ApprovalResult(pb::ApprovalResult { id, allowed }),
            Body::Notice { message } => Kind::Notice(message),
            Body::Complete { text: _, finish, usage } => Kind::Complete(pb::Complete {
                finish: finish.to_string(),
                input_tokens: usage.input_tokens,
                output_tokens: usage.output_tokens,
                estimated: usage.estimated,
            }),
            Body::Error(Failure { kind, message, resets_at, code }) => Kind::Error(pb::Error {
                kind: kind.to_string(),
                message,
                resets_at_ms: resets_at.map(|at| at.as_millisecond()),
                code: code.map(|code| code.to_string()),
            }),
        };
        Self { kind: Some(kind) }
    }
}

/// Never fails: a node would send the event again on every new link, and its run would never end.
impl From<pb::Event> for Body {
    fn from(event: pb::Event) -> Self {
        let input = |text: String| json(&text).unwrap_or(Value::String(text));
        match event.kind {
            None => {
                Self::notice("the node sent a kind of event that this edge does not know; upgrade the edge")
            }
            Some(Kind::Start(_)) => Self::Start,
            Some(Kind::Delta(text)) => Self::Delta { text },
            Some(Kind::Reset(_)) => Self::Reset,
            Some(Kind::Thinking(text)) => Self::Thinking { text },
            Some(Kind::ToolCall(pb::ToolCall { id, name, input_json, caller, provider_state })) => {
                Self::ToolCall { id, name, input: input(input_json), caller, provider_state }
            }
            Some(Kind::ToolResult(pb::ToolResult { id, output, failed })) => {
                Self::ToolResult { id, output, failed }
            }
            Some(Kind::Approval(call)) => {
                Self::Approval { id: call.id, tool: call.name, input: input(call.input_json) }
            }
            Some(Kind::ApprovalResult(pb::ApprovalResult { id, allowed })) => {
                Self::ApprovalResult { id, allowed }
            }
            Some(Kind::Notice(message)) => Self::Notice { message },
            Some(Kind::Complete(pb::Complete { finish, input_tokens, output_tokens, estimated })) => {
                Self::Complete {
                    text: String::new(),
                    finish: finish.parse().unwrap_or_default(),
                    usage: TokenUsage { input_tokens, output_tokens, estimated },
                }
            }
            Some(Kind::Error(error)) => Self::Error(Failure {
                kind: error.kind.parse().unwrap_or(ErrorKind::Agent),
                message: error.message,
                resets_at: time(error.resets_at_ms),
                code: error.code.and_then(|code| code.parse().ok()),
            }),
        }
    }
}

pub fn usage(target: String, reading: Result<Reading, String>) -> pb::Usage {
    let Reading { source, windows, raw } = match reading {
        Ok(reading) => reading,
        Err(error) => return pb::Usage { target, error: Some(error), ..pb::Usage::default() },
    };
    let source = match source {
        Source::Request => "request",
        Source::Screen => "screen",
        Source::Run => "run",
    };
    let windows = windows.into_iter().map(|window| pb::Window {
        label: window.label,
        remaining_percent: window.remaining_percent,
        resets: window.resets,
        resets_at_ms: window.resets_at.map(|at| at.as_millisecond()),
        minutes: window.minutes,
        model: window.model,
    });
    pb::Usage { target, source: source.to_owned(), windows: windows.collect(), raw, error: None }
}

pub fn reading(usage: pb::Usage) -> Result<Reading, String> {
    if let Some(error) = usage.error {
        return Err(error);
    }
    let source = match usage.source.as_str() {
        "run" => Source::Run,
        "screen" => Source::Screen,
        _ => Source::Request,
    };
    let windows = usage.windows.into_iter().filter(|window| window.remaining_percent.is_finite());
    let windows = windows.map(|window| Window {
        label: window.label,
        remaining_percent: window.remaining_percent.clamp(0.0, 100.0),
        resets: window.resets,
        resets_at: time(window.resets_at_ms),
        minutes: window.minutes,
        model: window.model,
    });
    Ok(Reading { source, windows: windows.collect(), raw: usage.raw })
}
