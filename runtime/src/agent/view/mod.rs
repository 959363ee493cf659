//! Reads the lines of a TUI's screen: its dialog, its input box and a turn's answer.
//!
//! The agents draw alike. One mark stands before past prompts, the input line and a dialog's chosen
//! line, so the last line with that mark tells what would get the next key.

#[cfg(test)]
pub(super) mod tests;

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

const MARKS: [char; 4] = ['❯', '›', '>', '▌'];
const BUSY_HINT: &str = "esc to interrupt";
const FRAME: [char; 4] = ['│', '┃', '║', ' '];

/// How an agent's screen is read.
pub struct Looks {
    /// One of these is on the screen once it has started.
    pub ready: &'static [&'static str],
    /// What stands before a message of the model's.
    pub bullets: &'static [char],
    /// How the lines begin that may follow an answer, indented like it.
    pub trailers: &'static [&'static str],
    /// A turn that fails runs a hook too.
    pub hooks_errors: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dialog {
    /// The line that Enter would pick, without its number. Empty where none is marked.
    pub chosen: String,
    pub text: String,
}

impl Dialog {
    pub fn on(lines: &[String]) -> Option<Self> {
        static CHOICE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\d+[.)] |(Yes|No)\b)"));
        static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\d+[.)] +"));
        static ASKS: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"(?i)^\d+[.)] +(yes|no)\b|\by/n\b|enter (to )?(confirm|continue|select)|esc to (close|exit|go back)",
            )
        });
        let mark = last_mark(lines);
        let below = &lines[mark.map_or(0, |(at, _)| at + 1)..];
        let is_choice = mark.is_some_and(|(at, text)| {
            !is_boxed(lines, at) && (CHOICE.is_match(text) || has_sibling(lines, at, text))
        });
        if !is_choice && !below.iter().any(|line| ASKS.is_match(unframed(line))) {
            return None;
        }
        // A dialog is indented, or framed; what stands at the margin above it is the transcript.
        let above = &lines[..mark.map_or(0, |(at, _)| at)];
        let is_edge = |line: &String| !line.is_empty() && !line.starts_with(FRAME) && !line.starts_with('╌');
        let top = above.iter().rposition(is_edge).filter(|_| is_choice).map_or(0, |edge| edge + 1);
        let text: Vec<_> =
            lines[top..].iter().map(|line| unframed(line)).filter(|l| !l.is_empty() && !is_rule(l)).collect();
        let chosen = mark.filter(|_| is_choice).map_or("", |(_, text)| text);
        Some(Self { chosen: NUMBER.replace(chosen, "").into_owned(), text: text.join("\n") })
    }

    /// The chosen line agrees, and to no more than what is asked.
    pub fn is_on_yes(&self) -> bool {
        static YES: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r"^(Yes(, (proceed|continue|I trust this (folder|repository)))?|Trust and continue)( \(y\))?$",
            )
        });
        YES.is_match(&self.chosen)
    }
}

/// The screen asks whether to trust `folder`, and no other or wider one.
pub fn asks_to_trust(lines: &[String], folder: &Path, home: Option<&str>) -> bool {
    static QUESTION: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?i)trust (this|the (files in|contents of) this) (folder|directory|repository)")
    });
    let lines: Vec<_> = lines.iter().map(|line| unframed(line)).collect();
    let text = lines.join(" ");
    if !QUESTION.is_match(&text) || text.contains("repository root") {
        return false;
    }
    let short =
        home.and_then(|home| folder.strip_prefix(home).ok()).map(|rest| format!("~/{}", rest.display()));
    let names = [Some(folder.to_string_lossy().into_owned()), short];
    // A long path is broken over lines, with or without the space that it was broken at.
    let spells = |at: usize, name: &str| {
        let mut rest = name;
        for line in &lines[at..] {
            match rest.trim_start().strip_prefix(line).filter(|_| !line.is_empty()) {
                Some("") => return true,
                Some(more) => rest = more,
                None => break,
            }
        }
        false
    };
    let first_path = lines.iter().position(|line| line.starts_with(['/', '~', '…']));
    first_path.is_none_or(|at| names.iter().flatten().any(|name| spells(at, name)))
}

pub fn shows_ready(lines: &[String], looks: &Looks) -> bool {
    lines.iter().any(|line| looks.ready.iter().any(|text| line.contains(text)))
}

/// A turn is under way, by the hint that stands near the input box meanwhile.
pub fn is_busy(lines: &[String]) -> bool {
    lines.iter().rev().take(10).any(|line| line.contains(BUSY_HINT))
}

/// What has been drawn in reply to `prompt`, given the transcript from before it was typed. `None`
/// while the prompt is still in the input box, or where the start of the reply is lost.
pub fn turn<'a>(before: &[String], now: &'a [String], prompt: &str) -> Option<&'a [String]> {
    let start = |text: &str| text.chars().filter(|c| !c.is_whitespace()).take(20).collect::<String>();
    let first_line = start(prompt.trim_start().lines().next().unwrap_or_default());
    let is_prompt = |text: &str| start(text) == first_line || text.starts_with("[Pasted");
    let end = match last_mark(now) {
        Some((at, text)) if is_prompt(text) && is_boxed(now, at) => return None,
        Some((at, text)) if !is_prompt(text) => at,
        _ => now.len(),
    };
    let kept = before.iter().zip(now).take_while(|(before, now)| before == now).count().min(end);
    let echo = now[..end].iter().rposition(|line| line.strip_prefix(MARKS).is_some_and(is_prompt));
    match echo {
        Some(echo) => Some(&now[echo + 1..end]),
        // With no echo, only a screen that has kept all that it had can be trusted.
        None if kept + 1 >= last_mark(before).map_or(before.len(), |(at, _)| at) => Some(&now[kept..end]),
        None => None,
    }
}

/// The model's last message among the lines of a [`turn`], as it was laid out.
pub fn answer(turn: &[String], looks: &Looks, prompt: &str) -> Option<String> {
    let is_message = |line: &String| line.starts_with(looks.bullets) && !line.contains(BUSY_HINT);
    let Some(first) = turn.iter().rposition(is_message) else {
        let is_said = |line: &&str| line.starts_with(char::is_alphanumeric) && !prompt.contains(*line);
        let said: Vec<_> = turn.iter().map(String::as_str).filter(is_said).collect();
        return (!said.is_empty()).then(|| said.join("\n"));
    };
    let mut lines = block(&turn[first..]);
    while lines
        .last()
        .is_some_and(|l| l.is_empty() || looks.trailers.iter().any(|start| l.starts_with(start)))
    {
        lines.pop();
    }
    Some(lines.join("\n"))
}

/// A line without its bullet, and the indented ones that go on from it. What is indented much
/// further after a gap is a hint at the right margin.
fn block(lines: &[String]) -> Vec<&str> {
    let first = lines.first().map(|line| line.trim_start_matches(|c| c != ' ').trim_start());
    let is_hint = |line: &str| line.len() - line.trim_start().len() > 48;
    let rest = lines.iter().skip(1).take_while(|line| !is_hint(line));
    first
        .into_iter()
        .chain(rest.map_while(|line| line.strip_prefix("  ").or(line.is_empty().then_some(""))))
        .collect()
}

/// The paragraph that starts at the first of these lines, as one line without its bullet.
pub(super) fn paragraph(lines: &[String]) -> String {
    let lines = lines.iter().map(|line| line.trim()).take_while(|line| !line.is_empty() && !is_rule(line));
    let text = lines.collect::<Vec<_>>().join(" ");
    text.trim_start_matches(|c: char| !c.is_ascii() || c == ' ').to_owned()
}

/// The screen, for an error message or a reading: without blank lines, rules and artwork.
pub fn shown(lines: &[String]) -> String {
    let worded = lines.iter().filter(|line| line.contains(char::is_alphanumeric));
    worded.map(String::as_str).collect::<Vec<_>>().join("\n")
}

pub(super) fn pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

pub(super) fn unframed(line: &str) -> &str {
    line.trim_matches(FRAME)
}

fn last_mark(lines: &[String]) -> Option<(usize, &str)> {
    lines.iter().enumerate().rev().find_map(|(at, line)| {
        let text = unframed(line).strip_prefix(MARKS)?;
        (text.is_empty() || text.starts_with(' ')).then(|| (at, text.trim_start()))
    })
}

fn is_rule(line: &str) -> bool {
    line.chars().count() > 8 && line.trim().chars().all(|c| ('\u{2500}'..='\u{259f}').contains(&c))
}

/// Between two rules, as only the input line is.
fn is_boxed(lines: &[String], at: usize) -> bool {
    let is_rule_at = |at: Option<usize>| at.and_then(|at| lines.get(at)).is_some_and(|line| is_rule(line));
    is_rule_at(at.checked_sub(1)) && is_rule_at(Some(at + 1))
}

/// The next line is another choice: it starts under this one's text, and is no status line.
fn has_sibling(lines: &[String], at: usize, text: &str) -> bool {
    let column = |line: &str, text: &str| line.find(text).map(|byte| line[..byte].chars().count());
    lines.get(at + 1).is_some_and(|line| {
        let next = unframed(line);
        text.starts_with(char::is_uppercase)
            && next.starts_with(char::is_uppercase)
            && !next.contains(['·', '%'])
            && column(line, next) == column(&lines[at], text)
    })
}
