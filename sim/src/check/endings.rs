//! How a run ended, against what its fake did and which faults it met.
//!
//! A run that met no fault that excuses it must complete, with exactly the text that its fake gave.

use std::time::Duration;

use iop::domain::{Body, ErrorKind, Failure};
use iop::limits::STOP_GRACE;

use super::evidence::{Attempt, Evidence, Moment, RunHistory};
use super::{Finding, require};
use crate::history::{Death, Fact, Step, clip, describe};
use crate::plan::{Flaw, Place, PlannedRun, Profile, Quirk, Trouble, Work};

/// For a message and its commits, where nothing is wrong.
const DELIVERY: Duration = Duration::from_secs(3);
/// The lowest of the agents' limits on a line.
const LINE_BYTES_MIN: usize = 4 << 20;

pub fn an_answer_is_the_agents(_: &Evidence, run: &RunHistory) -> Finding {
    for (_, step) in &run.steps {
        if let Step::Replied(reply) = step {
            require!(FailureIsNeverSuccess, run.text().is_some(), "failed, and its client got a whole reply");
            require!(OneHistory, run.text() == Some(reply), "has an answer that is not its client's reply");
        }
    }
    let (Some(text), Some(attempt)) = (run.text(), run.attempts.last()) else { return Ok(()) };
    let given = match run.work() {
        _ if attempt.profile == Profile::Mock => Some(run.request.prompt.as_str()),
        Some((turn, _)) if turn.over < run.ended() => turn.answer,
        _ => None,
    };
    require!(
        FailureIsNeverSuccess,
        given.is_some(),
        "completed with {:?}, though its turn never ended",
        clip(text)
    );
    let given = given.unwrap_or_default();
    let text = if attempt.profile.is_raw_text() { text.trim_end() } else { text };
    let extra = text.len() > given.len() && text.contains(given);
    require!(OutputBelongsToOneRun, !extra, "has more than its answer: {:?}", clip(text));
    require!(
        LostLinkLosesNothing,
        text == given,
        "has the text {:?} for the answer {:?}",
        clip(text),
        clip(given)
    );
    Ok(())
}

pub fn output_is_its_own(_: &Evidence, run: &RunHistory) -> Finding {
    let deltas = run.events.iter().filter_map(|(_, event)| match &event.body {
        Body::Delta { text } => Some(text.as_str()),
        _ => None,
    });
    let output: String = deltas.collect();
    let foreign =
        PlannedRun::named_in(&output).any(|planned| planned != run.number) || output.contains("fake-repl");
    require!(OutputBelongsToOneRun, !foreign, "has output that is not its own: {:?}", clip(&output));
    Ok(())
}

pub fn a_failure_has_a_cause(evidence: &Evidence, run: &RunHistory) -> Finding {
    for (_, step) in &run.steps {
        if let Step::Refused { status: 400, message } = step {
            let refusable = run.planned.chat && !run.planned.target.is(Profile::serves_chat);
            require!(Recovers, refusable || run.failure().is_some(), "was refused for no reason: {message}");
        }
    }
    let Some(failure) = run.failure() else { return Ok(()) };
    let case = Case { evidence, run, ended: run.ended(), attempt: run.attempts.last().copied() };
    let ending = describe(&Body::Error(failure.clone()));
    match failure.kind {
        ErrorKind::Cancelled => {
            require!(CancelIsDurable, case.was_cancelled(), "ended as cancelled, unasked")
        }
        ErrorKind::Timeout => {
            require!(TimeLimits, case.ran_out_of_time(), "ended before its time limit: {ending}");
            require!(Recovers, case.needed_the_time(), "stood still until its time limit: {ending}");
        }
        ErrorKind::Interrupted => {
            require!(
                LostLinkLosesNothing,
                case.lost_its_node(),
                "ended, though its node was not lost: {ending}"
            );
        }
        ErrorKind::Quota => {
            require!(Routing, case.had_no_room(), "ended while an account had room: {ending}")
        }
        ErrorKind::Unavailable if case.had_no_node() => {}
        _ => require!(LostLinkLosesNothing, case.cli_failed(failure), "failed for no reason: {ending}"),
    }
    Ok(())
}

/// A run that has failed.
struct Case<'a> {
    evidence: &'a Evidence<'a>,
    run: &'a RunHistory<'a>,
    ended: Moment,
    attempt: Option<Attempt>,
}

impl Case<'_> {
    fn was_cancelled(&self) -> bool {
        // At a compatible route, whatever keeps the reply from its client cancels the run.
        let hung_up = self.run.planned.api.is_compatible()
            && self.run.first(|step| matches!(step, Step::Replied(_))) == Moment::NEVER;
        hung_up || self.run.first(|step| matches!(step, Step::Cancelling)) < self.ended
    }

    /// The attempt that was open when the run ended. With none, it was queued.
    fn running(&self) -> Option<Attempt> {
        self.attempt.filter(|attempt| attempt.closed == self.ended)
    }

    fn ran_out_of_time(&self) -> bool {
        // A queued run's clock starts before its commit, and after a restart it goes by the wall.
        let jumped = self.edge_clock_jumped() && self.running().is_none();
        let asked = self.run.first(|step| matches!(step, Step::Asked));
        let since = self.running().map_or(asked, |attempt| attempt.stored);
        jumped || self.ended.at + self.evidence.plan.tick >= since.at + self.run.request.time_limit()
    }

    fn edge_clock_jumped(&self) -> bool {
        let jump = |fact: &Fact| matches!(fact, Fact::Began(Place::Edge, Trouble::ClockJump(_)));
        self.evidence.when(jump).any(|moment| moment < self.ended)
    }

    fn needed_the_time(&self) -> bool {
        let is_short = self.run.request.time_limit() < Duration::from_secs(10);
        is_short || self.running().is_none() || self.run.planned.work == Work::Endless
    }

    fn lost_its_node(&self) -> bool {
        let (evidence, ended) = (self.evidence, self.ended);
        let Some(Attempt { node, number, stored, .. }) = self.attempt else { return false };
        let claimed = self.run.first(|step| matches!(*step, Step::Claimed { number: n, .. } if n == number));
        let mut deaths =
            evidence.when(|fact| matches!(fact, Fact::Down(place, _) if place.node() == Some(node)));
        let died = deaths.any(|died| claimed < died && died < ended);
        let stopping = evidence
            .windows_before(node, ended)
            .any(|window| window.trouble == Trouble::Restart && stored.at < window.lifted.at + STOP_GRACE);
        // A node whose new adapters fail ends its runs, and then exits.
        let mut exits = evidence
            .when(|fact| matches!(fact, Fact::Down(place, Death::Failed(_)) if place.node() == Some(node)));
        let gave_up = exits.any(|exit| stored < exit && exit.at < ended.at + STOP_GRACE);
        died || stopping || gave_up || evidence.changed_store(node, ended) || self.was_away(node)
    }

    /// Whether the edge can have been without this node for `lost_after` when the run ended.
    fn was_away(&self, node: usize) -> bool {
        let Some(since) =
            (self.ended.at + self.evidence.plan.tick).checked_sub(self.evidence.plan.lost_after)
        else {
            return false;
        };
        let left = |fact: &Fact| match *fact {
            Fact::LinkClosed { by: Place::Edge, node: link, .. } => link.node() == Some(node),
            Fact::Up(Place::Edge) => true,
            _ => false,
        };
        self.evidence.when(left).any(|moment| moment.at <= since)
            && self.evidence.is_disturbed(node, since, since)
    }

    /// The accounts that could have served the run.
    fn accounts(&self) -> impl Iterator<Item = (usize, Profile)> {
        let planned = self.run.planned;
        let nodes = self.evidence.plan.nodes.iter().enumerate();
        let all =
            nodes.flat_map(|(number, node)| node.profiles.iter().map(move |&profile| (number, profile)));
        all.filter(|&(node, profile)| {
            planned.target.includes(profile) && planned.node.is_none_or(|own| own == node)
        })
    }

    fn may_be_offline(&self, node: usize) -> bool {
        let (evidence, asked) = (self.evidence, self.run.first(|step| matches!(step, Step::Asked)));
        let online =
            evidence.when(|fact| matches!(*fact, Fact::Online(place) if place == Place::Node(node))).next();
        online.is_none_or(|online| asked.at < online.at + DELIVERY)
            || evidence.is_disturbed(node, asked.at, self.ended.at)
    }

    fn was_spent(&self, node: usize, profile: Profile) -> bool {
        self.evidence
            .windows_before(node, self.ended)
            .any(|window| window.trouble == Trouble::SpentQuota(profile))
    }

    fn had_no_room(&self) -> bool {
        let mut spent = self.accounts().map(|(node, profile)| self.was_spent(node, profile));
        let mut out =
            self.accounts().map(|(node, profile)| self.was_spent(node, profile) || self.may_be_offline(node));
        // A TUI may have used tools unseen, so its run does not move.
        let on_spent_tui = self.running().is_some_and(|Attempt { node, profile, .. }| {
            matches!(profile, Profile::Tui(_)) && self.run.request.is_plain() && self.was_spent(node, profile)
        });
        let stays = on_spent_tui || self.run.planned.conversation.is_some();
        spent.any(|spent| spent) && (stays || out.all(|out| out))
    }

    fn had_no_node(&self) -> bool {
        let Some(Attempt { node, stored, .. }) = self.running() else {
            let mut offline = self
                .accounts()
                .map(|(node, profile)| self.may_be_offline(node) || self.was_spent(node, profile));
            let waits = !self.run.planned.api.is_compatible();
            return if waits { self.ran_out_of_time() } else { offline.all(|offline| offline) };
        };
        let mut windows = self.evidence.windows_before(node, self.ended);
        windows.any(|window| matches!(window.trouble, Trouble::FailingDisk { .. }) && stored < window.lifted)
    }

    fn cli_failed(&self, failure: &Failure) -> bool {
        let (evidence, run) = (self.evidence, self.run);
        let Some(Attempt { node, profile, stored, .. }) = self.attempt else { return false };
        let scripted = run.work().is_some()
            && match run.quirk {
                Some(Quirk::Exit(_)) => failure.kind == ErrorKind::Crashed || profile.is_api(),
                Some(Quirk::BrokenStream) => !profile.retries(),
                Some(Quirk::Huge(bytes)) => bytes > LINE_BYTES_MIN && failure.message.contains("limit"),
                Some(Quirk::Dialog | Quirk::ApiError(_)) => true,
                _ => false,
            };
        let spoilt = evidence.processes.values().any(|process| {
            (process.place.node(), process.profile) == (Some(node), profile)
                && (process.killed || process.flaw.is_some_and(Flaw::can_fail_a_run))
                && process.spawned < self.ended
                && stored.at <= process.gone.at
        });
        let cannot_resume = run.planned.conversation.is_some() && evidence.changed_store(node, self.ended);
        scripted || spoilt || cannot_resume
    }
}

pub fn a_cancel_is_obeyed(evidence: &Evidence, run: &RunHistory) -> Finding {
    let (stored, ended) = (run.first(|step| matches!(step, Step::CancelStored)), run.ended());
    let accepted = run.first(|step| matches!(step, Step::CancelAccepted));
    require!(CancelIsDurable, stored.min(ended) <= accepted, "had its cancel accepted before it was stored");
    if stored == Moment::NEVER {
        return Ok(());
    }
    let dispatched_anew = run.attempts.iter().any(|attempt| attempt.stored.at > stored.at);
    require!(CancelIsDurable, !dispatched_anew, "got an attempt after its cancel");
    let takes = STOP_GRACE + DELIVERY;
    let due =
        run.attempts.last().map_or(stored.at, |attempt| evidence.deadline(attempt.node, stored.at, takes));
    let stopped = run.work().map_or(ended, |(turn, _)| turn.over.max(ended));
    require!(CancelIsDurable, stopped.at <= due, "went on after its cancel, with its node in reach");
    Ok(())
}

pub fn the_time_limit_holds(evidence: &Evidence, run: &RunHistory) -> Finding {
    let (Some((turn, _)), Some(attempt)) = (run.work(), run.attempts.last()) else { return Ok(()) };
    let due = turn.began.at + run.request.time_limit() + STOP_GRACE;
    require!(TimeLimits, turn.over.at <= due, "ran on past its time limit");
    let due = evidence.deadline(attempt.node, run.ended().at, STOP_GRACE + DELIVERY);
    require!(TimeLimits, turn.over.at <= due, "ran on after the edge had ended it, with its node in reach");
    Ok(())
}

pub fn it_ends(evidence: &Evidence, run: &RunHistory) -> Finding {
    let ended = run.ended();
    require!(Recovers, run.stored() == Moment::NEVER || ended < evidence.settled, "never ended");
    if let (Some((turn, _)), Some(attempt)) = (run.work(), run.attempts.last())
        && turn.answer.is_some()
    {
        let prompt =
            ended.at <= evidence.deadline(attempt.node, turn.over.at, DELIVERY + transfer_time(evidence));
        let has_slow_reader = run.planned.readers.iter().any(|reader| !reader.stall.is_zero());
        require!(Bounded, prompt || !has_slow_reader, "was held up, and it has a slow reader");
        require!(Recovers, prompt, "ended long after its answer, with its node in reach");
    }
    Ok(())
}

/// What the largest answer of the plan takes on a link, where others wait behind it.
fn transfer_time(evidence: &Evidence) -> Duration {
    const BYTES_A_TICK: usize = 64 << 10;
    let sizes = evidence.runs.iter().map(|run| match run.quirk {
        Some(Quirk::Huge(bytes)) => bytes,
        _ => 0,
    });
    evidence.plan.tick * (sizes.max().unwrap_or(0) / BYTES_A_TICK) as u32
}
