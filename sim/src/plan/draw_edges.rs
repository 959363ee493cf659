//! Standbys, and the faults that only a shared store has.

use std::time::Duration;

use super::{Fault, Place, Plan, Seam, Trouble};
use crate::dice::Dice;

pub fn add_standbys(dice: &mut Dice, plan: &mut Plan) {
    plan.standbys = dice.pick(&[0, 0, 0, 0, 0, 0, 0, 0, 1, 2]);
    if plan.standbys == 0 {
        return;
    }
    let starts =
        Vec::from_iter(plan.runs.iter().chain(plan.tasks.iter().map(|task| &task.run)).map(|run| run.at));
    for _ in 0..dice.count(1..=4) {
        let at = dice.pick(&starts) + dice.millis(0..=1500);
        let longest = dice.pick(&[3000, 8000, 20_000]);
        let lasts = dice.millis(200..=longest);
        let window = |lasts, trouble| Fault::Window { at, lasts, place: Place::Edge, trouble };
        match dice.count(0..=7) {
            0 | 1 => plan.faults.push(window(lasts, Trouble::StoreCut { is_heard: dice.chance(0.5) })),
            2 => plan.faults.push(window(lasts, Trouble::StoreDown)),
            3 => plan.faults.push(window(lasts, Trouble::Freeze)),
            4 => plan.faults.push(window(Duration::ZERO, Trouble::LeaseExpires)),
            5 => plan.faults.push(window(lasts, Trouble::Crash(Seam::AfterCommit))),
            6 => plan.faults.push(window(lasts, Trouble::Restart)),
            _ => plan.faults.extend(two_leaders(at, dice.count(0..=plan.nodes.len() - 1))),
        }
    }
}

/// For a few seconds two edges each believe that they lead, and meanwhile a node dials again and again.
pub fn two_leaders(at: Duration, node: usize) -> Vec<Fault> {
    let window = |from, to, place, trouble| {
        let [from, to] = [from, to].map(Duration::from_millis);
        Fault::Window { at: at + from, lasts: to - from, place, trouble }
    };
    // The old leader can welcome a node without a commit only if it has stored that the node is away.
    let mut faults = vec![
        window(0, 1500, Place::Node(node), Trouble::Crash(Seam::Anywhere)),
        window(1000, 7000, Place::Edge, Trouble::StoreCut { is_heard: false }),
        window(1100, 1100, Place::Edge, Trouble::LeaseExpires),
    ];
    faults.extend([2200, 2800, 3400].map(|at| window(at, at, Place::Node(node), Trouble::Reset)));
    faults
}
