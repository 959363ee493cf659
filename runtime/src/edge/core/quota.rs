//! What an account's record says of its quota at a given time.

use jiff::{SignedDuration, Timestamp};

use crate::domain::usage::Window;
use crate::domain::{ErrorKind, Failure, Target};
use crate::store::edge::Account;

/// How long a spent account rests when nobody has said when it resets.
const LOOK_AGAIN: SignedDuration = SignedDuration::from_mins(5);
/// A reset is told in whole seconds or minutes, and by another clock, so it may come this much late.
const RESET_LATENESS_MAX: SignedDuration = SignedDuration::from_mins(1);
const LOOK_AGAIN_SOON: SignedDuration = SignedDuration::from_secs(3);
/// Where unknown quota ranks: after an account known to be fresh, before one known to be low.
const UNKNOWN_PERCENT: f64 = 50.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spent {
    pub until: Timestamp,
    /// False where `until` is only when to look again.
    pub is_reset: bool,
    /// It has room, but only its owner's reserve.
    pub is_reserve: bool,
}

/// As [`left`], where the owner's reserve counts as spent.
pub fn left_for_tasks(account: Option<&Account>, target: &Target, now: Timestamp) -> Result<f64, Spent> {
    let reserve = target.reserve_percent.unwrap_or(0).into();
    let is_reserve = || left(account, target, now).is_ok();
    left_above(reserve, account, target, now).map_err(|spent| Spent { is_reserve: is_reserve(), ..spent })
}

/// The percentage left in the account's tightest window, unless it is spent.
pub fn left(account: Option<&Account>, target: &Target, now: Timestamp) -> Result<f64, Spent> {
    left_above(0.0, account, target, now)
}

fn left_above(floor: f64, account: Option<&Account>, target: &Target, now: Timestamp) -> Result<f64, Spent> {
    let Some(account) = account else { return Ok(UNKNOWN_PERCENT) };
    let windows =
        || account.reading.iter().flat_map(|reading| &reading.windows).filter(|w| counts_for(w, target));
    let spent = |resets_at: Option<Timestamp>, seen_at: Option<Timestamp>| match resets_at {
        Some(until) => Some(Spent { until, is_reset: true, is_reserve: false }),
        // A clock that was set back must not make the rest longer.
        None => Some(Spent {
            until: seen_at.filter(|at| *at <= now)?.checked_add(LOOK_AGAIN).ok()?,
            is_reset: false,
            is_reserve: false,
        }),
    };
    let refused_at = account.last_quota_error.as_ref().map(|error| error.at);
    let is_low = |window: &Window| window.remaining_percent.max(0.0) < floor;
    let empty = windows().filter(|window| is_empty(window) && !target.extra_usage || is_low(window));
    let reasons =
        empty.map(|window| spent(expected_reset(window.resets_at, account.read_at), account.read_at));
    let reasons = reasons.chain(account.spent.then(|| spent(account.resets_at, refused_at)));
    if let Some(spent) =
        reasons.flatten().filter(|spent| spent.until > now).max_by_key(|spent| (spent.is_reset, spent.until))
    {
        return Err(spent);
    }
    let percent = |window: &Window| match window.resets_at {
        Some(at) if at <= now => 100.0,
        _ => window.remaining_percent,
    };
    Ok(windows().map(percent).min_by(f64::total_cmp).unwrap_or(UNKNOWN_PERCENT))
}

/// When to expect the quota back, given the reset that was named when it was seen to be spent.
pub fn expected_reset(named: Option<Timestamp>, seen_at: Option<Timestamp>) -> Option<Timestamp> {
    match (named?, seen_at) {
        (named, Some(seen_at)) if named <= seen_at => seen_at
            .checked_add(LOOK_AGAIN_SOON)
            .ok()
            .filter(|_| seen_at.duration_since(named) < RESET_LATENESS_MAX),
        (named, _) => Some(named),
    }
}

pub fn shows_room(windows: &[Window], target: &Target) -> bool {
    let mut windows = windows.iter().filter(|window| counts_for(window, target)).peekable();
    windows.peek().is_some() && !windows.any(is_empty)
}

pub fn failure(target: &str, spent: Spent) -> Failure {
    let until = if spent.is_reset { "it resets at" } else { "iop will look again at" };
    let state = if spent.is_reserve { "down to its `reserve_percent`" } else { "spent" };
    let message = format!("the quota of {target} is {state}; {until} {:.0}", spent.until);
    Failure { resets_at: Some(spent.until), ..Failure::new(ErrorKind::Quota, message) }
}

/// Whether a refusal that one target of a login got holds for another. It does not where it comes
/// from a window of the first one's model alone.
pub fn is_shared(refusal: &Failure, windows: &[Window], refused: &Target, other: &Target) -> bool {
    let is_named = |model: &String| refusal.message.to_lowercase().contains(&model.to_lowercase());
    let mut own = windows.iter().filter(|window| counts_for(window, refused) && !counts_for(window, other));
    !own.any(|window| is_empty(window) || window.model.as_ref().is_some_and(is_named))
}

fn is_empty(window: &Window) -> bool {
    window.remaining_percent <= 0.0
}

/// A window for `Opus` counts for a profile whose model is `claude-opus-4`.
fn counts_for(window: &Window, target: &Target) -> bool {
    let Some(only) = &window.model else { return true };
    target.model.as_ref().is_some_and(|model| model.to_lowercase().contains(&only.to_lowercase()))
}
