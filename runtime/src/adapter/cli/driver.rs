//! The ways to make a profile's runs.

use async_trait::async_trait;

use super::profile::agent_of;
use crate::adapter::{Job, Sink};
use crate::config::CliProfile;
use crate::domain::{Failure, Outcome};

/// A driver has no `stop`: [`Profile::stop`](super::profile::Profile::stop) ends its processes.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Starts what is long-lived.
    async fn start(&self) -> Result<(), Failure> {
        Ok(())
    }

    /// False for a prompt that it cannot hand over as plain text.
    fn takes(&self, _job: &Job) -> bool {
        true
    }

    /// As [`Adapter::run`](crate::adapter::Adapter::run). Runs may come at once; a driver with one
    /// process makes them take turns.
    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome;
}

/// How a profile's plain runs are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// One process from the node's start, whose turns end when it falls silent.
    Repl,
    /// The agent's own TUI, from the node's start.
    Tui,
    /// The command as written, with the prompt as its last argument.
    OneShot,
    /// The agent's two-way protocol.
    Headless,
}

impl Mode {
    pub fn of(config: &CliProfile) -> Self {
        match (agent_of(config), config.persistent) {
            (None, true) => Self::Repl,
            (Some(_), true) if config.terminal => Self::Tui,
            (Some(_), _) if config.output_format.is_none() => Self::Headless,
            _ => Self::OneShot,
        }
    }
}
