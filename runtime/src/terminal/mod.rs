//! What a program writes to a terminal, read as a person would see it. Nothing here does I/O.

mod parser;
mod plain;
mod screen;
mod signal;

pub use plain::PlainText;
pub use screen::Screen;
pub use signal::{Signal, State};
