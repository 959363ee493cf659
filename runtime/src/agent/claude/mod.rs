//! Claude Code.

mod answer;
mod control;
mod functions;
mod permissions;
mod protocol;
mod quota;
mod recipe;
mod structured;
mod tui;
mod turn;
mod windows;

use super::launch::{Launch, Spec};
use super::quota::Quota;
use super::tui::Tui;
use super::{About, Agent, Format, PROTOCOL_LINE_BYTES_MAX};
use crate::domain::Failure;
use crate::limits::MIB;

pub(super) struct Claude;

static ABOUT: About = About {
    name: "claude",
    title: "Claude Code",
    tested_version: Some("2.1.358"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: true,
    images: true,
    efforts: ["low", "max"],
    starts_ahead: true,
    resume: Some(("--resume", &["CLAUDE_CONFIG_DIR", "HOME"])),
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
            "--effort",
            "--resume",
        ],
    )],
    metered_keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    nesting_markers: &["CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SSE_PORT"],
};

pub(super) const FORMAT: Format =
    Format { names: &["claude-json"], line_bytes_max: 8 * MIB, emitter: || Box::<turn::Turn>::default() };

impl Agent for Claude {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tui(&self) -> Option<&'static dyn Tui> {
        Some(&tui::ClaudeTui)
    }

    fn quota(&self) -> Option<&'static dyn Quota> {
        Some(&quota::ClaudeQuota)
    }

    fn launch(&self, spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        Ok(recipe::launch(spec))
    }
}
