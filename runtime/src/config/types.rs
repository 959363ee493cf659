//! Checked configuration: defaults are filled in, and paths on this machine are absolute.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::SharedStore;
use crate::domain::Approvals;

/// A token. It has no `Display`, and its `Debug` hides it, so that it cannot slip into a log.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl Secret {
    /// The token of the starter configs, which is accepted on loopback only.
    pub const PLACEHOLDER: &str = "changeme";

    /// What is stored and compared in the token's place.
    pub fn digest(&self) -> Vec<u8> {
        ring::digest::digest(&ring::digest::SHA256, self.0.as_bytes()).as_ref().to_vec()
    }

    /// Compares in constant time.
    pub fn has_digest(&self, digest: &[u8]) -> bool {
        subtle::ConstantTimeEq::ct_eq(self.digest().as_slice(), digest).into()
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Secret(…)")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct EdgeConfig {
    /// `host:port`, which nodes dial.
    pub listen: String,
    /// Each `host:port` that a join string names. With none, it names `listen`.
    pub advertise: Vec<String>,
    pub data_dir: PathBuf,
    /// Absent: SQLite, in `data_dir`.
    pub store: Option<SharedStore>,
    pub lost_after: Duration,
    /// Runs that ended longer ago are deleted. Absent: none ever is.
    pub keep_runs: Option<Duration>,
    pub api: ApiConfig,
    pub console: ConsoleConfig,
    pub nodes: Vec<NodeEntry>,
    pub notify: Vec<Receiver>,
}

/// Where notices go. A URL or an argument may be a secret, so neither is ever shown.
#[derive(Clone, Debug, PartialEq)]
pub enum Receiver {
    /// A topic's URL.
    Ntfy(Secret),
    Webhook {
        url: Secret,
        /// The variable, in the edge's environment, that holds the signing key.
        secret_env: Option<String>,
    },
    Command {
        program: String,
        args: Vec<String>,
        /// That of the configuration file.
        folder: PathBuf,
    },
}

impl Receiver {
    /// What its place in the feed is stored under, wherever it stands in the list.
    pub fn id(&self) -> String {
        let identity = match self {
            Self::Ntfy(url) => format!("ntfy {}", url.0),
            Self::Webhook { url, .. } => format!("webhook {}", url.0),
            Self::Command { program, args, .. } => format!("command {program}\0{}", args.join("\0")),
        };
        hex::encode(Secret(identity).digest())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApiConfig {
    pub listen: String,
    /// Absent: made at first start, and kept in `data_dir`.
    pub token: Option<Secret>,
    /// Those of the web pages that may call it, as a browser writes them.
    pub origins: Vec<String>,
    /// The origin under which other devices reach it.
    pub public_url: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsoleConfig {
    /// Absent: the first target on offer, an agent's before the mock's.
    pub target: Option<String>,
    pub timeout_sec: u32,
}

/// A node, as the edge's configuration lists it.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeEntry {
    pub alias: String,
    pub token: Secret,
    pub setup: NodeSetup,
}

/// What the edge sends a node when it registers.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeSetup {
    pub max_runs: u32,
    /// On the node, from its `data_dir`.
    pub workspace_root: String,
    /// A run may name a folder outside the workspace, and one that names none gets a new one in it.
    pub any_folder: bool,
    /// Absent: the mock, and the agents found on the node's `PATH`.
    pub adapters: Option<Adapters>,
    /// A conversation's process is closed after this long without a run.
    pub idle_timeout: Duration,
    /// Past this many idle conversations' processes, the oldest is closed.
    pub max_idle: u32,
    /// An approval that nobody answers is denied after this long.
    pub approval_timeout: Duration,
    /// Likewise in a task, whose owner may be away from the desk.
    pub task_approval_timeout: Duration,
    /// The edge's [`EdgeConfig::keep_runs`], which the edge fills in as it welcomes the node.
    pub keep_runs: Option<Duration>,
}

impl Default for NodeSetup {
    fn default() -> Self {
        Self {
            max_runs: 8,
            workspace_root: "work".to_owned(),
            any_folder: false,
            adapters: None,
            idle_timeout: Duration::from_secs(600),
            max_idle: 4,
            approval_timeout: Duration::from_secs(300),
            task_approval_timeout: Duration::from_secs(3600),
            keep_runs: None,
        }
    }
}

/// The enabled adapters. Profiles keep the order in which they were written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Adapters {
    pub mock: bool,
    pub cli: Vec<CliProfile>,
    pub provider: Vec<ProviderProfile>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CliProfile {
    pub name: String,
    pub command: String,
    pub args: Vec<String>,
    /// `None` removes the variable.
    pub env: BTreeMap<String, Option<String>>,
    /// A name in the agent registry: as written, or else the command's base name.
    pub agent: Option<String>,
    pub output_format: Option<String>,
    pub model: Option<String>,
    /// `cli/NAME`.
    pub serves: Option<String>,
    pub persistent: bool,
    pub terminal: bool,
    pub response_idle_timeout: Duration,
    pub startup_idle_timeout: Duration,
    pub approvals: Approvals,
    pub builtin_tools: bool,
    pub toolless: bool,
    /// The owner pays for use beyond the plan, so an empty quota window does not stop the account.
    pub extra_usage: bool,
    /// What tasks leave of each quota window, for the owner.
    pub reserve_percent: Option<u32>,
}

impl CliProfile {
    /// A command that iop does not know, with every default.
    pub fn command(name: &str, command: &str) -> Self {
        Self {
            name: name.to_owned(),
            command: command.to_owned(),
            args: Vec::new(),
            env: BTreeMap::new(),
            agent: None,
            output_format: None,
            model: None,
            serves: None,
            persistent: false,
            terminal: false,
            response_idle_timeout: Duration::from_millis(1500),
            startup_idle_timeout: Duration::from_millis(300),
            approvals: Approvals::default(),
            builtin_tools: true,
            toolless: false,
            extra_usage: false,
            reserve_percent: None,
        }
    }

    /// What `agent: NAME` alone means.
    pub fn agent(name: &str) -> Self {
        Self { agent: Some(name.to_owned()), ..Self::command(name, name) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProviderProfile {
    pub name: String,
    pub api: ProviderApi,
    pub base_url: String,
    pub model: String,
    /// The variable, in the node's environment, that holds the key.
    pub api_key_env: Option<String>,
    /// `provider/NAME`, or another adapter's target.
    pub serves: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProviderApi {
    OpenAi,
    Anthropic,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeConfig {
    pub edge: EdgeAccess,
    pub data_dir: PathBuf,
}

/// All that a node needs to register. As text it is a join string: `iop://TOKEN@HOST:PORT,…/PIN`.
#[derive(Clone, Debug, PartialEq)]
pub struct EdgeAccess {
    /// The `host:port` of each edge that may lead. There is at least one.
    pub addresses: Vec<String>,
    pub token: Secret,
    /// The SHA-256 of the edge's certificate. With it the link uses TLS; without, it stays on loopback.
    pub pin: Option<[u8; 32]>,
}

impl EdgeAccess {
    pub fn join_string(&self) -> String {
        format!("iop://{}@{}/{}", self.token.0, self.listed(), self.pin.map(hex::encode).unwrap_or_default())
    }

    /// Its addresses, with commas between them.
    pub fn listed(&self) -> String {
        self.addresses.join(",")
    }
}
