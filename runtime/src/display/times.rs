//! Times that lie ahead, such as resets, in one form everywhere.

use std::sync::LazyLock;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ZonedDateTime};
use regex::{Captures, Regex};

/// As the CLIs write it: `10am (Asia/Seoul)`, with the date if it is not within a day.
pub fn clock_time(at: Timestamp, now: Timestamp, zone: &TimeZone) -> String {
    let local = ZonedDateTime::new(at.checked_add(SignedDuration::from_secs(30)).unwrap_or(at), zone.clone());
    let date = if (-60..24 * 3600).contains(&at.duration_since(now).as_secs()) { "" } else { "%b %-d, " };
    let time = if local.minute() == 0 { "%-I%P" } else { "%-I:%M%P" };
    local.strftime(&format!("{date}{time} (%:Q)")).to_string()
}

/// The edge does not know its reader's zone, so its messages have times in UTC. This shows them on the local clock.
pub fn localised(message: &str) -> String {
    in_zone(message, Timestamp::now(), &TimeZone::system())
}

pub fn in_zone(message: &str, now: Timestamp, zone: &TimeZone) -> String {
    static TIME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r" at ([0-9-]{10}T[0-9:]{8}Z)").expect("the pattern is valid"));
    let local = |found: &Captures| match found[1].parse() {
        Ok(at) => format!(" at {}", clock_time(at, now, zone)),
        Err(_) => found[0].to_owned(),
    };
    TIME.replace_all(message, local).into_owned()
}
