//! The parity suite, on the real CLIs.

use iop_tests::vendor::WAYS;

use super::{Real, on_agents};
use crate::parity::Subject;

on_agents!(the_same_calls_get_the_same_replies);
fn the_same_calls_get_the_same_replies(agent: &'static str) {
    let real = Real::start(agent);
    let heard = || {
        let request = real.last_request();
        format!("{} {}", request["system"], request["body"])
    };
    let like_an_api = ["claude", "codex"].contains(&agent);
    let subject = Subject {
        api: &real.api,
        target: agent,
        heard: &heard,
        real_turns: like_an_api,
        functions: like_an_api,
    };
    // Each call starts a CLI, so one way for each vendor must do.
    subject.check(&[WAYS[0], WAYS[3]]);
}
