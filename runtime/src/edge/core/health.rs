//! Whether an account works, as its runs have shown.
//!
//! A broken account fails at once, so it always has room and would take the whole queue. This is a
//! circuit breaker for that, with a slow start. It holds an account back only while another could
//! take the run, and a restart of the edge starts it afresh.

use std::time::Duration;

use tokio::time::Instant;

use crate::domain::{ErrorCode, ErrorKind, Failure};

/// Failures in a row, after which an account rests.
const FAILURES_MAX: usize = 2;
const FIRST_REST: Duration = Duration::from_secs(10);
const REST_GROWTH: u32 = 3;
const REST_MAX: Duration = Duration::from_secs(600);
/// How many young runs an account may have before it has shown that it works.
const YOUNG_RUNS_MAX: usize = 3;
/// A command that cannot work has usually failed by this age.
const YOUNG: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// It has done no work since the edge started, or since these failures.
    Unproven {
        failures: usize,
    },
    Sound,
    /// After `until` it gets one run as a trial, which begins its next, longer rest.
    Resting {
        until: Instant,
        length: Duration,
        failure: Failure,
    },
}

/// One of the runs that an account has now.
pub struct Load {
    pub since: Instant,
    pub has_output: bool,
}

impl Health {
    pub const UNKNOWN: Self = Self::Unproven { failures: 0 };

    pub fn on_failure(&mut self, now: Instant, failure: &Failure) {
        use ErrorKind::*;
        let surely_broken = match failure.kind {
            // These tell of the request, the plan or the node's link, and not of the account.
            Invalid | Unsupported | Setup | Check | Quota | Interrupted | Cancelled => return,
            Auth => true,
            Crashed | Agent | Unavailable | Overloaded | RateLimited | Timeout => {
                failure.code == Some(ErrorCode::NotStarted)
            }
        };
        let failures = match self {
            Self::Resting { failure: latest, .. } => return latest.clone_from(failure),
            Self::Unproven { failures } => *failures + 1,
            Self::Sound => 1,
        };
        *self = if surely_broken || failures >= FAILURES_MAX {
            Self::Resting { until: now + FIRST_REST, length: FIRST_REST, failure: failure.clone() }
        } else {
            Self::Unproven { failures }
        };
    }

    pub fn on_dispatch(&mut self, now: Instant) {
        if let Self::Resting { until, length, .. } = self
            && *until <= now
        {
            *length = (*length * REST_GROWTH).min(REST_MAX);
            *until = now + *length;
        }
    }

    /// When its rest ends, if it is resting now.
    pub fn rests_until(&self, now: Instant) -> Option<Instant> {
        match self {
            Self::Resting { until, .. } if *until > now => Some(*until),
            _ => None,
        }
    }

    /// When to look again, if it should get no further run now.
    pub fn held_until(&self, now: Instant, runs: impl Iterator<Item = Load>) -> Option<Instant> {
        let Self::Unproven { failures } = self else { return self.rests_until(now) };
        let (young, old): (Vec<_>, Vec<_>) = runs.partition(|run| run.since + YOUNG > now);
        let working = old.iter().filter(|run| run.has_output).count();
        if young.len() + failures < YOUNG_RUNS_MAX + working {
            return None;
        }
        young.iter().map(|run| run.since + YOUNG).min()
    }

    /// The failure for which it rests, if that says that it is not logged in.
    pub fn login_failure(&self) -> Option<&Failure> {
        match self {
            Self::Resting { failure, .. } if failure.kind == ErrorKind::Auth => Some(failure),
            _ => None,
        }
    }
}
