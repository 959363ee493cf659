//! The usage screen of the agent's TUI.

use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use crate::adapter::cli::profile::Profile;
use crate::adapter::cli::tui::{DRAWN, Terminal};
use crate::agent::quota::{Calendar, Loading, Panel, UsageScreen};
use crate::agent::tui::{ENTER, Tui};
use crate::agent::view::{self, Dialog};
use crate::domain::usage::{Reading, Source};
use crate::domain::{ErrorKind, Failure};
use crate::terminal::State;

/// A TUI may paint the numbers that it remembers, and then the fresh ones over them.
const WINDOWS_SETTLE: Duration = Duration::from_secs(2);
/// For a screen that may not have finished: it has no windows, or still has the word "loading".
const UNFINISHED_SETTLE: Duration = Duration::from_secs(5);
/// Keys that arrive together are taken for a paste, or for one key with Alt.
const KEY_GAP: Duration = Duration::from_millis(100);

pub async fn read(
    profile: &Profile,
    tui: &'static dyn Tui,
    usage: UsageScreen,
    folder: PathBuf,
    deadline: Instant,
) -> Result<Reading, Failure> {
    let mut terminal = Terminal::spawn(profile, tui, usage.invocation.clone(), folder).await?;
    let reading = timeout_at(deadline, async {
        let before = open(&mut terminal, &usage).await?;
        watch(&mut terminal, &before, usage.command, &profile.calendar()).await
    });
    let reading = reading.await.unwrap_or_else(|_| {
        Err(terminal.failure(ErrorKind::Timeout, "did not load its usage screen in time"))
    });
    if reading.is_ok() {
        // The reading stands however this goes.
        let _ = leave(&mut terminal, usage.leave).await;
    }
    terminal.child.end().await;
    reading
}

/// Returns the screen as it was before.
async fn open(terminal: &mut Terminal, usage: &UsageScreen) -> Result<Vec<String>, Failure> {
    terminal.reach_input_box().await?;
    if !usage.clear.is_empty() {
        terminal.press(usage.clear);
        terminal.wait(KEY_GAP, |_| false).await?;
    }
    let before = terminal.lines.clone();
    terminal.press(usage.command);
    let is_typed = |terminal: &Terminal| {
        let mut new_lines = terminal.lines.iter().filter(|line| !before.contains(line));
        new_lines.any(|line| line.contains(usage.command))
    };
    terminal.wait(WINDOWS_SETTLE, is_typed).await?;
    terminal.wait(DRAWN, |_| false).await?;
    if terminal.state() == Some(State::Blocked)
        || !is_typed(terminal) && Dialog::on(&terminal.lines).is_some()
    {
        return Err(terminal.unknown_dialog());
    }
    let typed = terminal.lines.clone();
    terminal.press(ENTER);
    Ok([before, typed].concat())
}

async fn watch(
    terminal: &mut Terminal,
    before: &[String],
    command: &str,
    calendar: &Calendar,
) -> Result<Reading, Failure> {
    let (mut panel, mut since) = (Panel::default(), terminal.age());
    loop {
        terminal.step().await?;
        // What was there before, such as a status line with a percentage, is no part of the answer.
        let is_new = |line: &String| !before.contains(line) && !line.ends_with(command);
        let lines: Vec<_> = terminal
            .screen
            .transcript()
            .into_iter()
            .map(|l| if is_new(&l) { l } else { String::new() })
            .collect();
        let (now, raw) = (Panel::read(&lines, calendar), view::shown(&lines));
        if now != panel || raw.is_empty() {
            (panel, since) = (now, terminal.age());
        }
        let settles = match panel.loading {
            Loading::No if !panel.windows.is_empty() || panel.error.is_some() => WINDOWS_SETTLE,
            Loading::Yes if panel.error.is_none() => continue,
            _ => UNFINISHED_SETTLE,
        };
        if terminal.age() - since < settles {
            continue;
        }
        if let Some(error) = panel.error
            && panel.windows.is_empty()
        {
            return Err(Failure::new(ErrorKind::Agent, format!("the usage screen says: {error}")));
        }
        let raw = panel.windows.is_empty().then_some(raw);
        return Ok(Reading { source: Source::Screen, windows: panel.windows, raw });
    }
}

/// Types the keys that quit it. The error only says that it has exited.
async fn leave(terminal: &mut Terminal, keys: &[&str]) -> Result<(), Failure> {
    for (at, key) in keys.iter().enumerate() {
        terminal.press(key);
        terminal.wait(if at + 1 == keys.len() { DRAWN } else { KEY_GAP }, |_| false).await?;
    }
    Ok(())
}
