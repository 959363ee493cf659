//! The names by which Codex knows the caller's functions. Where a function has the name of one of
//! its own tools, Codex offers and runs its own.

use std::collections::BTreeMap;

use crate::domain::Function;

const TOOL_NAME_BYTES_MAX: usize = 128;
const ALIAS_PREFIX: &str = "caller_";

/// Codex's tools that a setting removes. Those that the model catalog decides are removed there.
const SETTINGS_THAT_REMOVE: [(&str, &str); 6] = [
    ("exec_command", "features.shell_tool=false"),
    ("write_stdin", "features.shell_tool=false"),
    ("request_user_input", "tools.experimental_request_user_input.enabled=false"),
    ("request_permissions", "features.request_permissions_tool=false"),
    ("view_image", "features.view_image=false"),
    ("web_search", "web_search=disabled"),
];

/// Codex may have these, and nothing removes them alone.
const UNREMOVABLE: [&str; 4] =
    ["list_mcp_resources", "list_mcp_resource_templates", "read_mcp_resource", "update_plan"];

/// Codex drops a function of these names, even while its own tool is removed.
const RESERVED: [&str; 2] = ["exec_command", "shell_command"];

#[derive(Clone, Default)]
pub(super) struct FunctionNames {
    tool_by_function: BTreeMap<String, String>,
    function_by_tool: BTreeMap<String, String>,
}

impl FunctionNames {
    pub fn new(functions: &[Function]) -> Self {
        let mut names = Self::default();
        for (index, Function { name, .. }) in functions.iter().enumerate() {
            let mut tool =
                if needs_alias(name) { format!("{ALIAS_PREFIX}{index}_{name}") } else { name.clone() };
            tool.truncate(tool.floor_char_boundary(TOOL_NAME_BYTES_MAX));
            names.tool_by_function.insert(name.clone(), tool.clone());
            names.function_by_tool.insert(tool, name.clone());
        }
        names
    }

    /// A history may name a function that is no longer offered. That keeps its name.
    pub fn tool_name<'a>(&'a self, function: &'a str) -> &'a str {
        self.tool_by_function.get(function).map_or(function, String::as_str)
    }

    /// The caller's own name for `tool`, if it is one of the caller's functions.
    pub fn function_name(&self, tool: &str) -> Option<&str> {
        self.function_by_tool.get(tool).map(String::as_str)
    }

    pub fn contains(&self, function: &str) -> bool {
        self.tool_by_function.contains_key(function)
    }

    /// The settings that remove Codex's own tools of the same names.
    pub fn settings(&self) -> impl Iterator<Item = &'static str> {
        SETTINGS_THAT_REMOVE.into_iter().filter(|(tool, _)| self.contains(tool)).map(|(_, setting)| setting)
    }
}

fn needs_alias(name: &str) -> bool {
    let is_reserved = RESERVED.contains(&name) || name == "mcp" || name.starts_with("mcp__");
    // Otherwise it could equal another function's alias.
    let looks_like_alias =
        name.strip_prefix(ALIAS_PREFIX).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    is_reserved || looks_like_alias || UNREMOVABLE.contains(&name)
}
