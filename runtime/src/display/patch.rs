//! A patch for a terminal, as it arrives: safe, and in colour.

use super::Paint;
use super::text::safe;

/// A longer line is handed on in parts, so that a file with no newline is never held whole.
const HELD_BYTES_MAX: usize = 64 << 10;

/// Turns bytes that are cut anywhere into text that is cut between lines.
#[derive(Default)]
pub struct Lines {
    held: Vec<u8>,
}

impl Lines {
    pub fn feed(&mut self, bytes: &[u8]) -> String {
        self.held.extend_from_slice(bytes);
        let mut end = memchr::memrchr(b'\n', &self.held).map_or(0, |at| at + 1);
        if self.held.len() - end > HELD_BYTES_MAX {
            // The last character may not be whole yet.
            let starts_character = |at: &usize| self.held[*at] & 0xc0 != 0x80;
            end = (self.held.len() - 4..self.held.len()).rfind(starts_character).unwrap_or(self.held.len());
        }
        let text = String::from_utf8_lossy(&self.held[..end]).into_owned();
        self.held.drain(..end);
        text
    }

    pub fn finish(self) -> String {
        String::from_utf8_lossy(&self.held).into_owned()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LineKind {
    #[default]
    Header,
    HunkStart,
    Context,
    Added,
    Removed,
    BinaryStart,
    /// The encoded bytes of a binary file, which tell a person nothing.
    Binary,
}

impl LineKind {
    /// Only its place tells a removed `-- a` from a header's `--- a`.
    pub fn of(line: &str, before: Self) -> Self {
        match before {
            _ if line.starts_with("diff --git ") => Self::Header,
            Self::BinaryStart | Self::Binary => Self::Binary,
            _ if line.starts_with("@@") => Self::HunkStart,
            Self::Header if line.starts_with("GIT binary patch") => Self::BinaryStart,
            Self::Header => Self::Header,
            _ if line.starts_with('+') => Self::Added,
            _ if line.starts_with('-') => Self::Removed,
            _ => Self::Context,
        }
    }
}

pub struct PatchPainter {
    paint: Paint,
    kind: LineKind,
    in_line: bool,
}

impl PatchPainter {
    pub fn new(paint: Paint) -> Self {
        Self { paint, kind: LineKind::Header, in_line: false }
    }

    /// `text` is what [`Lines`] gave.
    pub fn paint(&mut self, text: &str) -> String {
        let mut shown = String::new();
        for line in text.split_inclusive('\n') {
            if !self.in_line {
                self.kind = LineKind::of(line, self.kind);
            }
            self.in_line = !line.ends_with('\n');
            // A changed line ending is a change to be seen.
            let line = safe(&line.trim_end_matches('\n').replace('\r', "␍"));
            shown += &match self.kind {
                LineKind::Header => self.paint.bold(line),
                LineKind::HunkStart => self.paint.accent(line),
                LineKind::Context => line,
                LineKind::Added => self.paint.good(line),
                LineKind::Removed => self.paint.bad(line),
                LineKind::BinaryStart => self.paint.dim("(a binary file)"),
                LineKind::Binary => continue,
            };
            if !self.in_line {
                shown.push('\n');
            }
        }
        shown
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(patch: &str, chunk_bytes: usize) -> String {
        let (mut lines, mut painter) = (Lines::default(), PatchPainter::new(Paint::default()));
        let mut shown = String::new();
        for chunk in patch.as_bytes().chunks(chunk_bytes) {
            shown += &painter.paint(&lines.feed(chunk));
            assert!(lines.held.len() <= HELD_BYTES_MAX);
        }
        shown + &painter.paint(&lines.finish())
    }

    #[test]
    fn a_patch_reads_the_same_wherever_it_was_cut() {
        let long = "한".repeat(HELD_BYTES_MAX);
        let binary = "diff --git a/b b/b\nGIT binary patch\nliteral 1\nIc@@\n\n";
        let text = format!("diff --git a/a b/a\n@@ -1 +1 @@\n-\x1b[2J\r\n+{long}\n+GIT binary patch");
        let shown = format!(
            "diff --git a/b b/b\n(a binary file)\ndiff --git a/a b/a\n@@ -1 +1 @@\n-␛[2J␍\n+{long}\n+GIT binary patch"
        );
        for chunk_bytes in [1000, 1001, 1002, usize::MAX] {
            assert!(check(&format!("{binary}{text}"), chunk_bytes) == shown, "{chunk_bytes}");
        }
    }
}
