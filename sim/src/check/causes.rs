//! Why a run failed. One that met no fault that explains its kind of error must complete.

use std::time::Duration;

use iop::domain::{Body, ErrorCode, ErrorKind, Failure, TaskPhase};
use iop::limits::STOP_GRACE;

use super::evidence::{Attempt, DELIVERY, Evidence, FaultWindow, Moment, RunHistory};
use super::tasks::{checks, work};
use super::{Finding, accounts, require};
use crate::history::{Fact, Step, describe};
use crate::plan::{Act, Place, Profile, Quirk, Trouble, Verdict, Work};

/// The lowest of the agents' limits on a line.
const LINE_BYTES_MIN: usize = 4 << 20;

pub fn a_failure_has_a_cause(evidence: &Evidence, run: &RunHistory) -> Finding {
    for (_, step) in &run.steps {
        if let Step::Refused { status: 400, message } = step {
            let refusable = run.planned.chat && !run.planned.target.is(Profile::serves_chat);
            require!(Recovers, refusable || run.failure().is_some(), "was refused for no reason: {message}");
        }
    }
    let Some(failure) = run.failure() else { return Ok(()) };
    let case = Case::of(evidence, run);
    let ending = describe(&Body::Error(failure.clone()));
    match failure.kind {
        ErrorKind::Cancelled => {
            require!(CancelIsDurable, case.was_cancelled(), "ended as cancelled, unasked")
        }
        ErrorKind::Timeout => {
            require!(TimeLimits, case.ran_out_of_time(), "ended before its time limit: {ending}");
            require!(Recovers, case.needed_the_time(), "stood still until its time limit: {ending}");
        }
        _ if failure.code == Some(ErrorCode::NotStarted) && case.could_not_start(failure) => {}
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
        ErrorKind::Agent
            if run.has_asked_again()
                && run.turns.last().and_then(|it| it.answer).is_some_and(|it| run.is_unfit(it)) => {}
        ErrorKind::Setup if case.setup_failed() => {}
        ErrorKind::Agent if work::is_kept(evidence, run) => {}
        ErrorKind::Unavailable if case.had_no_node() => {}
        _ => require!(LostLinkLosesNothing, case.cli_failed(failure), "failed for no reason: {ending}"),
    }
    Ok(())
}

/// Whether the edge can have ended the run by itself, as its node was gone.
pub fn was_given_up(evidence: &Evidence, run: &RunHistory) -> bool {
    let case = Case::of(evidence, run);
    let is_interrupted =
        run.failure().is_some_and(|it| matches!(it.kind, ErrorKind::Interrupted | ErrorKind::Cancelled));
    is_interrupted && case.attempt.is_some_and(|attempt| case.was_gone(attempt.node))
}

/// A run that has failed.
struct Case<'a> {
    evidence: &'a Evidence<'a>,
    run: &'a RunHistory<'a>,
    ended: Moment,
    attempt: Option<Attempt>,
}

impl<'a> Case<'a> {
    fn of(evidence: &'a Evidence<'a>, run: &'a RunHistory<'a>) -> Self {
        Self { evidence, run, ended: run.ended(), attempt: run.attempts.last().copied() }
    }

    fn was_cancelled(&self) -> bool {
        if let Some(work) = self.run.task_work() {
            return self.evidence.acts(work.task, self.ended).any(|(act, ..)| act == Act::Cancel);
        }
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
        let jumped = self.evidence.clock_jumped(Place::Edge, self.ended) && self.running().is_none();
        let request = &self.run.request;
        let limit = if self.running().is_some() { request.time_limit() } else { request.wait_limit() };
        jumped || self.time_taken() + self.evidence.plan.tick >= limit
    }

    /// Whose clock the time limit goes by, and since when.
    fn timekeeper(&self) -> (Place, Duration) {
        match self.running() {
            Some(attempt) => (Place::Node(attempt.node), attempt.stored.at),
            None => (Place::Edge, self.asked()),
        }
    }

    fn time_paused(&self) -> Duration {
        let (place, since) = self.timekeeper();
        self.evidence.paused(place, since, self.ended.at)
    }

    fn time_taken(&self) -> Duration {
        self.ended.at - self.timekeeper().1 + self.time_paused()
    }

    fn asked(&self) -> Duration {
        match self.run.task {
            Some(_) => self.run.made_at(self.evidence),
            None => self.run.first(|step| matches!(step, Step::Asked)).at,
        }
    }

    fn needed_the_time(&self) -> bool {
        let is_short = self.run.request.time_limit() < Duration::from_secs(10) + self.time_paused();
        is_short
            || self.running().is_none()
            || self.run.planned.work == Work::Endless
            || self.waited_for_packs()
    }

    /// A task's run cannot begin its work without the edge.
    fn waited_for_packs(&self) -> bool {
        let (Some(attempt), Some(_)) = (self.running(), self.run.task) else { return false };
        let had_packs = self.run.first(|step| {
            matches!(step, Step::Event(event) if event.body == Body::Phase { phase: TaskPhase::Checkout })
        });
        let is_slow = |window: &FaultWindow| matches!(window.trouble, Trouble::Throttle(_));
        let took = had_packs.min(self.ended).at - attempt.stored.at.min(had_packs.at);
        took > DELIVERY
            && (self.evidence.is_disturbed(attempt.node, attempt.stored.at, attempt.stored.at + DELIVERY)
                || self.evidence.windows_before(attempt.node, self.ended).any(is_slow))
    }

    fn setup_failed(&self) -> bool {
        let setup = self.run.task.and_then(|task| self.evidence.plan.tasks[task].setup);
        setup == Some(Verdict::Fails) || setup.is_some() && checks::met_killed_script(self.evidence, self.run)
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
        died || stopping || self.was_gone(node)
    }

    fn was_gone(&self, node: usize) -> bool {
        self.was_removed(node) || self.evidence.changed_store(node, self.ended) || self.was_away(node)
    }

    /// Whether the node was out of the edge's configuration while the run was open.
    fn was_removed(&self, node: usize) -> bool {
        let mut windows = self.evidence.windows_before(node, self.ended);
        windows
            .any(|window| window.trouble == Trouble::Removed && self.asked() <= window.lifted.at + STOP_GRACE)
    }

    /// Whether the edge can have been without this node for `lost_after` when the run ended.
    fn was_away(&self, node: usize) -> bool {
        let (plan, ended) = (self.evidence.plan, self.ended.at);
        let paused = self.evidence.paused(Place::Edge, ended.saturating_sub(plan.lost_after), ended);
        let Some(since) = (ended + plan.tick + paused).checked_sub(plan.lost_after) else { return false };
        let left = |fact: &Fact| match *fact {
            Fact::LinkClosed { by, node: link, .. } => by.is_edge() && link.node() == Some(node),
            _ => fact.is_restart(),
        };
        self.evidence.when(left).any(|moment| moment.at <= since)
            && self.evidence.is_disturbed(node, since.saturating_sub(paused), since)
    }

    fn accounts(&self) -> impl Iterator<Item = (usize, Profile)> {
        self.evidence.plan.accounts(&self.run.planned)
    }

    /// Whether the account's profile can have failed to start for a new configuration.
    fn was_broken(&self, (node, profile): (usize, Profile)) -> bool {
        let new_setup = self.evidence.when(|fact| matches!(fact, Fact::Began(_, Trouble::NewSetup))).next();
        let mut spoilt = self.evidence.spoilt(node, profile);
        spoilt.any(|process| new_setup.is_some_and(|began| (began..self.ended).contains(&process.spawned)))
    }

    /// Whether the account can have been in no state to take the run.
    fn was_out(&self, (node, profile): (usize, Profile)) -> bool {
        let declined =
            self.run.attempts.iter().any(|attempt| {
                (attempt.node, attempt.profile) == (node, profile) && attempt.closed < self.ended
            });
        declined
            || self.evidence.was_spent(node, profile, self.ended)
            || self.evidence.may_be_offline(node, self.asked(), self.ended.at)
            || self.was_broken((node, profile))
    }

    fn had_no_room(&self) -> bool {
        let was_spent = |(node, profile)| self.evidence.was_spent(node, profile, self.ended);
        // A TUI may have used tools unseen, so its run does not move.
        let on_spent_tui = self.running().is_some_and(|Attempt { node, profile, .. }| {
            matches!(profile, Profile::Tui(_)) && self.run.request.is_plain() && was_spent((node, profile))
        });
        let has_acted = self.run.first(|step| matches!(step, Step::RanOut)) < self.ended;
        let stays = on_spent_tui || has_acted || self.run.planned.conversation.is_some();
        self.accounts().any(was_spent) && (stays || self.accounts().all(|account| self.was_out(account)))
    }

    fn had_no_node(&self) -> bool {
        if self.running().is_some() {
            return false;
        }
        if self.run.planned.api.is_compatible() {
            return self.accounts().all(|account| self.was_out(account));
        }
        let is_gone = |account: (usize, Profile)| self.was_removed(account.0) || self.was_broken(account);
        let has_none_left = match &self.run.planned {
            planned if planned.guest_stays.is_some() => {
                accounts::guest_removals(self.evidence, self.run).any(|removed| removed.at == self.ended.at)
            }
            planned if planned.conversation.is_some() => self.accounts().any(is_gone),
            _ => self.accounts().all(is_gone),
        };
        has_none_left || self.ran_out_of_time()
    }

    /// Whether this failure is that of an attempt which a fault kept from starting.
    fn could_not_start(&self, failure: &Failure) -> bool {
        let failed = self.run.attempts.iter().filter(|attempt| self.run.failure_of(attempt) == Some(failure));
        failed.into_iter().any(|attempt| {
            let mut windows = self.evidence.windows_before(attempt.node, attempt.closed);
            let no_disk = windows.any(|window| {
                matches!(window.trouble, Trouble::FailingDisk { .. }) && attempt.stored < window.lifted
            });
            no_disk || self.met_spoilt_process(attempt) || self.was_broken((attempt.node, attempt.profile))
        })
    }

    fn met_spoilt_process(&self, attempt: &Attempt) -> bool {
        let mut spoilt = self.evidence.spoilt(attempt.node, attempt.profile);
        spoilt.any(|process| process.spawned < attempt.closed && attempt.stored.at <= process.gone.at)
    }

    fn cli_failed(&self, failure: &Failure) -> bool {
        let (evidence, run) = (self.evidence, self.run);
        let Some(attempt @ Attempt { node, profile, .. }) = self.attempt else { return false };
        let scripted = run.work().is_some()
            && match run.quirk {
                Some(Quirk::Exit(_)) => failure.kind == ErrorKind::Crashed || profile.is_api(),
                Some(Quirk::BrokenStream) => !profile.retries(),
                Some(Quirk::Huge(bytes)) => bytes > LINE_BYTES_MIN && failure.message.contains("limit"),
                Some(Quirk::Dialog | Quirk::ApiError(_)) => true,
                _ => false,
            };
        let cannot_resume = run.planned.conversation.is_some() && evidence.changed_store(node, self.ended);
        scripted || self.met_spoilt_process(&attempt) || cannot_resume
    }
}
