//! The lines that a TUI's hooks write.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::Path;

use tokio::io::AsyncReadExt;

use crate::adapter::cli::profile::{Profile, Scratch, unwritable};
use crate::agent::Lines;
use crate::domain::Failure;
use crate::host::SideChannel;
use crate::limits::EVENT_BYTES_MAX;

pub struct Hooks {
    channel: SideChannel,
    lines: Lines,
    unread: VecDeque<String>,
    pub standing: Standing,
    _folder: Scratch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unknown,
    /// One has been heard, so a turn's end will be too.
    Working,
    /// A turn has ended without one. Whatever comes now could be that turn's.
    Ignored,
}

impl Hooks {
    pub fn open(profile: &Profile) -> Result<Self, Failure> {
        let folder = profile.scratch()?;
        let channel = profile.site.host.spawner.side_channel(folder.path());
        Ok(Self {
            channel: channel.map_err(|error| unwritable(folder.path(), &error))?,
            lines: Lines::new(EVENT_BYTES_MAX),
            unread: VecDeque::new(),
            standing: Standing::Unknown,
            _folder: folder,
        })
    }

    pub fn path(&self) -> &Path {
        &self.channel.path
    }

    /// The error is a line past the limit. Safe to cancel.
    pub async fn next(&mut self) -> Result<String, Failure> {
        loop {
            if let Some(line) = self.unread.pop_front() {
                self.standing = Standing::Working;
                return Ok(line);
            }
            let mut bytes = [0; 4096];
            let Ok(count @ 1..) = self.channel.reader.read(&mut bytes).await else {
                return std::future::pending().await;
            };
            if self.standing != Standing::Ignored {
                self.lines.feed(&bytes[..count], |line| self.unread.push_back(line.to_owned()))?;
            }
        }
    }

    /// Drops what belongs to no turn.
    pub async fn drain(&mut self) -> Infallible {
        loop {
            let _ = self.next().await;
        }
    }
}
