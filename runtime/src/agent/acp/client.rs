//! The client's side of ACP: JSON-RPC, with one request of its own open at a time.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::turn::{Chunk, ChunkLine, ReadBack, Turn};
use super::{Dialect, tools};
use crate::agent::json::{self, Lenient};
use crate::agent::{Emitter, Output, Permission, Protocol, Spec, errors, history};
use crate::domain::{ErrorKind, Failure, Message, Outcome};

const AUTH_REQUIRED: i64 = -32000;
const METHOD_NOT_FOUND: i64 = -32601;

pub(in crate::agent) struct Client {
    dialect: &'static dyn Dialect,
    cwd: PathBuf,
    /// Known from the start when resuming.
    session: Option<String>,
    session_told: bool,
    /// A model that is still to be chosen.
    model: Option<String>,
    /// A system prompt that is still to be sent, with the first prompt.
    system: Option<String>,
    state: State,
    request_id: u64,
    /// The open permission requests, by their id as JSON, with the options on offer.
    permissions: BTreeMap<String, Value>,
}

/// What the open request is for.
enum State {
    Initializing,
    Opening,
    ChoosingModel,
    Idle,
    Prompting(Box<Turn>),
    ReadingBack(ReadBack),
}

impl Client {
    pub fn new(dialect: &'static dyn Dialect, spec: &Spec) -> Self {
        Self {
            dialect,
            cwd: spec.cwd.clone(),
            session: spec.resume.clone(),
            session_told: false,
            model: None,
            system: None,
            state: State::Idle,
            request_id: 0,
            permissions: BTreeMap::new(),
        }
    }

    /// For an agent whose command line cannot name the model.
    pub fn choosing_model(self, spec: &Spec) -> Self {
        Self { model: spec.model.clone(), ..self }
    }

    /// For an agent with no way to take a system prompt, for which ACP has no place either.
    pub fn introducing_system(self, spec: &Spec) -> Self {
        Self { system: spec.system.clone().filter(|_| spec.resume.is_none()), ..self }
    }

    fn request(&mut self, state: State, method: &str, params: Value, out: &mut Vec<Output>) {
        self.state = state;
        self.request_id += 1;
        out.push(Output::write(
            json!({"jsonrpc": "2.0", "id": self.request_id, "method": method, "params": params}),
        ));
    }

    /// Opens a new session, or has the agent replay the one that is known.
    fn open_session(&mut self, state: State, out: &mut Vec<Output>) {
        let mut params = json!({"cwd": self.cwd.to_string_lossy(), "mcpServers": []});
        let Some(session) = &self.session else { return self.request(state, "session/new", params, out) };
        params["sessionId"] = json!(session);
        self.request(state, "session/load", params, out);
    }

    fn response(&mut self, line: &Value, out: &mut Vec<Output>) {
        let (result, error) = (&line["result"], Some(&line["error"]).filter(|error| !error.is_null()));
        let resuming = self.session.is_some();
        match (std::mem::replace(&mut self.state, State::Idle), error) {
            (State::Idle, _) => {}
            (State::ReadingBack(read), _) => self.end(Ok(read.completion), out),
            (State::Opening, Some(error)) if resuming && error["code"] != AUTH_REQUIRED => {
                self.end(Err(errors::cannot_resume(&self.failure(error).message)), out);
            }
            (_, Some(error)) => self.end(Err(self.failure(error)), out),
            (State::Initializing, None) if resuming && result["agentCapabilities"]["loadSession"] != true => {
                self.end(
                    Err(errors::cannot_resume("its process has ended, and this agent keeps no history")),
                    out,
                );
            }
            (State::Initializing, None) => self.open_session(State::Opening, out),
            (State::Opening, None) => self.opened(result, out),
            (State::ChoosingModel, None) => out.push(Output::Ready),
            (State::Prompting(mut turn), None) => {
                let outcome = turn.outcome(self.dialect, result);
                if outcome.is_ok() {
                    self.tell_session(out);
                }
                match outcome.as_ref().ok().and_then(|completion| turn.read_back(self.dialect, completion)) {
                    Some(read) => self.open_session(State::ReadingBack(read), out),
                    None => self.end(outcome, out),
                }
            }
        }
    }

    fn opened(&mut self, result: &Value, out: &mut Vec<Output>) {
        let session = self.session.get_or_insert_with(|| result["sessionId"].text().to_owned());
        let Some(model) = self.model.take() else { return out.push(Output::Ready) };
        let (method, params) =
            match result["configOptions"].items().iter().find(|option| option["category"] == "model") {
                Some(option) => (
                    "session/set_config_option",
                    json!({"sessionId": session, "configId": option["id"], "value": model}),
                ),
                None => ("session/set_model", json!({"sessionId": session, "modelId": model})),
            };
        self.request(State::ChoosingModel, method, params, out);
    }

    /// Not before the agent has answered: it cannot load a session whose only prompt failed.
    fn tell_session(&mut self, out: &mut Vec<Output>) {
        if !std::mem::replace(&mut self.session_told, true) {
            out.extend(self.session.clone().map(Output::Session));
        }
    }

    fn end(&mut self, outcome: Outcome, out: &mut Vec<Output>) {
        self.withdraw_permissions(out);
        out.push(Output::End(outcome));
    }

    fn failure(&self, error: &Value) -> Failure {
        let message = error["message"].text();
        let message = message.strip_prefix("Internal error: ").unwrap_or(message);
        if error["code"] == AUTH_REQUIRED {
            return Failure::new(ErrorKind::Auth, format!("{message}; {}", self.dialect.login_advice()));
        }
        // The code is an HTTP status on some agents.
        match error["data"]["details"].as_str() {
            Some(details) => errors::reported(details, error["code"].http_status()),
            None => errors::reported(message, error["code"].http_status()),
        }
    }

    fn chunk(&mut self, chunk: &Chunk, out: &mut Vec<Output>) {
        match &mut self.state {
            State::Prompting(turn) => turn.chunk(self.dialect, chunk, out),
            State::ReadingBack(read) => read.chunk(chunk),
            // A loaded session's history.
            _ => {}
        }
    }

    fn message(&mut self, line: &Value, out: &mut Vec<Output>) {
        // The agent numbers its own requests, so only a line with no method is a response.
        match (line["method"].as_str(), &line["id"], &mut self.state) {
            (None, id, _) if *id == self.request_id => self.response(line, out),
            (Some("session/update"), _, State::Prompting(turn)) => {
                turn.update(self.dialect, &line["params"]["update"], out)
            }
            (None, ..) | (_, Value::Null, _) => {}
            (Some("session/request_permission"), id, _) => self.permission_request(id, &line["params"], out),
            (Some(method), id, _) => {
                let error =
                    json!({"code": METHOD_NOT_FOUND, "message": format!("iop does not offer {method}")});
                out.push(Output::write(json!({"jsonrpc": "2.0", "id": id, "error": error})));
            }
        }
    }

    fn permission_request(&mut self, id: &Value, params: &Value, out: &mut Vec<Output>) {
        let id = id.to_string();
        self.permissions.insert(id.clone(), params["options"].clone());
        let turn = match &mut self.state {
            State::Prompting(turn) if !turn.cancelling => turn,
            _ => return self.withdraw_permissions(out),
        };
        let (tool, call, event) = turn.tools.asked(self.dialect, &params["toolCall"]);
        if let Some(event) = event {
            turn.streamed.tool(event, out);
        }
        let is_inside = |path: &String| {
            !path.starts_with('~')
                && !Path::new(path).components().any(|part| part == Component::ParentDir)
                && self.cwd.join(path).starts_with(&self.cwd)
        };
        if self.dialect.read_files(&call).is_some_and(|paths| paths.iter().all(is_inside)) {
            return self.answer(&id, true, out);
        }
        out.push(Output::Permission(Permission {
            id,
            tool,
            input: tools::input(&call),
            edits: self.dialect.edited_files(&call),
        }));
    }

    fn withdraw_permissions(&mut self, out: &mut Vec<Output>) {
        out.extend(std::mem::take(&mut self.permissions).keys().map(|id| decision(id, None)));
    }
}

impl Emitter for Client {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        if let Ok(line) = serde_json::from_str::<ChunkLine>(line) {
            self.chunk(&line.params.update, out);
        } else {
            let line = json::parse(line);
            match ChunkLine::deserialize(&line) {
                Ok(mended) => self.chunk(&mended.params.update, out),
                Err(_) => self.message(&line, out),
            }
        }
        if let State::Prompting(turn) = &self.state {
            if turn.given_up.is_some() {
                self.interrupt(out);
            } else if turn.has_output {
                self.tell_session(out);
            }
        }
    }
}

impl Protocol for Client {
    fn open(&mut self, out: &mut Vec<Output>) {
        let client = json!({"name": "iop", "version": env!("CARGO_PKG_VERSION")});
        let params = json!({"protocolVersion": 1, "clientCapabilities": {}, "clientInfo": client});
        self.request(State::Initializing, "initialize", params, out);
    }

    fn send(&mut self, history: &[Message], prompt: &str, out: &mut Vec<Output>) -> Result<(), Failure> {
        let mut text = history::as_one_prompt(history, prompt)?;
        // A space would not do: the agents trim a prompt before they look for a command.
        let first = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if first.starts_with(self.dialect.command_signs()) {
            text.insert(0, '\u{200b}');
        }
        let system =
            self.system.take().map(|system| format!("Instructions for this conversation:\n\n{system}\n\n"));
        let blocks: Value =
            system.into_iter().chain([text]).map(|text| json!({"type": "text", "text": text})).collect();
        let params = json!({"sessionId": self.session, "prompt": blocks});
        self.request(State::Prompting(Box::default()), "session/prompt", params, out);
        Ok(())
    }

    fn interrupt(&mut self, out: &mut Vec<Output>) {
        if let State::Prompting(turn) = &mut self.state
            && !std::mem::replace(&mut turn.cancelling, true)
        {
            let params = json!({"sessionId": self.session});
            out.push(Output::write(json!({"jsonrpc": "2.0", "method": "session/cancel", "params": params})));
            self.withdraw_permissions(out);
        }
    }

    fn answer(&mut self, permission: &str, allow: bool, out: &mut Vec<Output>) {
        if let Some(options) = self.permissions.remove(permission) {
            // Never an `always`, which would decide later requests too.
            let kind = if allow { "allow_once" } else { "reject_once" };
            out.push(decision(permission, options.items().iter().find(|option| option["kind"] == kind)));
        }
    }
}

fn decision(id: &str, option: Option<&Value>) -> Output {
    let outcome = match option {
        Some(option) => json!({"outcome": "selected", "optionId": option["optionId"]}),
        None => json!({"outcome": "cancelled"}),
    };
    Output::write(json!({"jsonrpc": "2.0", "id": json::parse(id), "result": {"outcome": outcome}}))
}
