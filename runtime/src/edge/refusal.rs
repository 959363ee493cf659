//! Why the edge did not do what a client asked.

use crate::run::RunId;
use crate::store::StoreError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub kind: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalKind {
    Invalid,
    Unsupported,
    /// An unknown run, target, node or approval.
    NotFound,
    /// An approval that has its answer, an alias in use, an idempotency key of another request.
    Conflict,
    TooLarge,
    /// The queue is full, the store cannot be written, or the edge is stopping.
    Unavailable,
}

impl RefusalKind {
    pub(super) fn because(self, message: impl Into<String>) -> Refusal {
        Refusal { kind: self, message: message.into() }
    }
}

impl Refusal {
    pub(super) fn no_run(id: &RunId) -> Self {
        RefusalKind::NotFound.because(format!("there is no run `{id:.64}`; `iop runs` lists them"))
    }

    pub(super) fn stopping() -> Self {
        RefusalKind::Unavailable.because("the edge is stopping; try again when it is back")
    }
}

impl From<&StoreError> for Refusal {
    fn from(error: &StoreError) -> Self {
        RefusalKind::Unavailable
            .because(format!("the edge's store failed: {error}; check its disk, and try again"))
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::from(&error)
    }
}
