//! From a seed to a plan.
//!
//! Each seed turns on only some profiles, habits and kinds of fault. A few things that happen often
//! meet each other far more than everything happening rarely would.

use std::mem::replace;
use std::time::Duration;

use iop_fake_clis::Script;
use jiff::SignedDuration;

use super::{
    ApiKind, Fault, Flaw, Node, Place, Plan, PlannedRun, Profile, Quirk, Reader, Seam, Target, Trouble, Work,
    draw_edges, draw_night, draw_tasks,
};
use crate::dice::Dice;

const NIGHT_EVERY: u64 = 40;

impl Plan {
    pub fn from_seed(seed: u64) -> Self {
        if seed % NIGHT_EVERY == NIGHT_EVERY - 1 {
            return Self { receiver: receiver(seed), ..draw_night::plan(seed) };
        }
        let dice = &mut Dice::new(seed, "plan");
        let span = dice.millis(3_000..=25_000);
        let nodes = fleet(dice);
        let mut plan = Self {
            seed,
            tick: Duration::from_millis(dice.pick(&[10, 25, 50, 50, 50, 100, 100, 100])),
            commit_time: Duration::from_millis(dice.pick(&[0, 1, 5, 30])),
            lost_after: Duration::from_secs(dice.pick(&[3, 15, 3600, 3600])),
            runs: runs(dice, &nodes, span),
            probes: (0..dice.count(0..=2)).map(|_| moment(dice, span)).collect(),
            keep_runs: dice.chance(0.12).then(|| dice.millis(500..=8000)),
            feed_readers: (0..dice.count(0..=2)).map(|_| feed_reader(dice, span)).collect(),
            receiver: receiver(seed),
            tasks: Vec::new(),
            faults: Vec::new(),
            is_night: false,
            standbys: 0,
            nodes,
        };
        let task_dice = &mut Dice::new(seed, "tasks");
        plan.tasks = draw_tasks::tasks(task_dice, &plan.nodes, span / 2);
        if !plan.tasks.is_empty() {
            // The tasks' runs take the place of the others.
            plan.runs.truncate(plan.runs.len() / 3);
        }
        let call_dice = &mut Dice::new(seed, "calls");
        plan.runs.iter_mut().for_each(|run| vary_call(call_dice, run));
        plan.faults = windows(dice, &plan);
        plan.faults.extend(draw_tasks::quirks(task_dice, &plan));
        plan.faults.extend(quirks(dice, &plan));
        if dice.chance(0.1) {
            let run = PlannedRun::new(moment(dice, span), Profile::Mock.into(), Work::Quick);
            plan.runs.push(PlannedRun { guest_stays: Some(dice.millis(0..=4000)), ..run });
        }
        draw_edges::add_standbys(&mut Dice::new(seed, "edges"), &mut plan);
        plan
    }
}

fn receiver(seed: u64) -> Option<f64> {
    Dice::new(seed, "receiver").pick(&[None, None, None, Some(0.0), Some(0.5), Some(1.0)])
}

fn moment(dice: &mut Dice, span: Duration) -> Duration {
    dice.millis(0..=span.as_millis() as u64)
}

fn fleet(dice: &mut Dice) -> Vec<Node> {
    let all = Profile::all();
    let mut in_use: Vec<Profile> = (0..dice.count(1..=5)).map(|_| dice.pick(&all)).collect();
    if dice.chance(0.4) {
        let pooled: Vec<Profile> = all.into_iter().filter(|profile| profile.is_pooled()).collect();
        in_use.extend(dice.subset(&pooled, 0.4));
    }
    in_use.sort();
    in_use.dedup();
    let count = dice.pick(&[1, 1, 2, 2, 2, 3, 3, 4, 5]);
    let node = |_| Node {
        profiles: dice.subset(&in_use, 0.7),
        max_runs: dice.pick(&[1, 3, 8, 8]),
        max_idle: dice.pick(&[1, 4]),
        idle_timeout: Duration::from_secs(dice.pick(&[2, 600])),
        reserve_percent: None,
        script: Script {
            start_delay_ms: dice.pick(&[0, 0, 150]),
            ignore_signals: dice.chance(0.2),
            trust_dialog: dice.chance(0.3),
            older_tui: dice.chance(0.2),
            no_usage_request: dice.chance(0.2),
            session_used: Some(dice.count(0..=95) as u8),
            ..Script::default()
        },
    };
    (0..count).map(node).collect()
}

/// How likely this seed's clients are to do each thing.
struct Habits {
    chat: f64,
    converse: f64,
    cancel: f64,
    command: f64,
    hurry: f64,
    pool: f64,
}

fn runs(dice: &mut Dice, nodes: &[Node], span: Duration) -> Vec<PlannedRun> {
    let mut habit = || dice.pick(&[0.0, 0.15, 0.5]);
    let habits = Habits {
        chat: habit(),
        converse: habit(),
        cancel: habit(),
        command: habit(),
        hurry: habit() / 2.0,
        pool: habit() + 0.3,
    };
    let mut times: Vec<Duration> = (0..dice.count(12..=32)).map(|_| moment(dice, span)).collect();
    times.sort();
    times.into_iter().map(|at| planned(dice, nodes, &habits, at)).collect()
}

fn planned(dice: &mut Dice, nodes: &[Node], habits: &Habits, at: Duration) -> PlannedRun {
    let node = dice.count(0..=nodes.len() - 1);
    let profile = dice.pick(&nodes[node].profiles);
    let converses = profile.agent().is_some() && dice.chance(habits.converse);
    let pooled = profile.is_pooled() && dice.chance(habits.pool);
    let target = if pooled { Target::Pool } else { Target::One(profile) };
    let chat = dice.chance(habits.chat);
    let streamed = dice.chance(0.5);
    let api = match chat && !converses && dice.chance(0.4) {
        true => dice.pick(&[ApiKind::OpenAi { streamed }, ApiKind::Anthropic { streamed }]),
        false => ApiKind::Runs,
    };
    let cancels = dice.chance(habits.cancel);
    let work = match dice.count(0..=9) {
        0..=4 if cancels && api == ApiKind::Runs => Work::Endless,
        _ if dice.chance(habits.command) && !chat && profile.agent().is_some() => Work::Command,
        2 => Work::Thinks,
        3..=6 => Work::Paced(dice.millis(20..=600)),
        _ => Work::Quick,
    };
    // A conversation keeps to one target, and is all chat or all agentic.
    let first_conversation =
        3 * Profile::all().iter().position(|&one| target == Target::One(one)).map_or(0, |at| at + 1);
    let mut planned = PlannedRun::new(at, target, work);
    if api == ApiKind::Runs && dice.chance(habits.hurry) {
        planned.time_limit = Duration::from_secs(dice.pick(&[1, 2, 3]));
    }
    if api == ApiKind::Runs && !converses && dice.chance(0.3) {
        planned.target = with_fallback(dice, target, &nodes[node].profiles);
        planned.wait = dice.pick(&[None, Some(2), Some(45), Some(45)]).map(Duration::from_secs);
    }
    let hesitation = dice.pick(&[200, 4500]);
    PlannedRun {
        node: (api == ApiKind::Runs && !converses && dice.chance(0.2)).then_some(node),
        api,
        chat,
        conversation: converses.then(|| first_conversation + if chat { 2 } else { dice.count(0..=1) }),
        keyed_requests: match (api, work) {
            // Its client must be sure to learn its id, or nobody would stop it.
            (_, Work::Endless) => 1,
            (ApiKind::Runs, _) => dice.pick(&[0, 1, 1, 2]),
            _ => 0,
        },
        cancel_after: cancels.then(|| dice.millis(0..=3000)),
        readers: (0..dice.pick(&[0, 0, 1, 2])).map(|_| reader(dice)).collect(),
        answers: (0..dice.count(0..=2)).map(|_| (dice.millis(0..=hesitation), dice.chance(0.6))).collect(),
        ..planned
    }
}

/// Gives a stateless chat turn what only such a one can have.
fn vary_call(dice: &mut Dice, run: &mut PlannedRun) {
    if !run.chat || run.conversation.is_some() {
        return;
    }
    let is_on_agents = run.target.is(|profile| profile.agent().is_some());
    run.has_system = is_on_agents && dice.chance(0.7);
    if run.api == ApiKind::Runs {
        run.depth = dice.pick(&[0, 0, 0, 1, 2]);
    } else if is_on_agents && dice.chance(0.5) {
        run.work = dice.pick(&[Work::Fits(Some(1)), Work::Fits(Some(2)), Work::Fits(None), Work::Stops]);
    }
    if run.api.is_compatible() && run.work != Work::Stops && dice.chance(0.3) {
        run.api = ApiKind::Responses { streamed: dice.chance(0.5) };
    }
}

/// Adds one of the node's other pooled profiles, if there is one.
pub(super) fn with_fallback(dice: &mut Dice, target: Target, offered: &[Profile]) -> Target {
    let others = Vec::from_iter(offered.iter().copied().filter(|it| it.is_pooled() && !target.includes(*it)));
    match target {
        Target::One(first) if first.is_pooled() && !others.is_empty() => {
            Target::Either(first, dice.pick(&others))
        }
        _ => target,
    }
}

fn reader(dice: &mut Dice) -> Reader {
    Reader {
        joins_after: dice.millis(0..=4000),
        cursor: dice.count(0..=2) as u64,
        resumes_every: dice.pick(&[None, Some(1), Some(3)]),
        stall: Duration::from_secs(dice.pick(&[0, 0, 8])),
    }
}

fn feed_reader(dice: &mut Dice, span: Duration) -> Reader {
    let some_change = dice.count(1..=60) as u64;
    Reader {
        joins_after: moment(dice, span),
        cursor: dice.pick(&[0, some_change, Reader::NOW]),
        resumes_every: dice.pick(&[None, Some(7), Some(20)]),
        ..reader(dice)
    }
}

fn windows(dice: &mut Dice, plan: &Plan) -> Vec<Fault> {
    let kinds = dice.subset(&(0..TROUBLES.len()).collect::<Vec<_>>(), 0.22);
    let (mut faults, mut last_window, mut has_restore) = (Vec::new(), None, false);
    // These wait for an approval in mid-turn, and then act.
    let commands = Vec::from_iter((0..plan.runs.len()).filter(|&run| plan.runs[run].work == Work::Command));
    let most = dice.pick(&[4, 10, 10, 24]);
    for _ in 0..dice.count(2..=most) {
        // A fault matters where work is under way, or where another fault has left things half done.
        let run = match commands.is_empty() || dice.chance(0.7) {
            true => dice.count(0..=plan.runs.len() - 1),
            false => dice.pick(&commands),
        };
        let of_task =
            (!plan.tasks.is_empty() && dice.chance(0.8)).then(|| draw_tasks::run_under_way(dice, plan));
        let planned = of_task.as_ref().unwrap_or(&plan.runs[run]);
        let (node, profile) = dice.pick(&plan.accounts(planned).collect::<Vec<_>>());
        let near = match last_window {
            Some((began, ended)) if dice.chance(0.25) => dice.pick(&[began, ended]),
            _ => planned.at,
        };
        let reach = dice.pick(&[0, 200, 2000]);
        let mut at = near + dice.millis(0..=reach);
        let longest = dice.pick(&[1000, 4000, 4000, 16_000, 35_000]);
        let mut lasts = dice.millis(100..=longest);
        let (place, trouble) = match of_task.is_some() && dice.chance(0.15) {
            true => (Place::Node(node), Trouble::Crash(dice.pick(&TASK_SEAMS))),
            false => TROUBLES[dice.pick(&kinds)](dice, node, profile),
        };
        match trouble {
            Trouble::Reset | Trouble::HalfOpen { .. } | Trouble::Kill | Trouble::Pause(_) => {
                lasts = Duration::ZERO;
            }
            // A second one could bring back runs that the first had lost.
            Trouble::Restore if replace(&mut has_restore, true) => continue,
            // Long enough for many runs, or a new configuration, to meet it.
            Trouble::Flawed(Flaw::ExitAtStart(_) | Flaw::LoggedOut) if dice.chance(0.5) => {
                (at, lasts) = (dice.millis(1000..=3000), dice.millis(10_000..=25_000));
            }
            // It matters only under a large frame.
            Trouble::Throttle(_) => {
                let bytes = dice.count(200_000..=400_000);
                let large = [Quirk::Huge(bytes), Quirk::LongPrompt(bytes)];
                let quirk = large.into_iter().find(|quirk| of_task.is_none() && quirk.suits(planned));
                faults.extend(quirk.map(|quirk| Fault::Turn { run, quirk }));
                (at, lasts) = (planned.at, dice.millis(10_000..=30_000));
            }
            _ => {}
        }
        last_window = Some((at, at + lasts));
        faults.push(Fault::Window { at, lasts, place, trouble });
    }
    faults
}

/// Draws a trouble that touches this profile on the node with this number.
type Draw = fn(&mut Dice, usize, Profile) -> (Place, Trouble);

const TROUBLES: &[Draw] = &[
    |dice, node, _| (dialler(dice, node), Trouble::Delay(dice.millis(200..=2500))),
    |dice, node, _| (dialler(dice, node), Trouble::Partition),
    |dice, node, _| (dialler(dice, node), Trouble::OneWay { to_edge: dice.chance(0.5) }),
    |dice, node, _| (dialler(dice, node), Trouble::Hold),
    |dice, node, _| (dialler(dice, node), Trouble::Reset),
    |dice, node, _| (dialler(dice, node), Trouble::HalfOpen { edge_knows: dice.chance(0.5) }),
    |_, node, _| (Place::Node(node), Trouble::LateFrames),
    |dice, _, _| (Place::Edge, Trouble::Crash(dice.pick(&SEAMS[..4]))),
    |dice, node, _| (Place::Node(node), Trouble::Crash(dice.pick(&SEAMS))),
    |dice, node, _| (machine(dice, node), Trouble::Crash(Seam::AfterCommit)),
    |dice, node, _| (machine(dice, node), Trouble::PowerLoss),
    |_, _, _| (Place::Edge, Trouble::NewSetup),
    |dice, node, _| (machine(dice, node), Trouble::Restart),
    |_, node, _| (Place::Node(node), Trouble::EmptyStore),
    |_, node, _| (Place::Node(node), Trouble::Twin),
    |_, _, _| (Place::Edge, Trouble::Restore),
    |_, node, _| (Place::Node(node), Trouble::Removed),
    |dice, node, _| (machine(dice, node), Trouble::Pause(dice.millis(600..=20_000))),
    |dice, node, _| (Place::Node(node), Trouble::Throttle(dice.count(12_000..=32_000))),
    |dice, node, _| {
        let (percent, lands) = (dice.pick(&[20, 50, 100]), dice.chance(0.4));
        (machine(dice, node), Trouble::FailingDisk { percent, lands })
    },
    |dice, node, _| (machine(dice, node), Trouble::SlowDisk(dice.millis(100..=2000))),
    |dice, node, _| {
        let seconds = dice.pick(&[-86_400, -3600, -20, 20, 3600, 86_400]);
        (machine(dice, node), Trouble::ClockJump(SignedDuration::from_secs(seconds)))
    },
    |_, node, _| (Place::Node(node), Trouble::Kill),
    |dice, node, _| (Place::Node(node), Trouble::Flawed(dice.pick(&FLAWS))),
    |dice, node, _| (Place::Node(node), Trouble::Flawed(dice.pick(&[Flaw::ExitAtStart(1), Flaw::LoggedOut]))),
    spent_quota,
    spent_quota,
];

const SEAMS: [Seam; 5] =
    [Seam::Anywhere, Seam::BeforeCommit, Seam::AfterCommit, Seam::AfterSend, Seam::AfterPrompt];

const TASK_SEAMS: [Seam; 4] = [Seam::InGit, Seam::InGit, Seam::InScript, Seam::AfterPrompt];

const FLAWS: [Flaw; 7] = [
    Flaw::SlowStart,
    Flaw::ExitAtStart(0),
    Flaw::ExitAtStart(1),
    Flaw::DialogAtStart,
    Flaw::LoggedOut,
    Flaw::ToolsAnyway,
    Flaw::UsageNeverLoads,
];

fn dialler(dice: &mut Dice, node: usize) -> Place {
    if dice.chance(0.2) { Place::Clients } else { Place::Node(node) }
}

fn machine(dice: &mut Dice, node: usize) -> Place {
    dice.pick(&[Place::Edge, Place::Node(node)])
}

fn spent_quota(_: &mut Dice, node: usize, profile: Profile) -> (Place, Trouble) {
    (Place::Node(node), if profile.agent().is_some() { Trouble::SpentQuota(profile) } else { Trouble::Kill })
}

fn quirks(dice: &mut Dice, plan: &Plan) -> Vec<Fault> {
    let all = [
        Quirk::SlowFirstOutput,
        Quirk::Overdue,
        Quirk::LateOutput,
        Quirk::Hang,
        Quirk::Exit(0),
        Quirk::Exit(2),
        Quirk::SplitCharacters,
        Quirk::Garbage,
        Quirk::Flood(dice.count(50..=600)),
        Quirk::Huge(dice.count(70_000..=300_000)),
        Quirk::Dialog,
        Quirk::BrokenStream,
        Quirk::ApiError(dice.pick(&[400, 401, 529])),
    ];
    let (in_use, share) = (dice.subset(&all, 0.3), dice.pick(&[0.0, 0.1, 0.3]));
    let quirk = |(run, planned): (usize, &PlannedRun)| {
        let quirk = dice.pick(&in_use);
        (dice.chance(share) && quirk.suits(planned) && plan.quirk(run).is_none())
            .then_some(Fault::Turn { run, quirk })
    };
    plan.runs.iter().enumerate().filter_map(quirk).collect()
}
