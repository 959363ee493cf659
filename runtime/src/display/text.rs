//! Text that is safe to show, and times in words.

use std::time::Duration;

use jiff::Timestamp;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Shows each control character as its picture, so that the text can neither steer a terminal nor
/// hide a part of itself. It keeps no state, so a sequence that is split between deltas is no risk.
pub fn safe(text: &str) -> String {
    let shown = text.chars().filter(|&c| c != '\r').map(|c| match c {
        '\n' | '\t' => c,
        '\0'..' ' => char::from_u32(0x2400 + u32::from(c)).unwrap_or(char::REPLACEMENT_CHARACTER),
        '\u{7f}'..='\u{9f}' | '\u{202d}' | '\u{202e}' => char::REPLACEMENT_CHARACTER,
        _ => c,
    });
    shown.collect()
}

/// Safe text on one line, with single spaces.
pub fn line(text: &str) -> String {
    safe(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// One safe line of at most `columns` columns.
pub fn clip(text: &str, columns: usize) -> String {
    // Enough to fill any line, without a walk through megabytes of prompt.
    let text = line(&text[..text.floor_char_boundary(columns.saturating_mul(16))]);
    if text.width() <= columns {
        return text;
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used < columns
    };
    text.chars().take_while(fits).chain(['…']).collect()
}

/// Ends the last line, if there is one and it is open.
pub fn ended(mut text: String) -> String {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    text
}

/// JSON leaves DEL and the C1 controls as they are, which some terminals obey.
pub fn json(value: &serde_json::Value) -> String {
    let mut json = String::new();
    for c in value.to_string().chars() {
        match c {
            '\u{7f}'..='\u{9f}' => json.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => json.push(c),
        }
    }
    json + "\n"
}

/// The two largest units, such as `3h 12m`.
pub fn duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (minutes, hours) = (seconds / 60, seconds / 3600);
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m {}s", seconds % 60),
        3600..86_400 => format!("{hours}h {}m", minutes % 60),
        _ => format!("{}d {}h", hours / 24, hours % 24),
    }
}

/// Zero where a clock has gone back.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// How long something took, with tenths where they matter.
pub fn took(from: Timestamp, to: Timestamp) -> String {
    let took = between(from, to);
    if took.as_secs() < 10 { format!("{:.1}s", took.as_secs_f64()) } else { duration(took) }
}

/// The largest unit alone.
pub fn age(then: Timestamp, now: Timestamp) -> String {
    duration(between(then, now)).split(' ').take(1).collect()
}

pub fn ago(then: Timestamp, now: Timestamp) -> String {
    age(then, now) + " ago"
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Such as `3.2 MiB`.
pub fn size(bytes: u64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    match units.into_iter().find(|&(_, unit)| bytes >= unit) {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => count(bytes as usize, "byte"),
    }
}

/// A file's name, or a command, on one safe line that hides none of its characters.
pub fn name(name: &str) -> String {
    safe(&name.replace('\n', "␊").replace('\r', "␍"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_control_character_gets_through() {
        assert_eq!(safe("a\x1b[2J\x07\u{9b}b\r\n\t안녕"), "a␛[2J␇\u{fffd}b\n\t안녕");
        let all: String = ('\0'..='\u{ff}').collect();
        assert_eq!(safe(&all).matches(char::is_control).collect::<String>(), "\t\n");
        assert!(!line(&all).contains(char::is_control));
        assert!(!json(&all.clone().into()).trim_end().contains(char::is_control));
        assert_eq!(serde_json::from_str::<String>(&json(&all.clone().into())).unwrap(), all);
    }

    #[test]
    fn clipping_counts_columns() {
        assert_eq!(clip("a\n  b", 3), "a b");
        assert_eq!(clip("안녕하세요", 6), "안녕…");
        assert_eq!(clip(&"é".repeat(999), 3), "éé…");
    }

    #[test]
    fn durations_have_two_units() {
        let shown = [59, 60, 3599, 11_520, 190_000].map(|seconds| duration(Duration::from_secs(seconds)));
        assert_eq!(shown, ["59s", "1m 0s", "59m 59s", "3h 12m", "2d 4h"]);
    }
}
