//! Makes the working folder's protected files read-only in Codex's sandbox.
//!
//! Only those that exist can be named. For a missing one Codex puts an empty file in the project
//! during each command, and on a symbolic link it runs no command at all.

use std::path::Path;

use serde_json::{Value, json};

use crate::agent::json::Lenient;
use crate::agent::launch::Need;
use crate::agent::protected::PROTECTED;

const PROFILE: &str = "iop";
const PROFILE_WITH_NETWORK: &str = "iop-network";

/// The sandbox guards these by itself.
const GUARDED: [&str; 3] = [".git", ".codex", ".agents/plugins"];

pub(super) fn needs(cwd: &Path) -> impl Iterator<Item = Need> {
    PROTECTED.iter().filter(|name| !GUARDED.contains(name)).map(|name| Need::Resolved(cwd.join(name)))
}

/// The settings that define the permission profiles. None if there is nothing to protect.
pub(super) fn settings<'a>(cwd: &Path, existing: impl Iterator<Item = &'a str>) -> Vec<String> {
    let is_inside = |path: &&str| Path::new(path).parent().is_some_and(|parent| parent.starts_with(cwd));
    // Codex takes such a path for a pattern, and refuses to start.
    let is_pattern = |path: &&str| path.contains(['*', '?', '[', ']']);
    let mut read_only: toml::Table = existing
        .filter(|path| is_inside(path) && !is_pattern(path))
        .map(|path| (path.to_owned(), "read".into()))
        .collect();
    if read_only.is_empty() {
        return Vec::new();
    }
    read_only.insert(":slash_tmp".to_owned(), "read".into());
    vec![
        format!("default_permissions=\"{PROFILE}\""),
        format!(
            "permissions.{PROFILE}={{extends=\":workspace\",filesystem={}}}",
            toml::Value::Table(read_only)
        ),
        format!("permissions.{PROFILE_WITH_NETWORK}={{extends=\"{PROFILE}\",network={{enabled=true}}}}"),
    ]
}

/// The parameters of `turn/start` that pick a profile. A profile ignores the network and the further
/// folders that the owner's settings allow, so those are taken from the thread as it was `opened`.
pub(super) fn turn_parameters(opened: &Value) -> Value {
    let sandbox = &opened["sandbox"];
    let profile = if sandbox["networkAccess"] == true { PROFILE_WITH_NETWORK } else { PROFILE };
    let roots = [opened["runtimeWorkspaceRoots"].items(), sandbox["writableRoots"].items()].concat();
    json!({"permissions": profile, "runtimeWorkspaceRoots": roots})
}
