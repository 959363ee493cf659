//! What a model API's errors mean.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::reply::{model_fault, text};
use crate::agent::errors::reported;
use crate::domain::{ErrorKind, Failure};
use crate::http::{self, Response, StatusCode};

/// What a response that is no stream says before its body.
pub struct Head {
    status: StatusCode,
    content_type: String,
    plan_spent: bool,
    resets_at: Option<Timestamp>,
}

impl Head {
    pub fn of(response: &Response, now: Timestamp) -> Self {
        Self::read(response.status(), |name| response.header(name), now)
    }

    fn read<'a>(status: StatusCode, header: impl Fn(&str) -> Option<&'a str>, now: Timestamp) -> Self {
        let plan_spent = header("anthropic-ratelimit-unified-status") == Some("rejected");
        let plan_reset = match header("anthropic-ratelimit-unified-reset").map(str::parse) {
            Some(Ok(second)) if plan_spent => Timestamp::from_second(second).ok(),
            _ => None,
        };
        let retry_at = header("retry-after").and_then(|after| match after.parse() {
            Ok(seconds) => now.checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok(),
            Err(_) => jiff::fmt::rfc2822::parse(after).ok().map(|date| date.timestamp()),
        });
        let content_type = header("content-type").unwrap_or_default().to_owned();
        Self { status, content_type, plan_spent, resets_at: plan_reset.or(retry_at) }
    }

    pub fn failure(self, body: &[u8]) -> Failure {
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        if self.status.is_success() {
            let no_stream = || {
                model_fault(format!("the answer is {}, not a stream; check `base_url`", self.content_type))
            };
            return error_in(&json).map_or_else(no_stream, in_stream);
        }
        let (status, raw) = (self.status.as_u16(), String::from_utf8_lossy(body));
        let error = error_in(&json).unwrap_or(&json);
        let mut failure = classify(error, Some(status));
        failure.message = format!("HTTP {status}: {}", message(error).unwrap_or(raw.trim()));
        if self.plan_spent {
            (failure.kind, failure.code) = (ErrorKind::Quota, None);
        }
        if matches!(failure.kind, ErrorKind::Quota | ErrorKind::RateLimited) {
            failure.resets_at = self.resets_at.or(stated_reset(error));
        }
        failure
    }
}

/// Most servers put an error under `error`. Gemini puts a list around that, and Mistral and vLLM
/// make the whole body one.
pub fn error_in(body: &Value) -> Option<&Value> {
    let body = body.get(0).unwrap_or(body);
    match &body["error"] {
        Value::Null => (body["object"] == "error").then_some(body),
        error => Some(error),
    }
}

/// An error that comes after a status of success. OpenRouter's and vLLM's `code` is the status that
/// it would have had.
pub fn in_stream(error: &Value) -> Failure {
    let code = error["code"].as_u64().or_else(|| text(&error["code"]).parse().ok());
    let status = code.filter(|code| (400..600).contains(code)).map(|code| code as u16);
    let message = message(error).map_or_else(|| error.to_string(), str::to_owned);
    Failure { message, resets_at: stated_reset(error), ..classify(error, status) }
}

/// A failure with the error's kind and code. Its words count too: Anthropic tells of an empty balance,
/// and most servers of too long a prompt, with a plain 400.
fn classify(error: &Value, status: Option<u16>) -> Failure {
    let words = format!("{} {}", text(&error["code"]), message(error).unwrap_or_default());
    let by_words = reported(&words, status);
    let kind = match named_kind(error) {
        Some(ErrorKind::Quota) => ErrorKind::Quota,
        Some(named) if status.is_none() && by_words.code.is_none() && by_words.kind != ErrorKind::Quota => {
            named
        }
        _ => return Failure { resets_at: None, ..by_words },
    };
    Failure::new(kind, by_words.message)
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
        "insufficient_quota" | "usage_limit_reached" | "billing_error" => Some(ErrorKind::Quota),
        "rate_limit_error" | "rate_limit_exceeded" => Some(ErrorKind::RateLimited),
        "authentication_error" | "permission_error" | "invalid_api_key" => Some(ErrorKind::Auth),
        "overloaded_error" | "api_error" | "server_error" => Some(ErrorKind::Overloaded),
        "invalid_request_error" => Some(ErrorKind::Invalid),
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
    fn an_error_is_found_wherever_its_server_puts_it() {
        let gemini =
            r#"[{"error": {"code": 400, "message": "API key not valid.", "status": "INVALID_ARGUMENT"}}]"#;
        assert_eq!(check(400, &[], gemini), "auth None HTTP 400: API key not valid.");
        let mistral = r#"{"object": "error", "message": "No such model", "code": "1500"}"#;
        assert_eq!(check(400, &[], mistral), "invalid None HTTP 400: No such model");
        assert_eq!(check(200, &[], r#"{"error": {"code": 402, "message": "pay"}}"#), "quota None pay");
    }

    #[test]
    fn a_body_that_is_not_json_is_the_message() {
        assert_eq!(
            check(502, &[("retry-after", "7")], "<h1>down</h1>\n"),
            "overloaded None HTTP 502: <h1>down</h1>"
        );
    }
}
