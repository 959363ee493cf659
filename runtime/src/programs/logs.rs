//! The log on stderr, which never makes an edge or a node wait.

use std::io;
use std::sync::OnceLock;

use tracing_subscriber::EnvFilter;

use crate::display::{Printer, Stream, text};

static LOG: OnceLock<Printer> = OnceLock::new();

/// `RUST_LOG` sets the level. Without it, a console that shares the screen gets warnings alone.
pub fn start(has_console: bool) {
    let shares_screen = has_console && crate::console::is_on_terminal() && Stream::Err.is_terminal();
    let default = if shares_screen { "warn" } else { "warn,iop=info" };
    let chosen = std::env::var(EnvFilter::DEFAULT_ENV).ok().filter(|levels| !levels.is_empty());
    let filter = EnvFilter::new(chosen.as_deref().unwrap_or(default));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(false)
        .with_writer(|| Line)
        .init();
}

/// Gives a slow reader of the log a short time to take the rest.
pub async fn flush() {
    if let Some(log) = LOG.get() {
        log.farewell().await;
    }
}

struct Line;

impl io::Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.get_or_init(Printer::start).offer(Stream::Err, text::safe(&String::from_utf8_lossy(bytes)));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
