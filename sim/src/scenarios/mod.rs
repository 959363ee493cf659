//! Named scenarios: plans written by hand, with what should come of them.
//!
//! The checker judges these like any seed. What a scenario expects goes on top of that, and shows
//! that its story took place.

mod stories;

pub use stories::SCENARIOS;

use std::ops::Range;
use std::time::Duration;

use iop::domain::{Body, ErrorKind};

use crate::history::{Fact, Step, Trace};
use crate::plan::{Fault, Node, Order, Place, Plan, Profile, Quirk, Target, Trouble, Work};
use crate::{Outcome, simulate};

pub struct Scenario {
    pub name: &'static str,
    tell: fn(&mut Story),
}

impl Scenario {
    /// The outcome, and all that is wrong with it.
    pub fn play(&self) -> (Outcome, Vec<String>) {
        let mut story = Story { plan: Plan::of([]), expected: Vec::new() };
        (self.tell)(&mut story);
        let outcome = simulate(&story.plan);
        let unmet = story.expected.iter().filter(|expected| !expected.is_met(&outcome.trace));
        let unmet = unmet.map(|expected| format!("expected {expected:?}"));
        let complaints = outcome.violations.iter().map(ToString::to_string).chain(unmet).collect();
        (outcome, complaints)
    }
}

/// A plan being written. Its times are in seconds.
struct Story {
    plan: Plan,
    expected: Vec<Expected>,
}

/// The order that a story has just placed.
struct Placed<'a> {
    story: &'a mut Story,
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
}

fn seconds(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds)
}

impl Story {
    fn node(&mut self, profiles: impl IntoIterator<Item = Profile>) -> &mut Node {
        self.plan.nodes.push_mut(Node::with(profiles))
    }

    fn at(&mut self, at: f64, target: impl Into<Target>, work: Work) -> Placed<'_> {
        self.plan.orders.push(Order::new(seconds(at), target.into(), work));
        Placed { number: self.plan.orders.len() - 1, story: self }
    }

    fn during(&mut self, time: Range<f64>, place: Place, trouble: Trouble) {
        let (at, lasts) = (seconds(time.start), seconds(time.end - time.start));
        self.plan.faults.push(Fault::Spell { at, lasts, place, trouble });
    }

    fn passes_through(&mut self, path: &'static str) {
        self.expected.push(Expected::Path(path));
    }
}

impl Placed<'_> {
    fn with(self, change: impl FnOnce(&mut Order)) -> Self {
        change(&mut self.story.plan.orders[self.number]);
        self
    }

    fn on_node(self, node: usize) -> Self {
        self.with(|order| order.node = Some(node))
    }

    fn in_conversation(self) -> Self {
        self.with(|order| order.conversation = Some(0))
    }

    fn cancelled_after(self, after: f64) -> Self {
        self.with(|order| order.cancel_after = Some(seconds(after)))
    }

    fn answered_after(self, after: f64, allow: bool) -> Self {
        self.with(|order| order.answers.push((seconds(after), allow)))
    }

    fn meets(self, quirk: Quirk) -> Self {
        self.story.plan.faults.push(Fault::Turn { order: self.number, quirk });
        self
    }

    fn expect(self, expected: impl FnOnce(usize) -> Expected) -> Self {
        self.story.expected.push(expected(self.number));
        self
    }

    fn runs_on(self, node: usize) -> Self {
        self.expect(|order| Expected::RunsOn(order, node))
    }

    fn runs_its_command(self, runs: bool) -> Self {
        self.expect(|order| Expected::RunsItsCommand(order, runs))
    }

    fn completes(self) {
        self.expect(Expected::Completes);
    }

    fn fails_as(self, kind: ErrorKind) {
        self.expect(|order| Expected::Fails(order, kind));
    }
}

impl Expected {
    fn is_met(&self, trace: &Trace) -> bool {
        let facts = || trace.entries.iter().map(|entry| &entry.fact);
        let steps = |order: usize| {
            facts().filter_map(move |fact| match fact {
                Fact::Order(of, step) if *of == order => Some(step),
                _ => None,
            })
        };
        let ending = |order| {
            steps(order).rev().find_map(|step| match step {
                Step::Event(event) => Some(&event.body),
                _ => None,
            })
        };
        match *self {
            Self::Completes(order) => matches!(ending(order), Some(Body::Complete { .. })),
            Self::Fails(order, kind) => {
                matches!(ending(order), Some(Body::Error(failure)) if failure.kind == kind)
            }
            Self::RunsOn(order, on) => {
                let last = steps(order).rfind(|step| matches!(step, Step::Attempt { .. }));
                matches!(last, Some(&Step::Attempt { node, .. }) if node == on)
            }
            Self::RunsItsCommand(order, runs) => {
                steps(order).any(|step| matches!(*step, Step::Tool { allowed } if allowed == runs))
            }
            Self::Path(name) => {
                facts().any(|fact| matches!(fact, Fact::Logged { path: Some(path), .. } if path == name))
            }
        }
    }
}
