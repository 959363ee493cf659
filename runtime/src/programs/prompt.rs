//! A command's prompt, from its words and from stdin.

use std::io::{IsTerminal, Read};

use super::Stop;
use super::commands::Commands;
use crate::display::{Stream, View};
use crate::limits::{MIB, PROMPT_BYTES_MAX};

impl Commands<'_> {
    pub fn prompt(&self, words: &[String]) -> Result<String, Stop> {
        let (words, reads_stdin) = match words {
            [words @ .., last] if last == "-" => (words, true),
            words => (words, words.is_empty()),
        };
        let mut parts = Vec::from_iter((!words.is_empty()).then(|| words.join(" ")));
        if reads_stdin {
            if std::io::stdin().is_terminal() {
                self.program.printer.err(Stream::Err.paint().dim("Type the prompt, then Ctrl-D.") + "\n");
            }
            parts.push(read_prompt().map_err(Stop::Usage)?);
        }
        let prompt = parts.join("\n\n");
        if prompt.trim().is_empty() {
            return Err(Stop::Usage("the prompt is empty; give it as an argument, or on stdin".to_owned()));
        }
        Ok(prompt)
    }

    pub fn warn_of_unread_input(&self, view: &mut View) {
        if has_unread_input() {
            view.clear();
            self.program.warn("stdin was not read; to add it to the prompt, give `-` as the last word");
        }
    }
}

/// Never waits, since a pipe that a script passes on may stay open and empty.
fn has_unread_input() -> bool {
    let stdin = std::io::stdin();
    !stdin.is_terminal() && rustix::io::ioctl_fionread(&stdin).is_ok_and(|bytes| bytes > 0)
}

fn read_prompt() -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::io::stdin().take(PROMPT_BYTES_MAX as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| format!("cannot read the prompt from stdin: {error}"))? > PROMPT_BYTES_MAX {
        return Err(format!(
            "the prompt is over the limit of {} MiB; name a file in it instead",
            PROMPT_BYTES_MAX / MIB
        ));
    }
    // A diff can mix encodings, and one such line should not cost the whole prompt.
    let text = String::from_utf8_lossy(&bytes);
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
