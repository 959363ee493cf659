//! What a checkout remembers of the runs that it has had, so that a task's next run can take up
//! where the last left off. An agent finds its session by the folder, so that belongs to the checkout.

use serde::{Deserialize, Serialize};

use crate::domain::RunId;

const VISITS_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub target: String,
    /// iop's name for it, and the agent's own.
    pub conversation: String,
    pub id: String,
}

/// The latest runs, oldest first, with its session if that can be resumed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Visits(Vec<(RunId, Option<Session>)>);

impl Visits {
    pub fn has(&self, run: &RunId) -> bool {
        self.0.iter().any(|(other, _)| other == run)
    }

    pub fn ends_with(&self, run: &RunId) -> bool {
        self.0.last().is_some_and(|(last, _)| last == run)
    }

    /// Gives the session of the task's run before. That stays, since this run may be turned away and come again.
    pub fn begin(&mut self, run: &RunId, previous: Option<&RunId>) -> Option<Session> {
        self.0.retain(|(other, _)| other != run);
        self.0.push((run.clone(), None));
        self.0.drain(..self.0.len().saturating_sub(VISITS_MAX));
        self.0.iter().find(|(other, _)| Some(other) == previous)?.1.clone()
    }

    /// The run that began last has taken the place of `previous`.
    pub fn keep_session(&mut self, session: Session, previous: Option<&RunId>) {
        self.0.retain(|(other, _)| Some(other) != previous);
        if let Some((_, kept)) = self.0.last_mut() {
            *kept = Some(session);
        }
    }
}
