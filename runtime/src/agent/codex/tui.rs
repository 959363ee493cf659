//! Codex's TUI.

use serde_json::json;

use super::settings::{NO_BACKGROUND_WORK, UNATTENDED_TUI};
use crate::agent::errors;
use crate::agent::json::{Lenient, parse};
use crate::agent::tui::{Hook, Invocation, Tui, TuiSpec, padded, shell_word};
use crate::agent::view::{Dialog, Looks, paragraph};
use crate::domain::{Approvals, Failure};

static LOOKS: Looks =
    Looks { ready: &["OpenAI Codex"], bullets: &['•'], trailers: &["Worked for "], hooks_errors: false };

pub(super) struct CodexTui;

impl Tui for CodexTui {
    fn looks(&self) -> &'static Looks {
        &LOOKS
    }

    fn launch(&self, spec: &TuiSpec) -> Invocation {
        let append = format!(r#"printf '%s\n' "$1" >> {}"#, shell_word(spec.hook_path));
        // Its dialog has no No that lets the turn go on, so under `edits` it must not ask.
        let policy = if spec.approvals == Approvals::Edits { "never" } else { "on-request" };
        // Settings and not flags, so that a flag among the profile's `args` overrides them.
        let settings = [
            format!("notify={}", json!(["sh", "-c", append, "sh"])),
            format!("approval_policy=\"{policy}\""),
            // For this process alone. Its dialog would trust the whole of a repository around the folder.
            format!("projects={{{}={{trust_level=\"trusted\"}}}}", json!(spec.cwd.to_string_lossy())),
            // Near a limit it would offer a cheaper model, in a dialog.
            "notice.hide_rate_limit_model_nudge=true".to_owned(),
            "sandbox_mode=\"workspace-write\"".to_owned(),
            "sandbox_workspace_write.exclude_slash_tmp=true".to_owned(),
            "sandbox_workspace_write.exclude_tmpdir_env_var=true".to_owned(),
        ];
        let model = spec.model.map(|model| format!("model={}", json!(model)));
        let mut args = vec!["--no-alt-screen"];
        args.extend(UNATTENDED_TUI);
        args.extend(NO_BACKGROUND_WORK.into_iter().flat_map(|setting| ["-c", setting]));
        args.extend(settings.iter().chain(&model).flat_map(|setting| ["-c", setting]));
        Invocation::new(&args, &[])
    }

    fn literal(&self, prompt: &str) -> Option<String> {
        padded(prompt)
    }

    /// It also reports the hidden turn that asks the model for a title.
    fn hook(&self, line: &str, prompt: &str) -> Hook {
        let hook = parse(line);
        let asked = hook["input-messages"].items().last().map_or("", Lenient::text);
        if hook["type"] == "agent-turn-complete" && asked.split_whitespace().eq(prompt.split_whitespace()) {
            Hook::Answered(Some(hook["last-assistant-message"].text().to_owned()))
        } else {
            Hook::Other
        }
    }

    fn asks_for(&self, dialog: &Dialog, _message: &str) -> Option<String> {
        let question = dialog.text.lines().find_map(|line| line.strip_prefix("Would you like to "))?;
        let tools = [("run the following", "command_execution"), ("make the following", "file_change")];
        tools.iter().find(|(words, _)| question.starts_with(words)).map(|(_, tool)| (*tool).to_owned())
    }

    fn failure(&self, turn: &[String]) -> Option<Failure> {
        let last = turn.iter().rposition(|line| line.starts_with(['■', '•']))?;
        turn[last].starts_with('■').then(|| errors::reported(&paragraph(&turn[last..]), None))
    }
}
