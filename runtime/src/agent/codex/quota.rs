//! How to ask Codex for its quota.

use serde_json::json;

use super::settings::UNATTENDED_TUI;
use super::windows;
use crate::agent::json::{Lenient, parse};
use crate::agent::quota::{Quota, Reply, UsageScreen};
use crate::agent::tui::Invocation;

const INITIALIZE: u64 = 1;
const READ: u64 = 2;
/// JSON-RPC's code for a request that was understood, and failed.
const INTERNAL_ERROR: i64 = -32603;

pub(super) struct CodexQuota;

impl Quota for CodexQuota {
    fn request(&self) -> (Invocation, String) {
        let client = json!({"name": "iop", "version": env!("CARGO_PKG_VERSION")});
        let line = json!({"id": INITIALIZE, "method": "initialize", "params": {"clientInfo": client}});
        (Invocation::new(&["app-server"], &[]), line.to_string())
    }

    fn reply(&self, line: &str) -> Option<Reply> {
        let line = parse(line);
        // Its own requests count their ids from 0 too.
        if !line["method"].is_null() {
            return None;
        }
        let id = line["id"].as_u64()?;
        let error = &line["error"];
        Some(match id {
            INITIALIZE if error.is_null() => Reply::Write(vec![
                json!({"method": "initialized"}).to_string(),
                json!({"id": READ, "method": "account/rateLimits/read"}).to_string(),
            ]),
            _ if error["message"].text().contains("authentication required") => Reply::NoPlan,
            _ if error["code"] == INTERNAL_ERROR => Reply::Failed(error["message"].text().to_owned()),
            _ => match windows::of_rate_limits(&line["result"]["rateLimits"]) {
                windows if windows.is_empty() => Reply::Unknown,
                windows => Reply::Windows(windows),
            },
        })
    }

    fn screen(&self) -> UsageScreen {
        UsageScreen {
            invocation: Invocation::new(&UNATTENDED_TUI, &[]),
            clear: "",
            command: "/status",
            leave: &[],
        }
    }
}
