//! Tells whether two ways to start an agent use one login. No credentials file is read.
//!
//! Taking two logins for one would refuse work while an account has room, whereas the opposite
//! mistake costs one refused attempt. So whatever is not known to be harmless makes a difference.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::json;

/// An agent with one subscription, whatever the model.
struct Subscription {
    agent: &'static str,
    /// The variable that names the folder with the login, and that folder's usual name in `HOME`.
    home: (&'static str, &'static str),
    /// How the arguments begin that can select other credentials.
    flags: &'static [&'static str],
}

const SUBSCRIPTIONS: &[Subscription] = &[
    Subscription { agent: "claude", home: ("CLAUDE_CONFIG_DIR", ".claude"), flags: &["--setting", "--bare"] },
    Subscription {
        agent: "codex",
        home: ("CODEX_HOME", ".codex"),
        flags: &["-c", "--config", "-p", "--profile", "--oss"],
    },
];

/// How the variables begin that only tune an agent. A wrapper may pick an account by any other.
const TUNING_VARIABLES: &[&str] = &[
    "ANTHROPIC_DEFAULT_",
    "ANTHROPIC_MODEL",
    "API_TIMEOUT_MS",
    "BASH_DEFAULT_",
    "BASH_MAX_",
    "CLAUDE_CODE_DISABLE_",
    "CLAUDE_CODE_EFFORT_",
    "CLAUDE_CODE_MAX_",
    "CLAUDE_CODE_SUBAGENT_",
    "DISABLE_",
    "LANG",
    "LC_",
    "MAX_",
    "MCP_",
    "NO_COLOR",
    "OTEL_",
    "PATH",
    "RUST_LOG",
    "TERM",
    "TZ",
];

/// All that may decide which login an agent uses.
pub struct Login<'a> {
    pub agent: &'a str,
    /// Where the command was found.
    pub program: &'a Path,
    pub args: &'a [String],
    pub model: Option<&'a str>,
    pub env: &'a BTreeMap<String, String>,
}

impl Login<'_> {
    /// A digest, so it shows no secret. `resolve` gives a folder's path with links resolved.
    pub fn key(&self, resolve: impl Fn(PathBuf) -> PathBuf) -> String {
        let (mut args, mut model, mut env, mut home) = (self.args, self.model, self.env.clone(), None);
        env.retain(|name, _| !TUNING_VARIABLES.iter().any(|start| name.starts_with(start)));
        if let Some(Subscription { home: (variable, usual), flags, .. }) =
            SUBSCRIPTIONS.iter().find(|known| known.agent == self.agent)
        {
            let folder = match env.remove(*variable) {
                Some(named) if !named.is_empty() => PathBuf::from(named),
                _ => Path::new(env.get("HOME").map_or("/", String::as_str)).join(usual),
            };
            (home, model) = (Some(resolve(folder).display().to_string()), None);
            let is_wrapper = !self.program.ends_with(self.agent);
            if !is_wrapper && !args.iter().any(|arg| flags.iter().any(|flag| arg.starts_with(flag))) {
                args = &[];
            }
        }
        let facts = json!([self.program.display().to_string(), args, model, env, home]).to_string();
        let digest = ring::digest::digest(&ring::digest::SHA256, facts.as_bytes());
        format!("{}-{}", self.agent, hex::encode(&digest.as_ref()[..8]))
    }
}
