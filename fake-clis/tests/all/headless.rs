//! One-shot runs.

use std::collections::BTreeSet;
use std::path::Path;

use iop_fake_clis::{DENIED, Record, answer};
use serde_json::{Value, json};

use crate::home::Home;

const CLAUDE: &str = "claude -p --output-format stream-json --verbose --include-partial-messages";
const CODEX: &str = "codex exec --json --skip-git-repo-check";
const GEMINI: &str = "gemini --output-format stream-json";
const OPENCODE: &str = "opencode run --format json";
const CLINE: &str = "cline --json --act ' '";
const AGENTS: [&str; 5] = [CLAUDE, CODEX, GEMINI, OPENCODE, CLINE];

fn last_answer(home: &Home) -> Option<String> {
    home.records().into_iter().rev().find_map(|record| match record {
        Record::Answered { answer, .. } => Some(answer),
        _ => None,
    })
}

fn field_paths(lines: &str) -> BTreeSet<String> {
    fn walk(value: &Value, path: &str, paths: &mut BTreeSet<String>) {
        paths.insert(format!("{path}:{}", value["type"]));
        value.as_array().into_iter().flatten().for_each(|item| walk(item, path, paths));
        for (key, field) in value.as_object().into_iter().flatten() {
            walk(field, &format!("{path}.{key}"), paths);
        }
    }
    let mut paths = BTreeSet::new();
    lines.lines().flat_map(serde_json::from_str).for_each(|line: Value| walk(&line, "", &mut paths));
    paths
}

#[test]
fn every_field_and_type_is_in_a_recording() {
    for line in AGENTS {
        let agent =
            Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(line.split(' ').next().unwrap());
        let files = agent.read_dir().unwrap().flat_map(|version| version.unwrap().path().read_dir().unwrap());
        let recorded: String = files.flat_map(|file| std::fs::read_to_string(file.unwrap().path())).collect();
        let prompts = ["hello", "[[tool ls]]", "[[http 401]]", "[[http 429]]", "[[drop]]"];
        let faked = field_paths(&prompts.map(|prompt| Home::new().run(line, prompt).stdout).concat());
        assert!(faked.len() > 10, "{line}");
        assert_eq!(&faked - &field_paths(&recorded), BTreeSet::new(), "{line}");
    }
}

#[test]
fn each_gives_the_answer_that_checkers_expect() {
    for line in AGENTS {
        for prompt in
            ["- 안녕 [[split]] [[garbage]] [[think]]", "[[lines 3]]", "[[flood 50]]", "[[bytes 70000]]"]
        {
            let home = Home::new();
            assert_eq!(home.run(line, prompt).code, 0, "{line}: {prompt}");
            assert_eq!(last_answer(&home), answer(prompt), "{line}");
        }
    }
    assert_eq!(answer("[[lines 2]]").unwrap(), "line 1\nline 2");
    assert_eq!(answer("[[flood 2]]").unwrap(), "reply:[[flood 2]] 1 2");
    assert_eq!(answer("[[tool echo [a]]] b").unwrap(), "done:[a]");
    assert_eq!(answer("[[exit 0]]"), None);
}

#[test]
fn flags_and_values_that_the_real_one_lacks_are_refused() {
    let unknown = AGENTS.map(|line| format!("{line} --no-such-flag"));
    let wrong =
        ["claude -p --permission-mode yolo", "codex app-server --ignore-user-config", "codex -a always"];
    for line in unknown.iter().map(String::as_str).chain(wrong).chain(["gemini --approval-mode edits"]) {
        let home = Home::new();
        let finished = home.run(line, "hello");
        assert!(
            finished.stderr.contains(line.rsplit([' ', '-']).next().unwrap()),
            "{line}: {}",
            finished.stderr
        );
        assert!(matches!(home.records()[..], [Record::Exited { code: 1 | 2 }]), "{line}");
    }
}

#[test]
fn version_and_help_ignore_the_script() {
    let home = Home::scripted(json!({"exit_at_start": 7}));
    assert_eq!(home.run("claude --version", "").stdout, "2.1.358 (Claude Code)\n");
    assert!(home.run("opencode acp --help", "").stdout.contains("--pure"));
    assert_eq!(home.run(CLAUDE, "hello").code, 7);
}

#[test]
fn tools_obey_the_permission_mode() {
    let cases = [
        (CLAUDE, "", "[[edit a]]", false),
        (CLAUDE, "--permission-mode acceptEdits", "[[edit a]]", true),
        (CLAUDE, "--permission-mode acceptEdits", "[[edit ../a]]", false),
        (CLAUDE, "--allowedTools Bash", "[[tool ls]]", true),
        (CODEX, "-s read-only", "[[edit a]]", false),
        (CODEX, "-s workspace-write", "[[edit a]]", true),
        (GEMINI, "--approval-mode auto_edit", "[[tool ls]]", false),
        (GEMINI, "--approval-mode yolo", "[[tool ls]]", true),
        (OPENCODE, "", "[[tool ls]]", true),
        (CLINE, "", "[[edit /outside]]", true),
        (CLINE, "--auto-approve false", "[[tool ls]]", false),
    ];
    for (line, flags, prompt, allowed) in cases {
        let home = Home::new();
        home.run(&format!("{line} {flags}"), prompt);
        assert_eq!(
            last_answer(&home),
            if allowed { answer(prompt) } else { Some(DENIED.into()) },
            "{line} {flags}"
        );
    }
}

#[test]
fn a_half_right_chat_recipe_shows_tools_and_files() {
    let home = Home::new();
    home.write("CLAUDE.md", "canary");
    home.run(&format!("{CLAUDE} --disallowedTools Bash,Edit,Write,Read"), "hello");
    assert_eq!(home.last_request().tools.len(), 18);
    home.run(&format!("{CLAUDE} --tools '' --safe-mode"), "see @CLAUDE.md");
    assert_eq!((home.last_request().tools, home.last_request().context), (vec![], vec!["canary".into()]));

    home.run(&format!("{GEMINI} --policy deny.toml"), "hello");
    assert!(!home.last_request().tools.is_empty());
    home.write("deny.toml", "[[rule]]\ntoolName = \"*\"\ndecision = \"deny\"\n");
    home.run(&format!("{GEMINI} --policy deny.toml"), "hello");
    assert!(home.last_request().tools.is_empty());
}

#[test]
fn a_conversation_resumes_in_another_process() {
    let (home, id) = (Home::new(), "11111111-1111-4111-8111-111111111111");
    assert!(home.run(&format!("{CLAUDE} --resume {id}"), "two").stdout.contains("No conversation found"));
    home.run(&format!("{CLAUDE} --session-id {id}"), "one");
    home.run(&format!("{CLAUDE} --resume {id}"), "two");
    let history: Vec<_> = home.last_request().history.into_iter().map(|message| message.text).collect();
    assert_eq!(history, ["one", "reply:one"]);
}

#[test]
fn a_spent_quota_refuses_the_turn_before_it_does_anything() {
    for line in AGENTS {
        let home = Home::scripted(json!({"spent_file": "spent"}));
        assert_eq!(home.run(line, "one").code, 0);
        home.write("spent", "");
        assert_ne!(home.run(line, "two").code, 0, "{line}");
        assert_eq!(home.last_request().prompt, "one");
    }
}

#[test]
fn plain_commands_answer_in_raw_text() {
    let home = Home::new();
    assert_eq!(home.run("fake-once -x hello", "").stdout, "reply:hello\n");
    let died = home.run("fake-once '[[exit 2]]'", "");
    assert_eq!((died.code, died.stdout.as_str()), (2, "repl"));
    let lines = home.run("fake-repl --echo", "a [[late 0]]\nb\n").stdout;
    assert!(
        lines.ends_with("a [[late 0]]\nreply:a [[late 0]]\nlate:a [[late 0]]\r\nb\nreply:b\n"),
        "{lines}"
    );
}
