//! The names by which Claude Code knows the caller's functions.

use std::collections::BTreeSet;

use crate::domain::Function;

/// The MCP server that offers the functions, and what Claude Code puts before their names.
pub(super) const SERVER: &str = "caller";
const PREFIX: &str = "mcp__caller__";
/// Claude Code drops a tool with a longer name, and says nothing.
const TOOL_NAME_BYTES_MAX: usize = 128;

#[derive(Clone, Default)]
pub(super) struct FunctionNames {
    names: BTreeSet<String>,
    prefix: &'static str,
}

impl FunctionNames {
    /// The prefix stays if every name has room for it. Without it, Claude Code treats a function
    /// called `Read` or `Write` partly as its own tool of that name.
    pub fn new(functions: &[Function]) -> Self {
        let names: BTreeSet<_> = functions.iter().map(|function| function.name.clone()).collect();
        let has_room = names.iter().all(|name| PREFIX.len() + name.len() <= TOOL_NAME_BYTES_MAX);
        Self { names, prefix: if has_room { PREFIX } else { "" } }
    }

    pub fn is_prefixed(&self) -> bool {
        !self.prefix.is_empty()
    }

    pub fn tool_name(&self, function: &str) -> String {
        format!("{}{function}", self.prefix)
    }

    /// The caller's own name for `tool`, if it is one of the caller's functions.
    pub fn function_name<'a>(&self, tool: &'a str) -> Option<&'a str> {
        tool.strip_prefix(self.prefix).filter(|name| self.names.contains(*name))
    }

    /// The names that a tool of Claude Code's, or of one of the owner's MCP servers, may have too.
    pub fn possible_clashes(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str).filter(|name| match name.strip_prefix("mcp__") {
            // A rule that names the caller's own server would remove its functions.
            Some(rest) => !rest.starts_with(SERVER),
            None => name.starts_with(|first: char| first.is_ascii_uppercase()),
        })
    }
}
