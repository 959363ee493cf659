//! Lenient reading of JSON whose shape changes from week to week.

use std::sync::LazyLock;

use jiff::Timestamp;
use regex::{Captures, Regex};
use serde_json::Value;

/// A line that is not JSON is `Null`, in which every field is absent.
pub(super) fn parse(line: &str) -> Value {
    serde_json::from_str(line)
        .or_else(|_| serde_json::from_str(&without_half_characters(line)))
        .unwrap_or_default()
}

/// JavaScript cuts text in the middle of a surrogate pair, and prints the half as an escape that
/// serde refuses. The line may be the one that ends the turn, so it must not be lost.
fn without_half_characters(line: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
            .expect("valid")
    });
    let mend = |found: &Captures| found.get(1).map_or(&found[0], |_| "\u{fffd}").to_owned();
    ESCAPE.replace_all(line, mend).into_owned()
}

/// Each method gives an empty value for a field that is absent or of another type.
pub(super) trait Lenient {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn count(&self) -> u64;
    fn http_status(&self) -> Option<u16>;
    fn unix_time(&self) -> Option<Timestamp>;
    /// The text of a string or of a list of text blocks; anything else as JSON.
    fn rendered(&self) -> String;
}

impl Lenient for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn count(&self) -> u64 {
        // Small enough that no sum of counts overflows.
        self.as_u64().unwrap_or_default().min(u32::MAX.into())
    }

    fn http_status(&self) -> Option<u16> {
        self.as_u64().filter(|status| (400..600).contains(status)).map(|status| status as u16)
    }

    fn unix_time(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.as_f64()? as i64).ok()
    }

    fn rendered(&self) -> String {
        match self {
            Self::Null => String::new(),
            Self::String(text) => text.clone(),
            Self::Array(blocks) => blocks.iter().map(Self::rendered).collect::<Vec<_>>().join("\n"),
            Self::Object(_) if self["type"] == "image" => "[image]".to_owned(),
            _ => self["text"].as_str().map_or_else(|| self.to_string(), str::to_owned),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_character_does_not_cost_the_line() {
        let line = parse(r#"{"text":"\ud83c\udf0f \\ud83c \ud83c"}"#);
        assert_eq!(line["text"], "🌏 \\ud83c \u{fffd}");
    }
}
