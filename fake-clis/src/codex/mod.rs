//! Codex: its subcommands, and how it words failures and quota.

mod app_server;
mod calls;
mod config;
mod exec;
mod items;
mod tui;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::config::Config;
use crate::Login;
use crate::conversation::Conversation;
use crate::flags::{Parser, Usage};
use crate::input::Input;
use crate::model::Failure;
use crate::process::{Ended, Process};

const VERSION: &str = "0.177.3";
const BROKEN_STREAM: &str =
    "stream disconnected before completion: Transport error: network error: error decoding response body";

const fn usage(help: &'static str) -> Usage {
    Usage { help, hidden: "", version: "codex-cli 0.177.3", parser: Parser::Clap }
}

pub async fn run(process: &mut Process, input: &mut Input) -> Ended {
    let mut args = process.args.clone();
    let command = args.iter().position(|arg| ["exec", "app-server", "debug"].contains(&arg.as_str()));
    let command = command.map(|at| args.remove(at));
    let help = match command.as_deref() {
        Some("debug") if args.first().is_some_and(|arg| arg == "models") => {
            usage(include_str!("../../help/codex-debug-models.txt")).parse(process, &args)?;
            process.print_json(config::bundled_catalog());
            return Ok(0);
        }
        Some("debug") => return Err(process.fail(2, "error: unrecognized subcommand")),
        Some("exec") => include_str!("../../help/codex-exec.txt"),
        Some(_) => include_str!("../../help/codex-app-server.txt"),
        None => include_str!("../../help/codex.txt"),
    };
    let flags = usage(help).parse(process, &args)?;
    process.start().await?;
    let config = Config::new(process, &flags)?;
    match command.as_deref() {
        Some("exec") => exec::run(process, input, &flags, config).await,
        Some(_) => app_server::run(process, input, config).await,
        None if process.terminal.is_none() => Err(process.fail(1, "Error: stdin is not a terminal")),
        None => {
            let skin = tui::Codex { config, inline: flags.has("--no-alt-screen") };
            let conversation = Conversation::new(process.uuid());
            crate::tui::run(process, input, skin, conversation).await
        }
    }
}

/// A failure's message and its `codexErrorInfo`.
fn describe(failure: Failure) -> (String, Value) {
    match failure {
        Failure::Spent { until } => {
            let time = until.strftime("%-I:%M %p");
            let message = format!("You’ve hit your usage limit. Upgrade to Pro, or try again at {time}.");
            (message, json!("usageLimitExceeded"))
        }
        Failure::Overflow => (
            "Codex ran out of room in the model's context window. Start a new thread or clear earlier history before retrying.".into(),
            json!("contextWindowExceeded"),
        ),
        Failure::Http(400) => (json!({"error": {"message": failure.message()}}).to_string(), json!("other")),
        Failure::Http(500) => (
            "We’re currently experiencing high demand, which may cause temporary errors.".into(),
            json!("internalServerError"),
        ),
        _ => {
            let status = failure.status();
            let reason =
                hyper::StatusCode::from_u16(status).map_or(status.to_string(), |status| status.to_string());
            let message = format!("unexpected status {reason}: {}", failure.message());
            (message, json!({"httpConnectionFailed": {"httpStatusCode": status}}))
        }
    }
}

struct Window {
    used: u8,
    minutes: u32,
    reset: Timestamp,
}

/// In the order of their slots, so a lone weekly window comes first.
fn windows(process: &Process) -> Vec<Window> {
    let script = &process.script;
    let session =
        Window { used: script.session_used.unwrap_or(2), minutes: 300, reset: process.hours_ahead(4) };
    let week =
        Window { used: script.week_used.unwrap_or(78), minutes: 10_080, reset: process.hours_ahead(72) };
    let mut windows = match script.login {
        Login::Subscription if script.weekly_only => vec![week],
        Login::Subscription => vec![session, week],
        _ => return Vec::new(),
    };
    if let Some(until) = process.world.spent_until() {
        (windows[0].used, windows[0].reset) = (100, until);
    }
    windows
}

fn rate_limits(process: &Process) -> Value {
    let windows = windows(process);
    let slot = |index: usize| {
        windows.get(index).map(|Window { used, minutes, reset }| {
            json!({"usedPercent": used, "windowDurationMins": minutes, "resetsAt": reset.as_second()})
        })
    };
    json!({
        "limitId": "codex", "limitName": null, "primary": slot(0), "secondary": slot(1), "credits": null,
        "planType": (!windows.is_empty()).then_some("plus"), "rateLimitReachedType": null,
    })
}
