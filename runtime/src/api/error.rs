//! An error as the API reports it.

use axum::Extension;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::domain::{ErrorCode, ErrorKind, Failure};
use crate::edge::{Refusal, RefusalKind};

/// What `Retry-After` says of a spent quota whose reset nobody knows.
const UNKNOWN_RESET_SEC: u64 = 300;

#[derive(Clone, Debug)]
pub struct ApiError {
    pub status: StatusCode,
    pub kind: String,
    pub code: Option<ErrorCode>,
    pub message: String,
    /// The field of the request that is at fault, or its path.
    pub field: Option<String>,
    /// Sending the same request again may help, and repeats no work.
    pub retry: bool,
    pub retry_after_sec: Option<u64>,
}

impl ApiError {
    pub fn new(status: StatusCode, kind: impl ToString, message: impl Into<String>) -> Self {
        let (kind, message) = (kind.to_string(), message.into());
        Self { status, kind, code: None, message, field: None, retry: false, retry_after_sec: None }
    }

    pub fn about(self, field: impl Into<String>) -> Self {
        Self { field: Some(field.into()), ..self }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, ErrorKind::Invalid, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, ErrorKind::Unsupported, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", message)
    }

    /// A run's failure, for the routes on which it is the reply.
    pub fn of_failure(failure: Failure, now: Timestamp) -> Self {
        use ErrorKind::*;
        let status = match failure.kind {
            Invalid | Unsupported => StatusCode::BAD_REQUEST,
            Quota | RateLimited => StatusCode::TOO_MANY_REQUESTS,
            Auth | Agent | Crashed | Interrupted | Cancelled | Setup | Check => StatusCode::BAD_GATEWAY,
            Overloaded | Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Timeout => StatusCode::GATEWAY_TIMEOUT,
        };
        let until = |at: Timestamp| at.duration_since(now).as_secs_f64().ceil().max(1.0) as u64;
        let retry_after_sec =
            failure.resets_at.map(until).or((failure.kind == Quota).then_some(UNKNOWN_RESET_SEC));
        Self { retry_after_sec, code: failure.code, ..Self::new(status, failure.kind, failure.message) }
    }

    /// The shape on iop's own routes.
    pub fn body(&self) -> Value {
        json!({"error": {"kind": self.kind, "message": self.message}})
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        let message = refusal.to_string();
        let error = match refusal.kind {
            RefusalKind::Invalid => Self::invalid(message),
            RefusalKind::Unsupported => Self::unsupported(message),
            RefusalKind::NotFound => Self::not_found(message),
            RefusalKind::Conflict => Self::new(StatusCode::CONFLICT, "conflict", message),
            RefusalKind::Gone => Self::new(StatusCode::GONE, "gone", message),
            RefusalKind::OutcomeUnknown => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "outcome_unknown", message)
            }
            RefusalKind::TooLarge => Self::too_large(message),
            RefusalKind::Unavailable => Self {
                retry: true,
                ..Self::new(StatusCode::SERVICE_UNAVAILABLE, ErrorKind::Unavailable, message)
            },
        };
        Self { field: refusal.field.map(str::to_owned), ..error }
    }
}

/// The body is left to [`write_error`](super::write_error), which knows the caller's shape.
impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        // The vendors' SDKs obey this, and without it would repeat any request that got a 5xx.
        let should_retry = [("x-should-retry", if self.retry { "true" } else { "false" })];
        let retry_after =
            self.retry_after_sec.map(|seconds| [(header::RETRY_AFTER, HeaderValue::from(seconds))]);
        (self.status, should_retry, retry_after, Extension(self), ()).into_response()
    }
}
