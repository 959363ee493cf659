//! Codex.

mod emitter;
mod functions;
mod items;
mod protocol;
mod quota;
mod recipe;
mod sandbox;
mod schema;
mod settings;
mod shell;
mod tui;
mod turn;
mod windows;

use super::launch::{Launch, Need, Spec};
use super::quota::Quota;
use super::tui::Tui;
use super::{About, Agent, Format, PROTOCOL_LINE_BYTES_MAX};
use crate::domain::Failure;
use crate::limits::MIB;

pub(super) struct Codex;

static ABOUT: About = About {
    name: "codex",
    title: "Codex",
    tested_version: Some("0.177.3"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: true,
    images: true,
    efforts: ["none", "xhigh"],
    starts_ahead: true,
    resume: Some(("resume", &["CODEX_HOME", "HOME"])),
    help: &[(&["app-server", "--help"], &["--config"]), (&["debug", "models", "--help"], &["--bundled"])],
    metered_keys: &["CODEX_API_KEY"],
    nesting_markers: &["CODEX_SANDBOX", "CODEX_SANDBOX_NETWORK_DISABLED", "CODEX_THREAD_ID"],
};

pub(super) const FORMAT: Format =
    Format { names: &["codex-json"], line_bytes_max: 4 * MIB, emitter: || Box::<emitter::Exec>::default() };

impl Agent for Codex {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn tui(&self) -> Option<&'static dyn Tui> {
        Some(&tui::CodexTui)
    }

    fn quota(&self) -> Option<&'static dyn Quota> {
        Some(&quota::CodexQuota)
    }

    fn needs(&self, spec: &Spec) -> Vec<Need> {
        recipe::needs(spec)
    }

    fn launch(&self, spec: &Spec, found: &[Option<String>]) -> Result<Launch, Failure> {
        recipe::launch(spec, found)
    }
}
