//! The failures that all agents have in common.

use std::sync::LazyLock;

use regex::Regex;

use super::json;
use crate::domain::{ErrorKind, Failure};

/// How CLIs and model APIs say that a prompt is more than the model takes, in lower case.
const OVERFLOW_WORDS: &[&str] = &[
    "context_length_exceeded",
    "context_window_exceeded",
    "contextoverflow",
    "context length exceeded",
    "context window exceeded",
    "context window limit",
    "exceed context limit",
    "exceed model context window",
    "exceeds the available context size",
    "exceeds the context window",
    "exceeds the model's context window",
    "exceeds the maximum number of tokens",
    "greater than the context length",
    "input exceeds the maximum length",
    "input is too long",
    "maximum context length",
    "maximum prompt length",
    "prompt is too long",
    "prompt too long",
    "ran out of room in the model",
    "reduce the length of the messages",
    "too large to compact",
];

/// A failure that a CLI or a model API reports. Most CLIs give no HTTP status, and an API's status
/// is often too coarse, so the words count too. `message` may be the API's whole JSON body.
pub(crate) fn reported(message: &str, status: Option<u16>) -> Failure {
    let words = message.to_lowercase();
    let by_status = status.or_else(|| status_in(message)).map(ErrorKind::of_status);
    let kind = match (by_status, kind_of_words(&words)) {
        (_, Some(ErrorKind::Quota)) => ErrorKind::Quota,
        (None | Some(ErrorKind::Agent | ErrorKind::Invalid), Some(kind)) | (Some(kind), _) => kind,
        (None, None) => ErrorKind::Agent,
    };
    let body = json::parse(message);
    let message = match body["error"]["message"].as_str().unwrap_or(message).trim() {
        "" => "the CLI reported a failure and gave no cause",
        message => message,
    };
    // A limit on tokens a minute also asks for a shorter prompt, but it passes.
    let is_limit = matches!(kind, ErrorKind::Quota | ErrorKind::RateLimited);
    if !is_limit && OVERFLOW_WORDS.iter().any(|overflow| words.contains(overflow)) {
        return Failure::context_overflow(message);
    }
    Failure::new(kind, message)
}

pub(crate) fn cannot_resume(cause: &str) -> Failure {
    let message = format!("the conversation cannot be resumed: {cause}; start a new conversation");
    Failure::new(ErrorKind::Agent, message)
}

pub(super) fn refused_by_hook(words: &str) -> Failure {
    Failure::new(
        ErrorKind::Agent,
        format!("a hook in the CLI's settings refused the prompt: {}", words.trim()),
    )
}

fn status_in(message: &str) -> Option<u16> {
    static STATUS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)(?:^|\b(?:status|http|code|API error)[":= (]+)([45]\d\d)\b"#).expect("valid")
    });
    STATUS.captures(message)?[1].parse().ok()
}

/// `message` is in lower case.
fn kind_of_words(message: &str) -> Option<ErrorKind> {
    // The first row that fits decides: a limit by the minute is often called a quota too.
    const WORDS: &[(ErrorKind, &[&str])] = &[
        (
            ErrorKind::RateLimited,
            &["per min", "perminute", "please retry in", "not your usage limit", "hit your rate limit"],
        ),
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
        (ErrorKind::Invalid, &["invalid request", "invalid_request_error"]),
    ];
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
            ("You have hit your rate limit", None, ErrorKind::RateLimited),
            ("You've hit your 5-hour limit · resets 7pm (UTC)", None, ErrorKind::Quota),
            ("Your credit balance is too low to access the Anthropic API.", Some(400), ErrorKind::Quota),
            ("try later", Some(503), ErrorKind::Overloaded),
            ("line 500 of the file is too long", None, ErrorKind::Agent),
        ] {
            assert_eq!(reported(message, status).kind, kind, "{message}");
        }
    }

    #[test]
    fn an_overflow_is_known_in_every_vendors_words() {
        for message in [
            "Prompt is too long",
            "API Error: 400 prompt is too long: 250000 tokens > 200000 maximum",
            "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000",
            "Codex ran out of room in the model's context window. Start a new thread.",
            "Your input exceeds the context window of this model.",
            "This model's maximum context length is 8192 tokens.",
            r#"{"error": {"message": "Too much.", "code": "context_length_exceeded"}}"#,
            "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576).",
            "Session too large to compact - context exceeds model limit even after stripping media",
        ] {
            for status in [None, Some(400), Some(500)] {
                let failure = reported(message, status);
                assert_eq!(failure, Failure::context_overflow(&failure.message), "{message}");
            }
        }
        let passing = "Limit 6000 tokens per minute. Please reduce the length of the messages.";
        for status in [None, Some(413), Some(429)] {
            assert_eq!(reported(passing, status), Failure::new(ErrorKind::RateLimited, passing));
        }
    }
}
