//! opencode: `run --format json`, and `acp`.

use serde_json::{Value, json};

use crate::acp::{self, Dialect, OnBroken};
use crate::conversation::Conversation;
use crate::flags::{Flags, Parser, Usage};
use crate::input::Input;
use crate::json::{items, merged, text};
use crate::model::{Call, Failure, INPUT_TOKENS, OUTPUT_TOKENS, Step, Turn, Verdict};
use crate::process::{Ended, Process, Stop};
use crate::{Request, Role};

const VERSION: &str = "1.19.5";
const TOOLS: [&str; 10] =
    ["bash", "edit", "glob", "grep", "read", "skill", "task", "todowrite", "webfetch", "write"];

struct Opencode {
    config: Value,
    /// `OPENCODE_PERMISSION`.
    permissions: Value,
    agent: String,
    model: String,
}

pub async fn run(process: &mut Process, input: &mut Input) -> Ended {
    let args = process.args.clone();
    let command = args.first().map(String::as_str);
    if command == Some("models") {
        let model =
            serde_json::json!({"id": "mock-model", "capabilities": {"input": {"text": true, "image": true}}});
        process.print(&format!("mock/mock-model\n{model:#}\n"));
        return Ok(0);
    }
    let help = match command {
        Some("run") => include_str!("../help/opencode-run.txt"),
        Some("acp") => include_str!("../help/opencode-acp.txt"),
        _ => include_str!("../help/opencode.txt"),
    };
    let flags = Usage { help, hidden: "", version: VERSION, parser: Parser::Yargs }.parse(process, &args)?;
    process.start().await?;
    let config = json_variable(process, "OPENCODE_CONFIG_CONTENT")?;
    let opencode = Opencode {
        permissions: json_variable(process, "OPENCODE_PERMISSION")?,
        agent: flags.value("--agent").or(config["default_agent"].as_str()).unwrap_or("build").to_owned(),
        model: flags.value("--model").or(config["model"].as_str()).unwrap_or("mock/mock-model").to_owned(),
        config,
    };
    match command {
        Some("run") => opencode.once(process, input, &flags).await,
        Some("acp") => acp::run(process, input, opencode).await,
        _ => Err(process.fail(1, "this fake has only `run` and `acp`")),
    }
}

fn json_variable(process: &mut Process, name: &str) -> Result<Value, Stop> {
    serde_json::from_str(process.var(name).unwrap_or("{}"))
        .map_err(|error| process.fail(1, format!("Error: {name} is not valid JSON: {error}")))
}

impl Opencode {
    /// The agent's own rules come first, and a rule that names the permission before `*`.
    fn permission(&self, name: &str) -> Verdict {
        let name = if name == "write" { "edit" } else { name };
        let layers =
            [&self.config["agent"][&self.agent]["permission"], &self.permissions, &self.config["permission"]];
        let rules =
            layers.into_iter().flat_map(|rules| [&rules[name], &rules[name]["*"], &rules["*"], rules]);
        match rules.into_iter().find_map(Value::as_str) {
            Some("deny") => Verdict::Deny,
            Some("ask") => Verdict::Ask,
            None if name == "external_directory" => Verdict::Ask,
            _ => Verdict::Allow,
        }
    }

    async fn once(self, process: &mut Process, input: &mut Input, flags: &Flags) -> Ended {
        let prompt = flags.words[1..].join(" ") + &input.all().await;
        if prompt.trim().is_empty() {
            return Err(process.fail(1, "Error: You must provide a message or a command"));
        }
        let mut session = match flags.value("--session") {
            Some(id) => {
                Conversation::load(process, id).ok_or_else(|| process.fail(1, "Error: Session not found"))?
            }
            None => Conversation::new(process.id("ses_")),
        };
        session.push(process, Role::User, prompt);
        let (id, as_json) = (session.id.clone(), flags.value("--format") == Some("json"));
        let print = |process: &mut Process, kind: &str, fields: Value| {
            if as_json {
                let at = process.world.now().as_millisecond();
                process.print_json(merged(json!({"type": kind, "timestamp": at, "sessionID": id}), fields));
            }
        };
        let start =
            |process: &mut Process| print(process, "step_start", json!({"part": {"type": "step-start"}}));
        let finish = |process: &mut Process, reason: &str| {
            let tokens = json!({"input": INPUT_TOKENS, "output": OUTPUT_TOKENS, "reasoning": 0, "cache": {"write": 0, "read": 0}});
            print(
                process,
                "step_finish",
                json!({"part": {"type": "step-finish", "reason": reason, "tokens": tokens}}),
            );
        };

        let mut turn = Turn::start(process, self.request(process, &session));
        start(process);
        loop {
            match turn.next(process).await? {
                Step::Text(_) | Step::Thinking(_) | Step::Dialog => {}
                Step::Broken => start(process),
                Step::Garbage => process.print_garbage(),
                Step::Call(call) => {
                    let verdict = match self.verdict(process, &call) {
                        Verdict::Ask if flags.has("--auto") => Verdict::Allow,
                        verdict => verdict,
                    };
                    let state = match turn.settle(process, &call, verdict == Verdict::Allow) {
                        Some(output) => {
                            json!({"status": "completed", "output": output, "metadata": {"exit": 0}})
                        }
                        None => {
                            json!({"status": "error", "error": "The user rejected permission to use this specific tool call."})
                        }
                    };
                    let state = merged(state, json!({"input": self.call_fields(process, &call)["rawInput"]}));
                    let tool = if matches!(call, Call::Edit(_)) { "write" } else { "bash" };
                    let part =
                        json!({"type": "tool", "tool": tool, "callID": process.id("call_"), "state": state});
                    print(process, "tool_use", json!({"part": part}));
                    finish(process, "tool-calls");
                    if verdict == Verdict::Ask && self.stops_when_rejected() {
                        process.warn("permission requested; auto-rejecting");
                        return Ok(0);
                    }
                    start(process);
                }
                Step::Failed(failure) => {
                    let data = json!({"message": failure.message(), "statusCode": failure.status(), "isRetryable": false});
                    print(process, "error", json!({"error": {"name": "APIError", "data": data}}));
                    return Ok(1);
                }
                Step::Done(answer) => {
                    if !as_json {
                        process.print_lines(&format!("{answer}\n"));
                    }
                    print(process, "text", json!({"part": {"type": "text", "text": answer}}));
                    finish(process, "stop");
                    session.push(process, Role::Assistant, answer);
                    return Ok(0);
                }
            }
        }
    }
}

impl Dialect for Opencode {
    const INFO: (&str, &str) = ("OpenCode", VERSION);
    const OPTIONS: [&str; 3] = ["once", "always", "reject"];
    const ON_BROKEN: OnBroken = OnBroken::Repeat;
    const MESSAGE_IDS: bool = true;
    const INPUT_COMES_LATE: bool = true;
    const CANCEL_WAITS: bool = false;
    const COUNTS_CACHED_APART: bool = true;

    fn request(&self, process: &Process, conversation: &Conversation) -> Request {
        let own = process
            .var("OPENCODE_CONFIG_DIR")
            .map_or_else(|| process.home().join(".config/opencode"), Into::into);
        let project =
            process.read("AGENTS.md").filter(|_| process.var("OPENCODE_DISABLE_PROJECT_CONFIG").is_none());
        let prompt = self.config["agent"][&self.agent]["prompt"].as_str();
        let file = prompt.and_then(|prompt| prompt.strip_prefix("{file:")?.strip_suffix('}'));
        let own_prompt = file.map_or_else(|| prompt.map(str::to_owned), |path| process.read(path));
        Request {
            system: own_prompt
                .or_else(|| items(&self.config["instructions"]).find_map(|path| process.read(text(path)))),
            tools: TOOLS
                .into_iter()
                .filter(|tool| self.permission(tool) != Verdict::Deny)
                .map(str::to_owned)
                .collect(),
            context: process.read(own.join("AGENTS.md")).into_iter().chain(project).collect(),
            model: self.model.clone(),
            ..conversation.request()
        }
    }

    fn verdict(&self, process: &Process, call: &Call) -> Verdict {
        match (call, self.permission("edit")) {
            (Call::Edit(_), Verdict::Allow) if !call.edits_inside(&process.cwd) => {
                self.permission("external_directory")
            }
            (Call::Edit(_), verdict) => verdict,
            // It asks only for a command that names a program. The shell's start-up file may refuse another.
            _ if call.subject().starts_with('>') && self.permission("bash") == Verdict::Ask => {
                let guard = process.var("BASH_ENV").and_then(|path| process.read(path));
                if guard.is_some() && self.config["shell"] == "bash" { Verdict::Deny } else { Verdict::Allow }
            }
            _ => self.permission("bash"),
        }
    }

    fn session_fields(&self, _: &Process) -> Value {
        let option = |id: &str, value: &str| json!({"id": id, "category": id, "type": "select", "currentValue": value, "options": [{"value": value}]});
        json!({"configOptions": [option("model", &self.model), option("mode", &self.agent)]})
    }

    fn set_option(&mut self, name: &str, value: &Value) -> bool {
        match name {
            "mode" => self.agent = text(value).to_owned(),
            "model" => self.model = text(value).to_owned(),
            _ => return false,
        }
        true
    }

    fn stops_when_rejected(&self) -> bool {
        self.config["experimental"]["continue_loop_on_deny"] != true
    }

    fn is_command(&self, prompt: &str) -> bool {
        prompt.trim_start().starts_with('/')
    }

    fn error(&self, failure: Failure) -> Value {
        let data = json!({"service": "session", "errorName": "APIError"});
        let message = if failure == Failure::Overflow && self.config["compaction"]["auto"] != false {
            "Session too large to compact - context exceeds model limit even after stripping media"
        } else {
            failure.message()
        };
        json!({"code": -32603, "message": format!("Internal error: {message}"), "data": data})
    }

    /// The last request only.
    fn counted(&self, _: u64) -> Option<u64> {
        Some(1)
    }
}
