//! An agent's own TUI, from the node's start. What is particular to an agent is behind [`Tui`].

mod git_boundary;
mod hooks;
mod progress;
mod terminal;
mod turn;

pub use terminal::{DRAWN, Terminal};

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;

use self::hooks::Hooks;
use self::turn::TuiTurn;
use super::parked::Parkable;
use super::persistent::SharedProcess;
use super::profile::Profile;
use crate::adapter::{Job, Sink};
use crate::agent::tui::{Tui, TuiSpec};
use crate::domain::{Body, ErrorKind, Failure, Outcome};

pub struct TuiProcess {
    profile: Arc<Profile>,
    terminal: Terminal,
    hooks: Hooks,
    in_turn: bool,
}

fn tui_of(profile: &Profile) -> Result<&'static dyn Tui, Failure> {
    profile.agent.and_then(|agent| agent.tui()).ok_or_else(|| {
        let message = format!("iop cannot drive the TUI of `{}`; remove `terminal`", profile.config.command);
        Failure::new(ErrorKind::Unsupported, message)
    })
}

#[async_trait]
impl SharedProcess for TuiProcess {
    async fn spawn(profile: Arc<Profile>) -> Result<Self, Failure> {
        let (tui, config, cwd) = (tui_of(&profile)?, &profile.config, &profile.node.workspace);
        let hooks = Hooks::open(&profile)?;
        let (model, approvals) = (config.model.as_deref(), config.approvals);
        let mut invocation = tui.launch(&TuiSpec { cwd, hook_path: hooks.path(), model, approvals });
        invocation.args.extend(config.args.iter().cloned());
        let terminal = Terminal::spawn(&profile, tui, invocation, cwd.clone()).await?;
        Ok(Self { profile, terminal, hooks, in_turn: false })
    }

    fn takes(profile: &Profile, prompt: &str) -> bool {
        tui_of(profile).is_ok_and(|tui| tui.literal(prompt).is_some())
    }

    async fn get_ready(&mut self) -> Result<(), Failure> {
        tokio::select! {
            biased;
            never = self.hooks.drain() => match never {},
            reached = self.terminal.reach_input_box() => reached,
        }
    }

    async fn turn(&mut self, job: &mut Job, sink: &mut Sink) -> Outcome {
        let Job { request, stop, decisions, .. } = job;
        let text = self.terminal.tui.literal(&request.prompt).ok_or_else(|| {
            Failure::new(ErrorKind::Invalid, "a TUI would take this prompt for a command or for keys")
        })?;
        self.in_turn = true;
        let mut turn = TuiTurn::begin(&mut self.terminal, &mut self.hooks, &self.profile.config, &text);
        let ended = stop.run_until_cancelled(turn.follow(decisions, sink)).await;
        let outcome = ended.unwrap_or_else(|| Err(Failure::cancelled()));
        self.in_turn = !turn.left_idle;
        if let Err(failure) = &outcome {
            let was_cut_off = matches!(failure.kind, ErrorKind::Crashed | ErrorKind::Cancelled);
            if was_cut_off && let Some(text) = turn.answer_on_screen() {
                sink.emit(Body::delta(text)).await;
            }
            // After any other error the process is replaced: at a quota's reset it would take up the
            // failed prompt by itself, and it reads a login only when it starts.
            self.in_turn |= !matches!(failure.kind, ErrorKind::Agent | ErrorKind::Overloaded);
        }
        outcome
    }
}

#[async_trait]
impl Parkable for TuiProcess {
    async fn drain(&mut self) {
        tokio::select! {
            biased;
            never = self.hooks.drain() => match never {},
            () = self.terminal.drain() => {}
        }
    }

    fn is_usable(&mut self) -> bool {
        !self.in_turn && self.drain().now_or_never().is_none() && self.terminal.child.is_intact()
    }

    async fn retire(mut self) {
        self.terminal.child.end().await;
    }
}
