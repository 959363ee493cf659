//! Events and quota readings, to and from protobuf.

use serde_json::Value;

use super::pb::{self, event::Kind};
use super::{FromNode, json, time};
use crate::domain::usage::{Reading, Source, Window};
use crate::domain::{Body, Denial, DiffStat, ErrorKind, Failure, TokenUsage, is_too_deep};

impl From<Body> for pb::Event {
    fn from(body: Body) -> Self {
        let mut denied = None;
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
                Kind::ToolResult(pb::ToolResult { id, output, failed, image_urls: Vec::new() })
            }
            Body::Approval { id, tool, input } => Kind::Approval(pb::ToolCall {
                id,
                name: tool,
                input_json: input.to_string(),
                caller: false,
                provider_state: None,
            }),
            Body::ApprovalResult { id, allowed } => Kind::ApprovalResult(pb::ApprovalResult { id, allowed }),
            Body::Notice { message, denial } => {
                denied = denial.map(|Denial { tool, command, count: _ }| pb::Denial { tool, command });
                Kind::Notice(message)
            }
            Body::Phase { phase } => Kind::Phase(phase.to_string()),
            Body::Check(check) => Kind::Check(check.into()),
            Body::Checkpoint { commit, stat } => Kind::Delivered(pb::Delivered {
                commit: commit.to_string(),
                files_changed: stat.files_changed,
            }),
            Body::Complete {
                text: _,
                finish,
                usage: TokenUsage { input_tokens, output_tokens, estimated },
                stop_sequence,
            } => Kind::Complete(pb::Complete {
                stop_sequence,
                finish: finish.to_string(),
                input_tokens,
                output_tokens,
                estimated,
            }),
            Body::Error(Failure { kind, message, resets_at, code, usage }) => Kind::Error(pb::Error {
                kind: kind.to_string(),
                message,
                resets_at_ms: resets_at.map(|at| at.as_millisecond()),
                code: code.map(|code| code.to_string()),
                usage: usage.map(|TokenUsage { input_tokens: input, output_tokens: output, estimated }| {
                    pb::Tokens { input, output, estimated }
                }),
            }),
        };
        Self { kind: Some(kind), denial: denied }
    }
}

/// Never fails: a node would send the event again on every new link, and its run would never end.
impl From<pb::Event> for Body {
    fn from(pb::Event { kind, denial }: pb::Event) -> Self {
        // An older node sends a tool's input however deep it is, and the edge could not read it back.
        let input = |text: String| match json(&text) {
            Ok(value) if !is_too_deep(&value) => value,
            _ => Value::String(text),
        };
        let unknown =
            || Self::notice("the node sent a kind of event that this edge does not know; upgrade the edge");
        match kind {
            None => unknown(),
            Some(Kind::Phase(phase)) => {
                phase.parse().map_or_else(|_| unknown(), |phase| Self::Phase { phase })
            }
            Some(Kind::Check(check)) => check.try_into().map_or_else(|_| unknown(), Self::Check),
            Some(Kind::Delivered(pb::Delivered { commit, files_changed })) => {
                let stat = DiffStat { files_changed, ..DiffStat::default() };
                commit.try_into().map_or_else(|_| unknown(), |commit| Self::Checkpoint { commit, stat })
            }
            Some(Kind::Start(_)) => Self::Start,
            Some(Kind::Delta(text)) => Self::Delta { text },
            Some(Kind::Reset(_)) => Self::Reset,
            Some(Kind::Thinking(text)) => Self::Thinking { text },
            Some(Kind::ToolCall(pb::ToolCall { id, name, input_json, caller, provider_state })) => {
                Self::ToolCall { id, name, input: input(input_json), caller, provider_state }
            }
            Some(Kind::ToolResult(pb::ToolResult { id, output, failed, image_urls: _ })) => {
                Self::ToolResult { id, output, failed }
            }
            Some(Kind::Approval(pb::ToolCall { id, name, input_json, caller: _, provider_state: _ })) => {
                Self::Approval { id, tool: name, input: input(input_json) }
            }
            Some(Kind::ApprovalResult(pb::ApprovalResult { id, allowed })) => {
                Self::ApprovalResult { id, allowed }
            }
            Some(Kind::Notice(message)) => Self::Notice {
                message,
                denial: denial.map(|pb::Denial { tool, command }| Denial::new(&tool, command.as_deref())),
            },
            Some(Kind::Complete(pb::Complete {
                finish,
                input_tokens,
                output_tokens,
                estimated,
                stop_sequence,
            })) => Self::Complete {
                stop_sequence,
                text: String::new(),
                finish: finish.parse().unwrap_or_default(),
                usage: TokenUsage { input_tokens, output_tokens, estimated },
            },
            Some(Kind::Error(pb::Error { kind, message, resets_at_ms, code, usage })) => {
                Self::Error(Failure {
                    kind: kind.parse().unwrap_or(ErrorKind::Agent),
                    message,
                    resets_at: time(resets_at_ms),
                    code: code.and_then(|code| code.parse().ok()),
                    usage: usage.map(|pb::Tokens { input, output, estimated }| TokenUsage {
                        estimated,
                        ..TokenUsage::counted(input, output)
                    }),
                })
            }
        }
    }
}

pub fn to_usage(target: String, reading: Result<Reading, String>) -> pb::Usage {
    let Reading { source, windows, raw } = match reading {
        Ok(reading) => reading,
        Err(error) => {
            return pb::Usage {
                target,
                source: String::new(),
                windows: Vec::new(),
                raw: None,
                error: Some(error),
            };
        }
    };
    let source = match source {
        Source::Request => "request",
        Source::Screen => "screen",
        Source::Run => "run",
    };
    let windows =
        windows.into_iter().map(|Window { label, remaining_percent, resets, resets_at, minutes, model }| {
            let resets_at_ms = resets_at.map(|at| at.as_millisecond());
            pb::Window { label, remaining_percent, resets, resets_at_ms, minutes, model }
        });
    pb::Usage { target, source: source.to_owned(), windows: windows.collect(), raw, error: None }
}

pub fn from_usage(pb::Usage { target, source, windows, raw, error }: pb::Usage) -> FromNode {
    if let Some(error) = error {
        return FromNode::Usage { target, reading: Err(error) };
    }
    let source = match source.as_str() {
        "run" => Source::Run,
        "screen" => Source::Screen,
        _ => Source::Request,
    };
    let windows = windows.into_iter().filter(|window| window.remaining_percent.is_finite());
    let windows =
        windows.map(|pb::Window { label, remaining_percent, resets, resets_at_ms, minutes, model }| {
            let remaining_percent = remaining_percent.clamp(0.0, 100.0);
            Window { label, remaining_percent, resets, resets_at: time(resets_at_ms), minutes, model }
        });
    FromNode::Usage { target, reading: Ok(Reading { source, windows: windows.collect(), raw }) }
}
