//! The Agent Client Protocol: one client, which Gemini CLI, opencode and Cline each give a [`Dialect`].

mod auth;
mod client;
mod dialect;
mod permissions;
mod tools;
mod turn;
mod usage;

pub(super) use client::Client;
pub(super) use dialect::{Dialect, Retry};

use super::{About, Agent, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::domain::{ErrorKind, Failure};

/// Any program that speaks the protocol, started just as its profile says.
pub(super) struct Plain;

static ABOUT: About = About {
    name: "acp",
    title: "An ACP agent",
    tested_version: None,
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: false,
    functions: false,
    images: false,
    efforts: ["none", "max"],
    starts_ahead: false,
    resume: None,
    help: &[],
    metered_keys: &[],
    nesting_markers: &[],
};

impl Dialect for Plain {}

impl Agent for Plain {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn launch(&self, spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        if !spec.functions.is_empty() {
            return Err(Failure::new(ErrorKind::Unsupported, "an ACP agent cannot be given `tools`"));
        }
        let client = Client::new(&Plain, spec)
            .with_model_request(spec)
            .with_effort_request(spec)
            .with_system_in_prompt(spec)
            .with_authentication(spec);
        let mut launch = Launch::new(client);
        launch.add_args(&spec.args);
        Ok(launch)
    }
}
