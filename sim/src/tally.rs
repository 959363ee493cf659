//! What a batch covered.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;
use std::{fmt, fs, io};

use iop::domain::Body;

use crate::history::{CheckoutStep, Death, Fact, LeaseStep, Step, TaskStep, Trace};
use crate::plan::Plan;

/// A line of the runtime that holds this marks a rare path, whose name follows.
const MARK: &str = "path = \"";

#[derive(Default)]
pub struct Tally {
    seeds: u64,
    simulated: Duration,
    runs: u64,
    tasks: BTreeMap<String, u64>,
    faults: BTreeMap<String, u64>,
    endings: BTreeMap<String, u64>,
    paths: BTreeMap<String, u64>,
}

impl Tally {
    pub fn of(plan: &Plan, trace: &Trace) -> Self {
        let mut tally = Self { seeds: 1, simulated: trace.elapsed, ..Self::default() };
        for fault in &plan.faults {
            count(&mut tally.faults, fault.kind(), 1);
        }
        for entry in &trace.entries {
            match &entry.fact {
                Fact::Run(_, Step::Stored(_)) => tally.runs += 1,
                Fact::Run(_, Step::Event(event)) => match &event.body {
                    Body::Complete { .. } => count(&mut tally.endings, "complete", 1),
                    Body::Error(failure) => count(&mut tally.endings, &failure.kind.to_string(), 1),
                    _ => {}
                },
                Fact::Task(_, TaskStep::Audited { task, .. }) => {
                    count(&mut tally.tasks, &task.state.to_string(), 1)
                }
                Fact::Checkout(_, _, CheckoutStep::Removed) => count(&mut tally.paths, "checkout removed", 1),
                Fact::Down(place, Death::Killed(seam)) => {
                    let program = if place.node().is_some() { "node" } else { "edge" };
                    count(&mut tally.paths, &format!("{program} killed: {seam:?}"), 1);
                }
                Fact::Lease(_, LeaseStep::Fenced(_)) => count(&mut tally.paths, "commit fenced off", 1),
                Fact::Logged { path: Some(path), .. } => count(&mut tally.paths, path, 1),
                _ => {}
            }
        }
        tally
    }

    pub fn absorb(&mut self, other: Self) {
        self.seeds += other.seeds;
        self.simulated += other.simulated;
        self.runs += other.runs;
        let tables = [
            (&mut self.faults, other.faults),
            (&mut self.endings, other.endings),
            (&mut self.tasks, other.tasks),
            (&mut self.paths, other.paths),
        ];
        for (table, more) in tables {
            more.into_iter().for_each(|(name, times)| count(table, &name, times));
        }
    }

    /// Gives a row to every path that the runtime's source marks, and returns those never reached.
    pub fn unreached_paths(&mut self) -> io::Result<Vec<String>> {
        let mut marked = BTreeSet::new();
        find_marks(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../runtime/src"), &mut marked)?;
        marked.iter().for_each(|path| count(&mut self.paths, path, 0));
        Ok(marked.into_iter().filter(|path| self.paths[path] == 0).collect())
    }
}

fn count(table: &mut BTreeMap<String, u64>, name: &str, times: u64) {
    *table.entry(name.to_owned()).or_default() += times;
}

fn find_marks(path: &Path, marked: &mut BTreeSet<String>) -> io::Result<()> {
    if path.is_dir() {
        return fs::read_dir(path)?.try_for_each(|entry| find_marks(&entry?.path(), marked));
    }
    if path.extension().is_some_and(|extension| extension == "rs") {
        let source = fs::read_to_string(path)?;
        let logs = source.split("debug!(").skip(1).filter_map(|call| call.trim_start().strip_prefix(MARK));
        marked.extend(logs.filter_map(|rest| Some(rest.split_once('"')?.0.to_owned())));
    }
    Ok(())
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = |total: f64| total / self.seeds.max(1) as f64;
        let (seconds, faults) = (self.simulated.as_secs_f64(), self.faults.values().sum::<u64>());
        writeln!(f, "{:44} {:>9}", "seeds", self.seeds)?;
        writeln!(f, "{:44} {:>7.1} h   {:.0} s a seed", "simulated time", seconds / 3600.0, each(seconds))?;
        writeln!(f, "{:44} {:>9}   {:.1} a seed", "runs", self.runs, each(self.runs as f64))?;
        writeln!(f, "{:44} {faults:>9}   {:.1} a seed", "faults", each(faults as f64))?;
        for (title, table) in [
            ("faults", &self.faults),
            ("endings", &self.endings),
            ("tasks in the end", &self.tasks),
            ("rare paths", &self.paths),
        ] {
            writeln!(f, "\n{title}")?;
            table.iter().try_for_each(|(name, times)| writeln!(f, "  {name:42} {times:>9}"))?;
        }
        Ok(())
    }
}
