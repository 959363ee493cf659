//! The TUIs, on a real terminal.

use iop_fake_clis::Record;
use serde_json::json;

use crate::home::{Home, Running};

const QUERY: &str = "\x1b]7501;?\x07";

fn submit(tui: &mut Running, text: &str) {
    tui.type_in(&format!("\x1b[200~{text}\x1b[201~\r"));
}

fn claude(home: &Home, flags: &str) -> Running {
    let mut tui = home.start_on_terminal(&format!("claude {flags}"));
    tui.until(QUERY);
    tui.type_in(QUERY);
    tui
}

#[test]
fn only_a_paste_submits_and_only_the_hook_has_a_long_answer() {
    let home = Home::new();
    let mut tui = claude(&home, r#"--settings '{"hooks":{"Stop":[{"hooks":[{"command":"cat >> hook"}]}]}}'"#);
    tui.until("state=idle");
    tui.type_in("typed\ntyped\r\x15");
    submit(&mut tui, "!touch x");
    submit(&mut tui, "[[lines 300]]");
    assert!(!tui.until("state=done").contains("line\x1b[1C150"));
    assert!(home.read("hook").contains(r"line 149\nline 150\n"));
    assert_eq!(home.last_request().history, []);
    assert!(home.records().contains(&Record::ShellEscape { command: "touch x".into() }));
    submit(&mut tui, " /clear");
    assert_eq!(tui.exit_code(), 3);
}

#[test]
fn trust_is_refused_by_default_and_remembered_once_given() {
    let home = Home::scripted(json!({"trust_dialog": true}));
    let mut refused = claude(&home, "");
    refused.until("state=blocked");
    refused.type_in("\r");
    assert_eq!(refused.exit_code(), 1);

    let mut accepted = claude(&home, "");
    accepted.type_in("\x1b[B\r");
    accepted.until("state=idle");
    assert!(!claude(&home, "").until("state=idle").contains("Trust"));
}

#[test]
fn dialogs_witness_their_keys() {
    let home = Home::new();
    let mut tui = claude(&home, "--permission-mode manual");
    submit(&mut tui, "[[tool ls]]");
    tui.until("state=blocked");
    tui.type_in("\x1b");
    tui.until("state=idle");
    assert!(home.records().contains(&Record::Permission { allowed: false }));
    submit(&mut tui, "[[dialog]]");
    tui.until("kind=question");
    tui.type_in("\r");
    tui.until("kind=question");
    assert!(home.records().contains(&Record::DialogKey { dialog: "unknown".into(), key: "Enter".into() }));
}

#[test]
fn an_older_tui_signals_nothing_and_repaints_its_usage() {
    let home = Home::scripted(json!({"older_tui": true, "usage_screen": {"loads_after_ms": 10}}));
    let mut tui = home.start_on_terminal("claude");
    assert!(!tui.shows("Try").contains("7501"));
    tui.type_in("\x15/usage\r");
    for text in ["Loading", "10% used", "Resets 10am (Asia/Seoul)", "37% used"] {
        tui.shows(text);
    }
    tui.type_in("\x1b\x15/exit\r");
    assert_eq!(tui.exit_code(), 0);
}

#[test]
fn codex_notifies_and_shows_its_status() {
    let home = Home::new();
    let mut tui = home.start_on_terminal(r#"codex -c 'notify=["sh", "-c", "(printf %s $0; echo) >> hook"]'"#);
    tui.until("state=idle:app=codex");
    submit(&mut tui, " /help");
    tui.until("state=done");
    let notices = home.read("hook");
    assert_eq!(notices.lines().count(), 2, "one is the hidden thread's");
    assert!(notices.ends_with("\"last-assistant-message\":\"reply:/help\"}\n"), "{notices}");
    submit(&mut tui, "/status");
    tui.shows("98% left (resets 18:38)");
    tui.shows("22% left (resets 10:20 on 8 May)");
}
