//! Claude Code's names for the windows of a subscription.

use jiff::Timestamp;
use serde_json::Value;

use crate::agent::json::Lenient;
use crate::domain::usage::Window;

/// `key` is `five_hour`, `seven_day`, or `seven_day_MODEL`. Any other is no window of the plan.
pub(super) fn window(key: &str, used_percent: f64, resets_at: Option<Timestamp>) -> Option<Window> {
    const WEEK: u32 = 7 * 24 * 60;
    let (label, minutes, model) = match (key, key.strip_prefix("seven_day_")) {
        ("five_hour", _) => ("Current session".to_owned(), 5 * 60, None),
        ("seven_day", _) => ("Current week".to_owned(), WEEK, None),
        (_, Some(model)) => (format!("Current week ({model})"), WEEK, Some(model.to_owned())),
        _ => return None,
    };
    // Rounded, since a fraction times 100 is seldom exact.
    let remaining_percent = ((100.0 - used_percent).clamp(0.0, 100.0) * 100.0).round() / 100.0;
    Some(Window { label, remaining_percent, resets: None, resets_at, minutes: Some(minutes), model })
}

/// The windows in the `rate_limit_info` of a `rate_limit_event`, whose scale is 0 to 1.
pub(super) fn of_event(info: &Value) -> Vec<Window> {
    let windows = info["unifiedWindows"].as_object().into_iter().flatten();
    windows
        .filter_map(|(key, state)| {
            window(key, state["utilization"].as_f64()? * 100.0, state["resetsAt"].unix_time())
        })
        .collect()
}
