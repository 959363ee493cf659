//! How an agent's headless process is started.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::Protocol;
use crate::domain::{Approvals, Function, RawJson};

/// All that is fixed for the life of a process. Two runs with equal specs can use the same one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    /// The run's working folder, with links resolved. A chat turn's is empty, and iop's to fill.
    pub cwd: PathBuf,
    /// A folder of iop's own, outside `cwd`. A conversation gets the same two folders every time,
    /// except that with `builtin_tools` its first process may have had another `scratch`.
    pub scratch: PathBuf,
    /// The child's environment, before the launch adds to it.
    pub env: BTreeMap<String, String>,
    /// The profile's `args`, for the launch to place. A chat turn has none.
    pub args: Vec<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    /// That effort is left out where the model does not have it.
    pub effort_is_wish: bool,
    pub system: Option<String>,
    /// What the answer is to fit. The system prompt says so too, for an agent that cannot be given it.
    pub schema: Option<RawJson>,
    /// The process is started before its call, whose `system` and `schema` come by [`Protocol::assign`].
    pub ahead: bool,
    /// Its one turn has an image.
    pub images: bool,
    /// See [`Request::depth`](crate::domain::Request::depth).
    pub depth: u32,
    /// False for a chat turn, and for a run that gets the caller's functions alone.
    pub builtin_tools: bool,
    pub functions: Vec<Function>,
    pub approvals: Approvals,
    /// The commands that iop will allow, if the agent asks for them.
    pub allow: Vec<String>,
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
    /// The path with its links resolved, if something is there.
    Resolved(PathBuf),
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

impl Spec {
    /// The caller sends the whole history each time, so the agent must not put a summary in its place.
    pub(super) fn caller_keeps_history(&self) -> bool {
        !self.conversation && (!self.builtin_tools || !self.functions.is_empty())
    }

    /// What stands in for the agent's own system prompt when its tools are off.
    pub(super) fn chat_system(&self) -> &str {
        self.system
            .as_deref()
            .filter(|text| !text.trim().is_empty())
            .unwrap_or("You are a helpful assistant.")
    }

    /// The folder of an agent's own files: what `variable` names, or else `name` in the home folder.
    pub(super) fn own_folder(&self, variable: &str, name: &str) -> PathBuf {
        self.var(variable)
            .map_or_else(|| PathBuf::from(self.var("HOME").unwrap_or("/")).join(name), PathBuf::from)
    }

    /// A variable of the child's environment, unless it is empty.
    pub(super) fn var(&self, name: &str) -> Option<&str> {
        self.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }
}

impl Launch {
    pub(super) fn new(protocol: impl Protocol + 'static) -> Self {
        Self {
            args: Vec::new(),
            env: BTreeMap::new(),
            files: Vec::new(),
            links: Vec::new(),
            protocol: Box::new(protocol),
        }
    }

    pub(super) fn add_args(&mut self, args: &[impl AsRef<str>]) {
        self.args.extend(args.iter().map(|arg| arg.as_ref().to_owned()));
    }

    pub(super) fn set_var(&mut self, name: &str, value: impl Into<String>) {
        self.env.insert(name.to_owned(), Some(value.into()));
    }

    /// Sets a variable on which the owner may have other views.
    pub(super) fn suggest_var(&mut self, spec: &Spec, name: &str, value: &str) {
        if spec.var(name).is_none() {
            self.set_var(name, value);
        }
    }

    /// Hides a Git repository that `cwd` happens to lie in, and so that project's instructions.
    pub(super) fn hide_repository(&mut self, spec: &Spec) {
        self.set_var("GIT_CEILING_DIRECTORIES", spec.cwd.parent().unwrap_or(&spec.cwd).display().to_string());
        self.env.extend(["GIT_DIR", "GIT_WORK_TREE"].map(|name| (name.to_owned(), None)));
    }

    /// Gives the file's path, for an argument or a variable.
    pub(super) fn add_file(&mut self, path: PathBuf, text: impl Into<String>) -> String {
        let name = path.display().to_string();
        self.files.push((path, text.into()));
        name
    }
}

/// A function of the caller's as MCP describes a tool, which is Codex's form too.
pub(super) fn tool_of(function: &Function) -> Value {
    let mut schema = function.parameters.to_value().as_object().cloned().unwrap_or_default();
    // The model APIs take a schema with no type, but MCP drops the tool.
    schema.entry("type").or_insert("object".into());
    json!({"name": function.name, "description": function.description, "inputSchema": schema})
}
