//! The text blocks of Claude's answer. Claude Code's own `result` has only those of the last message,
//! and puts blank lines between them.

#[derive(Default)]
pub(super) struct Answer {
    /// Each with its index in its message.
    blocks: Vec<(u64, String)>,
    /// How many of them come from messages that were cut at the token limit, and are being continued.
    continued: usize,
    message_id: String,
}

impl Answer {
    /// A new message replaces the one before it, unless it continues that one.
    pub fn enter_message(&mut self, id: &str) {
        if self.message_id != id {
            id.clone_into(&mut self.message_id);
            self.blocks.truncate(self.continued);
        }
    }

    pub fn push(&mut self, index: u64, text: String) {
        self.blocks.push((index, text));
    }

    pub fn set_continued(&mut self, is_continued: bool) {
        self.continued = if is_continued { self.blocks.len() } else { 0 };
    }

    /// Drops the current message's blocks from this index on.
    pub fn abandon(&mut self, from_index: u64) {
        let kept = self.blocks.iter().skip(self.continued).take_while(|(index, _)| *index < from_index);
        self.blocks.truncate(self.continued + kept.count());
    }

    pub fn has_several_blocks(&self) -> bool {
        self.blocks.len() > 1
    }

    pub fn text(&self) -> String {
        self.blocks.iter().map(|(_, text)| text.as_str()).collect()
    }
}
