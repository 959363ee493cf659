//! A large frame crosses a link in pieces, so that other frames can pass between them.

use std::collections::BTreeMap;

use crate::limits::FRAME_BYTES_MAX;
use crate::wire::{Malformed, Piece};

/// A sixth of a second, on a link of 100 KB/s.
pub const PIECE_BYTES: usize = 16 << 10;
/// All the frames that are under way in pieces, in one direction.
pub const SPLIT_BYTES_MAX: usize = 2 * FRAME_BYTES_MAX;

#[derive(Default)]
pub struct Assembler {
    partial: BTreeMap<u64, Vec<u8>>,
    bytes: usize,
}

impl Assembler {
    /// Gives the frame's message once it is whole.
    pub fn add(&mut self, Piece { frame, bytes, last }: Piece) -> Result<Option<Vec<u8>>, Malformed> {
        let mut message = self.partial.remove(&frame).unwrap_or_default();
        self.bytes += bytes.len();
        if message.len() + bytes.len() > FRAME_BYTES_MAX
            || self.bytes > SPLIT_BYTES_MAX
            || self.partial.len() >= SPLIT_BYTES_MAX / PIECE_BYTES
        {
            return Err(Malformed::because("its pieces are past the limit"));
        }
        message.extend_from_slice(&bytes);
        if last {
            self.bytes -= message.len();
            return Ok(Some(message));
        }
        self.partial.insert(frame, message);
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn piece(frame: u64, length: usize, last: bool) -> Piece {
        Piece { frame, bytes: vec![frame as u8; length], last }
    }

    #[test]
    fn frames_whose_pieces_alternate_come_out_whole() {
        let mut assembler = Assembler::default();
        let pieces = [piece(1, 2, false), piece(2, 1, false), piece(1, 1, true), piece(2, 1, true)];
        let added = pieces.map(|piece| assembler.add(piece).unwrap());
        assert_eq!(added, [None, None, Some(vec![1; 3]), Some(vec![2; 2])]);
        assert_eq!(assembler.bytes, 0);
    }

    #[test]
    fn pieces_are_limited_for_one_frame_for_all_frames_and_in_number() {
        let accepted = |pieces: &mut dyn Iterator<Item = Piece>| {
            let mut assembler = Assembler::default();
            pieces.map_while(|piece| assembler.add(piece).ok()).count()
        };
        assert_eq!(accepted(&mut (0..9).map(|_| piece(0, FRAME_BYTES_MAX / 2, false))), 2);
        assert_eq!(accepted(&mut (0..9).map(|frame| piece(frame, FRAME_BYTES_MAX / 2, false))), 4);
        assert_eq!(accepted(&mut (0..9000).map(|frame| piece(frame, 0, false))), 4096);
    }
}
