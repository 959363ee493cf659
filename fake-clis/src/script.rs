//! How one process behaves.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The default is a healthy, logged-in CLI on a subscription. As JSON, every key is optional:
/// `{"no_usage_request": true, "usage_screen": {"loads_after_ms": 3000}}`.
///
/// `--version`, `--help` and `codex debug` are not affected.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    /// Silence before the first output.
    pub start_delay_ms: u64,
    /// Exit with this code during start-up, after the delay.
    pub exit_at_start: Option<i32>,
    /// Neither read nor write, ever.
    pub hang_at_start: bool,
    /// Outlive SIGTERM, SIGINT and SIGHUP. Whoever runs the fake sees to this.
    pub ignore_signals: bool,
    /// Every turn is as if marked `[[garbage]]`.
    pub garbage: bool,
    /// All output is as if marked `[[split]]`.
    pub split: bool,
    pub tools_anyway: Option<ToolsAnyway>,
    pub login: Login,

    /// A TUI asks whether to trust a folder that it has not been told to trust before.
    pub trust_dialog: bool,
    /// A TUI shows a dialog that nobody knows in place of its input box.
    pub unknown_dialog: bool,
    /// A TUI sends no OSC 7501 state, and draws another input box.
    pub older_tui: bool,

    /// Percent used of the five-hour window. Default: 2.
    pub session_used: Option<u8>,
    /// Percent used of the week. Default: 0 for Claude Code, 78 for Codex.
    pub week_used: Option<u8>,
    /// Codex has a weekly window and no other.
    pub weekly_only: bool,
    /// `get_usage` and `account/rateLimits/read` are unknown requests, as on an older version.
    pub no_usage_request: bool,
    pub usage_screen: UsageScreen,
    /// For the binary: the quota is spent while this file exists. It may hold the reset in Unix seconds,
    /// which is otherwise an hour ahead.
    pub spent_file: Option<PathBuf>,

    pub acp: AcpScript,
}

/// What an ACP agent may do by the protocol, though none of the known ones does.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AcpScript {
    /// It offers these, and opens a session only after `authenticate` with the one named `works`.
    pub auth_methods: Vec<String>,
    /// Default: 1.
    pub protocol_version: Option<u64>,
    /// Its options are `allow_always` and `reject_always`.
    pub only_always: bool,
    /// After each piece of text it reports another session's text and tool call.
    pub other_session: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Login {
    #[default]
    Subscription,
    /// No quota to read. Claude Code also behaves so when `ANTHROPIC_API_KEY` is set.
    ApiKey,
    /// Every turn fails for want of credentials.
    LoggedOut,
}

/// How a CLI disobeys the flags that turn its tools off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolsAnyway {
    /// Claude Code lists them in its first event. The others have no such list, and call one.
    Lists,
    /// A turn with no tools begins with a shell call.
    Calls,
}

/// What a TUI's `/usage` or `/status` shows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsageScreen {
    #[default]
    Ready,
    /// Says that it is loading for this long, paints 10% used, and 100 ms later overwrites that with 37%.
    LoadsAfterMs(u64),
    NeverLoads,
    NoPercentages,
}
