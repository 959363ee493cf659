//! Claude Code's TUI.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, json};

use super::permissions;
use crate::agent::errors;
use crate::agent::json::{Lenient, parse};
use crate::agent::tui::{DOWN, Hook, Invocation, Press, Tui, TuiSpec, padded, shell_word, submit};
use crate::agent::view::{Dialog, Looks, paragraph, pattern};
use crate::domain::{ErrorKind, Failure};

static LOOKS: Looks = Looks {
    ready: &["Claude Code", "Try", "Welcome back", "/effort"],
    bullets: &['●', '⏺'],
    trailers: &[],
    hooks_errors: true,
};

/// The first shows, before any turn, that this version runs hooks.
const HOOKS: [&str; 4] = ["SessionStart", "PermissionRequest", "Stop", "StopFailure"];
/// These end the program, with or without spaces around them.
const EXIT_WORDS: [&str; 6] = ["exit", "quit", ":q", ":q!", ":wq", ":wq!"];
const DENIAL: &str = "Permission was denied. Go on without this.";

pub(super) struct ClaudeTui;

impl Tui for ClaudeTui {
    fn looks(&self) -> &'static Looks {
        &LOOKS
    }

    fn launch(&self, spec: &TuiSpec) -> Invocation {
        let command = format!("cat >> {}", shell_word(spec.hook_path));
        let hook = json!([{"hooks": [{"type": "command", "command": command}]}]);
        let hooks: Map<_, _> = HOOKS.into_iter().map(|event| (event.to_owned(), hook.clone())).collect();
        let settings =
            json!({"hooks": hooks, "permissions": {"deny": permissions::deny_rules(spec.approvals)}});
        let settings = settings.to_string();
        let mut args = vec!["--permission-mode", permissions::mode(spec.approvals), "--settings", &settings];
        args.extend(spec.model.into_iter().flat_map(|model| ["--model", model]));
        let env = [
            // The alternate screen shows only the end of a long answer.
            ("CLAUDE_CODE_DISABLE_ALTERNATE_SCREEN", "1"),
            ("CLAUDE_CODE_MAX_RETRIES", "3"),
            ("CLAUDE_CODE_NO_MODEL_FALLBACK", "1"),
            // Work that outlives a turn starts one of its own, whose end would be the next run's.
            ("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"),
            ("CLAUDE_CODE_DISABLE_CRON", "1"),
            // Both put things in the input box's place that only a person has a use for.
            ("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false"),
            ("CLAUDE_CODE_DISABLE_FEEDBACK_SURVEY", "1"),
        ];
        Invocation::new(&args, &env)
    }

    /// No padding stops a `/command`: a space is trimmed first, and an invisible character is
    /// removed, after which the box may wait for a second Enter.
    fn literal(&self, prompt: &str) -> Option<String> {
        static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| pattern(r"[\p{Cf}--\u{200d}]"));
        let trimmed = prompt.trim();
        let is_text =
            !trimmed.starts_with('/') && !EXIT_WORDS.contains(&trimmed) && !INVISIBLE.is_match(prompt);
        if is_text { padded(prompt) } else { None }
    }

    fn hook(&self, line: &str, _prompt: &str) -> Hook {
        let hook = parse(line);
        let text = hook["last_assistant_message"].as_str();
        match hook["hook_event_name"].text() {
            "PermissionRequest" => {
                Hook::Asking { tool: hook["tool_name"].text().to_owned(), input: hook["tool_input"].clone() }
            }
            "Stop" => Hook::Answered(text.map(str::to_owned)),
            "StopFailure" => {
                let mut failure = errors::reported(text.unwrap_or(hook["error"].text()), None);
                failure.kind = match (hook["error"].text(), failure.kind) {
                    ("authentication_failed", _) => ErrorKind::Auth,
                    ("billing_error", _) => ErrorKind::Quota,
                    ("rate_limit", ErrorKind::Agent) => ErrorKind::RateLimited,
                    ("server_error" | "overloaded", ErrorKind::Agent) => ErrorKind::Overloaded,
                    (_, kind) => kind,
                };
                Hook::Failed(failure)
            }
            _ => Hook::Other,
        }
    }

    fn asks_for(&self, dialog: &Dialog, message: &str) -> Option<String> {
        static QUESTION: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?m)^Do you want to (proceed|create|make this edit|overwrite|allow)"));
        let named = message.strip_prefix("approve ").and_then(|request| request.split(':').next());
        let title = if QUESTION.is_match(&dialog.text) { dialog.text.lines().next() } else { None };
        named.or(title).map(str::to_owned)
    }

    /// A bare No interrupts the turn, while one with a reason goes to the model.
    fn decline(&self, dialog: &Dialog) -> Option<Press> {
        let hints = dialog.text.lines().last().unwrap_or_default().to_lowercase();
        match dialog.chosen.as_str() {
            "No, and tell Claude what to do differently" => Some(Press::Confirm(submit(DENIAL))),
            "No" => hints.contains("tab to amend").then_some(Press::Move("\t")),
            chosen => chosen.starts_with("Yes").then_some(Press::Move(DOWN)),
        }
    }

    fn failure(&self, turn: &[String]) -> Option<Failure> {
        static ERROR: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"^\s*([⎿∷●⏺]\s+API Error|[⎿∷]\s+(You.ve hit your|Not logged in|Invalid API key|.*limit reached))",
            )
        });
        let last = turn.iter().rposition(|line| line.starts_with(LOOKS.bullets)).unwrap_or(0);
        let at = last + turn[last..].iter().position(|line| ERROR.is_match(line))?;
        Some(errors::reported(&paragraph(&turn[at..]), None))
    }
}
