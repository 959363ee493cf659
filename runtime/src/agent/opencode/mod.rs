//! opencode.

use super::{About, Agent, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::run::{ErrorKind, Failure};

pub(super) struct Opencode;

static ABOUT: About = About {
    name: "opencode",
    title: "opencode",
    tested_version: Some("1.19.5"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: false,
    help: &[(&["acp", "--help"], &["--pure"])],
    metered_keys: &[],
    nesting_markers: &["OPENCODE", "OPENCODE_PID"],
};

impl Agent for Opencode {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn launch(&self, _spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        Err(Failure::new(ErrorKind::Unsupported, format!("{} cannot run headless yet", ABOUT.title)))
    }
}
