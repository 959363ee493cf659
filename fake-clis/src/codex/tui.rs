//! How Codex's TUI looks, and when it runs `notify`.

use serde_json::json;

use super::{Config, VERSION, describe, windows};
use crate::Request;
use crate::conversation::Conversation;
use crate::json::{items, text};
use crate::model::{Call, Failure, Verdict};
use crate::process::Process;
use crate::tui::{Dialog, Hook, Moment, Skin, Usage};

pub struct Codex {
    pub(super) config: Config,
    pub inline: bool,
}

impl Skin for Codex {
    const USAGE_COMMAND: &str = "/status";
    const MARKS: (&str, &str) = ("› ", "• ");
    const ERROR_MARK: &str = "■ ";
    const ASKS_BEFORE_STATES: bool = false;
    const TRIMS_BEFORE_COMMANDS: bool = false;

    fn keeps_history(&self, _: &Process) -> bool {
        self.inline
    }

    fn header(&self, _: &Process) -> Vec<String> {
        vec![String::new(), format!("  >_ OpenAI Codex (v{VERSION})"), "     ~/project".into()]
    }

    fn input_box(&self, process: &Process, columns: usize, typed: &str, working: bool) -> Vec<String> {
        let spinner = if working { "• Working (0s • esc to interrupt)" } else { "" }.to_owned();
        let typed = if typed.is_empty() { "Ask Codex to do anything" } else { typed };
        if process.script.older_tui {
            return vec![spinner, format!("▌ {typed}"), "  100% context left · ? for shortcuts".into()];
        }
        let (rule, model) = ("─".repeat(columns), format!("  {} default · ~/project", self.config.model()));
        vec![
            spinner,
            rule.clone(),
            format!("› {typed}"),
            rule,
            model,
            "  ← for agents · ? for shortcuts".into(),
        ]
    }

    fn state_signal(&self, state: &str, detail: &str) -> String {
        format!("\x1b]7501;state={state}:app=codex{detail}\x1b\\")
    }

    fn is_trusted(&self, process: &Process) -> bool {
        self.config.values["projects"][&*process.cwd.to_string_lossy()]["trust_level"] == "trusted"
    }

    fn trust_dialog(&self, process: &Process) -> Dialog {
        let folder = process.cwd.to_string_lossy();
        let question = "Trust this folder? Codex can read, edit, and run files here.";
        Dialog {
            name: "trust",
            detail: ":kind=permission:id=startup/trust".into(),
            text: ["Folder access", &folder, "", question, ""].map(str::to_owned).into(),
            choices: vec![
                ("1. Trust and continue".into(), true),
                ("2. Back to Agent Command Center".into(), false),
            ],
            hint: "enter continue · esc back · ^c quit",
        }
    }

    fn permission_dialog(&self, call: &Call) -> Dialog {
        let wish = if matches!(call, Call::Edit(_)) {
            "make the following edits"
        } else {
            "run the following command"
        };
        Dialog {
            name: "permission",
            detail: ":kind=permission".into(),
            text: vec![format!("Would you like to {wish}?"), String::new(), format!("$ {}", call.subject())],
            choices: vec![
                ("1. Yes, proceed (y)".into(), true),
                ("2. No, and tell Codex what to do differently (esc)".into(), false),
            ],
            hint: "Press enter to confirm or esc to cancel",
        }
    }

    fn usage_panel(&self, process: &Process, usage: Usage) -> Vec<String> {
        let mut rows = vec![
            format!("  >_ Session status   v{VERSION}"),
            "   Overview   Configuration   Session".into(),
            format!("  Model:           {}", self.config.model()),
            "  Context window:  100% left (0 used / 258K)".into(),
        ];
        match usage {
            Usage::Loading => rows.push("  Limits:          loading…".into()),
            Usage::NoPercentages => rows.push("  Limits:          not available for this account".into()),
            Usage::Loaded(mut shown) => rows.extend(windows(process).into_iter().map(|window| {
                let (label, resets) = if window.minutes == 300 {
                    ("5h limit:", "18:38")
                } else {
                    ("Weekly limit:", "10:20 on 8 May")
                };
                let left = 100_u8.saturating_sub(shown.take().unwrap_or(window.used));
                let bar = "█".repeat(usize::from(left + 2) / 5);
                format!("  {label:16} [{bar:░<20}] {left}% left (resets {resets})")
            })),
        }
        rows.extend([String::new(), "  ←/→ tabs · c copy all · esc close".into()]);
        rows
    }

    fn request(&self, process: &Process, conversation: &Conversation) -> Request {
        self.config.request(process, conversation)
    }

    fn verdict(&self, process: &Process, call: &Call) -> Verdict {
        self.config.verdict(process, call)
    }

    fn describe(&self, failure: Failure) -> String {
        describe(failure).0
    }

    fn hooks(&self, process: &Process, conversation: &Conversation, moment: Moment) -> Vec<Hook> {
        let program: Vec<_> =
            items(&self.config.values["notify"]).map(|word| text(word).to_owned()).collect();
        let Moment::Answered { prompt, answer } = moment else { return Vec::new() };
        let notice = |thread: &str, prompts: Vec<&str>, answer: &str| {
            let event = json!({
                "type": "agent-turn-complete", "thread-id": thread, "turn-id": process.uuid(), "cwd": process.cwd,
                "input-messages": prompts, "last-assistant-message": answer,
            });
            ([&program[..], &[event.to_string()]].concat(), String::new())
        };
        let users = conversation.messages.iter().filter(|message| message.role == crate::Role::User);
        let prompts: Vec<_> = users.map(|message| message.text.as_str()).collect();
        // After the first prompt, a hidden thread asks the model for a title, and is reported too.
        let ask = format!("Generate a short title for this task.\n\nUser prompt:\n{prompt}");
        let title =
            (prompts.len() == 1).then(|| notice(&process.uuid(), vec![&ask], r#"{"title":"A title"}"#));
        title
            .into_iter()
            .chain([notice(&conversation.id, prompts, answer)])
            .filter(|_| !program.is_empty())
            .collect()
    }
}
