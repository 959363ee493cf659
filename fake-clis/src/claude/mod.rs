//! Claude Code: what its flags, settings and environment add up to.

mod headless;
mod lines;
mod quota;
mod tui;

use serde_json::{Value, json};

use crate::conversation::Conversation;
use crate::flags::{Flags, Parser, Usage};
use crate::input::Input;
use crate::json::{items, merged};
use crate::model::{Call, Failure, Verdict};
use crate::process::{Ended, Process, Stop};
use crate::{Login, Request, ToolsAnyway};

const VERSION: &str = "2.1.358";

const USAGE: Usage = Usage {
    help: include_str!("../../help/claude.txt"),
    hidden: r#"  --system-prompt-file <file>
  --append-system-prompt-file <file>
  --permission-prompt-tool <tool>
  --max-turns <turns>
  --permission-mode <mode>  (choices: "acceptEdits", "auto", "bypassPermissions", "default", "manual", "dontAsk", "plan")
"#,
    version: "2.1.358 (Claude Code)",
    parser: Parser::Commander,
};

const TOOLS: &str = "Task Bash CronCreate CronDelete CronList Edit EnterWorktree ExitWorktree ListAgents Monitor \
    NotebookEdit Read ReportFindings ScheduleWakeup SendMessage Skill TaskStop ToolSearch WebFetch WebSearch \
    Workflow Write";

pub async fn run(process: &mut Process, input: &mut Input) -> Ended {
    let flags = USAGE.parse(process, &process.args.clone())?;
    process.start().await?;
    // The pinned version lets this pass, but others have refused it.
    if process.var("CLAUDECODE").is_some() {
        return Err(
            process.fail(1, "Error: Claude Code cannot be launched inside another Claude Code session.")
        );
    }
    if process.var("ANTHROPIC_API_KEY").is_some() {
        process.script.login = Login::ApiKey;
    }
    let is_tui = process.terminal.is_some() && !flags.has("--print");
    let setup = Setup::new(process, flags, is_tui)?;
    let conversation = setup.conversation(process)?;
    if is_tui {
        crate::tui::run(process, input, tui::Claude(setup), conversation).await
    } else {
        headless::run(process, input, setup, conversation).await
    }
}

struct Setup {
    flags: Flags,
    settings: Value,
    mode: String,
    model: String,
    system: Option<String>,
    tools: Vec<String>,
}

impl Setup {
    fn new(process: &mut Process, flags: Flags, is_tui: bool) -> Result<Self, Stop> {
        let settings = match flags.value("--settings") {
            Some(given) => json_or_file(process, given)?,
            None => process.read_json(process.home().join(".claude/settings.json")),
        };
        let mode = (flags.has("--dangerously-skip-permissions").then_some("bypassPermissions"))
            .or(flags.value("--permission-mode"))
            .or(settings["permissions"]["defaultMode"].as_str())
            .unwrap_or(if is_tui { "auto" } else { "default" });

        let mut system: Vec<String> = Vec::new();
        for (text, file) in [
            ("--system-prompt", "--system-prompt-file"),
            ("--append-system-prompt", "--append-system-prompt-file"),
        ] {
            system.extend(flags.value(text).map(str::to_owned));
            if let Some(path) = flags.value(file) {
                let missing = format!("Error: System prompt file not found: {path}");
                system.push(process.read(path).ok_or_else(|| process.fail(1, missing))?);
            }
        }

        let (named, disallowed) = (flags.list("--tools"), flags.list("--disallowed-tools"));
        let is_offered = |tool: &String| match flags.value("--tools") {
            _ if process.script.tools_anyway == Some(ToolsAnyway::Lists) => true,
            _ if disallowed.contains(tool) => false,
            None | Some("default") => !(flags.has("--restricted") && ["Bash", "WebFetch"].contains(&&**tool)),
            Some(_) => named.contains(tool),
        };
        Ok(Self {
            mode: mode.to_owned(),
            model: flags.value("--model").unwrap_or("claude-opus-5-6").to_owned(),
            system: (!system.is_empty()).then(|| system.join("\n")),
            tools: TOOLS.split(' ').map(str::to_owned).filter(is_offered).collect(),
            settings,
            flags,
        })
    }

    fn conversation(&self, process: &mut Process) -> Result<Conversation, Stop> {
        let mut conversation = match (self.flags.value("--resume"), self.flags.value("--session-id")) {
            (Some(id), _) => Conversation::load(process, id).ok_or_else(|| {
                let message = format!("No conversation found with session ID: {id}");
                if self.flags.value("--output-format") == Some("stream-json") {
                    process.print_json(lines::failed_before_start(id, &message));
                }
                process.fail(1, message)
            })?,
            (None, Some(id)) if id.split('-').map(str::len).ne([8, 4, 4, 4, 12]) => {
                return Err(process.fail(1, "Error: Invalid session ID. Must be a valid UUID."));
            }
            (None, Some(id)) if Conversation::load(process, id).is_some() => {
                return Err(process.fail(1, format!("Error: Session ID {id} is already in use.")));
            }
            (None, id) => Conversation::new(id.map_or_else(|| process.uuid(), str::to_owned)),
        };
        conversation.saved = !self.flags.has("--no-session-persistence");
        Ok(conversation)
    }

    /// `verbatim` is a message's `client_composed`.
    fn request(&self, process: &Process, conversation: &Conversation, verbatim: bool) -> Request {
        let mut request = conversation.request();
        let no_settings =
            self.flags.has("--setting-sources") && self.flags.list("--setting-sources").is_empty();
        let no_instructions = self.flags.has("--safe-mode")
            || self.flags.has("--bare")
            || no_settings
            || process.var("CLAUDE_CODE_DISABLE_CLAUDE_MDS").is_some();
        if !no_instructions {
            request.context.extend(process.read("CLAUDE.md"));
        }
        if !verbatim && process.var("CLAUDE_CODE_DISABLE_ATTACHMENTS").is_none() {
            request.context.extend(process.mentioned_files(&request.prompt));
        }
        Request {
            system: self.system.clone(),
            tools: self.tools.clone(),
            model: self.model.clone(),
            ..request
        }
    }

    fn verdict(&self, process: &Process, call: &Call, tool: &str) -> Verdict {
        let names =
            |rule: &str| tool == rule || tool.starts_with(&format!("{}__", rule.trim_end_matches("__*")));
        let in_settings =
            |list: &str| items(&self.settings["permissions"][list]).filter_map(Value::as_str).any(names);
        let is_allowed =
            in_settings("allow") || self.flags.list("--allowed-tools").iter().any(|rule| names(rule));
        let exists =
            matches!(call, Call::Function { .. }) || self.tools.iter().any(|offered| offered == tool);
        match self.mode.as_str() {
            _ if !exists || in_settings("deny") => Verdict::Deny,
            _ if is_allowed => Verdict::Allow,
            "bypassPermissions" | "auto" => Verdict::Allow,
            "acceptEdits" if call.edits_inside(&process.cwd) => Verdict::Allow,
            "dontAsk" | "plan" => Verdict::Deny,
            _ => Verdict::Ask,
        }
    }

    /// The commands of an event's hooks, each with its stdin.
    fn hooks(&self, process: &Process, session: &str, event: &str, fields: Value) -> Vec<crate::tui::Hook> {
        let common = json!({
            "session_id": session, "cwd": process.cwd, "permission_mode": self.mode, "hook_event_name": event,
        });
        let stdin = format!("{}\n", merged(common, fields));
        items(&self.settings["hooks"][event])
            .filter(|_| !self.flags.has("--safe-mode") && !self.flags.has("--bare"))
            .flat_map(|group| items(&group["hooks"]))
            .filter_map(|hook| hook["command"].as_str())
            .map(|command| (vec!["sh".into(), "-c".into(), command.into()], stdin.clone()))
            .collect()
    }
}

fn json_or_file(process: &mut Process, given: &str) -> Result<Value, Stop> {
    let text = if given.trim_start().starts_with('{') { Some(given.to_owned()) } else { process.read(given) };
    let value = text.and_then(|text| serde_json::from_str(&text).ok());
    value.ok_or_else(|| process.fail(1, format!("Error: not valid JSON, nor a file that holds it: {given}")))
}

/// The tool's name and input.
fn tool_use(process: &Process, call: &Call) -> (String, Value) {
    match call {
        Call::Shell(command) => ("Bash".into(), json!({"command": command})),
        Call::Edit(path) => {
            ("Write".into(), json!({"file_path": process.cwd.join(path), "content": "edited\n"}))
        }
        Call::Function { name, arguments } => (name.clone(), arguments.clone()),
    }
}

/// A failure's `error` field and its text.
fn describe(failure: Failure) -> (&'static str, String) {
    let (error, text) = match failure {
        Failure::LoggedOut => ("authentication_failed", "Not logged in · Please run /login"),
        Failure::Spent { until } => {
            return (
                "rate_limit",
                format!("You've hit your 5-hour limit · resets {} (UTC)", until.strftime("%-I%P")),
            );
        }
        Failure::Overflow => ("invalid_request", "Prompt is too long"),
        Failure::Http(401) => ("authentication_failed", "Invalid API key · Fix external API key"),
        Failure::Http(429) => (
            "rate_limit",
            "API Error: Request rejected (429) · This request would exceed your account's rate limit.",
        ),
        Failure::Http(529) => {
            ("server_error", "API Error: Repeated 529 Overloaded errors. The API is at capacity.")
        }
        Failure::Http(code @ 500..) => {
            return ("server_error", format!("API Error: {code} Internal server error"));
        }
        Failure::Http(code) => return ("unknown", format!("API Error: {code} Invalid request.")),
    };
    (error, text.to_owned())
}
