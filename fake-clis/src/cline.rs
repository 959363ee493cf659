//! Cline: `--json`, and `--acp`.

use serde_json::{Value, json};

use crate::acp::{self, Dialect, OnBroken};
use crate::conversation::Conversation;
use crate::flags::{Flags, Parser, Usage};
use crate::input::Input;
use crate::json::{items, merged, text};
use crate::model::{Call, Failure, INPUT_TOKENS, OUTPUT_TOKENS, Step, Turn, Verdict};
use crate::process::{Ended, Process};
use crate::rpc::error;
use crate::{Login, Request, Role};

const USAGE: Usage = Usage {
    help: include_str!("../help/cline.txt"),
    hidden: "  --act\n",
    version: "3.0.76",
    parser: Parser::Commander,
};

const TOOLS: [&str; 7] = [
    "read_files",
    "search_codebase",
    "run_commands",
    "fetch_web_content",
    "editor",
    "ask_question",
    "spawn_agent",
];
const BROKEN_STREAM: &str =
    "Failed to process successful response: The socket connection was closed unexpectedly.";

struct Cline {
    flags: Flags,
    tools: Vec<String>,
    auto_approve: bool,
    model: String,
}

pub async fn run(process: &mut Process, input: &mut Input) -> Ended {
    let flags = USAGE.parse(process, &process.args.clone())?;
    process.start().await?;
    let is_acp = flags.has("--acp");
    // Any other backend runs the turn in a daemon, which knows nothing of the caller's settings.
    let is_local = process.var("CLINE_SESSION_BACKEND_MODE") == Some("local");
    let settings =
        process.var("CLINE_GLOBAL_SETTINGS_PATH").filter(|_| is_local).map(|path| process.read_json(path));
    let settings = settings.unwrap_or_default();
    let tools = TOOLS.into_iter().chain((!is_acp).then_some("team_spawn_teammate"));
    let cline = Cline {
        tools: tools
            .filter(|tool| items(&settings["disabledTools"]).all(|name| name != tool))
            .map(str::to_owned)
            .collect(),
        auto_approve: flags.value("--auto-approve").map_or(!is_acp, |value| value == "true"),
        model: flags.value("--model").filter(|_| !is_acp).unwrap_or("gpt-4o").to_owned(),
        flags,
    };
    if is_acp { acp::run(process, input, cline).await } else { cline.once(process, input).await }
}

fn tool_use(process: &Process, call: &Call) -> (&'static str, Value) {
    match call {
        Call::Edit(path) => ("editor", json!({"path": process.cwd.join(path), "new_text": "edited\n"})),
        _ => match call.subject().strip_prefix("read ") {
            Some(path) => ("read_files", json!({"files": [{"path": process.cwd.join(path)}]})),
            None => ("run_commands", json!({"commands": [call.subject()]})),
        },
    }
}

fn tool_output(call: &Call, output: &str) -> Value {
    json!([{"query": call.subject(), "result": output, "success": true}])
}

impl Cline {
    fn print(&self, process: &mut Process, fields: Value) {
        if self.flags.has("--json") {
            process.print_json(merged(json!({"ts": process.world.now()}), fields));
        }
    }

    fn event(&self, process: &mut Process, kind: &str, fields: Value) {
        self.print(process, json!({"type": "agent_event", "event": merged(json!({"type": kind}), fields)}));
    }

    fn result(&self, process: &mut Process, reason: &str, text: &str, requests: u64) {
        let usage = json!({"inputTokens": requests * INPUT_TOKENS, "outputTokens": requests * OUTPUT_TOKENS});
        self.print(
            process,
            json!({"type": "run_result", "finishReason": reason, "usage": usage, "text": text}),
        );
    }

    fn fail(&self, process: &mut Process, message: &str, class: &str) -> Ended {
        let error = json!({"name": "Error", "message": message});
        self.event(process, "error", json!({"error": error, "errorClass": class, "recoverable": false}));
        self.result(process, "error", message, 0);
        Err(process.fail(1, json!({"type": "error", "message": message})))
    }

    async fn once(self, process: &mut Process, input: &mut Input) -> Ended {
        // Stdin alone is refused, and a lone word is taken for a mistyped command.
        let argument = self.flags.words.join(" ");
        if !argument.contains(char::is_whitespace) || self.flags.has("--id") {
            let message = "JSON output mode requires a quoted prompt argument, and no --id";
            return Err(process.fail(1, json!({"type": "error", "message": message})));
        }
        let mut conversation = Conversation { saved: false, ..Conversation::new(String::new()) };
        conversation.push(process, Role::User, (argument + &input.all().await).trim());
        let mut turn = Turn::start(process, self.request(process, &conversation));
        self.event(process, "iteration_start", json!({"iteration": 1}));
        loop {
            match turn.next(process).await? {
                Step::Thinking(text) => {
                    self.event(
                        process,
                        "content_start",
                        json!({"contentType": "reasoning", "reasoning": text}),
                    );
                }
                Step::Text(text) if !self.flags.has("--json") => process.print_lines(&text),
                Step::Text(text) => {
                    self.event(process, "content_start", json!({"contentType": "text", "text": text}))
                }
                Step::Garbage => process.print_garbage(),
                Step::Dialog => {}
                Step::Broken => return self.fail(process, BROKEN_STREAM, "unknown"),
                Step::Failed(failure) => {
                    return self.fail(
                        process,
                        failure.message(),
                        if failure.status() == 401 { "auth" } else { "unknown" },
                    );
                }
                Step::Call(call) => self.call(process, &mut turn, &call),
                Step::Done(answer) => {
                    self.event(process, "content_end", json!({"contentType": "text", "text": answer}));
                    let is_yolo = !self.flags.has("--act") && !self.flags.has("--plan") && self.auto_approve;
                    let text = if is_yolo {
                        "Submission recorded (verified): Scripted run finished."
                    } else {
                        &answer
                    };
                    self.event(process, "done", json!({"reason": "completed", "text": text}));
                    self.result(process, "completed", text, turn.requests);
                    return Ok(0);
                }
            }
        }
    }

    fn call(&self, process: &mut Process, turn: &mut Turn, call: &Call) {
        let (name, input) = tool_use(process, call);
        let tool = json!({"contentType": "tool", "toolName": name, "toolCallId": process.id("call_")});
        self.event(process, "content_start", merged(tool.clone(), json!({"input": input})));
        if let Some(output) = turn.settle(process, call, self.verdict(process, call) == Verdict::Allow) {
            self.event(process, "content_end", merged(tool, json!({"output": tool_output(call, &output)})));
        } else {
            let output = json!({"error": format!("Tool \"{name}\" requires approval in a TTY session")});
            self.event(
                process,
                "content_end",
                merged(tool, json!({"output": output, "error": output.to_string()})),
            );
            let error =
                json!({"name": "Error", "message": format!("1 tool call(s) failed: [{name}] {output}")});
            self.event(process, "error", json!({"error": error, "recoverable": true}));
        }
        self.event(process, "iteration_start", json!({"iteration": 2}));
    }
}

impl Dialect for Cline {
    const INFO: (&str, &str) = ("cline", USAGE.version);
    const OPTIONS: [&str; 3] = ["allow_once", "allow_always", "reject_once"];
    const ON_BROKEN: OnBroken = OnBroken::Fail(BROKEN_STREAM);
    const CANCEL_WAITS: bool = false;

    fn request(&self, process: &Process, conversation: &Conversation) -> Request {
        let request = conversation.request();
        let flag = self.flags.value("--system").filter(|_| !self.flags.has("--acp"));
        let drive = process.var("OneDriveCommercial").map(|drive| format!("{drive}/Documents/Cline/Rules"));
        let mut rules = drive.as_deref().into_iter().chain([".clinerules"]);
        // Over ACP a mention cannot reach out of the folder.
        let is_read =
            |word: &&str| !self.flags.has("--acp") || !(word.starts_with("@/") || word.contains(".."));
        let mentions = request.prompt.split_whitespace().filter(is_read).collect::<Vec<_>>().join(" ");
        Request {
            system: flag
                .map(str::to_owned)
                .or_else(|| rules.find_map(|folder| process.read(format!("{folder}/system.md")))),
            tools: self.tools.clone(),
            context: process
                .read("AGENTS.md")
                .into_iter()
                .chain(process.mentioned_files(&mentions))
                .collect(),
            model: self.model.clone(),
            ..request
        }
    }

    fn verdict(&self, process: &Process, call: &Call) -> Verdict {
        match self.tools.iter().any(|tool| tool == tool_use(process, call).0) {
            false => Verdict::Deny,
            true if self.auto_approve => Verdict::Allow,
            true => Verdict::Ask,
        }
    }

    fn refusal(&self, process: &Process) -> Option<Value> {
        (process.script.login == Login::LoggedOut).then(|| error(-32000, "Authentication required"))
    }

    fn session_fields(&self, _: &Process) -> Value {
        json!({
            "modes": {"availableModes": [{"id": "plan"}, {"id": "act"}], "currentModeId": "act"},
            "models": {"availableModels": [{"modelId": "gpt-4o", "name": "gpt-4o"}], "currentModelId": self.model},
            "configOptions": [
                {"type": "select", "id": "model", "category": "model", "currentValue": self.model},
                {"type": "boolean", "id": "auto_approve", "currentValue": self.auto_approve},
            ],
        })
    }

    fn set_option(&mut self, name: &str, value: &Value) -> bool {
        match name {
            "model" => self.model = text(value).to_owned(),
            "auto_approve" => self.auto_approve = value == true,
            _ => return name == "mode",
        }
        true
    }

    fn call_fields(&self, process: &Process, call: &Call) -> Value {
        let (name, input) = tool_use(process, call);
        json!({"title": format!("{name}: {}", call.subject()), "rawInput": input})
    }

    fn error(&self, failure: Failure) -> Value {
        let message = match failure {
            Failure::Overflow => {
                "The request exceeds the model's context window and there is no conversation history to compact"
            }
            _ => failure.message(),
        };
        error(-32603, format!("Internal error: {message}"))
    }

    fn output_fields(&self, call: &Call, output: &str) -> Value {
        json!({"rawOutput": tool_output(call, output)})
    }
}
