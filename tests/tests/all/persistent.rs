//! A persistent command with no agent, on pipes and on a terminal.

use iop_tests::{Fleet, Setup, Value, assert_contains, is_alive, json, types_of, wait_until};

const REPLY: &str = r#"while IFS= read -r line; do printf "reply:%s\n" "$line"; done"#;

/// The profiles `pipes` and `terminal`, which both run `script`.
fn setup(script: &str, response_idle_ms: u64) -> Setup {
    let profile = |terminal| {
        json!({
            "command": "sh", "args": ["-c", script], "persistent": true, "terminal": terminal,
            "response_idle_timeout_ms": response_idle_ms, "startup_idle_timeout_ms": 1000,
        })
    };
    Fleet::with_profiles(&json!({"pipes": profile(false), "terminal": profile(true)}).to_string())
}

#[track_caller]
fn assert_answer(run: Value, text: &str) {
    assert_eq!((&run["state"], &run["text"]), (&json!("complete"), &json!(text)), "{run:#}");
}

#[track_caller]
fn assert_refused(run: Value, kind: &str, words: &str) {
    assert_eq!(run["error"]["kind"], kind, "{run:#}");
    assert_contains(run["error"]["message"].as_str().unwrap(), words);
}

#[test]
fn the_answer_has_no_banner_escape_or_newline() {
    let fleet = setup(&format!(r#"stty -echo 2>/dev/null; printf '\033[1mbanner\n'; {REPLY}"#), 200).start();
    for target in ["pipes", "terminal"] {
        assert_answer(fleet.api.ask(target, "hello"), "reply:hello");
        assert_answer(fleet.api.ask(target, "안녕\n"), "reply:안녕");
    }
}

#[test]
fn the_timer_starts_at_the_reply_and_not_at_the_echo() {
    let slow = r#"while IFS= read -r line; do sleep 0.2; printf "reply:%s\n" "$line"; done"#;
    for script in [slow.to_owned(), format!("stty -echo 2>/dev/null; {slow}")] {
        let fleet = setup(&script, 50).start();
        for target in ["pipes", "terminal"] {
            let prompts = ["one", "two", "three"];
            let ids = prompts.map(|prompt| fleet.api.submit(json!({"target": target, "prompt": prompt})));
            for (id, prompt) in ids.iter().zip(prompts) {
                assert_answer(fleet.api.ended(id), &format!("reply:{prompt}"));
            }
        }
    }
}

#[test]
fn an_answer_that_repeats_the_prompt_is_kept() {
    for script in ["cat", "stty -echo 2>/dev/null; cat"] {
        let fleet = setup(script, 200).start();
        assert_answer(fleet.api.ask("pipes", "hello"), "hello");
        assert_answer(fleet.api.ask("terminal", "hello"), "hello");
    }
}

#[test]
fn output_after_a_timeout_or_a_cancel_never_reaches_the_next_run() {
    let script = r#"while IFS= read -r line; do
        if [ "$line" = wait ]; then
            echo $$ > "$HOME/waiting"
            until [ -e "$HOME/gate" ]; do sleep 0.05; done
        fi
        printf "reply:%s\n" "$line"
    done"#;
    let fleet = setup(script, 200).start();
    for (target, cancels) in [("pipes", false), ("terminal", false), ("pipes", true), ("terminal", true)] {
        let _ = ["home/gate", "home/waiting"].map(|file| std::fs::remove_file(fleet.path(file)));
        let limit = if cancels { 60 } else { 2 };
        let id = fleet.api.submit(json!({"target": target, "prompt": "wait", "timeout_sec": limit}));
        wait_until("the command to wait", || fleet.read("home/waiting").ends_with('\n'));
        if cancels {
            fleet.api.cancel(&id);
        }
        assert_eq!(fleet.api.ended(&id)["error"]["kind"], if cancels { "cancelled" } else { "timeout" });
        fleet.write("home/gate", "");
        assert_answer(fleet.api.ask(target, "next"), "reply:next");
        assert!(!is_alive(fleet.read("home/waiting").trim().parse().unwrap()));
    }
}

#[test]
fn output_between_runs_is_drained_and_dropped() {
    let script = r#"while IFS= read -r line; do
        printf "reply:%s\n" "$line"
        if [ "$line" = first ]; then
            until [ -e "$HOME/gate" ]; do sleep 0.05; done
            seq 50000
            touch "$HOME/printed"
        fi
    done"#;
    let fleet = setup(script, 200).start();
    for target in ["pipes", "terminal"] {
        let _ = ["home/gate", "home/printed"].map(|file| std::fs::remove_file(fleet.path(file)));
        assert_answer(fleet.api.ask(target, "first"), "reply:first");
        fleet.write("home/gate", "");
        wait_until("more than a pipe holds to be printed", || fleet.path("home/printed").exists());
        assert_answer(fleet.api.ask(target, "second"), "reply:second");
    }
}

#[test]
fn any_exit_fails_the_run_and_keeps_its_text() {
    let fleet = setup(r#"read -r code; printf 'before-exit\n'; exit "$code""#, 30_000).start();
    for target in ["pipes", "terminal"] {
        for code in ["2", "0"] {
            let run = fleet.api.ask(target, code);
            assert_eq!((&run["state"], &run["text"]), (&json!("failed"), &json!("before-exit")), "{run:#}");
            assert!(!types_of(&fleet.api.events(run["id"].as_str().unwrap())).contains(&"complete"));
            assert_refused(run, "crashed", &format!("exited with code {code}"));
        }
    }
}

#[test]
fn a_failed_write_fails_the_run() {
    let fleet = setup(r#"exec <&-; touch "$HOME/closed"; sleep 600"#, 200).start();
    wait_until("the input to be closed", || fleet.path("home/closed").exists());
    assert_refused(fleet.api.ask("pipes", "hello"), "crashed", "stopped taking input");
}

#[test]
fn a_process_that_died_while_idle_is_replaced() {
    let fleet = setup("while read -r line; do echo $$ $PPID; done", 200).start();
    for target in ["pipes", "terminal"] {
        let pids = || fleet.api.ask(target, "who")["text"].as_str().unwrap().to_owned();
        let first = pids();
        assert_eq!(pids(), first);
        let (pid, guard) = first.split_once(' ').unwrap();
        fleet.program("/bin/sh", &["-c", &format!("kill -9 {pid}")]).run("").success();
        wait_until("the node to reap it", || !is_alive(guard.parse().unwrap()));
        let second = pids();
        assert!(!second.is_empty() && second != first, "{second}");
    }
}

#[test]
fn a_long_or_many_lined_prompt_arrives_whole_or_is_refused() {
    let fleet = setup(r#"while IFS= read -r line; do echo "${#line}"; done"#, 1000).start();
    let line = |bytes| "x".repeat(bytes);
    assert_answer(fleet.api.ask("pipes", &line(300_000)), "300000");
    assert_answer(fleet.api.ask("pipes", "a\x03b"), "3");
    assert_answer(fleet.api.ask("terminal", &line(1000)), "1000");
    assert_answer(fleet.api.ask("terminal", "a\r\n\nbcd"), "1\n0\n3");
    assert_refused(fleet.api.ask("terminal", &line(5000)), "invalid", "a line of 5000 bytes");
    assert_refused(fleet.api.ask("terminal", "a\x03b"), "invalid", "U+0003");
    assert_answer(fleet.api.ask("terminal", "ab"), "2");
}

#[test]
fn a_terminal_that_does_not_edit_lines_takes_a_long_one() {
    let fleet =
        setup(r#"stty -icanon -echo 2>/dev/null; while read -r line; do echo "${#line}"; done"#, 200).start();
    assert_answer(fleet.api.ask("terminal", &"x".repeat(20_000)), "20000");
}

#[test]
fn a_terminal_says_that_it_cannot_redraw() {
    let fleet = setup(r#"while read -r line; do echo "$TERM $COLUMNS."; done"#, 200);
    let fleet = fleet.env("TERM", "xterm").env("COLUMNS", "80").start();
    assert!(fleet.api.ask("terminal", "which")["text"].as_str().unwrap().starts_with("dumb "));
    assert_answer(fleet.api.ask("pipes", "which"), "xterm 80.");
}

#[test]
fn another_folder_or_a_system_prompt_is_unsupported() {
    let fleet = setup(REPLY, 200).start();
    std::fs::create_dir(fleet.workspace().join("inner")).unwrap();
    for (key, value) in [("cwd", "inner"), ("system", "Be brief.")] {
        let id = fleet.api.submit(json!({"target": "pipes", "prompt": "hello", key: value}));
        assert_refused(fleet.api.ended(&id), "unsupported", key);
    }
}

#[test]
fn an_exit_during_start_up_fails_the_node() {
    let profile = "repl: {command: sh, args: [-c, 'echo no licence; exit 0'], persistent: true, terminal: true, \
                   startup_idle_timeout_ms: 30000}";
    let mut fleet = Fleet::with_profiles(profile).build();
    fleet.edge.start();
    fleet.node().start();
    let said = fleet.node().wait().failure(1);
    assert_contains(&said, "profile `repl`");
    assert_contains(&said, "exited with code 0");
    assert_contains(&said, "no licence");
}
