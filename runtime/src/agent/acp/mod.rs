//! An ACP agent.

use super::{About, Agent, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::run::{ErrorKind, Failure};

pub(super) struct Plain;

static ABOUT: About = About {
    name: "acp",
    title: "An ACP agent",
    tested_version: None,
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: false,
    functions: false,
    help: &[],
    metered_keys: &[],
    nesting_markers: &[],
};

impl Agent for Plain {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn launch(&self, _spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        Err(Failure::new(ErrorKind::Unsupported, format!("{} cannot run headless yet", ABOUT.title)))
    }
}
