//! `codex app-server`, with one thread open at a time.

use serde_json::{Value, json};

use super::{BROKEN_STREAM, Config, VERSION, calls, config, describe, items as item, rate_limits};
use crate::conversation::Conversation;
use crate::input::Input;
use crate::json::{content_text, items, merged, text};
use crate::markers::Markers;
use crate::model::{Call, INPUT_TOKENS, OUTPUT_TOKENS, Step, Turn, Verdict};
use crate::process::{Ended, Process, Stop};
use crate::rpc::{Incoming, Rpc, error};
use crate::{Login, Record, Role};

const INVALID: i64 = -32600;

struct Server<'a> {
    process: &'a mut Process,
    input: &'a mut Input,
    rpc: Rpc,
    process_config: Config,
    /// The process's, with what the thread was started with.
    config: Config,
    /// The client's capabilities, once it has said hello.
    capabilities: Option<Value>,
    thread: Conversation,
    /// Whether the thread also reports the model's own items.
    raw_events: bool,
    running_turn: Option<String>,
    /// The texts of the skills that the turn's input names as `$name`.
    skills: Vec<String>,
    /// Model requests in the thread so far.
    requests: u64,
}

enum Heard {
    Turn,
    Interrupt,
    Reply { id: Value, result: Value },
    Nothing,
}

pub async fn run(process: &mut Process, input: &mut Input, config: Config) -> Ended {
    let mut server = Server {
        rpc: Rpc::new(json!({})),
        process_config: config.clone(),
        capabilities: None,
        thread: Conversation::new(String::new()),
        raw_events: false,
        running_turn: None,
        skills: Vec::new(),
        requests: 0,
        process,
        input,
        config,
    };
    loop {
        let line = server.process.idle(server.input.line()).await?;
        if let Heard::Turn = server.hear(line)? {
            server.turn().await?;
        }
    }
}

impl Server<'_> {
    /// The end of stdin ends the process at once, also during a turn.
    fn hear(&mut self, line: Option<String>) -> Result<Heard, Stop> {
        let (id, method, params) = match Incoming::parse(&line.ok_or(Stop::Exit(0))?) {
            Incoming::Call { id, method, params } => (id, method, params),
            Incoming::Reply { id, result } => return Ok(Heard::Reply { id, result }),
            Incoming::Junk => return Ok(Heard::Nothing),
        };
        let outcome = self.answer(&method, &params);
        let heard = match (method.as_str(), &outcome) {
            ("turn/start", Ok(_)) => Heard::Turn,
            ("turn/interrupt", Ok(_)) => Heard::Interrupt,
            _ => Heard::Nothing,
        };
        self.rpc.reply(self.process, &id, outcome);
        Ok(heard)
    }

    fn answer(&mut self, method: &str, params: &Value) -> Result<Value, Value> {
        if method == "initialize" && params["clientInfo"]["name"].is_string() {
            self.capabilities = Some(params["capabilities"].clone());
            let agent = format!("{}/{VERSION}", text(&params["clientInfo"]["name"]));
            return Ok(
                json!({"userAgent": agent, "codexHome": config::home(self.process), "platformOs": "linux"}),
            );
        }
        let capabilities = self.capabilities.as_ref().ok_or_else(|| error(INVALID, "Not initialized"))?;
        let is_experimental =
            method == "thread/backgroundTerminals/clean" || !params["dynamicTools"].is_null();
        if is_experimental && capabilities["experimentalApi"] != true {
            return Err(error(INVALID, format!("{method} requires experimentalApi capability")));
        }
        match method {
            "thread/start" => self.open(Conversation::new(self.process.uuid()), params),
            "thread/resume" => {
                let id = text(&params["threadId"]);
                let missing = || error(INVALID, format!("no rollout found for thread id {id}"));
                self.open(Conversation::load(self.process, id).ok_or_else(missing)?, params)
            }
            "account/rateLimits/read" if !self.process.script.no_usage_request => {
                self.process.witness(Record::UsageProbe { screen: false });
                if self.process.script.login != Login::Subscription {
                    return Err(error(INVALID, "chatgpt authentication required to read rate limits"));
                }
                let limits = rate_limits(self.process);
                Ok(json!({"rateLimits": limits, "rateLimitsByLimitId": {"codex": limits}}))
            }
            "thread/inject_items" | "thread/backgroundTerminals/clean" | "turn/start" | "turn/interrupt" => {
                if self.thread.id.is_empty() || params["threadId"] != *self.thread.id {
                    return Err(error(INVALID, format!("thread not found: {}", params["threadId"])));
                }
                self.answer_in_thread(method, params)
            }
            _ => Err(error(INVALID, format!("Invalid request: unknown variant `{method}`"))),
        }
    }

    fn open(&mut self, mut thread: Conversation, params: &Value) -> Result<Value, Value> {
        let known = [
            ("sandbox", ["read-only", "workspace-write", "danger-full-access"]),
            ("approvalPolicy", ["untrusted", "on-request", "never"]),
        ];
        for (key, choices) in known {
            if let Some(value) = params[key].as_str().filter(|value| !choices.contains(value)) {
                return Err(error(INVALID, format!("Invalid request: unknown variant `{value}`")));
            }
        }
        self.config = self.process_config.clone();
        for (key, value) in params["config"].as_object().into_iter().flatten() {
            self.config.set(key, value.clone());
        }
        for (given, key) in [
            ("model", "model"),
            ("sandbox", "sandbox_mode"),
            ("approvalPolicy", "approval_policy"),
            ("developerInstructions", "developer_instructions"),
        ] {
            self.config.set(key, params[given].clone());
        }
        if let Some(instructions) = params["baseInstructions"].as_str() {
            self.config.instructions = Some(instructions.to_owned());
        }
        self.config.functions =
            items(&params["dynamicTools"]).map(|tool| text(&tool["name"]).to_owned()).collect();
        if let Some(name) =
            self.config.functions.iter().find(|name| *name == "mcp" || name.starts_with("mcp__"))
        {
            return Err(error(INVALID, format!("dynamic tool name is reserved: {name}")));
        }
        self.config.functions.retain(|name| name != "exec_command" && name != "shell_command");
        if let Some(folder) = params["cwd"].as_str() {
            self.process.cwd.push(folder);
        }
        self.raw_events = params["experimentalRawEvents"] == true;
        thread.saved = params["ephemeral"] != true;
        self.requests =
            thread.messages.iter().filter(|message| message.role == Role::Assistant).count() as u64;
        self.thread = thread;
        if self.requests > 0 {
            self.report_tokens();
        }
        let thread = json!({
            "id": self.thread.id, "ephemeral": !self.thread.saved, "status": {"type": "idle"},
            "cwd": self.process.cwd, "cliVersion": VERSION, "turns": [],
        });
        Ok(json!({"thread": thread, "model": self.config.model()}))
    }

    fn answer_in_thread(&mut self, method: &str, params: &Value) -> Result<Value, Value> {
        match method {
            "thread/inject_items" => {
                let messages: Option<Vec<_>> = items(&params["items"]).map(item::injected).collect();
                let messages = messages.filter(|messages| !messages.is_empty());
                self.thread
                    .messages
                    .extend(messages.ok_or_else(|| error(INVALID, "items are not valid response items"))?);
            }
            "turn/start" => {
                let said = content_text(&params["input"]);
                let folder = self.process.home().join(".agents/skills");
                let names = said.split_whitespace().filter_map(|word| word.strip_prefix('$'));
                self.skills =
                    names.filter_map(|name| self.process.read(folder.join(name).join("SKILL.md"))).collect();
                if items(&params["input"]).next().is_some() {
                    self.thread.push(self.process, Role::User, said);
                }
                // A second start joins the turn under way.
                let id = self.running_turn.get_or_insert_with(|| self.process.uuid());
                return Ok(json!({"turn": {"id": id, "items": [], "status": "inProgress", "error": null}}));
            }
            "turn/interrupt" if self.running_turn.as_deref() != Some(text(&params["turnId"])) => {
                return Err(error(INVALID, "no active turn to interrupt"));
            }
            _ => {}
        }
        Ok(json!({}))
    }

    fn in_turn(&self, params: Value) -> Value {
        merged(json!({"threadId": self.thread.id, "turnId": self.running_turn}), params)
    }

    fn notify(&mut self, method: &str, params: Value) {
        self.process.print(&self.rpc.notification(method, self.in_turn(params)));
    }

    fn report_tokens(&mut self) {
        self.notify(
            "thread/tokenUsage/updated",
            json!({"tokenUsage": {"total": tokens(self.requests), "last": tokens(1)}}),
        );
    }

    async fn turn(&mut self) -> Result<(), Stop> {
        let id = self.running_turn.clone();
        self.notify(
            "turn/started",
            json!({"turn": {"id": id, "items": [], "status": "inProgress", "error": null}}),
        );
        if self.config.context_window().is_some_and(|window| self.thread.compact_above(window)) {
            let item = json!({"item": {"type": "contextCompaction", "id": self.process.uuid()}});
            self.notify("item/started", item.clone());
            self.notify("item/completed", item);
        }
        let mut turn = self.ask_model();
        let content = json!([{"type": "text", "text": turn.prompt}]);
        self.notify(
            "item/completed",
            json!({"item": {"type": "userMessage", "id": self.process.uuid(), "content": content}}),
        );

        let ending = self.follow(&mut turn).await?.unwrap_or_else(|| {
            turn.interrupted(self.process);
            json!({"status": "interrupted"})
        });
        self.notify("account/rateLimits/updated", json!({"rateLimits": rate_limits(self.process)}));
        self.notify(
            "turn/completed",
            json!({"turn": merged(json!({"id": id, "items": [], "error": null}), ending)}),
        );
        let place = self.in_turn(json!({"itemId": "msg_late"}));
        turn.leave_late(self.process, |text| {
            self.rpc.notification("item/agentMessage/delta", merged(place, json!({"delta": text})))
        });
        self.running_turn = None;
        Ok(())
    }

    fn ask_model(&mut self) -> Turn {
        let mut request = self.config.request(self.process, &self.thread);
        request.context.append(&mut self.skills);
        // The model calls these as it does functions.
        let called = Markers(&request.prompt).get("call").and_then(|call| call.split(' ').next());
        let message_tool = called.filter(|name| calls::MESSAGE_TOOLS.contains(name)).map(str::to_owned);
        request.functions.extend(message_tool.filter(|tool| request.tools.contains(tool)));
        Turn::start(self.process, request)
    }

    /// Returns how the turn ended, or `None` if it was interrupted.
    async fn follow(&mut self, turn: &mut Turn) -> Result<Option<Value>, Stop> {
        let mut message = None;
        loop {
            let step = tokio::select! {
                biased;
                line = self.input.line() => match self.hear(line)? {
                    Heard::Interrupt => return Ok(None),
                    Heard::Turn => {
                        *turn = self.ask_model();
                        message = None;
                        continue;
                    }
                    _ => continue,
                },
                step = turn.next(self.process) => step?,
            };
            match step {
                Step::Thinking(text) => {
                    let id = self.process.id("rs_");
                    self.notify(
                        "item/reasoning/summaryTextDelta",
                        json!({"itemId": id, "delta": text, "summaryIndex": 0}),
                    );
                    self.notify(
                        "item/completed",
                        json!({"item": {"type": "reasoning", "id": id, "summary": [text]}}),
                    );
                }
                Step::Text(delta) => {
                    let id = message.get_or_insert_with(|| {
                        let id = self.process.id("msg_");
                        self.notify("item/started", json!({"item": item::answer(&id, "")}));
                        id
                    });
                    self.notify("item/agentMessage/delta", json!({"itemId": id, "delta": delta}));
                }
                Step::Broken => {
                    message = None;
                    let error = json!({
                        "message": "Reconnecting... 1/5", "additionalDetails": BROKEN_STREAM,
                        "codexErrorInfo": {"responseStreamDisconnected": {"httpStatusCode": null}},
                    });
                    self.notify("error", json!({"error": error, "willRetry": true}));
                }
                Step::Garbage => self.process.print_garbage(),
                Step::Dialog => {}
                Step::Call(call) => {
                    if self.call(turn, &call).await?.is_none() {
                        return Ok(None);
                    }
                    // A stream's failure shows only once the call has its result.
                    if let Some(failed) = calls::stream_error(Markers(&turn.prompt)) {
                        self.notify("error", failed.clone());
                        if failed["willRetry"] == false {
                            return Ok(Some(json!({"status": "failed", "error": failed["error"]})));
                        }
                    }
                }
                Step::Failed(failure) => {
                    let (message, info) = describe(failure.on_plan(self.process));
                    let error =
                        json!({"message": message, "codexErrorInfo": info, "additionalDetails": null});
                    self.notify("error", json!({"error": error, "willRetry": false}));
                    return Ok(Some(json!({"status": "failed", "error": error})));
                }
                Step::Done(answer) => {
                    let item = item::answer(&message.unwrap_or_default(), &answer);
                    self.thread.push(self.process, Role::Assistant, answer);
                    self.notify("item/completed", json!({"item": item}));
                    self.requests += turn.requests;
                    self.report_tokens();
                    return Ok(Some(json!({"status": "completed", "items": [item]})));
                }
            }
        }
    }

    /// `None` if the client interrupts instead of replying.
    async fn ask(&mut self, method: &str, params: Value) -> Result<Option<Value>, Stop> {
        let asked = self.rpc.request(self.process, method, self.in_turn(params));
        let reply = loop {
            let line = self.process.idle(self.input.line()).await?;
            match self.hear(line)? {
                Heard::Reply { id, result } if id == asked => break Some(result),
                Heard::Interrupt => break None,
                _ => {}
            }
        };
        self.notify("serverRequest/resolved", json!({"requestId": asked}));
        Ok(reply)
    }

    /// `None` if it was interrupted.
    async fn call(&mut self, turn: &mut Turn, call: &Call) -> Result<Option<()>, Stop> {
        let id = self.process.id("call_");
        if let Call::Function { name, arguments } = call
            && calls::MESSAGE_TOOLS.contains(&name.as_str())
            && self.config.tools().contains(name)
        {
            self.notify("item/completed", json!({"item": calls::message(&id, arguments)}));
            turn.returned(self.process, r#"{"accepted":true}"#);
            return Ok(Some(()));
        }
        self.notify("item/started", json!({"item": item::call(self.process, &id, call, "inProgress", None)}));
        let output = if let Call::Function { name, arguments } = call {
            let markers = Markers(&turn.prompt);
            let written = markers.call_arguments().unwrap_or("{}");
            if self.raw_events {
                let item =
                    json!({"type": "function_call", "call_id": id, "name": name, "arguments": written});
                self.notify("rawResponseItem/completed", json!({"item": item}));
                if calls::stream_error(markers).is_none() {
                    self.notify("rawResponse/completed", json!({"usage": tokens(1)}));
                }
            }
            if let Err(error) = serde_json::from_str::<Value>(written) {
                turn.returned(self.process, &format!("failed to parse function arguments: {error}"));
                return Ok(Some(()));
            }
            let params = json!({"callId": id, "tool": name, "arguments": arguments});
            let Some(reply) = self.ask("item/tool/call", params).await? else { return Ok(None) };
            let output = content_text(&reply["contentItems"]);
            turn.returned(self.process, &output);
            Some(output)
        } else {
            let Some(allowed) = self.permit(&id, call).await? else { return Ok(None) };
            turn.settle(self.process, call, allowed)
        };
        let status = if output.is_some() { "completed" } else { "declined" };
        self.notify(
            "item/completed",
            json!({"item": item::call(self.process, &id, call, status, output.as_deref())}),
        );
        Ok(Some(()))
    }

    async fn permit(&mut self, id: &str, call: &Call) -> Result<Option<bool>, Stop> {
        let verdict = self.config.verdict(self.process, call);
        if verdict != Verdict::Ask {
            return Ok(Some(verdict == Verdict::Allow));
        }
        let (method, params) = match call {
            Call::Edit(_) => ("item/fileChange/requestApproval", json!({"itemId": id, "reason": null})),
            _ => (
                "item/commandExecution/requestApproval",
                json!({"itemId": id, "reason": "May I run this?", "command": item::shell_line(call), "cwd": self.process.cwd}),
            ),
        };
        let Some(reply) = self.ask(method, params).await? else { return Ok(None) };
        let allowed = text(&reply["decision"]).starts_with("accept");
        self.process.witness(Record::Permission { allowed });
        Ok((reply["decision"] != "cancel").then_some(allowed))
    }
}

fn tokens(requests: u64) -> Value {
    json!({
        "totalTokens": requests * (INPUT_TOKENS + OUTPUT_TOKENS), "inputTokens": requests * INPUT_TOKENS,
        "cachedInputTokens": 0, "outputTokens": requests * OUTPUT_TOKENS, "reasoningOutputTokens": 0,
    })
}
