//! A node entry's `adapters`, and their profiles.

use std::collections::BTreeMap;
use std::path::Path;

use super::fields::{Field, NO_TILDE, Problem, suggest};
use super::{Adapters, CliProfile, Context, ProviderApi, ProviderProfile};
use crate::agent::{self, About};
use crate::domain::Approvals;
use crate::limits::NAME_BYTES_MAX;

pub const NAMES: [&str; 3] = ["mock", "cli", "provider"];

pub fn read(field: &Field<'_>, context: &mut Context) -> Result<Adapters, Problem> {
    let [mock, cli, provider] = field.keys(NAMES)?;
    let [mock_enabled] = if mock.is_scalar() { [mock.clone()] } else { mock.keys(["enabled"])? };
    Ok(Adapters {
        mock: mock_enabled.flag()?.unwrap_or(mock.written),
        cli: profiles(&cli, "cli", |name, field| cli_profile(name, field, context))?,
        provider: profiles(&provider, "provider", provider_profile)?,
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
    let [enabled, profiles] = field.keys(["enabled", "profiles"])?;
    if enabled.flag()? == Some(false) {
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
    profiles.entries()?.into_iter().map(profile).collect()
}

fn cli_profile(name: &str, field: &Field<'_>, context: &mut Context) -> Result<CliProfile, Problem> {
    #[rustfmt::skip]
    let [
        command, agent, args_field, env_field, output_format, model, serves_field, persistent, terminal,
        response_idle, startup_idle, approvals, builtin_tools, toolless,
    ] = field.keys([
        "command", "agent", "args", "env", "output_format", "model", "serves", "persistent", "terminal",
        "response_idle_timeout_ms", "startup_idle_timeout_ms", "approvals", "builtin_tools", "toolless",
    ])?;
    let (command, agent) = program(field, &command, &agent)?;
    let default = CliProfile::command(name, &command);
    let persistent = persistent.flag()?.unwrap_or(default.persistent);
    let on_terminal = terminal.flag()?.unwrap_or(default.terminal);
    if on_terminal && !persistent {
        context.warnings.push(terminal.problem("has no effect alone; add `persistent: true`"));
    }
    let has_no_tui = |about: &&About| agent::named(about.name).is_some_and(|agent| agent.tui().is_none());
    if let Some(about) = agent.filter(has_no_tui).filter(|_| on_terminal && persistent) {
        return Err(
            terminal.problem(format!("iop cannot drive the TUI of {}; remove `terminal`", about.title))
        );
    }
    if agent.is_none() && !approvals.is_empty() {
        context.warnings.push(approvals.problem("has no effect on a command that is no known `agent`"));
    }
    let approvals = approvals.choice(&[
        ("edits", Approvals::Edits),
        ("ask", Approvals::Ask),
        ("allow", Approvals::Allow),
    ])?;
    Ok(CliProfile {
        agent: agent.map(|about| about.name.to_owned()),
        args: args(&args_field)?,
        env: env(&env_field)?,
        output_format: format(&output_format, persistent, context)?,
        model: model.text()?,
        serves: serves(&serves_field, "cli")?,
        persistent,
        terminal: on_terminal,
        response_idle_timeout: response_idle.milliseconds(1)?.unwrap_or(default.response_idle_timeout),
        startup_idle_timeout: startup_idle.milliseconds(0)?.unwrap_or(default.startup_idle_timeout),
        approvals: approvals.unwrap_or(default.approvals),
        builtin_tools: builtin_tools.flag()?.unwrap_or(default.builtin_tools),
        toolless: toolless.flag()?.unwrap_or(default.toolless),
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
    let target = if name.contains('/') { name } else { format!("{adapter}/{name}") };
    field.check_name(&target)?;
    if target.starts_with('/') || target.ends_with('/') {
        return Err(field.problem("must be NAME or ADAPTER/NAME"));
    }
    Ok(Some(target))
}

fn provider_profile(name: &str, field: &Field<'_>) -> Result<ProviderProfile, Problem> {
    let [api_field, base_url, model, api_key_env, serves_field] =
        field.keys(["api", "base_url", "model", "api_key_env", "serves"])?;
    let api = api_field.choice(&[("openai", ProviderApi::OpenAi), ("anthropic", ProviderApi::Anthropic)])?;
    let api = api.ok_or_else(|| api_field.missing("write `openai` or `anthropic`"))?;
    let url = base_url.text()?.ok_or_else(|| base_url.missing("give the address of the API"))?;
    let is_http =
        |uri: hyper::Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    if !url.parse().is_ok_and(is_http) {
        return Err(base_url.problem("must be an http:// or https:// address"));
    }
    let variable = api_key_env.text()?;
    if variable.as_ref().is_some_and(|name| !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')) {
        return Err(api_key_env.problem("must be a variable's name, such as OPENAI_API_KEY, and not the key"));
    }
    Ok(ProviderProfile {
        name: name.to_owned(),
        api,
        base_url: url.trim_end_matches('/').to_owned(),
        model: model.text()?.unwrap_or_else(|| name.to_owned()),
        api_key_env: variable,
        serves: serves(&serves_field, "provider")?,
    })
}
