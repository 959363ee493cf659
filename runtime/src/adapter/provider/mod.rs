//! The `provider` adapter.

use async_trait::async_trait;

use super::{Adapter, Job, Sink, StartError};
use crate::config::ProviderProfile;
use crate::host::Host;
use crate::run::{Outcome, Target};

pub fn target(profile: &ProviderProfile) -> Target {
    Target { name: format!("provider/{}", profile.name), ..Target::default() }
}

pub struct Provider;

impl Provider {
    pub fn new(_host: Host, _profiles: Vec<ProviderProfile>) -> Self {
        Self
    }
}

#[async_trait]
impl Adapter for Provider {
    async fn start(&self) -> Result<Vec<Target>, StartError> {
        Ok(Vec::new())
    }

    async fn run(&self, _job: Job, _sink: &mut Sink) -> Outcome {
        todo!()
    }
}
