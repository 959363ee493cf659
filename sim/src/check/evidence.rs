//! A trace, sorted by run and by process.

use std::collections::BTreeMap;
use std::time::Duration;

use iop::domain::{Body, Event, Failure};
use iop_fake_clis::Request;

use crate::history::{Fact, Pid, Stage, Step, Trace};
use crate::plan::{Flaw, Place, Plan, PlannedRun, Profile, Quirk, Trouble};

/// From the end of a trouble until a node is back: its silence is noticed, it backs off, and starts up.
const RECOVERY: Duration = Duration::from_secs(25);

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
    /// Those that belong to no run and no process.
    pub facts: Vec<(Moment, &'a Fact)>,
    pub runs: Vec<RunHistory<'a>>,
    pub processes: BTreeMap<Pid, Process<'a>>,
    pub windows: Vec<FaultWindow>,
    /// When the fleet should have settled.
    pub settled: Moment,
}

/// All that happened to one run.
pub struct RunHistory<'a> {
    pub number: usize,
    pub planned: &'a PlannedRun,
    pub quirk: Option<Quirk>,
    pub request: iop::domain::Request,
    pub steps: Vec<(Moment, &'a Step)>,
    /// As the edge stored them.
    pub events: Vec<(Moment, &'a Event)>,
    pub attempts: Vec<Attempt>,
    pub turns: Vec<Turn<'a>>,
}

#[derive(Clone, Copy)]
pub struct Attempt {
    pub stored: Moment,
    pub number: u32,
    pub node: usize,
    pub profile: Profile,
    /// When the edge stored that it was refused, or the run's ending.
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
        let runs = (0..plan.runs.len()).map(|number| RunHistory::new(plan, number)).collect();
        let (facts, windows, settled) = (Vec::new(), Vec::new(), Moment::NEVER);
        let mut evidence = Self { plan, facts, runs, processes: BTreeMap::new(), windows, settled };
        for (index, entry) in trace.entries.iter().enumerate() {
            evidence.add(Moment { index, at: entry.at }, &entry.fact);
        }
        for RunHistory { turns, quirk, .. } in &mut evidence.runs {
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
        evidence
    }

    fn add(&mut self, now: Moment, fact: &'a Fact) {
        match *fact {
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

    /// The times at which this node and the edge may have been out of touch.
    fn outages(&self, node: usize) -> impl Iterator<Item = (Duration, Duration)> {
        let matters = move |place: Place| place == Place::Edge || place.node() == Some(node);
        let windows = self
            .windows
            .iter()
            .filter(move |window| matters(window.place) && window.trouble.disturbs_links());
        let deaths = self.when(move |fact| matches!(*fact, Fact::Down(place, _) if matters(place)));
        let spans = windows
            .map(|window| (window.began.at, window.lifted.at))
            .chain(deaths.map(|died| (died.at, died.at)));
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

impl<'a> RunHistory<'a> {
    fn new(plan: &'a Plan, number: usize) -> Self {
        Self {
            number,
            planned: &plan.runs[number],
            quirk: plan.quirk(number),
            request: plan.request(number),
            steps: Vec::new(),
            events: Vec::new(),
            attempts: Vec::new(),
            turns: Vec::new(),
        }
    }

    fn add(&mut self, now: Moment, step: &'a Step) {
        self.steps.push((now, step));
        let turn = |pid, request, over| Turn { began: now, pid, request, answer: None, over };
        match (step, self.turns.last_mut()) {
            (&Step::Attempt { number, node, profile }, _) => {
                self.attempts.push(Attempt { stored: now, number, node, profile, closed: Moment::NEVER });
            }
            (Step::AttemptRefused { .. }, _) => self.close_attempts(now),
            (Step::Event(event), _) => {
                self.events.push((now, event));
                if event.body.is_ending() {
                    self.close_attempts(now);
                }
            }
            (Step::Prompted(pid, request), _) => self.turns.push(turn(*pid, Some(request), Moment::NEVER)),
            (Step::TurnedAway(pid), _) => self.turns.push(turn(*pid, None, now)),
            (Step::Answered(answer), Some(turn)) => (turn.answer, turn.over) = (Some(answer.as_str()), now),
            (Step::Interrupted, Some(turn)) => turn.over = turn.over.min(now),
            _ => {}
        }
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

    /// The turn that reached the model, with what the model was sent.
    pub fn work(&self) -> Option<(&Turn<'a>, &'a Request)> {
        self.turns.iter().find_map(|turn| Some((turn, turn.request?)))
    }
}
