//! A node entry's `adapters`, and their profiles.

use std::collections::BTreeMap;
use std::path::Path;

use super::fields::{Field, NO_TILDE, Problem, keys, suggest};
use super::{Adapters, CliProfile, Context, ProviderApi, ProviderProfile};
use crate::agent::{self, About};
use crate::domain::{Approvals, TargetName};
use crate::http::BaseUrl;
use crate::limits::NAME_BYTES_MAX;

pub const NAMES: [&str; 3] = ["mock", "cli", "provider"];

pub fn read(field: &Field<'_>, context: &mut Context) -> Result<Adapters, Problem> {
    let keys = keys!(field: mock, cli, provider)?;
    let mock = &keys.mock;
    let mock_enabled = if mock.is_scalar() { mock.clone() } else { keys!(mock: enabled)?.enabled };
    Ok(Adapters {
        mock: mock_enabled.flag()?.unwrap_or(mock.written),
        cli: profiles(&keys.cli, "cli", |name, field| cli_profile(name, field, context))?,
        provider: profiles(&keys.provider, "provider", provider_profile)?,
    })
}

/// A disabled adapter's profiles are not read, so that a half-written one can wait there.
fn profiles<T>(
    field: &Field<'_>,
    adapter: &str,
    mut read: impl FnMut(&str, &Field<'_>) -> Result<T, Problem>,
) -> Result<Vec<T>, Problem> {
    if field.is_scalar() && matches!(field.flag(), Ok(Some(false))) {
        return Ok(Vec::new());
    }
    let keys = keys!(field: enabled, profiles)?;
    if keys.enabled.flag()? == Some(false) {
        return Ok(Vec::new());
    }
    let profile = |(name, field): (&str, Field<'_>)| {
        field.check_name(name)?;
        if name.contains('/') || adapter.len() + 1 + name.len() > NAME_BYTES_MAX {
            return Err(
                field.problem(format!("becomes the target `{adapter}/NAME`; use a short name with no `/`"))
            );
        }
        read(name, &field)
    };
    keys.profiles.entries()?.into_iter().map(profile).collect()
}

fn cli_profile(name: &str, field: &Field<'_>, context: &mut Context) -> Result<CliProfile, Problem> {
    let keys = keys!(field:
        command, agent, args, env, output_format, model, serves, persistent, terminal, response_idle_timeout_ms,
        startup_idle_timeout_ms, approvals, builtin_tools, toolless, extra_usage, reserve_percent,
    )?;
    let (command, agent) = program(field, &keys.command, &keys.agent)?;
    let default = CliProfile::command(name, &command);
    let persistent = keys.persistent.flag()?.unwrap_or(default.persistent);
    let terminal = keys.terminal.flag()?.unwrap_or(default.terminal);
    if terminal && !persistent {
        context.warnings.push(keys.terminal.problem("has no effect alone; add `persistent: true`"));
    }
    if terminal
        && persistent
        && let Some(about) = agent
        && agent::named(about.name).is_some_and(|agent| agent.tui().is_none())
    {
        let why = format!("iop cannot drive the TUI of {}; remove `terminal`", about.title);
        return Err(keys.terminal.problem(why));
    }
    if agent.is_none() && !keys.approvals.is_empty() {
        context.warnings.push(keys.approvals.problem("has no effect on a command that is no known `agent`"));
    }
    let tells_quota = agent.and_then(|about| agent::named(about.name)?.quota()).is_some();
    if !tells_quota && !keys.reserve_percent.is_empty() {
        context
            .warnings
            .push(keys.reserve_percent.problem("has no effect, since this command cannot tell its quota"));
    }
    let approvals = [("edits", Approvals::Edits), ("ask", Approvals::Ask), ("allow", Approvals::Allow)];
    Ok(CliProfile {
        agent: agent.map(|about| about.name.to_owned()),
        args: args(&keys.args)?,
        env: env(&keys.env)?,
        output_format: format(&keys.output_format, persistent, context)?,
        model: keys.model.text()?,
        serves: serves(&keys.serves, "cli")?,
        persistent,
        terminal,
        response_idle_timeout: keys
            .response_idle_timeout_ms
            .milliseconds(1)?
            .unwrap_or(default.response_idle_timeout),
        startup_idle_timeout: keys
            .startup_idle_timeout_ms
            .milliseconds(0)?
            .unwrap_or(default.startup_idle_timeout),
        approvals: keys.approvals.choice(&approvals)?.unwrap_or(default.approvals),
        builtin_tools: keys.builtin_tools.flag()?.unwrap_or(default.builtin_tools),
        toolless: keys.toolless.flag()?.unwrap_or(default.toolless),
        extra_usage: keys.extra_usage.flag()?.unwrap_or(default.extra_usage),
        reserve_percent: keys.reserve_percent.number(0..=99)?.filter(|percent| *percent > 0),
        ..default
    })
}

/// The command and the agent, each of which follows from the other.
fn program(
    profile: &Field<'_>,
    command: &Field<'_>,
    agent: &Field<'_>,
) -> Result<(String, Option<&'static About>), Problem> {
    let agents: Vec<_> = agent::AGENTS.iter().map(|agent| (agent.about().name, agent.about())).collect();
    let is_program = |about: &&About| about.tested_version.is_some();
    match (command.node_path()?, agent.choice(&agents)?) {
        (Some(text), _)
            if text.split('/').next().is_some_and(|first| first.contains(char::is_whitespace)) =>
        {
            Err(command.problem("must be the program alone, as no shell reads it; put the rest in `args`"))
        }
        (Some(text), None) => {
            let base_name = Path::new(&text).file_name().and_then(|name| name.to_str());
            let about = base_name.and_then(agent::named).map(|agent| agent.about()).filter(is_program);
            Ok((text, about))
        }
        (Some(text), about) => Ok((text, about)),
        (None, Some(about)) if is_program(&about) => Ok((about.name.to_owned(), Some(about))),
        (None, Some(about)) => Err(command.missing(&format!("name the program that speaks {}", about.name))),
        (None, None) => Err(profile.problem("needs `agent: NAME` or `command: PROGRAM`")),
    }
}

fn args(field: &Field<'_>) -> Result<Vec<String>, Problem> {
    if field.is_scalar() {
        return match field.text()? {
            Some(text) if text.contains(char::is_whitespace) => {
                Err(field.problem("could be one argument or several; write a list, such as [--model, opus]"))
            }
            text => Ok(text.into_iter().collect()),
        };
    }
    let arg = |item: &Field<'_>| match item.verbatim()? {
        Some(text) => Ok(text.to_owned()),
        None => Err(item.problem("is empty to YAML; put it in quotes, or remove it")),
    };
    field.items().iter().map(arg).collect()
}

fn env(field: &Field<'_>) -> Result<BTreeMap<String, Option<String>>, Problem> {
    const FORM: &str = "must be `KEY=value` in a list, or `KEY: value` in a map";
    let mut env = BTreeMap::new();
    let mut set = |field: &Field<'_>, key: &str, value: Option<&str>| {
        if key.is_empty() || key.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
            return Err(field.problem(FORM));
        }
        if value.is_some_and(|value| value.starts_with("~/")) {
            return Err(field.problem(NO_TILDE));
        }
        match env.insert(key.to_owned(), value.map(str::to_owned)) {
            Some(_) => Err(field.problem(format!("{key} is a duplicate; keep one of the two"))),
            None => Ok(()),
        }
    };
    for item in field.items() {
        if item.is_map() {
            for (key, value) in item.entries()? {
                set(&value, key, value.verbatim()?)?;
            }
        } else if let Some(pair) = item.verbatim()?.filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| item.problem(FORM))?;
            set(&item, key, Some(value))?;
        }
    }
    Ok(env)
}

/// An unknown format is kept, since a newer node may know it.
fn format(field: &Field<'_>, persistent: bool, context: &mut Context) -> Result<Option<String>, Problem> {
    let Some(name) = field.text()? else { return Ok(None) };
    if persistent {
        return Err(field.problem("cannot go with `persistent`; remove one of the two"));
    }
    if agent::format(&name).is_none() {
        let known: Vec<_> = agent::FORMATS.iter().flat_map(|format| format.names).copied().collect();
        let why =
            format!("{name:?} is not known, so the output is read as raw text; {}", suggest(&name, &known));
        context.warnings.push(field.problem(why));
    }
    Ok(Some(name))
}

fn serves(field: &Field<'_>, adapter: &str) -> Result<Option<String>, Problem> {
    let Some(name) = field.name()? else { return Ok(None) };
    let TargetName { adapter, model } =
        TargetName::parse(&name).unwrap_or(TargetName { adapter, model: &name });
    if adapter.is_empty() || model.is_empty() || model.ends_with('/') {
        return Err(field.problem("must be NAME or ADAPTER/NAME"));
    }
    let target = format!("{adapter}/{model}");
    field.check_name(&target)?;
    Ok(Some(target))
}

fn provider_profile(name: &str, field: &Field<'_>) -> Result<ProviderProfile, Problem> {
    let keys = keys!(field: api, base_url, model, api_key_env, serves)?;
    let api = keys.api.choice(&[("openai", ProviderApi::OpenAi), ("anthropic", ProviderApi::Anthropic)])?;
    let api = api.ok_or_else(|| keys.api.missing("write `openai` or `anthropic`"))?;
    let url = keys.base_url.text()?.ok_or_else(|| keys.base_url.missing("give the address of the API"))?;
    url.parse::<BaseUrl>().map_err(|error| keys.base_url.problem(error.to_string()))?;
    let variable = keys.api_key_env.text()?;
    if variable.as_ref().is_some_and(|name| !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')) {
        let why = "must be a variable's name, such as OPENAI_API_KEY, and not the key";
        return Err(keys.api_key_env.problem(why));
    }
    Ok(ProviderProfile {
        name: name.to_owned(),
        api,
        base_url: url.trim_end_matches('/').to_owned(),
        model: keys.model.text()?.unwrap_or_else(|| name.to_owned()),
        api_key_env: variable,
        serves: serves(&keys.serves, "provider")?,
    })
}
