//! The `cli` adapter: it picks a driver for each run. No driver names an agent.

mod allowed_commands;
mod approver;
mod awake_clock;
mod child;
mod driver;
mod headless;
mod one_shot;
mod parked;
mod persistent;
mod probe;
mod process_set;
mod profile;
mod repl;
mod scratch;
mod script;
mod stderr;
mod stream;
mod tui;

pub(crate) use headless::{ConversationTable, prune_folders};
pub(crate) use process_set::ProcessSet;
pub(crate) use script::ScriptOutcome;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;

use self::driver::{Driver, Mode};
use self::headless::{Conversations, Headless};
use self::one_shot::OneShot;
use self::persistent::Persistent;
use self::profile::{Profile, agent_of, environment};
use self::repl::Repl;
use self::tui::TuiProcess;
use super::{Adapter, Job, NodeContext, Sink};
use crate::agent;
use crate::agent::quota::reset_in;
use crate::config::{CliProfile, NodeSetup};
use crate::domain::usage::Reading;
use crate::domain::{Abilities, Body, ErrorKind, Failure, Outcome, Request, Target};
use crate::host::Host;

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
        reserve_percent: profile.reserve_percent,
        resume_command: resume_command(profile),
        abilities: Abilities {
            chat: profile.toolless || about.is_some_and(|about| about.chat),
            conversations: about.is_some(),
            functions: about.is_some_and(|about| about.functions),
            model_api: false,
            checked_answers: true,
            shared_process: matches!(Mode::of(profile), Mode::Repl | Mode::Tui),
            quota: probe::quota_agent(profile).is_some(),
            images: about.is_some_and(|about| about.images),
            model: about.is_some(),
            effort: about.is_some(),
        },
        ..Target::default()
    }
}

/// Of the profile's variables it names only those that say where sessions are. Others may be secret.
fn resume_command(profile: &CliProfile) -> Vec<String> {
    let Some((argument, homes)) = agent_of(profile).and_then(|agent| agent.about().resume) else {
        return Vec::new();
    };
    let assignment = |name: &&str| Some(format!("{name}={}", profile.env.get(*name)?.as_ref()?));
    let variables = Vec::from_iter(homes.iter().filter_map(assignment));
    let env = (!variables.is_empty()).then(|| "env".to_owned());
    env.into_iter().chain(variables).chain([profile.command.clone(), argument.to_owned()]).collect()
}

/// A profile with its drivers, of which it has one or both.
struct Account {
    profile: Arc<Profile>,
    /// Takes a prompt and nothing else: its requests have no `system` and no history.
    plain: Option<Box<dyn Driver>>,
    headless: Option<Box<dyn Driver>>,
}

impl Account {
    fn new(profile: Arc<Profile>, conversations: &Conversations) -> Self {
        let plain: Option<Box<dyn Driver>> = match Mode::of(&profile.config) {
            Mode::Repl => Some(Box::new(Persistent::<Repl>::new(profile.clone()))),
            Mode::Tui => Some(Box::new(Persistent::<TuiProcess>::new(profile.clone()))),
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
            Err(failure) => {
                self.profile.stop().await;
                Target { error: Some(failure.message), ..target }
            }
        }
    }

    /// Gives the CLI's version.
    async fn start_drivers(&self) -> Result<Option<String>, Failure> {
        let config = &self.profile.config;
        self.profile.locate()?;
        for warning in metered_key_warnings(&self.profile.node.host, config) {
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

    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        self.run_on_driver(job, sink).await.map_err(|mut failure| {
            // A CLI may name its reset only in the words of its message, in its own time zone.
            if matches!(failure.kind, ErrorKind::Quota | ErrorKind::RateLimited)
                && failure.resets_at.is_none()
            {
                failure.resets_at = reset_in(&failure.message, &self.profile.calendar());
            }
            failure
        })
    }

    async fn run_on_driver(&self, mut job: Job, sink: &mut Sink) -> Outcome {
        match (&self.plain, &self.headless) {
            (Some(plain), headless) if headless.is_none() || job.request.is_plain() => {
                job.request = prompt_only(job.request)?;
                let (Some(headless), false) = (headless, plain.takes(&job)) else {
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

/// For a driver that takes a prompt and nothing else: moves a chat turn's system prompt and history into it.
fn prompt_only(request: Arc<Request>) -> Result<Arc<Request>, Failure> {
    let system = request.system.as_deref().filter(|system| !system.is_empty());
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
    let prompt = agent::as_one_prompt_with_system(system, &request.history, &request.prompt)?;
    Ok(Arc::new(Request { prompt, system: None, history: Vec::new(), ..Request::clone(&request) }))
}

pub struct Cli {
    accounts: Vec<Account>,
}

impl Cli {
    pub fn new(node: NodeContext, setup: &NodeSetup, profiles: Vec<CliProfile>) -> Self {
        let conversations = Conversations::new(node.conversations.clone(), setup);
        let account = |config| Account::new(Arc::new(Profile::new(config, node.clone())), &conversations);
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

    fn wind_down(&self) {
        self.accounts.iter().for_each(|account| account.profile.stopping.cancel());
    }

    async fn stop(&self) {
        join_all(self.accounts.iter().map(|account| account.profile.stop())).await;
    }
}
