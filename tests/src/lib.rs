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
mod postgres;
mod process;
mod relay;
mod sandbox;
mod terminal;
pub mod vendor;

pub use api::{Api, EventStream, Reply, Sse, text_of, types_of};
pub use fleet::{API_TOKEN, Fleet, NODE, Setup};
pub use model_api::ModelApi;
pub use port::Port;
pub use postgres::{DATABASE_PASSWORD, Postgres};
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

/// For a snapshot: hides ids, builds, ports, times and temporary paths, and so the widths of columns too.
pub fn steady(text: &str) -> String {
    let varying = [
        (r"[0-9a-f]{8}-[0-9a-f-]{27}", "[id]"),
        (r"\br[0-9a-f]{8}\b", "[short]"),
        (r"\d+\.\d+\.\d+ \(\w+\)", "[build]"),
        (r"127\.0\.0\.1:\d+", "[address]"),
        (r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", "[date]"),
        (r"\b\d+(\.\d)?[sm]\b", "[time]"),
        (r"/\S*/iop-\w{6}\b", "[sandbox]"),
        (r"(\S)  +", "$1  "),
        (r"(?m)^ {8,}", "        "),
        (r"(?m) +$", ""),
    ];
    let hide =
        |text: String, (pattern, shown)| regex::Regex::new(pattern).unwrap().replace_all(&text, shown).into();
    varying.into_iter().fold(text.to_owned(), hide)
}
