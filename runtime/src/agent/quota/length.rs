//! The length of a quota window, in minutes, from a CLI's words.

use std::sync::LazyLock;

use regex::Regex;

use crate::agent::view::pattern;

pub(super) const DAY: u32 = 24 * 60;
pub(super) const WEEK: u32 = 7 * DAY;

pub(super) fn minutes_of(label: &str) -> Option<u32> {
    static LENGTH: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b([0-9]{1,3})[ -]?(h|hour|d|day)s?\b"));
    let label = label.to_lowercase();
    if let Some(found) = LENGTH.captures(&label) {
        return Some(found[1].parse::<u32>().ok()? * if found[2].starts_with('h') { 60 } else { DAY });
    }
    let named = [("week", WEEK), ("daily", DAY), ("current session", 5 * 60)];
    named.iter().find(|(word, _)| label.contains(word)).map(|(_, minutes)| *minutes)
}
