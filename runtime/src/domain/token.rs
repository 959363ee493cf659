//! The API's tokens beside the edge's own, and what each may do.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Its JSON form is what the edge stores, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub name: String,
    pub scope: Scope,
    /// The SHA-256 of its secret, in hex. Unlike its name, no later token has it.
    pub digest: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Everything, which includes running commands on the nodes
    #[default]
    Full,
    /// The OpenAI- and Anthropic-compatible routes, without any CLI's own tools
    Chat,
    /// Look at everything, and change nothing
    Read,
}
