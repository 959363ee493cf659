//! How to ask Claude Code for its quota.

use serde_json::json;

use super::windows::window;
use crate::agent::json::{Lenient, parse};
use crate::agent::quota::{Quota, Reply, UsageScreen};
use crate::agent::tui::{CLEAR_LINE, ENTER, ESCAPE, Invocation};

const REQUEST_ID: &str = "u1";
/// Keeps a probe out of the owner's history and list of sessions.
const NO_HISTORY: [(&str, &str); 1] = [("CLAUDE_CODE_SKIP_PROMPT_HISTORY", "1")];

pub(super) struct ClaudeQuota;

impl Quota for ClaudeQuota {
    fn request(&self) -> (Invocation, String) {
        let args = [
            ["--print", "--verbose"],
            ["--input-format", "stream-json"],
            ["--output-format", "stream-json"],
            ["--no-session-persistence", "--strict-mcp-config"],
        ];
        let line =
            json!({"type": "control_request", "request_id": REQUEST_ID, "request": {"subtype": "get_usage"}});
        (Invocation::new(args.as_flattened(), &NO_HISTORY), line.to_string())
    }

    fn reply(&self, line: &str) -> Option<Reply> {
        let line = parse(line);
        let response = &line["response"];
        if line["type"] != "control_response" || response["request_id"] != REQUEST_ID {
            return None;
        }
        let usage = &response["response"];
        let limits = usage["rate_limits"].as_object().into_iter().flatten();
        let windows: Vec<_> = limits
            .filter_map(|(key, limit)| {
                window(key, limit["utilization"].as_f64()?, limit["resets_at"].text().parse().ok())
            })
            .collect();
        Some(match usage["rate_limits_available"].as_bool() {
            _ if !windows.is_empty() => Reply::Windows(windows),
            Some(false) => Reply::NoPlan,
            Some(true) if usage["rate_limits"].is_null() => Reply::Failed(
                "it could not fetch the quota; check its network, and that \
                 CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC is not set"
                    .to_owned(),
            ),
            _ => Reply::Unknown,
        })
    }

    fn screen(&self) -> UsageScreen {
        UsageScreen {
            invocation: Invocation::new(&[], &NO_HISTORY),
            clear: CLEAR_LINE,
            command: "/usage",
            leave: &[ESCAPE, CLEAR_LINE, "/exit", ENTER],
        }
    }
}
