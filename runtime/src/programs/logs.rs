//! The log on stderr, which never makes an edge or a node wait.

use std::io;
use std::sync::OnceLock;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use crate::display::{Printer, Stream, text};

static LOG: OnceLock<Printer> = OnceLock::new();

/// `RUST_LOG` sets the level. Without it, a console that shares the screen gets warnings alone.
pub fn start(has_console: bool) {
    let shares_screen = has_console && crate::console::is_on_terminal() && Stream::Err.is_terminal();
    let level = if shares_screen { LevelFilter::WARN } else { LevelFilter::INFO };
    let filter = EnvFilter::builder().with_default_directive(level.into()).from_env_lossy();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(false)
        .with_writer(|| Line)
        .init();
}

pub async fn farewell() {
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
