//! The `cli` adapter.

use async_trait::async_trait;

use super::{Adapter, Job, Sink, Site, StartError};
use crate::config::{CliProfile, NodeSetup};
use crate::host::Host;
use crate::run::{Outcome, Target};

/// A profile for each agent on this host's `PATH`.
pub fn agents_on_path(_host: &Host) -> Vec<CliProfile> {
    Vec::new()
}

/// A warning for each variable that would move this profile's work to metered billing.
pub fn metered_key_warnings(_host: &Host, _profile: &CliProfile) -> Vec<String> {
    Vec::new()
}

pub fn target(profile: &CliProfile) -> Target {
    Target { name: format!("cli/{}", profile.name), ..Target::default() }
}

pub struct Cli;

impl Cli {
    pub fn new(_site: Site, _setup: &NodeSetup, _profiles: Vec<CliProfile>) -> Self {
        Self
    }
}

#[async_trait]
impl Adapter for Cli {
    async fn start(&self) -> Result<Vec<Target>, StartError> {
        Ok(Vec::new())
    }

    async fn run(&self, _job: Job, _sink: &mut Sink) -> Outcome {
        todo!()
    }
}
