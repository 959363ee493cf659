//! How a run ended, against what its fake did and which faults it met.
//!
//! A run that met no fault that excuses it must complete, with exactly the text that its fake gave.

use std::time::Duration;

use iop::domain::{Body, ErrorKind, Failure};
use iop::limits::STOP_GRACE;

use super::evidence::{Attempt, Evidence, Moment, Story};
use super::{Finding, require};
use crate::history::{Death, Fact, Step, clip, describe};
use crate::plan::{Flaw, Order, Place, Profile, Quirk, Trouble, Work};

/// For a message and its commits, where nothing is wrong.
const DELIVERY: Duration = Duration::from_secs(3);
/// The lowest of the agents' limits on a line.
const LINE_BYTES_MIN: usize = 4 << 20;

pub fn an_answer_is_the_agents(_: &Evidence, story: &Story) -> Finding {
    for (_, step) in &story.steps {
        if let Step::Replied(reply) = step {
            require!(
                FailureIsNeverSuccess,
                story.text().is_some(),
                "failed, and its client got a whole reply"
            );
            require!(OneHistory, story.text() == Some(reply), "has an answer that is not its client's reply");
        }
    }
    let (Some(text), Some(attempt)) = (story.text(), story.attempts.last()) else { return Ok(()) };
    let given = match story.work() {
        _ if attempt.profile == Profile::Mock => Some(story.request.prompt.as_str()),
        Some((turn, _)) if turn.over < story.ended() => turn.answer,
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

pub fn output_is_its_own(_: &Evidence, story: &Story) -> Finding {
    let deltas = story.events.iter().filter_map(|(_, event)| match &event.body {
        Body::Delta { text } => Some(text.as_str()),
        _ => None,
    });
    let output: String = deltas.collect();
    let foreign = Order::named_in(&output).any(|order| order != story.number) || output.contains("fake-repl");
    require!(OutputBelongsToOneRun, !foreign, "has output that is not its own: {:?}", clip(&output));
    Ok(())
}

pub fn a_failure_has_a_cause(evidence: &Evidence, story: &Story) -> Finding {
    for (_, step) in &story.steps {
        if let Step::Refused { status: 400, message } = step {
            let refusable = story.order.chat && !story.order.target.is(Profile::serves_chat);
            require!(
                Recovers,
                refusable || story.failure().is_some(),
                "was refused for no reason: {message}"
            );
        }
    }
    let Some(failure) = story.failure() else { return Ok(()) };
    let case = Case { evidence, story, ended: story.ended(), attempt: story.attempts.last().copied() };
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
    story: &'a Story<'a>,
    ended: Moment,
    attempt: Option<Attempt>,
}

impl Case<'_> {
    fn was_cancelled(&self) -> bool {
        // At a compatible door, whatever keeps the reply from its client cancels the run.
        let hung_up = self.story.order.door.is_compatible()
            && self.story.first(|step| matches!(step, Step::Replied(_))) == Moment::NEVER;
        hung_up || self.story.first(|step| matches!(step, Step::Cancelling)) < self.ended
    }

    /// The attempt that was open when the run ended. With none, it was queued.
    fn running(&self) -> Option<Attempt> {
        self.attempt.filter(|attempt| attempt.closed == self.ended)
    }

    fn ran_out_of_time(&self) -> bool {
        // A queued run's clock starts before its commit, and after a restart it goes by the wall.
        let jumped = self.edge_clock_jumped() && self.running().is_none();
        let asked = self.story.first(|step| matches!(step, Step::Asked));
        let since = self.running().map_or(asked, |attempt| attempt.stored);
        jumped || self.ended.at + self.evidence.plan.tick >= since.at + self.story.request.time_limit()
    }

    fn edge_clock_jumped(&self) -> bool {
        let jump = |fact: &Fact| matches!(fact, Fact::Began(Place::Edge, Trouble::ClockJump(_)));
        self.evidence.when(jump).any(|moment| moment < self.ended)
    }

    fn needed_the_time(&self) -> bool {
        let is_short = self.story.request.time_limit() < Duration::from_secs(10);
        is_short || self.running().is_none() || self.story.order.work == Work::Endless
    }

    fn lost_its_node(&self) -> bool {
        let (evidence, ended) = (self.evidence, self.ended);
        let Some(Attempt { node, number, stored, .. }) = self.attempt else { return false };
        let claimed =
            self.story.first(|step| matches!(*step, Step::Claimed { number: n, .. } if n == number));
        let mut deaths =
            evidence.when(|fact| matches!(fact, Fact::Down(place, _) if place.node() == Some(node)));
        let died = deaths.any(|died| claimed < died && died < ended);
        let stopping = evidence
            .spells_before(node, ended)
            .any(|spell| spell.trouble == Trouble::Restart && stored.at < spell.lifted.at + STOP_GRACE);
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
        let order = self.story.order;
        let nodes = self.evidence.plan.nodes.iter().enumerate();
        let all =
            nodes.flat_map(|(number, node)| node.profiles.iter().map(move |&profile| (number, profile)));
        all.filter(|&(node, profile)| {
            order.target.includes(profile) && order.node.is_none_or(|own| own == node)
        })
    }

    fn may_be_offline(&self, node: usize) -> bool {
        let (evidence, asked) = (self.evidence, self.story.first(|step| matches!(step, Step::Asked)));
        let online =
            evidence.when(|fact| matches!(*fact, Fact::Online(place) if place == Place::Node(node))).next();
        online.is_none_or(|online| asked.at < online.at + DELIVERY)
            || evidence.is_disturbed(node, asked.at, self.ended.at)
    }

    fn was_spent(&self, node: usize, profile: Profile) -> bool {
        self.evidence
            .spells_before(node, self.ended)
            .any(|spell| spell.trouble == Trouble::SpentQuota(profile))
    }

    fn had_no_room(&self) -> bool {
        let mut spent = self.accounts().map(|(node, profile)| self.was_spent(node, profile));
        let mut out =
            self.accounts().map(|(node, profile)| self.was_spent(node, profile) || self.may_be_offline(node));
        // A TUI may have used tools unseen, so its run does not move.
        let on_spent_tui = self.running().is_some_and(|Attempt { node, profile, .. }| {
            matches!(profile, Profile::Tui(_))
                && self.story.request.is_plain()
                && self.was_spent(node, profile)
        });
        let stays = on_spent_tui || self.story.order.conversation.is_some();
        spent.any(|spent| spent) && (stays || out.all(|out| out))
    }

    fn had_no_node(&self) -> bool {
        let Some(Attempt { node, stored, .. }) = self.running() else {
            let mut offline = self
                .accounts()
                .map(|(node, profile)| self.may_be_offline(node) || self.was_spent(node, profile));
            let waits = !self.story.order.door.is_compatible();
            return if waits { self.ran_out_of_time() } else { offline.all(|offline| offline) };
        };
        let mut spells = self.evidence.spells_before(node, self.ended);
        spells.any(|spell| matches!(spell.trouble, Trouble::FailingDisk { .. }) && stored < spell.lifted)
    }

    fn cli_failed(&self, failure: &Failure) -> bool {
        let (evidence, story) = (self.evidence, self.story);
        let Some(Attempt { node, profile, stored, .. }) = self.attempt else { return false };
        let scripted = story.work().is_some()
            && match story.quirk {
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
        let cannot_resume = story.order.conversation.is_some() && evidence.changed_store(node, self.ended);
        scripted || spoilt || cannot_resume
    }
}

pub fn a_cancel_is_obeyed(evidence: &Evidence, story: &Story) -> Finding {
    let (stored, ended) = (story.first(|step| matches!(step, Step::CancelStored)), story.ended());
    let accepted = story.first(|step| matches!(step, Step::CancelAccepted));
    require!(CancelIsDurable, stored.min(ended) <= accepted, "had its cancel accepted before it was stored");
    if stored == Moment::NEVER {
        return Ok(());
    }
    let dispatched_anew = story.attempts.iter().any(|attempt| attempt.stored.at > stored.at);
    require!(CancelIsDurable, !dispatched_anew, "got an attempt after its cancel");
    let takes = STOP_GRACE + DELIVERY;
    let due =
        story.attempts.last().map_or(stored.at, |attempt| evidence.deadline(attempt.node, stored.at, takes));
    let stopped = story.work().map_or(ended, |(turn, _)| turn.over.max(ended));
    require!(CancelIsDurable, stopped.at <= due, "went on after its cancel, with its node in reach");
    Ok(())
}

pub fn the_time_limit_holds(evidence: &Evidence, story: &Story) -> Finding {
    let (Some((turn, _)), Some(attempt)) = (story.work(), story.attempts.last()) else { return Ok(()) };
    let due = turn.began.at + story.request.time_limit() + STOP_GRACE;
    require!(TimeLimits, turn.over.at <= due, "ran on past its time limit");
    let due = evidence.deadline(attempt.node, story.ended().at, STOP_GRACE + DELIVERY);
    require!(TimeLimits, turn.over.at <= due, "ran on after the edge had ended it, with its node in reach");
    Ok(())
}

pub fn it_ends(evidence: &Evidence, story: &Story) -> Finding {
    let ended = story.ended();
    require!(Recovers, story.stored() == Moment::NEVER || ended < evidence.settled, "never ended");
    if let (Some((turn, _)), Some(attempt)) = (story.work(), story.attempts.last())
        && turn.answer.is_some()
    {
        let prompt =
            ended.at <= evidence.deadline(attempt.node, turn.over.at, DELIVERY + transfer_time(evidence));
        let has_slow_reader = story.order.readers.iter().any(|reader| !reader.stall.is_zero());
        require!(Bounded, prompt || !has_slow_reader, "was held up, and it has a slow reader");
        require!(Recovers, prompt, "ended long after its answer, with its node in reach");
    }
    Ok(())
}

/// What the largest answer of the plan takes on a link, where others wait behind it.
fn transfer_time(evidence: &Evidence) -> Duration {
    const BYTES_A_TICK: usize = 64 << 10;
    let sizes = evidence.stories.iter().map(|story| match story.quirk {
        Some(Quirk::Huge(bytes)) => bytes,
        _ => 0,
    });
    evidence.plan.tick * (sizes.max().unwrap_or(0) / BYTES_A_TICK) as u32
}
