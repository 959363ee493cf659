//! The end of what a process wrote to stderr, for error messages.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::host::Reader;

const TAIL_BYTES_MAX: usize = 4 << 10;
/// What a dead process wrote is in the pipe already, so this passes only if another holds it open.
const CLOSE_WAIT: Duration = Duration::from_millis(5);

/// Reads all the time, so that the process never blocks on a full pipe.
pub struct StderrTail {
    tail: watch::Receiver<Vec<u8>>,
    reading: AbortOnDropHandle<()>,
}

impl StderrTail {
    pub fn follow(mut stderr: Reader) -> Self {
        let (sender, tail) = watch::channel(Vec::new());
        let reading = tokio::spawn(async move {
            let mut chunk = Vec::with_capacity(2 * TAIL_BYTES_MAX);
            while let Ok(1..) = stderr.read_buf(&mut chunk).await {
                sender.send_modify(|tail| {
                    tail.append(&mut chunk);
                    tail.drain(..tail.len().saturating_sub(TAIL_BYTES_MAX));
                });
            }
        });
        Self { tail, reading: AbortOnDropHandle::new(reading) }
    }

    /// The tail, trimmed, once the process has had a moment to finish it.
    pub async fn text(&mut self) -> String {
        if !self.reading.is_finished() {
            let _ = tokio::time::timeout(CLOSE_WAIT, &mut self.reading).await;
        }
        let tail = self.tail.borrow();
        String::from_utf8_lossy(&tail).trim_start_matches(char::REPLACEMENT_CHARACTER).trim().to_owned()
    }
}
