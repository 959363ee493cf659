//! Many seeds, on several threads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use crate::check::Violation;
use crate::plan::Plan;
use crate::tally::Tally;
use crate::{lock, simulate};

/// One seed in so many is played twice.
const REPLAYED_EVERY: u64 = 50;
/// Of real time. Simulated time stands still while a task spins, so only this can tell.
const STUCK_AFTER: Duration = Duration::from_secs(300);

pub enum Failure {
    Broke(Vec<Violation>),
    /// It gave another trace when played again.
    Diverged,
    Stuck,
}

#[derive(Default)]
pub struct Report {
    pub tally: Tally,
    pub failures: BTreeMap<u64, Failure>,
    /// Of the seeds that were played twice.
    pub hashes: BTreeMap<u64, String>,
}

/// Unless it is to `keep_going`, it starts no seed after one has failed. `progress` is called for each seed.
pub fn run(seeds: Range<u64>, threads: usize, keep_going: bool, progress: impl Fn()) -> Report {
    let mut unfinished: Vec<u64> = Vec::new();
    let queue = Arc::new(Mutex::new(seeds));
    let (tell, news) = mpsc::channel();
    for _ in 0..threads {
        let (queue, tell) = (queue.clone(), tell.clone());
        thread::spawn(move || {
            for seed in std::iter::from_fn(|| lock(&queue).next()) {
                let _ = tell.send((seed, None));
                let played = play(seed);
                if !keep_going && !played.failures.is_empty() {
                    *lock(&queue) = 0..0;
                }
                let _ = tell.send((seed, Some(played)));
            }
        });
    }
    drop(tell);

    let mut report = Report::default();
    while let Ok((seed, played)) = news.recv_timeout(STUCK_AFTER) {
        let Some(Report { tally, failures, hashes }) = played else {
            unfinished.push(seed);
            continue;
        };
        unfinished.retain(|&other| other != seed);
        report.tally.absorb(tally);
        report.failures.extend(failures);
        report.hashes.extend(hashes);
        progress();
    }
    report.failures.extend(unfinished.into_iter().map(|seed| (seed, Failure::Stuck)));
    report
}

fn play(seed: u64) -> Report {
    let plan = Plan::from_seed(seed);
    let outcome = simulate(&plan);
    let mut report = Report { tally: Tally::of(&plan, &outcome.trace), ..Report::default() };
    if !outcome.violations.is_empty() {
        report.failures.insert(seed, Failure::Broke(outcome.violations));
    } else if seed.is_multiple_of(REPLAYED_EVERY) {
        let hash = outcome.trace.hash();
        if simulate(&plan).trace.hash() != hash {
            report.failures.insert(seed, Failure::Diverged);
        }
        report.hashes.insert(seed, hash);
    }
    report
}
