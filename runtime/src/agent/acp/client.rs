//! The client's side of ACP: JSON-RPC, with one request of its own open at a time.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::auth::Authentication;
use super::dialect::Dialect;
use super::permissions::{self, OpenRequests, Options};
use super::tools;
use super::turn::{ChunkLine, ChunkParams, ReadBack, Turn};
use crate::agent::json::{self, Lenient};
use crate::agent::launch::Spec;
use crate::agent::protocol::{Emitter, Output, Permission, Protocol};
use crate::agent::{errors, history};
use crate::domain::{Approvals, ErrorKind, Failure, Message, Outcome, Part, split_data_url};

const PROTOCOL_VERSION: u64 = 1;
const AUTH_REQUIRED: i64 = -32000;
const METHOD_NOT_FOUND: i64 = -32601;

pub(in crate::agent) struct Client {
    dialect: &'static dyn Dialect,
    cwd: PathBuf,
    approvals: Approvals,
    /// Absent for an agent that is logged in to by other means.
    authentication: Option<Authentication>,
    /// Known from the start when resuming.
    session: Option<String>,
    session_reported: bool,
    /// These two are still to be chosen.
    model: Option<String>,
    effort: Option<String>,
    effort_is_wish: bool,
    current_model: String,
    /// For these the agent would put a line of text in an image's place.
    blind_models: Vec<String>,
    /// A system prompt that is still to be sent, with the first prompt.
    system: Option<String>,
    state: State,
    request_id: u64,
    permissions: OpenRequests,
}

/// What the open request is for.
enum State {
    Initializing,
    Authenticating,
    Opening,
    Configuring,
    Idle,
    Prompting(Box<Turn>),
    ReadingBack(ReadBack),
}

impl Client {
    pub fn new(dialect: &'static dyn Dialect, spec: &Spec) -> Self {
        Self {
            dialect,
            cwd: spec.cwd.clone(),
            approvals: spec.approvals,
            authentication: None,
            session: spec.resume.clone(),
            session_reported: false,
            model: None,
            effort: None,
            effort_is_wish: spec.effort_is_wish,
            current_model: String::new(),
            blind_models: Vec::new(),
            system: None,
            state: State::Idle,
            request_id: 0,
            permissions: OpenRequests::default(),
        }
    }

    /// For an agent whose command line cannot name the model.
    pub fn with_model_request(self, spec: &Spec) -> Self {
        Self { model: spec.model.clone(), ..self }
    }

    /// For an agent whose command line cannot name the effort.
    pub fn with_effort_request(self, spec: &Spec) -> Self {
        Self { effort: spec.effort.clone(), ..self }
    }

    pub fn with_blind_models(self, blind_models: Vec<String>) -> Self {
        Self { blind_models, ..self }
    }

    /// For an agent with no way to take a system prompt, for which ACP has no place either.
    pub fn with_system_in_prompt(self, spec: &Spec) -> Self {
        // A resumed session has it in its history.
        Self { system: if spec.resume.is_none() { spec.system.clone() } else { None }, ..self }
    }

    /// For an agent that may want `authenticate` before it opens a session.
    pub fn with_authentication(self, spec: &Spec) -> Self {
        Self { authentication: Some(Authentication::new(spec)), ..self }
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
            (State::Opening, Some(error)) if error["code"] == AUTH_REQUIRED => self.authenticate(error, out),
            (State::Opening, Some(error)) if resuming => {
                self.end(Err(errors::cannot_resume(&self.failure(error).message)), out);
            }
            (State::Authenticating, Some(error)) => self.end(Err(self.login_failure(error)), out),
            (_, Some(error)) => self.end(Err(self.failure(error)), out),
            (State::Initializing, None) => self.initialized(result, out),
            (State::Authenticating, None) => self.open_session(State::Opening, out),
            (State::Opening | State::Configuring, None) => self.configure(result, out),
            (State::Prompting(mut turn), None) => {
                let outcome = turn.outcome(self.dialect, result);
                if outcome.is_ok() {
                    self.report_session(out);
                }
                match outcome.as_ref().ok().and_then(|completion| turn.read_back(self.dialect, completion)) {
                    Some(read) => self.open_session(State::ReadingBack(read), out),
                    None => self.end(outcome, out),
                }
            }
        }
    }

    fn initialized(&mut self, result: &Value, out: &mut Vec<Output>) {
        // An agent that lacks our version names its own latest, and the client is then to leave.
        let version = &result["protocolVersion"];
        if !version.is_null() && *version != PROTOCOL_VERSION {
            let message = format!(
                "the agent speaks version {version} of ACP, and iop only version {PROTOCOL_VERSION}; \
                 install another release of the agent, or update iop"
            );
            return self.end(Err(Failure::new(ErrorKind::Unsupported, message)), out);
        }
        if self.session.is_some() && result["agentCapabilities"]["loadSession"] != true {
            let cause = "its process has ended, and this agent keeps no history";
            return self.end(Err(errors::cannot_resume(cause)), out);
        }
        if let Some(authentication) = &mut self.authentication {
            authentication.read_offer(result);
        }
        self.open_session(State::Opening, out);
    }

    /// `refusal` is the error with which the agent would not open a session.
    fn authenticate(&mut self, refusal: &Value, out: &mut Vec<Output>) {
        match self.authentication.as_mut().and_then(Authentication::take_method) {
            Some(method) => {
                self.request(State::Authenticating, "authenticate", json!({"methodId": method}), out)
            }
            None => {
                let mut failure = self.login_failure(refusal);
                if let Some(advice) = self.authentication.as_ref().and_then(Authentication::advice) {
                    failure.message += &format!(", or {advice}");
                }
                self.end(Err(failure), out);
            }
        }
    }

    /// `result` lists the session's options. Which efforts there are depends on the model, so that comes first.
    fn configure(&mut self, result: &Value, out: &mut Vec<Output>) {
        let option_of =
            |category: &str| result["configOptions"].items().iter().find(|it| it["category"] == category);
        if let Some(model) = option_of("model").and_then(|option| option["currentValue"].as_str()) {
            model.clone_into(&mut self.current_model);
        }
        if self.effort_is_wish && self.model.is_none() {
            let levels = option_of("thought_level").map_or(&[][..], |option| option["options"].items());
            self.effort.take_if(|effort| levels.iter().all(|level| level["value"] != **effort));
        }
        let session = self.session.get_or_insert_with(|| result["sessionId"].text().to_owned());
        let (category, value) = match (self.model.take(), &mut self.effort) {
            (Some(model), _) => ("model", model),
            (None, None) => return out.push(Output::Ready),
            (None, effort) => ("thought_level", effort.take().unwrap_or_default()),
        };
        let (method, params) = match option_of(category) {
            Some(option) => (
                "session/set_config_option",
                json!({"sessionId": session, "configId": option["id"], "value": value}),
            ),
            None if category == "model" => {
                ("session/set_model", json!({"sessionId": session, "modelId": value}))
            }
            None => {
                let message = "the agent has no `effort` to set for this model; leave that out";
                return self.end(Err(Failure::new(ErrorKind::Unsupported, message)), out);
            }
        };
        self.request(State::Configuring, method, params, out);
    }

    /// Not before the agent has answered: it cannot load a session whose only prompt failed.
    fn report_session(&mut self, out: &mut Vec<Output>) {
        if !std::mem::replace(&mut self.session_reported, true) {
            out.extend(self.session.clone().map(Output::Session));
        }
    }

    fn end(&mut self, outcome: Outcome, out: &mut Vec<Output>) {
        self.permissions.cancel_all(out);
        out.push(Output::End(outcome));
    }

    fn failure(&self, error: &Value) -> Failure {
        if error["code"] == AUTH_REQUIRED {
            return self.login_failure(error);
        }
        let message = error["data"]["details"].as_str().unwrap_or(message_of(error));
        // The code is an HTTP status on some agents.
        errors::reported(message, error["code"].http_status())
    }

    fn login_failure(&self, error: &Value) -> Failure {
        Failure::new(ErrorKind::Auth, format!("{}; {}", message_of(error), self.dialect.login_advice()))
    }

    /// An agent may also report on other sessions, such as a subagent's. No id counts as this one's.
    fn is_own_session(&self, id: &str) -> bool {
        id.is_empty() || self.session.as_deref() == Some(id)
    }

    fn chunk(&mut self, params: &ChunkParams, out: &mut Vec<Output>) {
        if !self.is_own_session(&params.session_id) {
            return;
        }
        match &mut self.state {
            State::Prompting(turn) => turn.chunk(self.dialect, &params.update, out),
            State::ReadingBack(read) => read.chunk(&params.update),
            // A loaded session's history.
            _ => {}
        }
    }

    fn message(&mut self, line: &Value, out: &mut Vec<Output>) {
        let params = &line["params"];
        let is_own_session = self.is_own_session(params["sessionId"].text());
        // The agent numbers its own requests, so only a line with no method is a response.
        match (line["method"].as_str(), &line["id"], &mut self.state) {
            (None, id, _) if *id == self.request_id => self.response(line, out),
            (Some("session/update"), _, State::Prompting(turn)) if is_own_session => {
                turn.update(self.dialect, &params["update"], out)
            }
            (None, ..) | (_, Value::Null, _) => {}
            (Some("session/request_permission"), id, _) => {
                self.permission_request(id.to_string(), params, out)
            }
            (Some(method), id, _) => {
                let error =
                    json!({"code": METHOD_NOT_FOUND, "message": format!("iop does not offer {method}")});
                out.push(Output::write(json!({"jsonrpc": "2.0", "id": id, "error": error})));
            }
        }
    }

    fn permission_request(&mut self, id: String, params: &Value, out: &mut Vec<Output>) {
        let is_own_session = self.is_own_session(params["sessionId"].text());
        let turn = match &mut self.state {
            State::Prompting(turn) if !turn.cancelling => turn,
            _ => return out.push(permissions::reply(&id, None)),
        };
        let options = Options::of(params);
        let allows_always = options.allows_always;
        if !self.permissions.add(&id, options, out) {
            return;
        }
        // Another session's call is decided like any other, but is no event of this run.
        let asked = &params["toolCall"];
        let (tool, call, event) = if is_own_session {
            turn.tools.asked(self.dialect, asked)
        } else {
            (self.dialect.tool_name(asked).to_owned(), asked.clone(), None)
        };
        if let Some(event) = event {
            turn.streamed.tool(event, out);
        }
        let mut permission = Permission {
            id,
            tool,
            input: tools::input(&call),
            edits: Vec::new(),
            reads: None,
            commands: Vec::new(),
        };
        if !allows_always {
            permission.edits = self.dialect.edited_files(&call);
            permission.reads = self.dialect.read_files(&call);
            permission.commands = self.dialect.commands(&permission.tool, &call);
        } else if self.approvals != Approvals::Allow {
            // A yes would reach beyond this call's files or commands, so they must not earn one.
            let tool = &permission.tool;
            out.push(Output::notice(format!(
                "the agent offers no way to allow {tool} just once; to allow it allows its later calls too"
            )));
        }
        out.push(Output::Permission(permission));
    }
}

fn message_of(error: &Value) -> &str {
    let message = error["message"].text();
    message.strip_prefix("Internal error: ").unwrap_or(message)
}

impl Emitter for Client {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        if let Ok(line) = serde_json::from_str::<ChunkLine>(line) {
            self.chunk(&line.params, out);
        } else {
            let line = json::parse(line);
            match ChunkLine::deserialize(&line) {
                Ok(repaired) => self.chunk(&repaired.params, out),
                Err(_) => self.message(&line, out),
            }
        }
        if let State::Prompting(turn) = &self.state {
            if turn.abort_cause.is_some() {
                self.interrupt(out);
            } else if turn.has_output {
                self.report_session(out);
            }
        }
    }
}

impl Protocol for Client {
    fn open(&mut self, out: &mut Vec<Output>) {
        let client = json!({"name": "iop", "version": env!("CARGO_PKG_VERSION")});
        let params =
            json!({"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}, "clientInfo": client});
        self.request(State::Initializing, "initialize", params, out);
    }

    fn send(&mut self, history: &[Message], prompt: &str, out: &mut Vec<Output>) -> Result<(), Failure> {
        let urls = history.iter().flat_map(|message| &message.parts).flat_map(Part::images);
        let images: Vec<_> = urls
            .filter_map(|url| split_data_url(url))
            .map(|(kind, data)| json!({"type": "image", "mimeType": kind, "data": data}))
            .collect();
        if !images.is_empty() && self.blind_models.contains(&self.current_model) {
            let message = format!(
                "the agent shows no image to {}; choose a model that sees, or say in the agent's settings that this one does",
                self.current_model
            );
            return Err(Failure::new(ErrorKind::Unsupported, message));
        }
        let mut text = history::as_one_prompt(history, prompt)?;
        // A space would not do: the agents trim a prompt before they look for a command.
        let first = text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        if first.starts_with(self.dialect.command_signs()) {
            text.insert(0, '\u{200b}');
        }
        let system =
            self.system.take().map(|system| format!("Instructions for this conversation:\n\n{system}\n\n"));
        let blocks: Value = system
            .into_iter()
            .chain([text])
            .map(|text| json!({"type": "text", "text": text}))
            .chain(images)
            .collect();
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
            self.permissions.cancel_all(out);
        }
    }

    fn answer(&mut self, permission: &str, allow: bool, out: &mut Vec<Output>) {
        self.permissions.answer(permission, allow, out);
    }
}
