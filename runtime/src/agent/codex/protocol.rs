//! Codex's app-server: JSON-RPC with no `jsonrpc` field, on one thread.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::functions::FunctionNames;
use super::turn::{Turn, add, tokens};
use super::{sandbox, schema, shell, windows};
use crate::agent::json::{self, Lenient};
use crate::agent::launch::Spec;
use crate::agent::protocol::{Emitter, Output, Permission, Protocol};
use crate::agent::{errors, history};
use crate::domain::{Failure, Message, Outcome, Part, Role, TokenUsage};

const END_COMMANDS: &str = "thread/backgroundTerminals/clean";

pub(super) struct AppServer {
    /// The parameters that start or resume the thread.
    opening: Value,
    /// Known from the start when resuming.
    thread: Option<String>,
    functions: FunctionNames,
    is_chat: bool,
    /// No thread is started before the call is known.
    awaits_call: bool,
    schema: Option<Value>,
    may_compact: bool,
    /// The launch has defined the permission profiles of [`sandbox`].
    has_profiles: bool,
    /// What every `turn/start` has besides its thread and input.
    turn_parameters: Value,
    state: State,
    request_id: u64,
    /// The request whose response `state` waits for.
    awaited_id: u64,
    /// The thread's tokens so far. Unknown on a resumed thread, until Codex tells.
    total: Option<TokenUsage>,
    turn_usage: Option<TokenUsage>,
    /// The open requests for approval, by their id as JSON: the results that allow and that deny.
    permissions: BTreeMap<String, (Value, Value)>,
}

enum State {
    Initializing,
    Unassigned,
    Opening,
    Idle,
    /// The history is on its way, and this is the turn's input. `None` after an interrupt.
    Seeding(Option<Value>),
    Running(Box<Turn>),
    /// The turn has ended like this, and Codex is ending the commands that it left running.
    Cleaning(Outcome),
}

impl AppServer {
    pub fn new(spec: &Spec, opening: Value, functions: FunctionNames, has_profiles: bool) -> Self {
        Self {
            opening,
            thread: spec.resume.clone(),
            functions,
            is_chat: !spec.builtin_tools,
            awaits_call: spec.ahead,
            schema: schema::of(spec),
            may_compact: !spec.caller_keeps_history(),
            has_profiles,
            turn_parameters: json!({}),
            state: State::Initializing,
            request_id: 0,
            awaited_id: 0,
            total: spec.resume.is_none().then(TokenUsage::default),
            turn_usage: None,
            permissions: BTreeMap::new(),
        }
    }

    /// A request whose response is of no interest.
    fn tell(&mut self, method: &str, params: Value, out: &mut Vec<Output>) {
        self.request_id += 1;
        out.push(Output::write(json!({"id": self.request_id, "method": method, "params": params})));
    }

    fn request(&mut self, state: State, method: &str, params: Value, out: &mut Vec<Output>) {
        self.tell(method, params, out);
        (self.state, self.awaited_id) = (state, self.request_id);
    }

    fn open_thread(&mut self, out: &mut Vec<Output>) {
        if matches!(self.state, State::Unassigned) && !self.awaits_call {
            let method = if self.thread.is_some() { "thread/resume" } else { "thread/start" };
            let params = self.opening.take();
            self.request(State::Opening, method, params, out);
        }
    }

    fn start_turn(&mut self, input: Value, out: &mut Vec<Output>) {
        let mut params = self.turn_parameters.clone();
        (params["threadId"], params["input"]) = (json!(self.thread), input);
        if let Some(schema) = &self.schema {
            params["outputSchema"] = schema.clone();
        }
        let turn = Turn::new(self.functions.clone(), self.may_compact);
        self.request(State::Running(Box::new(turn)), "turn/start", params, out);
    }

    fn end_turn(&mut self, outcome: Outcome, out: &mut Vec<Output>) {
        match &self.state {
            // An interrupt has ended them already.
            State::Running(turn) if turn.items.has_running_command() && !turn.interrupted => {
                out.push(Output::notice("a command was still running at the end of the turn, and is ended"));
                let params = json!({"threadId": self.thread});
                self.request(State::Cleaning(outcome), END_COMMANDS, params, out);
            }
            _ => out.push(Output::End(outcome)),
        }
    }

    fn response(&mut self, line: &Value, out: &mut Vec<Output>) {
        let error = line["error"].is_object().then(|| line["error"]["message"].text());
        match (&mut self.state, error) {
            (State::Idle | State::Unassigned, _) | (State::Running(_), None) => {}
            (State::Cleaning(outcome), _) => out.push(Output::End(outcome.clone())),
            (State::Opening, Some(cause)) if self.thread.is_some() => {
                out.push(Output::End(Err(errors::cannot_resume(cause))))
            }
            (_, Some(cause)) => out.push(Output::End(Err(errors::reported(cause, None)))),
            (State::Initializing, None) => {
                out.push(Output::write(json!({"method": "initialized"})));
                self.state = State::Unassigned;
                self.open_thread(out);
            }
            (State::Opening, None) => {
                let id = line["result"]["thread"]["id"].text();
                if self.thread.get_or_insert_with(|| id.to_owned()) != id {
                    return out.push(Output::End(Err(errors::cannot_resume("Codex opened another thread"))));
                }
                if self.has_profiles {
                    self.turn_parameters = sandbox::turn_parameters(&line["result"]);
                }
                self.state = State::Idle;
                out.push(Output::Ready);
            }
            (State::Seeding(input), None) => match input.take() {
                Some(input) => self.start_turn(input, out),
                None => out.push(Output::End(Err(Failure::cancelled()))),
            },
        }
    }

    fn notification(&mut self, method: &str, params: &Value, out: &mut Vec<Output>) {
        // A subagent has a thread of its own.
        if params["threadId"].is_string() && params["threadId"].as_str() != self.thread.as_deref() {
            return;
        }
        match (method, &mut self.state) {
            ("thread/tokenUsage/updated", _) => self.count(&params["tokenUsage"]),
            ("serverRequest/resolved", _) => {
                self.permissions.remove(&params["requestId"].to_string());
            }
            ("account/rateLimits/updated", State::Running(turn)) => {
                let windows = windows::of_rate_limits(&params["rateLimits"]);
                let spent = windows.iter().filter(|window| window.remaining_percent == 0.0);
                turn.resets_at = spent.filter_map(|window| window.resets_at).max().or(turn.resets_at);
                out.extend((!windows.is_empty()).then_some(Output::Quota(windows)));
            }
            ("turn/started", State::Running(turn)) => {
                turn.id = Some(params["turn"]["id"].text().to_owned());
                out.extend(self.thread.clone().map(Output::Session));
                if turn.interrupted {
                    self.interrupt(out);
                }
            }
            // Before the turn has started, raw items are those of the history.
            ("rawResponseItem/completed", State::Running(turn)) if turn.id.is_none() => {}
            (_, State::Running(turn)) => {
                if let Some(outcome) = turn.notification(method, params, out) {
                    self.end_turn(outcome, out);
                }
            }
            _ => {}
        }
    }

    /// `last` is sent again after a failure, a retry or a resume, so only the total can be trusted.
    fn count(&mut self, usage: &Value) {
        let total = tokens(&usage["total"]);
        let grown = match self.total.replace(total) {
            Some(before) => TokenUsage::counted(
                total.input_tokens.saturating_sub(before.input_tokens),
                total.output_tokens.saturating_sub(before.output_tokens),
            ),
            None => tokens(&usage["last"]),
        };
        if let State::Running(turn) = &mut self.state
            && turn.id.is_some()
        {
            add(&mut turn.usage, grown);
            self.turn_usage = turn.usage;
        }
    }

    fn server_request(&mut self, id: &Value, method: &str, params: &Value, out: &mut Vec<Output>) {
        let refusal = || {
            Output::write(
                json!({"id": id, "error": {"code": -32601, "message": format!("iop cannot answer {method}")}}),
            )
        };
        let State::Running(turn) = &mut self.state else { return out.push(refusal()) };
        let (mut edits, mut commands) = (Vec::new(), Vec::new());
        let mut results = (json!({"decision": "accept"}), json!({"decision": "decline"}));
        let (tool, input) = match method {
            "item/tool/call" => return turn.function_called(id, params, out),
            "item/commandExecution/requestApproval" => {
                // Another kind is about more than the command, such as what is typed into it.
                if params["kind"].as_str().is_none_or(|kind| kind == "command") {
                    commands.extend(params["command"].as_str().map(shell::unwrap));
                }
                ("command_execution", json!({"command": params["command"], "reason": params["reason"]}))
            }
            "item/fileChange/requestApproval" => {
                let changes = &turn.items.running(&params["itemId"])["changes"];
                // With `grantRoot` it asks for a whole folder, for good.
                if params["grantRoot"].is_null() {
                    let paths = changes
                        .items()
                        .iter()
                        .flat_map(|change| [&change["path"], &change["kind"]["move_path"]]);
                    edits = paths.filter_map(Value::as_str).map(str::to_owned).collect();
                }
                ("file_change", json!({"changes": changes, "reason": params["reason"]}))
            }
            "item/permissions/requestApproval" => {
                let grant = |permissions: &Value| json!({"permissions": permissions, "scope": "turn"});
                results = (grant(&params["permissions"]), grant(&json!({})));
                (
                    "request_permissions",
                    json!({"permissions": params["permissions"], "reason": params["reason"]}),
                )
            }
            // This is how Codex asks before it calls an MCP server's tool.
            "mcpServer/elicitation/request" => {
                results = (json!({"action": "accept", "content": {}}), json!({"action": "decline"}));
                (params["serverName"].text(), json!({"message": params["message"]}))
            }
            _ => return out.push(refusal()),
        };
        self.permissions.insert(id.to_string(), results);
        out.push(Output::Permission(Permission {
            id: id.to_string(),
            tool: tool.to_owned(),
            input,
            edits,
            reads: None,
            commands,
        }));
    }
}

impl Emitter for AppServer {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        let (line, before) = (json::parse(line), out.len());
        // Codex numbers its own requests, so only a line with no method is a response.
        match (line["method"].as_str(), &line["id"]) {
            (None, id) if *id == self.awaited_id => self.response(&line, out),
            (None, _) => {}
            (Some(method), Value::Null) => self.notification(method, &line["params"], out),
            (Some(method), id) => self.server_request(id, method, &line["params"], out),
        }
        if matches!(out[before..].last(), Some(Output::End(_))) {
            self.state = State::Idle;
            self.permissions.clear();
        }
        if matches!(&self.state, State::Running(turn) if turn.aborted.is_some() && !turn.interrupted) {
            self.interrupt(out);
        }
    }

    fn finish(&mut self, _exited_well: bool) -> Option<Outcome> {
        match &mut self.state {
            State::Running(turn) => turn.aborted.take().or(turn.cause.take()).map(Err),
            State::Cleaning(outcome) => Some(outcome.clone()),
            _ => None,
        }
    }
}

impl Protocol for AppServer {
    fn open(&mut self, out: &mut Vec<Output>) {
        let client = json!({"name": "iop", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"clientInfo": client, "capabilities": {"experimentalApi": true}});
        self.request(State::Initializing, "initialize", params, out);
    }

    fn assign(&mut self, spec: &Spec, out: &mut Vec<Output>) {
        self.opening["baseInstructions"] = spec.chat_system().into();
        (self.schema, self.awaits_call) = (schema::of(spec), false);
        self.open_thread(out);
    }

    fn send(&mut self, history: &[Message], prompt: &str, out: &mut Vec<Output>) -> Result<(), Failure> {
        let (earlier, last) = history::split(history, prompt)?;
        let mut items: Vec<Value> = earlier
            .iter()
            .flat_map(|message| message.parts.iter().map(|part| item(message.role, part, &self.functions)))
            .collect();
        // In a turn's input, `$name` sends the model the owner's skill of that name. In an item it is text.
        let has_dollar = |part: &Part| matches!(part, Part::Text { text } if text.contains('$'));
        let as_items = self.is_chat && last.parts.iter().any(has_dollar);
        let mut input = Vec::new();
        for part in &last.parts {
            match part {
                Part::Text { text } if !as_items => input.push(json!({"type": "text", "text": text})),
                Part::Image { url } if !as_items => input.push(json!({"type": "image", "url": url})),
                other => items.push(item(Role::User, other, &self.functions)),
            }
        }
        if items.is_empty() {
            self.start_turn(input.into(), out);
        } else {
            let params = json!({"threadId": self.thread, "items": items});
            self.request(State::Seeding(Some(input.into())), "thread/inject_items", params, out);
        }
        Ok(())
    }

    fn interrupt(&mut self, out: &mut Vec<Output>) {
        // Codex withdraws its requests itself.
        self.permissions.clear();
        match &mut self.state {
            State::Seeding(input) => *input = None,
            State::Running(turn) => {
                turn.interrupted = true;
                if let Some(id) = turn.id.clone() {
                    self.tell("turn/interrupt", json!({"threadId": self.thread, "turnId": id}), out);
                    // An interrupt leaves the turn's commands running.
                    self.tell(END_COMMANDS, json!({"threadId": self.thread}), out);
                }
            }
            _ => {}
        }
    }

    fn answer(&mut self, permission: &str, allow: bool, out: &mut Vec<Output>) {
        if let Some((allowed, denied)) = self.permissions.remove(permission) {
            out.push(Output::write(
                json!({"id": json::parse(permission), "result": if allow { allowed } else { denied }}),
            ));
        }
    }

    fn take_usage(&mut self) -> Option<TokenUsage> {
        self.turn_usage.take()
    }

    fn stall_timeout(&self) -> Option<Duration> {
        match &self.state {
            State::Running(turn) => turn.stall_timeout(),
            _ => None,
        }
    }

    fn stalled(&mut self, out: &mut Vec<Output>) {
        if let State::Running(turn) = &mut self.state {
            turn.stalled(out);
        }
    }
}

/// A part of the history as an item of the Responses API.
fn item(role: Role, part: &Part, functions: &FunctionNames) -> Value {
    let message = |content: Value| json!({"type": "message", "role": role, "content": [content]});
    let image = |url: &String| json!({"type": "input_image", "image_url": url});
    match part {
        Part::Text { text } if role == Role::User => message(json!({"type": "input_text", "text": text})),
        Part::Text { text } => message(json!({"type": "output_text", "text": text})),
        Part::Image { url } => message(image(url)),
        Part::Call { id, name, input, .. } => {
            let name = functions.tool_name(name);
            json!({"type": "function_call", "call_id": id, "name": name, "arguments": input.to_string()})
        }
        Part::Result { id, output, images, .. } => {
            let text = (!output.is_empty()).then(|| json!({"type": "input_text", "text": output}));
            let output = match images.is_empty() {
                true => json!(output),
                false => text.into_iter().chain(images.iter().map(image)).collect(),
            };
            json!({"type": "function_call_output", "call_id": id, "output": output})
        }
    }
}
