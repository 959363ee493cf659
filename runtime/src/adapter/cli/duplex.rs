//! A long-lived process that is typed at and read at once, so that neither side blocks the other.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::stderr::StderrTail;
use crate::host::{Control, Exit, LineMode, Process, Reader, Writer};

const READ_BYTES: usize = 16 << 10;
/// How long the rest of a process's output, and its exit, may follow the first sign of its end.
const LAST_WORDS_WAIT: Duration = Duration::from_millis(800);

pub struct Duplex {
    stdin: Writer,
    stdout: Reader,
    pub stderr: StderrTail,
    control: Box<dyn Control>,
    unsent: VecDeque<u8>,
    read: Vec<u8>,
    /// What first showed that the process is of no more use, and until when it is still read.
    failing: Option<(String, Instant)>,
    exit: Option<Exit>,
}

impl Duplex {
    pub fn new(Process { stdin, stdout, stderr, control }: Process) -> Self {
        let (stderr, read) = (StderrTail::follow(stderr), Vec::with_capacity(READ_BYTES));
        Self { stdin, stdout, stderr, control, unsent: VecDeque::new(), read, failing: None, exit: None }
    }

    /// The bytes go out during [`Duplex::next`].
    pub fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    /// False once it has exited or a write has failed, though there may be output left to read.
    pub fn is_sound(&self) -> bool {
        self.failing.is_none()
    }

    pub fn line_mode(&self) -> Option<LineMode> {
        self.control.line_mode()
    }

    /// Its next output, or `None` once `until` has passed with nothing to read. The error says how
    /// it ended, such as "exited with code 2". Safe to cancel.
    pub async fn next(&mut self, until: Instant) -> Result<Option<&[u8]>, String> {
        // A flood must not keep the node's other tasks waiting.
        tokio::task::consume_budget().await;
        loop {
            self.read.clear();
            let is_sound = self.is_sound();
            let until = self.failing.as_ref().map_or(until, |(_, last)| *last);
            tokio::select! {
                biased;
                exit = self.control.exit(), if self.exit.is_none() => {
                    self.exit = Some(exit);
                    self.failing = Some((exit.to_string(), Instant::now() + LAST_WORDS_WAIT));
                }
                written = self.stdin.write(self.unsent.as_slices().0), if is_sound && !self.unsent.is_empty() => {
                    match written {
                        Ok(count @ 1..) => drop(self.unsent.drain(..count)),
                        _ => self.fail("stopped reading its input"),
                    }
                }
                read = self.stdout.read_buf(&mut self.read) => return match read {
                    Ok(1..) if is_sound || self.exit.is_some() || Instant::now() < until => Ok(Some(&self.read)),
                    _ => Err(self.ending().await),
                },
                () = sleep_until(until) => return if is_sound { Ok(None) } else { Err(self.ending().await) },
            }
        }
    }

    fn fail(&mut self, what: &str) {
        self.failing.get_or_insert_with(|| (what.to_owned(), Instant::now() + LAST_WORDS_WAIT));
    }

    async fn ending(&mut self) -> String {
        self.fail("closed its output");
        let (what, last) = self.failing.clone().expect("just set");
        timeout_at(last, self.control.exit()).await.map_or(what, |exit| exit.to_string())
    }

    pub async fn end(&mut self) {
        self.control.end().await;
    }
}
