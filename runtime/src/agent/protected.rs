//! The files that are no ordinary edits.

/// Files and folders that make Git, an agent or a shell run commands, so that to edit one is to run
/// a command later. They count at any depth, and for every agent, since one can write another's.
pub const PROTECTED: &[&str] = &[
    ".git",
    ".gitconfig",
    ".githooks",
    ".husky",
    ".config/git",
    ".agents/plugins",
    ".mcp.json",
    ".claude",
    ".claude.json",
    ".codex",
    ".gemini",
    ".opencode",
    "opencode.json",
    "opencode.jsonc",
    ".config/opencode",
    ".cline",
    ".clinerules/hooks",
    "cline/hooks",
    "cline/plugins",
    ".bash_profile",
    ".bashrc",
    ".profile",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];
