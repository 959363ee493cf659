//! The lines that are typed at the console or piped into it. Reading blocks, so it has a thread.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use async_trait::async_trait;
use rustix::termios::{self, OptionalActions, Termios};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Editor, Helper};
use tokio::sync::mpsc;

use super::command;
use crate::display::{Answers, Keyboard, Printer, text};
use crate::limits::PROMPT_BYTES_MAX;

const PROMPT: &str = "edge> ";
const BRACKETED_PASTE_OFF: &str = "\x1b[?2004l";

pub enum Line {
    Text(String),
    /// Why this line cannot be used.
    Bad(String),
    Interrupted,
}

pub struct Input {
    /// Asks the thread for one line, and gives it the names that Tab completes.
    requests: mpsc::UnboundedSender<Vec<String>>,
    lines: mpsc::Receiver<Line>,
    requested: bool,
    /// A line that came in place of an approval's answer.
    kept: Option<Line>,
    /// With line editing: the terminal's settings from before it.
    cooked: Option<Termios>,
}

impl Input {
    pub fn start() -> Self {
        let cooked = termios::tcgetattr(io::stdin()).ok().filter(|_| super::is_on_terminal());
        let (requests, mut asked) = mpsc::unbounded_channel();
        let (sender, lines) = mpsc::channel(1);
        let edits = cooked.is_some();
        std::thread::spawn(move || {
            let config =
                Config::builder().auto_add_history(true).completion_type(CompletionType::List).build();
            let mut editor = edits.then(|| Editor::with_config(config).ok()).flatten();
            while let Some(names) = asked.blocking_recv() {
                let line = editor.as_mut().map_or_else(read_plain, |editor| read_edited(editor, names));
                if line.is_none_or(|line| sender.blocking_send(line).is_err()) {
                    break;
                }
            }
        });
        Self { requests, lines, requested: false, kept: None, cooked }
    }

    /// Prompts for a line. `None` is the end of the input.
    pub async fn command(&mut self, printer: &Printer, names: Vec<String>) -> Option<Line> {
        if self.cooked.is_none() {
            printer.out(PROMPT);
        }
        printer.flush().await.ok();
        let line = self.next(names).await;
        match &line {
            _ if self.echoes() => {}
            Some(Line::Text(typed)) => printer.out(text::safe(typed) + "\n"),
            _ => printer.out("\n"),
        }
        line
    }

    async fn next(&mut self, names: Vec<String>) -> Option<Line> {
        if self.kept.is_some() {
            return self.kept.take();
        }
        if !std::mem::replace(&mut self.requested, true) {
            self.requests.send(names).ok();
        }
        let line = self.lines.recv().await;
        self.requested = false;
        line
    }
}

/// On a pipe the next line answers. One that is neither yes nor no denies, and is the next command.
#[async_trait(?Send)]
impl Answers for Input {
    fn echoes(&self) -> bool {
        io::stdin().is_terminal()
    }

    async fn answer(&mut self) -> bool {
        let line = self.next(Vec::new()).await;
        let meaning = if let Some(Line::Text(text)) = &line { Keyboard::meaning(text) } else { None };
        self.kept = line.filter(|_| meaning.is_none());
        meaning == Some(true)
    }
}

/// The program may end on a signal while the editor has the terminal in raw mode.
impl Drop for Input {
    fn drop(&mut self) {
        if let Some(cooked) = self.cooked.as_ref().filter(|_| self.requested) {
            termios::tcsetattr(io::stdin(), OptionalActions::Now, cooked).ok();
            writeln!(io::stdout(), "{BRACKETED_PASTE_OFF}").ok();
        }
    }
}

fn read_plain() -> Option<Line> {
    let (mut stdin, mut bytes) = (io::stdin().lock(), Vec::new());
    stdin.by_ref().take(PROMPT_BYTES_MAX as u64 + 2).read_until(b'\n', &mut bytes).ok().filter(|&n| n > 0)?;
    if bytes.len() > PROMPT_BYTES_MAX && !bytes.ends_with(b"\n") {
        stdin.skip_until(b'\n').ok();
        return Some(Line::Bad(format!("that line is over the limit of {PROMPT_BYTES_MAX} bytes")));
    }
    Some(match String::from_utf8(bytes) {
        Ok(line) => Line::Text(line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()),
        Err(_) => Line::Bad("that line is not UTF-8".to_owned()),
    })
}

fn read_edited(editor: &mut Editor<Names, DefaultHistory>, names: Vec<String>) -> Option<Line> {
    editor.set_helper(Some(Names(names)));
    match editor.readline(PROMPT) {
        Ok(line) => Some(Line::Text(line)),
        Err(ReadlineError::Interrupted | ReadlineError::Signal(_)) => Some(Line::Interrupted),
        Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
            Some(Line::Bad("that line is not UTF-8".to_owned()))
        }
        Err(_) => None,
    }
}

/// The targets and nodes.
struct Names(Vec<String>);

impl Completer for Names {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &rustyline::Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let typed = line.get(..cursor).unwrap_or(line);
        let start = typed.rfind(' ').map_or(0, |space| space + 1);
        let words = match typed.split(' ').next() {
            Some(first) if start == 0 && first.starts_with('/') => command::names(),
            Some("/use" | "/status") => self.0.iter().map(String::as_str).collect(),
            _ => Vec::new(),
        };
        Ok((
            start,
            words.into_iter().filter(|word| word.starts_with(&typed[start..])).map(str::to_owned).collect(),
        ))
    }
}

impl Helper for Names {}
impl rustyline::highlight::Highlighter for Names {}
impl rustyline::validate::Validator for Names {}
impl rustyline::hint::Hinter for Names {
    type Hint = String;
}
