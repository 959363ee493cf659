//! Gemini CLI.

mod emitter;

use serde_json::{Value, json};

use super::acp::{Client, Dialect, Retry};
use super::json::Lenient;
use super::{About, Agent, Format, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::domain::{ErrorKind, Failure};
use crate::limits::MIB;

const DENY_ALL_TOOLS: &str = "[[rule]]\ntoolName = \"*\"\ndecision = \"deny\"\npriority = 999\n";

pub(super) struct Gemini;

static ABOUT: About = About {
    name: "gemini",
    title: "Gemini CLI",
    tested_version: Some("0.72.0"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: false,
    images: true,
    efforts: ["low", "high"],
    starts_ahead: false,
    resume: Some(("--resume", &["GEMINI_CLI_HOME", "HOME"])),
    help: &[(
        &["--help"],
        &[
            "--acp",
            "--approval-mode",
            "--model",
            "--include-directories",
            "--policy",
            "--extensions",
            "--allowed-mcp-server-names",
        ],
    )],
    metered_keys: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    nesting_markers: &["GEMINI_CLI"],
};

pub(super) const FORMAT: Format = Format {
    names: &["gemini-json", "stream-json"],
    line_bytes_max: 4 * MIB,
    emitter: || Box::<emitter::StreamJson>::default(),
};

impl Agent for Gemini {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn launch(&self, spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        let mut launch = Launch::new(Client::new(&Gemini, spec));
        launch.add_args(&["--acp"]);
        if let Some(model) = &spec.model {
            launch.add_args(&["--model", model]);
        }
        if spec.builtin_tools && spec.effort.is_some() {
            // It has no flag for this, and reads no settings but root's, the owner's and the folder's.
            let message = "Gemini CLI takes an `effort` only in a chat turn; leave that out, or set \
                           `thinkingLevel` in its own settings";
            return Err(Failure::new(ErrorKind::Unsupported, message));
        }
        if spec.builtin_tools {
            keep_tools(&mut launch, spec);
        } else {
            remove_tools(&mut launch, spec);
        }
        launch.add_args(&spec.args);
        // One process in place of two, which halves the memory and the time to start.
        launch.suggest_var(spec, "GEMINI_CLI_NO_RELAUNCH", "true");
        Ok(launch)
    }
}

fn keep_tools(launch: &mut Launch, spec: &Spec) {
    // In an untrusted folder the project's instructions and settings are silently ignored.
    launch.suggest_var(spec, "GEMINI_CLI_TRUST_WORKSPACE", "true");
    // `auto_edit` would approve fetching from the web too. The flag cannot be given twice.
    if !spec.args.iter().any(|arg| arg.starts_with("--approval-mode") || arg == "--yolo" || arg == "-y") {
        launch.add_args(&["--approval-mode", "default"]);
    }
    if let Some(system) = &spec.system {
        // Its own system prompt can only be replaced, so this joins the project's instructions. In
        // those, an `@` imports a file.
        let folder = spec.scratch.join("instructions");
        launch.add_file(folder.join("GEMINI.md"), system.replace('@', "\u{200b}@"));
        launch.add_args(&["--include-directories", &folder.display().to_string()]);
    }
}

fn remove_tools(launch: &mut Launch, spec: &Spec) {
    let policy = launch.add_file(spec.scratch.join("deny.toml"), DENY_ALL_TOOLS);
    launch.add_args(&["--policy", &policy, "--extensions", "none", "--allowed-mcp-server-names", "none"]);
    let system = launch.add_file(spec.scratch.join("system.md"), spec.chat_system());
    launch.set_var("GEMINI_SYSTEM_MD", system);
    let mut settings = json!({
        "context": {"includeDirectoryTree": false, "memoryBoundaryMarkers": []},
        "hooksConfig": {"enabled": false},
        // A second safeguard, since a policy file that cannot be loaded silently leaves the tools on.
        "tools": {"core": []},
    });
    if let Some(effort) = &spec.effort {
        let config =
            json!({"generateContentConfig": {"thinkingConfig": {"thinkingLevel": effort.to_uppercase()}}});
        settings["modelConfigs"] =
            json!({"customOverrides": [{"match": {"isChatModel": true}, "modelConfig": config}]});
    }
    launch.add_file(spec.cwd.join(".gemini/settings.json"), settings.to_string());
    // Those settings count only in a trusted folder.
    launch.set_var("GEMINI_CLI_TRUST_WORKSPACE", "true");
}

impl Dialect for Gemini {
    fn command_signs(&self) -> &'static [char] {
        &['/', '$']
    }

    fn login_advice(&self) -> &'static str {
        "run `gemini` on the node and log in, or set GEMINI_API_KEY in the profile's `env`"
    }

    fn tool_name<'a>(&self, call: &'a Value) -> &'a str {
        call["toolCallId"].text().split_once("__").map_or(call["title"].text(), |(name, _)| name)
    }

    /// It keeps the input to itself, but the title of a shell call is the whole command.
    fn commands(&self, tool: &str, call: &Value) -> Vec<String> {
        let is_shell = call["kind"] == "execute" && tool == "run_shell_command";
        Vec::from_iter(is_shell.then(|| call["title"].text().to_owned()))
    }

    /// `[Retry 1/10] CAUSE. Retrying in 5s...`
    fn retry<'a>(&self, thought: &'a str) -> Option<Retry<'a>> {
        let (attempt, rest) = thought.strip_prefix("[Retry ")?.split_once('/')?;
        let (cause, _) = rest.split_once("] ")?.1.rsplit_once(". Retrying in ")?;
        Some(Retry { attempt: attempt.parse().ok()?, cause })
    }

    fn max_tokens_means_overflow(&self) -> bool {
        true
    }

    fn counts_whole_answers(&self) -> bool {
        true
    }
}
