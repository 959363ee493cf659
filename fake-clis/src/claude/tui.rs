//! How Claude Code's TUI looks, and which hooks it runs.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::{Setup, VERSION, describe, quota, tool_use};
use crate::conversation::Conversation;
use crate::model::{Call, Failure, Verdict};
use crate::process::Process;
use crate::tui::{Dialog, Hook, Moment, Skin, Usage};
use crate::{Login, Request};

pub struct Claude(pub(super) Setup);

fn permission_detail(message: &str) -> String {
    format!(":kind=permission:msg={}", STANDARD.encode(message))
}

impl Skin for Claude {
    const USAGE_COMMAND: &str = "/usage";
    const MARKS: (&str, &str) = ("❯ ", "● ");
    const ERROR_MARK: &str = "  ⎿  ";
    const ASKS_BEFORE_STATES: bool = true;
    const TRIMS_BEFORE_COMMANDS: bool = true;

    fn keeps_history(&self, process: &Process) -> bool {
        process.var("CLAUDE_CODE_DISABLE_ALTERNATE_SCREEN").is_some()
    }

    fn header(&self, process: &Process) -> Vec<String> {
        let plan =
            if process.script.login == Login::Subscription { "Claude Max" } else { "API Usage Billing" };
        let title =
            if process.script.older_tui { "v2.0.14 · Welcome back!".into() } else { format!("v{VERSION}") };
        vec![
            String::new(),
            format!(" ▐▛███▛█   Claude Code {title}"),
            format!("▝▜██████▀  Opus 5.6 · {plan}"),
            " ▝▝   ▝▝   ~/project".into(),
        ]
    }

    fn input_box(&self, process: &Process, columns: usize, typed: &str, working: bool) -> Vec<String> {
        let hint = if working { "esc to interrupt" } else { "? for shortcuts" };
        let spinner = if working { "✽ Dilly-dallying…" } else { "" }.to_owned();
        if process.script.older_tui {
            let (rule, width) = ("─".repeat(columns - 2), columns - 5);
            let typed = if typed.is_empty() { "Try \"fix lint errors\"" } else { typed };
            let line = format!("│ > {typed:width$}│");
            return vec![spinner, format!("╭{rule}╮"), line, format!("╰{rule}╯"), format!("  {hint}")];
        }
        let effort = format!("{:>1$}", "◐ medium · /effort", columns - 2);
        let mode = format!("  ⏸ {} mode on · {hint} · ← for agents", self.0.mode);
        vec![spinner, effort, "─".repeat(columns), format!("❯\u{a0}{typed}"), "─".repeat(columns), mode]
    }

    fn state_signal(&self, state: &str, detail: &str) -> String {
        format!("\x1b]7501;state={state}:app=claude-code{detail}\x07")
    }

    fn is_trusted(&self, process: &Process) -> bool {
        let config = process.read_json(process.home().join(".claude.json"));
        config["projects"][&*process.cwd.to_string_lossy()]["hasTrustDialogAccepted"] == true
    }

    fn trust_dialog(&self, process: &Process) -> Dialog {
        let folder = process.cwd.to_string_lossy();
        let text = ["Trust this folder?", "", &folder, "", "Files here can run code without asking.", ""];
        Dialog {
            name: "trust",
            detail: permission_detail("trust this folder"),
            text: text.map(str::to_owned).into(),
            choices: vec![("No, exit".into(), false), ("Yes, I trust this folder".into(), true)],
            hint: "enter to confirm · esc to cancel",
        }
    }

    fn permission_dialog(&self, call: &Call) -> Dialog {
        let (tool, title) =
            if matches!(call, Call::Edit(_)) { ("Write", "Create file") } else { ("Bash", "Bash command") };
        let choices = [
            ("1. Yes", true),
            ("2. Yes, and always allow access from this project", true),
            ("3. Yes, and switch to auto mode", true),
            ("4. No", false),
        ];
        Dialog {
            name: "permission",
            detail: permission_detail(&format!("approve {tool}: {}", call.subject())),
            text: [title, "", call.subject(), "", "Do you want to proceed?"].map(str::to_owned).into(),
            choices: choices.map(|(label, yes)| (label.to_owned(), yes)).into(),
            hint: "tab to amend · esc to cancel",
        }
    }

    fn usage_panel(&self, process: &Process, usage: Usage) -> Vec<String> {
        let window = |label: &str, used: u8, resets: &str| {
            let bar = "█".repeat(usize::from(used).div_ceil(2));
            format!("  {label}\n  {bar:50} {used}% used\n  Resets {resets}\n")
        };
        let body = match usage {
            _ if process.script.login != Login::Subscription => {
                "  Session\n  Estimated cost:         $0.0000\n".to_owned()
            }
            Usage::Loading => "  Loading usage data…\n".to_owned(),
            Usage::NoPercentages => "  Current session\n  Usage is managed by your organization\n".to_owned(),
            Usage::Loaded(shown) => {
                let ((session, _), (week, _)) = quota::windows(process);
                let resets = match process.world.spent_until() {
                    Some(until) => until.strftime("%-I:%M%P (UTC)").to_string(),
                    None => "10am (Asia/Seoul)".to_owned(),
                };
                let session = window("Current session", shown.unwrap_or(session), &resets);
                format!(
                    "{session}\n{}",
                    window("Current week (all models)", week, "May 16, 6pm (Asia/Seoul)")
                )
            }
        };
        let panel =
            format!("  Settings  Status   Config   Usage   Stats\n\n{body}\n  ←/→ to switch · esc to close");
        panel.lines().map(str::to_owned).collect()
    }

    fn request(&self, process: &Process, conversation: &Conversation) -> Request {
        self.0.request(process, conversation, false)
    }

    fn verdict(&self, process: &Process, call: &Call) -> Verdict {
        self.0.verdict(process, call, &tool_use(process, call).0)
    }

    fn describe(&self, failure: Failure) -> String {
        describe(failure).1
    }

    fn hooks(&self, process: &Process, conversation: &Conversation, moment: Moment) -> Vec<Hook> {
        let (event, fields) = match moment {
            Moment::Started => ("SessionStart", json!({"source": "startup"})),
            Moment::Submitted(prompt) => ("UserPromptSubmit", json!({"prompt": prompt})),
            Moment::Asking(call) => {
                let (name, input) = tool_use(process, call);
                ("PermissionRequest", json!({"tool_name": name, "tool_input": input}))
            }
            Moment::Answered { answer, .. } => {
                ("Stop", json!({"stop_hook_active": false, "last_assistant_message": answer}))
            }
            Moment::Failed(failure) => {
                let (error, text) = describe(failure);
                ("StopFailure", json!({"error": error, "last_assistant_message": text}))
            }
        };
        self.0.hooks(process, &conversation.id, event, fields)
    }
}
