use insta::assert_snapshot;
use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::agent::view::tests::{Recording, recordings, seeded};
use crate::host::TerminalSize;
use crate::terminal::Screen;

/// Each is what a TUI writes, with `\n` for its `\r\n`.
const SCREENS: &[(&str, &str)] = &[
    (
        "claude",
        "Current session\n█ 2% used\nResets 10am (Asia/Seoul)\n\n\
         Current week (all models)\n0% used\nResets May 16, 6pm (Asia/Seoul)",
    ),
    ("spaces as cursor moves", "Current\x1b[1Csession\n2%\x1b[1Cused\nResets\x1b[1C10am\x1b[1C(Asia/Seoul)"),
    (
        "codex",
        "5h limit: [████] 98% left (resets 18:38)\nWeekly limit: [█░░░] 22% left (resets 10:20 on 8 May)",
    ),
    (
        "codex in a frame, with resets below",
        "│  Context window:  61% left (100K used / 258K) │\n│  5h limit:  [██░] 70% left │\n\
         │             (resets 18:38) │\n│  Weekly limit: [█░░] 22% left (resets 10:20 │\n│     on 8 May) │\n\
         │  GPT-5-Spark limit: │\n│  5h limit: [███] 100% left │\n  61% context left",
    ),
    (
        "more windows, and paid usage",
        "Current session\n██ 12.5% used\n\nCurrent week (all models)\n█ 40% used\nResets May 16, 6pm\n(Asia/Seoul)\n\n\
         Current week (Sonnet only)\n100% used\n\nExtra usage\n████ 100% used\n$5 / $5 spent · Resets Jun 1 (UTC)",
    ),
    ("a narrow layout", "Current session · Resets 10am (Asia/Seoul)\n█████\n37% used"),
    (
        "other words",
        "Monthly quota: 55% remaining, resets in 3d 4h\nOpus: [█░] used: 30%\nDaily requests  7 % left (resets )",
    ),
    ("no labels", "[██░] 80% left\n[█░░] 30% left (resets 10:20 on 8 May)"),
    (
        "percentages that are not quota",
        "⚠ weekly limit: 22% left · /status\nContext left until auto-compact: 8%\nContext\n80% left\n\
         Disk: 40% used\n45% of your usage came from subagents",
    ),
    ("no percentages", "Current session\nUsage is managed by your organization"),
    ("loading", "Loading usage data…"),
    ("refreshing", "Current session\n10% used\n\nRefreshing usage…"),
    ("painted over", "Loading…\r\x1b[KCurrent session\n10% used\r37"),
    ("failed", "Error: Failed to load usage data"),
];

fn calendar(now: &str, zone: Option<&str>) -> Calendar {
    Calendar { now: now.parse().unwrap(), zone: zone.map(str::to_owned) }
}

fn read(output: &str, columns: u16, read_bytes: usize) -> Panel {
    let mut screen = Screen::new(TerminalSize { columns, rows: 50 });
    for read in output.replace('\n', "\r\n").as_bytes().chunks(read_bytes) {
        screen.feed(read);
    }
    Panel::read(&screen.transcript(), &calendar("2026-05-11T22:00:00Z", None))
}

fn rendered(panel: &Panel) -> String {
    let mut lines: Vec<_> =
        panel.windows.iter().map(|window| serde_json::to_string(window).unwrap()).collect();
    lines.extend((panel.loading != Loading::No).then(|| format!("loading: {:?}", panel.loading)));
    lines.extend(panel.error.iter().map(|error| format!("error: {error}")));
    lines.iter().map(|line| format!("  {line}\n")).collect()
}

#[test]
fn screens() {
    let each =
        |(name, output): &(&str, &str)| format!("{name}\n{}", rendered(&read(output, 100, usize::MAX)));
    assert_snapshot!(SCREENS.iter().map(each).collect::<String>());
}

#[track_caller]
fn assert_as_expected(windows: &[Window], recording: &Recording) {
    let expected = [("five_hour", 300), ("seven_day", 10_080)]
        .map(|(key, minutes)| (&recording.expected["quota"][key], minutes))
        .into_iter()
        .filter(|(window, _)| !window.is_null())
        .map(|(window, minutes)| {
            let remaining = 100.0 - window["used_percent"].as_f64().unwrap();
            let at = window["resets_at"].as_str().map(|at| at.parse().unwrap());
            (Some(minutes), remaining, at, window["resets_text"].as_str())
        });
    let read = windows.iter().map(|w| (w.minutes, w.remaining_percent, w.resets_at, w.resets.as_deref()));
    assert_eq!(read.collect::<Vec<_>>(), expected.collect::<Vec<_>>(), "{}", recording.name);
}

#[test]
fn recorded_usage() {
    let calendar = calendar("2026-12-25T19:50:00Z", Some("UTC"));
    let mut snapshot = String::new();
    for recording in recordings("usage") {
        let text = String::from_utf8_lossy(&recording.bytes);
        let mut panel = Panel::default();
        snapshot += &format!("{}\n", recording.name);
        if recording.name.ends_with(".jsonl") {
            let quota = recording.agent.quota().unwrap();
            let reply = text.lines().filter_map(|line| quota.reply(line)).next_back().unwrap();
            match (reply, &recording.expected["why"]) {
                (Reply::Windows(windows), Value::Null) => panel.windows = windows,
                (reply @ Reply::NoPlan, why) if why == "not_a_subscription" => {
                    snapshot += &format!("  {reply:?}\n")
                }
                (reply @ Reply::Failed(_), why) if why == "fetch_failed" => {
                    snapshot += &format!("  {reply:?}\n")
                }
                (reply, why) => panic!("{}: {reply:?} for {why}", recording.name),
            }
        } else if recording.name.ends_with(".txt") {
            panel = Panel::read(&text.lines().map(str::to_owned).collect::<Vec<_>>(), &calendar);
        } else {
            panel = Panel::read(&recording.played(usize::MAX).0.lines(), &calendar);
        }
        assert_as_expected(&panel.windows, &recording);
        snapshot += &rendered(&panel);
    }
    assert_snapshot!(snapshot);
}

proptest! {
    #![proptest_config(seeded(128))]

    #[test]
    fn a_reading_depends_on_neither_width_nor_reads(
        (_, output) in prop::sample::select(SCREENS),
        columns in 30..200_u16,
        read_bytes in 1..40_usize,
    ) {
        prop_assert_eq!(read(output, columns, read_bytes), read(output, 100, usize::MAX));
    }

    #[test]
    fn any_screen_gives_sound_windows(
        output in "(Current week|5h limit|[0-9]{1,4}|% used|% left| |\n|\\(|\\)|resets |in |pm|:|█|é|·|\\(UTC\\)){0,40}"
    ) {
        for window in read(&output, 40, 7).windows {
            prop_assert!((0.0..=100.0).contains(&window.remaining_percent) && !window.label.is_empty());
            prop_assert_ne!(window.resets.as_deref(), Some(""));
        }
    }
}
