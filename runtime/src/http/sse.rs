//! Reading server-sent events, in bounded memory and linear time.

use std::collections::VecDeque;
use std::mem::take;
use std::time::Duration;

use super::{Error, Response};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Event {
    pub id: Option<String>,
    /// The `event:` field.
    pub name: Option<String>,
    pub data: String,
}

pub struct Stream {
    response: Response,
    decoder: Decoder,
    silence_max: Duration,
}

impl Stream {
    pub(super) fn new(response: Response, event_bytes_max: usize) -> Self {
        Self { response, decoder: Decoder::new(event_bytes_max), silence_max: Duration::MAX }
    }

    /// Takes the connection for broken after this long without a byte. Keep-alives count as bytes.
    #[must_use]
    pub fn silence_max(self, silence_max: Duration) -> Self {
        Self { silence_max, ..self }
    }

    /// `None` says only that the body has ended: whether that was too early is for its events to
    /// tell. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>, Error> {
        loop {
            if let Some(event) = self.decoder.ready.pop_front() {
                return Ok(Some(event));
            }
            let silent = |_| Error::Broken(format!("nothing came for {} s", self.silence_max.as_secs()));
            match tokio::time::timeout(self.silence_max, self.response.chunk()).await.map_err(silent)?? {
                Some(chunk) => self.decoder.feed(&chunk)?,
                None => return Ok(None),
            }
        }
    }
}

/// An event counts only once its blank line has come, so a cut stream yields no half event.
#[derive(Default)]
struct Decoder {
    bytes_max: usize,
    line: Vec<u8>,
    /// The last line ended in CR, so an LF that comes next is part of that ending.
    after_cr: bool,
    /// Each line of its data is followed by a newline.
    event: Event,
    ready: VecDeque<Event>,
}

impl Decoder {
    fn new(bytes_max: usize) -> Self {
        Self { bytes_max, ..Self::default() }
    }

    fn feed(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        while let Some((&first, rest)) = bytes.split_first() {
            if take(&mut self.after_cr) && first == b'\n' {
                bytes = rest;
                continue;
            }
            let (text, rest) = bytes.split_at(memchr::memchr2(b'\r', b'\n', bytes).unwrap_or(bytes.len()));
            if self.event.data.len() + self.line.len() + text.len() > self.bytes_max {
                return Err(Error::TooLarge(self.bytes_max));
            }
            self.line.extend_from_slice(text);
            let Some((&ending, rest)) = rest.split_first() else { break };
            self.end_line();
            (self.after_cr, bytes) = (ending == b'\r', rest);
        }
        Ok(())
    }

    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&self.line);
        let (field, value) = line.split_once(':').unwrap_or((&line, ""));
        let value = value.strip_prefix(' ').unwrap_or(value);
        match field.trim_start_matches('\u{feff}') {
            "" if line.is_empty() => {
                let mut event = take(&mut self.event);
                if event.data.pop().is_some() {
                    self.ready.push_back(event);
                }
            }
            "data" => self.event.data.extend([value, "\n"]),
            "event" => self.event.name = Some(value.to_owned()),
            "id" => self.event.id = Some(value.to_owned()),
            _ => {}
        }
        self.line.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn decode(bytes: &[u8], read_bytes: usize) -> Option<Vec<Event>> {
        let mut decoder = Decoder::new(64);
        bytes.chunks(read_bytes).try_for_each(|chunk| decoder.feed(chunk)).ok()?;
        Some(decoder.ready.into())
    }

    #[test]
    fn fields_comments_and_every_line_ending() {
        let stream =
            "\u{feff}id: 1\r\nevent: delta\r\ndata: 안\r\ndata:  녕\r\n\r\n: ping\n\ndata:x\r\rdata: cut\n";
        let first = Event { id: Some("1".into()), name: Some("delta".into()), data: "안\n 녕".into() };
        assert_eq!(
            decode(stream.as_bytes(), 1).unwrap(),
            [first, Event { data: "x".into(), ..Event::default() }]
        );
    }

    #[test]
    fn the_limit_is_on_an_event_and_not_on_the_stream() {
        assert_eq!(decode("data: 1234\n\n".repeat(100).as_bytes(), 999).unwrap().len(), 100);
        assert_eq!(decode("data: 1234\n".repeat(100).as_bytes(), 999), None);
        assert_eq!(decode(&[b'x'; 65], 1), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn events_do_not_depend_on_where_reads_split(text in "(data:|id:|\r|\n|\n\n| |:|é){0,60}", size in 1..9usize) {
            prop_assert_eq!(decode(text.as_bytes(), size), decode(text.as_bytes(), usize::MAX));
        }
    }
}
