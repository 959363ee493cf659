//! The parity suite, on the real CLIs.

use iop_tests::vendor::{RESPONSES, WAYS};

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
    // Each call takes a process, which three of the CLIs need seconds to start.
    let ways = [WAYS[3], WAYS[0], RESPONSES[1]];
    subject.check(if like_an_api { &ways } else { &ways[..1] });
}
