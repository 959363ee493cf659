//! What a driver has to know of an agent's TUI.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::view::{Dialog, Looks};
use crate::domain::{Approvals, Failure};

pub trait Tui: Send + Sync {
    fn looks(&self) -> &'static Looks;

    fn launch(&self, spec: &TuiSpec) -> Invocation;

    /// The text to paste so that the prompt reaches the model as it is. `None` where there is none.
    fn literal(&self, prompt: &str) -> Option<String>;

    /// Reads one line that a hook wrote, while the turn of `prompt` is open.
    fn hook(&self, line: &str, prompt: &str) -> Hook;

    /// The tool that a permission dialog asks about. `None` for any other dialog. `message` is that
    /// of the state signal, if there was one.
    fn asks_for(&self, dialog: &Dialog, message: &str) -> Option<String>;

    /// The next keys towards a No that lets the turn go on. `None` where Esc is the only way.
    fn decline(&self, _dialog: &Dialog) -> Option<Press> {
        None
    }

    /// The error that these lines, all that a turn drew, end in.
    fn failure(&self, turn: &[String]) -> Option<Failure>;
}

pub struct TuiSpec<'a> {
    pub cwd: &'a Path,
    /// Hooks append their lines to this.
    pub hook_path: &'a Path,
    pub model: Option<&'a str>,
    pub approvals: Approvals,
}

/// What iop adds to a profile's command.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Invocation {
    pub args: Vec<String>,
    /// The profile's `env` has the last word.
    pub env: BTreeMap<&'static str, &'static str>,
}

impl Invocation {
    pub(super) fn new(args: &[&str], env: &[(&'static str, &'static str)]) -> Self {
        Self { args: args.iter().map(|&arg| arg.to_owned()).collect(), env: env.iter().copied().collect() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Hook {
    /// It only shows that hooks run.
    Other,
    /// A permission dialog is about to open.
    Asking {
        tool: String,
        input: Value,
    },
    /// The turn is over. A version may leave the text out.
    Answered(Option<String>),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Press {
    /// Leaves the dialog open, so that the result can be checked on the screen.
    Move(&'static str),
    /// Closes it.
    Confirm(String),
}

pub const ENTER: &str = "\r";
pub const ESCAPE: &str = "\x1b";
pub const DOWN: &str = "\x1b[B";
pub const CLEAR_LINE: &str = "\x15";

/// The keys that submit `text`. A newline alone never does, and Enter only after a paste.
pub fn submit(text: &str) -> String {
    format!("\x1b[200~{text}\x1b[201~{ENTER}")
}

/// `prompt` with the spaces that keep an input box from acting on it, which the box trims again.
/// `None` where it has a control character, which could end the paste and go on as keys.
pub(super) fn padded(prompt: &str) -> Option<String> {
    let prompt = prompt.replace("\r\n", "\n");
    if prompt.trim().is_empty() || prompt.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')) {
        return None;
    }
    let before = if prompt.starts_with(['!', '/']) { " " } else { "" };
    // Enter would pick from the list that such a word opens, or after a backslash break the line.
    let last_word = prompt.rsplit(char::is_whitespace).next().unwrap_or_default();
    let is_open = last_word.starts_with(['@', '$', ':', '/', '#']) || last_word.ends_with('\\');
    Some(format!("{before}{prompt}{}", if is_open { " " } else { "" }))
}

/// The path as one word for `sh`.
pub(super) fn shell_word(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
