//! A persistent command that iop knows nothing of: a prompt and a newline go in, and silence ends the turn.

mod echo;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;

use self::echo::EchoFilter;
use super::child::{Child, Stopped};
use super::parked::Parkable;
use super::persistent::SharedProcess;
use super::profile::Profile;
use crate::adapter::{Job, Sink};
use crate::domain::{Body, Completion, ErrorKind, Failure, Outcome};
use crate::host::TerminalSize;
use crate::terminal::PlainText;

/// Wide, since a line editor scrolls a longer line sideways, and its echo is then past recognising.
const SIZE: TerminalSize = TerminalSize { columns: 4096, rows: 50 };
/// How long it may go on printing when nothing has been asked of it.
const STRAY_OUTPUT_TIME_MAX: Duration = Duration::from_secs(60);
/// How much of its banner an error message shows.
const BANNER_BYTES_MAX: usize = 2 << 10;
/// Where a terminal edits lines itself, it silently drops the rest of a longer one.
const LINE_BYTES_MAX: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };

pub struct Repl {
    profile: Arc<Profile>,
    child: Child,
    /// While there is output that belongs to no run, such as a banner: how much silence ends it.
    stray_output_ends_after: Option<Duration>,
    in_turn: bool,
}

#[async_trait]
impl SharedProcess for Repl {
    async fn spawn(profile: Arc<Profile>) -> Result<Self, Failure> {
        let (config, workspace) = (&profile.config, &profile.node.workspace);
        let mut command = profile.command(config.args.clone(), workspace);
        if config.terminal {
            // Its output is read as a stream, so it must not move the cursor back to redraw a line.
            profile.put_on_terminal(&mut command, "dumb", SIZE);
        }
        let child = profile.spawn(command, None).await?;
        let stray_output_ends_after = Some(config.startup_idle_timeout);
        Ok(Self { profile, child, stray_output_ends_after, in_turn: false })
    }

    async fn get_ready(&mut self) -> Result<(), Failure> {
        let began = self.child.age();
        // On a terminal, this is where it says why it cannot start.
        let (mut plain, mut banner) = (PlainText::default(), String::new());
        while let Some(silence) = self.stray_output_ends_after {
            if self.child.age() - began > STRAY_OUTPUT_TIME_MAX + silence {
                let (seconds, ms) = (STRAY_OUTPUT_TIME_MAX.as_secs(), silence.as_millis());
                return Err(self
                    .child
                    .crash(&format!("printed for {seconds} s with no pause of {ms} ms"))
                    .await);
            }
            match self.read_stray_output().await {
                Ok(bytes) => {
                    banner += &plain.feed(bytes);
                    banner.drain(..banner.floor_char_boundary(banner.len().saturating_sub(BANNER_BYTES_MAX)));
                }
                Err(stopped) => {
                    let what = format!("{stopped} before it was ready: {}", banner.trim());
                    return Err(self.child.crash(what.trim_end_matches([':', ' '])).await);
                }
            }
        }
        Ok(())
    }

    async fn turn(&mut self, job: &mut Job, sink: &mut Sink) -> Outcome {
        let (typed, echoes) = self.keys_for(&job.request.prompt)?;
        let mut reply = EchoFilter::new(if echoes { &typed } else { "" });
        let mut plain = PlainText::default();
        self.in_turn = true;
        self.child.send(typed.as_bytes());
        while !job.stop.is_cancelled() {
            let is_sent = !self.child.has_unsent_input();
            let wait = reply.has_begun().then_some(self.profile.config.response_idle_timeout);
            let Some(read) = job.stop.run_until_cancelled(self.child.read_within(wait)).await else { break };
            match read {
                Ok(Some(bytes)) => sink.emit(Body::delta(reply.feed(&plain.feed(bytes)))).await,
                Ok(None) if is_sent => {
                    sink.emit(Body::delta(reply.finish())).await;
                    self.in_turn = job.stop.is_cancelled();
                    return Ok(Completion::default());
                }
                Ok(None) => {}
                Err(stopped) => {
                    sink.emit(Body::delta(reply.finish())).await;
                    return Err(self.child.crash(&format!("{stopped} before its turn had ended")).await);
                }
            }
        }
        Err(Failure::cancelled())
    }
}

#[async_trait]
impl Parkable for Repl {
    async fn drain(&mut self) {
        while let Ok(bytes) = self.read_stray_output().await {
            if !bytes.is_empty() {
                self.stray_output_ends_after = Some(self.profile.config.response_idle_timeout);
            }
        }
    }

    fn is_usable(&mut self) -> bool {
        !self.in_turn && self.drain().now_or_never().is_none() && self.child.is_intact()
    }

    async fn retire(mut self) {
        self.child.end().await;
    }
}

impl Repl {
    /// Gives no bytes where silence has ended that output. Safe to cancel.
    async fn read_stray_output(&mut self) -> Result<&[u8], Stopped> {
        let wait =
            self.stray_output_ends_after.map(|silence| silence.saturating_sub(self.child.silent_for()));
        let bytes = self.child.read_within(wait).await?;
        if bytes.is_none() {
            self.stray_output_ends_after = None;
        }
        Ok(bytes.unwrap_or_default())
    }

    /// What to type for a prompt, and whether that may come back as an echo.
    fn keys_for(&self, prompt: &str) -> Result<(String, bool), Failure> {
        let mut typed = prompt.strip_suffix('\n').unwrap_or(prompt).to_owned() + "\n";
        if !self.profile.config.terminal {
            return Ok((typed, false));
        }
        typed = typed.replace("\r\n", "\n");
        let invalid = |what: String| {
            let message = format!("the prompt {what}; change it, or use a profile without `terminal`");
            Err(Failure::new(ErrorKind::Invalid, message))
        };
        if let Some(key) = typed.chars().find(|c| c.is_control() && !matches!(c, '\n' | '\t')) {
            let code = u32::from(key);
            return invalid(format!(
                "has the control character U+{code:04X}, which a terminal takes for a key"
            ));
        }
        // A program that edits lines itself also echoes them itself.
        let mode = self.child.line_mode();
        let longest = typed.lines().map(str::len).max().unwrap_or(0);
        if longest > LINE_BYTES_MAX && mode.is_none_or(|mode| mode.edits) {
            return invalid(format!(
                "has a line of {longest} bytes, which a terminal would cut at its limit of {LINE_BYTES_MAX}"
            ));
        }
        Ok((typed, mode.is_none_or(|mode| mode.echoes || !mode.edits)))
    }
}
