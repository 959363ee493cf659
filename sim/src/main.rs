//! `just sim`.

use std::error::Error;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use iop_sim::batch::{self, Failure};
use iop_sim::plan::Plan;
use iop_sim::scenarios;
use iop_sim::{Outcome, needed_faults, simulate};

const SEEDS_DEFAULT: u64 = 4000;
/// How many of the seeds that were played twice are also played in another process.
const REPLAYED_ELSEWHERE: usize = 3;

/// Plays the named scenarios, then a batch of seeds, and checks every promise after each.
#[derive(Parser)]
#[command(name = "just sim")]
struct Arguments {
    /// Replay one seed, and print its timeline
    #[arg(long, conflicts_with_all = ["scenario", "seeds", "from"])]
    seed: Option<u64>,
    /// Keep only the seed's faults with these numbers; with no number, keep none
    #[arg(long, requires = "seed", value_delimiter = ',', num_args = 0..)]
    faults: Option<Vec<usize>>,
    /// Replay one scenario, and print its timeline
    #[arg(long, value_name = "NAME", conflicts_with_all = ["seeds", "from"])]
    scenario: Option<String>,
    /// The size of the batch. With this or --from, a path that is never reached is no failure
    #[arg(long, value_name = "N")]
    seeds: Option<u64>,
    /// The batch's first seed [default: 0]
    #[arg(long, value_name = "SEED")]
    from: Option<u64>,
    /// [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Leave the scenarios out
    #[arg(long)]
    no_scenarios: bool,
    /// Report a seed that fails with all its faults
    #[arg(long)]
    no_shrink: bool,
    /// List every seed that fails, in place of stopping at the first
    #[arg(long)]
    keep_going: bool,
}

/// Whether everything held.
type Verdict = Result<bool, Box<dyn Error>>;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if !cfg!(tokio_unstable) {
        eprintln!("warning: built without `--cfg tokio_unstable`, so seeds will not replay; unset RUSTFLAGS");
    }
    let out = &mut io::stdout();
    let verdict = match (arguments.seed, &arguments.scenario) {
        (Some(seed), _) => replay_seed(out, seed, arguments.faults.as_deref()),
        (_, Some(name)) => replay_scenario(out, name),
        _ => play_all(out, &arguments),
    };
    match verdict {
        Ok(held) => ExitCode::from(u8::from(!held)),
        Err(error)
            if error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn replay_seed(out: &mut impl Write, seed: u64, kept: Option<&[usize]>) -> Verdict {
    let whole = Plan::from_seed(seed);
    let all = Vec::from_iter(0..whole.faults.len());
    let kept = kept.unwrap_or(&all);
    if let Some(unknown) = kept.iter().find(|number| !all.contains(number)) {
        return Err(format!("seed {seed} has no fault {unknown}; its faults are {all:?}").into());
    }
    writeln!(
        out,
        "seed {seed}: ticks of {:?}, {} runs, {} tasks, lost after {:?}",
        whole.tick,
        whole.runs.len(),
        whole.tasks.len(),
        whole.lost_after
    )?;
    for (number, node) in whole.nodes.iter().enumerate() {
        writeln!(out, "node-{number}: {:?}, {} at once", node.profiles, node.max_runs)?;
    }
    kept.iter().try_for_each(|&number| writeln!(out, "fault {number}: {:?}", whole.faults[number]))?;
    let outcome = simulate(&whole.keeping(kept));
    print_timeline(out, &outcome, outcome.violations.iter().map(ToString::to_string).collect())
}

fn replay_scenario(out: &mut impl Write, name: &str) -> Verdict {
    let Some(scenario) = scenarios::all().find(|scenario| scenario.name == name) else {
        let names: Vec<_> = scenarios::all().map(|scenario| scenario.name).collect();
        return Err(format!("there is no scenario `{name}`; pick one of:\n  {}", names.join("\n  ")).into());
    };
    let (outcome, complaints) = scenario.play();
    print_timeline(out, &outcome, complaints)
}

fn print_timeline(out: &mut impl Write, outcome: &Outcome, complaints: Vec<String>) -> Verdict {
    outcome.trace.timeline().try_for_each(|entry| writeln!(out, "{entry}"))?;
    complaints.iter().try_for_each(|complaint| writeln!(out, "BROKEN {complaint}"))?;
    writeln!(out, "trace {}", outcome.trace.hash())?;
    Ok(complaints.is_empty())
}

fn play_all(out: &mut impl Write, arguments: &Arguments) -> Verdict {
    if !arguments.no_scenarios && !play_scenarios(out)? {
        return Ok(false);
    }
    let (first, count) = (arguments.from.unwrap_or(0), arguments.seeds.unwrap_or(SEEDS_DEFAULT));
    let threads = arguments.threads.map_or_else(std::thread::available_parallelism, Ok)?.get();
    let bar = ProgressBar::new(count)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} seeds, {eta} left")?);
    let began = Instant::now();
    let mut report =
        batch::run(first..first.saturating_add(count), threads, arguments.keep_going, || bar.inc(1));
    bar.finish_and_clear();
    let took = began.elapsed().as_secs_f64();

    for (&seed, hash) in report.hashes.iter().take(REPLAYED_ELSEWHERE) {
        let replay = Command::new(std::env::current_exe()?).args(["--seed", &seed.to_string()]).output()?;
        if !replay.stdout.ends_with(format!("trace {hash}\n").as_bytes()) {
            report.failures.insert(seed, Failure::Diverged);
        }
    }
    let unreached = report.tally.unreached_paths()?;
    if report.failures.is_empty() || arguments.keep_going {
        writeln!(
            out,
            "{}\n{took:.0} s on {threads} threads; {} seeds played twice",
            report.tally,
            report.hashes.len()
        )?;
    }
    for (&seed, failure) in report.failures.iter().take(if arguments.keep_going { usize::MAX } else { 1 }) {
        explain(out, seed, failure, !arguments.keep_going && !arguments.no_shrink)?;
    }
    let must_cover = arguments.seeds.is_none() && arguments.from.is_none();
    if report.failures.is_empty() && must_cover && !unreached.is_empty() {
        writeln!(
            out,
            "FAILED no seed reached {}; make plans that do, in sim/src/plan/draw.rs",
            unreached.join(", ")
        )?;
        return Ok(false);
    }
    Ok(report.failures.is_empty())
}

fn play_scenarios(out: &mut impl Write) -> Verdict {
    let mut held = true;
    for scenario @ scenarios::Scenario { name, .. } in scenarios::all() {
        let (_, complaints) = scenario.play();
        writeln!(
            out,
            "{:6} {}",
            if complaints.is_empty() { "ok" } else { "FAILED" },
            name.replace('_', " ")
        )?;
        if !complaints.is_empty() {
            writeln!(out, "       {}\n       just sim --scenario {name}", complaints.join("\n       "))?;
            held = false;
        }
    }
    writeln!(out)?;
    Ok(held)
}

fn explain(out: &mut impl Write, seed: u64, failure: &Failure, shrink: bool) -> io::Result<()> {
    let command = format!("just sim --seed {seed}");
    match failure {
        Failure::Diverged => {
            writeln!(out, "FAILED seed {seed} gave two traces; compare two runs of\n  {command}")
        }
        Failure::Stuck => writeln!(
            out,
            "FAILED seed {seed} never finished: a task spins, or the checker panicked\n  {command}"
        ),
        Failure::Broke(violations) => {
            let mut distinct = violations.clone();
            distinct.dedup_by_key(|violation| violation.promise);
            distinct
                .iter()
                .try_for_each(|violation| writeln!(out, "FAILED seed {seed} broke {violation}"))?;
            if !shrink {
                return Ok(());
            }
            let plan = Plan::from_seed(seed);
            let needed = needed_faults(&plan, violations[0].promise);
            writeln!(out, "It needs {} of its {} faults:", needed.len(), plan.faults.len())?;
            needed.iter().try_for_each(|&number| writeln!(out, "  {:?}", plan.faults[number]))?;
            let numbers: Vec<_> = needed.iter().map(ToString::to_string).collect();
            writeln!(out, "{}", format!("{command} --faults {}", numbers.join(",")).trim_end())
        }
    }
}
