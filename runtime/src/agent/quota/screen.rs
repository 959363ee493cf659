//! Reads a list of windows from a usage screen, whichever agent drew it.

use std::sync::LazyLock;

use regex::Regex;

use super::length::{DAY, WEEK, minutes_of};
use super::reset::{Calendar, moment};
use crate::agent::view::{pattern, unframed};
use crate::domain::usage::Window;

static PERCENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i)\b(?<number>[0-9]+(?:\.[0-9]+)?) ?% *(?<word>used|left|remaining)\b",
        r"|\b(?<word_first>used|left|remaining):? +(?<number_last>[0-9]+(?:\.[0-9]+)?) ?%",
    ))
});
static RESETS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)(\()?\bresets\b:? *(?:at )?"));

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Panel {
    pub windows: Vec<Window>,
    pub loading: Loading,
    /// The line that says that the quota could not be fetched.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Loading {
    #[default]
    No,
    /// It says so above the windows, which may be a line that it has left behind.
    Perhaps,
    Yes,
}

impl Panel {
    pub fn read(lines: &[String], calendar: &Calendar) -> Self {
        static LOADING: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?i)\b(loading|refreshing|fetching|checking)\b"));
        static FAILED: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?i)\b(failed|unable|could ?n.t) (to )?(load|fetch|refresh)"));
        static HEADING: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\S+-\S+) limits?:$"));
        let lines: Vec<_> = lines.iter().map(|line| unframed(line)).collect();
        let (mut panel, mut model, mut unnamed) = (Self::default(), None::<String>, 0);
        for (at, line) in lines.iter().enumerate() {
            if let Some(mut window) = window_at(&lines, at) {
                if window.label.is_empty() {
                    window.label = Window::label_for(Some(if unnamed == 0 { DAY } else { WEEK }));
                    unnamed += 1;
                }
                if let Some(model) = model.as_deref().filter(|model| !window.label.contains(model)) {
                    window.label = format!("{} ({model})", window.label);
                    window.model = Some(model.to_lowercase());
                }
                window.resets_at =
                    window.resets.as_deref().and_then(|at| moment(at, calendar, window.minutes));
                panel.add(window);
            } else if let Some(heading) =
                HEADING.captures(line).filter(|found| minutes_of(&found[1]).is_none())
            {
                model = Some(heading[1].to_owned());
            } else if FAILED.is_match(line) {
                panel.error = Some((*line).to_owned());
            } else if LOADING.is_match(line) {
                panel.loading = Loading::Yes;
            }
        }
        panel
    }

    /// A window that is drawn again replaces the first.
    fn add(&mut self, window: Window) {
        match self.windows.iter_mut().find(|known| known.label == window.label) {
            Some(known) => *known = window,
            None => self.windows.push(window),
        }
        if self.loading == Loading::Yes {
            self.loading = Loading::Perhaps;
        }
    }
}

/// The window whose percentage is on this line. Its label is empty where it has none.
fn window_at(lines: &[&str], at: usize) -> Option<Window> {
    static OTHER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)context|compact|cache|extra usage|credits|spend|⚠|heads up|approaching|you.ve|you have|/status",
        )
    });
    static QUOTA: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)session|limit|quota|usage|plan|week|da(y|ily)|hour|month|\b[0-9]+ ?[hd]\b")
    });
    let line = lines[at];
    let found = PERCENT.captures(line)?;
    let either = |one, other| found.name(one).or(found.name(other)).map(|part| part.as_str());
    let percent: f64 = either("number", "number_last")?.parse().ok()?;
    let is_used = either("word", "word_first")?.eq_ignore_ascii_case("used");
    let (before, after) = (&line[..found.get_match().start()], &line[found.get_match().end()..]);

    let title_at = if label_in(before).is_empty() { title_above(lines, at) } else { None };
    let title = title_at.map_or(before, |above| lines[above]);
    let label = label_in(title);
    let below = (at + 1..lines.len()).take(1).filter(|&below| starts_with_reset(lines[below]));
    let resets = (reset_from(lines, at, after).or_else(|| reset_from(lines, title_at.unwrap_or(at), title)))
        .or_else(|| below.into_iter().find_map(|below| reset_from(lines, below, lines[below])));

    let has_bar = [before, lines[at.saturating_sub(1)]].iter().any(|text| text.contains(is_bar));
    let looks_like_quota = label.is_empty() || QUOTA.is_match(&label) || has_bar || resets.is_some();
    if OTHER.is_match(title) || OTHER.is_match(line) || !looks_like_quota {
        return None;
    }
    let remaining = if is_used { 100.0 - percent } else { percent };
    let label = label.trim_end_matches(" (all models)").to_owned();
    Some(Window {
        remaining_percent: (remaining.clamp(0.0, 100.0) * 100.0).round() / 100.0,
        resets,
        resets_at: None,
        minutes: minutes_of(&label),
        model: label.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')')).and_then(model_in),
        label,
    })
}

/// The line above a percentage, or above its bar or reset, where that names it.
fn title_above(lines: &[&str], at: usize) -> Option<usize> {
    let above = (at.saturating_sub(3)..at).rev().find(|&above| {
        let line = lines[above];
        line.is_empty() || PERCENT.is_match(line) || !label_in(line).is_empty() && !line.starts_with('(')
    })?;
    let (line, label) = (lines[above], label_in(lines[above]));
    let is_other_field = label.contains(": ") || label.contains("  ") || label.ends_with(['…', '.']);
    (!label.is_empty() && label.len() <= 60 && !PERCENT.is_match(line) && !is_other_field).then_some(above)
}

fn is_bar(character: char) -> bool {
    matches!(character, '\u{2580}'..='\u{259f}' | '■' | '□' | '▰' | '▱' | '━')
}

/// The words before a bar or a reset.
fn label_in(text: &str) -> String {
    let text = RESETS.find(text).map_or(text, |reset| &text[..reset.start()]);
    let words = text.split(|c| c == '[' || is_bar(c)).next().unwrap_or_default();
    let words = words.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '⚠');
    words.trim_end_matches([' ', ':', '·', '-', '—']).to_owned()
}

fn starts_with_reset(line: &str) -> bool {
    RESETS.is_match(line) && label_in(line).is_empty() && !PERCENT.is_match(line)
}

/// The words of the reset in `text`, which is part of line `at`, and may go on in the next.
fn reset_from(lines: &[&str], at: usize, text: &str) -> Option<String> {
    let found = RESETS.captures(text)?;
    let in_brackets = found.get(1).is_some();
    let mut words = text[found.get_match().end()..].to_owned();
    let unclosed =
        |words: &str| words.matches('(').count() + usize::from(in_brackets) > words.matches(')').count();
    if let Some(next) = lines.get(at + 1).filter(|next| !PERCENT.is_match(next))
        && (unclosed(&words) && next.ends_with(')') || next.starts_with('(') && !RESETS.is_match(next))
    {
        words = format!("{words} {next}");
    }
    let words = words.split(['·', '∙']).next().unwrap_or_default().trim();
    let words =
        if in_brackets { words.rsplit_once(')').map_or(words, |(inside, _)| inside.trim()) } else { words };
    (!words.is_empty()).then(|| words.to_owned())
}

/// `Sonnet only` or `Opus`.
fn model_in(words: &str) -> Option<String> {
    let name = words.trim_end_matches(" only");
    (!name.contains(' ')).then(|| name.to_lowercase())
}
