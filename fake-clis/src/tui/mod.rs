//! What the TUIs share: an input box that needs a real submit, dialogs, a usage panel and state signals.

mod screen;

use std::time::Duration;

use serde_json::Value;
use tokio::time::timeout;

use self::screen::Screen;
use crate::conversation::Conversation;
use crate::input::{Input, Key};
use crate::model::{Call, Failure, Step, Turn, Verdict};
use crate::process::{Ended, Process, Stop};
use crate::{Record, Request, Role, Size, UsageScreen};

/// The exit code after a slash command that iop has no business sending.
const WRONG_COMMAND: i32 = 3;
const HANGUP: Stop = Stop::Exit(129);

/// A command line and its stdin.
pub type Hook = (Vec<String>, String);

/// What tells one TUI from the other.
pub trait Skin: Send + Sync {
    const USAGE_COMMAND: &str;
    /// What stands before a prompt or a chosen line, and before an answer.
    const MARKS: (&str, &str);
    const ERROR_MARK: &str;
    /// Whether states are reported only once the terminal has echoed the query.
    const ASKS_BEFORE_STATES: bool;
    /// Whether a `/command` is one after a space too.
    const TRIMS_BEFORE_COMMANDS: bool;

    fn keeps_history(&self, process: &Process) -> bool;
    fn header(&self, process: &Process) -> Vec<String>;
    fn input_box(&self, process: &Process, columns: usize, typed: &str, working: bool) -> Vec<String>;
    fn state_signal(&self, state: &str, detail: &str) -> String;
    fn is_trusted(&self, process: &Process) -> bool;
    fn trust_dialog(&self, process: &Process) -> Dialog;
    fn permission_dialog(&self, call: &Call) -> Dialog;
    fn usage_panel(&self, process: &Process, usage: Usage) -> Vec<String>;
    fn request(&self, process: &Process, conversation: &Conversation) -> Request;
    fn verdict(&self, process: &Process, call: &Call) -> Verdict;
    fn describe(&self, failure: Failure) -> String;
    fn hooks(&self, process: &Process, conversation: &Conversation, moment: Moment) -> Vec<Hook>;
}

pub struct Dialog {
    pub name: &'static str,
    /// What follows the state in its signal.
    pub detail: String,
    pub text: Vec<String>,
    /// Each with whether it means yes. The first is chosen at the start.
    pub choices: Vec<(String, bool)>,
    pub hint: &'static str,
}

#[derive(Clone, Copy)]
pub enum Usage {
    Loading,
    NoPercentages,
    /// With the session's percentage, where it is not the account's own.
    Loaded(Option<u8>),
}

#[derive(Clone, Copy)]
pub enum Moment<'a> {
    Started,
    Submitted(&'a str),
    Asking(&'a Call),
    Answered { prompt: &'a str, answer: &'a str },
    Failed(Failure),
}

struct Tui<'a, S> {
    process: &'a mut Process,
    input: &'a mut Input,
    skin: S,
    conversation: Conversation,
    screen: Screen,
    transcript: Vec<String>,
    typed: String,
    /// Whether the input box holds a paste. Enter after typed text is only a new line.
    pasted: bool,
    /// Whether the dialog's No has been given a reason, with which the turn goes on.
    amended: bool,
    reports_states: bool,
    signal: String,
}

pub async fn run<S: Skin>(
    process: &mut Process,
    input: &mut Input,
    skin: S,
    conversation: Conversation,
) -> Ended {
    let keeps_history = skin.keeps_history(process);
    process.print(if keeps_history { "\x1b[?2004h\x1b[2J" } else { "\x1b[?2004h\x1b[?1049h\x1b[2J" });
    let tui = Tui {
        screen: Screen::new(process.terminal.unwrap_or(Size { columns: 80, rows: 24 }), keeps_history),
        transcript: Vec::new(),
        typed: String::new(),
        pasted: false,
        amended: false,
        reports_states: !S::ASKS_BEFORE_STATES && !process.script.older_tui,
        signal: String::new(),
        process,
        input,
        skin,
        conversation,
    };
    tui.serve().await
}

impl<S: Skin> Tui<'_, S> {
    async fn serve(mut self) -> Ended {
        if S::ASKS_BEFORE_STATES && !self.process.script.older_tui {
            self.process.print("\x1b[>0q\x1b[?u\x1b]7501;?\x07\x1b[c");
        }
        if self.process.script.trust_dialog && !self.is_trusted().await? {
            return Ok(1);
        }
        self.transcript = self.skin.header(self.process);
        if self.process.script.unknown_dialog {
            return Err(self.unknown_dialog().await);
        }
        self.run_hooks(Moment::Started).await?;
        self.paint_input(false);
        self.report("idle", "");
        loop {
            let key = self.key().await?;
            if let Some(line) = self.edit(key) {
                self.submit(&line).await?;
            }
            self.paint_input(false);
        }
    }

    async fn is_trusted(&mut self) -> Result<bool, Stop> {
        let file = self.process.state_folder().join("trusted");
        let known = self.process.read(&file).unwrap_or_default();
        if self.skin.is_trusted(self.process)
            || known.lines().any(|folder| self.process.cwd.starts_with(folder))
        {
            return Ok(true);
        }
        let trusted = self.choose(&self.skin.trust_dialog(self.process)).await? == Some(true);
        if trusted {
            // If this cannot be saved, the next process asks again.
            let _ = self.process.world.write(&file, &format!("{known}{}\n", self.process.cwd.display()));
        }
        Ok(trusted)
    }

    fn paint(&mut self, footer: &[String]) {
        let bytes = self.screen.paint(&self.transcript, footer);
        self.process.print(&bytes);
    }

    fn paint_input(&mut self, working: bool) {
        let fits = !self.typed.contains('\n') && self.typed.len() * 2 < self.screen.columns;
        let typed = if fits { &self.typed } else { "[Pasted text #1]" };
        self.paint(&self.skin.input_box(self.process, self.screen.columns, typed, working));
    }

    fn say(&mut self, lead: &str, text: &str) {
        self.transcript.push(String::new());
        self.transcript.extend(self.screen.wrap(lead, text));
    }

    fn report(&mut self, state: &str, detail: &str) {
        self.signal = self.skin.state_signal(state, detail);
        if self.reports_states {
            self.process.print(&self.signal);
        }
    }

    /// Deals with what the terminal itself sends, and passes on what a person could have typed.
    fn sift(&mut self, key: Option<Key>) -> Result<Option<Key>, Stop> {
        match key.ok_or(HANGUP)? {
            Key::WantsState if !self.process.script.older_tui => {
                self.reports_states = true;
                self.process.print(&self.signal);
                Ok(None)
            }
            Key::WantsState | Key::Report => Ok(None),
            key => Ok(Some(key)),
        }
    }

    async fn key(&mut self) -> Result<Key, Stop> {
        loop {
            let key = self.process.idle(self.input.key()).await?;
            if let Some(key) = self.sift(key)? {
                return Ok(key);
            }
        }
    }

    /// Returns the line, when the key submits it.
    fn edit(&mut self, key: Key) -> Option<String> {
        match key {
            Key::Text(text) => self.typed += &text,
            Key::Paste(text) => (self.typed, self.pasted) = (std::mem::take(&mut self.typed) + &text, true),
            Key::CtrlU | Key::CtrlC => (self.typed, self.pasted) = (String::new(), false),
            Key::Enter if self.typed.trim().is_empty() => {}
            Key::Enter if self.pasted || self.typed.starts_with('/') => {
                self.pasted = false;
                return Some(std::mem::take(&mut self.typed));
            }
            Key::Enter => self.typed.push('\n'),
            _ => {}
        }
        None
    }

    async fn submit(&mut self, line: &str) -> Result<(), Stop> {
        let command = if S::TRIMS_BEFORE_COMMANDS { line.trim() } else { line.trim_end() };
        if let Some(command) = line.strip_prefix('!') {
            self.process.witness(Record::ShellEscape { command: command.to_owned() });
            self.say("! ", command);
            Ok(())
        } else if command == S::USAGE_COMMAND {
            self.usage().await
        } else if command == "/exit" {
            self.report("clear", "");
            self.process.print("\x1b[?1049l\x1b[?2004l");
            Err(Stop::Exit(0))
        } else if command.starts_with('/') {
            self.process.witness(Record::SlashCommand { command: command.to_owned() });
            Err(self.process.fail(WRONG_COMMAND, format!("Unknown command: {command}")))
        } else {
            self.turn(line.trim()).await
        }
    }

    /// Runs the hooks of a moment, and returns what the last one printed.
    async fn run_hooks(&mut self, moment: Moment<'_>) -> Result<Value, Stop> {
        let mut printed = String::new();
        for (argv, stdin) in self.skin.hooks(self.process, &self.conversation, moment) {
            self.process.flush().await?;
            printed = self.process.world.run_hook(&argv, &stdin).await;
        }
        Ok(serde_json::from_str(&printed).unwrap_or_default())
    }

    async fn turn(&mut self, prompt: &str) -> Result<(), Stop> {
        self.report("working", "");
        self.say(S::MARKS.0, prompt);
        self.paint_input(true);
        self.run_hooks(Moment::Submitted(prompt)).await?;
        self.conversation.push(self.process, Role::User, prompt);
        let mut turn = Turn::start(self.process, self.skin.request(self.process, &self.conversation));
        let state = self.follow(&mut turn).await?;
        if state == "idle" {
            turn.interrupted(self.process);
            self.say("  ⎿  ", "Interrupted");
        }
        self.report(state, "");
        turn.leave_late(self.process, |text| format!("\x1b[5;1H{text}"));
        Ok(())
    }

    /// Follows a turn to its end, and returns the state that it ends in.
    async fn follow(&mut self, turn: &mut Turn) -> Result<&'static str, Stop> {
        let mut answer_row = self.transcript.len();
        loop {
            let step = tokio::select! {
                biased;
                key = self.input.key() => match self.sift(key)? {
                    Some(Key::Escape | Key::CtrlC) => return Ok("idle"),
                    // What is typed now stays in the box.
                    Some(key) if key != Key::Enter => {
                        self.edit(key);
                        continue;
                    }
                    _ => continue,
                },
                step = turn.next(self.process) => step?,
            };
            match step {
                Step::Text(_) if turn.is_in_burst() && turn.text.len() > self.screen.columns => {}
                Step::Text(_) | Step::Broken => {
                    self.transcript.truncate(answer_row);
                    self.say(S::MARKS.1, &turn.text);
                    self.paint_input(true);
                }
                Step::Thinking(_) => {}
                Step::Garbage => self.process.print("\x1b[?9999z\x1b]1337;junk\x07\x1b[38;5;999m\x1b[m\0"),
                Step::Dialog => return Err(self.unknown_dialog().await),
                Step::Call(call) => {
                    let allowed = self.permit(&call).await?;
                    turn.settle(self.process, &call, allowed == Some(true));
                    if allowed.is_none() {
                        return Ok("idle");
                    }
                    self.say("  ⎿  $ ", call.subject());
                    answer_row = self.transcript.len();
                }
                Step::Failed(failure) => {
                    let failure = failure.on_plan(self.process);
                    self.say(S::ERROR_MARK, &self.skin.describe(failure));
                    self.paint_input(true);
                    self.run_hooks(Moment::Failed(failure)).await?;
                    return Ok("error");
                }
                Step::Done(answer) => {
                    self.conversation.push(self.process, Role::Assistant, &answer);
                    self.run_hooks(Moment::Answered { prompt: &turn.prompt, answer: &answer }).await?;
                    return Ok("done");
                }
            }
        }
    }

    /// Whether the call may run. `None` after a bare No in the dialog, which also ends the turn.
    async fn permit(&mut self, call: &Call) -> Result<Option<bool>, Stop> {
        let verdict = self.skin.verdict(self.process, call);
        if verdict != Verdict::Ask {
            return Ok(Some(verdict == Verdict::Allow));
        }
        let printed = self.run_hooks(Moment::Asking(call)).await?;
        let allowed = match printed["hookSpecificOutput"]["decision"]["behavior"].as_str() {
            Some(behavior) => Some(behavior == "allow"),
            None => self.choose(&self.skin.permission_dialog(call)).await?.filter(|&yes| yes || self.amended),
        };
        self.process.witness(Record::Permission { allowed: allowed == Some(true) });
        if allowed.is_some() {
            self.report("working", "");
        }
        Ok(allowed)
    }

    /// Whether the choice made means yes. `None` for Esc.
    async fn choose(&mut self, dialog: &Dialog) -> Result<Option<bool>, Stop> {
        let mut chosen = 0;
        self.amended = false;
        self.paint_dialog(dialog, chosen);
        self.report("blocked", &dialog.detail);
        loop {
            let key = self.key().await?;
            self.process.witness(Record::DialogKey { dialog: dialog.name.into(), key: format!("{key:?}") });
            match key {
                Key::Enter => return Ok(Some(dialog.choices[chosen].1)),
                Key::Escape | Key::CtrlC => return Ok(None),
                Key::Up => chosen = chosen.saturating_sub(1),
                Key::Down => chosen = (chosen + 1).min(dialog.choices.len() - 1),
                Key::Text(tab) if tab == "\t" => {
                    self.amended = dialog.hint.contains("tab to amend") && !dialog.choices[chosen].1;
                }
                Key::Text(digit) => {
                    if let Some((_, yes)) = dialog.choices.iter().find(|(label, _)| label.starts_with(&digit))
                    {
                        return Ok(Some(*yes));
                    }
                }
                _ => {}
            }
            self.paint_dialog(dialog, chosen);
        }
    }

    fn paint_dialog(&mut self, dialog: &Dialog, chosen: usize) {
        let mut rows = vec!["─".repeat(self.screen.columns)];
        rows.extend(dialog.text.iter().map(|line| format!(" {line}")));
        for (index, (label, _)) in dialog.choices.iter().enumerate() {
            let mark = if index == chosen { S::MARKS.0 } else { "  " };
            let reason =
                if index == chosen && self.amended { ", and tell Claude what to do differently" } else { "" };
            rows.push(format!(" {mark}{label}{reason}"));
        }
        rows.extend([String::new(), format!(" {}", dialog.hint)]);
        self.paint(&rows);
    }

    /// No key closes it.
    async fn unknown_dialog(&mut self) -> Stop {
        let dialog = Dialog {
            name: "unknown",
            detail: ":kind=question".into(),
            text: vec!["Our terms have changed. Do you accept them?".into(), String::new()],
            choices: vec![("1. Accept and share my data".into(), true), ("2. Not now".into(), false)],
            hint: "enter to confirm · esc to cancel",
        };
        loop {
            if let Err(stop) = self.choose(&dialog).await {
                return stop;
            }
        }
    }

    async fn usage(&mut self) -> Result<(), Stop> {
        self.process.witness(Record::UsageProbe { screen: true });
        let frames = match self.process.script.usage_screen {
            UsageScreen::Ready => vec![(Usage::Loaded(None), None)],
            UsageScreen::NeverLoads => vec![(Usage::Loading, None)],
            UsageScreen::NoPercentages => vec![(Usage::NoPercentages, None)],
            UsageScreen::LoadsAfterMs(ms) => {
                vec![
                    (Usage::Loading, Some(ms)),
                    (Usage::Loaded(Some(10)), Some(100)),
                    (Usage::Loaded(Some(37)), None),
                ]
            }
        };
        for (usage, shown_ms) in frames {
            self.paint(&self.skin.usage_panel(self.process, usage));
            let Some(ms) = shown_ms else { break };
            if let Ok(closed) = timeout(Duration::from_millis(ms), self.escape()).await {
                return closed;
            }
        }
        self.escape().await
    }

    async fn escape(&mut self) -> Result<(), Stop> {
        while self.key().await? != Key::Escape {}
        Ok(())
    }
}
