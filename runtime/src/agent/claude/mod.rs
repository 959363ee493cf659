//! Claude Code.

mod emitter;
mod protocol;
mod quota;
mod tui;
mod windows;

use super::quota::Quota;
use super::tui::Tui;
use super::{About, Agent, Format, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::domain::{Approvals, Failure};
use crate::limits::{MIB, PROMPT_BYTES_MAX};

/// The MCP server that offers the caller's functions, and what Claude Code puts before their names.
const FUNCTION_SERVER: &str = "caller";
const FUNCTION_PREFIX: &str = "mcp__caller__";

/// These wait for a person to fill in a form, which an approval cannot do.
const FORM_TOOLS: &str = "AskUserQuestion,EnterPlanMode,ExitPlanMode";

pub(super) struct Claude;

static ABOUT: About = About {
    name: "claude",
    title: "Claude Code",
    tested_version: Some("2.1.358"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: true,
    help: &[(
        &["--help"],
        &[
            "--print",
            "--verbose",
            "--input-format",
            "--output-format",
            "--include-partial-messages",
            "--permission-prompt-tool",
            "--permission-mode",
            "--disallowedTools",
            // The help shortens the two flags that take a file to `--system-prompt[-file]`.
            "--system-prompt",
            "--append-system-prompt",
            "--tools",
            "--strict-mcp-config",
            "--safe-mode",
            "--setting-sources",
            "--disable-slash-commands",
            "--no-session-persistence",
            "--model",
            "--resume",
        ],
    )],
    metered_keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    nesting_markers: &["CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SSE_PORT"],
};

pub(super) const FORMAT: Format =
    Format { names: &["claude-json"], line_bytes_max: 8 * MIB, emitter: || Box::<emitter::Turn>::default() };

impl Agent for Claude {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tui(&self) -> Option<&'static dyn Tui> {
        Some(&Self)
    }

    fn quota(&self) -> Option<&'static dyn Quota> {
        Some(&Self)
    }

    fn launch(&self, spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        let mut launch = Launch::new(protocol::StreamJson::new(spec));
        launch.add_args(&[
            "--print",
            "--verbose",
            "--input-format",
            "stream-json",
            "--output-format",
            "stream-json",
        ]);
        launch.add_args(&["--include-partial-messages", "--permission-prompt-tool", "stdio"]);
        if spec.builtin_tools {
            keep_tools(&mut launch, spec);
        } else {
            remove_tools(&mut launch, spec);
        }
        if let Some(model) = &spec.model {
            launch.add_args(&["--model", model]);
        }
        if let Some(session) = &spec.resume {
            launch.add_args(&["--resume", session]);
        } else if !spec.conversation {
            launch.add_args(&["--no-session-persistence"]);
        }
        launch.add_args(&spec.args);

        // By default a bad key is tried for three minutes, and a bad request on older models.
        launch.suggest_var(spec, "CLAUDE_CODE_MAX_RETRIES", "3");
        launch.suggest_var(spec, "CLAUDE_CODE_NO_MODEL_FALLBACK", "1");
        // Work that outlives a turn starts one of its own, whose `result` would end the next run.
        launch.set_var("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
        launch.set_var("CLAUDE_CODE_DISABLE_CRON", "1");
        if !spec.functions.is_empty() {
            // Otherwise MCP tools are left out of the request until the model searches for them.
            launch.set_var("ENABLE_TOOL_SEARCH", "false");
            launch.set_var("CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH", PROMPT_BYTES_MAX.to_string());
        }
        Ok(launch)
    }
}

fn permission_mode(approvals: Approvals) -> &'static str {
    if approvals == Approvals::Ask { "manual" } else { "acceptEdits" }
}

fn keep_tools(launch: &mut Launch, spec: &Spec) {
    launch.add_args(&["--disallowedTools", FORM_TOOLS]);
    launch.add_args(&["--permission-mode", permission_mode(spec.approvals)]);
    if let Some(system) = &spec.system {
        let file = launch.add_file(spec.scratch.join("system.md"), system);
        launch.add_args(&["--append-system-prompt-file", &file]);
    }
}

fn remove_tools(launch: &mut Launch, spec: &Spec) {
    launch.add_args(&["--tools", "", "--strict-mcp-config", "--safe-mode", "--disable-slash-commands"]);
    // The owner's settings may say which service to use, and how to log in to it.
    launch.add_args(&["--setting-sources", "user"]);
    // Those settings may also name an advisor, a tool that runs at the vendor and is never listed.
    launch.set_var("CLAUDE_CODE_DISABLE_ADVISOR_TOOL", "1");
    launch.set_var("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
    // A paragraph on the folder and the machine, which has no place in a chat.
    launch.set_var("CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO", "1");
    let file = launch.add_file(spec.scratch.join("system.md"), spec.chat_system());
    launch.add_args(&["--system-prompt-file", &file]);
}
