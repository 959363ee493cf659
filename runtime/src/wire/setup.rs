//! What is sent at registration, to and from protobuf: a node's setup one way, its targets the other.

use std::time::Duration;

use super::Malformed;
use super::pb::{self, cli_profile::Variable};
use crate::config::{Adapters, CliProfile, NodeSetup, ProviderApi, ProviderProfile};
use crate::domain::{Abilities, Target};

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Capped at ten years, so that adding it to an instant cannot overflow.
fn duration(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds).min(Duration::from_hours(24 * 3650))
}

impl From<NodeSetup> for pb::Welcome {
    fn from(setup: NodeSetup) -> Self {
        Self {
            alias: String::new(),
            max_runs: setup.max_runs,
            workspace_root: setup.workspace_root,
            adapters: setup.adapters.map(|adapters| pb::Adapters {
                mock: adapters.mock,
                cli: adapters.cli.into_iter().map(Into::into).collect(),
                provider: adapters.provider.into_iter().map(Into::into).collect(),
            }),
            idle_timeout_ms: milliseconds(setup.idle_timeout),
            max_idle: setup.max_idle,
            approval_timeout_ms: milliseconds(setup.approval_timeout),
            keep_runs_ms: setup.keep_runs.map(milliseconds),
        }
    }
}

impl TryFrom<pb::Welcome> for NodeSetup {
    type Error = Malformed;

    fn try_from(welcome: pb::Welcome) -> Result<Self, Malformed> {
        let adapters = welcome.adapters.map(|adapters| {
            Ok(Adapters {
                mock: adapters.mock,
                cli: adapters.cli.into_iter().map(Into::into).collect(),
                provider: adapters.provider.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
            })
        });
        Ok(Self {
            max_runs: welcome.max_runs,
            workspace_root: welcome.workspace_root,
            adapters: adapters.transpose()?,
            idle_timeout: duration(welcome.idle_timeout_ms),
            max_idle: welcome.max_idle,
            approval_timeout: duration(welcome.approval_timeout_ms),
            keep_runs: welcome.keep_runs_ms.map(Duration::from_millis),
        })
    }
}

impl From<CliProfile> for pb::CliProfile {
    fn from(profile: CliProfile) -> Self {
        Self {
            name: profile.name,
            command: profile.command,
            args: profile.args,
            env: profile.env.into_iter().map(|(name, value)| Variable { name, value }).collect(),
            agent: profile.agent,
            output_format: profile.output_format,
            model: profile.model,
            serves: profile.serves,
            persistent: profile.persistent,
            terminal: profile.terminal,
            response_idle_timeout_ms: milliseconds(profile.response_idle_timeout),
            startup_idle_timeout_ms: milliseconds(profile.startup_idle_timeout),
            approvals: profile.approvals.to_string(),
            builtin_tools: profile.builtin_tools,
            toolless: profile.toolless,
            extra_usage: profile.extra_usage,
        }
    }
}

impl From<pb::CliProfile> for CliProfile {
    fn from(profile: pb::CliProfile) -> Self {
        Self {
            env: profile.env.into_iter().map(|Variable { name, value }| (name, value)).collect(),
            response_idle_timeout: duration(profile.response_idle_timeout_ms),
            startup_idle_timeout: duration(profile.startup_idle_timeout_ms),
            // A mode that this build does not know gets the strictest one.
            approvals: profile.approvals.parse().unwrap_or_default(),
            name: profile.name,
            command: profile.command,
            args: profile.args,
            agent: profile.agent,
            output_format: profile.output_format,
            model: profile.model,
            serves: profile.serves,
            persistent: profile.persistent,
            terminal: profile.terminal,
            builtin_tools: profile.builtin_tools,
            toolless: profile.toolless,
            extra_usage: profile.extra_usage,
        }
    }
}

impl From<ProviderProfile> for pb::ProviderProfile {
    fn from(ProviderProfile { name, api, base_url, model, api_key_env, serves }: ProviderProfile) -> Self {
        let api = match api {
            ProviderApi::OpenAi => "openai",
            ProviderApi::Anthropic => "anthropic",
        };
        Self { name, api: api.to_owned(), base_url, model, api_key_env, serves }
    }
}

impl TryFrom<pb::ProviderProfile> for ProviderProfile {
    type Error = Malformed;

    fn try_from(profile: pb::ProviderProfile) -> Result<Self, Malformed> {
        let pb::ProviderProfile { name, api, base_url, model, api_key_env, serves } = profile;
        let api = match api.as_str() {
            "openai" => ProviderApi::OpenAi,
            "anthropic" => ProviderApi::Anthropic,
            other => {
                return Err(Malformed::because(format!("profile `{name}` has the unknown api `{other}`")));
            }
        };
        Ok(Self { name, api, base_url, model, api_key_env, serves })
    }
}

impl From<Target> for pb::Target {
    fn from(
        Target { name, serves, model, cli_version, abilities, login, extra_usage, error }: Target,
    ) -> Self {
        let Abilities { chat, conversations, functions, model_api, shared_process, quota } = abilities;
        Self {
            name,
            serves,
            model,
            cli_version,
            chat,
            conversations,
            functions,
            model_api,
            shared_process,
            quota,
            login,
            extra_usage,
            error,
        }
    }
}

impl From<pb::Target> for Target {
    fn from(target: pb::Target) -> Self {
        let pb::Target { chat, conversations, functions, model_api, shared_process, quota, .. } = target;
        let abilities = Abilities { chat, conversations, functions, model_api, shared_process, quota };
        let pb::Target { name, serves, model, cli_version, login, extra_usage, error, .. } = target;
        Self { name, serves, model, cli_version, abilities, login, extra_usage, error }
    }
}
