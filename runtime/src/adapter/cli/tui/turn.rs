//! One turn of a TUI. A state signal says that it has ended and a hook gives the exact text; a
//! version with only one of the two makes do with that, and one with neither ends in quiet.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::hooks::{Hooks, Standing};
use super::terminal::{DRAWN, REACTION_TIME_MAX, Terminal, agree};
use crate::adapter::{Decision, Sink};
use crate::agent::tui::{ESCAPE, Hook, Press, submit};
use crate::agent::view::{self, Dialog};
use crate::config::CliProfile;
use crate::domain::{Approvals, Body, Completion, ErrorKind, Failure, Outcome};
use crate::terminal::State;

/// How long a TUI that sends signals may sit on a prompt without starting on it.
const SUBMIT_TIME_MAX: Duration = Duration::from_secs(30);

pub struct Turn<'a> {
    terminal: &'a mut Terminal,
    hooks: &'a mut Hooks,
    config: &'a CliProfile,
    prompt: &'a str,
    /// The transcript, and the count of signals, when the prompt was typed.
    before: Vec<String>,
    signals_before: u64,
    has_drawn: bool,
    /// What the hook for the turn's end said.
    reported: Option<Result<Option<String>, Failure>>,
    /// The tools, with their inputs, that hooks have said a dialog will ask about.
    asking: Vec<(String, Value)>,
    approvals: u32,
    denied: Option<String>,
    /// The turn has ended in a way that leaves nothing of it to come.
    pub left_idle: bool,
}

impl<'a> Turn<'a> {
    pub fn begin(
        terminal: &'a mut Terminal,
        hooks: &'a mut Hooks,
        config: &'a CliProfile,
        prompt: &'a str,
    ) -> Self {
        terminal.screen.forget_history();
        terminal.press(&submit(prompt));
        Self {
            before: terminal.lines.clone(),
            signals_before: terminal.signal_count,
            has_drawn: false,
            reported: None,
            asking: Vec::new(),
            approvals: 0,
            denied: None,
            left_idle: false,
            terminal,
            hooks,
            config,
            prompt,
        }
    }

    pub async fn follow(&mut self, decisions: &mut UnboundedReceiver<Decision>, sink: &mut Sink) -> Outcome {
        loop {
            self.step().await?;
            if self.has_ended() {
                self.close();
                return self.outcome(sink).await;
            }
            if self.was_not_taken() {
                return Err(self.terminal.failure(ErrorKind::Agent, "did not start on the prompt"));
            }
            if self.may_have_dialog() {
                self.answer_dialog(decisions, sink).await?;
            }
        }
    }

    async fn step(&mut self) -> Result<(), Failure> {
        tokio::select! {
            biased;
            line = self.hooks.next() => self.hear(&line?),
            stepped = self.terminal.step() => stepped?,
        }
        self.has_drawn |= self.terminal.lines != self.before;
        Ok(())
    }

    fn hear(&mut self, line: &str) {
        match self.terminal.tui.hook(line, self.prompt) {
            Hook::Asking { tool, input } => self.asking.push((tool, input)),
            Hook::Answered(text) => self.reported = Some(Ok(text)),
            Hook::Failed(failure) => self.reported = Some(Err(failure)),
            Hook::Other => {}
        }
    }

    /// The state, where it is of this turn.
    fn state(&self) -> Option<State> {
        self.terminal.state().filter(|_| self.terminal.signal_count > self.signals_before)
    }

    /// A TUI that is not logged in is blocked until it is, with no dialog.
    fn wants_login(&self) -> bool {
        self.state() == Some(State::Blocked)
            && self.terminal.signal.as_ref().is_some_and(|s| s.kind == "auth")
    }

    /// A hook should tell of the way that this turn has stopped, and none has.
    fn lacks_hook(&self) -> bool {
        let is_due = match self.state() {
            None | Some(State::Done) => true,
            Some(State::Error | State::Blocked) => self.terminal.tui.looks().hooks_errors,
            Some(_) => false,
        };
        is_due && self.reported.is_none() && self.hooks.standing != Standing::Ignored
    }

    fn has_worked(&self) -> bool {
        self.terminal.worked_at > self.signals_before
    }

    fn has_ended(&self) -> bool {
        let terminal = &*self.terminal;
        let is_quiet = |time| terminal.still_for() >= time && !view::is_busy(&terminal.lines);
        let has_stopped = match self.state() {
            Some(State::Done | State::Error) => true,
            Some(State::Idle) => self.has_worked(),
            _ => self.wants_login(),
        };
        if has_stopped {
            matches!(self.reported, Some(Ok(Some(_)) | Err(_)))
                || !self.lacks_hook() && is_quiet(DRAWN)
                || terminal.signalled_at.elapsed() >= REACTION_TIME_MAX
        } else if self.reported.is_some() {
            // Another hook of the owner's may send it back to work, which only a signal would tell.
            terminal.signal.is_none() && is_quiet(DRAWN) || terminal.still_for() >= REACTION_TIME_MAX
        } else {
            // A version with hooks may have none for an error or an interruption.
            terminal.signal.is_none()
                && self.has_drawn
                && is_quiet(self.config.response_idle_timeout.max(DRAWN))
                && Dialog::on(&terminal.lines).is_none()
                && (self.denied.is_some()
                    || self.failure_on_screen().is_some()
                    || self.hooks.standing != Standing::Working && self.answer_on_screen().is_some())
        }
    }

    fn was_not_taken(&self) -> bool {
        self.terminal.signal.is_some() && !self.has_worked() && self.terminal.still_for() >= SUBMIT_TIME_MAX
    }

    /// A hook that is only late must not pass for the next turn's.
    fn close(&mut self) {
        match (self.lacks_hook(), self.hooks.standing) {
            (true, Standing::Working) => {}
            (true, _) => (self.hooks.standing, self.left_idle) = (Standing::Ignored, true),
            (false, _) => self.left_idle = true,
        }
    }

    async fn outcome(&mut self, sink: &mut Sink) -> Outcome {
        let completed = |text| Ok(Completion { text: Some(text), ..Completion::default() });
        let has_failed = self.state() == Some(State::Error) || self.wants_login();
        let is_answered = match self.reported.take() {
            Some(Err(failure)) => return Err(failure),
            _ if has_failed => return Err(self.signalled_failure()),
            Some(Ok(Some(text))) => return completed(text),
            Some(Ok(None)) => true,
            None => self.state() == Some(State::Done),
        };
        if let Some(tool) = self.denied.as_ref().filter(|_| !is_answered) {
            let message =
                format!("`{}` was denied `{tool}`, and ended its turn at that", self.config.command);
            return Err(Failure::new(ErrorKind::Agent, message));
        }
        if let Some(failure) = self.failure_on_screen() {
            return Err(failure);
        }
        if !is_answered && self.state().is_some() {
            return Err(self.terminal.failure(ErrorKind::Agent, "stopped its turn with no answer"));
        }
        let Some(text) = self.answer_on_screen() else {
            let what = "did not report its answer, and the screen does not hold all of it";
            return Err(self.terminal.failure(ErrorKind::Agent, what));
        };
        sink.emit(Body::notice("the answer was read from the screen, and has the layout that it had there"))
            .await;
        completed(text)
    }

    fn signalled_failure(&self) -> Failure {
        let said = self.terminal.signal.as_ref().map_or("", |signal| &signal.message);
        let kind = if self.wants_login() { ErrorKind::Auth } else { ErrorKind::Agent };
        let unexplained = || self.terminal.failure(kind, format!("reported an error {said}").trim_end());
        self.failure_on_screen().unwrap_or_else(unexplained)
    }

    fn on_screen<T>(&self, read: impl FnOnce(&[String]) -> Option<T>) -> Option<T> {
        read(view::turn(&self.before, &self.terminal.screen.transcript(), self.prompt)?)
    }

    fn failure_on_screen(&self) -> Option<Failure> {
        self.on_screen(|turn| self.terminal.tui.failure(turn))
    }

    /// `None` also where the screen may still show an earlier turn with the same prompt.
    pub fn answer_on_screen(&self) -> Option<String> {
        let is_this_turn = self.has_drawn && (self.terminal.signal.is_none() || self.state().is_some());
        let looks = self.terminal.tui.looks();
        self.on_screen(|turn| view::answer(turn, looks, self.prompt)).filter(|_| is_this_turn)
    }

    fn may_have_dialog(&self) -> bool {
        match self.terminal.state() {
            Some(state) => state == State::Blocked && !self.wants_login(),
            None => !view::is_busy(&self.terminal.lines) && Dialog::on(&self.terminal.lines).is_some(),
        }
    }

    async fn answer_dialog(
        &mut self,
        decisions: &mut UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> Result<(), Failure> {
        let dialog = self.terminal.drawn_dialog().await?;
        if !self.may_have_dialog() {
            return Ok(());
        }
        let tui = self.terminal.tui;
        let message = self.terminal.signal.as_ref().map_or("", |signal| &signal.message);
        let known = dialog.and_then(|dialog| Some((tui.asks_for(&dialog, message)?, dialog)));
        let (tool, dialog) = known.ok_or_else(|| self.terminal.unknown_dialog())?;
        let allow = match self.config.approvals {
            Approvals::Allow => true,
            Approvals::Ask => self.ask(&tool, &dialog, decisions, sink).await?,
            // Edits inside the folder raise no dialog.
            Approvals::Edits => {
                let message = format!("`{tool}` was denied, since the profile has `approvals: edits`");
                sink.emit(Body::notice(message)).await;
                false
            }
        };
        // An owner's hook may have answered meanwhile, and the decision is for no other dialog.
        if Dialog::on(&self.terminal.lines).as_ref() != Some(&dialog) {
            return Ok(());
        }
        let is_closed = if allow {
            self.terminal.choose(dialog, agree).await?
        } else {
            self.terminal.choose(dialog, |dialog| tui.decline(dialog)).await? || self.escape(tool).await?
        };
        if is_closed { Ok(()) } else { Err(self.terminal.unknown_dialog()) }
    }

    async fn escape(&mut self, tool: String) -> Result<bool, Failure> {
        self.denied = Some(tool);
        let Some(dialog) = Dialog::on(&self.terminal.lines) else { return Ok(true) };
        self.terminal.choose(dialog, |_| Some(Press::Confirm(ESCAPE.to_owned()))).await
    }

    async fn ask(
        &mut self,
        tool: &str,
        dialog: &Dialog,
        decisions: &mut UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> Result<bool, Failure> {
        let began = Instant::now();
        while self.asking.is_empty() && began.elapsed() < DRAWN {
            self.step().await?;
        }
        // With several requests open, only the dialog itself says which one this is.
        let input = match std::mem::take(&mut self.asking).as_slice() {
            [(name, input)] if name == tool && is_shown(input, dialog) => input.clone(),
            _ => json!({"dialog": dialog.text}),
        };
        self.approvals += 1;
        let id = format!("a{}", self.approvals);
        sink.emit(Body::Approval { id: id.clone(), tool: tool.to_owned(), input }).await;
        loop {
            tokio::select! {
                biased;
                decision = decisions.recv() => match decision {
                    Some(decision) if decision.approval != id => {}
                    decision => return Ok(decision.is_some_and(|decision| decision.allow)),
                },
                stepped = self.step() => stepped?,
            }
        }
    }
}

/// The dialog shows the first of the input's texts, or the file's name where that is a path.
fn is_shown(input: &Value, dialog: &Dialog) -> bool {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let mut fields = input.as_object().into_iter().flatten();
    fields.find_map(|(key, value)| Some((key, value.as_str()?))).is_some_and(|(key, text)| {
        let text = if key.ends_with("path") { text.rsplit('/').next().unwrap_or(text) } else { text };
        squeezed(&dialog.text).contains(&squeezed(text))
    })
}
