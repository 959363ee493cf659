//! A whole night: twenty tasks on three nodes and two vendors, whose quotas run out and whose machines sleep or die.
//!
//! Minutes stand for hours.

use std::time::Duration;

use super::{Agent, Fault, Node, Place, Plan, PlannedTask, Profile, Seam, Target, Trouble, Verdict, Work};
use crate::dice::Dice;

const VENDORS: [Profile; 2] = [Profile::Headless(Agent::Claude), Profile::Headless(Agent::Codex)];
const TASKS: usize = 20;
const EVENING_MS: u64 = 40_000;

pub fn plan(seed: u64) -> Plan {
    let dice = &mut Dice::new(seed, "night");
    let nodes = [0, 1, 2].map(|number| node(dice, number));
    Plan {
        seed,
        tick: Duration::from_millis(100),
        lost_after: Duration::from_secs(dice.pick(&[10, 3600])),
        tasks: (0..TASKS).map(|_| task(dice)).collect(),
        faults: faults(dice, &nodes),
        is_night: true,
        ..Plan::of(nodes)
    }
}

/// The first two give each vendor an account with room above its reserve.
fn node(dice: &mut Dice, number: usize) -> Node {
    let mut node = match VENDORS.get(number) {
        Some(&own) if dice.chance(0.6) => Node::with([own]),
        _ => Node::with(VENDORS),
    };
    node.max_runs = dice.pick(&[1, 2, 4]);
    node.reserve_percent = dice.chance(0.5).then_some(20);
    node.script.session_used =
        Some(if number == 2 { dice.pick(&[10, 90]) } else { dice.count(0..=75) as u8 });
    node
}

fn task(dice: &mut Dice) -> PlannedTask {
    let [claude, codex] = VENDORS;
    let (either, other_way) = (Target::Either(claude, codex), Target::Either(codex, claude));
    let target = dice.pick(&[either, either, other_way, claude.into(), codex.into()]);
    // Only a command's turn asks the model twice, so only that can run out of quota in the middle.
    let work = if dice.chance(0.5) { Work::Command } else { Work::Paced(dice.millis(200..=1500)) };
    let mut task = PlannedTask::new(dice.millis(0..=EVENING_MS), target, work);
    (task.run.time_limit, task.run.wait) = (Duration::from_secs(600), Some(Duration::from_secs(7200)));
    task.repository = dice.count(0..=1);
    task.check = dice.pick(&[None, Some(Verdict::Passes), Some(Verdict::PassesOnceTold)]);
    task
}

fn faults(dice: &mut Dice, nodes: &[Node]) -> Vec<Fault> {
    let window = |dice: &mut Dice, place, trouble, longest| {
        let (at, lasts) = (dice.millis(1000..=EVENING_MS + 20_000), dice.millis(longest / 4..=longest));
        Fault::Window { at, lasts, place, trouble }
    };
    let mut faults = Vec::new();
    for (number, node) in nodes.iter().enumerate() {
        let place = Place::Node(number);
        for profile in dice.subset(&node.profiles, 0.7) {
            faults.push(window(dice, place, Trouble::SpentQuota(profile), 90_000));
        }
        if dice.chance(0.7) {
            use Trouble::*;
            let trouble = dice.pick(&[Partition, PowerLoss, Crash(Seam::AfterPrompt), Restart, EmptyStore]);
            faults.push(window(dice, place, trouble, 60_000));
        }
    }
    if dice.chance(0.5) {
        faults.push(window(dice, Place::Edge, Trouble::Crash(Seam::Anywhere), 8000));
    }
    faults
}
