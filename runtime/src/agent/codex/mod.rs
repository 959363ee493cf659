//! Codex.

mod quota;
mod tui;

use super::quota::Quota;
use super::tui::Tui;
use super::{About, Agent, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::run::{ErrorKind, Failure};

pub(super) struct Codex;

static ABOUT: About = About {
    name: "codex",
    title: "Codex",
    tested_version: Some("0.177.3"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: true,
    help: &[(&["app-server", "--help"], &["--config", "--disable"])],
    metered_keys: &["CODEX_API_KEY", "OPENAI_API_KEY"],
    nesting_markers: &["CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_THREAD_ID"],
};

impl Agent for Codex {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tui(&self) -> Option<&'static dyn Tui> {
        Some(&Self)
    }

    fn quota(&self) -> Option<&'static dyn Quota> {
        Some(&Self)
    }

    fn launch(&self, _spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        Err(Failure::new(ErrorKind::Unsupported, format!("{} cannot run headless yet", ABOUT.title)))
    }
}
