//! The vocabulary of quota: what is left of an account's plan, and when it resets.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Window {
    /// Never empty: see [`Window::label_for`].
    pub label: String,
    /// From 0 to 100.
    pub remaining_percent: f64,
    /// The reset in the CLI's own words, where it was read from a screen.
    pub resets: Option<String>,
    pub resets_at: Option<Timestamp>,
    pub minutes: Option<u32>,
    /// The one model that this window counts for.
    pub model: Option<String>,
}

impl Window {
    /// The name of a window that the CLI does not name.
    pub fn label_for(minutes: Option<u32>) -> String {
        const DAY: u32 = 24 * 60;
        match minutes {
            None | Some(DAY) => "Daily limit".to_owned(),
            Some(minutes) if minutes == 7 * DAY => "Weekly limit".to_owned(),
            Some(minutes) if minutes % DAY == 0 => format!("{}d limit", minutes / DAY),
            Some(minutes) if minutes % 60 == 0 => format!("{}h limit", minutes / 60),
            Some(minutes) => format!("{minutes}m limit"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    /// The agent's structured request.
    Request,
    /// The usage screen of its TUI.
    Screen,
    /// What an ordinary run reported on the way.
    Run,
}

/// One look at an account. With no windows the quota is unknown, and `raw` is what the CLI said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub source: Source,
    pub windows: Vec<Window>,
    pub raw: Option<String>,
}

/// What the edge knows of one account.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AccountUsage {
    pub node: String,
    pub target: String,
    /// Absent, like `read_at`, until there is a reading.
    pub source: Option<Source>,
    pub read_at: Option<Timestamp>,
    pub windows: Vec<Window>,
    pub raw: Option<String>,
    /// Why there is no fresh reading. The fields above are then the last good one.
    pub error: Option<String>,
    /// False where the CLI has no way to tell its quota, so that only the fields below are known.
    pub readable: bool,
    /// Until when the account gets no work.
    pub spent_until: Option<Timestamp>,
    /// Tokens of the runs that completed on this account.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub last_quota_error: Option<QuotaError>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaError {
    pub at: Timestamp,
    pub message: String,
}

/// What the runs that ended on one target within one hour have used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HourlyUse {
    /// Its start.
    pub hour: Timestamp,
    pub target: String,
    pub runs: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}
