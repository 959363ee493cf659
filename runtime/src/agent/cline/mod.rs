//! Cline.

use super::{About, Agent, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::run::{ErrorKind, Failure};

pub(super) struct Cline;

static ABOUT: About = About {
    name: "cline",
    title: "Cline",
    tested_version: Some("3.0.76"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: false,
    help: &[(&["--help"], &["--acp"])],
    metered_keys: &[],
    nesting_markers: &[],
};

impl Agent for Cline {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn launch(&self, _spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        Err(Failure::new(ErrorKind::Unsupported, format!("{} cannot run headless yet", ABOUT.title)))
    }
}
