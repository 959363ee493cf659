//! Decides when a TUI's turn has ended. Nothing here does I/O.
//!
//! A state signal says that the turn has stopped, and a hook gives the exact text. A version with
//! only one of the two makes do with that, and one with neither ends when its screen stands still.

use std::time::Duration;

use super::hooks::HookSupport;
use super::terminal::{DRAWN, REACTION_TIME_MAX};
use crate::terminal::{Signal, State};

/// How long a TUI that sends signals may sit on a prompt without starting on it.
const SUBMIT_TIME_MAX: Duration = Duration::from_secs(30);

/// Where the turn is, going by its signals. It stays `Submitted` on a version that sends none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Submitted,
    Working,
    /// A hook of the owner's may still send it back to work.
    Stopped(Stop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Done,
    Error,
    /// It is blocked until somebody logs in, with no dialog.
    LoggedOut,
    /// It went back to its input box, as after a denial.
    Interrupted,
}

/// What the hook for the turn's end has said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookReport {
    None,
    /// That the turn is over, and no more.
    Bare,
    /// The answer or the error.
    Full,
}

/// What can be seen of the TUI just now.
#[derive(Clone, Copy)]
pub struct Observation {
    pub sends_signals: bool,
    pub since_signal: Duration,
    pub still_for: Duration,
    /// The screen says that it is at work.
    pub looks_busy: bool,
    pub hooks: HookSupport,
    pub report: HookReport,
}

impl Observation {
    fn has_settled(&self, time: Duration) -> bool {
        self.still_for >= time && !self.looks_busy
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Continue,
    Ended,
    /// Only the screen can tell: the turn has ended if that shows an answer or an error.
    AskScreen,
    /// The prompt still sits in the input box.
    NotTaken,
}

pub struct Progress {
    phase: Phase,
    /// This agent runs a hook for a turn that fails too.
    hooks_errors: bool,
    idle_timeout: Duration,
}

impl Progress {
    /// `idle_timeout` is how long the screen must stand still, where nothing else can end the turn.
    pub fn new(hooks_errors: bool, idle_timeout: Duration) -> Self {
        Self { phase: Phase::Submitted, hooks_errors, idle_timeout: idle_timeout.max(DRAWN) }
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn on_working(&mut self) {
        self.phase = Phase::Working;
    }

    pub fn on_signal(&mut self, signal: &Signal) {
        self.phase = match (self.phase, signal.state) {
            (_, State::Working) => Phase::Working,
            (_, State::Done) => Phase::Stopped(Stop::Done),
            (_, State::Error) => Phase::Stopped(Stop::Error),
            (_, State::Blocked) if signal.kind == "auth" => Phase::Stopped(Stop::LoggedOut),
            // It is idle before it starts on the prompt too.
            (Phase::Submitted, State::Idle | State::Blocked | State::Clear) => Phase::Submitted,
            (_, State::Idle) => Phase::Stopped(Stop::Interrupted),
            (_, State::Blocked | State::Clear) => Phase::Working,
        };
    }

    pub fn verdict(&self, seen: &Observation) -> Verdict {
        let ended_if = |has_ended| if has_ended { Verdict::Ended } else { Verdict::Continue };
        match (self.phase, seen.report) {
            (Phase::Stopped(_), HookReport::Full) => Verdict::Ended,
            (Phase::Stopped(_), _) if seen.since_signal >= REACTION_TIME_MAX => Verdict::Ended,
            (Phase::Stopped(_), _) => ended_if(!self.awaits_hook(seen) && seen.has_settled(DRAWN)),

            // Another hook of the owner's may send it back to work, which only a signal would tell.
            (_, HookReport::Bare | HookReport::Full) if seen.still_for >= REACTION_TIME_MAX => Verdict::Ended,
            (_, HookReport::Bare | HookReport::Full) => {
                ended_if(!seen.sends_signals && seen.has_settled(DRAWN))
            }

            (Phase::Submitted, _) if seen.sends_signals && seen.still_for >= SUBMIT_TIME_MAX => {
                Verdict::NotTaken
            }
            _ if !seen.sends_signals && seen.has_settled(self.idle_timeout) => Verdict::AskScreen,
            _ => Verdict::Continue,
        }
    }

    /// A hook should tell of the way that this turn has stopped, and none has.
    pub fn awaits_hook(&self, seen: &Observation) -> bool {
        let is_due = match self.phase {
            Phase::Stopped(Stop::Error | Stop::LoggedOut) => self.hooks_errors,
            Phase::Stopped(Stop::Interrupted) => false,
            Phase::Stopped(Stop::Done) | Phase::Submitted | Phase::Working => true,
        };
        is_due && seen.report == HookReport::None && seen.hooks != HookSupport::Ignored
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

    /// The first verdict but `Continue`, and how long a TUI that has sent `states` stands still for it.
    fn first_verdict(
        states: &[State],
        report: HookReport,
        hooks: HookSupport,
    ) -> Option<(Verdict, Duration)> {
        let mut progress = Progress::new(false, IDLE_TIMEOUT);
        for &state in states {
            progress.on_signal(&Signal {
                state,
                kind: String::new(),
                id: String::new(),
                message: String::new(),
            });
        }
        (0..1000).map(|tenths| Duration::from_millis(100 * tenths)).find_map(|still_for| {
            let sends_signals = !states.is_empty();
            let seen = Observation {
                sends_signals,
                since_signal: still_for,
                still_for,
                looks_busy: false,
                hooks,
                report,
            };
            let verdict = progress.verdict(&seen);
            (verdict != Verdict::Continue).then_some((verdict, still_for))
        })
    }

    #[test]
    fn a_turn_ends_by_the_best_sign_that_its_version_gives() {
        use State::{Blocked, Done, Error, Idle, Working};
        let ended = |after| Some((Verdict::Ended, after));
        let cases: [(&[State], _, _, _); 10] = [
            (&[Working, Done], HookReport::Full, HookSupport::Working, ended(Duration::ZERO)),
            (&[Working, Done], HookReport::None, HookSupport::Unknown, ended(REACTION_TIME_MAX)),
            (&[Working, Done], HookReport::None, HookSupport::Ignored, ended(DRAWN)),
            (&[Working, Error], HookReport::None, HookSupport::Working, ended(DRAWN)),
            (&[Working, Blocked, Idle], HookReport::None, HookSupport::Working, ended(DRAWN)),
            (&[Working, Done, Working], HookReport::None, HookSupport::Working, None),
            (&[Working], HookReport::Full, HookSupport::Working, ended(REACTION_TIME_MAX)),
            (&[Idle], HookReport::None, HookSupport::Working, Some((Verdict::NotTaken, SUBMIT_TIME_MAX))),
            (&[], HookReport::Full, HookSupport::Working, ended(DRAWN)),
            (&[], HookReport::None, HookSupport::Unknown, Some((Verdict::AskScreen, IDLE_TIMEOUT))),
        ];
        for (states, report, hooks, expected) in cases {
            assert_eq!(first_verdict(states, report, hooks), expected, "{states:?}, {report:?}, {hooks:?}");
        }
    }
}
