//! The lines of Claude Code's stream-json output.

use serde_json::{Value, json};

use super::{Setup, VERSION, describe, quota};
use crate::Login;
use crate::json::merged;
use crate::model::{Failure, INPUT_TOKENS, OUTPUT_TOKENS};
use crate::process::Process;

pub struct Lines {
    format: Option<String>,
    partial: bool,
    session: String,
    model: String,
    /// The id of the message being streamed, and the index of its next block.
    message: Option<(String, usize)>,
    in_text: bool,
    last_limits: Value,
    pub denials: Vec<Value>,
}

pub fn failed_before_start(session: &str, message: &str) -> Value {
    json!({
        "type": "result", "subtype": "error_during_execution", "is_error": true, "num_turns": 0,
        "stop_reason": null, "session_id": session, "usage": usage(0), "permission_denials": [], "errors": [message],
    })
}

fn usage(requests: u64) -> Value {
    json!({
        "input_tokens": requests * INPUT_TOKENS, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0,
        "output_tokens": requests * OUTPUT_TOKENS,
    })
}

impl Lines {
    pub fn new(setup: &Setup, session: &str) -> Self {
        Self {
            format: setup.flags.value("--output-format").map(str::to_owned),
            partial: setup.flags.has("--include-partial-messages"),
            session: session.to_owned(),
            model: setup.model.clone(),
            message: None,
            in_text: false,
            last_limits: Value::Null,
            denials: Vec::new(),
        }
    }

    pub fn print(&self, process: &mut Process, line: Value) {
        if self.format.as_deref() == Some("stream-json") {
            process.print_json(merged(line, json!({"session_id": self.session})));
        }
    }

    pub fn init(&self, process: &mut Process, setup: &Setup, functions: &[String], servers: Vec<Value>) {
        let has_key = process.script.login == Login::ApiKey;
        let line = json!({
            "type": "system", "subtype": "init", "cwd": process.cwd, "tools": ([&setup.tools[..], functions].concat()),
            "mcp_servers": servers, "model": self.model, "permissionMode": setup.mode,
            "apiKeySource": if has_key { "ANTHROPIC_API_KEY" } else { "none" }, "claude_code_version": VERSION,
        });
        self.print(process, line);
    }

    fn event(&self, process: &mut Process, event: Value, extra: Value) {
        if self.partial {
            let id = self.message.as_ref().map(|(id, _)| id);
            let line = json!({"type": "stream_event", "event": event, "parent_tool_use_id": null, "api_message_id": id});
            self.print(process, merged(line, extra));
        }
    }

    fn message(&self, content: Value) -> Value {
        json!({
            "id": self.message.as_ref().map(|(id, _)| id), "type": "message", "role": "assistant",
            "model": self.model, "content": content, "stop_reason": null, "stop_sequence": null,
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
        })
    }

    fn block_event(&self, process: &mut Process, kind: &str, fields: Value) {
        let index = self.message.as_ref().map(|(_, index)| index);
        self.event(process, merged(json!({"type": kind, "index": index}), fields), Value::Null);
    }

    fn start_block(&mut self, process: &mut Process, empty: Value) {
        if self.message.is_none() {
            self.message = Some((process.id("msg_"), 0));
            self.event(
                process,
                json!({"type": "message_start", "message": self.message(json!([]))}),
                Value::Null,
            );
        }
        self.block_event(process, "content_block_start", json!({"content_block": empty}));
    }

    /// The whole block comes as an `assistant` line before its stream closes.
    fn end_block(&mut self, process: &mut Process, whole: Value, extra: Value) {
        let line =
            json!({"type": "assistant", "message": self.message(json!([whole])), "parent_tool_use_id": null});
        self.print(process, merged(line, extra));
        self.block_event(process, "content_block_stop", Value::Null);
        if let Some((_, index)) = &mut self.message {
            *index += 1;
        }
    }

    pub fn end_message(&mut self, process: &mut Process, reason: &str) {
        let delta = json!({"stop_reason": reason, "stop_sequence": null});
        let event =
            json!({"type": "message_delta", "delta": delta, "usage": {"output_tokens": OUTPUT_TOKENS}});
        self.event(process, event, Value::Null);
        self.event(process, json!({"type": "message_stop"}), Value::Null);
        (self.message, self.in_text) = (None, false);
    }

    pub fn abandon_message(&mut self, process: &mut Process, from_block: usize) {
        if let Some((id, _)) = &self.message {
            let abandoned =
                json!({"abandoned_blocks": {"api_message_id": id, "from_block_index": from_block}});
            self.event(process, json!({"type": "message_stop"}), abandoned);
        }
        (self.message, self.in_text) = (None, false);
    }

    pub fn thinking(&mut self, process: &mut Process, text: &str) {
        self.start_block(process, json!({"type": "thinking", "thinking": ""}));
        self.block_event(
            process,
            "content_block_delta",
            json!({"delta": {"type": "thinking_delta", "thinking": text}}),
        );
        self.end_block(
            process,
            json!({"type": "thinking", "thinking": text, "signature": "c2ln"}),
            Value::Null,
        );
    }

    pub fn text(&mut self, process: &mut Process, text: &str) {
        if !std::mem::replace(&mut self.in_text, true) {
            self.start_block(process, json!({"type": "text", "text": ""}));
        }
        self.block_event(
            process,
            "content_block_delta",
            json!({"delta": {"type": "text_delta", "text": text}}),
        );
    }

    pub fn late_text(&self, text: &str) -> String {
        let event =
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}});
        format!("{}\n", json!({"type": "stream_event", "event": event, "session_id": self.session}))
    }

    /// A call, in a message that is still open.
    pub fn tool_use(&mut self, process: &mut Process, id: &str, name: &str, arguments: &str) {
        let unparsed = |_| json!({"__unparsedToolInput": {"raw": arguments, "len": arguments.len()}});
        let input: Value = serde_json::from_str(arguments).unwrap_or_else(unparsed);
        self.start_block(process, json!({"type": "tool_use", "id": id, "name": name, "input": {}}));
        let delta = json!({"type": "input_json_delta", "partial_json": arguments});
        self.block_event(process, "content_block_delta", json!({"delta": delta}));
        self.end_block(
            process,
            json!({"type": "tool_use", "id": id, "name": name, "input": input}),
            Value::Null,
        );
    }

    pub fn tool_result(&self, process: &mut Process, id: &str, output: &str, is_error: bool) {
        self.user(
            process,
            json!({"tool_use_id": id, "type": "tool_result", "content": output, "is_error": is_error}),
        );
    }

    fn user(&self, process: &mut Process, block: Value) {
        let message = json!({"role": "user", "content": [block]});
        self.print(process, json!({"type": "user", "message": message, "parent_tool_use_id": null}));
    }

    pub fn broken(&mut self, process: &mut Process) {
        self.block_event(process, "content_block_stop", Value::Null);
        self.abandon_message(process, 0);
        self.retry(process, 1, None, "unknown");
    }

    fn retry(&self, process: &mut Process, attempt: u32, status: Option<u16>, error: &str) {
        let line = json!({
            "type": "system", "subtype": "api_retry", "attempt": attempt, "max_retries": max_retries(process),
            "retry_delay_ms": 528, "error_status": status, "error": error,
        });
        self.print(process, line);
    }

    pub fn answered(&mut self, process: &mut Process, answer: &str, requests: u64) {
        self.end_block(process, json!({"type": "text", "text": answer}), Value::Null);
        self.end_message(process, "end_turn");
        let (session, week) = quota::windows(process);
        let limits = quota::rate_limit_event(session, week, false);
        if process.script.login == Login::Subscription && limits != self.last_limits {
            self.print(process, limits.clone());
            self.last_limits = limits;
        }
        self.succeeded(process, answer, requests);
    }

    /// The answer of `[[halves]]`, whose first message stops at the token limit, or of `[[rethink]]`.
    pub fn answered_in_halves(&mut self, process: &mut Process, is_cut: bool) {
        let [first, second] = ["first half, ", "second half"];
        self.whole_text(process, first);
        if is_cut {
            self.end_message(process, "max_tokens");
            let text =
                "Output token limit hit. Resume directly — no apology, no recap of what you were doing.";
            let message = json!({"role": "user", "content": [{"type": "text", "text": text}]});
            self.print(process, json!({"type": "user", "message": message, "isSynthetic": true}));
        } else {
            self.thinking(process, "Let me think.");
        }
        self.whole_text(process, second);
        self.end_message(process, "end_turn");
        let result = if is_cut { second.to_owned() } else { format!("{}\n\n{second}", first.trim_end()) };
        self.succeeded(process, &result, 1 + u64::from(is_cut));
    }

    fn whole_text(&mut self, process: &mut Process, text: &str) {
        self.text(process, text);
        self.end_block(process, json!({"type": "text", "text": text}), Value::Null);
        self.in_text = false;
    }

    pub fn blocked_by_hook(&mut self, process: &mut Process, reason: &str) {
        let text = format!("UserPromptSubmit operation blocked by hook:\n{reason}");
        let outcome = json!({"kind": "blocked_by_hook", "prompt_kept": false, "reason": reason});
        let line = json!({"type": "system", "subtype": "informational", "content": text, "prompt_submit_outcome": outcome});
        self.print(process, line);
        let fields = json!({
            "is_error": false, "num_turns": 0, "subtype": "success", "result": text,
            "prompt_ending": {"kind": "blocked_by_hook"},
        });
        self.result(process, fields, 0);
    }

    /// With no `requests`, this is the result of a message that never reached the model.
    pub fn succeeded(&mut self, process: &mut Process, text: &str, requests: u64) {
        let fields = json!({
            "stop_reason": (requests > 0).then_some("end_turn"), "terminal_reason": "completed", "is_error": false,
            "num_turns": requests, "subtype": "success", "api_error_status": null, "result": text,
        });
        self.result(process, fields, requests);
    }

    pub fn failed(&mut self, process: &mut Process, failure: Failure) {
        let (error, text) = describe(failure);
        let (status, api_error) = match failure {
            Failure::Http(code) => (Some(code), None),
            Failure::Overflow => (Some(400), None),
            Failure::LoggedOut => (None, Some("no_credential")),
            Failure::Spent { until } => {
                self.last_limits = quota::rate_limit_event((100, until), quota::windows(process).1, true);
                self.print(process, self.last_limits.clone());
                (Some(429), Some("usage_limit_reached"))
            }
        };
        if let Failure::Http(code @ (401 | 429 | 500..)) = failure {
            for attempt in 1..=max_retries(process) {
                self.retry(process, attempt, status, if code == 529 { "overloaded" } else { error });
            }
        }
        let mut cause = json!({"api_error_status": status});
        if let Some(api_error) = api_error {
            cause["api_error"] = json!(api_error);
        }
        let content = json!([{"type": "text", "text": text}]);
        let message = merged(self.message(content), json!({"id": process.uuid(), "model": "<synthetic>"}));
        let line =
            json!({"type": "assistant", "message": message, "error": error, "is_api_error_message": true});
        self.print(process, merged(line, cause.clone()));
        let fields = json!({
            "stop_reason": "stop_sequence", "terminal_reason": "api_error", "is_error": true, "num_turns": 1,
            "subtype": "success", "result": text,
        });
        self.result(process, merged(fields, cause), 0);
    }

    pub fn interrupted(&mut self, process: &mut Process, text: &str, reason: &str) {
        if self.in_text {
            self.end_block(process, json!({"type": "text", "text": text}), json!({"aborted": true}));
        }
        self.abandon_message(process, 1);
        self.user(process, json!({"type": "text", "text": "[Request interrupted by user]"}));
        let fields = json!({
            "stop_reason": null, "terminal_reason": reason, "is_error": true, "num_turns": 2,
            "subtype": "error_during_execution",
            "errors": ["[ede_diagnostic] result_type=user last_content_type=n/a stop_reason=null"],
        });
        self.result(process, fields, 0);
    }

    fn result(&mut self, process: &mut Process, fields: Value, requests: u64) {
        let denials = std::mem::take(&mut self.denials);
        let rest = json!({
            "usage": usage(requests), "permission_denials": denials, "type": "result", "session_id": self.session,
        });
        let line = merged(fields, rest);
        match self.format.as_deref() {
            Some("json" | "stream-json") => process.print_json(line),
            _ => process.print_lines(&format!("{}\n", crate::json::text(&line["result"]))),
        }
    }
}

fn max_retries(process: &Process) -> u32 {
    process.var("CLAUDE_CODE_MAX_RETRIES").and_then(|count| count.parse().ok()).unwrap_or(10)
}
