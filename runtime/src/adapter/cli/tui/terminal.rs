//! A TUI on its PTY: what it shows, what it has signalled, and the way to its input box.

use std::path::PathBuf;
use std::time::Duration;

use super::git_boundary::make_git_boundary;
use crate::adapter::cli::child::Child;
use crate::adapter::cli::profile::Profile;
use crate::agent::tui::{DOWN, ENTER, Invocation, Press, Tui};
use crate::agent::view::{self, Dialog};
use crate::domain::{ErrorKind, Failure};
use crate::host::TerminalSize;
use crate::terminal::{Screen, Signal, State};

const SIZE: TerminalSize = TerminalSize { columns: 120, rows: 50 };
/// A screen that has not changed for this long is fully drawn.
pub const DRAWN: Duration = Duration::from_millis(300);
/// With no signal to say so, how long a TUI must be silent to count as started. It draws its input
/// box at once, and may replace that with a dialog a second later.
const STARTED: Duration = Duration::from_millis(1500);
/// How long a TUI may take to act on a key, or to send a signal that is due.
pub const REACTION_TIME_MAX: Duration = Duration::from_secs(5);
const START_TIME_MAX: Duration = Duration::from_secs(60);
const MOVES_MAX: usize = 8;

pub struct Terminal {
    pub tui: &'static dyn Tui,
    pub child: Child,
    pub screen: Screen,
    /// What is in view.
    pub lines: Vec<String>,
    /// Its latest signal. `None` for a version that sends none.
    pub signal: Option<Signal>,
    pub signal_count: u64,
    /// What `signal_count` was after the latest `working`.
    pub count_at_working: u64,
    offers_signals: bool,
    has_started: bool,
    changed_at: Duration,
    signalled_at: Duration,
    command: String,
    folder: PathBuf,
    home: Option<String>,
    startup_silence: Duration,
}

impl Terminal {
    pub async fn spawn(
        profile: &Profile,
        tui: &'static dyn Tui,
        invocation: Invocation,
        folder: PathBuf,
    ) -> Result<Self, Failure> {
        make_git_boundary(&profile.node, &folder)?;
        let mut command = profile.command(invocation.args, &folder);
        profile.put_on_terminal(&mut command, "xterm-256color", SIZE);
        profile.suggest(&mut command, invocation.env);
        Ok(Self {
            tui,
            child: profile.spawn(command, None).await?,
            screen: Screen::new(SIZE),
            lines: Vec::new(),
            signal: None,
            signal_count: 0,
            count_at_working: 0,
            offers_signals: false,
            has_started: false,
            changed_at: Duration::ZERO,
            signalled_at: Duration::ZERO,
            command: profile.config.command.clone(),
            folder,
            home: profile.env.get("HOME").cloned(),
            startup_silence: profile.config.startup_idle_timeout.max(STARTED),
        })
    }

    /// Takes in its next output, or returns after a while without any, so that the caller can look
    /// at the time. The error is its end. Safe to cancel.
    pub async fn step(&mut self) -> Result<(), Failure> {
        let wait = (self.still_for() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1));
        self.read(Some(wait)).await
    }

    /// Keeps the screen up to date until the process ends. Safe to cancel.
    pub async fn drain(&mut self) {
        while self.read(None).await.is_ok() {}
    }

    async fn read(&mut self, wait: Option<Duration>) -> Result<(), Failure> {
        let heard = match self.child.read_within(wait).await {
            Ok(Some(bytes)) => self.screen.feed(bytes),
            Ok(None) => return Ok(()),
            Err(stopped) => return Err(self.failure(ErrorKind::Crashed, &stopped.to_string())),
        };
        self.child.send(&heard.reply);
        self.offers_signals |= heard.offers_signals;
        heard.signals.into_iter().for_each(|signal| self.on_signal(signal));
        let lines = self.screen.lines();
        if lines != self.lines {
            (self.lines, self.changed_at) = (lines, self.age());
        }
        Ok(())
    }

    fn on_signal(&mut self, mut signal: Signal) {
        // A signal with an id is about one part of the program, which matters only while it is blocked.
        if !signal.id.is_empty() && signal.state != State::Blocked {
            if self.signal.as_ref().is_none_or(|last| last.id != signal.id) {
                return;
            }
            signal.state = State::Clear;
        }
        self.signal_count += 1;
        if signal.state == State::Working {
            self.count_at_working = self.signal_count;
        }
        self.signal = Some(signal);
        (self.signalled_at, self.changed_at) = (self.age(), self.age());
    }

    /// The clock of all its timers. See [`Child::age`].
    pub fn age(&self) -> Duration {
        self.child.age()
    }

    pub fn since_signal(&self) -> Duration {
        self.age() - self.signalled_at
    }

    pub fn state(&self) -> Option<State> {
        self.signal.as_ref().map(|signal| signal.state)
    }

    /// Since the screen or the state last changed, or a key was pressed.
    pub fn still_for(&self) -> Duration {
        self.age() - self.changed_at
    }

    pub fn press(&mut self, keys: &str) {
        self.child.send(keys.as_bytes());
        self.changed_at = self.age();
    }

    /// Whether `condition` came to hold within `time`.
    pub async fn wait(
        &mut self,
        time: Duration,
        mut condition: impl FnMut(&Self) -> bool,
    ) -> Result<bool, Failure> {
        let began = self.age();
        while !condition(self) {
            if self.age() - began >= time {
                return Ok(false);
            }
            self.step().await?;
        }
        Ok(true)
    }

    /// The dialog on the screen, once it has stopped changing. The rest of the screen may blink.
    pub async fn drawn_dialog(&mut self) -> Result<Option<Dialog>, Failure> {
        let (mut seen, mut since) = (None, self.age());
        self.wait(REACTION_TIME_MAX, |terminal| {
            let dialog = Dialog::on(&terminal.lines);
            if dialog != seen {
                (seen, since) = (dialog, terminal.age());
            }
            terminal.age() - since >= DRAWN && (seen.is_some() || terminal.state() != Some(State::Blocked))
        })
        .await?;
        Ok(seen)
    }

    /// Returns once a prompt would land in the input box. Safe to cancel.
    pub async fn reach_input_box(&mut self) -> Result<(), Failure> {
        let began = self.age();
        loop {
            let has_dialog = self.state() == Some(State::Blocked) || Dialog::on(&self.lines).is_some();
            if !has_dialog && self.child.is_intact() && self.is_ready() {
                self.has_started = true;
                return Ok(());
            }
            if self.age() - began > START_TIME_MAX {
                let what = format!("showed no input box within {} s", START_TIME_MAX.as_secs());
                return Err(self.failure(ErrorKind::Agent, &what));
            }
            if has_dialog {
                self.pass_dialog().await?;
            }
            self.step().await?;
        }
    }

    fn is_ready(&self) -> bool {
        match self.state() {
            Some(State::Working | State::Blocked) => false,
            // A first signal can come just before the dialog that follows it.
            Some(State::Idle | State::Done | State::Error) => {
                self.has_started || self.since_signal() >= DRAWN
            }
            None | Some(State::Clear) => {
                let is_silent = self.child.silent_for() >= self.startup_silence && !self.offers_signals;
                let is_still = self.still_for() >= self.startup_silence.max(REACTION_TIME_MAX);
                self.has_started
                    || (is_silent || is_still) && view::shows_ready(&self.lines, self.tui.looks())
            }
        }
    }

    /// Answers the question whether to trust its own folder. Any other dialog is an error.
    async fn pass_dialog(&mut self) -> Result<(), Failure> {
        let dialog = self.drawn_dialog().await?;
        if dialog.is_none() && self.state() != Some(State::Blocked) {
            return Ok(());
        }
        let is_trust =
            !self.has_started && view::asks_to_trust(&self.lines, &self.folder, self.home.as_deref());
        match dialog {
            Some(dialog) if is_trust && self.choose(dialog.clone(), agree).await? => Ok(()),
            _ => Err(self.unknown_dialog()),
        }
    }

    /// Works a dialog one key at a time, and checks each on the screen, so that Enter never lands on
    /// another choice than the one meant. False where it stays open.
    pub async fn choose(
        &mut self,
        mut dialog: Dialog,
        next: impl Fn(&Dialog) -> Option<Press>,
    ) -> Result<bool, Failure> {
        for _ in 0..MOVES_MAX {
            let signal_count = self.signal_count;
            let keys = match next(&dialog) {
                Some(Press::Move(keys)) => keys,
                Some(Press::Confirm(keys)) => {
                    self.press(&keys);
                    let is_closed = |terminal: &Self| match terminal.state() {
                        Some(State::Blocked) => terminal.signal_count != signal_count,
                        Some(_) => true,
                        None => Dialog::on(&terminal.lines).as_ref() != Some(&dialog),
                    };
                    // A dialog that another follows at once may be closed with no signal.
                    return Ok(self.wait(REACTION_TIME_MAX, is_closed).await?
                        || Dialog::on(&self.lines).as_ref() != Some(&dialog));
                }
                None => break,
            };
            self.press(keys);
            let has_moved = |now: &Dialog| now.chosen != dialog.chosen;
            self.wait(REACTION_TIME_MAX, |t| Dialog::on(&t.lines).is_some_and(|now| has_moved(&now))).await?;
            match self.drawn_dialog().await?.filter(has_moved) {
                Some(now) => dialog = now,
                None => break,
            }
        }
        Ok(false)
    }

    pub fn unknown_dialog(&self) -> Failure {
        let what = format!(
            "shows a dialog that iop does not answer; start it yourself in {} on the node, and answer it there",
            self.folder.display()
        );
        self.failure(ErrorKind::Agent, &what)
    }

    /// Says `what` it did, and what it shows.
    pub fn failure(&self, kind: ErrorKind, what: &str) -> Failure {
        let (command, screen) = (&self.command, view::shown(&self.lines));
        let screen = if screen.is_empty() { screen } else { format!(". Its screen:\n{screen}") };
        Failure::new(kind, format!("`{command}` {what}{screen}"))
    }
}

/// The next key towards a dialog's plain Yes.
pub fn agree(dialog: &Dialog) -> Option<Press> {
    if dialog.is_on_yes() {
        Some(Press::Confirm(ENTER.to_owned()))
    } else {
        dialog.chosen.starts_with("No").then_some(Press::Move(DOWN))
    }
}
