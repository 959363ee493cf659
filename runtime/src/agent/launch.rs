//! How an agent's headless process is started.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Protocol;
use crate::run::{Approvals, Function};

/// All that is fixed for the life of a process. Two runs with equal specs can use the same one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// The run's working folder, with links resolved. A chat turn's is empty, and iop's to fill.
    pub cwd: PathBuf,
    /// A folder of iop's own, outside `cwd`. A conversation gets the same two folders every time.
    pub scratch: PathBuf,
    /// The child's environment, before the launch adds to it.
    pub env: BTreeMap<String, String>,
    /// The profile's `args`, for the launch to place. A chat turn has none.
    pub args: Vec<String>,
    pub model: Option<String>,
    pub system: Option<String>,
    /// False for a chat turn, and for a run that gets the caller's functions alone.
    pub builtin_tools: bool,
    pub functions: Vec<Function>,
    pub approvals: Approvals,
    /// The agent must keep the history, so that another process can resume it.
    pub conversation: bool,
    /// The agent's own id of the conversation to go on with.
    pub resume: Option<String>,
    /// Random, for a password that only this process knows.
    pub secret: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// The text of a settings file. Never a login.
    File(PathBuf),
    /// What the profile's command prints, given these arguments. It may be remembered.
    Printed(Vec<String>),
}

pub struct Launch {
    pub args: Vec<String>,
    /// `None` removes the variable.
    pub env: BTreeMap<String, Option<String>>,
    /// Written first, with their texts.
    pub files: Vec<(PathBuf, String)>,
    /// Made first: each original with its link.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub protocol: Box<dyn Protocol>,
}
