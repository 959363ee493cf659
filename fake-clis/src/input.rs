//! Stdin, as a whole, as lines or as keys. Reading a line or a key is safe to cancel.

use std::time::Duration;

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::timeout;

const ESC: u8 = 0x1b;
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// How long a lone ESC may still become the start of a sequence.
const ESCAPE_WAIT: Duration = Duration::from_millis(50);

pub struct Input {
    reader: Box<dyn AsyncRead + Send + Unpin>,
    buffer: BytesMut,
    closed: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Key {
    Text(String),
    Paste(String),
    Enter,
    Escape,
    Up,
    Down,
    CtrlC,
    CtrlU,
    /// The terminal has echoed the OSC 7501 query.
    WantsState,
    /// Any other reply of the terminal.
    Report,
}

impl Input {
    pub fn new(reader: Box<dyn AsyncRead + Send + Unpin>) -> Self {
        Self { reader, buffer: BytesMut::new(), closed: false }
    }

    /// False once there is no more. A terminal that has closed gives an error, not an end.
    async fn fill(&mut self) -> bool {
        self.buffer.reserve(8192);
        self.closed = self.closed || self.reader.read_buf(&mut self.buffer).await.unwrap_or(0) == 0;
        !self.closed
    }

    fn take(&mut self, length: usize) -> String {
        String::from_utf8_lossy(&self.buffer.split_to(length)).into_owned()
    }

    pub async fn all(&mut self) -> String {
        while self.fill().await {}
        self.take(self.buffer.len())
    }

    /// The next line, which CR or LF ends, that is not empty.
    pub async fn line(&mut self) -> Option<String> {
        let mut searched = 0;
        loop {
            match self.buffer[searched..].iter().position(|byte| b"\r\n".contains(byte)) {
                Some(0) if searched == 0 => self.buffer.advance(1),
                Some(at) => return Some(self.take(searched + at)),
                None => {
                    searched = self.buffer.len();
                    if !self.fill().await {
                        return (searched > 0).then(|| self.take(searched));
                    }
                }
            }
        }
    }

    pub async fn key(&mut self) -> Option<Key> {
        loop {
            if let Some((key, length)) = parse_key(&self.buffer) {
                self.buffer.advance(length);
                return Some(key);
            }
            if self.buffer[..] == [ESC] {
                if timeout(ESCAPE_WAIT, self.fill()).await != Ok(true) {
                    self.buffer.clear();
                    return Some(Key::Escape);
                }
            } else if !self.fill().await {
                return None;
            }
        }
    }
}

/// The first key and its length, if it has arrived whole.
fn parse_key(bytes: &[u8]) -> Option<(Key, usize)> {
    let find = |needle: &[u8]| bytes.windows(needle.len()).position(|window| window == needle);
    if bytes.starts_with(PASTE_START) {
        let end = find(PASTE_END)?;
        let text = String::from_utf8_lossy(&bytes[PASTE_START.len()..end]).replace("\r\n", "\n");
        return Some((Key::Paste(text.replace('\r', "\n")), end + PASTE_END.len()));
    }
    Some(match bytes {
        [] | [ESC] => return None,
        [ESC, b'[', rest @ ..] => match rest.iter().position(|byte| (0x40..0x7f).contains(byte))? {
            0 if rest[0] == b'A' => (Key::Up, 3),
            0 if rest[0] == b'B' => (Key::Down, 3),
            _ if rest.starts_with(b"27u") => (Key::Escape, 5),
            last => (Key::Report, last + 3),
        },
        [ESC, b']' | b'P', rest @ ..] => {
            let ends = [find(b"\x07").map(|at| at + 1), find(b"\x1b\\").map(|at| at + 2)];
            let key = if rest.starts_with(b"7501;?") { Key::WantsState } else { Key::Report };
            (key, ends.into_iter().flatten().min()?)
        }
        [ESC, ..] => (Key::Escape, 1),
        [b'\r', ..] => (Key::Enter, 1),
        [0x03, ..] => (Key::CtrlC, 1),
        [0x15, ..] => (Key::CtrlU, 1),
        [first, ..] => {
            let length = (first.leading_ones() as usize).clamp(1, 4);
            (Key::Text(String::from_utf8_lossy(bytes.get(..length)?).into_owned()), length)
        }
    })
}
