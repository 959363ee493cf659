//! Settings that more than one way to start Codex has.

/// A subagent works on after the turn has ended, unseen, and a goal starts further turns by itself.
pub(super) const NO_BACKGROUND_WORK: [&str; 2] = ["agents.enabled=false", "features.goals=false"];

/// The TUI's offer to update is a dialog, and its shared server would run commands outside iop's reach.
pub(super) const UNATTENDED_TUI: [&str; 4] =
    ["-c", "check_for_update_on_startup=false", "-c", "features.daemon_auto_start=false"];
