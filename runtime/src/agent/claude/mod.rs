//! Claude Code.

use super::{About, Agent, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::run::{ErrorKind, Failure};

pub(super) struct Claude;

static ABOUT: About = About {
    name: "claude",
    title: "Claude Code",
    tested_version: Some("2.1.358"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: true,
    help: &[(&["--help"], &["--print", "--output-format"])],
    metered_keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    nesting_markers: &["CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT", "CLAUDE_CODE_SSE_PORT"],
};

impl Agent for Claude {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn launch(&self, _spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        Err(Failure::new(ErrorKind::Unsupported, format!("{} cannot run headless yet", ABOUT.title)))
    }
}
