//! The scenarios of runs.

use iop::domain::ErrorKind::*;
use iop_fake_clis::Script;

use super::{Scenario, ScenarioBuilder, seconds};
use crate::plan::Agent::*;
use crate::plan::Place::{Clients, Edge, Node};
use crate::plan::Profile::{self, *};
use crate::plan::Trouble::*;
use crate::plan::Work::{self, *};
use crate::plan::{Flaw, Quirk, Reader, Seam, Target};

/// A turn that takes four seconds.
const SLOW: Work = Paced(std::time::Duration::from_secs(1));
const CLAUDE: Profile = Headless(Claude);

scenarios! {
    fn every_kind_of_profile_answers(scenario) {
        scenario.node(Profile::all()).max_runs = 64;
        for profile in Profile::all() {
            scenario.at(2.0, profile, Quick).completes();
            if profile.serves_chat() {
                scenario.at(4.0, profile, Quick).with(|planned| planned.chat = true).completes();
            }
        }
    }

    fn a_run_outlives_a_partition(scenario) {
        scenario.node([Tui(Claude)]);
        scenario.at(2.0, Tui(Claude), SLOW).completes();
        scenario.during(3.0..25.0, Node(0), Partition);
        scenario.passes_through("resumed");
    }

    fn the_edge_dies_between_a_commit_and_its_send(scenario) {
        scenario.node([CLAUDE]);
        scenario.at(2.0, CLAUDE, SLOW).completes();
        scenario.during(1.9..5.0, Edge, Crash(Seam::AfterCommit));
        scenario.passes_through("repeated key");
        scenario.passes_through("dispatched again");
    }

    fn a_node_that_dies_mid_turn_does_not_repeat_it(scenario) {
        scenario.node([CLAUDE]);
        scenario.at(2.0, CLAUDE, SLOW).fails_as(Interrupted);
        scenario.during(1.9..5.0, Node(0), Crash(Seam::AfterPrompt));
        scenario.at(4.0, CLAUDE, Quick).completes();
    }

    fn a_node_comes_back_with_an_empty_store(scenario) {
        scenario.node([Once]);
        scenario.at(2.0, Once, SLOW).fails_as(Interrupted);
        scenario.during(3.0..4.0, Node(0), EmptyStore);
        scenario.passes_through("interrupted by the edge");
    }

    fn a_twin_waits_while_the_first_is_online(scenario) {
        scenario.node([Once]);
        scenario.at(2.0, Once, SLOW).completes();
        scenario.during(3.0..10.0, Node(0), Twin);
        scenario.passes_through("second store told to wait");
    }

    fn a_cancel_waits_for_its_node(scenario) {
        scenario.node([Headless(Codex)]);
        scenario.at(2.0, Headless(Codex), Endless).cancelled_after(2.0).fails_as(Cancelled);
        scenario.during(3.0..20.0, Node(0), Partition);
        scenario.during(6.0..8.0, Edge, PowerLoss);
    }

    fn a_lost_node_is_told_to_stop_on_its_return(scenario) {
        scenario.plan.lost_after = seconds(15.0);
        scenario.node([Once]);
        scenario.at(2.0, Once, Endless).fails_as(Interrupted);
        scenario.during(3.0..40.0, Node(0), Partition);
        scenario.passes_through("released on return");
    }

    fn an_overdue_answer_never_reaches_the_next_run(scenario) {
        scenario.node([Pty]);
        scenario.at(2.0, Pty, Quick).meets(Quirk::Overdue).fails_as(Timeout);
        scenario.at(3.0, Pty, Quick).meets(Quirk::SlowFirstOutput).completes();
    }

    fn output_between_runs_is_dropped(scenario) {
        scenario.node([Pipes]);
        scenario.at(2.0, Pipes, Quick).meets(Quirk::LateOutput).completes();
        scenario.at(6.0, Pipes, Quick).completes();
    }

    fn a_persistent_process_that_exits_well_has_failed(scenario) {
        scenario.node([Pipes]);
        scenario.at(2.0, Pipes, Quick).meets(Quirk::Exit(0)).fails_as(Crashed);
        scenario.at(2.5, Pipes, Quick).completes();
    }

    fn a_chat_turn_that_has_tools_is_stopped(scenario) {
        scenario.node([CLAUDE]);
        scenario.during(1.0..3.0, Node(0), Flawed(Flaw::ToolsAnyway));
        scenario.at(2.0, CLAUDE, SLOW).with(|planned| planned.chat = true).fails_as(iop::domain::ErrorKind::Agent);
    }

    fn a_full_disk_refuses_runs_and_loses_none(scenario) {
        scenario.node([CLAUDE]);
        scenario.at(2.0, CLAUDE, SLOW).completes();
        scenario.during(3.0..9.0, Edge, FailingDisk { percent: 100, lands: false });
        scenario.at(4.0, CLAUDE, Quick).completes();
        scenario.passes_through("edge commit failed");
    }

    fn a_stalled_reader_slows_nobody(scenario) {
        scenario.node([Once, Mock]);
        let stalled = Reader { stall: seconds(30.0), ..Reader::default() };
        scenario.at(2.0, Once, Quick).meets(Quirk::Huge(2 << 20)).with(|planned| planned.readers.push(stalled)).completes();
        scenario.at(3.0, Mock, Quick).completes();
    }

    fn a_line_past_its_limit_fails_one_run(scenario) {
        scenario.node([Lines(Codex)]);
        scenario.at(2.0, Lines(Codex), Quick).meets(Quirk::Huge(5 << 20)).fails_as(iop::domain::ErrorKind::Agent);
        scenario.at(3.0, Lines(Codex), Quick).completes();
    }

    fn a_reader_resumes_across_resets(scenario) {
        scenario.node([Headless(Gemini)]);
        scenario.at(2.0, Headless(Gemini), SLOW).completes();
        scenario.during(3.0..3.0, Clients, Reset);
        scenario.during(4.5..4.5, Clients, HalfOpen { edge_knows: true });
    }

    fn work_goes_to_the_account_with_most_left(scenario) {
        scenario.node([CLAUDE]).script.session_used = Some(90);
        scenario.node([CLAUDE]).script.session_used = Some(10);
        scenario.plan.probes.push(seconds(1.5));
        scenario.at(4.0, Target::Pool, SLOW).runs_on(1).completes();
        scenario.at(4.5, Target::Pool, SLOW).runs_on(1).completes();
    }

    fn a_run_moves_on_from_a_spent_account(scenario) {
        scenario.node([CLAUDE]);
        scenario.node([Headless(Codex)]);
        scenario.during(0.0..20.0, Node(0), SpentQuota(CLAUDE));
        scenario.at(2.0, Target::Pool, Quick).runs_on(1).completes();
        scenario.at(4.0, Target::Pool, Quick).runs_on(1).completes();
        scenario.at(5.0, CLAUDE, Quick).runs_on(0).completes();
        scenario.passes_through("moved for quota");
    }

    fn a_run_on_a_spent_tui_is_not_repeated_elsewhere(scenario) {
        scenario.node([Tui(Claude)]).script.session_used = Some(10);
        scenario.node([Tui(Claude)]).script.session_used = Some(90);
        scenario.plan.probes.push(seconds(1.5));
        scenario.during(10.0..30.0, Node(0), SpentQuota(Tui(Claude)));
        scenario.at(12.0, Tui(Claude), Quick).runs_on(0).fails_as(Quota);
        scenario.at(15.0, Tui(Claude), Quick).runs_on(1).completes();
    }

    fn a_conversation_survives_a_cancel_and_its_nodes_crash(scenario) {
        scenario.node([Headless(Opencode)]);
        scenario.at(2.0, Headless(Opencode), Quick).in_conversation().completes();
        scenario.at(2.2, Headless(Opencode), Endless).in_conversation().cancelled_after(2.0).fails_as(Cancelled);
        scenario.at(2.4, Headless(Opencode), Quick).in_conversation().completes();
        scenario.during(8.0..9.0, Node(0), Crash(Seam::Anywhere));
        scenario.at(10.0, Headless(Opencode), Quick).in_conversation().completes();
    }

    fn a_conversation_has_one_process_when_its_node_pauses_during_a_cancel(scenario) {
        scenario.node([Headless(Opencode)]);
        let hung = scenario.at(2.0, Headless(Opencode), Quick).meets(Quirk::Hang);
        hung.in_conversation().cancelled_after(1.0).fails_as(Cancelled);
        scenario.at(2.5, Headless(Opencode), Quick).in_conversation().completes();
        scenario.during(3.5..3.5, Node(0), Pause(seconds(8.0)));
    }

    fn a_conversation_has_one_process_across_a_new_configuration(scenario) {
        scenario.node([CLAUDE, Once]);
        scenario.at(2.0, CLAUDE, Quick).in_conversation().completes();
        scenario.at(2.5, Once, Endless).cancelled_after(12.0).fails_as(Cancelled);
        scenario.during(3.5..4.0, Edge, NewSetup);
        scenario.at(6.0, CLAUDE, Quick).in_conversation().completes();
    }

    fn the_first_answer_to_an_approval_wins(scenario) {
        scenario.node([CLAUDE]);
        scenario.at(2.0, CLAUDE, Command).answered_after(0.5, true).answered_after(0.6, false).runs_its_command(true).completes();
        scenario.during(2.7..3.5, Node(0), Hold);
        scenario.passes_through("second answer refused");
    }

    fn an_unanswered_approval_expires_as_a_denial(scenario) {
        scenario.node([Headless(Cline)]);
        scenario.at(2.0, Headless(Cline), Command).runs_its_command(false).completes();
        scenario.passes_through("approval expired");
    }

    fn an_allow_that_crosses_the_expiry_is_reported_as_a_denial(scenario) {
        scenario.node([Tui(Claude)]);
        scenario.at(3.0, Tui(Claude), Command).answered_after(3.0, true).runs_its_command(false).completes();
        scenario.during(5.0..8.5, Node(0), Hold);
        scenario.passes_through("approval expired");
    }

    fn a_refused_turn_is_not_in_the_history_of_its_second_attempt(scenario) {
        scenario.node([Warm(Claude)]).max_runs = 1;
        scenario.node([Warm(Claude)]);
        scenario.at(4.0, Warm(Claude), Endless).on_node(0).cancelled_after(12.0).fails_as(Cancelled);
        scenario.during(5.0..9.0, Node(1), SpentQuota(Warm(Claude)));
        scenario.at(7.0, Warm(Claude), Quick).in_conversation().runs_on(1).completes();
        scenario.at(18.0, Warm(Claude), Quick).in_conversation().completes();
    }

    fn a_node_that_stops_while_a_warm_process_starts_ends_it(scenario) {
        scenario.node([Warm(Claude)]).script = hard_to_stop();
        scenario.during(0.3..3.0, Node(0), Restart);
        scenario.at(4.0, Warm(Claude), Quick).completes();
    }

    fn a_node_that_stops_while_a_tui_starts_ends_it(scenario) {
        scenario.node([Tui(Claude)]).script.ignore_signals = true;
        scenario.during(0.0..3.0, Node(0), Flawed(Flaw::SlowStart));
        scenario.during(2.0..4.0, Node(0), Restart);
        scenario.at(5.0, Tui(Claude), Quick).completes();
    }

    fn a_node_that_stops_during_a_probe_ends_its_process(scenario) {
        scenario.node([Lines(Codex)]).script = hard_to_stop();
        scenario.plan.probes.push(seconds(4.0));
        scenario.during(4.6..6.0, Node(0), Restart);
    }

    fn a_replaced_setup_keeps_no_idle_process_while_its_probe_goes_on(scenario) {
        scenario.node([Warm(Claude), Warm(Opencode)]).max_idle = 1;
        scenario.during(1.0..4.0, Node(0), Flawed(Flaw::UsageNeverLoads));
        scenario.plan.probes.push(seconds(2.0));
        scenario.during(2.5..2.5, Clients, Reset);
        scenario.during(4.5..5.0, Edge, NewSetup);
    }

    fn a_probe_that_outlasts_its_client_is_no_idle_process(scenario) {
        scenario.node([Lines(Codex), Headless(Codex)]).max_idle = 1;
        scenario.during(1.0..4.0, Node(0), Flawed(Flaw::UsageNeverLoads));
        scenario.plan.probes.push(seconds(2.0));
        scenario.during(2.5..2.5, Clients, Reset);
    }

    fn a_probe_from_before_a_lost_link_does_not_undo_a_refusal(scenario) {
        scenario.node([CLAUDE]).script.no_usage_request = true;
        scenario.plan.probes.push(seconds(2.0));
        scenario.during(2.6..2.6, Node(0), Reset);
        scenario.during(2.7..200.0, Node(0), SpentQuota(CLAUDE));
        scenario.at(3.0, CLAUDE, Quick).fails_as(Quota);
        scenario.at(7.0, CLAUDE, Quick).fails_as(Quota);
    }

    fn a_run_that_has_acted_stays_when_its_quota_runs_out(scenario) {
        scenario.node([CLAUDE]);
        scenario.node([CLAUDE]);
        scenario.during(2.8..20.0, Node(0), SpentQuota(CLAUDE));
        scenario.at(2.0, CLAUDE, Command).answered_after(1.0, true).runs_its_command(true).runs_on(0).fails_as(Quota);
    }

    fn a_run_that_never_started_moves_and_its_account_rests(scenario) {
        scenario.node([CLAUDE]);
        scenario.node([CLAUDE]);
        scenario.during(1.5..30.0, Node(0), FailingDisk { percent: 100, lands: false });
        for at in 4..12 {
            scenario.at(at.into(), CLAUDE, Quick).runs_on(1).completes();
        }
        scenario.passes_through("moved from a broken account");
    }

    fn a_profile_that_a_new_configuration_breaks_takes_no_other_run_with_it(scenario) {
        scenario.node([Pipes, Once]);
        scenario.at(2.0, Once, SLOW).completes();
        scenario.during(2.5..8.0, Node(0), Flawed(Flaw::ExitAtStart(1)));
        scenario.during(3.0..3.5, Edge, NewSetup);
        scenario.at(7.0, Pipes, Quick).fails_as(Unavailable);
        scenario.at(20.0, Pipes, Quick).completes();
        scenario.passes_through("broken profile recovered");
    }

    fn a_node_refuses_a_run_that_a_restored_edge_sends_again(scenario) {
        scenario.node([Once]).max_runs = 1;
        scenario.at(2.0, Once, SLOW);
        scenario.at(2.5, Once, Quick).fails_as(Interrupted);
        scenario.during(3.0..9.0, Edge, Restore);
        scenario.passes_through("attempt known to the node");
    }

    fn a_restored_edge_sends_a_run_that_its_node_is_still_stopping(scenario) {
        let node = scenario.node([Once]);
        (node.max_runs, node.script.ignore_signals) = (1, true);
        scenario.at(2.0, Once, SLOW);
        scenario.at(2.5, Once, Endless).cancelled_after(60.0).fails_as(Interrupted);
        scenario.during(3.0..8.0, Edge, Restore);
    }

    fn a_link_that_was_replaced_does_not_go_on_sending(scenario) {
        scenario.node([Mock]);
        scenario.at(2.0, Mock, Quick).meets(Quirk::LongPrompt(300_000)).completes();
        scenario.during(1.5..30.0, Node(0), Throttle(30_000));
        scenario.during(4.0..4.0, Node(0), HalfOpen { edge_knows: false });
    }

    fn a_commit_that_failed_and_landed_makes_no_second_run(scenario) {
        scenario.node([CLAUDE]);
        scenario.during(1.9..2.5, Edge, FailingDisk { percent: 100, lands: true });
        scenario.at(2.0, CLAUDE, Quick).with(|planned| planned.keyed_requests = 0).completes();
        scenario.passes_through("edge commit failed");
    }

    fn a_large_prompt_on_a_slow_link_holds_up_no_cancel(scenario) {
        scenario.node([Mock, Once]);
        scenario.at(2.0, Once, Endless).cancelled_after(3.0).fails_as(Cancelled);
        scenario.during(2.5..90.0, Node(0), Throttle(16_000));
        scenario.at(3.0, Mock, Quick).meets(Quirk::LongPrompt(500_000)).completes();
    }

    fn large_answers_on_a_slow_link_hold_up_no_run_of_many_small_events(scenario) {
        scenario.node([Once]);
        scenario.during(1.0..60.0, Node(0), Throttle(20_000));
        scenario.at(2.0, Once, Quick).meets(Quirk::Huge(400_000)).completes();
        scenario.at(2.0, Once, Quick).meets(Quirk::Huge(400_000)).completes();
        scenario.at(5.0, Once, Paced(seconds(0.1))).completes();
    }

    fn a_link_that_slows_just_after_a_burst_holds_up_a_small_run_by_no_more_than_that(scenario) {
        scenario.node([Once]);
        scenario.at(2.0, Once, Quick).meets(Quirk::Huge(300_000)).completes();
        scenario.during(2.8..60.0, Node(0), Throttle(20_000));
        scenario.at(2.8, Once, Quick).meets(Quirk::Huge(900_000)).completes();
        scenario.at(3.2, Once, Quick).completes();
    }

    fn the_owner_hears_of_a_long_wait_and_a_lost_node_through_a_crash_and_a_dead_receiver(scenario) {
        scenario.node([CLAUDE]);
        scenario.node([Mock]);
        scenario.during(1.0..700.0, Node(0), SpentQuota(CLAUDE));
        scenario.at(2.0, CLAUDE, Quick).with(|planned| planned.wait = Some(seconds(900.0))).completes();
        scenario.during(3.0..3.0, Edge, Crash(Seam::Anywhere));
        scenario.during(20.0..400.0, Node(1), Partition);
        scenario.plan.receiver = Some(1.0);
        scenario.expected.push(super::Expected::NoticesTaken(2));
    }

    fn a_pause_of_the_node_does_not_end_a_turn(scenario) {
        scenario.node([Pipes]);
        scenario.at(4.0, Pipes, Paced(seconds(0.5))).completes();
        scenario.during(4.8..4.8, Node(0), Pause(seconds(3.0)));
    }

    fn runs_end_with_a_node_that_is_removed(scenario) {
        scenario.node([Once]).max_runs = 1;
        scenario.at(2.0, Once, SLOW).fails_as(Interrupted);
        scenario.at(2.5, Once, Quick).fails_as(Unavailable);
        scenario.during(3.0..6.0, Node(0), Removed);
        scenario.at(8.0, Mock, Quick).with(|planned| planned.guest_stays = Some(seconds(2.0))).fails_as(Unavailable);
        scenario.at(9.0, Once, Quick).completes();
    }

    fn a_conversation_that_was_pruned_begins_anew(scenario) {
        scenario.plan.keep_runs = Some(seconds(3.0));
        scenario.plan.feed_readers.push(Reader { joins_after: seconds(9.0), cursor: 2, ..Reader::default() });
        scenario.node([CLAUDE]);
        scenario.at(2.0, CLAUDE, Quick).in_conversation().completes();
        scenario.during(7.0..7.5, Edge, Crash(Seam::Anywhere));
        scenario.at(10.0, CLAUDE, Quick).in_conversation().completes();
    }

    fn a_cancel_crosses_the_refusal_of_a_warm_process(scenario) {
        cancel_crosses_refusal(scenario, Warm(Codex));
    }

    fn a_cancel_crosses_the_refusal_of_a_one_shot(scenario) {
        cancel_crosses_refusal(scenario, Lines(Opencode));
    }

    fn a_cancel_crosses_the_refusal_of_a_new_process(scenario) {
        cancel_crosses_refusal(scenario, CLAUDE);
    }
}

/// The cancel is stored while the refusal for quota is on its way, so the run may not move.
fn cancel_crosses_refusal(scenario: &mut ScenarioBuilder, profile: Profile) {
    scenario.node([profile]);
    scenario.node([profile]);
    scenario.during(0.0..20.0, Node(0), SpentQuota(profile));
    scenario.during(3.0..10.0, Node(0), Delay(seconds(1.4)));
    scenario.at(4.0, profile, Endless).cancelled_after(1.0).runs_on(0).fails_as(Cancelled);
}

/// For its first second it notices neither SIGTERM nor the end of its input.
fn hard_to_stop() -> Script {
    Script { start_delay_ms: 1000, ignore_signals: true, ..Script::default() }
}
