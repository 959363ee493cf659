//! Codex's windows, which are named by their length since their slots vary with the plan.

use serde_json::Value;

use crate::agent::json::Lenient;
use crate::domain::usage::Window;

/// The windows in a `rateLimits` object. An API key has none.
pub(super) fn of_rate_limits(limits: &Value) -> Vec<Window> {
    // A limit other than the plan's own counts for the one model that it names.
    let is_general = limits["limitId"].as_str().is_none_or(|id| id == "codex");
    let names = ["normalModelSlug", "limitName", "limitId"];
    let model = if is_general { None } else { names.iter().find_map(|key| limits[key].as_str()) };
    let window = |slot: &Value| {
        let minutes = slot["windowDurationMins"].as_u64().and_then(|minutes| u32::try_from(minutes).ok());
        Some(Window {
            label: Window::label_for(minutes),
            remaining_percent: (100.0 - slot["usedPercent"].as_f64()?).clamp(0.0, 100.0),
            resets: None,
            resets_at: slot["resetsAt"].unix_time(),
            minutes,
            model: model.map(str::to_owned),
        })
    };
    [&limits["primary"], &limits["secondary"]].into_iter().filter_map(window).collect()
}
