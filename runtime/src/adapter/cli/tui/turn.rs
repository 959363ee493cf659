//! One turn of a TUI: its prompt, its dialogs, and its answer or error.

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedReceiver;

use super::hooks::{HookSupport, Hooks};
use super::progress::{HookReport, Observation, Phase, Progress, Stop, Verdict};
use super::terminal::{DRAWN, Terminal, agree};
use crate::adapter::cli::approver::{Approver, Call, Ruling};
use crate::adapter::{Decision, Sink};
use crate::agent::tui::{ESCAPE, Hook, Press, submit};
use crate::agent::view::{self, Dialog};
use crate::config::CliProfile;
use crate::domain::{Body, Completion, ErrorKind, Failure, Outcome};
use crate::terminal::State;

pub struct TuiTurn<'a> {
    terminal: &'a mut Terminal,
    hooks: &'a mut Hooks,
    config: &'a CliProfile,
    prompt: &'a str,
    /// The transcript, and the count of signals, when the prompt was typed.
    before: Vec<String>,
    signals_before: u64,
    progress: Progress,
    /// The count of signals that `progress` knows of.
    signals_taken: u64,
    has_drawn: bool,
    /// What the hook for the turn's end said.
    reported: Option<Result<Option<String>, Failure>>,
    /// The tools, with their inputs, that hooks have said a dialog will ask about.
    asking: Vec<(String, Value)>,
    approver: Approver<()>,
    /// The tool whose dialog was left with Esc, which ends the turn.
    denied: Option<String>,
    /// The turn has ended in a way that leaves nothing of it to come.
    pub left_idle: bool,
}

impl<'a> TuiTurn<'a> {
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
            progress: Progress::new(terminal.tui.looks().hooks_errors, config.response_idle_timeout),
            signals_taken: terminal.signal_count,
            has_drawn: false,
            reported: None,
            asking: Vec::new(),
            approver: Approver::new(config.approvals, Vec::new()),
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
            match self.progress.verdict(&self.observe()) {
                Verdict::Ended => break,
                Verdict::AskScreen if self.screen_shows_end() => break,
                Verdict::NotTaken => {
                    return Err(self.terminal.failure(ErrorKind::Agent, "did not start on the prompt"));
                }
                Verdict::AskScreen | Verdict::Continue => {}
            }
            if self.may_have_dialog() {
                self.answer_dialog(decisions, sink).await?;
            }
        }
        self.close();
        self.outcome(sink).await
    }

    async fn step(&mut self) -> Result<(), Failure> {
        tokio::select! {
            biased;
            line = self.hooks.next() => self.on_hook(&line?),
            stepped = self.terminal.step() => stepped?,
        }
        self.has_drawn |= self.terminal.lines != self.before;
        self.take_signals();
        Ok(())
    }

    /// The terminal keeps only its latest signal, and whether a `working` came before that.
    fn take_signals(&mut self) {
        if self.terminal.count_at_working > self.signals_taken {
            self.progress.on_working();
        }
        if self.terminal.signal_count > self.signals_taken
            && let Some(signal) = &self.terminal.signal
        {
            self.progress.on_signal(signal);
        }
        self.signals_taken = self.terminal.signal_count;
    }

    fn on_hook(&mut self, line: &str) {
        match self.terminal.tui.hook(line, self.prompt) {
            Hook::Asking { tool, input } => self.asking.push((tool, input)),
            Hook::Answered(text) => self.reported = Some(Ok(text)),
            Hook::Failed(failure) => self.reported = Some(Err(failure)),
            Hook::Other => {}
        }
    }

    fn observe(&self) -> Observation {
        Observation {
            sends_signals: self.terminal.signal.is_some(),
            since_signal: self.terminal.since_signal(),
            still_for: self.terminal.still_for(),
            looks_busy: view::is_busy(&self.terminal.lines),
            hooks: self.hooks.support,
            report: match self.reported {
                None => HookReport::None,
                Some(Ok(None)) => HookReport::Bare,
                Some(Ok(Some(_)) | Err(_)) => HookReport::Full,
            },
        }
    }

    fn has_signalled(&self) -> bool {
        self.terminal.signal_count > self.signals_before
    }

    fn has_stopped(&self, how: Stop) -> bool {
        self.progress.phase() == Phase::Stopped(how)
    }

    /// Where hooks work, an answer is left to them. They may tell of no error or denial, though.
    fn screen_shows_end(&self) -> bool {
        if !self.has_drawn || Dialog::on(&self.terminal.lines).is_some() {
            return false;
        }
        self.denied.is_some()
            || self.failure_on_screen().is_some()
            || self.hooks.support != HookSupport::Working && self.answer_on_screen().is_some()
    }

    /// A hook that is only late must not pass for the next turn's.
    fn close(&mut self) {
        match (self.progress.awaits_hook(&self.observe()), self.hooks.support) {
            (true, HookSupport::Working) => {}
            (true, _) => (self.hooks.support, self.left_idle) = (HookSupport::Ignored, true),
            (false, _) => self.left_idle = true,
        }
    }

    async fn outcome(&mut self, sink: &mut Sink) -> Outcome {
        let completed = |text| Ok(Completion { text: Some(text), ..Completion::default() });
        let has_failed = self.has_stopped(Stop::Error) || self.has_stopped(Stop::LoggedOut);
        let is_answered = match self.reported.take() {
            Some(Err(failure)) => return Err(failure),
            _ if has_failed => return Err(self.signalled_failure()),
            Some(Ok(Some(text))) => return completed(text),
            Some(Ok(None)) => true,
            None => self.has_stopped(Stop::Done),
        };
        if !is_answered && let Some(tool) = &self.denied {
            let message =
                format!("`{}` was denied `{tool}`, and ended its turn at that", self.config.command);
            return Err(Failure::new(ErrorKind::Agent, message));
        }
        if let Some(failure) = self.failure_on_screen() {
            return Err(failure);
        }
        if !is_answered && self.has_signalled() {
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
        let kind = if self.has_stopped(Stop::LoggedOut) { ErrorKind::Auth } else { ErrorKind::Agent };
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
        if !self.has_drawn || self.terminal.signal.is_some() && !self.has_signalled() {
            return None;
        }
        let looks = self.terminal.tui.looks();
        self.on_screen(|turn| view::answer(turn, looks, self.prompt))
    }

    fn may_have_dialog(&self) -> bool {
        match self.terminal.state() {
            Some(state) => state == State::Blocked && !self.has_stopped(Stop::LoggedOut),
            None => !view::is_busy(&self.terminal.lines) && Dialog::on(&self.terminal.lines).is_some(),
        }
    }

    async fn answer_dialog(
        &mut self,
        decisions: &mut UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> Result<(), Failure> {
        let dialog = self.terminal.drawn_dialog().await?;
        self.take_signals();
        if !self.may_have_dialog() {
            return Ok(());
        }
        let tui = self.terminal.tui;
        let message = self.terminal.signal.as_ref().map_or("", |signal| &signal.message);
        let known = dialog.and_then(|dialog| Some((tui.asks_for(&dialog, message)?, dialog)));
        let (tool, dialog) = known.ok_or_else(|| self.terminal.unknown_dialog())?;
        // Edits inside the folder raise no dialog.
        let call = Call { tool: &tool, is_harmless: false, commands: &[] };
        let allow = match self.approver.rule(&call, sink).await {
            Ruling::Allow => true,
            Ruling::Deny => false,
            Ruling::Ask => self.ask(&call, &dialog, decisions, sink).await?,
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
        call: &Call<'_>,
        dialog: &Dialog,
        decisions: &mut UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> Result<bool, Failure> {
        let began = self.terminal.age();
        while self.asking.is_empty() && self.terminal.age() - began < DRAWN {
            self.step().await?;
        }
        // With several requests open, only the dialog itself says which one this is.
        let input = match std::mem::take(&mut self.asking).as_slice() {
            [(name, input)] if name == call.tool && is_shown(input, dialog) => input.clone(),
            _ => json!({"dialog": dialog.text}),
        };
        self.approver.ask((), call, input, sink).await;
        loop {
            tokio::select! {
                biased;
                decision = decisions.recv() => match decision {
                    Some(decision) if self.approver.close(&decision, sink).await.is_none() => {}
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
