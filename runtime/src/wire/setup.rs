//! What is sent at registration, to and from protobuf: a node's setup one way, its targets the other.

use std::time::Duration;

use super::pb::{self, cli_profile::Variable};
use super::{FromEdge, Malformed};
use crate::config::{Adapters, CliProfile, NodeSetup, ProviderApi, ProviderProfile};
use crate::domain::{Abilities, Target};

fn milliseconds(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Capped at ten years, so that adding it to an instant cannot overflow.
fn duration(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds).min(Duration::from_hours(24 * 3650))
}

pub fn to_welcome(alias: String, setup: NodeSetup, epoch: Option<u64>) -> pb::Welcome {
    let NodeSetup {
        max_runs,
        workspace_root,
        adapters,
        idle_timeout,
        max_idle,
        approval_timeout,
        task_approval_timeout,
        keep_runs,
        any_folder,
    } = setup;
    pb::Welcome {
        alias,
        epoch,
        max_runs,
        workspace_root,
        adapters: adapters.map(|Adapters { mock, cli, provider }| pb::Adapters {
            mock,
            cli: cli.into_iter().map(Into::into).collect(),
            provider: provider.into_iter().map(Into::into).collect(),
        }),
        idle_timeout_ms: milliseconds(idle_timeout),
        max_idle,
        approval_timeout_ms: milliseconds(approval_timeout),
        task_approval_timeout_ms: (task_approval_timeout != approval_timeout)
            .then(|| milliseconds(task_approval_timeout)),
        keep_runs_ms: keep_runs.map(milliseconds),
        any_folder,
    }
}

pub fn from_welcome(welcome: pb::Welcome) -> Result<FromEdge, Malformed> {
    let pb::Welcome {
        alias,
        epoch,
        max_runs,
        workspace_root,
        adapters,
        idle_timeout_ms,
        max_idle,
        approval_timeout_ms,
        task_approval_timeout_ms,
        keep_runs_ms,
        any_folder,
    } = welcome;
    let adapters = adapters.map(|pb::Adapters { mock, cli, provider }| {
        Ok(Adapters {
            mock,
            cli: cli.into_iter().map(Into::into).collect(),
            provider: provider.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
        })
    });
    let setup = NodeSetup {
        max_runs,
        workspace_root,
        adapters: adapters.transpose()?,
        idle_timeout: duration(idle_timeout_ms),
        max_idle,
        approval_timeout: duration(approval_timeout_ms),
        task_approval_timeout: duration(task_approval_timeout_ms.unwrap_or(approval_timeout_ms)),
        keep_runs: keep_runs_ms.map(Duration::from_millis),
        any_folder,
    };
    Ok(FromEdge::Welcome { alias, setup, epoch })
}

impl From<CliProfile> for pb::CliProfile {
    fn from(profile: CliProfile) -> Self {
        let CliProfile {
            name,
            command,
            args,
            env,
            agent,
            output_format,
            model,
            serves,
            persistent,
            terminal,
            response_idle_timeout,
            startup_idle_timeout,
            approvals,
            builtin_tools,
            toolless,
            extra_usage,
            reserve_percent,
        } = profile;
        Self {
            name,
            command,
            args,
            env: env.into_iter().map(|(name, value)| Variable { name, value }).collect(),
            agent,
            output_format,
            model,
            serves,
            persistent,
            terminal,
            response_idle_timeout_ms: milliseconds(response_idle_timeout),
            startup_idle_timeout_ms: milliseconds(startup_idle_timeout),
            approvals: approvals.to_string(),
            builtin_tools,
            toolless,
            extra_usage,
            reserve_percent,
        }
    }
}

impl From<pb::CliProfile> for CliProfile {
    fn from(profile: pb::CliProfile) -> Self {
        let pb::CliProfile {
            name,
            command,
            args,
            env,
            agent,
            output_format,
            model,
            serves,
            persistent,
            terminal,
            response_idle_timeout_ms,
            startup_idle_timeout_ms,
            approvals,
            builtin_tools,
            toolless,
            extra_usage,
            reserve_percent,
        } = profile;
        Self {
            name,
            command,
            args,
            env: env.into_iter().map(|Variable { name, value }| (name, value)).collect(),
            agent,
            output_format,
            model,
            serves,
            persistent,
            terminal,
            response_idle_timeout: duration(response_idle_timeout_ms),
            startup_idle_timeout: duration(startup_idle_timeout_ms),
            // A mode that this build does not know gets the strictest one.
            approvals: approvals.parse().unwrap_or_default(),
            builtin_tools,
            toolless,
            extra_usage,
            reserve_percent,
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
        Target {
            name,
            serves,
            model,
            cli_version,
            abilities,
            login,
            extra_usage,
            reserve_percent,
            resume_command,
            error,
        }: Target,
    ) -> Self {
        let Abilities {
            chat,
            conversations,
            functions,
            model_api,
            checked_answers,
            shared_process,
            quota,
            images: takes_images,
            model: takes_model,
            effort: takes_effort,
        } = abilities;
        Self {
            name,
            serves,
            model,
            cli_version,
            chat,
            conversations,
            functions,
            model_api,
            checked_answers,
            shared_process,
            quota,
            takes_images,
            takes_model,
            takes_effort,
            login,
            extra_usage,
            reserve_percent,
            resume_command,
            error,
        }
    }
}

impl From<pb::Target> for Target {
    fn from(target: pb::Target) -> Self {
        let pb::Target {
            name,
            serves,
            model,
            cli_version,
            chat,
            conversations,
            functions,
            model_api,
            checked_answers,
            shared_process,
            quota,
            takes_images,
            takes_model,
            takes_effort,
            login,
            extra_usage,
            reserve_percent,
            resume_command,
            error,
        } = target;
        let abilities = Abilities {
            chat,
            conversations,
            functions,
            model_api,
            checked_answers,
            shared_process,
            quota,
            images: takes_images,
            model: takes_model,
            effort: takes_effort,
        };
        Self {
            name,
            serves,
            model,
            cli_version,
            abilities,
            login,
            extra_usage,
            reserve_percent,
            resume_command,
            error,
        }
    }
}
