//! Cuts a CLI's output into the lines that may be JSON objects.

use crate::domain::{ErrorKind, Failure};
use crate::limits::MIB;

pub struct Lines {
    /// The start of a line whose end has not come yet.
    unfinished: Vec<u8>,
    bytes_max: usize,
}

impl Lines {
    /// `bytes_max` does not count the newline.
    pub fn new(bytes_max: usize) -> Self {
        Self { unfinished: Vec::new(), bytes_max }
    }

    /// Gives `each` the lines that `bytes` completes and that start with `{`. After an error the
    /// stream is of no more use; the lines before the long one have been given.
    pub fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(&str)) -> Result<(), Failure> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            let piece = &bytes[start..end];
            start = end + 1;
            self.check_room_for(piece)?;
            if self.unfinished.is_empty() {
                give(piece, &mut each);
            } else {
                self.unfinished.extend_from_slice(piece);
                self.finish(&mut each);
            }
        }
        self.check_room_for(&bytes[start..])?;
        self.unfinished.extend_from_slice(&bytes[start..]);
        Ok(())
    }

    /// The stream has ended: a last line with no newline counts.
    pub fn finish(&mut self, mut each: impl FnMut(&str)) {
        give(&std::mem::take(&mut self.unfinished), &mut each);
    }

    fn check_room_for(&mut self, piece: &[u8]) -> Result<(), Failure> {
        if self.unfinished.len() + piece.len() <= self.bytes_max {
            return Ok(());
        }
        self.unfinished = Vec::new();
        let limit = self.bytes_max as f64 / MIB as f64;
        Err(Failure::new(
            ErrorKind::Agent,
            format!("the CLI printed a line longer than the limit of {limit} MiB"),
        ))
    }
}

fn give(line: &[u8], each: &mut impl FnMut(&str)) {
    let line = line.trim_ascii();
    if line.starts_with(b"{") {
        each(&String::from_utf8_lossy(line));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(reads: &[&[u8]], bytes_max: usize) -> (Vec<String>, Result<(), Failure>) {
        let (mut lines, mut seen) = (Lines::new(bytes_max), Vec::new());
        let result = reads.iter().try_for_each(|read| lines.feed(read, |line| seen.push(line.to_owned())));
        lines.finish(|line| seen.push(line.to_owned()));
        (seen, result)
    }

    #[test]
    fn only_lines_that_start_an_object_come_out() {
        let (seen, result) = split(&[b"banner\n\n {a}\r\n{\xed\x95", b"\x9c}\n[1]\n{last}"], MIB);
        assert_eq!(seen, ["{a}", "{한}", "{last}"]);
        assert_eq!(result, Ok(()));
    }

    #[test]
    fn a_line_may_fill_the_limit_but_not_pass_it() {
        let full = vec![b'{'; 4 * MIB];
        assert_eq!(split(&[&full, b"\n"], 4 * MIB).0.len(), 1);

        let (seen, result) = split(&[b"{before}\n", &full, b"x"], 4 * MIB);
        assert_eq!(seen, ["{before}"]);
        assert_eq!(result.unwrap_err().message, "the CLI printed a line longer than the limit of 4 MiB");
    }
}
