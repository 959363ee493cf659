//! Claude Code's `stream-json` input, and the control requests that go both ways.

use std::collections::{BTreeMap, VecDeque};

use serde_json::{Value, json};

use super::functions::{self, FunctionNames};
use super::turn::Turn;
use super::{control, structured};
use crate::agent::json::{self, Lenient};
use crate::agent::launch::{Spec, tool_of};
use crate::agent::protocol::{Emitter, Output, Permission, Protocol};
use crate::agent::{errors, history};
use crate::domain::{ErrorKind, Failure, Function, Message, Outcome, Part, Role, TokenUsage, split_data_url};

pub(super) struct StreamJson {
    functions: Vec<Function>,
    names: FunctionNames,
    resuming: bool,
    ahead: bool,
    schema: Option<Value>,
    state: State,
    /// The input of each open permission request, which an approval has to repeat.
    permissions: BTreeMap<String, Value>,
    usage: Option<TokenUsage>,
}

enum State {
    Starting,
    Idle,
    /// The messages still to be sent, of which the last starts the turn. Each old message of the
    /// user gets an empty `result`; what is written before that comes is put out of order.
    Seeding(VecDeque<Message>),
    Running(Box<Turn>),
}

impl StreamJson {
    pub fn new(spec: &Spec, names: FunctionNames) -> Self {
        Self {
            functions: spec.functions.clone(),
            names,
            resuming: spec.resume.is_some(),
            ahead: spec.ahead,
            schema: structured::schema_of(spec),
            state: State::Starting,
            permissions: BTreeMap::new(),
            usage: None,
        }
    }

    fn initialize(&self, mut request: Value, out: &mut Vec<Output>) {
        request["subtype"] = "initialize".into();
        if !self.functions.is_empty() {
            request["sdkMcpServers"] = json!([functions::SERVER]);
        }
        if let Some(schema) = &self.schema {
            request["jsonSchema"] = schema.clone();
        }
        out.push(control::request("initialize", request));
    }

    fn seed(&mut self, mut messages: VecDeque<Message>, out: &mut Vec<Output>) {
        while let Some(message) = messages.pop_front() {
            let content = content(&message, &self.names);
            let mut line =
                json!({"type": message.role, "message": {"role": message.role, "content": content}});
            if message.role == Role::Assistant {
                out.push(Output::write(line));
                continue;
            }
            // Without this, `/name` is a command and `@path` reads a file.
            line["client_composed"] = true.into();
            if messages.is_empty() {
                self.state = State::Running(Box::new(Turn::new(self.names.clone(), self.schema.is_some())));
            } else {
                line["shouldQuery"] = false.into();
                self.state = State::Seeding(messages);
            }
            return out.push(Output::write(line));
        }
        // An interrupt took the rest away.
        self.state = State::Idle;
        out.push(Output::End(Err(Failure::cancelled())));
    }

    fn control_request(&mut self, id: &str, request: &Value, out: &mut Vec<Output>) {
        let tool = request["tool_name"].text();
        let calls_function =
            self.names.function_name(tool).is_some() || request["message"]["method"] == "tools/call";
        match (request["subtype"].text(), &mut self.state) {
            // Never answered, so that the model does not go on without the caller's result.
            (_, State::Running(turn)) if calls_function => turn.hand_over_calls(out),
            ("can_use_tool", State::Running(_)) => {
                let input = request["input"].clone();
                self.permissions.insert(id.to_owned(), input.clone());
                out.push(Output::Permission(Permission {
                    id: id.to_owned(),
                    tool: tool.to_owned(),
                    input,
                    edits: edited_files(request),
                    reads: None,
                    commands: commands(request),
                }));
            }
            ("mcp_message", _) => {
                out.push(control::success(id, json!({"mcp_response": self.serve_mcp(&request["message"])})))
            }
            _ => out.push(control::error(id, "iop cannot answer this request")),
        }
    }

    /// The caller's functions are the tools of an MCP server that lives on this same stream.
    fn serve_mcp(&self, message: &Value) -> Value {
        let result = match message["method"].text() {
            "initialize" => json!({
                "protocolVersion": message["params"]["protocolVersion"],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": functions::SERVER, "version": env!("CARGO_PKG_VERSION")},
            }),
            "tools/list" => json!({"tools": self.functions.iter().map(tool_of).collect::<Vec<_>>()}),
            _ => json!({}),
        };
        json!({"jsonrpc": "2.0", "id": message.get("id").unwrap_or(&json!(0)), "result": result})
    }

    fn start_failure(&self, cause: &str) -> Output {
        Output::End(Err(if self.resuming {
            errors::cannot_resume(cause)
        } else {
            errors::reported(cause, None)
        }))
    }
}

impl Emitter for StreamJson {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        let line = json::parse(line);
        let before = out.len();
        match (line["type"].text(), &mut self.state) {
            ("control_request", _) => self.control_request(line["request_id"].text(), &line["request"], out),
            ("control_cancel_request", _) => {
                self.permissions.remove(line["request_id"].text());
            }
            ("control_response", State::Starting) if line["response"]["subtype"] == "error" => {
                out.push(self.start_failure(line["response"]["error"].text()));
            }
            ("control_response", State::Starting) => {
                self.state = State::Idle;
                out.push(Output::Ready);
            }
            ("result", State::Starting) => {
                out.push(self.start_failure(&line.get("errors").unwrap_or(&line["result"]).rendered()));
            }
            ("result", State::Seeding(_)) if line["is_error"] == true => {
                let message = format!("Claude Code did not take the history: {}", line["errors"].rendered());
                out.push(Output::End(Err(Failure::new(ErrorKind::Agent, message))));
            }
            ("result", State::Seeding(rest)) => {
                let rest = std::mem::take(rest);
                self.seed(rest, out);
            }
            (_, State::Running(turn)) => {
                turn.read(&line, out);
                self.usage = turn.usage;
            }
            _ => {}
        }
        if matches!(out[before..].last(), Some(Output::End(_))) {
            self.state = State::Idle;
            self.permissions.clear();
        }
    }

    fn finish(&mut self, exited_well: bool) -> Option<Outcome> {
        match &mut self.state {
            State::Running(turn) => turn.finish(exited_well),
            _ => None,
        }
    }
}

impl Protocol for StreamJson {
    fn open(&mut self, out: &mut Vec<Output>) {
        if !self.ahead {
            self.initialize(json!({}), out);
        }
    }

    fn assign(&mut self, spec: &Spec, out: &mut Vec<Output>) {
        self.schema = structured::schema_of(spec);
        self.initialize(json!({"systemPrompt": [spec.chat_system()]}), out);
    }

    fn send(&mut self, history: &[Message], prompt: &str, out: &mut Vec<Output>) -> Result<(), Failure> {
        let (earlier, last) = history::split(history, prompt)?;
        self.seed(earlier.into_iter().chain([last]).collect(), out);
        Ok(())
    }

    fn interrupt(&mut self, out: &mut Vec<Output>) {
        // The CLI withdraws its permission requests itself.
        self.permissions.clear();
        match &mut self.state {
            State::Seeding(rest) => rest.clear(),
            State::Running(turn) => {
                turn.interrupted = true;
                out.push(control::interrupt());
            }
            State::Starting | State::Idle => {}
        }
    }

    fn take_usage(&mut self) -> Option<TokenUsage> {
        self.usage.take()
    }

    fn answer(&mut self, permission: &str, allow: bool, out: &mut Vec<Output>) {
        if let Some(input) = self.permissions.remove(permission) {
            let decision = match allow {
                true => json!({"behavior": "allow", "updatedInput": input}),
                false => json!({"behavior": "deny", "message": "Permission was denied."}),
            };
            out.push(control::success(permission, decision));
        }
    }
}

fn content(message: &Message, names: &FunctionNames) -> Value {
    if let (Role::User, [Part::Text { text }]) = (message.role, message.parts.as_slice()) {
        return json!(text);
    }
    let image = |url: &String| {
        let (kind, data) = split_data_url(url).unwrap_or_default();
        json!({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
    };
    let block = |part: &Part| match part {
        Part::Text { text } => json!({"type": "text", "text": text}),
        Part::Image { url } => image(url),
        Part::Call { id, name, input, .. } => {
            json!({"type": "tool_use", "id": id, "name": names.tool_name(name), "input": input})
        }
        Part::Result { id, output, failed, images } => {
            let text = (!output.is_empty()).then(|| json!({"type": "text", "text": output}));
            let content = match images.is_empty() {
                true => json!(output),
                false => text.into_iter().chain(images.iter().map(image)).collect(),
            };
            json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": failed})
        }
    };
    message.parts.iter().map(block).collect()
}

fn commands(request: &Value) -> Vec<String> {
    match (request["tool_name"].text(), request["input"]["command"].as_str()) {
        ("Bash", Some(command)) => vec![command.to_owned()],
        _ => Vec::new(),
    }
}

/// A request that gives a reason is more than an edit: the file is one that Claude Code guards, such
/// as its own settings or a Git hook, or a rule of the owner's wants a person asked.
fn edited_files(request: &Value) -> Vec<String> {
    let path = match request["tool_name"].text() {
        _ if !request["decision_reason"].is_null() || !request["decision_reason_type"].is_null() => None,
        "Write" | "Edit" | "MultiEdit" => request["input"]["file_path"].as_str(),
        "NotebookEdit" => request["input"]["notebook_path"].as_str(),
        _ => None,
    };
    path.map(str::to_owned).into_iter().collect()
}
