//! What Claude Code may do unasked, headless and in its TUI alike.

use crate::agent::protected::PROTECTED;
use crate::domain::Approvals;

/// These wait for a person to fill in a form, which an approval cannot do.
const FORM_TOOLS: [&str; 3] = ["AskUserQuestion", "EnterPlanMode", "ExitPlanMode"];
/// These work on after the turn has ended, even with background tasks turned off.
const BACKGROUND_TOOLS: [&str; 3] = ["Monitor", "ScheduleWakeup", "Workflow"];
/// It asks before it edits these, in every mode.
const GUARDED: [&str; 3] = [".git", ".claude", ".mcp.json"];

pub(super) fn mode(approvals: Approvals) -> &'static str {
    if approvals == Approvals::Ask { "manual" } else { "acceptEdits" }
}

/// Claude Code's rules for what is never allowed.
pub(super) fn deny_rules(approvals: Approvals) -> Vec<String> {
    let mut rules: Vec<_> = FORM_TOOLS.into_iter().chain(BACKGROUND_TOOLS).map(str::to_owned).collect();
    // In this mode it edits without asking iop, and guards its own settings but no other agent's.
    if approvals == Approvals::Edits {
        let unguarded = PROTECTED.iter().filter(|name| !GUARDED.contains(name));
        rules.extend(unguarded.map(|name| format!("Edit(**/{name})")));
    }
    rules
}
