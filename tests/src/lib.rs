//! A harness that runs iop's built binaries, over real TCP and PTYs.
//!
//! ```no_run
//! use iop_tests::{Fleet, json};
//!
//! let mut fleet = Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).start();
//! let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": "hello"}));
//! fleet.edge.restart();
//! assert_eq!(fleet.api.ended(&id)["state"], "complete");
//! assert_eq!(fleet.iop(&["run", "-t", "mock-echo", "hi"]).success(), "hi\n");
//! ```
//!
//! Whatever a test starts is ended when it is dropped, and prints its output if the test is failing.

mod api;
mod fleet;
mod model_api;
mod port;
mod process;
mod relay;
mod sandbox;
mod terminal;
pub mod vendor;

pub use api::{Api, EventStream, Reply, Sse, text_of, types_of};
pub use fleet::{API_TOKEN, Fleet, NODE, Setup};
pub use model_api::ModelApi;
pub use port::Port;
pub use process::{Output, Process, Program, is_alive};
pub use relay::Relay;
pub use rustix::process::Signal;
pub use sandbox::{Sandbox, binary};
pub use serde_json::{Value, json};
pub use terminal::Terminal;

use std::time::{Duration, Instant};

/// How long any condition may take. It is only ever used up by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `found` gives a value. `what` completes "gave up waiting for".
#[track_caller]
pub fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Like `assert!(text.contains(part))`, but it shows the text.
#[track_caller]
pub fn assert_contains(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}
