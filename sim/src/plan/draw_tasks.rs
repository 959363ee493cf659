//! The tasks of a seed, and the moments in them at which faults aim.

use std::time::Duration;

use super::draw::with_fallback;
use super::{
    Act, Edits, Fault, Node, Plan, PlannedRun, PlannedTask, Profile, Quirk, Target, Verdict, When, Work,
};
use crate::dice::Dice;

/// A turn that lasts past a run's first checkpoint.
const LONG: Work = Work::Paced(Duration::from_secs(16));

/// How likely this seed's owners are to do each thing.
struct Habits {
    fresh: f64,
    large: f64,
    hang: f64,
    repositories: usize,
    acts_max: usize,
}

pub fn tasks(dice: &mut Dice, nodes: &[Node], span: Duration) -> Vec<PlannedTask> {
    let accounts = nodes.iter().enumerate().flat_map(|(number, node)| {
        node.profiles.iter().filter(|profile| profile.does_tasks()).map(move |&profile| (number, profile))
    });
    let accounts = Vec::from_iter(accounts);
    if accounts.is_empty() || dice.chance(0.6) {
        return Vec::new();
    }
    // More checkouts than a node keeps.
    let is_crowded = dice.chance(0.06);
    let habits = Habits {
        fresh: if is_crowded { 0.85 } else { dice.pick(&[0.0, 0.0, 0.3]) },
        large: if dice.chance(0.05) { 0.3 } else { 0.0 },
        hang: dice.pick(&[0.0, 0.0, 0.2]),
        repositories: if is_crowded { 4 } else { dice.pick(&[1, 1, 2]) },
        acts_max: if is_crowded { 1 } else { dice.pick(&[1, 3, 5]) },
    };
    let (count, accounts) =
        if is_crowded { (12, &accounts[..1]) } else { (dice.count(2..=6), &accounts[..]) };
    let mut tasks = Vec::from_iter((0..count).map(|_| task(dice, accounts, &habits, span)));
    if dice.chance(0.08) {
        let task = &mut tasks[0];
        (task.run.work, task.run.time_limit, task.rounds) = (LONG, Duration::from_secs(120), 1);
        (task.setup, task.check) = (None, task.check.filter(|&check| check != Verdict::Hangs));
        task.acts.truncate(1);
    }
    tasks
}

fn task(dice: &mut Dice, accounts: &[(usize, Profile)], habits: &Habits, span: Duration) -> PlannedTask {
    use Verdict::*;
    let (node, profile) = dice.pick(accounts);
    let target = if profile.is_pooled() && dice.chance(0.5) { Target::Pool } else { Target::One(profile) };
    let offered =
        Vec::from_iter(accounts.iter().filter(|account| account.0 == node).map(|account| account.1));
    let target = if dice.chance(0.6) { with_fallback(dice, target, &offered) } else { target };
    let work = match dice.count(0..=9) {
        _ if dice.chance(habits.hang) => Work::Endless,
        0 if profile.agent().is_some() => Work::Command,
        1..=3 => Work::Quick,
        _ => Work::Paced(dice.millis(20..=600)),
    };
    let mut task = PlannedTask::new(dice.millis(0..=span.as_millis() as u64), target, work);
    task.run.node = (accounts.len() == 1 || dice.chance(0.15)).then_some(node);
    task.run.keyed_requests = dice.pick(&[1, 1, 2]);
    task.run.wait = Some(Duration::from_secs(dice.pick(&[0, 7, 20, 20, 60])));
    task.repository = dice.count(0..=habits.repositories - 1);
    task.has_large_draft = dice.chance(habits.large);
    task.has_drafts = task.has_large_draft || dice.chance(0.4);
    task.folder = dice.pick(&["", "", "src"]);
    task.setup = match dice.count(0..=19) {
        0 => Some(if habits.hang > 0.0 { Hangs } else { Fails }),
        number => (number < 8).then_some(Passes),
    };
    task.check = match dice.chance(habits.hang) {
        true => Some(Hangs),
        false => {
            dice.pick(&[None, Some(Passes), Some(Fails), Some(PassesOnceTold), Some(Fickle), Some(Fickle)])
        }
    };
    task.rounds = dice.pick(&[1, 2, 2, 3]);
    task.fresh = dice.chance(habits.fresh);
    task.edits = match dice.count(0..=9) {
        _ if dice.chance(habits.large) => Edits::AddsLargeFile,
        0 => Edits::Nothing,
        1 => Edits::TakesBack,
        _ => Edits::Adds,
    };
    if work == Work::Endless || task.may_hang() || dice.chance(0.05) {
        task.run.time_limit = Duration::from_secs(dice.pick(&[1, 3, 5]));
    }
    let others = accounts.iter().filter(|account| task.run.node.is_none_or(|own| own == account.0));
    let others = Vec::from_iter(others.map(|&(_, profile)| Target::One(profile)));
    task.acts = (0..dice.count(0..=habits.acts_max)).map(|_| act(dice, &others)).collect();
    task
}

fn act(dice: &mut Dice, targets: &[Target]) -> (When, Act) {
    let act = match dice.count(0..=11) {
        0..=2 => Act::Reply(None),
        3 => Act::Reply(Some(dice.pick(targets))),
        4 => Act::Rebase { conflicts: dice.chance(0.5) },
        5 | 6 => Act::Retry,
        7 | 8 => Act::Cancel,
        9 => Act::Drop,
        _ => Act::Apply,
    };
    let waits = match act {
        Act::Cancel => 0.05,
        Act::Reply(_) => 0.5,
        _ => 0.9,
    };
    (if dice.chance(waits) { When::Closed } else { When::After(dice.millis(0..=1500)) }, act)
}

/// Stands for the run that a task is likely to have at some moment.
pub fn run_under_way(dice: &mut Dice, plan: &Plan) -> PlannedRun {
    let run = match &plan.tasks[0].run {
        long if long.work == LONG && dice.chance(0.5) => {
            return PlannedRun { at: long.at + dice.millis(57_000..=65_000), ..long.clone() };
        }
        _ => &plan.tasks[dice.count(0..=plan.tasks.len() - 1)].run,
    };
    let reach = dice.pick(&[500, 4000]);
    PlannedRun { at: run.at + dice.millis(0..=reach), ..run.clone() }
}

pub fn quirks(dice: &mut Dice, plan: &Plan) -> Vec<Fault> {
    let share = dice.pick(&[0.0, 0.0, 0.3]);
    let quirk = |task| {
        let quirk = dice.pick(&[Quirk::Exit(2), Quirk::Hang, Quirk::LateOutput, Quirk::ApiError(529)]);
        dice.chance(share).then_some(Fault::TaskTurn { task, quirk })
    };
    (0..plan.tasks.len()).filter_map(quirk).collect()
}
