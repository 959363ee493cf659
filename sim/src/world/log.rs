//! Puts the runtime's log lines and panics into the history of the simulation on their thread.

use std::cell::RefCell;
use std::fmt::{Debug, Write};
use std::sync::{Arc, Once};

use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use crate::history::{Fact, History};

thread_local! {
    static HISTORY: RefCell<Option<Arc<History>>> = const { RefCell::new(None) };
}

/// Runs `work` with this thread's log going to `history`, or to nowhere.
pub fn into<T>(history: Option<&Arc<History>>, work: impl FnOnce() -> T) -> T {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(install);
    let before = HISTORY.replace(history.cloned());
    let result = work();
    HISTORY.set(before);
    result
}

fn install() {
    tracing_subscriber::registry()
        .with(Targets::new().with_target("iop::", Level::DEBUG))
        .with(Recorder)
        .init();
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match HISTORY.with_borrow(Clone::clone) {
        Some(history) => history.record(Fact::Panicked(panic.to_string())),
        None => print(panic),
    }));
}

struct Recorder;

impl<S: Subscriber> Layer<S> for Recorder {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if let Some(history) = HISTORY.with_borrow(Clone::clone) {
            let mut line = Line::default();
            event.record(&mut line);
            history.record(Fact::Logged { path: line.path, text: line.text.trim_end().to_owned() });
        }
    }
}

#[derive(Default)]
struct Line {
    path: Option<String>,
    text: String,
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "path" => self.path = Some(value.to_owned()),
            _ => self.record_debug(field, &value),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let _ = match field.name() {
            "message" => write!(self.text, "{value:?} "),
            name => write!(self.text, "{name}={value:?} "),
        };
    }
}
