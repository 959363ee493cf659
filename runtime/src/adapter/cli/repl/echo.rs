//! Tells a command's reply from the echo of what was typed.

use std::collections::VecDeque;

/// Gives out the text that is neither echo nor the newlines at the end, however reads split.
pub struct EchoFilter {
    /// The lines whose echo is still to come. Spaces are left out of the comparison, since a line
    /// editor expands tabs and pads where it wraps.
    echoes: VecDeque<String>,
    /// The start of a line that may yet be the next echo, and how many bytes of that it has matched.
    held: String,
    matched: usize,
    /// The line being read is part of the reply.
    in_reply: bool,
    echoed: bool,
    newlines: usize,
    begun: bool,
}

impl EchoFilter {
    pub fn new(typed: &str) -> Self {
        Self {
            echoes: typed.lines().map(|line| line.replace([' ', '\t'], "")).collect(),
            held: String::new(),
            matched: 0,
            in_reply: false,
            echoed: false,
            newlines: 0,
            begun: false,
        }
    }

    /// There has been output that is not the echo.
    pub fn has_begun(&self) -> bool {
        self.begun
    }

    pub fn feed(&mut self, output: &str) -> String {
        let mut text = String::new();
        for piece in output.split_inclusive('\n') {
            if self.in_reply || self.echoes.is_empty() {
                self.give(piece, &mut text);
                continue;
            }
            self.held.push_str(piece);
            let (expected, seen) = (&self.echoes[0][self.matched..], piece.replace([' ', '\t'], ""));
            if seen.strip_suffix('\n') == Some(expected) {
                self.echoes.pop_front();
                self.held.clear();
                (self.matched, self.echoed) = (0, true);
            } else if expected.starts_with(&seen) && self.held.len() <= 8 * self.echoes[0].len() + 4096 {
                self.matched += seen.len();
            } else {
                // An echo comes first or not at all, but replies may come between its lines.
                if !self.echoed {
                    self.echoes.clear();
                }
                text += &self.finish();
            }
        }
        text
    }

    /// What was held back as a possible echo, and is none.
    pub fn finish(&mut self) -> String {
        let (held, mut text) = (std::mem::take(&mut self.held), String::new());
        self.matched = 0;
        if !held.is_empty() {
            self.give(&held, &mut text);
        }
        text
    }

    /// `piece` is a line, or part of one.
    fn give(&mut self, piece: &str, text: &mut String) {
        let words = piece.strip_suffix('\n').unwrap_or(piece);
        if !words.is_empty() {
            text.extend(std::iter::repeat_n('\n', std::mem::take(&mut self.newlines)));
            text.push_str(words);
        }
        self.in_reply = words.len() == piece.len();
        // Bounded, for a command that prints nothing else for ever.
        self.newlines = (self.newlines + usize::from(!self.in_reply)).min(crate::limits::MIB);
        self.begun = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `None` where the timer has not started.
    #[track_caller]
    fn check(typed: &str, output: &str, expected: Option<&str>) {
        let characters: Vec<char> = output.chars().collect();
        for size in 1..=characters.len() {
            let mut reply = EchoFilter::new(typed);
            let text: String =
                characters.chunks(size).map(|read| reply.feed(&String::from_iter(read))).collect();
            let text = reply.has_begun().then(|| text + &reply.finish());
            assert_eq!(text.as_deref(), expected, "in reads of {size}");
        }
    }

    #[test]
    fn an_echo_is_dropped_and_starts_no_timer() {
        check("hello\n", "hello\n", None);
        check("hello\n", "hel", None);
        check("안녕 a\tb\n", "안녕 a    b\nreply\n", Some("reply"));
        check("hello\n", "hello\nhello\n", Some("hello"));
    }

    #[test]
    fn without_an_echo_all_is_the_reply() {
        check("hello\n", "reply:hello\n", Some("reply:hello"));
        check("hello\n", "hello there\n", Some("hello there"));
        check("hello\n", "you said\nhello\n", Some("you said\nhello"));
        check("", "hello\n", Some("hello"));
    }

    #[test]
    fn replies_may_come_between_the_lines_of_an_echo() {
        check("a\n\nb\n", "a\n\nb\nreply:a\nreply:b\n", Some("reply:a\nreply:b"));
        check("a\nb\n", "a\nreply:a\nb\nreply:b\n", Some("reply:a\nreply:b"));
    }

    #[test]
    fn only_the_newlines_at_the_end_are_dropped() {
        check("", "a\n\n b\n\n", Some("a\n\n b"));
        check("a\n", "a\n\n", Some(""));
    }
}
