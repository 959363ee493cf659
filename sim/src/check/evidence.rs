//! A trace, sorted by run, task and process.

use std::collections::BTreeMap;
use std::time::Duration;

use iop::domain::{Body, Change, Event, Failure};
use iop_fake_clis::Request;

use super::tasks::{Commits, Record, TaskHistory};
use crate::history::{Fact, LeaseStep, Pid, Stage, Step, TaskStep, Trace};
use crate::plan::{Flaw, Place, Plan, PlannedRun, Profile, Quirk, Target, Trouble, Work};

/// From the end of a trouble until a node is back: its silence is noticed, it backs off, and starts up.
pub const RECOVERY: Duration = Duration::from_secs(25);

/// For a message and its commits, where nothing is wrong.
pub const DELIVERY: Duration = Duration::from_secs(3);

/// After a failed commit, from the edge's restore until it stores what that has decided.
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// A place in the history. Moments compare by what came first, even within a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    index: usize,
    pub at: Duration,
}

impl Moment {
    pub const NEVER: Self = Self { index: usize::MAX, at: Duration::from_secs(u32::MAX as u64) };
}

pub struct Evidence<'a> {
    pub plan: &'a Plan,
    pub trace: &'a Trace,
    /// Those that belong to no run, task or process.
    pub facts: Vec<(Moment, &'a Fact)>,
    /// The plan's, and then its tasks'.
    pub runs: Vec<RunHistory<'a>>,
    pub tasks: Vec<TaskHistory<'a>>,
    pub commits: Commits<'a>,
    pub processes: BTreeMap<Pid, Process<'a>>,
    pub windows: Vec<FaultWindow>,
    /// When the fleet should have settled.
    pub settled: Moment,
}

/// All that happened to one run.
pub struct RunHistory<'a> {
    pub number: usize,
    /// For a task's run, that of its task, with the target that it has by then.
    pub planned: PlannedRun,
    pub task: Option<usize>,
    pub quirk: Option<Quirk>,
    pub request: iop::domain::Request,
    pub steps: Vec<(Moment, &'a Step)>,
    /// As the edge stored them.
    pub events: Vec<(Moment, &'a Event)>,
    pub attempts: Vec<Attempt>,
    pub turns: Vec<Turn<'a>>,
    /// An attempt's first turn, where its answer does not fit the run's schema. It is not among `turns`.
    pub unfit_turns: Vec<Turn<'a>>,
    /// It was open between a backup and its restore, or its client asked again after it was pruned.
    pub is_forgotten: bool,
}

#[derive(Clone, Copy)]
pub struct Attempt {
    pub stored: Moment,
    pub number: u32,
    pub node: usize,
    pub profile: Profile,
    /// When the edge stored that it was declined, or the run's ending.
    pub closed: Moment,
}

/// One time that a fake was given the run's prompt.
pub struct Turn<'a> {
    pub began: Moment,
    pub pid: Pid,
    /// Absent where it was turned away.
    pub request: Option<&'a Request>,
    pub answer: Option<&'a str>,
    /// When it was answered or interrupted, or its process went.
    pub over: Moment,
}

pub struct Process<'a> {
    pub place: Place,
    pub profile: Profile,
    pub flaw: Option<Flaw>,
    pub killed: bool,
    pub spawned: Moment,
    /// When it exited, or its machine died.
    pub gone: Moment,
    pub witnessed: Vec<&'a iop_fake_clis::Record>,
}

pub struct FaultWindow {
    pub place: Place,
    pub trouble: Trouble,
    pub began: Moment,
    pub lifted: Moment,
}

impl<'a> Evidence<'a> {
    pub fn new(plan: &'a Plan, trace: &'a Trace) -> Self {
        let run = |(number, planned): (usize, &PlannedRun)| {
            RunHistory::new(number, planned.clone(), plan.quirk(number), plan.request(number))
        };
        let task =
            |(number, planned)| TaskHistory { number, planned, steps: Vec::new(), records: Vec::new() };
        let mut evidence = Self {
            plan,
            trace,
            facts: Vec::new(),
            runs: plan.runs.iter().enumerate().map(run).collect(),
            tasks: plan.tasks.iter().enumerate().map(task).collect(),
            commits: BTreeMap::new(),
            processes: BTreeMap::new(),
            windows: Vec::new(),
            settled: Moment::NEVER,
        };
        for (index, entry) in trace.entries.iter().enumerate() {
            evidence.add(Moment { index, at: entry.at }, &entry.fact);
        }
        for RunHistory { turns, quirk, task, .. } in &mut evidence.runs {
            // A turn in a resumed session is not given the task's prompt again.
            let is_given = |quirk: &Quirk| {
                turns
                    .iter()
                    .filter_map(|turn| turn.request)
                    .any(|request| request.prompt.contains(&quirk.marker()))
            };
            *quirk = quirk.or(task.and_then(|task| plan.task_quirk(task)).filter(is_given));
            for turn in turns {
                let process = &evidence.processes[&turn.pid];
                // A fake witnesses no end to a turn that its model fails, which is at its start.
                let fails = match quirk {
                    Some(Quirk::ApiError(_)) => true,
                    Some(Quirk::BrokenStream) => !process.profile.retries(),
                    _ => false,
                };
                turn.over = turn.over.min(process.gone);
                if fails && turn.answer.is_none() {
                    turn.over = turn.began;
                }
            }
        }
        let restore = evidence.restore().map(|window| (window.began, window.lifted));
        for run in &mut evidence.runs {
            let (stored, pruned) = (run.stored(), run.pruned());
            run.is_forgotten = restore
                .is_some_and(|(backup, restored)| stored < restored && backup < run.ended())
                || run.steps.iter().any(|&(at, step)| pruned < at && matches!(step, Step::Stored(_)));
        }
        evidence
    }

    fn add(&mut self, now: Moment, fact: &'a Fact) {
        match *fact {
            Fact::Run(number, Step::Made(ref request)) => return self.add_task_run(number, request),
            Fact::Task(number, ref step) => return self.add_task_step(now, number, step),
            Fact::Commit(ref commit) => {
                self.commits.insert(commit.id(), &commit.files);
                return;
            }
            Fact::Run(number, ref step) => return self.runs[number].add(now, step),
            Fact::Process(pid, ref stage) => return self.add_stage(now, pid, stage),
            Fact::Began(place, trouble) => {
                self.windows.push(FaultWindow { place, trouble, began: now, lifted: Moment::NEVER })
            }
            Fact::Lifted(place, trouble) => {
                let on = |window: &&mut FaultWindow| {
                    (window.place, window.trouble, window.lifted) == (place, trouble, Moment::NEVER)
                };
                self.windows.iter_mut().find(on).expect("it began").lifted = now;
            }
            Fact::Down(place, _) => {
                let there = self.processes.values_mut().filter(|process| process.place == place);
                there.for_each(|process| process.gone = process.gone.min(now));
            }
            Fact::Settled { .. } => self.settled = now,
            _ => {}
        }
        self.facts.push((now, fact));
    }

    fn add_task_run(&mut self, number: usize, request: &iop::domain::Request) {
        assert_eq!(number, self.runs.len(), "a task's runs are numbered as they are stored");
        let task =
            self.trace.task_runs.values().find(|run| run.number == number).expect("it has a number").task;
        let planned = PlannedRun { target: Target::of(request), ..self.plan.tasks[task].run.clone() };
        self.runs
            .push(RunHistory { task: Some(task), ..RunHistory::new(number, planned, None, request.clone()) });
    }

    fn add_task_step(&mut self, now: Moment, number: usize, step: &'a TaskStep) {
        self.tasks[number].steps.push((now, step));
        if let TaskStep::Stored(task) = step {
            let since = self.facts.iter().rfind(|(_, fact)| matches!(fact, Fact::Committed(_)));
            let since = since.map_or(Moment { index: 0, at: Duration::ZERO }, |&(moment, _)| moment);
            self.tasks[number].records.push(Record { since, at: now, task });
        }
    }

    fn add_stage(&mut self, now: Moment, pid: Pid, stage: &'a Stage) {
        if let Stage::Spawned { place, profile, flaw } = *stage {
            let (gone, witnessed) = (Moment::NEVER, Vec::new());
            self.processes
                .insert(pid, Process { place, profile, flaw, killed: false, spawned: now, gone, witnessed });
        }
        let process = self.processes.get_mut(&pid).expect("it was spawned");
        match stage {
            Stage::Spawned { .. } => {}
            Stage::Witnessed(record) => process.witnessed.push(record),
            Stage::Killed => process.killed = true,
            Stage::Gone => process.gone = now,
        }
    }

    pub fn when(&self, test: impl Fn(&Fact) -> bool) -> impl Iterator<Item = Moment> {
        self.facts.iter().filter(move |(_, fact)| test(fact)).map(|&(moment, _)| moment)
    }

    /// The fault windows at this node that began before `moment`.
    pub fn windows_before(&self, node: usize, moment: Moment) -> impl Iterator<Item = &FaultWindow> {
        self.windows.iter().filter(move |window| window.place == Place::Node(node) && window.began < moment)
    }

    /// The changes that the edge has stored, each with the end of its commit.
    pub fn changes(&self) -> impl Iterator<Item = (Moment, &'a Change)> {
        self.facts.iter().flat_map(|&(moment, fact)| {
            let changes = if let Fact::Committed(changes) = fact { changes.as_slice() } else { &[] };
            changes.iter().map(move |change| (moment, change))
        })
    }

    /// Each time that an edge has acquired the lease of a shared store.
    pub fn terms(&self) -> impl Iterator<Item = (Moment, Place)> {
        self.facts.iter().filter_map(|&(moment, fact)| match *fact {
            Fact::Lease(edge, LeaseStep::Acquired(_)) => Some((moment, edge)),
            _ => None,
        })
    }

    /// Whether this edge was a standby at that moment, or so shortly before that a link may date from then.
    pub fn stood_by(&self, edge: Place, moment: Moment) -> bool {
        let term = self.terms().take_while(|(began, _)| *began < moment).last();
        self.plan.standbys > 0
            && term.is_none_or(|(began, leader)| leader != edge || moment.at < began.at + DELIVERY)
    }

    pub fn restore(&self) -> Option<&FaultWindow> {
        self.windows.iter().find(|window| window.trouble == Trouble::Restore)
    }

    pub fn clock_jumped(&self, place: Place, before: Moment) -> bool {
        self.when(|fact| matches!(*fact, Fact::Began(at, Trouble::ClockJump(_)) if at == place))
            .any(|at| at < before)
    }

    /// What a commit of the edge can take. What it stores bears the time at which it began.
    pub fn commit_time_max(&self) -> Duration {
        let slow_disk = self.windows.iter().filter_map(|window| match window.trouble {
            Trouble::SlowDisk(time) => Some(time),
            _ => None,
        });
        let held_up = self.windows.iter().map(|window| match window.trouble {
            Trouble::StoreCut { .. } | Trouble::StoreDown | Trouble::Freeze => {
                window.lifted.at - window.began.at
            }
            _ => Duration::ZERO,
        });
        let has_failed =
            |it: &FaultWindow| it.place == Place::Edge && matches!(it.trouble, Trouble::FailingDisk { .. });
        let retry = if self.windows.iter().any(has_failed) { RETRY_DELAY } else { Duration::ZERO };
        self.plan.tick * 2
            + slow_disk.max().unwrap_or_default().max(self.plan.commit_time)
            + held_up.sum::<Duration>()
            + retry
    }

    /// How much more time than everyone else the programs at this place have seen pass.
    pub fn paused(&self, place: Place, from: Duration, to: Duration) -> Duration {
        let pauses = self.windows.iter().filter_map(|window| match window.trouble {
            Trouble::Pause(time) if window.place == place && (from..=to).contains(&window.began.at) => {
                Some(time)
            }
            _ => None,
        });
        pauses.sum()
    }

    /// The processes of an account that a fault has killed, or made unfit for work.
    pub fn spoilt(&self, node: usize, profile: Profile) -> impl Iterator<Item = &Process<'a>> {
        self.processes.values().filter(move |process| {
            (process.place.node(), process.profile) == (Some(node), profile) && process.is_spoilt()
        })
    }

    pub fn was_spent(&self, node: usize, profile: Profile, before: Moment) -> bool {
        self.windows_before(node, before).any(|window| window.trouble == Trouble::SpentQuota(profile))
    }

    /// Whether the node can have been offline at some time from `from` to `to`.
    pub fn may_be_offline(&self, node: usize, from: Duration, to: Duration) -> bool {
        let online = self.when(|fact| matches!(*fact, Fact::Online(at) if at == Place::Node(node))).next();
        online.is_none_or(|online| from < online.at + DELIVERY) || self.is_disturbed(node, from, to)
    }

    /// The times at which this node and the edge may have been out of touch.
    fn outages(&self, node: usize) -> impl Iterator<Item = (Duration, Duration)> {
        let matters = move |place: Place| place.is_edge() || place.node() == Some(node);
        let windows = self
            .windows
            .iter()
            .filter(move |window| matters(window.place) && window.trouble.disturbs_links());
        let deaths = self.when(move |fact| match fact {
            Fact::Down(place, _) => matters(*place),
            // A node then closes its link, to list its targets again.
            Fact::Logged { path, .. } => path.as_deref() == Some("broken profile recovered"),
            _ => false,
        });
        let spans = windows
            .map(|window| (window.began.at, window.lifted.at))
            .chain(deaths.chain(self.terms().skip(1).map(|(began, _)| began)).map(|it| (it.at, it.at)));
        spans.map(|(from, to)| (from, to + RECOVERY))
    }

    pub fn is_disturbed(&self, node: usize, from: Duration, to: Duration) -> bool {
        self.outages(node).any(|(began, over)| began <= to && from <= over)
    }

    /// When something is due that takes this long while this node and the edge are in touch.
    pub fn deadline(&self, node: usize, mut from: Duration, takes: Duration) -> Duration {
        while let Some((_, over)) =
            self.outages(node).find(|&(began, over)| began <= from + takes && from < over)
        {
            from = over;
        }
        from + takes
    }

    /// Whether the node had another store at some time before `moment`.
    pub fn changed_store(&self, node: usize, moment: Moment) -> bool {
        self.windows_before(node, moment)
            .any(|window| matches!(window.trouble, Trouble::EmptyStore | Trouble::Twin))
    }
}

impl Process<'_> {
    pub fn is_spoilt(&self) -> bool {
        self.killed || self.flaw.is_some_and(Flaw::can_fail_a_run)
    }
}

impl<'a> RunHistory<'a> {
    fn new(number: usize, planned: PlannedRun, quirk: Option<Quirk>, request: iop::domain::Request) -> Self {
        Self {
            number,
            planned,
            task: None,
            quirk,
            request,
            steps: Vec::new(),
            events: Vec::new(),
            attempts: Vec::new(),
            turns: Vec::new(),
            unfit_turns: Vec::new(),
            is_forgotten: false,
        }
    }

    fn add(&mut self, now: Moment, step: &'a Step) {
        self.steps.push((now, step));
        let turn = |pid, request, over| Turn { began: now, pid, request, answer: None, over };
        match (step, self.turns.last_mut()) {
            (&Step::Attempt { number, node, profile }, _) => {
                self.attempts.push(Attempt { stored: now, number, node, profile, closed: Moment::NEVER });
            }
            (Step::AttemptDeclined { .. }, _) => self.close_attempts(now),
            (Step::Event(event), _) => {
                self.events.push((now, event));
                if event.body.is_ending() {
                    self.close_attempts(now);
                }
            }
            (Step::Prompted(pid, request), _) => self.turns.push(turn(*pid, Some(request), Moment::NEVER)),
            (Step::TurnedAway(pid), _) => self.turns.push(turn(*pid, None, now)),
            (Step::Answered(answer), Some(turn)) => (turn.answer, turn.over) = (Some(answer.as_str()), now),
            (Step::Interrupted | Step::RanOut, Some(turn)) => turn.over = turn.over.min(now),
            _ => {}
        }
        if matches!(step, Step::Answered(answer) if self.is_unfit(answer)) && !self.has_asked_again() {
            self.unfit_turns.extend(self.turns.pop());
        }
    }

    pub fn is_unfit(&self, answer: &str) -> bool {
        matches!(self.planned.work, Work::Fits(_)) && answer != PlannedRun::fitting_answer(self.number)
    }

    /// Whether its latest attempt has had an answer that did not fit.
    pub fn has_asked_again(&self) -> bool {
        let began = self.unfit_turns.last().map(|turn| turn.began);
        self.attempts.last().is_some_and(|attempt| began > Some(attempt.stored))
    }

    fn close_attempts(&mut self, now: Moment) {
        self.attempts.iter_mut().for_each(|attempt| attempt.closed = attempt.closed.min(now));
    }

    /// When the first such step came.
    pub fn first(&self, test: impl Fn(&Step) -> bool) -> Moment {
        self.steps.iter().find(|(_, step)| test(step)).map_or(Moment::NEVER, |&(moment, _)| moment)
    }

    pub fn stored(&self) -> Moment {
        self.first(|step| matches!(step, Step::Stored(_)))
    }

    /// The earliest that the edge can have accepted it, if it is a task's.
    pub fn made_at(&self, evidence: &Evidence) -> Duration {
        self.stored().at.saturating_sub(evidence.commit_time_max())
    }

    pub fn pruned(&self) -> Moment {
        self.first(|step| matches!(step, Step::Pruned))
    }

    /// The failure with which this attempt was declined, or with which the run ended during it.
    pub fn failure_of(&self, attempt: &Attempt) -> Option<&'a Failure> {
        let declined = self.steps.iter().find_map(|&(_, step)| match step {
            Step::AttemptDeclined { number, failure } if *number == attempt.number => Some(failure),
            _ => None,
        });
        declined.or(self.failure())
    }

    pub fn ending(&self) -> Option<(Moment, &'a Body)> {
        self.events.iter().map(|&(moment, event)| (moment, &event.body)).find(|(_, body)| body.is_ending())
    }

    pub fn ended(&self) -> Moment {
        self.ending().map_or(Moment::NEVER, |(moment, _)| moment)
    }

    /// The answer, if the run completed.
    pub fn text(&self) -> Option<&'a str> {
        match self.ending()?.1 {
            Body::Complete { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<&'a Failure> {
        match self.ending()?.1 {
            Body::Error(failure) => Some(failure),
            _ => None,
        }
    }

    /// Whether the mock may give this answer, which is what it was given.
    pub fn is_echo(&self, text: &str) -> bool {
        text == self.request.prompt
            || self.task_work().is_some_and(|work| work.brief.as_deref() == Some(text))
    }

    /// The turn that reached the model, with what the model was sent.
    pub fn work(&self) -> Option<(&Turn<'a>, &'a Request)> {
        self.turns.iter().find_map(|turn| Some((turn, turn.request?)))
    }
}
