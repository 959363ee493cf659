//! Gemini CLI: `--output-format stream-json`, and `--acp`.

use serde_json::{Value, json};

use crate::acp::{self, Dialect, OnBroken};
use crate::conversation::Conversation;
use crate::flags::{Flags, Parser, Usage};
use crate::input::Input;
use crate::json::{items, merged, text};
use crate::model::{Call, Failure, INPUT_TOKENS, OUTPUT_TOKENS, Step, Turn, Verdict};
use crate::process::{Ended, Process};
use crate::rpc::error;
use crate::{Login, Record, Request, Role};

const USAGE: Usage =
    Usage { help: include_str!("../help/gemini.txt"), hidden: "", version: "0.72.0", parser: Parser::Yargs };

const SHELL: &str = "run_shell_command";
const READING_TOOLS: [&str; 5] = ["list_directory", "read_file", "grep_search", "glob", "google_web_search"];
const EDITING_TOOLS: [&str; 3] = ["write_file", "replace", "web_fetch"];
const NO_KEY: &str = "Gemini API key is missing or not configured.";

struct Gemini {
    flags: Flags,
    mode: String,
    model: String,
    system: Option<String>,
    /// Tools that a policy denies. `*` is all.
    denied: Vec<String>,
}

pub async fn run(process: &mut Process, input: &mut Input) -> Ended {
    let flags = USAGE.parse(process, &process.args.clone())?;
    process.start().await?;
    let system = match process.var("GEMINI_SYSTEM_MD").map(str::to_owned) {
        Some(path) => Some(
            process
                .read(&path)
                .ok_or_else(|| process.fail(1, format!("missing system prompt file '{path}'")))?,
        ),
        None => flags
            .list("--include-directories")
            .iter()
            .find_map(|folder| process.read(format!("{folder}/GEMINI.md"))),
    };
    if flags.values("--approval-mode").count() > 1 {
        return Err(
            process.fail(1, format!("Invalid approval mode: {}", flags.list("--approval-mode").join(",")))
        );
    }
    // A missing or invalid policy is passed over, which leaves the tools on.
    let policies = [flags.list("--policy"), flags.list("--admin-policy")].concat();
    let policies: Vec<Value> =
        policies.iter().filter_map(|path| toml::from_str(&process.read(path)?).ok()).collect();
    let denials =
        policies.iter().flat_map(|policy| items(&policy["rule"])).filter(|rule| rule["decision"] == "deny");
    let names = denials.flat_map(|rule| items(&rule["toolName"]).chain([&rule["toolName"]]));
    let is_trusted = process.var("GEMINI_CLI_TRUST_WORKSPACE") == Some("true") || flags.has("--skip-trust");
    let mode = if flags.has("--yolo") { Some("yolo") } else { flags.value("--approval-mode") };
    let gemini = Gemini {
        mode: mode.filter(|_| is_trusted || !process.script.trust_dialog).unwrap_or("default").to_owned(),
        model: flags.value("--model").unwrap_or("gemini-2.5-pro").to_owned(),
        denied: names.map(|name| text(name).to_owned()).collect(),
        system,
        flags,
    };
    if gemini.is_acp() {
        acp::run(process, input, gemini).await
    } else if process.script.trust_dialog && !is_trusted {
        Err(process.fail(55, "Gemini CLI is not running in a trusted directory."))
    } else {
        gemini.once(process, input).await
    }
}

fn tool_use(process: &Process, call: &Call) -> (&'static str, Value) {
    match call {
        Call::Edit(path) => {
            ("write_file", json!({"file_path": process.cwd.join(path), "content": "edited\n"}))
        }
        _ => (SHELL, json!({"command": call.subject()})),
    }
}

fn describe(failure: Failure) -> &'static str {
    match (failure, failure.status()) {
        (Failure::Spent { .. }, _) => "You have exhausted your daily quota on this model.",
        (Failure::Overflow, _) => {
            "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."
        }
        (_, 401) => "Request had invalid authentication credentials.",
        (_, 429) => "Rate limit exceeded. Try again later.",
        (_, 503 | 529) => "The model is overloaded.",
        (_, 500..) => "An internal error has occurred.",
        _ => "Request contains an invalid argument.",
    }
}

impl Gemini {
    fn is_acp(&self) -> bool {
        self.flags.has("--acp") || self.flags.has("--experimental-acp")
    }

    fn tool_verdict(&self, tool: &str) -> Verdict {
        match self.mode.as_str() {
            _ if self.denied.iter().any(|denied| denied == "*" || denied == tool) => Verdict::Deny,
            _ if READING_TOOLS.contains(&tool) => Verdict::Allow,
            "yolo" => Verdict::Allow,
            "auto_edit" | "autoEdit" if EDITING_TOOLS.contains(&tool) => Verdict::Allow,
            "plan" => Verdict::Deny,
            _ if self.is_acp() => Verdict::Ask,
            _ => Verdict::Deny,
        }
    }

    async fn once(self, process: &mut Process, input: &mut Input) -> Ended {
        let argument = self.flags.value("--prompt").map_or_else(|| self.flags.words.join(" "), str::to_owned);
        let prompt = input.all().await + &argument;
        if process.script.login == Login::LoggedOut {
            return Err(process.fail(41, NO_KEY));
        }
        if prompt.is_empty() {
            return Err(process.fail(42, "No input provided via stdin."));
        }
        if ["/init", "/quit"].iter().any(|command| prompt.starts_with(command)) {
            process.witness(Record::SlashCommand { command: prompt });
            return Ok(42);
        }
        let mut session = match self.flags.value("--resume") {
            Some(id) => Conversation::load(process, id).ok_or_else(|| {
                process.fail(42, format!("Error resuming session: Invalid session identifier \"{id}\"."))
            })?,
            None => Conversation::new(process.uuid()),
        };
        let as_json = self.flags.value("--output-format") == Some("stream-json");
        let print = |process: &mut Process, kind: &str, fields: Value| {
            if as_json {
                process.print_json(merged(json!({"type": kind, "timestamp": process.world.now()}), fields));
            }
        };
        print(process, "init", json!({"session_id": session.id, "model": self.model}));
        print(process, "message", json!({"role": "user", "content": prompt}));
        session.push(process, Role::User, prompt);

        let mut turn = Turn::start(process, self.request(process, &session));
        loop {
            match turn.next(process).await? {
                Step::Text(delta) if !as_json => process.print_lines(&delta),
                Step::Text(delta) => {
                    print(process, "message", json!({"role": "assistant", "content": delta, "delta": true}))
                }
                // A retry is never announced here.
                Step::Broken | Step::Thinking(_) | Step::Dialog => {}
                Step::Garbage => process.print_garbage(),
                Step::Call(call) => {
                    let ((name, parameters), id) = (tool_use(process, &call), self.call_id(process, &call));
                    print(
                        process,
                        "tool_use",
                        json!({"tool_name": name, "tool_id": id, "parameters": parameters}),
                    );
                    let result =
                        match turn.settle(process, &call, self.verdict(process, &call) == Verdict::Allow) {
                            Some(output) => json!({"tool_id": id, "status": "success", "output": output}),
                            None => {
                                let message = format!("Tool \"{name}\" not found.");
                                let error = json!({"type": "tool_not_registered", "message": message});
                                json!({"tool_id": id, "status": "error", "output": message, "error": error})
                            }
                        };
                    print(process, "tool_result", result);
                }
                Step::Failed(failure) => {
                    let message = format!("[API Error: {}]", describe(failure));
                    print(
                        process,
                        "result",
                        json!({"status": "error", "error": {"type": "Error", "message": message}}),
                    );
                    return Err(process.fail((failure.status() % 256).into(), message));
                }
                Step::Done(answer) => {
                    session.push(process, Role::Assistant, answer);
                    let (input, output) = (turn.requests * INPUT_TOKENS, turn.requests * OUTPUT_TOKENS);
                    let stats = json!({"total_tokens": input + output, "input_tokens": input, "output_tokens": output});
                    print(process, "result", json!({"status": "success", "stats": stats}));
                    return Ok(0);
                }
            }
        }
    }
}

impl Dialect for Gemini {
    const INFO: (&str, &str) = ("gemini-cli", USAGE.version);
    const OPTIONS: [&str; 3] = ["proceed_once", "proceed_always", "cancel"];
    const ON_BROKEN: OnBroken = OnBroken::Reset;

    fn request(&self, process: &Process, conversation: &Conversation) -> Request {
        let mut request = conversation.request();
        let home = process.var("GEMINI_CLI_HOME").map_or_else(|| process.home(), Into::into);
        request.context.extend(
            process.read(home.join(".gemini/GEMINI.md")).into_iter().chain(process.read("GEMINI.md")),
        );
        if !self.is_acp() {
            request.context.extend(process.mentioned_files(&request.prompt));
        }
        let tools = READING_TOOLS.into_iter().chain(EDITING_TOOLS).chain([SHELL]);
        let tools =
            tools.filter(|tool| self.tool_verdict(tool) != Verdict::Deny).map(str::to_owned).collect();
        Request { tools, system: self.system.clone(), model: self.model.clone(), ..request }
    }

    fn verdict(&self, process: &Process, call: &Call) -> Verdict {
        match call {
            Call::Edit(_) if !call.edits_inside(&process.cwd) => Verdict::Deny,
            _ => self.tool_verdict(tool_use(process, call).0),
        }
    }

    fn refusal(&self, process: &Process) -> Option<Value> {
        (process.script.login == Login::LoggedOut).then(|| error(-32000, NO_KEY))
    }

    fn session_fields(&self, _: &Process) -> Value {
        let modes = ["default", "autoEdit", "yolo", "plan"].map(|id| json!({"id": id, "name": id}));
        json!({
            "modes": {"availableModes": modes, "currentModeId": self.mode.replace("auto_edit", "autoEdit")},
            "models": {"availableModels": [{"modelId": "auto", "name": "Auto"}], "currentModelId": self.model},
        })
    }

    fn set_option(&mut self, name: &str, value: &Value) -> bool {
        match (name, text(value)) {
            ("mode", mode @ ("default" | "autoEdit" | "yolo" | "plan")) => self.mode = mode.to_owned(),
            ("model", model) => self.model = model.to_owned(),
            _ => return false,
        }
        true
    }

    fn is_command(&self, prompt: &str) -> bool {
        let name =
            prompt.trim_start().strip_prefix(['/', '$']).and_then(|rest| rest.split_whitespace().next());
        name.is_some_and(|name| ["init", "about", "memory", "help", "restore", "extensions"].contains(&name))
    }

    fn call_id(&self, process: &Process, call: &Call) -> String {
        process.id(&format!("{0}__{0}_", tool_use(process, call).0))
    }

    fn call_fields(&self, process: &Process, call: &Call) -> Value {
        match call {
            Call::Edit(path) => {
                json!({"title": format!("Writing to {path}"), "locations": [{"path": process.cwd.join(path)}]})
            }
            _ => json!({"title": call.subject(), "locations": []}),
        }
    }

    fn error(&self, failure: Failure) -> Value {
        error(failure.status().into(), describe(failure))
    }

    fn counted(&self, requests: u64) -> Option<u64> {
        Some(requests)
    }
}
