//! `claude -p`: one prompt from stdin, or a two-way stream of JSON lines.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::lines::Lines;
use super::{Setup, json_or_file, quota, tool_use};
use crate::conversation::Conversation;
use crate::input::Input;
use crate::json::{content_text, items, text};
use crate::markers::Markers;
use crate::model::{Call, Step, Turn, Verdict};
use crate::process::{Ended, Process, Stop};
use crate::{Record, Role};

const COMMANDS: [&str; 8] = ["/usage", "/clear", "/compact", "/cost", "/context", "/init", "/model", "/help"];

const TOOL_NAME_BYTES_MAX: usize = 128;
const COMPACT_ABOVE_TOKENS: u64 = 400_000;

struct Headless<'a> {
    process: &'a mut Process,
    input: &'a mut Input,
    setup: Setup,
    conversation: Conversation,
    lines: Lines,
    /// Messages that came while something else was under way.
    queued: VecDeque<Value>,
    input_open: bool,
    last_turn_failed: bool,
    /// MCP servers that the client itself serves, over `mcp_message`, and that have yet to be listed.
    unlisted_servers: Vec<String>,
    /// Each as its server and its name.
    functions: Vec<(String, String)>,
}

enum Heard {
    Interrupt,
    /// The inner `response` of a `control_response`.
    Response(Value),
    Nothing,
}

pub async fn run(
    process: &mut Process,
    input: &mut Input,
    setup: Setup,
    conversation: Conversation,
) -> Ended {
    let flags = &setup.flags;
    let streams_out = flags.value("--output-format") == Some("stream-json");
    let streams_in = flags.value("--input-format") == Some("stream-json");
    if streams_out && !flags.has("--verbose") {
        return Err(
            process.fail(1, "Error: When using --print, --output-format=stream-json requires --verbose")
        );
    }
    if streams_in && !streams_out {
        return Err(process.fail(1, "Error: --input-format=stream-json requires output-format=stream-json."));
    }
    let mut queued = VecDeque::new();
    if !streams_in {
        let prompt = flags.words.join(" ") + &input.all().await;
        if prompt.trim().is_empty() {
            let message = "Error: Input must be provided either through stdin or as a prompt argument when using --print";
            return Err(process.fail(1, message));
        }
        queued.push_back(json!({"type": "user", "message": {"role": "user", "content": prompt}}));
    }
    let mut unlisted_servers = Vec::new();
    for config in flags.values("--mcp-config") {
        let config = json_or_file(process, config)?;
        let servers = config["mcpServers"].as_object().into_iter().flatten();
        unlisted_servers
            .extend(servers.filter(|(_, server)| server["type"] == "sdk").map(|(name, _)| name.clone()));
    }
    let headless = Headless {
        lines: Lines::new(&setup, &conversation.id),
        input_open: streams_in,
        last_turn_failed: false,
        functions: Vec::new(),
        process,
        input,
        setup,
        conversation,
        queued,
        unlisted_servers,
    };
    headless.serve().await
}

impl Headless<'_> {
    async fn serve(mut self) -> Ended {
        loop {
            if let Some(message) = self.queued.pop_front() {
                self.take(&message).await?;
            } else if self.input_open {
                let line = self.process.idle(self.input.line()).await?;
                self.hear(line)?;
            } else {
                self.process.drain().await?;
                return Ok(self.last_turn_failed.into());
            }
        }
    }

    fn hear(&mut self, line: Option<String>) -> Result<Heard, Stop> {
        let Some(line) = line else {
            self.input_open = false;
            return Ok(Heard::Nothing);
        };
        let message: Value = serde_json::from_str(&line)
            .map_err(|error| self.process.fail(1, format!("Error parsing streaming input line: {error}")))?;
        match text(&message["type"]) {
            "control_request" => return Ok(self.control(&message)),
            "control_response" => return Ok(Heard::Response(message["response"].clone())),
            "user" | "assistant" => self.queued.push_back(message),
            _ => {}
        }
        Ok(Heard::Nothing)
    }

    fn control(&mut self, message: &Value) -> Heard {
        let (id, request) = (&message["request_id"], &message["request"]);
        let subtype = text(&request["subtype"]);
        let result = match subtype {
            "initialize" => {
                self.unlisted_servers
                    .extend(items(&request["sdkMcpServers"]).map(|name| text(name).to_owned()));
                self.unlisted_servers.dedup();
                let given = request["systemPrompt"].as_array().and_then(|parts| parts.first());
                let given = [given.unwrap_or(&request["systemPrompt"]), &request["appendSystemPrompt"]];
                if let Some(system) = given.into_iter().find_map(Value::as_str) {
                    self.setup.system = Some(system.to_owned());
                }
                Some(json!({"commands": [], "models": [{"value": "default"}], "account": {}}))
            }
            "interrupt" => Some(json!({"still_queued": []})),
            "get_usage" if !self.process.script.no_usage_request => Some(quota::usage(self.process)),
            _ => None,
        };
        let response = match result {
            Some(result) => json!({"subtype": "success", "request_id": id, "response": result}),
            None => {
                let error = format!("Unsupported control request subtype: {subtype}");
                json!({"subtype": "error", "request_id": id, "error": error})
            }
        };
        self.process.print_json(json!({"type": "control_response", "response": response}));
        if subtype == "interrupt" { Heard::Interrupt } else { Heard::Nothing }
    }

    /// Asks the client. `None` if it interrupts; null if it closes stdin.
    async fn ask(&mut self, request: Value) -> Result<Option<Value>, Stop> {
        let id = self.process.uuid();
        self.process.print_json(json!({"type": "control_request", "request_id": id, "request": request}));
        while self.input_open {
            let line = self.process.idle(self.input.line()).await?;
            match self.hear(line)? {
                Heard::Response(response) if response["request_id"] == *id => {
                    return Ok(Some(response["response"].clone()));
                }
                Heard::Interrupt => {
                    self.process.print_json(json!({"type": "control_cancel_request", "request_id": id}));
                    return Ok(None);
                }
                _ => {}
            }
        }
        Ok(Some(Value::Null))
    }

    async fn ask_server(&mut self, server: &str, message: Value) -> Result<Option<Value>, Stop> {
        let message = crate::json::merged(json!({"jsonrpc": "2.0"}), message);
        let reply =
            self.ask(json!({"subtype": "mcp_message", "server_name": server, "message": message})).await?;
        Ok(reply.map(|reply| reply["mcp_response"]["result"].clone()))
    }

    async fn list_functions(&mut self) -> Result<(), Stop> {
        for server in std::mem::take(&mut self.unlisted_servers) {
            let params = json!({
                "protocolVersion": "2025-11-25", "capabilities": {},
                "clientInfo": {"name": "claude-code", "version": super::VERSION},
            });
            self.ask_server(&server, json!({"method": "initialize", "params": params, "id": 0})).await?;
            self.ask_server(&server, json!({"method": "notifications/initialized"})).await?;
            let list =
                self.ask_server(&server, json!({"method": "tools/list", "id": 1})).await?.unwrap_or_default();
            for name in items(&list["tools"]).map(|tool| text(&tool["name"])) {
                if self.tool_name(&server, name).len() <= TOOL_NAME_BYTES_MAX {
                    self.functions.push((server.clone(), name.to_owned()));
                }
            }
        }
        Ok(())
    }

    fn tool_name(&self, server: &str, function: &str) -> String {
        match self.process.var("CLAUDE_AGENT_SDK_MCP_NO_PREFIX") {
            Some(_) => function.to_owned(),
            None => format!("mcp__{server}__{function}"),
        }
    }

    /// The reason of the first `UserPromptSubmit` hook that blocks the prompt.
    async fn hook_refusal(&mut self, prompt: &str) -> Option<String> {
        let fields = json!({"prompt": prompt});
        for (argv, stdin) in self.setup.hooks(self.process, &self.conversation.id, "UserPromptSubmit", fields)
        {
            let printed = self.process.world.run_hook(&argv, &stdin).await;
            let verdict: Value = serde_json::from_str(&printed).unwrap_or_default();
            if verdict["decision"] == "block" {
                return Some(text(&verdict["reason"]).to_owned());
            }
        }
        None
    }

    async fn take(&mut self, message: &Value) -> Result<(), Stop> {
        let is_user = message["type"] == "user";
        let content = &message["message"]["content"];
        let said = content_text(content);
        let verbatim = message["client_composed"] == true;
        self.list_functions().await?;

        let command = said.split_whitespace().next().filter(|word| COMMANDS.contains(word));
        if let Some(command) = command.filter(|_| is_user && !verbatim && said.starts_with('/')) {
            self.process.witness(Record::SlashCommand { command: said.clone() });
            self.lines.succeeded(self.process, &format!("{command} isn't available in this environment."), 0);
            return Ok(());
        }
        if is_user
            && message["shouldQuery"] != false
            && let Some(reason) = self.hook_refusal(&said).await
        {
            self.lines.blocked_by_hook(self.process, &reason);
            return Ok(());
        }
        for block in items(content).filter(|block| block["type"] == "tool_result") {
            self.conversation.push(self.process, Role::CallResult, content_text(&block["content"]));
        }
        if !said.is_empty() {
            self.conversation.push(self.process, if is_user { Role::User } else { Role::Assistant }, said);
        }
        for block in items(content).filter(|block| block["type"] == "tool_use") {
            let name = text(&block["name"]).splitn(3, "__").last().unwrap_or_default();
            self.conversation.push(self.process, Role::Call, format!("{name} {}", block["input"]));
        }
        if is_user && message["shouldQuery"] == false {
            self.lines.succeeded(self.process, "", 0);
        } else if is_user {
            self.turn(verbatim).await?;
        }
        Ok(())
    }

    async fn turn(&mut self, verbatim: bool) -> Result<(), Stop> {
        let listed: Vec<_> =
            self.functions.iter().map(|(server, name)| self.tool_name(server, name)).collect();
        let mut servers: Vec<_> =
            self.functions.iter().map(|(server, _)| json!({"name": server, "status": "connected"})).collect();
        servers.dedup();
        self.lines.init(self.process, &self.setup, &listed, servers);

        if self.process.var("DISABLE_COMPACT").is_none()
            && self.conversation.compact_above(COMPACT_ABOVE_TOKENS)
        {
            self.lines.print(self.process, json!({"type": "system", "subtype": "compact_boundary"}));
        }
        let mut request = self.setup.request(self.process, &self.conversation, verbatim);
        // With tool search, a function is left out of the request until the model looks it up.
        let searches = request.tools.iter().any(|tool| tool == "ToolSearch");
        if !searches || self.process.var("ENABLE_TOOL_SEARCH") == Some("false") {
            request.functions = self.functions.iter().map(|(_, name)| name.clone()).collect();
        }
        let mut turn = Turn::start(self.process, request);
        let markers = Markers(&turn.prompt);
        if markers.has("halves") || markers.has("rethink") {
            self.lines.answered_in_halves(self.process, markers.has("halves"));
            return Ok(());
        }
        self.last_turn_failed = true;
        if let Some(reason) = self.follow(&mut turn).await? {
            turn.interrupted(self.process);
            self.lines.interrupted(self.process, &turn.text, reason);
        }
        turn.leave_late(self.process, |text| self.lines.late_text(text));
        Ok(())
    }

    /// Follows a turn to its end, or returns where it was interrupted.
    async fn follow(&mut self, turn: &mut Turn) -> Result<Option<&'static str>, Stop> {
        loop {
            let step = tokio::select! {
                biased;
                line = self.input.line(), if self.input_open => match self.hear(line)? {
                    Heard::Interrupt => return Ok(Some("aborted_streaming")),
                    _ => continue,
                },
                step = turn.next(self.process) => step?,
            };
            match step {
                Step::Thinking(text) => self.lines.thinking(self.process, &text),
                Step::Text(text) => self.lines.text(self.process, &text),
                Step::Broken => self.lines.broken(self.process),
                Step::Garbage => self.process.print_garbage(),
                Step::Dialog => {}
                Step::Call(call) => {
                    if self.call(turn, &call).await?.is_none() {
                        return Ok(Some("aborted_tools"));
                    }
                }
                Step::Failed(failure) => {
                    self.lines.failed(self.process, failure.on_plan(self.process));
                    return Ok(None);
                }
                Step::Done(answer) => {
                    self.conversation.push(self.process, Role::Assistant, &answer);
                    self.lines.answered(self.process, &answer, turn.requests);
                    self.last_turn_failed = false;
                    return Ok(None);
                }
            }
        }
    }

    /// `None` if it was interrupted.
    async fn call(&mut self, turn: &mut Turn, call: &Call) -> Result<Option<()>, Stop> {
        let id = self.process.id("toolu_");
        let (mut name, input) = tool_use(self.process, call);
        let function = self.functions.iter().find(|(_, function)| *function == name).cloned();
        if let Some((server, function)) = &function {
            name = self.tool_name(server, function);
        }
        let markers = Markers(&turn.prompt);
        let arguments = markers.call_arguments().map_or_else(|| input.to_string(), str::to_owned);
        self.lines.tool_use(self.process, &id, &name, &arguments);
        match markers.has("break") {
            true => self.lines.abandon_message(self.process, 1),
            false => self.lines.end_message(self.process, markers.get("stop").unwrap_or("tool_use")),
        }

        let can_ask = self.setup.flags.value("--permission-prompt-tool") == Some("stdio")
            && self.setup.flags.value("--permission-prompts") != Some("none");
        let refusal = match self.setup.verdict(self.process, call, &name) {
            Verdict::Allow => None,
            Verdict::Ask if can_ask => {
                let request = json!({
                    "subtype": "can_use_tool", "tool_name": name, "display_name": name, "input": input,
                    "description": call.subject(), "permission_suggestions": [], "tool_use_id": id,
                });
                let Some(reply) = self.ask(request).await? else { return Ok(None) };
                let allowed = reply["behavior"] == "allow";
                if !reply.is_null() {
                    self.process.witness(Record::Permission { allowed });
                }
                (!allowed).then(|| text(&reply["message"]).to_owned())
            }
            _ if function.is_none() && !self.setup.tools.contains(&name) => {
                Some(format!("<tool_use_error>Error: No such tool available: {name}</tool_use_error>"))
            }
            _ => {
                let message = format!("{} needs approval.", call.subject());
                let line = json!({
                    "type": "system", "subtype": "permission_denied", "tool_name": name, "tool_use_id": id,
                    "message": message,
                });
                self.lines.print(self.process, line);
                Some(message)
            }
        };

        let output = match (&refusal, function) {
            (Some(message), _) => {
                turn.settle(self.process, call, false);
                self.lines.denials.push(json!({"tool_name": name, "tool_use_id": id, "tool_input": input}));
                message.clone()
            }
            (None, Some((server, function))) => {
                let params =
                    json!({"name": function, "arguments": input, "_meta": {"claudecode/toolUseId": id}});
                let message = json!({"method": "tools/call", "params": params, "id": 2});
                let Some(result) = self.ask_server(&server, message).await? else { return Ok(None) };
                let output = content_text(&result["content"]);
                turn.returned(self.process, &output);
                output
            }
            (None, None) => turn.settle(self.process, call, true).unwrap_or_default(),
        };
        self.lines.tool_result(self.process, &id, &output, refusal.is_some());
        Ok(Some(()))
    }
}
