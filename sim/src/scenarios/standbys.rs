//! The scenarios of edges that share a store.

use super::{Scenario, ScenarioBuilder, seconds};
use crate::plan::Place::Edge;
use crate::plan::Profile::Once;
use crate::plan::Trouble::*;
use crate::plan::Work::{self, *};
use crate::plan::{Seam, two_leaders};

/// A turn that takes eight seconds.
const SLOW: Work = Paced(std::time::Duration::from_secs(2));

fn with_a_standby(scenario: &mut ScenarioBuilder) {
    scenario.plan.standbys = 1;
    scenario.node([Once]);
    scenario.at(2.0, Once, SLOW).completes();
}

scenarios! {
    fn a_standby_takes_over_from_a_leader_that_dies_after_a_commit(scenario) {
        with_a_standby(scenario);
        scenario.during(1.9..60.0, Edge, Crash(Seam::AfterCommit));
        scenario.passes_through("edge stands by");
    }

    fn the_commit_of_a_frozen_leader_comes_too_late(scenario) {
        with_a_standby(scenario);
        scenario.during(3.0..12.0, Edge, StoreCut { is_heard: false });
        scenario.during(3.5..12.0, Edge, Freeze);
        scenario.at(3.1, Once, Quick).completes();
    }

    fn a_node_does_not_go_back_to_an_edge_that_believes_it_leads(scenario) {
        with_a_standby(scenario);
        scenario.plan.faults.extend(two_leaders(seconds(15.0), 0));
        scenario.at(25.0, Once, Quick).completes();
    }

    fn a_restored_store_passes_the_epoch_that_a_node_has_seen(scenario) {
        with_a_standby(scenario);
        scenario.during(15.0..30.0, Edge, Restore);
        for at in [16.0, 20.0, 24.0] {
            scenario.during(at..at + 1.0, Edge, Restart);
        }
        scenario.at(35.0, Once, Quick).completes();
        scenario.passes_through("node has seen a later epoch");
    }
}
