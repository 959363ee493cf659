//! What a model API's errors mean. Both vendors put theirs under `error`.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::reply::text;
use crate::domain::{ErrorKind, Failure};
use crate::http::{self, Response, StatusCode};

/// The types and codes that say that waiting a moment will not help.
const QUOTA_NAMES: [&str; 3] = ["insufficient_quota", "usage_limit_reached", "billing_error"];

/// What a refusal says before its body.
pub struct Head {
    status: StatusCode,
    plan_spent: bool,
    resets_at: Option<Timestamp>,
}

impl Head {
    pub fn of(response: &Response, now: Timestamp) -> Self {
        Self::read(response.status(), |name| response.header(name), now)
    }

    fn read<'a>(status: StatusCode, header: impl Fn(&str) -> Option<&'a str>, now: Timestamp) -> Self {
        let plan_spent = header("anthropic-ratelimit-unified-status") == Some("rejected");
        let plan_reset = header("anthropic-ratelimit-unified-reset")
            .filter(|_| plan_spent)
            .and_then(|second| Timestamp::from_second(second.parse().ok()?).ok());
        let retry_at = header("retry-after").and_then(|after| match after.parse() {
            Ok(seconds) => now.checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok(),
            Err(_) => jiff::fmt::rfc2822::parse(after).ok().map(|date| date.timestamp()),
        });
        Self { status, plan_spent, resets_at: plan_reset.or(retry_at) }
    }

    pub fn failure(self, body: &[u8]) -> Failure {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let error = &json["error"];
        let spent = self.plan_spent || named_kind(error) == Some(ErrorKind::Quota);
        let kind = if spent { ErrorKind::Quota } else { ErrorKind::of_status(self.status.as_u16()) };
        let raw = String::from_utf8_lossy(body);
        let message = format!("HTTP {}: {}", self.status.as_u16(), message(error).unwrap_or(raw.trim()));
        let resets_at = self
            .resets_at
            .or(stated_reset(error))
            .filter(|_| matches!(kind, ErrorKind::Quota | ErrorKind::RateLimited));
        Failure { kind, message, resets_at, code: None }
    }
}

/// An error that comes after the status line.
pub fn in_stream(error: &Value) -> Failure {
    let message = message(error).map_or_else(|| error.to_string(), str::to_owned);
    Failure {
        kind: named_kind(error).unwrap_or(ErrorKind::Agent),
        message,
        resets_at: stated_reset(error),
        code: None,
    }
}

pub fn of_connection(error: http::Error) -> Failure {
    let failure = |kind| Failure::new(kind, error.to_string());
    match error {
        http::Error::Connect { .. } => failure(ErrorKind::Overloaded).not_started(),
        http::Error::Url(_) | http::Error::Request(_) => failure(ErrorKind::Agent).not_started(),
        http::Error::Broken(_) => failure(ErrorKind::Crashed),
        http::Error::TooLarge(_) => failure(ErrorKind::Agent),
    }
}

/// Servers quote the key that they refuse, and a failure is stored and shown.
pub fn without_key(failure: Failure, key: Option<&str>) -> Failure {
    match key {
        Some(key) => Failure { message: failure.message.replace(key, "[the key]"), ..failure },
        None => failure,
    }
}

fn named_kind(error: &Value) -> Option<ErrorKind> {
    [text(&error["code"]), text(&error["type"])].into_iter().find_map(|name| match name {
        _ if QUOTA_NAMES.contains(&name) => Some(ErrorKind::Quota),
        "rate_limit_error" | "rate_limit_exceeded" => Some(ErrorKind::RateLimited),
        "authentication_error" | "permission_error" | "invalid_api_key" => Some(ErrorKind::Auth),
        "overloaded_error" | "api_error" | "server_error" => Some(ErrorKind::Overloaded),
        _ => None,
    })
}

fn message(error: &Value) -> Option<&str> {
    error["message"].as_str().or(error.as_str())
}

fn stated_reset(error: &Value) -> Option<Timestamp> {
    Timestamp::from_second(error["resets_at"].as_i64()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(status: u16, headers: &[(&str, &'static str)], body: &str) -> String {
        let header = |name: &str| headers.iter().find(|(key, _)| *key == name).map(|(_, value)| *value);
        let head = Head::read(StatusCode::from_u16(status).unwrap(), header, Timestamp::UNIX_EPOCH);
        let Failure { kind, message, resets_at, .. } = head.failure(body.as_bytes());
        format!("{kind} {:?} {message}", resets_at.map(Timestamp::as_second))
    }

    #[test]
    fn a_spent_plan_is_told_from_going_too_fast() {
        let fast = r#"{"error": {"type": "rate_limit_error", "message": "slow"}}"#;
        assert_eq!(check(429, &[("retry-after", "7")], fast), "rate_limited Some(7) HTTP 429: slow");
        let plan = [
            ("anthropic-ratelimit-unified-status", "rejected"),
            ("anthropic-ratelimit-unified-reset", "900"),
        ];
        assert_eq!(check(429, &plan, fast), "quota Some(900) HTTP 429: slow");
        let spent = r#"{"error": {"type": "usage_limit_reached", "message": "spent", "resets_at": 60}}"#;
        assert_eq!(check(429, &[], spent), "quota Some(60) HTTP 429: spent");
    }

    #[test]
    fn retry_after_may_be_a_date_or_nonsense() {
        let after = |value| check(429, &[("retry-after", value)], "wait");
        assert_eq!(after("Thu, 01 Jan 1970 00:01:00 GMT"), "rate_limited Some(60) HTTP 429: wait");
        for nonsense in ["1e300", "NaN", "99999999999999", "soon"] {
            assert_eq!(after(nonsense), "rate_limited None HTTP 429: wait");
        }
    }

    #[test]
    fn a_body_that_is_not_json_is_the_message() {
        assert_eq!(
            check(502, &[("retry-after", "7")], "<h1>down</h1>\n"),
            "overloaded None HTTP 502: <h1>down</h1>"
        );
    }
}
