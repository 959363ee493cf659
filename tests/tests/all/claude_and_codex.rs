//! Where Claude Code and Codex would call a part of the work the whole. Each test runs on the fakes,
//! and under `just contract` on the real CLIs.

use std::ops::Deref;
use std::path::PathBuf;

use iop_tests::vendor::{Answer, WAYS};
use iop_tests::{Fleet, Setup, Value, assert_contains, binary, json};

use crate::contract::{Login, Real};
use crate::fake_agents::{answer, assert_failed, id, last_request, run};

macro_rules! on_fake_and_real {
    ($test:ident: $($agent:ident),+) => {
        mod $test {
            $(#[test]
            fn $agent() {
                super::$test(super::Cli { agent: stringify!($agent), is_real: false });
            })+

            mod contract {$(
                #[test]
                #[ignore = "needs the real CLI: run `just contract`"]
                fn $agent() {
                    super::super::$test(super::super::Cli { agent: stringify!($agent), is_real: true });
                }
            )+}
        }
    };
}

#[derive(Clone, Copy)]
struct Cli {
    agent: &'static str,
    is_real: bool,
}

/// A fleet with one profile, which has its agent's name.
struct Rig {
    cli: Cli,
    fleet: Box<dyn Deref<Target = Fleet>>,
}

impl Cli {
    fn start(self) -> Rig {
        self.start_with(self.setup())
    }

    fn setup(self) -> Setup {
        Fleet::with_profiles(&format!("{0}: {{agent: {0}}}", self.agent))
    }

    fn start_with(self, setup: Setup) -> Rig {
        let fleet: Box<dyn Deref<Target = Fleet>> = match self.is_real {
            true => Box::new(Real::with(self.agent, Login::Key, setup)),
            false => Box::new(Box::new(setup.fakes(&[self.agent]).start())),
        };
        Rig { cli: self, fleet }
    }

    fn program(self) -> PathBuf {
        if !self.is_real {
            return binary("fake-cli");
        }
        let path = Real::path();
        std::env::split_paths(&path).map(|folder| folder.join(self.agent)).find(|file| file.exists()).unwrap()
    }
}

impl Rig {
    #[track_caller]
    fn run(&self, mut request: Value) -> Value {
        request["target"] = json!(format!("cli/{}", self.cli.agent));
        run(&self.fleet, request)
    }

    /// A call of the compatible API, which offers functions of these names.
    #[track_caller]
    fn call(&self, prompt: &str, functions: &[&str]) -> Answer {
        WAYS[0].send(&self.fleet.api, &self.body(prompt, functions))
    }

    fn body(&self, prompt: &str, functions: &[&str]) -> Value {
        let tool =
            |name| json!({"type": "function", "function": {"name": name, "parameters": {"type": "object"}}});
        let mut body = WAYS[0].body(self.cli.agent, &[prompt]);
        body["tools"] = functions.iter().map(tool).collect();
        body
    }

    fn notices(&self, run: &Value) -> String {
        let events = self.fleet.api.events(id(run));
        events
            .iter()
            .filter(|event| event["type"] == "notice")
            .map(|event| event["message"].to_string())
            .collect()
    }

    /// The model's latest request: the names of its tools, and all of it as text.
    fn last_request(&self) -> (Vec<String>, String) {
        if !self.cli.is_real {
            let (request, _) = last_request(&self.fleet);
            return ([&request.tools[..], &request.functions].concat(), json!(request).to_string());
        }
        let line = self.fleet.read("requests.jsonl").lines().last().unwrap().to_owned();
        let tools = line.parse::<Value>().unwrap()["tools"].take();
        (serde_json::from_value(tools).unwrap(), line)
    }
}

on_fake_and_real!(an_answer_in_several_parts_is_whole: claude);
fn an_answer_in_several_parts_is_whole(cli: Cli) {
    let one_shot = "once: {command: claude, args: [-p, --verbose, --output-format, stream-json], output_format: claude-json}";
    let rig = cli.start_with(Fleet::with_profiles(&format!("claude: {{agent: claude}}\n{one_shot}")));
    for prompt in ["[[halves]]", "[[rethink]]"] {
        for way in [WAYS[0], WAYS[3]] {
            assert_eq!(way.ask(&rig.fleet.api, "claude", prompt).success(), "first half, second half");
        }
        assert_eq!(answer(&rig.fleet.api.ask("cli/once", prompt)), "first half, second half");
    }
}

on_fake_and_real!(a_prompt_that_a_hook_refuses_fails: claude);
fn a_prompt_that_a_hook_refuses_fails(cli: Cli) {
    let rig = cli.start();
    // The fake reads only what a hook prints.
    let refuse = match cli.is_real {
        true => "echo no secrets >&2; exit 2",
        false => r#"echo '{"decision": "block", "reason": "no secrets"}'"#,
    };
    let hook = json!({"type": "command", "command": format!("grep -q password || exit 0; {refuse}")});
    let settings = json!({"hooks": {"UserPromptSubmit": [{"hooks": [hook]}]}});
    rig.fleet.write("home/.claude/settings.json", settings.to_string());

    let turn = |prompt: &str| rig.run(json!({"prompt": prompt, "conversation": "talk"}));
    assert_failed(&turn("my password"), "agent", "refused the prompt: no secrets");
    assert_eq!(answer(&turn("hello")), "reply:hello");
}

on_fake_and_real!(a_call_that_is_not_whole_is_not_handed_over: claude, codex);
fn a_call_that_is_not_whole_is_not_handed_over(cli: Cli) {
    let rig = cli.start();
    let [cut, refused] = match cli.agent {
        "claude" => ["max_tokens", "refusal"],
        _ => ["max_output_tokens", "content_filter"],
    };
    for (prompt, cause) in [
        (r#"[[call weather {"city":"Par]]"#.to_owned(), "`weather` was cut short"),
        (format!("[[call weather {{}}]] [[stop {cut}]]"), cut),
        (format!("[[call weather {{}}]] [[stop {refused}]]"), refused),
        ("[[call weather {}]] [[break]]".to_owned(), "did not finish its reply"),
    ] {
        let reply = rig.call(&prompt, &["weather"]);
        assert!(reply.status == 502 && reply.calls.is_empty(), "{prompt}: {reply:#?}");
        assert_contains(reply.error["message"].to_string(), cause);
    }
}

on_fake_and_real!(a_stream_that_fails_behind_a_call_is_an_error: codex);
fn a_stream_that_fails_behind_a_call_is_an_error(cli: Cli) {
    let reply = cli.start().call("[[call weather {}]] [[fail]]", &["weather"]);
    assert!(reply.status >= 400 && reply.calls.is_empty(), "{reply:#?}");
    assert_contains(reply.error["message"].to_string(), "it was flagged");
}

on_fake_and_real!(no_tool_is_offered_that_works_on_after_the_turn: claude, codex);
fn no_tool_is_offered_that_works_on_after_the_turn(cli: Cli) {
    let rig = cli.start();
    answer(&rig.run(json!({"prompt": "hello", "conversation": "talk"})));
    let (tools, _) = rig.last_request();
    assert!(!tools.is_empty());
    for name in ["spawn_agent", "create_goal", "Monitor", "ScheduleWakeup", "Workflow"] {
        assert!(!tools.iter().any(|tool| tool.ends_with(name)), "{tools:?}");
    }
}

on_fake_and_real!(a_progress_note_is_no_answer_but_a_question_is: codex);
fn a_progress_note_is_no_answer_but_a_question_is(cli: Cli) {
    let rig = cli.start();
    let noted = rig.run(json!({"prompt": r#"[[call send_message_to_user_async {"message":"Halfway."}]]"#}));
    assert_eq!(answer(&noted), r#"done:{"accepted":true}"#);
    assert_contains(rig.notices(&noted), "Halfway.");

    let prompt = r#"[[call request_user_input_async {"questions":[{"title":"Which one?"}]}]]"#;
    assert_eq!(answer(&rig.run(json!({"prompt": prompt}))), "done:{\"accepted\":true}\n\nWhich one?");
}

on_fake_and_real!(a_long_result_reaches_the_model_whole: claude, codex);
fn a_long_result_reaches_the_model_whole(cli: Cli) {
    let rig = cli.start();
    let call = json!({"id": "call_1", "name": "weather", "input": {}});
    for bytes in [80_000, 400_000] {
        let result = "wet ".repeat(bytes / 4) + "end";
        let mut body = WAYS[0].with_result(rig.body("[[call weather {}]]", &["weather"]), &call, &result);
        body["max_tokens"] = bytes.into();
        let reply = WAYS[0].send(&rig.fleet.api, &body);
        assert!(reply.success() == format!("done:{result}"), "{} bytes of {bytes}", reply.text.len());
    }
}

on_fake_and_real!(too_long_a_history_is_an_error: claude, codex);
fn too_long_a_history_is_an_error(cli: Cli) {
    let rig = cli.start();
    let long = "word ".repeat(140_000);
    let history = WAYS[0].body(cli.agent, &[&long, "a", &long, "b", &long, "c", "[[window 2000000]]"]);
    for body in [WAYS[0].with_tool(history.clone()), history, WAYS[0].body(cli.agent, &["[[overflow]]"])] {
        let reply = WAYS[0].send(&rig.fleet.api, &body);
        reply.failure(400, "invalid");
        assert_eq!(rig.fleet.api.run(&reply.run.unwrap())["error"]["code"], "context_overflow");
    }
}

on_fake_and_real!(a_compaction_gives_a_notice: claude, codex);
fn a_compaction_gives_a_notice(cli: Cli) {
    let rig = cli.start();
    let turn = |prompt: &str| rig.run(json!({"prompt": prompt, "conversation": "talk"}));
    answer(&turn("hello"));
    assert_eq!(rig.notices(&turn("[[tokens 990000]]")), "");
    let compacted = turn("go on");
    assert_eq!(answer(&compacted), "reply:go on");
    assert_contains(rig.notices(&compacted), "compacted");
}

on_fake_and_real!(a_shim_finds_the_cli_under_home_in_every_kind_of_turn: claude, codex);
fn a_shim_finds_the_cli_under_home_in_every_kind_of_turn(cli: Cli) {
    let setup = Fleet::setup();
    let installed = setup.sandbox().folder("home/.versions").join(cli.agent);
    std::os::unix::fs::symlink(cli.program(), installed).unwrap();
    let shim = setup.sandbox().script("shim", &format!(r#"exec "$HOME/.versions/{}" "$@""#, cli.agent));
    let profile = format!("{0}: {{agent: {0}, command: {1}}}", cli.agent, shim.display());
    let rig = cli.start_with(setup.profiles(&profile));

    for agentic in [true, false] {
        assert_eq!(answer(&rig.run(json!({"prompt": "hello", "agentic": agentic}))), "reply:hello");
    }
    assert_eq!(rig.call("[[call weather {}]]", &["weather"]).calls.len(), 1);
}

on_fake_and_real!(a_chat_turn_reads_no_skill_of_the_owners: codex);
fn a_chat_turn_reads_no_skill_of_the_owners(cli: Cli) {
    // With no idle process, the second turn needs a new one, which resumes the conversation.
    let rig = cli.start_with(cli.setup().node("runtime: {max_idle: 0}"));
    rig.fleet
        .write("home/.agents/skills/deploy/SKILL.md", "---\nname: deploy\ndescription: CANARY\n---\nCANARY");
    for prompt in ["use $deploy", "again, $deploy"] {
        let run = rig.run(json!({"prompt": prompt, "agentic": false, "conversation": "talk"}));
        assert_eq!(answer(&run), format!("reply:{prompt}"));
        let (_, request) = rig.last_request();
        assert!(request.contains("use $deploy") && !request.contains("CANARY"), "{request}");
    }
}

on_fake_and_real!(no_function_is_dropped_for_its_name: codex);
fn no_function_is_dropped_for_its_name(cli: Cli) {
    let rig = cli.start();
    let own = "exec_command write_stdin shell shell_command exec wait apply_patch view_image web_search \
               update_plan tool_search request_user_input request_permissions request_user_input_async \
               send_message_to_user_async spawn_agent read_mcp_resource";
    let names: Vec<_> = own.split(' ').collect();
    rig.call("hello", &names).success();
    let (tools, _) = rig.last_request();
    for (index, name) in names.iter().enumerate() {
        let alias = format!("caller_{index}_{name}");
        assert!(tools.iter().any(|tool| tool == name || *tool == alias), "{name} in {tools:?}");
    }
}

on_fake_and_real!(any_valid_name_is_the_callers: claude, codex);
fn any_valid_name_is_the_callers(cli: Cli) {
    let rig = cli.start();
    let long = "n".repeat(128);
    let clashing = ["exec_command", "apply_patch", "Bash", "Write", "mcp__files__read"];
    let with_long = [&clashing[..], &[&long]].concat();
    let cases: &[(&str, &[&str])] = match cli.agent {
        "claude" => &[
            ("Bash", &clashing),
            ("mcp__files__read", &clashing),
            ("Write", &with_long),
            (&long, &with_long),
        ],
        _ => &[
            ("exec_command", &clashing),
            ("apply_patch", &clashing),
            ("mcp__files__read", &clashing),
            (&long, &with_long),
        ],
    };
    // Any of the CLIs' own tools would make the file of this, and `Write` would trim the content.
    let input =
        json!({"cmd": "touch made", "command": "touch made", "file_path": "made", "content": "a  \n"});
    for (name, offered) in cases {
        let body = rig.body(&format!("[[call {name} {input}]]"), offered);
        let reply = WAYS[0].send(&rig.fleet.api, &body);
        let (tools, _) = rig.last_request();
        assert_eq!(reply.calls.len(), 1, "{name} among {tools:?}: {reply:#?}");
        assert_eq!((&reply.calls[0]["name"], &reply.calls[0]["input"]), (&json!(name), &input));
        let count = |name: &str| tools.iter().filter(|tool| tool.ends_with(name)).count();
        assert_eq!(count(name), 1, "{name} in {tools:?}");
        assert!(!rig.fleet.workspace().join("made").exists(), "{name}");

        let body = WAYS[0].with_result(body, &reply.calls[0], "sunny");
        assert_eq!(WAYS[0].send(&rig.fleet.api, &body).success(), "done:sunny");
    }
}
