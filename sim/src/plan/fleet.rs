//! The machines, and the profiles on them.

use std::fmt;
use std::time::Duration;

use iop::config::{Adapters, CliProfile, NodeSetup, ProviderApi, ProviderProfile};
use iop::domain::Approvals;
use iop_fake_clis::Script;

pub const APPROVAL_TIMEOUT: Duration = Duration::from_secs(4);
/// A turn that only quiet can end is over after this long.
const QUIET: Duration = Duration::from_millis(800);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// In a fault, whichever edge leads.
    Edge,
    /// One more edge on the same store, counted from 1.
    OtherEdge(usize),
    Node(usize),
    /// Another machine that has this node's token.
    Twin(usize),
    Clients,
}

impl Place {
    pub fn named(name: &str) -> Option<Self> {
        match name.split_once('-') {
            None if name == "edge" => Some(Self::Edge),
            None if name == "clients" => Some(Self::Clients),
            Some(("edge", number)) => number.parse().ok().map(Self::OtherEdge),
            Some(("node", number)) => number.parse().ok().map(Self::Node),
            Some(("twin", number)) => number.parse().ok().map(Self::Twin),
            _ => None,
        }
    }

    /// The node that this machine registers as.
    pub fn node(self) -> Option<usize> {
        match self {
            Self::Node(node) | Self::Twin(node) => Some(node),
            Self::Edge | Self::OtherEdge(_) | Self::Clients => None,
        }
    }

    pub fn is_edge(self) -> bool {
        matches!(self, Self::Edge | Self::OtherEdge(_))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Edge => f.pad("edge"),
            Self::OtherEdge(edge) => f.pad(&format!("edge-{edge}")),
            Self::Node(node) => f.pad(&format!("node-{node}")),
            Self::Twin(node) => f.pad(&format!("twin-{node}")),
            Self::Clients => f.pad("clients"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Cline,
    Acp,
}

impl Agent {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn program(self) -> String {
        if self == Self::Acp { "fake-acp".to_owned() } else { self.name() }
    }

    /// The arguments with which it prints JSON lines for the prompt that follows them.
    fn one_shot_args(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["-p", "--output-format", "stream-json", "--verbose"],
            Self::Codex => &["exec", "--json", "--skip-git-repo-check"],
            Self::Gemini => &["--skip-trust", "--output-format", "stream-json", "-p"],
            Self::Opencode => &["run", "--format", "json"],
            Self::Cline => &["--act", "--json"],
            Self::Acp => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profile {
    Mock,
    /// A plain command, with the prompt as its argument.
    Once,
    /// A plain persistent command on pipes.
    Pipes,
    /// The same on a terminal that echoes.
    Pty,
    Tui(Agent),
    /// An agent's one-shot JSON lines.
    Lines(Agent),
    /// An agent's two-way protocol, with approvals.
    Headless(Agent),
    /// The same, with a process started ahead of need.
    Warm(Agent),
    OpenAiApi,
    AnthropicApi,
    /// No node offers it: it stands for a task's `setup` or check, among the processes.
    Shell,
}

impl Profile {
    /// The variable that tells the simulated spawner whose process it starts.
    pub const VARIABLE: &str = "ACCOUNT";
    /// The target that [pooled](Self::is_pooled) profiles serve together.
    pub const POOL: &str = "cli/pool";

    pub fn all() -> Vec<Self> {
        use Agent::*;
        let mut all =
            vec![Self::Mock, Self::Once, Self::Pipes, Self::Pty, Self::OpenAiApi, Self::AnthropicApi];
        all.extend([Claude, Codex].map(Self::Tui));
        all.extend([Claude, Codex, Gemini, Opencode, Cline].map(Self::Lines));
        all.extend([Claude, Codex, Gemini, Opencode, Cline, Acp].map(Self::Headless));
        all.extend([Claude, Codex, Opencode].map(Self::Warm));
        all
    }

    pub fn name(self) -> String {
        match self {
            Self::Mock => "mock-echo".to_owned(),
            Self::Tui(agent) => agent.name() + "-tui",
            Self::Lines(agent) => agent.name() + "-lines",
            Self::Headless(agent) => agent.name(),
            Self::Warm(agent) => agent.name() + "-warm",
            _ => format!("{self:?}").to_lowercase(),
        }
    }

    pub fn target(self) -> String {
        let adapter = match self {
            Self::Mock => "mock",
            Self::OpenAiApi | Self::AnthropicApi => "provider",
            _ => "cli",
        };
        format!("{adapter}/{}", self.name())
    }

    pub fn agent(self) -> Option<Agent> {
        match self {
            Self::Tui(agent) | Self::Lines(agent) | Self::Headless(agent) | Self::Warm(agent) => Some(agent),
            _ => None,
        }
    }

    pub fn is_api(self) -> bool {
        matches!(self, Self::OpenAiApi | Self::AnthropicApi)
    }

    pub fn ends_in_quiet(self) -> bool {
        matches!(self, Self::Pipes | Self::Pty)
    }

    pub fn is_raw_text(self) -> bool {
        self == Self::Once || self.ends_in_quiet()
    }

    /// It starts its answer again when the model's stream breaks.
    pub fn retries(self) -> bool {
        !self.is_api() && self.agent() != Some(Agent::Cline)
    }

    fn asks_approval(self) -> bool {
        matches!(self, Self::Headless(_) | Self::Warm(_) | Self::Tui(Agent::Claude))
    }

    pub fn is_pooled(self) -> bool {
        matches!(self, Self::Headless(_) | Self::Warm(_))
            && matches!(self.agent(), Some(Agent::Claude | Agent::Codex))
    }

    pub fn serves_chat(self) -> bool {
        !self.ends_in_quiet() && self.agent() != Some(Agent::Acp)
    }

    pub fn does_tasks(self) -> bool {
        !self.is_api() && !self.ends_in_quiet()
    }

    fn add_to(self, adapters: &mut Adapters) {
        let name = self.name();
        if self == Self::Mock {
            adapters.mock = true;
        } else if self.is_api() {
            let (api, path) = match self {
                Self::OpenAiApi => (ProviderApi::OpenAi, "/v1"),
                _ => (ProviderApi::Anthropic, ""),
            };
            let (base_url, model) = (format!("http://{name}{path}"), "model".to_owned());
            adapters.provider.push(ProviderProfile {
                name,
                api,
                base_url,
                model,
                api_key_env: None,
                serves: None,
            });
        } else {
            adapters.cli.push(self.cli(name));
        }
    }

    fn cli(self, name: String) -> CliProfile {
        let (program, args): (String, &[&str]) = match (self, self.agent()) {
            (Self::Lines(agent), _) => (agent.program(), agent.one_shot_args()),
            (_, Some(agent)) => (agent.program(), &[]),
            (Self::Once, _) => ("fake-once".to_owned(), &[]),
            (Self::Pty, _) => ("fake-repl".to_owned(), &["--echo"]),
            _ => ("fake-repl".to_owned(), &[]),
        };
        let agent = self.agent().map(Agent::name);
        CliProfile {
            args: args.iter().map(|&arg| arg.to_owned()).collect(),
            env: [(Self::VARIABLE.to_owned(), Some(name.clone()))].into(),
            output_format: agent
                .as_ref()
                .filter(|_| matches!(self, Self::Lines(_)))
                .map(|a| format!("{a}-json")),
            agent,
            serves: self.is_pooled().then(|| Self::POOL.to_owned()),
            persistent: matches!(self, Self::Pipes | Self::Pty | Self::Tui(_) | Self::Warm(_)),
            terminal: matches!(self, Self::Pty | Self::Tui(_)),
            response_idle_timeout: QUIET,
            approvals: if self.asks_approval() { Approvals::Ask } else { Approvals::Edits },
            toolless: self == Self::Once,
            ..CliProfile::command(&name, &program)
        }
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    pub profiles: Vec<Profile>,
    pub max_runs: u32,
    pub max_idle: u32,
    pub idle_timeout: Duration,
    /// That of each of its [pooled](Profile::is_pooled) profiles.
    pub reserve_percent: Option<u32>,
    /// How its CLIs behave while nothing is wrong with them.
    pub script: Script,
}

impl Node {
    pub fn with(profiles: impl IntoIterator<Item = Profile>) -> Self {
        let NodeSetup { max_runs, max_idle, idle_timeout, .. } = NodeSetup::default();
        Self {
            profiles: profiles.into_iter().collect(),
            max_runs,
            max_idle,
            idle_timeout,
            reserve_percent: None,
            script: Script::default(),
        }
    }

    /// Whether its accounts have no more than their reserves left, which holds for a whole plan.
    pub fn is_below_reserve(&self) -> bool {
        self.reserve_percent
            .zip(self.script.session_used)
            .is_some_and(|(reserve, used)| reserve + u32::from(used) > 100)
    }

    pub fn setup(&self) -> NodeSetup {
        let mut adapters = Adapters::default();
        self.profiles.iter().for_each(|profile| profile.add_to(&mut adapters));
        let pooled = adapters.cli.iter_mut().filter(|profile| profile.serves.is_some());
        pooled.for_each(|profile| profile.reserve_percent = self.reserve_percent);
        NodeSetup {
            max_runs: self.max_runs,
            adapters: Some(adapters),
            idle_timeout: self.idle_timeout,
            max_idle: self.max_idle,
            approval_timeout: APPROVAL_TIMEOUT,
            task_approval_timeout: APPROVAL_TIMEOUT,
            ..NodeSetup::default()
        }
    }
}
