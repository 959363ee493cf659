//! The command as written, once for each run, with the prompt as its last argument.

use std::sync::Arc;

use async_trait::async_trait;

use super::child::Child;
use super::driver::Driver;
use super::profile::{Profile, before_prompt};
use super::stream::{OutputStream, check_tools_off};
use crate::adapter::{Job, Sink};
use crate::agent::{self, Emitter, Format, Output};
use crate::domain::{Body, Completion, ErrorKind, Failure, Outcome};

pub struct OneShot {
    profile: Arc<Profile>,
    format: Option<&'static Format>,
}

impl OneShot {
    pub fn new(profile: Arc<Profile>) -> Self {
        let format = profile.config.output_format.as_deref().and_then(agent::format);
        Self { profile, format }
    }

    async fn spawn(&self, job: &Job) -> Result<Child, Failure> {
        let mut args = self.profile.config.args.clone();
        let is_agent = self.format.is_some() || self.profile.agent.is_some();
        args.push(as_argument(&job.request.prompt, &args, is_agent)?);
        let empty =
            (!job.request.agentic).then(|| self.profile.scratch()).transpose().map_err(before_prompt)?;
        let cwd = empty.as_ref().map_or(job.cwd.as_path(), |empty| empty.path());
        let command = self.profile.command_at_depth(args, cwd, job.request.depth);
        let mut child = self.profile.spawn(command, empty).await?;
        child.close_stdin();
        Ok(child)
    }
}

#[async_trait]
impl Driver for OneShot {
    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        let mut child = self.spawn(&job).await?;
        let outcome = match self.format {
            None => job.stop.run_until_cancelled(relay_text(&mut child, sink)).await,
            Some(format) => {
                let mut stream = OutputStream::new(child, (format.emitter)(), format.line_bytes_max, true);
                let relay = relay_events(&mut stream, !job.request.agentic, sink);
                let outcome = job.stop.run_until_cancelled(relay).await;
                child = stream.child;
                outcome
            }
        };
        let Some(outcome) = outcome else {
            // Whoever sees the run's end may rely on its CLI doing nothing more.
            child.end().await;
            return Err(Failure::cancelled());
        };
        if outcome.is_ok() {
            self.profile.tasks.spawn(child.close());
        }
        outcome
    }
}

/// The prompt, kept from being a flag or an agent's own command.
fn as_argument(prompt: &str, before: &[String], is_agent: bool) -> Result<String, Failure> {
    if prompt.contains('\0') {
        let message = "the prompt holds a NUL character, which no argument can; remove it";
        return Err(Failure::new(ErrorKind::Invalid, message));
    }
    let prefix = if prompt.starts_with('-') && before.last().is_none_or(|last| last != "--") {
        " "
    } else if is_agent && prompt.trim_start().starts_with('/') {
        "\u{200b}"
    } else {
        ""
    };
    Ok(format!("{prefix}{prompt}"))
}

async fn relay_text(child: &mut Child, sink: &mut Sink) -> Outcome {
    child.allow_closed_stdout();
    let mut held = Vec::new();
    let stopped = loop {
        match child.read().await {
            Ok(bytes) => held.extend_from_slice(bytes),
            Err(stopped) => break stopped,
        }
        sink.emit(Body::delta(take_text(&mut held))).await;
    };
    sink.emit(Body::delta(String::from_utf8_lossy(&held))).await;
    if stopped.is_success() { Ok(Completion::default()) } else { Err(child.crash_in_turn(&stopped).await) }
}

/// Takes all but a last character that the next read may complete.
fn take_text(bytes: &mut Vec<u8>) -> String {
    let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let whole = bytes.len() - unfinished;
    String::from_utf8_lossy(bytes.drain(..whole).as_slice()).into_owned()
}

async fn relay_events(stream: &mut OutputStream<dyn Emitter>, chat: bool, sink: &mut Sink) -> Outcome {
    loop {
        for output in stream.next(None).await.unwrap_or_default() {
            if chat {
                check_tools_off(&output)?;
            }
            match output {
                Output::Event(body) => sink.emit(body).await,
                Output::Quota(windows) => sink.quota(windows),
                Output::End(outcome) => return outcome,
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_prompt_is_changed_only_where_it_would_stop_being_text() {
        let argument =
            |prompt, last: &str, is_agent| as_argument(prompt, &[last.to_owned()], is_agent).unwrap();
        assert_eq!(argument("-v", "run", false), " -v");
        assert_eq!(argument("-v", "--", false), "-v");
        assert_eq!(argument("/etc", "run", false), "/etc");
        assert_eq!(argument("/init", "run", true), "\u{200b}/init");
        assert_eq!(argument("a -v /b", "run", true), "a -v /b");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn text_does_not_depend_on_where_reads_split(
            text: String,
            junk in prop::collection::vec(any::<u8>(), 0..8),
            read_bytes in 1..8usize,
        ) {
            let bytes = [text.as_bytes(), &junk, text.as_bytes()].concat();
            let (mut held, mut seen) = (Vec::new(), String::new());
            for read in bytes.chunks(read_bytes) {
                held.extend_from_slice(read);
                seen += &take_text(&mut held);
            }
            prop_assert_eq!(seen + &String::from_utf8_lossy(&held), String::from_utf8_lossy(&bytes));
        }
    }
}
