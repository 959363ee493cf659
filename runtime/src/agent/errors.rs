//! The failures that all agents have in common.

use std::sync::LazyLock;

use regex::Regex;

use super::json;
use crate::domain::{ErrorKind, Failure};

/// A failure that a CLI reports. Most give no HTTP status, so its kind is then read from its words.
pub(super) fn reported(message: &str, status: Option<u16>) -> Failure {
    let by_words = kind_of_words(message);
    let kind = match (status.or_else(|| status_in(message)).map(ErrorKind::of_status), by_words) {
        (_, Some(ErrorKind::Quota)) => ErrorKind::Quota,
        (None | Some(ErrorKind::Agent | ErrorKind::Invalid), Some(kind)) | (Some(kind), _) => kind,
        (None, None) => ErrorKind::Agent,
    };
    // Some pass on the API's whole body.
    let body = json::parse(message);
    let message = body["error"]["message"].as_str().unwrap_or(message).trim();
    Failure::new(
        kind,
        if message.is_empty() { "the CLI reported a failure and gave no cause" } else { message },
    )
}

pub(crate) fn cannot_resume(cause: &str) -> Failure {
    let message = format!("the conversation cannot be resumed: {cause}; start a new conversation");
    Failure::new(ErrorKind::Agent, message)
}

fn status_in(message: &str) -> Option<u16> {
    static STATUS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)(?:^|\b(?:status|http|code|API error)[":= (]+)([45]\d\d)\b"#).expect("valid")
    });
    STATUS.captures(message)?[1].parse().ok()
}

fn kind_of_words(message: &str) -> Option<ErrorKind> {
    // The first row that fits decides: a limit by the minute is often called a quota too.
    const WORDS: &[(ErrorKind, &[&str])] = &[
        (ErrorKind::RateLimited, &["per min", "perminute", "please retry in", "not your usage limit"]),
        (
            ErrorKind::Quota,
            &[
                "usage limit",
                "hit your",
                "daily quota",
                "exhausted your",
                "exceeded your current quota",
                "insufficient_quota",
                "insufficient credits",
                "insufficient balance",
                "credit balance",
            ],
        ),
        (
            ErrorKind::RateLimited,
            &["rate limit", "rate_limit", "too many requests", "resource has been exhausted"],
        ),
        (
            ErrorKind::Auth,
            &[
                "api key",
                "api-key",
                "api_key",
                "authenticat",
                "unauthorized",
                "not logged in",
                "access token",
            ],
        ),
        (
            ErrorKind::Overloaded,
            &[
                "overloaded",
                "high demand",
                "at capacity",
                "service unavailable",
                "server had an error",
                "internal server error",
            ],
        ),
        (ErrorKind::Invalid, &["invalid request", "invalid_request_error", "prompt is too long"]),
    ];
    let message = message.to_lowercase();
    WORDS.iter().find(|(_, words)| words.iter().any(|word| message.contains(word))).map(|(kind, _)| *kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_read_from_the_status_and_the_words() {
        for (message, status, kind) in [
            ("Incorrect API key provided.", None, ErrorKind::Auth),
            ("API key not valid.", Some(400), ErrorKind::Auth),
            ("unexpected status 403 Forbidden", None, ErrorKind::Auth),
            ("You exceeded your current quota, please check your plan", Some(429), ErrorKind::Quota),
            ("You exceeded your current quota. Please retry in 3s.", Some(429), ErrorKind::RateLimited),
            ("Rate limit reached for this API key", None, ErrorKind::RateLimited),
            ("try later", Some(503), ErrorKind::Overloaded),
            ("line 500 of the file is too long", None, ErrorKind::Agent),
        ] {
            assert_eq!(reported(message, status).kind, kind, "{message}");
        }
    }
}
