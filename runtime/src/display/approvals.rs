//! Where a person's answers to approvals come from.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::time::Duration;

use async_trait::async_trait;
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, QueueSelector};

const POLL: Duration = Duration::from_millis(30);

#[async_trait(?Send)]
pub trait Answers {
    /// A question is about to be shown.
    fn prepare(&mut self) {}
    /// Whether the answer and its newline appear on the screen as they are typed.
    fn echoes(&self) -> bool;
    /// Whether to allow. Safe to cancel, as it is when another client answers first.
    async fn answer(&mut self) -> bool;
}

/// The controlling terminal, which is there even when stdin held the prompt.
pub struct Keyboard(File);

impl Keyboard {
    /// Absent for a job in the background too, which a read would stop.
    pub fn open() -> Option<Self> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let terminal = File::from(rustix::fs::open("/dev/tty", flags, Mode::empty()).ok()?);
        (termios::tcgetpgrp(&terminal).ok()? == rustix::process::getpgrp()).then_some(Self(terminal))
    }

    /// Absent where the line is neither yes nor no.
    pub fn meaning(line: &str) -> Option<bool> {
        match line.trim().to_lowercase().as_str() {
            "y" | "yes" => Some(true),
            "n" | "no" | "" => Some(false),
            _ => None,
        }
    }
}

#[async_trait(?Send)]
impl Answers for Keyboard {
    /// What was typed before the question is no answer to it.
    fn prepare(&mut self) {
        termios::tcflush(&self.0, QueueSelector::IFlush).ok();
    }

    fn echoes(&self) -> bool {
        true
    }

    async fn answer(&mut self) -> bool {
        let mut line = [0; 4096];
        loop {
            match self.0.read(&mut line) {
                Ok(length) => return Self::meaning(&String::from_utf8_lossy(&line[..length])) == Some(true),
                Err(error) if error.kind() == ErrorKind::WouldBlock => tokio::time::sleep(POLL).await,
                Err(_) => return false,
            }
        }
    }
}
