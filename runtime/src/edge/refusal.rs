//! Why the edge did not do what a client asked.

use crate::domain::{RunId, TaskId, Unsupported};
use crate::store::{CommitError, StoreError};

/// As text it is the cause, then the advice.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub kind: RefusalKind,
    pub cause: String,
    /// What the caller can do about it.
    pub advice: Option<String>,
    /// The field of the request that is at fault.
    pub field: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Invalid,
    Unsupported,
    /// An unknown run, task, artifact, target, node or approval.
    NotFound,
    /// An approval that has its answer, an alias in use, an idempotency key of another request.
    Conflict,
    /// A cursor into the feed of changes, whose place is no longer kept.
    Gone,
    TooLarge,
    /// The queue is full, the store cannot be used, or the edge is stopping or a standby. Nothing was done.
    Unavailable,
    /// The store failed in such a way that what was asked may have been stored all the same.
    OutcomeUnknown,
}

impl RefusalKind {
    pub fn because(self, cause: impl Into<String>) -> Refusal {
        Refusal { kind: self, cause: cause.into(), advice: None, field: None }
    }
}

impl Refusal {
    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    pub fn about(self, field: &'static str) -> Self {
        Self { field: Some(field), ..self }
    }

    pub fn stopping() -> Self {
        RefusalKind::Unavailable.because("the edge is stopping").advise("try again when it is back")
    }

    pub(super) fn standby() -> Self {
        RefusalKind::Unavailable
            .because("this edge is a standby")
            .advise("use the one that leads, or try again")
    }

    pub(super) fn no_run(id: &RunId) -> Self {
        RefusalKind::NotFound.because(format!("there is no run `{id:.64}`")).advise("`iop runs` lists them")
    }

    pub(super) fn no_task(id: TaskId) -> Self {
        RefusalKind::NotFound.because(format!("there is no task {id}")).advise("`iop tasks --all` lists them")
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.advice {
            Some(advice) => write!(f, "{}; {advice}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Refusal {}

impl From<Unsupported> for Refusal {
    fn from(Unsupported { field, cause, advice }: Unsupported) -> Self {
        RefusalKind::Unsupported.because(cause).advise(advice).about(field)
    }
}

impl From<&StoreError> for Refusal {
    fn from(error: &StoreError) -> Self {
        let advice = match error {
            StoreError::Gone(_) => "restore it from a backup, and restart the edge",
            StoreError::Sqlite(_) | StoreError::Io(_) => "check its disk, and try again",
            StoreError::Postgres(_) => "check its database, and try again",
            StoreError::Deposed => return Self::standby(),
        };
        RefusalKind::Unavailable.because(format!("the edge's store failed: {error}")).advise(advice)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::from(&error)
    }
}

impl From<&CommitError> for Refusal {
    fn from(error: &CommitError) -> Self {
        match error {
            CommitError::NotStored(cause) => cause.into(),
            CommitError::OutcomeUnknown(cause) => RefusalKind::OutcomeUnknown
                .because(format!(
                    "the edge's store failed, and may have kept this request all the same: {cause}"
                ))
                .advise("ask again with the same idempotency key, or look before you do"),
        }
    }
}
