//! The checker. It reads a finished trace, and shares no logic with the runtime but [`Answer`].
//!
//! [`Answer`]: iop::domain::Answer

mod accounts;
mod agents;
mod calls;
mod causes;
mod endings;
mod evidence;
mod feed;
mod fleet;
mod health;
mod leases;
mod notices;
mod records;
mod restores;
mod tasks;

use std::fmt;

use self::evidence::{Evidence, RunHistory};
use self::tasks::TaskHistory;
use crate::history::{Fact, Trace};
use crate::plan::{Plan, PlannedRun, PlannedTask};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    NoPanic,
    AcceptedMeansStored,
    OneEnding,
    OneHistory,
    AtMostOnce,
    LostLinkLosesNothing,
    OneLink,
    CancelIsDurable,
    TimeLimits,
    OutputBelongsToOneRun,
    FailureIsNeverSuccess,
    NoProcessIsLeft,
    ChatHasNoTools,
    Bounded,
    Recovers,
    Routing,
    Conversations,
    Approvals,
    BrokenAccounts,
    Feed,
    // Promise 20 is the client's, and is tested on real git.
    NoWorkIsLost = 21,
    OneRunAtATime,
    ReadyMeansChecked,
    TaskEnds,
    CarriesOn,
    CallIsAlone,
    AnswerFits,
    Notices,
    DeposedEdges,
}

impl fmt::Display for Promise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = match self {
            Self::NoPanic => return f.write_str("a panic"),
            Self::AcceptedMeansStored => "accepted means stored",
            Self::OneEnding => "one ending",
            Self::OneHistory => "one history",
            Self::AtMostOnce => "at most once",
            Self::LostLinkLosesNothing => "a lost link loses nothing",
            Self::OneLink => "one link a node",
            Self::CancelIsDurable => "cancel is durable",
            Self::TimeLimits => "time limits belong to the node",
            Self::OutputBelongsToOneRun => "output belongs to one run",
            Self::FailureIsNeverSuccess => "failure is never success",
            Self::NoProcessIsLeft => "no process is left",
            Self::ChatHasNoTools => "chat has no tools",
            Self::Bounded => "everything is bounded",
            Self::Recovers => "it recovers",
            Self::Routing => "a spent account gets no work",
            Self::Conversations => "a conversation never forgets",
            Self::Approvals => "an approval has one answer",
            Self::BrokenAccounts => "a broken account costs few runs",
            Self::Feed => "the feed misses nothing",
            Self::NoWorkIsLost => "no work is lost",
            Self::OneRunAtATime => "one run at a time",
            Self::ReadyMeansChecked => "ready means checked",
            Self::TaskEnds => "a task ends",
            Self::CarriesOn => "a task carries on",
            Self::CallIsAlone => "a call is alone",
            Self::AnswerFits => "an answer fits",
            Self::Notices => "a notice arrives",
            Self::DeposedEdges => "a deposed edge changes nothing",
        };
        write!(f, "promise {} ({title})", *self as u8)
    }
}

#[derive(Clone, Debug)]
pub struct Violation {
    pub promise: Promise,
    pub what: String,
}

impl Violation {
    fn about(self, subject: &str) -> Self {
        Self { what: format!("{subject} {}", self.what), ..self }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.promise, self.what)
    }
}

/// What is wrong, if anything. Each rule stops at its first finding.
type Finding = Result<(), Violation>;

/// Returns a violation of the promise from the rule, unless the condition holds.
macro_rules! require {
    ($promise:ident, $holds:expr, $($what:tt)+) => {
        if !$holds {
            let promise = $crate::check::Promise::$promise;
            return Err($crate::check::Violation { promise, what: format!($($what)+) });
        }
    };
}
use require;

type RuleOfRun = fn(&Evidence, &RunHistory) -> Finding;

/// What still holds of a run of which the edge has lost its record, or a part.
const RULES_OF_A_FORGOTTEN_RUN: &[RuleOfRun] = &[
    restores::no_node_repeats_an_attempt,
    restores::every_answer_is_whole,
    endings::output_is_its_own,
    agents::chat_has_no_tools,
    calls::a_call_is_alone,
    calls::an_answer_keeps_the_rules,
    accounts::goes_where_it_was_sent,
];

const RULES_OF_A_RUN: &[RuleOfRun] = &[
    records::accepted_means_stored,
    records::one_ending,
    records::one_history,
    records::survives_a_crash,
    records::is_kept_long_enough,
    records::at_most_once,
    endings::an_answer_is_the_agents,
    endings::output_is_its_own,
    causes::a_failure_has_a_cause,
    endings::a_cancel_is_obeyed,
    endings::the_time_limit_holds,
    endings::it_ends,
    agents::its_process_goes,
    agents::chat_has_no_tools,
    calls::a_call_is_alone,
    calls::an_answer_keeps_the_rules,
    agents::history_is_its_conversations,
    agents::a_conversation_takes_turns,
    agents::an_approval_has_one_answer,
    accounts::goes_where_it_was_sent,
    accounts::keeps_to_its_first_target,
    accounts::avoids_a_spent_account,
    accounts::ends_with_its_guest,
    health::moves_if_it_never_started,
    tasks::work::last_checkpoint_precedes_the_ending,
    tasks::work::a_long_turn_has_checkpoints,
    tasks::nights::leaves_the_reserve,
    tasks::nights::waits_only_while_it_must,
];

/// These hold whether or not the run is forgotten.
const RULES_OF_A_RUN_IN_A_CHECKOUT: &[RuleOfRun] = &[
    tasks::work::a_checkout_is_delivered_before_its_reuse,
    tasks::order::finds_just_its_start,
    tasks::order::a_checkpoint_is_its_own_work,
    tasks::checks::a_check_is_reported_truly,
    tasks::course::its_agent_knows_all_that_was_asked,
];

const RULES_OF_A_TASK: &[fn(&Evidence, &TaskHistory) -> Finding] = &[
    tasks::records::accepted_means_stored,
    tasks::records::a_refusal_has_a_cause,
    tasks::records::is_kept_long_enough,
    tasks::records::the_feed_tells_its_states,
    tasks::work::its_artifacts_are_kept,
    tasks::work::its_change_can_be_read,
    tasks::order::its_change_is_its_latest_checkpoint,
    tasks::order::its_runs_take_turns,
    tasks::checks::ready_means_checked,
    tasks::course::its_runs_are_bounded,
    tasks::course::it_carries_on,
    tasks::course::it_backs_off,
    tasks::nights::it_ends_ready,
    tasks::course::it_ends,
    tasks::course::a_reply_begins_one_run,
];

const RULES_OF_THE_FLEET: &[fn(&Evidence) -> Finding] = &[
    fleet::links_close_for_a_reason,
    fleet::the_newest_link_wins,
    fleet::a_twin_waits,
    fleet::programs_exit_for_a_reason,
    fleet::nothing_is_typed_astray,
    fleet::processes_end_with_their_node,
    fleet::nodes_keep_their_bounds,
    fleet::it_recovers,
    health::a_broken_account_rests,
    feed::tells_what_each_commit_did,
    feed::tells_of_nodes,
    feed::readers_get_each_change_once,
    leases::only_the_leader_writes,
    leases::only_the_leader_serves,
    leases::no_node_goes_back,
    leases::a_term_ends_for_a_reason,
    notices::each_reaches_the_receiver,
    notices::each_tells_of_one_stored_change,
    tasks::records::the_feed_tells_only_of_what_is_stored,
    tasks::work::git_is_used_rightly,
    tasks::order::a_checkout_has_one_user,
    tasks::nights::tasks_wake_one_by_one,
];

/// The broken promises, in the order of their numbers.
pub fn check(plan: &Plan, trace: &Trace) -> Vec<Violation> {
    // A panic cuts the trace short, so that nothing else in it can be judged.
    for entry in &trace.entries {
        if let Fact::Panicked(message) = &entry.fact {
            return vec![Violation { promise: Promise::NoPanic, what: message.clone() }];
        }
    }
    let evidence = &Evidence::new(plan, trace);
    let of_runs = evidence.runs.iter().flat_map(|run| {
        let rules = if run.is_forgotten { RULES_OF_A_FORGOTTEN_RUN } else { RULES_OF_A_RUN };
        let findings =
            rules.iter().chain(RULES_OF_A_RUN_IN_A_CHECKOUT).filter_map(|rule| rule(evidence, run).err());
        findings.map(|found| found.about(&PlannedRun::word(run.number)))
    });
    let of_tasks = evidence.tasks.iter().flat_map(|task| {
        let findings = RULES_OF_A_TASK.iter().filter_map(|rule| rule(evidence, task).err());
        findings.map(|found| found.about(&PlannedTask::word(task.number)))
    });
    let mut violations: Vec<_> = of_runs
        .chain(of_tasks)
        .chain(RULES_OF_THE_FLEET.iter().filter_map(|rule| rule(evidence).err()))
        .collect();
    violations.sort_by_key(|violation| violation.promise);
    violations
}
