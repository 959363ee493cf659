//! CLIs that treat their pipes badly, and inputs that are hard to pass to one.

use iop_fake_clis::Record;
use iop_tests::{Fleet, assert_contains, json, text_of, types_of};

use crate::fake_agents::{
    ALL, answer, assert_failed, id, last_request, noted_pids, run, wait_gone, with_agents, with_claude,
    with_script,
};

/// Shell functions that print Claude Code's lines.
const LINES: &str = r#"
delta() { echo '{"type":"stream_event","event":{"type":"content_block_delta","index":0,"delta":{"type":"'$1'_delta","'$1'":"'$2'"}}}'; }
message() { echo '{"type":"assistant","message":{"role":"assistant","content":[{"type":"text","text":"'$1'"}]}}'; }
result() { echo '{"type":"result","subtype":"success","is_error":false,"result":"'$1'"}'; }
"#;

/// A node with room for one run, so that a run that kept its slot would hold up the next.
fn claude_json(script: &str) -> Fleet {
    let script = format!("{LINES}\n[ \"$1\" = next ] && result next && exit\n{script}");
    with_script("output_format: claude-json", &script).node("max_runs: 1").start()
}

#[track_caller]
fn assert_next_run_works(fleet: &Fleet) {
    assert_eq!(answer(&fleet.api.ask("script", "next")), "next");
}

#[test]
fn a_line_may_fill_the_limit_and_an_endless_one_is_an_error_that_names_it() {
    let fleet = claude_json(
        r#"printf '{"type":"x","x":"'; head -c "$1" /dev/zero | tr '\0' x; echo '"}'; result ok"#,
    );
    let frame_bytes = r#"{"type":"x","x":""}"#.len();
    assert_eq!(answer(&fleet.api.ask("script", &((8 << 20) - frame_bytes).to_string())), "ok");
    assert_failed(&fleet.api.ask("script", &(1 << 30).to_string()), "agent", "limit of 8 MiB");
    assert_next_run_works(&fleet);
}

#[test]
fn megabytes_on_stderr_do_not_hold_up_the_answer() {
    let fleet = claude_json("head -c 5000000 /dev/zero >&2; result ok");
    assert_eq!(answer(&fleet.api.ask("script", "hi")), "ok");
}

#[test]
fn a_command_that_reads_stdin_to_its_end_completes() {
    assert_eq!(answer(&claude_json("cat; result ok").api.ask("script", "hi")), "ok");
}

#[test]
fn a_run_completes_on_its_result_whatever_lingers() {
    let fleet =
        claude_json(r#"sleep 600 & echo $$ $! >> "$HOME/pids"; result ok; [ "$1" = exits ] || sleep 600"#);
    for prompt in ["sleeps", "exits"] {
        assert_eq!(answer(&fleet.api.ask("script", prompt)), "ok");
        assert_next_run_works(&fleet);
    }
    wait_gone(&noted_pids(&fleet));
}

#[test]
fn a_stream_that_stops_before_its_result_is_one_error_with_the_text_kept() {
    let fleet = claude_json(r#"delta text partial; eval "$1""#);
    for (ending, cause) in [
        ("exit 1", "exited with code 1"),
        ("exit 0", "exited with code 0"),
        ("sleep 600 & exit 1", "exited with code 1"),
        ("sleep 600 & exit 0", "exited with code 0"),
        ("exec sleep 600 >&-", "closed its output"),
    ] {
        let run = fleet.api.ask("script", ending);
        assert_failed(&run, "crashed", cause);
        assert_eq!(run["text"], "partial");
        assert_eq!(types_of(&fleet.api.events(id(&run))), ["start", "delta", "error"]);
    }
    assert_next_run_works(&fleet);
}

#[test]
fn text_that_comes_as_deltas_message_and_result_is_the_answer_once() {
    let fleet = claude_json(
        r#"echo banner; echo; echo '{broken'; delta thinking hm
        [ "$1" = deltas ] && delta text EC && delta text HO
        message ECHO; result ECHO"#,
    );
    for prompt in ["deltas", "whole"] {
        let run = fleet.api.ask("script", prompt);
        let events = fleet.api.events(id(&run));
        assert_eq!(types_of(&events), ["start", "thinking", "delta", "complete"]);
        assert_eq!([answer(&run), &text_of(&events)], ["ECHO"; 2]);
    }
}

#[test]
fn an_agent_that_stops_taking_input_fails_its_run_even_if_it_claims_success() {
    let ready = r#"{"type":"control_response","response":{"subtype":"success","request_id":"initialize"}}"#;
    let script = format!("{LINES}\nread -r line; exec <&-; echo '{ready}'; sleep 0.5; result ok; sleep 600");
    let script = format!("[ \"$1\" = --version ] && exit\n{script}");
    let fleet = with_script("agent: claude", &script).start();
    assert_failed(&fleet.api.ask("script", "hi"), "crashed", "stopped taking input");
}

#[test]
fn an_agent_gets_a_long_prompt_and_system_prompt_whole_and_not_as_arguments() {
    let fleet = with_agents("").start();
    let (prompt, system) = ("p".repeat(300 << 10), "s".repeat(300 << 10));
    for (agent, agentic) in ALL.into_iter().flat_map(|agent| [(agent, true), (agent, false)]) {
        if agent == "acp" && !agentic {
            continue;
        }
        let run =
            run(&fleet, json!({"target": agent, "prompt": prompt, "system": system, "agentic": agentic}));
        assert!(answer(&run).contains(&prompt), "{agent}");
        let (request, _) = last_request(&fleet);
        let seen = [request.system.unwrap_or_default(), request.context.concat(), request.prompt].concat();
        assert!(seen.contains(&system) && seen.contains(&prompt), "{agent}, agentic: {agentic}");
    }
    for entry in fleet.fake_entries() {
        if let Record::Started { args, .. } = entry.record {
            assert!(args.concat().len() < 10_000, "{}", entry.program);
        }
    }
}

#[test]
fn a_prompt_that_looks_like_a_flag_reaches_the_model_unchanged() {
    let fleet = with_agents("").start();
    for agent in ALL {
        for prompt in ["-v", "- [ ] item", "---", "-"] {
            assert_eq!(answer(&fleet.api.ask(agent, prompt)), format!("reply:{prompt}"), "{agent}");
        }
    }
}

#[test]
fn a_node_inside_another_agent_with_a_stray_key_works_and_warns() {
    let mut fleet = with_claude("").env("CLAUDECODE", "1").env("ANTHROPIC_API_KEY", "sk-made-up").start();
    assert_eq!(answer(&fleet.api.ask("claude", "hi")), "reply:hi");
    let doctor = fleet.iop(&["doctor"]);
    for said in [fleet.node().stderr(), doctor.stdout + &doctor.stderr] {
        assert_contains(&said, "ANTHROPIC_API_KEY");
        assert_contains(&said, "metered billing");
        assert!(!said.contains("sk-made-up"));
    }
}
