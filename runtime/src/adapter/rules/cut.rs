//! Ends a text at its first stop sequence, or at the limit on its tokens.

use aho_corasick::AhoCorasick;

use crate::domain::{ErrorKind, Failure, Sampling};
use crate::limits::{STOP_BYTES_MAX, TOKEN_BYTES};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cut {
    Limit,
    Stop(String),
}

pub struct Cutter {
    stops: AhoCorasick,
    bytes_max: usize,
    given_bytes: usize,
    /// The end of the text so far, in which a stop sequence may have begun.
    rest: String,
    cut: Option<Cut>,
}

impl Cutter {
    /// `None` where there is nothing to cut by.
    pub fn new(sampling: &Sampling) -> Result<Option<Self>, Failure> {
        if sampling.max_tokens.is_none() && sampling.stop.is_empty() {
            return Ok(None);
        }
        if sampling.stop.iter().map(String::len).sum::<usize>() > STOP_BYTES_MAX {
            let message =
                format!("the stop sequences are over the limit of {} KiB; send fewer", STOP_BYTES_MAX >> 10);
            return Err(Failure::new(ErrorKind::Invalid, message));
        }
        let stops = AhoCorasick::new(sampling.stop.iter().filter(|stop| !stop.is_empty()))
            .map_err(|error| Failure::new(ErrorKind::Invalid, format!("the stop sequences: {error}")))?;
        let bytes_max =
            sampling.max_tokens.map_or(usize::MAX, |tokens| (tokens as usize).saturating_mul(TOKEN_BYTES));
        Ok(Some(Self { stops, bytes_max, given_bytes: 0, rest: String::new(), cut: None }))
    }

    pub fn cut(&self) -> Option<&Cut> {
        self.cut.as_ref()
    }

    /// Gives the text that is now sure to be part of the answer. Nothing is pushed after a cut.
    pub fn push(&mut self, text: &str) -> String {
        self.rest.push_str(text);
        let room = self.rest.floor_char_boundary(self.bytes_max - self.given_bytes);
        let end = match self.stops.find(&self.rest[..room]) {
            Some(found) => {
                self.cut = Some(Cut::Stop(self.rest[found.range()].to_owned()));
                found.start()
            }
            None if room < self.rest.len() => {
                self.cut = Some(Cut::Limit);
                room
            }
            None => self
                .rest
                .floor_char_boundary(room.saturating_sub(self.stops.max_pattern_len().saturating_sub(1))),
        };
        self.given_bytes += end;
        self.rest.drain(..end).collect()
    }

    /// For when no more text comes.
    pub fn take_rest(&mut self) -> String {
        let rest = std::mem::take(&mut self.rest);
        if self.cut.is_some() { String::new() } else { rest }
    }

    pub fn begin_again(&mut self) {
        (self.given_bytes, self.rest, self.cut) = Default::default();
    }

    pub fn whole(&mut self, text: &str) -> String {
        self.begin_again();
        self.push(text) + &self.take_rest()
    }

    pub fn before_stop<'a>(&self, text: &'a str) -> &'a str {
        self.stops.find(text).map_or(text, |found| &text[..found.start()])
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn cutter(max_tokens: Option<u32>, stops: &[&str]) -> Cutter {
        let stop = stops.iter().map(|stop| stop.to_string()).collect();
        Cutter::new(&Sampling { max_tokens, stop, ..Sampling::default() }).unwrap().unwrap()
    }

    #[test]
    fn whichever_comes_first_ends_the_text() {
        let stop = |sequence: &str| Some(Cut::Stop(sequence.into()));
        for (max_tokens, text, kept, cut) in [
            (None, "one END two\n", "one ", stop("END")),
            (None, "one\nEND", "one", stop("\n")),
            (None, "one EN", "one EN", None),
            (Some(1), "four", "four", None),
            (Some(1), "안녕", "안", Some(Cut::Limit)),
            (Some(1), "oneEND", "oneE", Some(Cut::Limit)),
        ] {
            let mut cutter = cutter(max_tokens, &["END", "", "\n"]);
            assert_eq!((cutter.whole(text).as_str(), cutter.cut), (kept, cut), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_cut_does_not_depend_on_the_deltas(deltas in prop::collection::vec("[abé]{0,4}", 0..8), tokens in 1..6u32) {
            let [mut streamed, mut whole] = [(); 2].map(|()| cutter(Some(tokens), &["abab", "éb"]));
            let mut text = String::new();
            for delta in &deltas {
                if streamed.cut.is_none() {
                    text += &streamed.push(delta);
                }
            }
            prop_assert_eq!(text + &streamed.take_rest(), whole.whole(&deltas.concat()));
            prop_assert_eq!(streamed.cut, whole.cut);
        }
    }
}
