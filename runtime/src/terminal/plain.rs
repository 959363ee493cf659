//! Terminal output as plain text, for a program that only ever appends.

use alacritty_terminal::vte::{Params, Parser, Perform};

use super::parser::{Backlog, CANCEL, pieces};

/// Drops escape sequences, and every control character but newline and tab, wherever reads split.
#[derive(Default)]
pub struct PlainText {
    parser: Parser,
    kept: Kept,
}

impl PlainText {
    pub fn feed(&mut self, bytes: &[u8]) -> String {
        for piece in pieces(bytes) {
            self.parser.advance(&mut self.kept, piece);
            if self.kept.backlog.overflows_with(piece) {
                self.parser.advance(&mut self.kept, CANCEL);
            }
        }
        std::mem::take(&mut self.kept.text)
    }
}

#[derive(Default)]
struct Kept {
    text: String,
    backlog: Backlog,
}

impl Perform for Kept {
    fn print(&mut self, character: char) {
        self.backlog.clear();
        if !character.is_control() {
            self.text.push(character);
        }
    }

    fn execute(&mut self, byte: u8) {
        self.backlog.clear();
        if matches!(byte, b'\n' | b'\t') {
            self.text.push(byte.into());
        }
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], _: bool) {
        self.backlog.clear();
    }

    fn csi_dispatch(&mut self, _: &Params, _: &[u8], _: bool, _: char) {
        self.backlog.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_is_left_wherever_reads_split() {
        let bytes = "\x1b]0;title\x07\x1b[1mé a안녕\x1b[0m\t🌏\x07\x7f\r\n\x1b[?2004l\rend".as_bytes();
        for read_bytes in 1..=bytes.len() {
            let mut plain = PlainText::default();
            let text: String = bytes.chunks(read_bytes).map(|read| plain.feed(read)).collect();
            assert_eq!(text, "é a안녕\t🌏\nend", "in reads of {read_bytes}");
        }
    }

    #[test]
    fn a_control_string_with_no_end_is_abandoned() {
        let mut plain = PlainText::default();
        plain.feed(b"\x1b]0;");
        plain.feed(&[b'x'; 100_000]);
        assert_eq!(plain.feed(b"text"), "text");
    }
}
