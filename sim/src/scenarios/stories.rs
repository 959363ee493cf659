//! The scenarios themselves.

use iop::domain::ErrorKind::*;
use iop_fake_clis::Script;

use super::{Scenario, Story, seconds};
use crate::plan::Agent::*;
use crate::plan::Place::{Clients, Edge, Node};
use crate::plan::Profile::{self, *};
use crate::plan::Trouble::*;
use crate::plan::Work::{self, *};
use crate::plan::{Flaw, Quirk, Reader, Seam, Target};

macro_rules! scenarios {
    ($(fn $name:ident($story:ident) $body:block)+) => {
        pub const SCENARIOS: &[Scenario] = &[$(Scenario { name: stringify!($name), tell: $name }),+];
        $(fn $name($story: &mut Story) $body)+
    };
}

/// A turn that takes four seconds.
const SLOW: Work = Paced(std::time::Duration::from_secs(1));
const CLAUDE: Profile = Headless(Claude);

scenarios! {
    fn every_kind_of_profile_answers(story) {
        story.node(Profile::all()).max_runs = 64;
        for profile in Profile::all() {
            story.at(2.0, profile, Quick).completes();
            if profile.serves_chat() {
                story.at(4.0, profile, Quick).with(|order| order.chat = true).completes();
            }
        }
    }

    fn a_run_outlives_a_partition(story) {
        story.node([Tui(Claude)]);
        story.at(2.0, Tui(Claude), SLOW).completes();
        story.during(3.0..25.0, Node(0), Partition);
        story.passes_through("resumed");
    }

    fn the_edge_dies_between_a_commit_and_its_send(story) {
        story.node([CLAUDE]);
        story.at(2.0, CLAUDE, SLOW).completes();
        story.during(1.9..5.0, Edge, Crash(Seam::AfterCommit));
        story.passes_through("repeated key");
        story.passes_through("dispatched again");
    }

    fn a_node_that_dies_mid_turn_does_not_repeat_it(story) {
        story.node([CLAUDE]);
        story.at(2.0, CLAUDE, SLOW).fails_as(Interrupted);
        story.during(1.9..5.0, Node(0), Crash(Seam::AfterPrompt));
        story.at(4.0, CLAUDE, Quick).completes();
    }

    fn a_node_comes_back_with_an_empty_store(story) {
        story.node([Once]);
        story.at(2.0, Once, SLOW).fails_as(Interrupted);
        story.during(3.0..4.0, Node(0), EmptyStore);
        story.passes_through("interrupted by the edge");
    }

    fn a_twin_waits_while_the_first_is_online(story) {
        story.node([Once]);
        story.at(2.0, Once, SLOW).completes();
        story.during(3.0..10.0, Node(0), Twin);
        story.passes_through("second store told to wait");
    }

    fn a_cancel_waits_for_its_node(story) {
        story.node([Headless(Codex)]);
        story.at(2.0, Headless(Codex), Endless).cancelled_after(2.0).fails_as(Cancelled);
        story.during(3.0..20.0, Node(0), Partition);
        story.during(6.0..8.0, Edge, PowerLoss);
    }

    fn a_lost_node_is_told_to_stop_on_its_return(story) {
        story.plan.lost_after = seconds(15.0);
        story.node([Once]);
        story.at(2.0, Once, Endless).fails_as(Interrupted);
        story.during(3.0..40.0, Node(0), Partition);
        story.passes_through("released on return");
    }

    fn an_overdue_answer_never_reaches_the_next_run(story) {
        story.node([Pty]);
        story.at(2.0, Pty, Quick).meets(Quirk::Overdue).fails_as(Timeout);
        story.at(3.0, Pty, Quick).meets(Quirk::SlowFirstOutput).completes();
    }

    fn output_between_runs_is_dropped(story) {
        story.node([Pipes]);
        story.at(2.0, Pipes, Quick).meets(Quirk::LateOutput).completes();
        story.at(6.0, Pipes, Quick).completes();
    }

    fn a_persistent_process_that_exits_well_has_failed(story) {
        story.node([Pipes]);
        story.at(2.0, Pipes, Quick).meets(Quirk::Exit(0)).fails_as(Crashed);
        story.at(2.5, Pipes, Quick).completes();
    }

    fn a_chat_turn_that_has_tools_is_stopped(story) {
        story.node([CLAUDE]);
        story.during(1.0..3.0, Node(0), Flawed(Flaw::ToolsAnyway));
        story.at(2.0, CLAUDE, SLOW).with(|order| order.chat = true).fails_as(iop::domain::ErrorKind::Agent);
    }

    fn a_full_disk_refuses_runs_and_loses_none(story) {
        story.node([CLAUDE]);
        story.at(2.0, CLAUDE, SLOW).completes();
        story.during(3.0..9.0, Edge, FailingDisk { percent: 100 });
        story.at(4.0, CLAUDE, Quick).completes();
        story.passes_through("edge commit failed");
    }

    fn a_stalled_reader_slows_nobody(story) {
        story.node([Once, Mock]);
        let stalled = Reader { stall: seconds(30.0), ..Reader::default() };
        story.at(2.0, Once, Quick).meets(Quirk::Huge(2 << 20)).with(|order| order.readers.push(stalled)).completes();
        story.at(3.0, Mock, Quick).completes();
    }

    fn a_line_past_its_limit_fails_one_run(story) {
        story.node([Lines(Codex)]);
        story.at(2.0, Lines(Codex), Quick).meets(Quirk::Huge(5 << 20)).fails_as(iop::domain::ErrorKind::Agent);
        story.at(3.0, Lines(Codex), Quick).completes();
    }

    fn a_reader_resumes_across_resets(story) {
        story.node([Headless(Gemini)]);
        story.at(2.0, Headless(Gemini), SLOW).completes();
        story.during(3.0..3.0, Clients, Reset);
        story.during(4.5..4.5, Clients, HalfOpen { edge_knows: true });
    }

    fn work_goes_to_the_account_with_most_left(story) {
        story.node([CLAUDE]).script.session_used = Some(90);
        story.node([CLAUDE]).script.session_used = Some(10);
        story.plan.probes.push(seconds(1.5));
        story.at(4.0, Target::Pool, SLOW).runs_on(1).completes();
        story.at(4.5, Target::Pool, SLOW).runs_on(1).completes();
    }

    fn a_run_moves_on_from_a_spent_account(story) {
        story.node([CLAUDE]);
        story.node([Headless(Codex)]);
        story.during(0.0..20.0, Node(0), SpentQuota(CLAUDE));
        story.at(2.0, Target::Pool, Quick).runs_on(1).completes();
        story.at(4.0, Target::Pool, Quick).runs_on(1).completes();
        story.at(5.0, CLAUDE, Quick).runs_on(0).completes();
        story.passes_through("moved for quota");
    }

    fn a_run_on_a_spent_tui_is_not_repeated_elsewhere(story) {
        story.node([Tui(Claude)]).script.session_used = Some(10);
        story.node([Tui(Claude)]).script.session_used = Some(90);
        story.plan.probes.push(seconds(1.5));
        story.during(10.0..30.0, Node(0), SpentQuota(Tui(Claude)));
        story.at(12.0, Tui(Claude), Quick).runs_on(0).fails_as(Quota);
        story.at(15.0, Tui(Claude), Quick).runs_on(1).completes();
    }

    fn a_conversation_survives_a_cancel_and_its_nodes_crash(story) {
        story.node([Headless(Opencode)]);
        story.at(2.0, Headless(Opencode), Quick).in_conversation().completes();
        story.at(2.2, Headless(Opencode), Endless).in_conversation().cancelled_after(2.0).fails_as(Cancelled);
        story.at(2.4, Headless(Opencode), Quick).in_conversation().completes();
        story.during(8.0..9.0, Node(0), Crash(Seam::Anywhere));
        story.at(10.0, Headless(Opencode), Quick).in_conversation().completes();
    }

    fn a_conversation_has_one_process_across_a_new_configuration(story) {
        story.node([CLAUDE, Once]);
        story.at(2.0, CLAUDE, Quick).in_conversation().completes();
        story.at(2.5, Once, Endless).cancelled_after(12.0).fails_as(Cancelled);
        story.during(3.5..4.0, Edge, NewSetup);
        story.at(6.0, CLAUDE, Quick).in_conversation().completes();
    }

    fn the_first_answer_to_an_approval_wins(story) {
        story.node([CLAUDE]);
        story.at(2.0, CLAUDE, Command).answered_after(0.5, true).answered_after(0.6, false).runs_its_command(true).completes();
        story.during(2.7..3.5, Node(0), Hold);
        story.passes_through("second answer refused");
    }

    fn an_unanswered_approval_expires_as_a_denial(story) {
        story.node([Headless(Cline)]);
        story.at(2.0, Headless(Cline), Command).runs_its_command(false).completes();
        story.passes_through("approval expired");
    }

    fn an_allow_that_crosses_the_expiry_is_reported_as_a_denial(story) {
        story.plan.tick = seconds(0.1);
        story.plan.seed = 2;
        story.node([Tui(Claude)]);
        story.at(3.0, Tui(Claude), Command).answered_after(3.5, true).runs_its_command(false).completes();
        story.passes_through("approval expired");
    }

    fn a_refused_turn_is_not_in_the_history_of_its_second_attempt(story) {
        story.node([Warm(Claude)]).max_runs = 1;
        story.node([Warm(Claude)]);
        story.at(4.0, Warm(Claude), Endless).on_node(0).cancelled_after(12.0).fails_as(Cancelled);
        story.during(5.0..9.0, Node(1), SpentQuota(Warm(Claude)));
        story.at(7.0, Warm(Claude), Quick).in_conversation().runs_on(1).completes();
        story.at(18.0, Warm(Claude), Quick).in_conversation().completes();
    }

    fn a_node_that_stops_while_a_warm_process_starts_ends_it(story) {
        story.node([Warm(Claude)]).script = hard_to_stop();
        story.during(0.3..3.0, Node(0), Restart);
        story.at(4.0, Warm(Claude), Quick).completes();
    }

    fn a_node_that_stops_while_a_tui_starts_ends_it(story) {
        story.node([Tui(Claude)]).script.ignore_signals = true;
        story.during(0.0..3.0, Node(0), Flawed(Flaw::SlowStart));
        story.during(2.0..4.0, Node(0), Restart);
        story.at(5.0, Tui(Claude), Quick).completes();
    }

    fn a_node_that_stops_during_a_probe_ends_its_process(story) {
        story.node([Lines(Codex)]).script = hard_to_stop();
        story.plan.probes.push(seconds(4.0));
        story.during(4.6..6.0, Node(0), Restart);
    }

    fn a_probe_that_outlasts_its_client_is_no_idle_process(story) {
        story.node([Lines(Codex), Headless(Codex)]).max_idle = 1;
        story.during(1.0..4.0, Node(0), Flawed(Flaw::UsageNeverLoads));
        story.plan.probes.push(seconds(2.0));
        story.during(2.5..2.5, Clients, Reset);
    }

    fn a_cancel_crosses_the_refusal_of_a_warm_process(story) {
        cancel_crosses_refusal(story, Warm(Codex));
    }

    fn a_cancel_crosses_the_refusal_of_a_one_shot(story) {
        cancel_crosses_refusal(story, Lines(Opencode));
    }

    fn a_cancel_crosses_the_refusal_of_a_new_process(story) {
        cancel_crosses_refusal(story, CLAUDE);
    }
}

/// The cancel is stored while the refusal for quota is on its way, so the run may not move.
fn cancel_crosses_refusal(story: &mut Story, profile: Profile) {
    story.node([profile]);
    story.node([profile]);
    story.during(0.0..20.0, Node(0), SpentQuota(profile));
    story.during(3.0..10.0, Node(0), Delay(seconds(1.4)));
    story.at(4.0, profile, Endless).cancelled_after(1.0).runs_on(0).fails_as(Cancelled);
}

/// For its first second it notices neither SIGTERM nor the end of its input.
fn hard_to_stop() -> Script {
    Script { start_delay_ms: 1000, ignore_signals: true, ..Script::default() }
}
