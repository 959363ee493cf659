use insta::assert_snapshot;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;
use crate::agent::tui::{Hook, Tui};
use crate::agent::{AGENTS, Agent, named};
use crate::domain::ErrorKind;
use crate::host::TerminalSize;
use crate::terminal::{Screen, Signal};

pub struct Recording {
    pub name: String,
    pub agent: &'static dyn Agent,
    pub bytes: Vec<u8>,
    pub expected: Value,
}

/// Those of the agents with a TUI whose names have `part` in them.
pub fn recordings(part: &str) -> Vec<Recording> {
    let mut found = Vec::new();
    for &agent in AGENTS.iter().filter(|agent| agent.tui().is_some()) {
        let about = agent.about();
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures");
        let folder = fixtures.join(about.name).join(about.tested_version.unwrap());
        let read = |name: &str| std::fs::read(folder.join(name)).unwrap();
        let all: Value = serde_json::from_slice(&read("expected.json")).unwrap();
        for (name, expected) in all["recordings"].as_object().unwrap().iter().filter(|r| r.0.contains(part)) {
            let (bytes, expected) = (read(name), expected.clone());
            found.push(Recording { name: format!("{}/{name}", about.name), agent, bytes, expected });
        }
    }
    found
}

impl Recording {
    pub fn played(&self, read_bytes: usize) -> (Screen, Vec<Signal>) {
        let size = |key: &str| self.expected[key].as_u64().unwrap() as u16;
        let mut screen = Screen::new(TerminalSize { columns: size("cols"), rows: size("rows") });
        let signals = self.bytes.chunks(read_bytes).flat_map(|read| screen.feed(read).signals).collect();
        (screen, signals)
    }
}

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(7501), failure_persistence: None, ..Default::default() }
}

fn lines(text: &str) -> Vec<String> {
    text.replace("===", &"─".repeat(20)).lines().map(str::to_owned).collect()
}

fn tui(agent: &str) -> &'static dyn Tui {
    named(agent).unwrap().tui().unwrap()
}

#[test]
fn recorded_screens() {
    let mut snapshot = String::new();
    for recording in recordings("pty-") {
        let (Recording { name, expected, .. }, tui) = (&recording, recording.agent.tui().unwrap());
        let (screen, signals) = recording.played(usize::MAX);
        let lines = screen.lines();
        let states: Vec<_> =
            signals.iter().map(|signal| format!("{:?}", signal.state).to_lowercase()).collect();
        assert_eq!(Value::from(states.clone()), expected["states"], "{name}");
        for text in expected["screen_contains"].as_array().unwrap() {
            assert!(lines.join("\n").contains(text.as_str().unwrap()), "{name} lacks {text}");
        }
        let answer = expected["prompts"][0]
            .as_str()
            .filter(|_| states.contains(&"done".to_owned()))
            .and_then(|prompt| answer(turn(&[], &lines, prompt)?, tui.looks(), prompt));
        assert_eq!(answer.as_deref(), expected["turns"][0]["text"].as_str(), "{name}");
        let dialog = Dialog::on(&lines);
        let tool = dialog.as_ref().and_then(|dialog| tui.asks_for(dialog, &signals.last().unwrap().message));
        let trust = asks_to_trust(&lines, "/home/user/project".as_ref(), None);
        assert_eq!(trust, name.contains("trust"), "{name}");
        snapshot += &format!(
            "== {name}\nstates: {states:?}\nchosen: {:?}\nasks for: {tool:?}\nanswer: {answer:?}\n{}\n\n",
            dialog.map(|dialog| dialog.chosen),
            shown(&lines)
        );
    }
    assert_snapshot!(snapshot);
}

#[test]
fn a_dialog_is_told_from_an_input_box() {
    for (screen, chosen) in [
        ("Update available\n› 1. Update now\n  2. Skip", Some("Update now")),
        ("│ Pick a theme │\n│ ❯ Dark │\n│   Light │", Some("Dark")),
        ("Claude Code\nNew terms.\nPress Enter to continue", Some("")),
        ("Try the new model? (y/n)", Some("")),
        ("Claude Code\n  1. Yes\n  2. No", Some("")),
        ("❯ 1. Yes, a list\n● 1. No\n===\n❯\n===", None),
        ("===\n❯ Yes, go on\n===\n  ? for shortcuts", None),
        ("Tips:\n 1. Run /init\n│ > Try \"fix lint\" │", None),
        ("OpenAI Codex\n› Ask Codex to do anything\n  GPT-5 default · ~/project", None),
        ("Welcome back!", None),
    ] {
        assert_eq!(Dialog::on(&lines(screen)).map(|dialog| dialog.chosen).as_deref(), chosen, "{screen}");
    }
}

#[test]
fn only_the_folder_itself_is_trusted() {
    for (shown, trusted) in [
        ("/home/me/my work", true),
        ("~/my work", true),
        ("/home/me/my\nwork", true),
        ("/home/m\ne/my work", true),
        ("/home/me", false),
        ("/home/me/my work/inner", false),
        ("/home/me/my work\n\nTrusting will apply to the repository root: /home/me", false),
    ] {
        let screen = lines(&format!("Trust this folder?\n\n{shown}\n\n❯ No, exit"));
        assert_eq!(asks_to_trust(&screen, "/home/me/my work".as_ref(), Some("/home/me")), trusted, "{shown}");
    }
    let repository = lines("Trust this repository?\n/w\n❯ No, exit");
    assert!(asks_to_trust(&repository, "/w".as_ref(), None));
    assert!(!asks_to_trust(&repository, "/w/inner".as_ref(), None));
    assert!(!asks_to_trust(&lines("Trust these hooks?\n/w\n❯ 1. Yes"), "/w".as_ref(), None));
}

#[test]
fn an_answer_on_the_screen_is_this_turns_last_message() {
    let before = lines("❯ hi\n● old\n===\n❯\n===");
    for (now, expected) in [
        (
            "❯ hi\n● old\n❯ go on\n● Bash(ls)\n  ⎿ a\n● one\n\n  two\n\n✻ Done\n===\n❯\n===",
            Some("one\n\ntwo"),
        ),
        ("❯ hi\n● old\n===\n❯ go on\n===", None),
        ("❯ hi\n● old\n❯ go on\n✽ Thinking…\n===\n❯\n===", None),
        ("❯ hi\n● old\n===\n❯\n===", None),
        ("  the end of something long\n===\n❯\n===", None),
        ("❯ hi\n● old\ngo on\nplain reply\n===\n❯\n===", Some("plain reply")),
    ] {
        let read =
            turn(&before, &lines(now), "go on").and_then(|turn| answer(turn, tui("claude").looks(), "go on"));
        assert_eq!(read.as_deref(), expected, "{now}");
    }
}

#[test]
fn an_error_on_the_screen_has_its_kind() {
    for (agent, turn, kind) in [
        ("claude", "  ⎿  You've hit your 5-hour limit · resets 12am (UTC)", Some(ErrorKind::Quota)),
        ("claude", "∷ API Error: 529 Overloaded. If it\n  persists, wait.", Some(ErrorKind::Overloaded)),
        ("claude", "  ⎿  Not logged in · Please run /login", Some(ErrorKind::Auth)),
        ("claude", "  ⎿  API Error: 500 · Retrying\n● the rate limit reached 5 a second", None),
        ("codex", "■ You’ve hit your usage limit. Visit\nhttps://chatgpt.com.", Some(ErrorKind::Quota)),
        ("codex", "■ unexpected status 401 Unauthorized", Some(ErrorKind::Auth)),
        ("codex", "■ stream disconnected\n• fine", None),
    ] {
        assert_eq!(tui(agent).failure(&lines(turn)).map(|failure| failure.kind), kind, "{turn}");
    }
}

#[test]
fn a_prompt_is_padded_or_not_typed_at_all() {
    for (prompt, claude, codex) in [
        ("a\r\n\tb 안녕", Some("a\n\tb 안녕"), Some("a\n\tb 안녕")),
        ("!touch x", Some(" !touch x"), Some(" !touch x")),
        ("see @src", Some("see @src "), Some("see @src ")),
        ("c:\\", Some("c:\\ "), Some("c:\\ ")),
        ("/clear all", None, Some(" /clear all")),
        (" exit", None, Some(" exit")),
        ("a\u{200b}b", None, Some("a\u{200b}b")),
        ("a\x1b[201~\r!id", None, None),
        ("a\u{9b}201~", None, None),
        ("a\x03", None, None),
    ] {
        assert_eq!(tui("claude").literal(prompt).as_deref(), claude, "{prompt:?}");
        assert_eq!(tui("codex").literal(prompt).as_deref(), codex, "{prompt:?}");
    }
}

#[test]
fn a_title_is_no_answer() {
    let notice = |asked: &str| {
        let line = serde_json::json!({
            "type": "agent-turn-complete", "input-messages": ["earlier", asked], "last-assistant-message": "text",
        });
        tui("codex").hook(&line.to_string(), " /hi ")
    };
    assert_eq!(notice("/hi"), Hook::Answered(Some("text".to_owned())));
    assert_eq!(notice("Generate a title for: /hi"), Hook::Other);
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn a_screen_does_not_depend_on_where_reads_split(which: prop::sample::Index, read_bytes in 1..64_usize) {
        let recordings = recordings("pty-");
        let recording = which.get(&recordings);
        let (whole, split) = (recording.played(usize::MAX), recording.played(read_bytes));
        prop_assert_eq!((whole.0.transcript(), whole.1), (split.0.transcript(), split.1));
    }

    #[test]
    fn no_output_panics(output in "(\x1b\\[[0-9;?]{0,6}[@-~]|\x1b\\]7501;|[❯›●•■⎿│─ \r\n\x07]|Yes|1\\. |(?s:.)){0,200}") {
        let mut screen = Screen::new(TerminalSize { columns: 20, rows: 6 });
        screen.feed(output.as_bytes());
        let lines = screen.transcript();
        let _ = (Dialog::on(&lines), asks_to_trust(&lines, "/".as_ref(), Some("/")), turn(&lines, &lines, "Yes"));
        for tui in [tui("claude"), tui("codex")] {
            let _ = (answer(&lines, tui.looks(), "Yes"), tui.failure(&lines), tui.hook(&output, ""));
        }
    }
}
