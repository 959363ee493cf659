//! Paints a transcript above a footer, in place, and only the rows that changed.

use std::fmt::Write;

use crate::Size;

pub struct Screen {
    pub columns: usize,
    rows: usize,
    /// Whether rows that leave the top go to the terminal's scrollback. The alternate screen loses them.
    keeps_history: bool,
    scrolled: usize,
    painted: Vec<String>,
}

impl Screen {
    pub fn new(size: Size, keeps_history: bool) -> Self {
        let (columns, rows) = (usize::from(size.columns).max(20), usize::from(size.rows).max(10));
        Self { columns, rows, keeps_history, scrolled: 0, painted: vec![String::new(); rows] }
    }

    /// Breaks text into rows, with `lead` before the first and an indent before the others.
    pub fn wrap(&self, lead: &str, text: &str) -> Vec<String> {
        let mut rows = Vec::new();
        for line in text.split('\n') {
            let mut row = if rows.is_empty() { lead } else { "  " }.to_owned();
            let mut used = row.chars().count();
            for character in line.chars().filter(|character| !character.is_control()) {
                if used + width(character) > self.columns {
                    rows.push(std::mem::replace(&mut row, "  ".into()));
                    used = 2;
                }
                row.push(character);
                used += width(character);
            }
            rows.push(row);
        }
        rows
    }

    /// The bytes that bring the terminal up to date.
    pub fn paint(&mut self, transcript: &[String], footer: &[String]) -> String {
        let footer: Vec<_> = footer.iter().flat_map(|line| self.wrap("", line)).collect();
        let footer = &footer[footer.len().saturating_sub(self.rows)..];
        let room = self.rows - footer.len();
        let mut first = transcript.len().saturating_sub(room);
        let mut bytes = String::new();
        if self.keeps_history {
            for row in transcript.iter().take(first).skip(self.scrolled) {
                let _ = writeln!(bytes, "\x1b[H\x1b[K{row}\x1b[{};1H", self.rows);
                self.painted.remove(0);
                self.painted.push(String::new());
            }
            self.scrolled = self.scrolled.max(first);
            first = self.scrolled;
        }
        let blank = String::new();
        let wanted = transcript.iter().skip(first).chain(std::iter::repeat(&blank)).take(room).chain(footer);
        for (index, (painted, row)) in self.painted.iter_mut().zip(wanted).enumerate() {
            if painted != row {
                // The real ones step over a space with the cursor, so stripping escapes runs words together.
                let _ = write!(bytes, "\x1b[{};1H\x1b[K{}", index + 1, row.replace(' ', "\x1b[1C"));
                painted.clone_from(row);
            }
        }
        bytes
    }
}

fn width(character: char) -> usize {
    if character >= '\u{2e80}' { 2 } else { 1 }
}
