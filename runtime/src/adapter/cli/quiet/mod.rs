//! A persistent command that iop knows nothing of: a prompt and a newline go in, and quiet ends the turn.

mod reply;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use self::reply::Reply;
use super::duplex::Duplex;
use super::profile::Profile;
use super::resident::Session;
use crate::adapter::{Job, Sink};
use crate::domain::{Body, Completion, ErrorKind, Failure, Outcome};
use crate::host::TerminalSize;
use crate::terminal::PlainText;

/// Wide, since a line editor scrolls a longer line sideways, and its echo is then past recognising.
const SIZE: TerminalSize = TerminalSize { columns: 4096, rows: 50 };
/// How long it may go on printing when nothing has been asked of it.
const CHATTER_TIME_MAX: Duration = Duration::from_secs(60);
const SAID_BYTES_MAX: usize = 2 << 10;
/// A wait that only output ends is made of these.
const LONG_WAIT: Duration = Duration::from_secs(3600);
/// Where a terminal edits lines itself, it silently drops the rest of a longer one.
const LINE_BYTES_MAX: usize = if cfg!(target_os = "linux") { 4095 } else { 1023 };

pub struct Quiet {
    profile: Arc<Profile>,
    process: Duplex,
    /// While there is output that belongs to no run: how much quiet ends it, and when it was last heard.
    unasked: Option<(Duration, Instant)>,
    in_turn: bool,
}

#[async_trait]
impl Session for Quiet {
    async fn spawn(profile: Arc<Profile>) -> Result<Self, Failure> {
        let (config, workspace) = (&profile.config, &profile.site.workspace);
        let mut command = profile.command(config.args.clone(), workspace);
        if config.terminal {
            // Its output is read as a stream, so it must not move the cursor back to redraw a line.
            profile.put_on_terminal(&mut command, "dumb", SIZE);
        }
        let process = Duplex::new(profile.spawn(command).await?);
        let unasked = Some((config.startup_idle_timeout, Instant::now()));
        Ok(Self { profile, process, unasked, in_turn: false })
    }

    async fn get_ready(&mut self) -> Result<(), Failure> {
        let began = Instant::now();
        // On a terminal, this is where it says why it cannot start.
        let (mut plain, mut said) = (PlainText::default(), String::new());
        while let Some((quiet, heard_at)) = self.unasked {
            self.unasked = match self.process.next(heard_at + quiet).await {
                Ok(Some(bytes)) if began.elapsed() < CHATTER_TIME_MAX => {
                    said += &plain.feed(bytes);
                    said.drain(..said.floor_char_boundary(said.len().saturating_sub(SAID_BYTES_MAX)));
                    Some((quiet, Instant::now()))
                }
                Ok(Some(_)) => {
                    let (seconds, ms) = (CHATTER_TIME_MAX.as_secs(), quiet.as_millis());
                    return Err(self
                        .failed(&format!("printed for {seconds} s with no pause of {ms} ms"))
                        .await);
                }
                Ok(None) => None,
                Err(ending) => {
                    let what = format!("{ending} before it was ready: {}", said.trim());
                    return Err(self.failed(what.trim_end_matches([':', ' '])).await);
                }
            };
        }
        Ok(())
    }

    async fn turn(&mut self, job: &mut Job, sink: &mut Sink) -> Outcome {
        let (typed, echoes) = self.keys_for(&job.request.prompt)?;
        let mut reply = Reply::new(if echoes { &typed } else { "" });
        let mut plain = PlainText::default();
        self.in_turn = true;
        self.process.send(typed.as_bytes());
        loop {
            let may_end = reply.has_begun();
            let is_sent = self.process.unsent_bytes() == 0;
            let wait = if may_end { self.profile.config.response_idle_timeout } else { LONG_WAIT };
            let next = job.stop.run_until_cancelled(self.process.next(Instant::now() + wait)).await;
            match next.filter(|_| !job.stop.is_cancelled()).ok_or_else(Failure::cancelled)? {
                Ok(Some(bytes)) => sink.emit(Body::delta(reply.feed(&plain.feed(bytes)))).await,
                Ok(None) if may_end && is_sent => break,
                Ok(None) => {}
                Err(ending) => {
                    sink.emit(Body::delta(reply.finish())).await;
                    return Err(self.failed(&format!("{ending} before its turn had ended")).await);
                }
            }
        }
        sink.emit(Body::delta(reply.finish())).await;
        self.in_turn = false;
        Ok(Completion::default())
    }

    fn is_idle(&self) -> bool {
        !self.in_turn
    }

    async fn drain(&mut self) {
        while let Ok(output) = self.process.next(Instant::now() + LONG_WAIT).await {
            if output.is_some() {
                self.unasked = Some((self.profile.config.response_idle_timeout, Instant::now()));
            }
        }
    }

    fn is_sound(&self) -> bool {
        self.process.is_sound()
    }

    async fn end(mut self) {
        self.process.end().await;
    }
}

impl Quiet {
    /// What to type for a prompt, and whether that may come back as an echo.
    fn keys_for(&self, prompt: &str) -> Result<(String, bool), Failure> {
        let mut typed = prompt.strip_suffix('\n').unwrap_or(prompt).to_owned() + "\n";
        if !self.profile.config.terminal {
            return Ok((typed, false));
        }
        typed = typed.replace("\r\n", "\n");
        let refusal = |what: String| {
            let message = format!("the prompt {what}; change it, or use a profile without `terminal`");
            Err(Failure::new(ErrorKind::Invalid, message))
        };
        if let Some(key) = typed.chars().find(|c| c.is_control() && !matches!(c, '\n' | '\t')) {
            let code = u32::from(key);
            return refusal(format!(
                "has the control character U+{code:04X}, which a terminal takes for a key"
            ));
        }
        // A program that edits lines itself also echoes them itself.
        let mode = self.process.line_mode();
        let longest = typed.lines().map(str::len).max().unwrap_or(0);
        if longest > LINE_BYTES_MAX && mode.is_none_or(|mode| mode.edits) {
            return refusal(format!(
                "has a line of {longest} bytes, which a terminal would cut at its limit of {LINE_BYTES_MAX}"
            ));
        }
        Ok((typed, mode.is_none_or(|mode| mode.echoes || !mode.edits)))
    }

    async fn failed(&mut self, what: &str) -> Failure {
        self.process.stderr.explain(format!("`{}` {what}", self.profile.config.command)).await
    }
}
