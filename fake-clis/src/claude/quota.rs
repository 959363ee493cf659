//! Claude Code's quota, in each of the forms that it reports it.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::process::Process;
use crate::{Login, Record};

/// Percent used, and the reset.
type Window = (u8, Timestamp);

pub fn windows(process: &Process) -> (Window, Window) {
    let session = match process.world.spent_until() {
        Some(until) => (100, until),
        None => (process.script.session_used.unwrap_or(2), process.hours_ahead(4)),
    };
    (session, (process.script.week_used.unwrap_or(0), process.hours_ahead(72)))
}

/// The reply to `get_usage`.
pub fn usage(process: &Process) -> Value {
    process.witness(Record::UsageProbe { screen: false });
    let window = |(used, reset): Window| json!({"utilization": used, "resets_at": reset.strftime("%Y-%m-%dT%H:%M:%S+00:00").to_string()});
    let (session, week) = windows(process);
    let on_plan = process.script.login == Login::Subscription;
    let can_fetch = on_plan && process.var("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC").is_none();
    json!({
        "session": {"total_cost_usd": 0, "model_usage": {}},
        "subscription_type": on_plan.then_some("max"),
        "rate_limits_available": on_plan,
        "rate_limits": can_fetch.then(|| json!({
            "five_hour": window(session), "seven_day": window(week),
            "seven_day_opus": null, "seven_day_sonnet": null,
            "extra_usage": {"is_enabled": false, "monthly_limit": null, "used_credits": null, "utilization": null},
        })),
    })
}

pub fn rate_limit_event(session: Window, week: Window, rejected: bool) -> Value {
    let window = |(used, reset): Window, status: &str| json!({"utilization": f64::from(used) / 100.0, "resetsAt": reset.as_second(), "status": status});
    let status = if rejected { "rejected" } else { "allowed" };
    json!({"type": "rate_limit_event", "rate_limit_info": {
        "status": status, "resetsAt": session.1.as_second(), "rateLimitType": "five_hour",
        "overageStatus": "rejected", "overageDisabledReason": "org_level_disabled", "isUsingOverage": false,
        "unifiedWindows": {"five_hour": window(session, status), "seven_day": window(week, "allowed")},
    }})
}
