//! The lines that a TUI's hooks write.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::path::Path;

use tokio::io::AsyncReadExt;

use crate::adapter::cli::profile::{Profile, unwritable};
use crate::adapter::cli::scratch::Scratch;
use crate::agent::Lines;
use crate::domain::Failure;
use crate::host::SideChannel;
use crate::limits::EVENT_BYTES_MAX;

pub struct Hooks {
    channel: SideChannel,
    lines: Lines,
    unread: VecDeque<String>,
    pub support: HookSupport,
    _folder: Scratch,
}

/// Whether this process runs the hooks that it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookSupport {
    Unknown,
    /// One has been heard, so a turn's end will be too.
    Working,
    /// A turn has ended without one. Whatever comes now could be that turn's.
    Ignored,
}

impl Hooks {
    pub fn open(profile: &Profile) -> Result<Self, Failure> {
        let folder = profile.scratch()?;
        let channel = profile.node.host.spawner.side_channel(folder.path());
        Ok(Self {
            channel: channel.map_err(|error| unwritable(folder.path(), &error))?,
            lines: Lines::new(EVENT_BYTES_MAX),
            unread: VecDeque::new(),
            support: HookSupport::Unknown,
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
                self.support = HookSupport::Working;
                return Ok(line);
            }
            let mut bytes = [0; 4096];
            let Ok(count @ 1..) = self.channel.reader.read(&mut bytes).await else {
                return std::future::pending().await;
            };
            if self.support != HookSupport::Ignored {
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
