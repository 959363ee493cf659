//! The scenarios of tasks. A fake agent adds three files in a whole run, and the first as it begins.

use std::time::Duration;

use iop::domain::ErrorKind::{Check, Interrupted, Setup, Timeout};
use iop::domain::TaskState::{Applied, Cancelled, Ready, Unchanged};
use jiff::SignedDuration;

use super::placed_task::OfTask::*;
use super::{Scenario, ScenarioBuilder, seconds};
use crate::plan::Act::{self, Apply, Cancel, Rebase, Reply, Retry};
use crate::plan::Agent::*;
use crate::plan::Place::{Edge, Node};
use crate::plan::Profile::{self, Headless, Mock, Once};
use crate::plan::Trouble::*;
use crate::plan::Work::{self, *};
use crate::plan::{Edits, PlannedRun, Seam, Target, Verdict};

/// A turn that takes four seconds, and one that takes eighty.
const SLOW: Work = Paced(Duration::from_secs(1));
const LONG: Work = Paced(Duration::from_secs(20));
const CLAUDE: Profile = Headless(Claude);
const CODEX: Profile = Headless(Codex);

scenarios! {
    fn every_kind_of_profile_mends_what_its_check_finds(scenario) {
        let profiles = Vec::from_iter(Profile::all().into_iter().filter(|profile| profile.does_tasks()));
        scenario.node(profiles.clone()).max_runs = 64;
        for profile in profiles {
            scenario.task(2.0, profile, Quick).checked_by(Verdict::PassesOnceTold).ends_with([State(Ready), Runs(2)]);
        }
        scenario.passes_through("task's session resumed");
    }

    fn tasks_take_turns_in_one_checkout(scenario) {
        scenario.node([CLAUDE]).max_runs = 1;
        for has_drafts in [true, false, true] {
            let task = scenario.task(2.0, CLAUDE, Quick).checked_by(Verdict::PassesOnceTold);
            let task = task.with(|task| (task.has_drafts, task.setup, task.folder) = (has_drafts, Some(Verdict::Passes), "src"));
            task.ends_with([State(Ready), Files(6)]);
        }
        scenario.passes_through("checkout reused");
    }

    fn a_task_fails_by_its_check_or_its_setup(scenario) {
        scenario.node([Once]);
        scenario.task(2.0, Once, Quick).checked_by(Verdict::Fails).ends_with([Fails(Check), Runs(3), Files(9)]);
        scenario.task(2.0, Once, Quick).with(|task| task.setup = Some(Verdict::Fails)).ends_with([Fails(Setup), Files(0)]);
        let hangs = scenario.task(2.0, Once, Quick).checked_by(Verdict::Hangs);
        hangs.with(|task| task.run.time_limit = seconds(5.0)).ends_with([Fails(Timeout), Runs(1), Files(3)]);
    }

    fn a_node_that_dies_mid_turn_delivers_its_checkout_first(scenario) {
        scenario.node([CLAUDE]);
        scenario.task(2.0, CLAUDE, SLOW).ends_with([State(Ready), Runs(2), Files(4), Late(0)]);
        scenario.during(1.9..5.0, Node(0), Crash(Seam::AfterPrompt));
        scenario.task(4.0, CLAUDE, Quick).ends_with([State(Ready), Files(3)]);
        scenario.passes_through("checkout recovered");
    }

    fn a_task_whose_quota_runs_out_goes_on_with_its_next_target(scenario) {
        scenario.node([CLAUDE]);
        scenario.node([CODEX]);
        let task = scenario.task(3.0, Target::Either(CLAUDE, CODEX), Command);
        task.ends_with([State(Ready), Runs(2), Nodes(vec![0, 1]), Files(5)]);
        scenario.during(5.0..50.0, Node(0), SpentQuota(CLAUDE));
    }

    fn tasks_wait_for_a_reset_through_a_restart_and_resume_their_sessions(scenario) {
        scenario.plan.is_night = true;
        scenario.node([CLAUDE]);
        scenario.task(3.0, CLAUDE, Command).ends_with([State(Ready), Runs(2)]);
        scenario.task(10.0, CLAUDE, Quick).ends_with([State(Ready), Runs(1)]);
        scenario.during(5.0..40.0, Node(0), SpentQuota(CLAUDE));
        scenario.during(20.0..22.0, Edge, Crash(Seam::Anywhere));
        scenario.passes_through("quota read for a task");
        scenario.passes_through("task's session resumed");
    }

    fn a_restore_that_loses_a_last_checkpoint_makes_no_task_end_without_it(scenario) {
        scenario.node([Once]);
        scenario.task(2.0, Once, SLOW).checked_by(Verdict::Passes).ends_with([State(Ready), Runs(2)]);
        // Its checkpoint is stored in this time, and none of its events.
        scenario.during(7.25..7.4, Edge, Restore);
    }

    fn a_reserve_holds_back_tasks_and_no_other_run(scenario) {
        let node = scenario.node([CLAUDE]);
        (node.reserve_percent, node.script.session_used) = (Some(20), Some(90));
        scenario.node([CODEX]);
        scenario.task(3.0, Target::Either(CLAUDE, CODEX), Quick).ends_with([State(Ready), Nodes(vec![1])]);
        scenario.at(6.0, Target::Either(CLAUDE, CODEX), Quick).runs_on(0).completes();
    }

    fn a_run_that_may_wait_outlasts_the_quota_that_refused_it(scenario) {
        scenario.node([CLAUDE]);
        let short = |run: &mut PlannedRun| (run.time_limit, run.wait) = (seconds(5.0), Some(seconds(60.0)));
        scenario.at(3.0, CLAUDE, Quick).with(short).completes();
        scenario.during(1.0..30.0, Node(0), SpentQuota(CLAUDE));
    }

    fn a_node_that_dies_in_a_check_delivers_no_litter(scenario) {
        scenario.node([Once]);
        scenario.task(2.0, Once, Quick).checked_by(Verdict::Passes).without_waiting().ends_with([Fails(Interrupted), Files(3)]);
        scenario.during(1.9..5.0, Node(0), Crash(Seam::InScript));
    }

    fn a_node_that_stops_out_of_the_edges_reach_delivers_at_its_next_start(scenario) {
        scenario.node([CLAUDE]);
        scenario.task(2.0, CLAUDE, SLOW).without_waiting().ends_with([Fails(Interrupted), Files(2)]);
        scenario.during(3.5..14.0, Node(0), Partition);
        scenario.during(4.0..15.0, Node(0), Restart);
    }

    fn a_task_outlives_its_node_and_a_late_checkpoint_is_kept_aside(scenario) {
        scenario.plan.lost_after = seconds(3.0);
        scenario.node([CLAUDE]);
        scenario.node([Once]);
        let task = scenario.task(2.0, CLAUDE, SLOW).without_waiting().once_closed(Reply(Some(Target::One(Once))));
        task.ends_with([State(Ready), Nodes(vec![0, 1]), Files(3), Late(1)]);
        scenario.during(4.0..20.0, Node(0), Crash(Seam::Anywhere));
    }

    fn a_machine_that_is_lost_costs_only_the_work_since_its_checkpoint(scenario) {
        scenario.node([CLAUDE]);
        let task = scenario.task(2.0, CLAUDE, LONG).with(|task| task.run.time_limit = seconds(120.0));
        task.without_waiting().ends_with([Fails(Interrupted), Files(1)]);
        scenario.during(70.0..71.0, Node(0), EmptyStore);
        scenario.passes_through("checkpoint in mid-turn");
    }

    fn work_that_is_taken_back_after_a_checkpoint_is_no_change(scenario) {
        scenario.node([CLAUDE]);
        let task = scenario.task(2.0, CLAUDE, LONG).with(|task| (task.run.time_limit, task.edits) = (seconds(120.0), Edits::TakesBack));
        task.ends_with([State(Unchanged), Files(0)]);
    }

    fn a_reply_waits_for_the_open_run_and_counts_once(scenario) {
        scenario.node([CLAUDE]);
        let task = scenario.task(2.0, CLAUDE, SLOW).with(|task| task.run.keyed_requests = 2);
        task.after(1.0, Reply(None)).ends_with([State(Ready), Runs(2), Files(6)]);
        scenario.during(3.0..5.0, Edge, Crash(Seam::AfterCommit));
        scenario.passes_through("repeated reply");
    }

    fn a_cancel_stops_a_task_that_has_a_reply_waiting(scenario) {
        scenario.node([CLAUDE]);
        let task = scenario.task(2.0, CLAUDE, Endless).after(1.0, Reply(None)).after(0.5, Cancel);
        task.ends_with([State(Cancelled), Runs(1), Files(2)]);
        let task = scenario.task(2.0, CLAUDE, SLOW).after(1.5, Cancel).once_closed(Retry);
        task.ends_with([State(Ready), Runs(2), Files(5)]);
    }

    fn what_was_applied_is_the_base_of_a_reply(scenario) {
        scenario.node([Mock, Once]);
        let task = scenario.task(2.0, Once, Quick).once_closed(Apply).once_closed(Reply(Some(Target::One(Mock))));
        task.once_closed(Apply).ends_with([State(Applied), Files(1)]);
    }

    fn a_rebase_is_ready_only_once_its_conflicts_are_settled(scenario) {
        scenario.node([Mock, CLAUDE]);
        scenario.task(2.0, CLAUDE, Quick).once_closed(Rebase { conflicts: true }).ends_with([State(Ready), Runs(2)]);
        scenario.task(2.0, Mock, Quick).once_closed(Rebase { conflicts: true }).ends_with([Fails(Check), Runs(4)]);
    }

    fn artifacts_of_several_pieces_cross_a_link_that_breaks(scenario) {
        scenario.node([Once]);
        let task = scenario.task(2.0, Once, Quick).checked_by(Verdict::PassesOnceTold);
        let task = task.with(|task| (task.has_drafts, task.has_large_draft, task.edits) = (true, true, Edits::AddsLargeFile));
        task.ends_with([State(Ready), Runs(2)]);
        scenario.during(1.0..12.0, Node(0), Throttle(200_000));
        scenario.during(5.0..5.0, Node(0), Reset);
        scenario.during(11.5..11.5, Node(0), Reset);
    }

    fn pruning_leaves_what_another_task_needs(scenario) {
        scenario.plan.keep_runs = Some(seconds(1.0));
        scenario.node([Once]);
        scenario.task(2.0, Once, Quick).once_closed(Act::Drop).ends_with([]);
        let task = scenario.task(2.0, Once, Quick).checked_by(Verdict::PassesOnceTold).after(12.0, Reply(None));
        task.ends_with([State(Ready), Files(9)]);
        scenario.during(8.0..12.0, Edge, ClockJump(SignedDuration::from_hours(24)));
        scenario.during(9.0..9.5, Edge, Crash(Seam::Anywhere));
    }
}
