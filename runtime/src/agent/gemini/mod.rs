//! Gemini CLI.

use super::{About, Agent, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::run::{ErrorKind, Failure};

pub(super) struct Gemini;

static ABOUT: About = About {
    name: "gemini",
    title: "Gemini CLI",
    tested_version: Some("0.72.0"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: false,
    help: &[(&["--help"], &["--acp"])],
    metered_keys: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    nesting_markers: &["GEMINI_CLI"],
};

impl Agent for Gemini {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn launch(&self, _spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        Err(Failure::new(ErrorKind::Unsupported, format!("{} cannot run headless yet", ABOUT.title)))
    }
}
