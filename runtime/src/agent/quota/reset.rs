//! Turns a reset in a CLI's words into a moment, where that takes no guess.

use std::sync::LazyLock;

use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use regex::Regex;

use super::length::minutes_of;
use crate::agent::view::pattern;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
/// A screen rounds to the minute, and may be that old.
const SLACK: SignedDuration = SignedDuration::from_mins(2);
/// No plan has a longer window than a month.
const AHEAD_MAX: SignedDuration = SignedDuration::from_hours(32 * 24);

pub struct Calendar {
    pub now: Timestamp,
    /// The CLI's time zone. Without it, a time that names no zone stays words.
    pub zone: Option<String>,
}

/// The reset that an error message names.
pub fn reset_in(message: &str, calendar: &Calendar) -> Option<Timestamp> {
    static RESET: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(?:resets|try again at) ([^·∙\n]+)"));
    moment(RESET.captures(message)?[1].trim_end_matches(['.', ' ']), calendar, minutes_of(message))
}

/// `minutes` is the length of the window, which a reset cannot be further off than.
pub(super) fn moment(words: &str, calendar: &Calendar, minutes: Option<u32>) -> Option<Timestamp> {
    static ZONE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\(([A-Za-z][A-Za-z0-9_/+-]*)\)"));
    let now = calendar.now;
    let words = words.trim();
    if let Some(wait) = words.strip_prefix("in ") {
        let wait = wait.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        return now.checked_add(wait).ok();
    }
    let named = ZONE.captures(words).and_then(|found| found.get(1)).map(|name| name.as_str());
    let zone = TimeZone::get(named.or(calendar.zone.as_deref())?).ok()?;
    let words = ZONE.replace(words, "").to_lowercase();
    let today = zone.to_datetime(now).date();
    let (time, rest) = time_in(&words)?;
    let days: Vec<Date> = match rest.trim_matches([' ', ',']) {
        "" | "at" => vec![today, today.tomorrow().ok()?],
        date => {
            let (month, day) = date_in(date)?;
            (0..2).filter_map(|years| Date::new(today.year() + years, month, day).ok()).collect()
        }
    };
    let ahead_max = minutes.map_or(AHEAD_MAX, |minutes| SignedDuration::from_mins(minutes.into()) + SLACK);
    let moments =
        days.iter().map(|day| zone.to_ambiguous_timestamp(day.to_datetime(time)).unambiguous().ok());
    // An hour that the clocks repeat or skip gives up, and does not pass for the next day's.
    moments.map_while(|at| at).find(|at| (-SLACK..=ahead_max).contains(&at.duration_since(now)))
}

/// `10am`, `6:30 pm` or `18:38`, and the words around it.
fn time_in(words: &str) -> Option<(Time, String)> {
    static TIME: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\b([0-9]{1,2})(?::([0-9]{2}))? ?([ap])m\b|\b([0-9]{1,2}):([0-9]{2})\b"));
    let found = TIME.captures(words)?;
    let number = |group| found.get(group).and_then(|digits| digits.as_str().parse::<i8>().ok());
    let (hour, minute) = match found.get(3).map(|half| half.as_str()) {
        Some(half) => {
            let hour = number(1).filter(|hour| (1..=12).contains(hour))?;
            (hour % 12 + if half == "p" { 12 } else { 0 }, number(2).unwrap_or(0))
        }
        None => (number(4)?, number(5)?),
    };
    Some((Time::new(hour, minute, 0, 0).ok()?, TIME.replace(words, "").into_owned()))
}

/// `may 16`, `on 8 may` or `dec 28th, 2026`.
fn date_in(words: &str) -> Option<(i8, i8)> {
    static DAY: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b([0-9]{1,2})(?:st|nd|rd|th)?\b"));
    let month = MONTHS.iter().position(|month| words.contains(month))?;
    Some((month as i8 + 1, DAY.captures(words)?[1].parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reset_is_a_moment_only_where_that_is_certain() {
        let now = "2026-12-25T19:30:00Z".parse().unwrap();
        for (words, zone, minutes, expected) in [
            ("11pm (UTC)", None, Some(300), Some("2026-12-25T23:00:00Z")),
            ("12am (UTC)", None, Some(300), Some("2026-12-26T00:00:00Z")),
            ("9:15am (Asia/Seoul)", Some("UTC"), Some(300), Some("2026-12-26T00:15:00Z")),
            ("Jan 1, 6pm (UTC)", None, Some(10_080), Some("2027-01-01T18:00:00Z")),
            ("10:20 on 28 Dec", Some("Europe/Berlin"), None, Some("2026-12-28T09:20:00Z")),
            ("in 2d 3h", None, None, Some("2026-12-27T22:30:00Z")),
            ("22:49", None, Some(300), None),
            ("7pm (UTC)", None, Some(300), None),
            ("May 16, 6pm (UTC)", None, Some(10_080), None),
            ("Monday 6pm (UTC)", None, None, None),
            ("Dec 28 (UTC)", None, None, None),
            ("11pm (Mars/Olympus)", None, None, None),
            ("99:99 (UTC)", None, None, None),
        ] {
            let calendar = Calendar { now, zone: zone.map(str::to_owned) };
            assert_eq!(
                moment(words, &calendar, minutes).map(|at| at.to_string()).as_deref(),
                expected,
                "{words}"
            );
        }
        let calendar = Calendar { now, zone: Some("UTC".to_owned()) };
        assert_eq!(reset_in("You've hit your 5-hour limit · resets 7pm (UTC)", &calendar), None);
        for message in ["You've hit your limit · resets 11pm (UTC)", "Upgrade or try again at 11:00 PM."] {
            assert_eq!(reset_in(message, &calendar), "2026-12-25T23:00:00Z".parse().ok(), "{message}");
        }
    }
}
