//! All that iop knows of each CLI. Nothing here does I/O: lines go in, and [`Output`] comes out.

mod acp;
mod calls;
mod claude;
mod cline;
mod codex;
pub(crate) mod errors;
mod gemini;
mod history;
mod json;
mod launch;
mod lines;
mod login;
mod opencode;
pub mod protected;
mod protocol;
pub mod quota;
mod streamed;
#[cfg(test)]
mod tests;
pub mod tui;
pub mod view;

pub(crate) use errors::cannot_resume;
pub use history::as_one_prompt_with_system;
pub use launch::{Launch, Need, Spec};
pub use lines::Lines;
pub use login::Login;
pub use protocol::{Emitter, Output, Permission, Protocol};

use crate::domain::Failure;
use crate::limits::MIB;

/// A two-way protocol may echo a whole prompt, escaped, in one line.
const PROTOCOL_LINE_BYTES_MAX: usize = 16 * MIB;

/// The agents that a profile can name.
pub static AGENTS: &[&dyn Agent] =
    &[&claude::Claude, &codex::Codex, &gemini::Gemini, &opencode::Opencode, &cline::Cline, &acp::Plain];

/// The values of `output_format`.
pub static FORMATS: &[Format] =
    &[claude::FORMAT, codex::FORMAT, gemini::FORMAT, opencode::FORMAT, cline::FORMAT];

pub fn named(name: &str) -> Option<&'static dyn Agent> {
    AGENTS.iter().copied().find(|agent| agent.about().name == name)
}

pub fn format(name: &str) -> Option<&'static Format> {
    FORMATS.iter().find(|format| format.names.contains(&name))
}

pub trait Agent: Send + Sync {
    fn about(&self) -> &'static About;

    /// What [`Agent::launch`] has to be told first.
    fn needs(&self, _spec: &Spec) -> Vec<Need> {
        Vec::new()
    }

    /// How to start a headless process. `found` answers `needs` in order; `None` is a missing file.
    fn launch(&self, spec: &Spec, found: &[Option<String>]) -> Result<Launch, Failure>;

    fn tui(&self) -> Option<&'static dyn tui::Tui> {
        None
    }

    fn quota(&self) -> Option<&'static dyn quota::Quota> {
        None
    }
}

pub struct About {
    /// The value of `agent`, and the usual command.
    pub name: &'static str,
    pub title: &'static str,
    /// Absent for a protocol with no one program behind it, which is never looked for on `PATH`.
    pub tested_version: Option<&'static str>,
    pub line_bytes_max: usize,
    /// Its tools can be turned off.
    pub chat: bool,
    /// It can be given the caller's functions.
    pub functions: bool,
    /// An image reaches its model.
    pub images: bool,
    /// The least and the most effort that it takes.
    pub efforts: [&'static str; 2],
    /// Without its tools, it can be started [ahead](Spec::ahead) of any call.
    pub starts_ahead: bool,
    /// The argument before a session's id that opens it in the TUI, and the variables that say where sessions are.
    pub resume: Option<(&'static str, &'static [&'static str])>,
    /// Arguments that print a help text, each with the flags in it that iop uses.
    pub help: &'static [(&'static [&'static str], &'static [&'static str])],
    /// Variables that move work from the subscription to metered billing.
    pub metered_keys: &'static [&'static str],
    /// Variables that make it think that it runs inside itself.
    pub nesting_markers: &'static [&'static str],
}

pub struct Format {
    pub names: &'static [&'static str],
    pub line_bytes_max: usize,
    pub emitter: fn() -> Box<dyn Emitter>,
}
