//! An agent that speaks the Agent Client Protocol, with one session open at a time.

mod dialect;

use std::path::Path;

use serde_json::{Value, json};

pub use self::dialect::{Dialect, OnBroken};
use crate::conversation::Conversation;
use crate::input::Input;
use crate::json::{content_text, merged, text};
use crate::markers::Markers;
use crate::model::{Call, Step, Turn, Verdict};
use crate::process::{Ended, Process, Stop};
use crate::rpc::{Incoming, Rpc, error};
use crate::{Record, Role};

const AUTH_REQUIRED: i64 = -32000;
const INVALID_PARAMS: i64 = -32602;

struct Agent<'a, D> {
    process: &'a mut Process,
    input: &'a mut Input,
    dialect: D,
    rpc: Rpc,
    session: Conversation,
    is_authenticated: bool,
    /// The id and text of a prompt that has yet to be started.
    prompt: Option<(Value, String)>,
}

enum Received {
    /// A cancel, or another prompt.
    Interrupt,
    Reply {
        id: Value,
        result: Value,
    },
    Nothing,
}

pub async fn run_plain(process: &mut Process, input: &mut Input) -> Ended {
    if process.args.iter().any(|arg| arg == "--version") {
        process.print_lines(&format!("{}\n", dialect::Plain::INFO.1));
        return Ok(0);
    }
    process.start().await?;
    run(process, input, dialect::Plain).await
}

pub async fn run(process: &mut Process, input: &mut Input, dialect: impl Dialect) -> Ended {
    let rpc = Rpc::new(json!({"jsonrpc": "2.0"}));
    let is_authenticated = process.script.acp.auth_methods.is_empty();
    let session = Conversation::new(String::new());
    let mut agent = Agent { process, input, dialect, rpc, session, is_authenticated, prompt: None };
    loop {
        if let Some((id, prompt)) = agent.prompt.take() {
            let outcome = agent.turn(prompt).await?;
            agent.rpc.reply(agent.process, &id, outcome);
        } else {
            let line = agent.process.idle(agent.input.line()).await?;
            agent.receive(line)?;
        }
    }
}

fn chunk(kind: &str, text: &str) -> Value {
    json!({"sessionUpdate": kind, "content": {"type": "text", "text": text}})
}

impl<D: Dialect> Agent<'_, D> {
    /// The end of stdin ends the process at once, also during a turn.
    fn receive(&mut self, line: Option<String>) -> Result<Received, Stop> {
        let (id, method, params) = match Incoming::parse(&line.ok_or(Stop::Exit(0))?) {
            Incoming::Call { id, method, params } => (id, method, params),
            Incoming::Reply { id, result } => return Ok(Received::Reply { id, result }),
            Incoming::Junk => return Ok(Received::Nothing),
        };
        let outcome = match method.as_str() {
            "initialize" if params["protocolVersion"].is_u64() => Ok(self.introduction()),
            "initialize" => Err(error(INVALID_PARAMS, "Invalid params")),
            "authenticate" if params["methodId"] == "works" => {
                self.is_authenticated = true;
                Ok(json!({}))
            }
            "authenticate" => Err(error(-32603, "Internal error: the login failed")),
            "session/new" | "session/load" if !self.is_authenticated => {
                Err(error(AUTH_REQUIRED, "Authentication required"))
            }
            "session/new" | "session/load" => self.open(&params, method == "session/load"),
            _ if method.starts_with("session/") && params["sessionId"] != *self.session.id => {
                Err(error(INVALID_PARAMS, format!("Session not found: {}", params["sessionId"])))
            }
            "session/prompt" => {
                self.prompt = Some((id, content_text(&params["prompt"])));
                return Ok(Received::Interrupt);
            }
            "session/cancel" => return Ok(Received::Interrupt),
            "session/set_mode" => self.set("mode", &params["modeId"]),
            "session/set_model" => self.set("model", &params["modelId"]),
            "session/set_config_option" => self.set(text(&params["configId"]), &params["value"]),
            _ => Err(error(-32601, format!("\"Method not found\": {method}"))),
        };
        self.rpc.reply(self.process, &id, outcome);
        Ok(Received::Nothing)
    }

    /// The result of `initialize`.
    fn introduction(&self) -> Value {
        let script = &self.process.script.acp;
        let methods: Value = script.auth_methods.iter().map(|id| json!({"id": id, "name": id})).collect();
        json!({
            "protocolVersion": script.protocol_version.unwrap_or(1), "authMethods": methods,
            "agentCapabilities": {"loadSession": true}, "agentInfo": {"name": D::INFO.0, "version": D::INFO.1},
        })
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<Value, Value> {
        let known = self.dialect.set_option(name, value);
        if known {
            Ok(json!({}))
        } else {
            Err(error(INVALID_PARAMS, format!("Invalid params: {name} {value}")))
        }
    }

    fn open(&mut self, params: &Value, load: bool) -> Result<Value, Value> {
        let folder = Path::new(text(&params["cwd"]));
        if !folder.is_absolute() || !params["mcpServers"].is_array() {
            return Err(error(INVALID_PARAMS, "Invalid params"));
        }
        self.process.cwd = folder.to_owned();
        if let Some(refusal) = self.dialect.refusal(self.process) {
            return Err(refusal);
        }
        let fields = self.dialect.session_fields(self.process);
        if !load {
            self.session = Conversation::new(self.process.uuid());
            return Ok(merged(json!({"sessionId": self.session.id}), fields));
        }
        let id = text(&params["sessionId"]);
        let missing = || error(-32002, format!("Resource not found: {id}"));
        self.session = Conversation::load(self.process, id).ok_or_else(missing)?;
        for (index, message) in self.session.messages.clone().into_iter().enumerate() {
            let kind = if message.role == Role::User { "user_message_chunk" } else { "agent_message_chunk" };
            self.update(Self::message_chunk(kind, &message.text, index));
        }
        Ok(fields)
    }

    /// A chunk of the session's message at `index`.
    fn message_chunk(kind: &str, text: &str, index: usize) -> Value {
        let id = D::MESSAGE_IDS.then(|| json!({"messageId": format!("msg_{index}")}));
        merged(chunk(kind, text), id.unwrap_or_default())
    }

    fn update_line(rpc: &Rpc, session: &Conversation, update: Value) -> String {
        rpc.notification("session/update", json!({"sessionId": session.id, "update": update}))
    }

    fn update(&mut self, update: Value) {
        self.process.print(&Self::update_line(&self.rpc, &self.session, update));
    }

    fn report_other_session(&mut self) {
        let call = json!({"sessionUpdate": "tool_call", "toolCallId": self.process.id("call_"), "status": "completed"});
        for update in [chunk("agent_message_chunk", "another session's text"), call] {
            let params = json!({"sessionId": "another", "update": update});
            self.process.print(&self.rpc.notification("session/update", params));
        }
    }

    async fn turn(&mut self, prompt: String) -> Result<Result<Value, Value>, Stop> {
        if self.dialect.is_command(&prompt) {
            self.process.witness(Record::SlashCommand { command: prompt });
            return Ok(Ok(json!({"stopReason": "end_turn"})));
        }
        self.session.push(self.process, Role::User, prompt);
        let mut turn = Turn::start(self.process, self.dialect.request(self.process, &self.session));
        if D::ON_BROKEN == OnBroken::Hide {
            turn.hide_broken_stream();
        }
        let outcome = self.follow(&mut turn).await?.unwrap_or_else(|| {
            turn.interrupted(self.process);
            Ok(json!({"stopReason": "cancelled"}))
        });
        let late =
            |text: &str| Self::update_line(&self.rpc, &self.session, chunk("agent_message_chunk", text));
        turn.leave_late(self.process, late);
        Ok(outcome)
    }

    /// Returns the prompt's reply, or `None` if it was interrupted.
    async fn follow(&mut self, turn: &mut Turn) -> Result<Option<Result<Value, Value>>, Stop> {
        let mut mark = Value::Null;
        loop {
            let step = tokio::select! {
                biased;
                line = self.input.line() => match self.receive(line)? {
                    Received::Interrupt => return Ok(None),
                    _ => continue,
                },
                step = turn.next(self.process) => step?,
            };
            match step {
                Step::Thinking(text) => self.update(chunk("agent_thought_chunk", &text)),
                Step::Text(text) => {
                    let chunk =
                        Self::message_chunk("agent_message_chunk", &text, self.session.messages.len());
                    self.update(merged(chunk, mark.take()));
                    if self.process.script.acp.other_session {
                        self.report_other_session();
                    }
                }
                Step::Broken => match D::ON_BROKEN {
                    OnBroken::Reset => {
                        let notice =
                            chunk("agent_thought_chunk", "_[Stream interrupted. Retrying response...]_");
                        self.update(merged(notice, json!({"_meta": {"retry": true}})));
                        mark = json!({"_meta": {"retry": true, "reset": true}});
                    }
                    OnBroken::Fail(message) => {
                        return Ok(Some(Err(error(-32603, format!("Internal error: {message}")))));
                    }
                    OnBroken::Hide | OnBroken::Repeat => {}
                },
                Step::Garbage => self.process.print_garbage(),
                Step::Dialog => {}
                Step::Call(call) => match self.call(turn, &call).await? {
                    None => return Ok(None),
                    Some(false) => break,
                    Some(true) => {}
                },
                Step::Failed(failure) => return Ok(Some(Err(self.dialect.error(failure)))),
                Step::Done(answer) => {
                    self.session.push(self.process, Role::Assistant, answer);
                    break;
                }
            }
        }
        let is_cached = Markers(&turn.prompt).has("cached");
        let usage = self
            .dialect
            .counted(turn.requests)
            .map(|requests| json!({"usage": dialect::usage::<D>(requests, is_cached)}));
        if usage.is_some() {
            self.update(json!({"sessionUpdate": "usage_update", "used": 15, "size": 128_000}));
        }
        Ok(Some(Ok(merged(json!({"stopReason": "end_turn"}), usage.unwrap_or_default()))))
    }

    /// Returns whether the turn goes on, or `None` if it was interrupted.
    async fn call(&mut self, turn: &mut Turn, call: &Call) -> Result<Option<bool>, Stop> {
        let id = self.dialect.call_id(self.process, call);
        let kind = if matches!(call, Call::Edit(_)) { "edit" } else { "execute" };
        let pending = json!({"toolCallId": id, "kind": kind, "status": "pending"});
        let (bare, pending) =
            (pending.clone(), merged(pending, self.dialect.call_fields(self.process, call)));
        if D::INPUT_COMES_LATE {
            let title = if kind == "edit" { "write" } else { "bash" };
            self.update(merged(bare, json!({"sessionUpdate": "tool_call", "title": title, "rawInput": {}})));
            self.update(merged(
                pending.clone(),
                json!({"sessionUpdate": "tool_call_update", "status": "in_progress"}),
            ));
        } else {
            self.update(merged(pending.clone(), json!({"sessionUpdate": "tool_call"})));
        }

        let verdict = self.dialect.verdict(self.process, call);
        let allowed =
            if verdict == Verdict::Ask { self.ask(pending).await? } else { Some(verdict == Verdict::Allow) };
        let Some(allowed) = allowed else { return Ok(None) };
        let output = turn.settle(self.process, call, allowed);
        let status = if allowed { "completed" } else { "failed" };
        let fields =
            self.dialect.output_fields(call, output.as_deref().unwrap_or("The tool call was rejected."));
        self.update(merged(
            json!({"sessionUpdate": "tool_call_update", "toolCallId": id, "status": status}),
            fields,
        ));
        Ok(Some(allowed || verdict != Verdict::Ask || !self.dialect.stops_when_rejected()))
    }

    async fn ask(&mut self, call: Value) -> Result<Option<bool>, Stop> {
        let [once, always, reject] = D::OPTIONS;
        let kinds = if self.process.script.acp.only_always {
            vec![(always, "allow_always"), (reject, "reject_always")]
        } else {
            vec![(once, "allow_once"), (always, "allow_always"), (reject, "reject_once")]
        };
        let options: Vec<_> =
            kinds.into_iter().map(|(id, kind)| json!({"optionId": id, "name": id, "kind": kind})).collect();
        let params = json!({"sessionId": self.session.id, "toolCall": call, "options": options});
        let asked = self.rpc.request(self.process, "session/request_permission", params);
        let mut interrupted = false;
        while !interrupted || D::CANCEL_WAITS {
            let line = self.process.idle(self.input.line()).await?;
            match self.receive(line)? {
                Received::Reply { id, result } if id == asked => {
                    let allowed = [once, always].contains(&text(&result["outcome"]["optionId"]));
                    self.process.witness(Record::Permission { allowed });
                    return Ok((!interrupted).then_some(allowed));
                }
                Received::Interrupt => interrupted = true,
                _ => {}
            }
        }
        Ok(None)
    }
}
