//! What both readers of a terminal's bytes have to do around `vte`'s parser.

/// The parser keeps a control string, such as a window title, until its end comes.
const STRING_BYTES_MAX: usize = 64 << 10;
const PIECE_BYTES_MAX: usize = 4 << 10;
/// CAN, which abandons any sequence.
pub const CANCEL: &[u8] = b"\x18";

/// The bytes of one read, cut for the parser. Where a read starts inside a character, `vte` can lose
/// the character that follows, unless the rest of the first one comes alone.
pub fn pieces(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let continuing = bytes.iter().take_while(|byte| (0x80..0xc0).contains(*byte)).count();
    let (rest_of_character, others) = bytes.split_at(continuing);
    rest_of_character.chunks(1).chain(others.chunks(PIECE_BYTES_MAX))
}

/// Counts the bytes that the parser has taken without giving anything back.
#[derive(Default)]
pub struct Backlog(usize);

impl Backlog {
    pub fn clear(&mut self) {
        self.0 = 0;
    }

    /// True when it is time for [`CANCEL`].
    pub fn overflows_with(&mut self, piece: &[u8]) -> bool {
        self.0 += piece.len();
        self.0 > STRING_BYTES_MAX
    }
}
