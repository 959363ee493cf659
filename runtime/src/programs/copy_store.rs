//! `iop copy-store`.

use std::path::Path;

use super::{Ending, Program, Stop};
use crate::config::{self, DatabaseUrl, StorePlace};
use crate::display::{Form, View, text};
use crate::store::edge::copy::{Progress, copy};

#[derive(clap::Args)]
pub struct Arguments {
    /// An edge's data folder, a postgres:// URL, or an edge.yaml, which keeps a password out of the process list
    from: String,
    /// Likewise. It must hold no edge's data yet
    to: String,
}

pub async fn copy_store(program: &Program, arguments: Arguments) -> Ending {
    let (from, to) = (place(program, &arguments.from, "FROM")?, place(program, &arguments.to, "TO")?);
    if from.to_string() == to.to_string() {
        return Err(Stop::Usage(format!("FROM and TO both name the store at {from}")));
    }
    let (mut view, progress) = (View::new(&program.printer, Form::Progress), Progress::default());
    let percent = || Some(format!("{}%", (100 * progress.done.get()).checked_div(progress.total.get())?));
    let copied = view.during_with("the copy", percent, copy(&program.host, &from, &to, &progress)).await;
    view.clear();
    let counts = copied.map_err(Stop::failed)?;
    let count = |table, noun| {
        text::count(
            counts.iter().find(|(name, _)| *name == table).map_or(0, |(_, rows)| *rows as usize),
            noun,
        )
    };
    let what = [count("runs", "run"), count("tasks", "task"), count("artifacts", "artifact")].join(", ");
    program.printer.out(text::safe(&format!(
        "Copied {what} and all else to {to}, and checked every row.\n\
         Start the edge on the new store. The old one is still there; start no edge on it again.\n"
    )));
    Ok(())
}

fn place(program: &Program, argument: &str, name: &str) -> Result<StorePlace, Stop> {
    let path = Path::new(argument);
    if argument.contains("://") {
        let url: DatabaseUrl = argument.parse().map_err(|why| Stop::Usage(format!("{name} {why}")))?;
        Ok(StorePlace::Postgres(Box::new(url)))
    } else if path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml") {
        let config = program.accept(config::File::read(path)?.edge()?);
        config.store_place(&program.host.spawner.environment()).map_err(Stop::Usage)
    } else {
        let folder = path.parent().filter(|_| path.ends_with("edge.db")).unwrap_or(path);
        Ok(StorePlace::Sqlite(std::path::absolute(Path::new(".").join(folder)).map_err(Stop::failed)?))
    }
}
