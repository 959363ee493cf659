//! The `cli` adapter: it picks a driver for each run. No driver names an agent.

mod duplex;
mod headless;
mod one_shot;
mod pipes;
mod probe;
mod process_set;
mod profile;
mod quiet;
mod resident;
mod stderr;
mod stream;
mod tui;

pub(crate) use headless::ConversationTable;
pub(crate) use process_set::ProcessSet;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::json;

use self::headless::{Conversations, Headless};
use self::one_shot::OneShot;
use self::profile::{Profile, agent_of, environment};
use self::quiet::Quiet;
use self::resident::Resident;
use self::tui::TuiSession;
use super::{Adapter, Job, NodeContext, Sink};
use crate::agent;
use crate::config::{CliProfile, NodeSetup};
use crate::domain::usage::Reading;
use crate::domain::{Abilities, Body, ErrorKind, Failure, Outcome, Part, Request, Target};
use crate::host::Host;

/// One way to make a profile's runs.
#[async_trait]
trait Driver: Send + Sync {
    /// Starts what is long-lived. The error is the reason, without the profile's name.
    async fn start(&self) -> Result<(), String> {
        Ok(())
    }

    /// False for a prompt that it cannot hand over as plain text.
    fn takes(&self, _job: &Job) -> bool {
        true
    }

    /// As [`Adapter::run`]. Runs may come at once; a driver with one process makes them take turns.
    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome;

    /// Returns once none of its processes is left. It is called after a failed start too.
    async fn stop(&self);
}

/// How a profile's plain runs are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    /// One process from the node's start, whose turns end in quiet.
    Quiet,
    /// The agent's own TUI, from the node's start.
    Tui,
    /// The command as written, with the prompt as its last argument.
    OneShot,
    /// The agent's two-way protocol.
    Headless,
}

impl Mode {
    fn of(config: &CliProfile) -> Self {
        match (agent_of(config), config.persistent) {
            (None, true) => Self::Quiet,
            (Some(_), true) if config.terminal => Self::Tui,
            (Some(_), _) if config.output_format.is_none() => Self::Headless,
            _ => Self::OneShot,
        }
    }
}

/// A profile for each agent on this host's `PATH`.
pub fn agents_on_path(host: &Host) -> Vec<CliProfile> {
    let path = host.spawner.environment().remove("PATH");
    let programs = agent::AGENTS.iter().map(|agent| agent.about()).filter(|a| a.tested_version.is_some());
    programs
        .filter(|about| host.spawner.find(about.name, path.as_deref(), "/".as_ref()).is_some())
        .map(|about| CliProfile::agent(about.name))
        .collect()
}

/// A warning for each variable that would move this profile's work to metered billing. One that
/// the profile sets itself is meant to.
pub fn metered_key_warnings(host: &Host, profile: &CliProfile) -> Vec<String> {
    let Some(about) = agent_of(profile).map(|agent| agent.about()) else { return Vec::new() };
    let env = environment(host, profile);
    let is_stray = |key: &str| env.get(key).is_some_and(|v| !v.is_empty()) && !profile.env.contains_key(key);
    let warning = |key| {
        format!(
            "{key} is set, which moves the work of {} from the subscription to metered billing; unset it, \
             or give profile `{}` `env: {{{key}: null}}`",
            about.title, profile.name
        )
    };
    about.metered_keys.iter().filter(|key| is_stray(key)).map(warning).collect()
}

pub fn target(profile: &CliProfile) -> Target {
    let about = agent_of(profile).map(|agent| agent.about());
    Target {
        name: format!("cli/{}", profile.name),
        serves: profile.serves.clone(),
        model: profile.model.clone(),
        extra_usage: profile.extra_usage,
        abilities: Abilities {
            chat: profile.toolless || about.is_some_and(|about| about.chat),
            conversations: about.is_some(),
            functions: about.is_some_and(|about| about.functions),
            model_api: false,
            shared_process: matches!(Mode::of(profile), Mode::Quiet | Mode::Tui),
            quota: probe::checker(profile).is_some(),
        },
        ..Target::default()
    }
}

/// A profile with its drivers, of which it has one or both.
struct Account {
    profile: Arc<Profile>,
    /// Takes a prompt and nothing else: its requests have no `system` and no history.
    plain: Option<Box<dyn Driver>>,
    headless: Option<Box<dyn Driver>>,
}

impl Account {
    fn new(profile: Arc<Profile>, conversations: &Arc<Conversations>) -> Self {
        let plain: Option<Box<dyn Driver>> = match Mode::of(&profile.config) {
            Mode::Quiet => Some(Box::new(Resident::<Quiet>::new(profile.clone()))),
            Mode::Tui => Some(Box::new(Resident::<TuiSession>::new(profile.clone()))),
            Mode::OneShot => Some(Box::new(OneShot::new(profile.clone()))),
            Mode::Headless => None,
        };
        let headless = profile.agent.map(|agent| {
            Box::new(Headless::new(profile.clone(), agent, conversations.clone())) as Box<dyn Driver>
        });
        Self { profile, plain, headless }
    }

    fn drivers(&self) -> impl Iterator<Item = &dyn Driver> {
        self.plain.iter().chain(&self.headless).map(Box::as_ref)
    }

    async fn start(&self) -> Target {
        let target = Target { login: self.profile.login(), ..target(&self.profile.config) };
        match self.start_drivers().await {
            Ok(cli_version) => Target { cli_version, ..target },
            Err(reason) => {
                join_all(self.drivers().map(Driver::stop)).await;
                Target { error: Some(reason), ..target }
            }
        }
    }

    /// Gives the CLI's version.
    async fn start_drivers(&self) -> Result<Option<String>, String> {
        let config = &self.profile.config;
        self.profile.locate().map_err(|failure| failure.message)?;
        for warning in metered_key_warnings(&self.profile.site.host, config) {
            tracing::warn!("{warning}");
        }
        if let Some(name) = config.output_format.as_deref().filter(|name| agent::format(name).is_none()) {
            tracing::warn!("profile `{}`: output_format `{name}` is unknown, so it is raw text", config.name);
        }
        let (started, cli_version) =
            tokio::join!(join_all(self.drivers().map(Driver::start)), self.version());
        started.into_iter().collect::<Result<(), _>>()?;
        Ok(cli_version)
    }

    /// An unknown command is not asked, since it might take `--version` for a prompt.
    async fn version(&self) -> Option<String> {
        self.profile.agent?.about().tested_version?;
        let printed = self.profile.printed(vec!["--version".to_owned()]).await;
        let printed = printed.inspect_err(|failure| tracing::warn!("{failure}")).ok()?;
        version_in(&printed).map(str::to_owned)
    }

    async fn run(&self, mut job: Job, sink: &mut Sink) -> Outcome {
        match (&self.plain, &self.headless) {
            (Some(plain), headless) if headless.is_none() || job.request.is_plain() => {
                job.request = as_one_prompt(job.request)?;
                let Some(headless) = headless.as_ref().filter(|_| !plain.takes(&job)) else {
                    return plain.run(job, sink).await;
                };
                let message = "the TUI would take this prompt for a command or for keys, so it goes to a \
                               headless process, outside the TUI's history";
                sink.emit(Body::notice(message)).await;
                headless.run(job, sink).await
            }
            (_, Some(headless)) => headless.run(job, sink).await,
            (_, None) => Err(Failure::new(ErrorKind::Unsupported, "this profile has no driver")),
        }
    }
}

/// The version number in what `--version` printed.
pub fn version_in(printed: &str) -> Option<&str> {
    let mut words = printed.split_whitespace().map(|word| word.trim_start_matches('v'));
    words
        .find(|word| word.len() <= 64 && word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'))
}

/// Puts a chat turn's system prompt and history before its prompt. They are JSON, so that no text
/// can pass for another role, and on the prompt's own line, since a persistent command answers each.
fn as_one_prompt(request: Arc<Request>) -> Result<Arc<Request>, Failure> {
    let system = request.system.as_ref().filter(|system| !system.is_empty());
    if system.is_some() && request.agentic {
        let message = format!(
            "{} has no way to be given a `system` prompt; put it in the prompt, or use a profile with an \
             agent and neither `terminal` nor `output_format`",
            request.target
        );
        return Err(Failure::new(ErrorKind::Unsupported, message));
    }
    if system.is_none() && request.history.is_empty() {
        return Ok(request);
    }
    let history = request.history.iter().map(|message| match message.parts.as_slice() {
        [Part::Text { text }] => json!({"role": message.role, "content": text}),
        parts => json!({"role": message.role, "content": parts}),
    });
    let before: Vec<_> =
        system.map(|text| json!({"role": "system", "content": text})).into_iter().chain(history).collect();
    let prompt =
        format!("The conversation so far, as JSON: {} The user now says: {}", json!(before), request.prompt);
    Ok(Arc::new(Request { prompt, system: None, history: Vec::new(), ..Request::clone(&request) }))
}

pub struct Cli {
    accounts: Vec<Account>,
}

impl Cli {
    pub fn new(site: NodeContext, setup: &NodeSetup, profiles: Vec<CliProfile>) -> Self {
        let conversations = Conversations::new(site.conversations.clone(), setup);
        let account = |config| Account::new(Arc::new(Profile::new(config, site.clone())), &conversations);
        Self { accounts: profiles.into_iter().map(account).collect() }
    }

    fn account(&self, name: &str) -> Result<&Account, Failure> {
        let found = self.accounts.iter().find(|account| account.profile.config.name == name);
        found.ok_or_else(|| Failure::new(ErrorKind::Invalid, format!("this node has no profile `{name}`")))
    }
}

#[async_trait]
impl Adapter for Cli {
    async fn start(&self) -> Vec<Target> {
        join_all(self.accounts.iter().map(Account::start)).await
    }

    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        self.account(&job.profile)?.run(job, sink).await
    }

    async fn usage(&self, profile: &str) -> Result<Reading, String> {
        probe::read(&self.account(profile).map_err(|failure| failure.message)?.profile).await
    }

    async fn stop(&self) {
        join_all(self.accounts.iter().flat_map(Account::drivers).map(Driver::stop)).await;
    }
}
