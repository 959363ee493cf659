//! A node's adapters, started in order and stopped in reverse.

use std::sync::Arc;

use super::cli::{self, Cli};
use super::mock::{self, Mock};
use super::provider::{self, Provider};
use super::{Adapter, NodeContext, StartError};
use crate::config::{Adapters, CliProfile, NodeSetup};
use crate::domain::{Target, TargetName};

/// What these adapters will offer, as far as that is known before a node has started them.
pub fn declared_targets(adapters: &Adapters) -> Vec<Target> {
    let (cli, provider) =
        (adapters.cli.iter().map(cli::target), adapters.provider.iter().map(provider::target));
    adapters.mock.then(mock::target).into_iter().chain(cli).chain(provider).collect()
}

#[derive(Clone)]
pub struct Registry {
    /// With what was found on the `PATH`, where the setup names no adapters.
    config: Adapters,
    adapters: Vec<Arc<dyn Adapter>>,
    /// Each with the adapter that serves it.
    targets: Vec<(Target, Arc<dyn Adapter>)>,
}

impl Registry {
    /// A profile that does not start is a target with an `error`.
    pub async fn start(context: &NodeContext, setup: &NodeSetup) -> Self {
        let config = configured(context, setup);
        Self::start_all(adapters(context, setup, config.clone()), config).await
    }

    /// For a node that cannot use the folders that CLIs work in. Their targets get that `error`.
    pub async fn start_without_clis(context: &NodeContext, setup: &NodeSetup, error: &str) -> Self {
        let config = configured(context, setup);
        let others = Adapters { cli: Vec::new(), ..config.clone() };
        let mut registry = Self::start_all(adapters(context, setup, others), config).await;
        let unstarted = Arc::new(Cli::new(context.clone(), setup, Vec::new()));
        let broken = |profile| Target { error: Some(error.to_owned()), ..cli::target(profile) };
        let targets = registry.config.cli.iter().map(broken).collect();
        registry.add(unstarted, targets);
        registry
    }

    async fn start_all(adapters: Vec<Arc<dyn Adapter>>, config: Adapters) -> Self {
        let mut registry = Self { config, adapters: Vec::new(), targets: Vec::new() };
        for adapter in adapters {
            let targets = adapter.start().await;
            registry.add(adapter, targets);
        }
        registry
    }

    /// A target takes the place of an earlier one with its name.
    fn add(&mut self, adapter: Arc<dyn Adapter>, targets: Vec<Target>) {
        for target in targets {
            match self.targets.iter_mut().find(|(earlier, _)| earlier.name == target.name) {
                Some(entry) => *entry = (target, adapter.clone()),
                None => self.targets.push((target, adapter.clone())),
            }
        }
        self.adapters.push(adapter);
    }

    /// The CLI profiles that did not start. A provider's can only be wrong, so it is not among them.
    pub fn broken_clis(&self) -> Vec<CliProfile> {
        let is_broken = |profile: &&CliProfile| {
            self.find(&cli::target(profile).name).is_some_and(|(_, target)| target.error.is_some())
        };
        self.config.cli.iter().filter(is_broken).cloned().collect()
    }

    /// Starts the [broken CLIs](Self::broken_clis) again, and leaves the processes of the others alone.
    /// If any starts, the result takes this registry's place.
    pub async fn retry(&self, context: &NodeContext, setup: &NodeSetup) -> Option<Self> {
        let adapter = Arc::new(Cli::new(context.clone(), setup, self.broken_clis()));
        let targets = adapter.start().await;
        if targets.iter().all(|target| target.error.is_some()) {
            adapter.stop().await;
            return None;
        }
        let mut registry = self.clone();
        registry.add(adapter, targets);
        Some(registry)
    }

    pub fn errors(&self) -> Vec<StartError> {
        let error = |Target { name, error, .. }| {
            Some(StartError { profile: TargetName::model_of(&name).to_owned(), reason: error? })
        };
        self.targets().into_iter().filter_map(error).collect()
    }

    pub async fn stop(&self) {
        for adapter in self.adapters.iter().rev() {
            adapter.stop().await;
        }
    }

    pub fn wind_down(&self) {
        self.adapters.iter().for_each(|adapter| adapter.wind_down());
    }

    pub fn targets(&self) -> Vec<Target> {
        self.targets.iter().map(|(target, _)| target.clone()).collect()
    }

    /// The target `name`, and the adapter that offers it.
    pub fn find(&self, name: &str) -> Option<(&dyn Adapter, &Target)> {
        let (target, adapter) = self.targets.iter().find(|(target, _)| target.name == name)?;
        Some((adapter.as_ref(), target))
    }
}

/// A setup that names no adapters gets the mock, and the agents on the node's `PATH`.
fn configured(context: &NodeContext, setup: &NodeSetup) -> Adapters {
    let found = || Adapters { mock: true, cli: cli::agents_on_path(&context.host), provider: Vec::new() };
    setup.adapters.clone().unwrap_or_else(found)
}

fn adapters(context: &NodeContext, setup: &NodeSetup, config: Adapters) -> Vec<Arc<dyn Adapter>> {
    let mut adapters: Vec<Arc<dyn Adapter>> = Vec::new();
    if config.mock {
        adapters.push(Arc::new(Mock(context.host.files.clone())));
    }
    adapters.push(Arc::new(Cli::new(context.clone(), setup, config.cli)));
    adapters.push(Arc::new(Provider::new(context.host.clone(), config.provider)));
    adapters
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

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
            ["a", "broken", "b"].map(|name| Arc::new(Logged(name, log.clone())) as Arc<dyn Adapter>);
        let registry = Registry::start_all(adapters.into(), Adapters::default()).await;
        let errors: Vec<_> = registry.errors().iter().map(ToString::to_string).collect();
        assert_eq!(errors, ["profile `broken` did not start: no"]);
        registry.stop().await;
        assert_eq!(
            *log.lock().unwrap(),
            ["start a", "start broken", "start b", "stop b", "stop broken", "stop a"]
        );
    }
}
