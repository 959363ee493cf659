//! The options of `iop up` that say how its edge is set up, and that go along to the background service.

use std::path::PathBuf;

use super::{Ending, Program, Stop, absolute_folder};
use crate::config::{self, EdgeConfig, Receiver};

#[derive(clap::Args, Default)]
pub struct Settings {
    /// An edge.yaml, such as `iop init` writes; its first node is this machine [default: the agents on PATH]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// An ntfy topic, such as https://ntfy.sh/TOPIC, that is told when something needs you
    #[arg(long, value_name = "URL", value_parser = topic)]
    notify: Option<String>,
    /// Where a phone reaches the dashboard, such as https://desk.example.ts.net
    #[arg(long, value_name = "URL", value_parser = config::parse_public_url)]
    public_url: Option<String>,
}

fn topic(url: &str) -> Result<String, String> {
    Receiver::ntfy(url).map(|_| url.to_owned())
}

impl Settings {
    /// So that a mistake shows on the terminal, and not in the service's log.
    pub fn check(&self, program: &Program) -> Ending {
        if let Some(path) = &self.config {
            program.accept(config::File::read(path)?.edge()?);
        }
        Ok(())
    }

    pub fn add_to(&self, config: &mut EdgeConfig) {
        let topic = self.notify.as_deref().and_then(|url| Receiver::ntfy(url).ok());
        config.notify.extend(topic.filter(|topic| !config.notify.contains(topic)));
        config.api.public_url = self.public_url.clone().or(config.api.public_url.take());
    }

    /// The arguments with which `iop` is the service.
    pub fn service_arguments(&self) -> Result<Vec<String>, Stop> {
        let config = self.config.as_deref().map(|path| absolute_folder(Some(path))).transpose()?;
        let options = [
            ("--config", config),
            ("--notify", self.notify.clone()),
            ("--public-url", self.public_url.clone()),
        ];
        let given = options.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?]));
        Ok([["up", "--service"].map(str::to_owned)].into_iter().chain(given).flatten().collect())
    }
}
