//! An emulated screen.

use std::sync::mpsc;
use std::time::Duration;

use alacritty_terminal::Term;
use alacritty_terminal::event::{Event, EventListener};
use alacritty_terminal::grid::Dimensions;
use alacritty_terminal::index::Line;
use alacritty_terminal::term::Config;
use alacritty_terminal::term::cell::Flags;
use alacritty_terminal::vte::ansi::{NamedColor, Processor, Rgb, Timeout};
use alacritty_terminal::vte::{Params, Parser, Perform};

use super::parser::{Backlog, CANCEL, pieces};
use super::signal::{self, Signal};
use crate::host::TerminalSize;

/// Rows that have left the top. The longest answer that can be read from a screen.
const HISTORY_ROWS_MAX: usize = 5000;

pub struct Screen {
    term: Term<Replies>,
    processor: Processor<NeverHeld>,
    /// The emulator skips sequences that it does not know, so a second parser looks for signals.
    parser: Parser,
    scan: Scan,
    replies: mpsc::Receiver<String>,
}

/// What a program's output brought besides text.
#[derive(Debug, Default)]
pub struct Heard {
    /// The answers to its queries, to be written back.
    pub reply: Vec<u8>,
    pub signals: Vec<Signal>,
    /// It asked whether signals are wanted, so some will follow.
    pub offers_signals: bool,
}

impl Screen {
    pub fn new(size: TerminalSize) -> Self {
        let (sender, replies) = mpsc::channel();
        let config = Config { scrolling_history: HISTORY_ROWS_MAX, ..Config::default() };
        Self {
            term: Term::new(config, &Size(size), Replies(sender)),
            processor: Processor::new(),
            parser: Parser::new(),
            scan: Scan::default(),
            replies,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Heard {
        let mut heard = Heard::default();
        for piece in pieces(bytes) {
            self.advance(piece, &mut heard);
            if self.scan.backlog.overflows_with(piece) {
                self.advance(CANCEL, &mut heard);
            }
        }
        heard
    }

    /// Stops at each signal, to keep replies in the order of their queries: a program takes the
    /// reply to its last query to mean that the earlier ones will get none.
    fn advance(&mut self, mut bytes: &[u8], heard: &mut Heard) {
        while !bytes.is_empty() {
            let (taken, rest) = bytes.split_at(self.parser.advance_until_terminated(&mut self.scan, bytes));
            bytes = rest;
            self.processor.advance(&mut self.term, taken);
            heard.reply.extend(self.replies.try_iter().flat_map(String::into_bytes));
            match self.scan.found.take().as_deref() {
                Some("?") => {
                    heard.reply.extend(signal::QUERY);
                    heard.offers_signals = true;
                }
                Some(fields) => heard.signals.extend(Signal::parse(fields)),
                None => {}
            }
        }
    }

    /// What is in view, without blanks at the ends. Rows that the terminal wrapped are one line.
    pub fn lines(&self) -> Vec<String> {
        self.lines_from(Line(0))
    }

    /// As [`Screen::lines`], after those that have scrolled away.
    pub fn transcript(&self) -> Vec<String> {
        self.lines_from(self.term.topmost_line())
    }

    pub fn forget_history(&mut self) {
        self.term.grid_mut().clear_history();
    }

    fn lines_from(&self, top: Line) -> Vec<String> {
        let (mut lines, mut line) = (Vec::new(), String::new());
        for number in top.0..=self.term.bottommost_line().0 {
            let cells = &self.term.grid()[Line(number)][..];
            for cell in cells {
                if !cell.flags.intersects(Flags::WIDE_CHAR_SPACER | Flags::LEADING_WIDE_CHAR_SPACER) {
                    line.push(if matches!(cell.c, '\u{a0}' | '\t') { ' ' } else { cell.c });
                    line.extend(cell.zerowidth().unwrap_or_default());
                }
            }
            let wraps = cells.last().is_some_and(|cell| cell.flags.contains(Flags::WRAPLINE));
            if !wraps || number == self.term.bottommost_line().0 {
                lines.push(line.trim_end().to_owned());
                line.clear();
            }
        }
        lines.truncate(lines.iter().rposition(|line| !line.is_empty()).map_or(0, |last| last + 1));
        lines
    }
}

#[derive(Default)]
struct Scan {
    found: Option<String>,
    backlog: Backlog,
}

impl Perform for Scan {
    fn print(&mut self, _: char) {
        self.backlog.clear();
    }

    fn execute(&mut self, _: u8) {
        self.backlog.clear();
    }

    fn csi_dispatch(&mut self, _: &Params, _: &[u8], _: bool, _: char) {
        self.backlog.clear();
    }

    fn osc_dispatch(&mut self, params: &[&[u8]], _: bool) {
        self.backlog.clear();
        if let [signal::CODE, fields, ..] = params {
            self.found = Some(String::from_utf8_lossy(fields).into_owned());
        }
    }

    fn terminated(&self) -> bool {
        self.found.is_some()
    }
}

/// Draws a synchronized update as it comes. Holding it back until its end would take a clock, for
/// the one that never ends, and readers wait for the screen to settle anyway.
#[derive(Default)]
struct NeverHeld;

impl Timeout for NeverHeld {
    fn set_timeout(&mut self, _: Duration) {}

    fn clear_timeout(&mut self) {}

    fn pending_timeout(&self) -> bool {
        false
    }
}

struct Replies(mpsc::Sender<String>);

impl EventListener for Replies {
    fn send_event(&self, event: Event) {
        let reply = match event {
            Event::PtyWrite(text) => text,
            Event::ColorRequest(index, format) => {
                let level = if index == NamedColor::Background as usize { 0 } else { 0xcc };
                format(Rgb { r: level, g: level, b: level })
            }
            _ => return,
        };
        // The receiver lives as long as the terminal.
        let _ = self.0.send(reply);
    }
}

struct Size(TerminalSize);

impl Dimensions for Size {
    fn total_lines(&self) -> usize {
        self.screen_lines()
    }

    fn screen_lines(&self) -> usize {
        self.0.rows.into()
    }

    fn columns(&self) -> usize {
        self.0.columns.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::terminal::State;

    fn screen() -> Screen {
        Screen::new(TerminalSize { columns: 10, rows: 3 })
    }

    #[test]
    fn queries_are_answered_in_their_order() {
        let heard = screen().feed(b"ab\x1b[6n\x1b]7501;?\x07\x1b[c");
        assert_eq!(heard.reply, b"\x1b[1;3R\x1b]7501;?\x07\x1b[?6c");
        assert!(heard.offers_signals);
    }

    #[test]
    fn a_signal_has_either_terminator() {
        let bytes = b"\x1b]7501;state=idle\x07\x1b]7501;state=new\x07\x1b]7501;state=blocked:msg=aGk=\x1b\\";
        let signals = screen().feed(bytes).signals;
        let told: Vec<_> = signals.iter().map(|signal| (signal.state, signal.message.as_str())).collect();
        assert_eq!(told, [(State::Idle, ""), (State::Blocked, "hi")]);
    }

    #[test]
    fn an_update_that_never_ends_is_drawn() {
        let mut screen = screen();
        screen.feed(b"10% used\x1b[?2026h\r37");
        assert_eq!(screen.lines(), ["37% used"]);
    }

    #[test]
    fn wrapped_rows_are_one_line() {
        let mut screen = screen();
        screen.feed("a안녕하세요 world".as_bytes());
        assert_eq!(screen.lines(), ["a안녕하세요 world"]);
    }

    #[test]
    fn history_is_bounded() {
        let mut screen = screen();
        screen.feed("row\r\n".repeat(2 * HISTORY_ROWS_MAX).as_bytes());
        assert_eq!(screen.transcript().len(), HISTORY_ROWS_MAX + 2);
        screen.forget_history();
        assert_eq!(screen.transcript(), ["row", "row"]);
    }
}
