//! What people see, in the console and from the `iop` commands.
//!
//! Text from an agent, a node or an edge passes through [`text::safe`] or [`text::line`] on its way.
#![allow(clippy::disallowed_methods, reason = "the command-line programs are not simulated")]

mod approvals;
pub mod denials;
mod patch;
mod printer;
pub mod quota;
mod table;
pub mod tables;
pub mod targets;
pub mod task_progress;
pub mod task_tables;
pub mod text;
pub mod times;
mod view;
mod watch;

pub use approvals::{Answers, Keyboard};
pub use patch::{LineKind, Lines, PatchPainter};
pub use printer::{Paint, Printer, Stream};
pub use table::Table;
pub use view::{Form, View, tool_call};
pub use watch::{Control, Update, Watch, Watched};
