//! The scenarios, and checks of the harness itself. `just sim` plays the batch.

use std::process::Command;

use iop::domain::Body;
use iop_sim::check::{Promise, check};
use iop_sim::history::{Fact, Step};
use iop_sim::plan::Plan;
use iop_sim::{scenarios, simulate};

#[test]
fn every_scenario_holds() {
    let complaints = scenarios::all().map(|scenario| (scenario.name, scenario.play().1));
    let failed: Vec<_> = complaints.filter(|(_, complaints)| !complaints.is_empty()).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

#[test]
fn a_seed_gives_the_same_trace_in_another_process() {
    let hash = |seed| simulate(&Plan::from_seed(seed)).trace.hash();
    let (other, here) = (hash(1), hash(2));
    assert_ne!(here, other);
    let replay = Command::new(env!("CARGO_BIN_EXE_iop-sim")).args(["--seed", "2"]).output().unwrap();
    let timeline = String::from_utf8(replay.stdout).unwrap();
    assert_eq!(timeline.lines().last(), Some(format!("trace {here}").as_str()));
    assert!(replay.status.success(), "{timeline}");
}

/// No plausible bug in the runtime gives a second ending, so no mutant shows that rule at work.
#[test]
fn the_checker_finds_an_event_after_an_ending() {
    let plan = Plan::from_seed(1).keeping(&[]);
    let mut trace = simulate(&plan).trace;
    assert!(check(&plan, &trace).is_empty());
    let first_event = trace.entries.iter_mut().find_map(|entry| match &mut entry.fact {
        Fact::Run(_, Step::Event(event)) if event.body == Body::Start => Some(event),
        _ => None,
    });
    first_event.unwrap().body = Body::Error(iop::domain::Failure::cancelled());
    assert!(check(&plan, &trace).iter().any(|violation| violation.promise == Promise::OneEnding));
}
