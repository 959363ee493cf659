//! A node's adapters, started in order and stopped in reverse.

use super::cli::{self, Cli};
use super::mock::{self, Mock};
use super::provider::{self, Provider};
use super::{Adapter, NodeContext, StartError};
use crate::config::{Adapters, NodeSetup};
use crate::domain::{Target, TargetName};

/// What these adapters will offer, as far as that is known before a node has started them.
pub fn declared_targets(adapters: &Adapters) -> Vec<Target> {
    let (cli, provider) =
        (adapters.cli.iter().map(cli::target), adapters.provider.iter().map(provider::target));
    adapters.mock.then(mock::target).into_iter().chain(cli).chain(provider).collect()
}

pub struct Registry {
    started: Vec<(Box<dyn Adapter>, Vec<Target>)>,
}

impl Registry {
    /// A profile that does not start is a target with an `error`.
    pub async fn start(context: &NodeContext, setup: &NodeSetup) -> Self {
        Self::start_all(adapters(context, setup, configured(context, setup))).await
    }

    /// For a node that cannot use the folders that CLIs work in. Their targets get that `error`.
    pub async fn start_without_clis(context: &NodeContext, setup: &NodeSetup, error: &str) -> Self {
        let mut config = configured(context, setup);
        let broken = |profile| Target { error: Some(error.to_owned()), ..cli::target(&profile) };
        let targets = config.cli.drain(..).map(broken).collect();
        let mut registry = Self::start_all(adapters(context, setup, config)).await;
        registry.started.push((Box::new(Cli::new(context.clone(), setup, Vec::new())), targets));
        registry
    }

    async fn start_all(adapters: Vec<Box<dyn Adapter>>) -> Self {
        let mut started = Vec::new();
        for adapter in adapters {
            let targets = adapter.start().await;
            started.push((adapter, targets));
        }
        Self { started }
    }

    pub fn errors(&self) -> Vec<StartError> {
        let error = |Target { name, error, .. }| {
            Some(StartError { profile: TargetName::model_of(&name).to_owned(), reason: error? })
        };
        self.targets().into_iter().filter_map(error).collect()
    }

    pub async fn stop(&self) {
        for (adapter, _) in self.started.iter().rev() {
            adapter.stop().await;
        }
    }

    pub fn targets(&self) -> Vec<Target> {
        self.started.iter().flat_map(|(_, targets)| targets.clone()).collect()
    }

    /// The target `name`, and the adapter that offers it.
    pub fn find(&self, name: &str) -> Option<(&dyn Adapter, &Target)> {
        self.started.iter().find_map(|(adapter, targets)| {
            Some((adapter.as_ref(), targets.iter().find(|target| target.name == name)?))
        })
    }
}

/// A setup that names no adapters gets the mock, and the agents on the node's `PATH`.
fn configured(context: &NodeContext, setup: &NodeSetup) -> Adapters {
    let found = || Adapters { mock: true, cli: cli::agents_on_path(&context.host), provider: Vec::new() };
    setup.adapters.clone().unwrap_or_else(found)
}

fn adapters(context: &NodeContext, setup: &NodeSetup, config: Adapters) -> Vec<Box<dyn Adapter>> {
    let mut adapters: Vec<Box<dyn Adapter>> = Vec::new();
    if config.mock {
        adapters.push(Box::new(Mock));
    }
    adapters.push(Box::new(Cli::new(context.clone(), setup, config.cli)));
    adapters.push(Box::new(Provider::new(context.host.clone(), config.provider)));
    adapters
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
    async fn adapters_start_past_a_broken_one_and_stop_in_reverse() {
        let log = Arc::new(Mutex::new(Vec::new()));
        let adapters =
            ["a", "broken", "b"].map(|name| Box::new(Logged(name, log.clone())) as Box<dyn Adapter>);
        let registry = Registry::start_all(adapters.into()).await;
        let errors: Vec<_> = registry.errors().iter().map(ToString::to_string).collect();
        assert_eq!(errors, ["profile `broken` did not start: no"]);
        registry.stop().await;
        assert_eq!(
            *log.lock().unwrap(),
            ["start a", "start broken", "start b", "stop b", "stop broken", "stop a"]
        );
    }
}
