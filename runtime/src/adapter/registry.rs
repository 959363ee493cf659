//! A node's adapters, started in order and stopped in reverse.

use super::cli::{self, Cli};
use super::mock::{self, Mock};
use super::provider::{self, Provider};
use super::{Adapter, NodeContext, StartError};
use crate::config::{Adapters, NodeSetup};
use crate::domain::Target;

/// What these adapters will offer, as far as that is known before a node has started them.
pub fn declared_targets(adapters: &Adapters) -> Vec<Target> {
    let (cli, provider) =
        (adapters.cli.iter().map(cli::target), adapters.provider.iter().map(provider::target));
    adapters.mock.then(mock::target).into_iter().chain(cli).chain(provider).collect()
}

#[derive(Default)]
pub struct Registry {
    started: Vec<(Box<dyn Adapter>, Vec<Target>)>,
}

impl Registry {
    pub async fn start(site: &NodeContext, setup: &NodeSetup) -> Result<Self, StartError> {
        let found = || Adapters { mock: true, cli: cli::agents_on_path(&site.host), provider: Vec::new() };
        let config = setup.adapters.clone().unwrap_or_else(found);
        let mut adapters: Vec<Box<dyn Adapter>> = Vec::new();
        if config.mock {
            adapters.push(Box::new(Mock));
        }
        adapters.push(Box::new(Cli::new(site.clone(), setup, config.cli)));
        adapters.push(Box::new(Provider::new(site.host.clone(), config.provider)));
        Self::start_all(adapters).await
    }

    async fn start_all(adapters: Vec<Box<dyn Adapter>>) -> Result<Self, StartError> {
        let mut registry = Self::default();
        for adapter in adapters {
            let targets = adapter.start().await;
            let failed = targets.iter().find_map(|target| {
                let profile = target.name.split_once('/')?.1.to_owned();
                Some(StartError { profile, reason: target.error.clone()? })
            });
            registry.started.push((adapter, targets));
            if let Some(error) = failed {
                registry.stop().await;
                return Err(error);
            }
        }
        Ok(registry)
    }

    pub async fn stop(&self) {
        for (adapter, _) in self.started.iter().rev() {
            adapter.stop().await;
        }
    }

    pub fn targets(&self) -> Vec<Target> {
        self.started.iter().flat_map(|(_, targets)| targets.clone()).collect()
    }

    /// The adapter that offers the target `name`, the target, and its profile's name.
    pub fn find(&self, name: &str) -> Option<(&dyn Adapter, &Target, &str)> {
        self.started.iter().find_map(|(adapter, targets)| {
            let target = targets.iter().find(|target| target.name == name)?;
            Some((adapter.as_ref(), target, target.name.split_once('/')?.1))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::adapter::{Job, Sink};
    use crate::domain::{Failure, Outcome};

    struct Logged(&'static str, Arc<Mutex<Vec<String>>>);

    #[async_trait::async_trait]
    impl Adapter for Logged {
        async fn start(&self) -> Vec<Target> {
            self.1.lock().unwrap().push(format!("start {}", self.0));
            let error = (self.0 == "broken").then(|| "no".to_owned());
            vec![Target { name: format!("cli/{}", self.0), error, ..Target::default() }]
        }

        async fn run(&self, _: Job, _: &mut Sink) -> Outcome {
            Err(Failure::cancelled())
        }

        async fn stop(&self) {
            self.1.lock().unwrap().push(format!("stop {}", self.0));
        }
    }

    #[tokio::test]
    async fn a_failed_start_stops_what_had_started_in_reverse() {
        let log = Arc::new(Mutex::new(Vec::new()));
        let adapters =
            ["a", "b", "broken", "c"].map(|name| Box::new(Logged(name, log.clone())) as Box<dyn Adapter>);
        assert_eq!(Registry::start_all(adapters.into()).await.err().unwrap().profile, "broken");
        assert_eq!(
            *log.lock().unwrap(),
            ["start a", "start b", "start broken", "stop broken", "stop b", "stop a"]
        );
    }
}
