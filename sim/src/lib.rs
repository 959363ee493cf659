//! A deterministic simulation that tries to break iop's promises.
//!
//! A [`plan::Plan`] is played by the [`world`], whose clients, stores and fakes fill a
//! [`history::Trace`], which [`check`] then judges. `docs/simulation.md` has the rest.

mod addresses;
pub mod batch;
pub mod check;
mod client;
mod dice;
pub mod history;
pub mod plan;
pub mod repository;
pub mod scenarios;
pub mod tally;
pub mod world;

use std::sync::{Mutex, MutexGuard, PoisonError};

use self::check::Violation;
use self::history::Trace;
use self::plan::Plan;

/// A plan, played and judged.
pub struct Outcome {
    pub trace: Trace,
    pub violations: Vec<Violation>,
}

pub fn simulate(plan: &Plan) -> Outcome {
    let trace = world::play(plan);
    Outcome { violations: check::check(plan, &trace), trace }
}

/// The positions of the faults without which the plan no longer breaks this promise.
pub fn needed_faults(plan: &Plan, promise: check::Promise) -> Vec<usize> {
    let breaks =
        |faults: &[usize]| simulate(&plan.keeping(faults)).violations.iter().any(|v| v.promise == promise);
    let mut needed: Vec<usize> = (0..plan.faults.len()).collect();
    // Dropping one fault can make another needless.
    loop {
        let before = needed.len();
        for position in (0..before).rev() {
            let dropped = needed.remove(position);
            if !breaks(&needed) {
                needed.insert(position, dropped);
            }
        }
        if needed.len() == before {
            return needed;
        }
    }
}

/// A simulation has one thread, and its history is still wanted after a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
