//! Named scenarios: plans written by hand, with what should come of them.
//!
//! The checker judges these like any seed. What a scenario expects goes on top of that, and shows
//! that what it describes took place.

/// Defines a list of scenarios, each written as a function.
macro_rules! scenarios {
    ($(fn $name:ident($scenario:ident) $body:block)+) => {
        pub const SCENARIOS: &[Scenario] = &[$(Scenario { name: stringify!($name), build: $name }),+];
        $(fn $name($scenario: &mut ScenarioBuilder) $body)+
    };
}

mod list;
mod placed_task;
mod standbys;
mod tasks;

use std::ops::Range;
use std::time::Duration;

use iop::domain::{Body, ErrorKind};

use self::placed_task::OfTask;
use crate::history::{Fact, Step, Trace};
use crate::plan::{Fault, Node, Place, Plan, PlannedRun, Profile, Quirk, Target, Trouble, Work};
use crate::{Outcome, simulate};

pub fn all() -> impl Iterator<Item = &'static Scenario> {
    list::SCENARIOS.iter().chain(tasks::SCENARIOS).chain(standbys::SCENARIOS)
}

pub struct Scenario {
    pub name: &'static str,
    build: fn(&mut ScenarioBuilder),
}

impl Scenario {
    /// The outcome, and all that is wrong with it.
    pub fn play(&self) -> (Outcome, Vec<String>) {
        let mut scenario = ScenarioBuilder { plan: Plan::of([]), expected: Vec::new() };
        (self.build)(&mut scenario);
        let outcome = simulate(&scenario.plan);
        let unmet = scenario.expected.iter().filter(|expected| !expected.is_met(&outcome.trace));
        let unmet = unmet.map(|expected| format!("expected {expected:?}"));
        let complaints = outcome.violations.iter().map(ToString::to_string).chain(unmet).collect();
        (outcome, complaints)
    }
}

/// A plan being written. Its times are in seconds.
struct ScenarioBuilder {
    plan: Plan,
    expected: Vec<Expected>,
}

/// The run that a scenario has just added.
struct Placed<'a> {
    scenario: &'a mut ScenarioBuilder,
    number: usize,
}

#[derive(Debug)]
enum Expected {
    Completes(usize),
    Fails(usize, ErrorKind),
    /// Its last attempt is on this node.
    RunsOn(usize, usize),
    RunsItsCommand(usize, bool),
    Path(&'static str),
    NoticesTaken(usize),
    Task(usize, OfTask),
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl ScenarioBuilder {
    fn node(&mut self, profiles: impl IntoIterator<Item = Profile>) -> &mut Node {
        self.plan.nodes.push_mut(Node::with(profiles))
    }

    fn at(&mut self, at: f64, target: impl Into<Target>, work: Work) -> Placed<'_> {
        self.plan.runs.push(PlannedRun::new(seconds(at), target.into(), work));
        Placed { number: self.plan.runs.len() - 1, scenario: self }
    }

    fn during(&mut self, time: Range<f64>, place: Place, trouble: Trouble) {
        let (at, lasts) = (seconds(time.start), seconds(time.end - time.start));
        self.plan.faults.push(Fault::Window { at, lasts, place, trouble });
    }

    fn passes_through(&mut self, path: &'static str) {
        self.expected.push(Expected::Path(path));
    }
}

impl Placed<'_> {
    fn with(self, change: impl FnOnce(&mut PlannedRun)) -> Self {
        change(&mut self.scenario.plan.runs[self.number]);
        self
    }

    fn on_node(self, node: usize) -> Self {
        self.with(|planned| planned.node = Some(node))
    }

    fn in_conversation(self) -> Self {
        self.with(|planned| planned.conversation = Some(0))
    }

    fn cancelled_after(self, after: f64) -> Self {
        self.with(|planned| planned.cancel_after = Some(seconds(after)))
    }

    fn answered_after(self, after: f64, allow: bool) -> Self {
        self.with(|planned| planned.answers.push((seconds(after), allow)))
    }

    fn meets(self, quirk: Quirk) -> Self {
        self.scenario.plan.faults.push(Fault::Turn { run: self.number, quirk });
        self
    }

    fn expect(self, expected: impl FnOnce(usize) -> Expected) -> Self {
        self.scenario.expected.push(expected(self.number));
        self
    }

    fn runs_on(self, node: usize) -> Self {
        self.expect(|planned| Expected::RunsOn(planned, node))
    }

    fn runs_its_command(self, runs: bool) -> Self {
        self.expect(|planned| Expected::RunsItsCommand(planned, runs))
    }

    fn completes(self) {
        self.expect(Expected::Completes);
    }

    fn fails_as(self, kind: ErrorKind) {
        self.expect(|planned| Expected::Fails(planned, kind));
    }
}

impl Expected {
    fn is_met(&self, trace: &Trace) -> bool {
        let facts = || trace.entries.iter().map(|entry| &entry.fact);
        let steps = |planned: usize| {
            facts().filter_map(move |fact| match fact {
                Fact::Run(of, step) if *of == planned => Some(step),
                _ => None,
            })
        };
        let ending = |planned| {
            steps(planned).rev().find_map(|step| match step {
                Step::Event(event) => Some(&event.body),
                _ => None,
            })
        };
        match *self {
            Self::Completes(planned) => matches!(ending(planned), Some(Body::Complete { .. })),
            Self::Fails(planned, kind) => {
                matches!(ending(planned), Some(Body::Error(failure)) if failure.kind == kind)
            }
            Self::RunsOn(planned, on) => {
                let last = steps(planned).rfind(|step| matches!(step, Step::Attempt { .. }));
                matches!(last, Some(&Step::Attempt { node, .. }) if node == on)
            }
            Self::RunsItsCommand(planned, runs) => {
                steps(planned).any(|step| matches!(*step, Step::Tool { allowed } if allowed == runs))
            }
            Self::Task(planned, ref expected) => expected.is_met(trace, planned),
            Self::NoticesTaken(count) => {
                facts().filter(|fact| matches!(fact, Fact::Notified(notice) if notice.is_taken)).count()
                    == count
            }
            Self::Path(name) => {
                facts().any(|fact| matches!(fact, Fact::Logged { path: Some(path), .. } if path == name))
            }
        }
    }
}
