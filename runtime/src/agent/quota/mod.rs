//! What a probe has to know of an agent's quota: its structured request, and its usage screen.

mod length;
mod reset;
mod screen;
#[cfg(test)]
mod tests;

pub use reset::{Calendar, reset_in};
pub use screen::{Loading, Panel};

use super::tui::Invocation;
use crate::domain::usage::Window;

pub trait Quota: Send + Sync {
    /// A headless process that can be asked, and the first line to write to it.
    fn request(&self) -> (Invocation, String);

    /// Reads one line of that process. `None` for one that is beside the point.
    fn reply(&self, line: &str) -> Option<Reply>;

    fn screen(&self) -> UsageScreen;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// More lines for the process.
    Write(Vec<String>),
    /// Never empty.
    Windows(Vec<Window>),
    /// It is logged in with an API key, or not at all.
    NoPlan,
    /// It does not know the request.
    Unknown,
    /// It knows the request, and says why it has no answer.
    Failed(String),
}

/// The way to a TUI's usage screen.
pub struct UsageScreen {
    pub invocation: Invocation,
    /// Typed first, to empty the input box.
    pub clear: &'static str,
    pub command: &'static str,
    /// Each is typed on its own, after the reading.
    pub leave: &'static [&'static str],
}
