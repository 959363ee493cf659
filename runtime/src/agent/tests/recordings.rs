//! Each recording has a snapshot, and agrees with its `expected.json`.

use serde_json::{Value, json};

use super::render;
use super::replay::{RECORDINGS, Recording};
use crate::agent::Output;
use crate::agent::json::Lenient;
use crate::domain::{Answer, Body, ErrorKind};

#[test]
fn every_recording_has_its_snapshot() {
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        for recording in RECORDINGS.iter() {
            insta::assert_snapshot!(recording.name.as_str(), render(&recording.replay(&[usize::MAX])));
        }
    });
}

#[test]
fn every_recording_reads_as_expected() {
    for recording in RECORDINGS.iter() {
        let (name, expected, outputs) =
            (&recording.name, &recording.expected, recording.replay(&[usize::MAX]));
        let turns: Vec<_> = outputs.split_inclusive(|output| matches!(output, Output::End(_))).collect();
        assert_eq!(turns.len(), expected["turns"].items().len(), "{name}");
        for (turn, expected) in turns.iter().zip(expected["turns"].items()) {
            check_ending(name, turn, expected);
            check_events(recording, turn, expected);
        }
        check_quota(name, &outputs, &expected["quota"]);
    }
}

fn events(turn: &[Output]) -> impl Iterator<Item = &Body> {
    turn.iter().filter_map(|output| match output {
        Output::Event(body) => Some(body),
        _ => None,
    })
}

fn check_ending(name: &str, turn: &[Output], expected: &Value) {
    let mut answer = Answer::default();
    events(turn).for_each(|body| answer.apply(body));
    match (turn.last(), expected["outcome"].text()) {
        (Some(Output::End(Ok(done))), "completed") => {
            // A retry that the stream does not announce cannot be undone.
            let doubled =
                if expected["text_recoverable"] == false { expected["abandoned_text"].text() } else { "" };
            let text = done.text.as_deref().unwrap_or(answer.completed(done.finish));
            assert_eq!(text, doubled.to_owned() + expected["text"].text(), "{name}");
            let usage = done
                .usage
                .map(|used| json!({"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}));
            // A one-shot that resumes a thread prints only the thread's total.
            assert_eq!(json!(usage), *expected.get("thread_usage").unwrap_or(&expected["usage"]), "{name}");
        }
        (Some(Output::End(Err(failure))), "error" | "interrupted") => {
            assert_eq!(answer.so_far(), expected["partial_text"].text(), "{name}");
            assert!(failure.message.contains(expected["message_contains"].text()), "{name}: {failure}");
            let kind = match expected["error_kind"].as_str() {
                None => ErrorKind::Cancelled,
                Some("quota_exhausted") => ErrorKind::Quota,
                Some("bad_request") => ErrorKind::Invalid,
                Some(kind) => kind.parse().unwrap(),
            };
            assert_eq!(failure.kind, kind, "{name}");
        }
        (ending, outcome) => panic!("{name}: {ending:?}, where the turn was {outcome}"),
    }
}

fn check_events(recording: &Recording, turn: &[Output], expected: &Value) {
    let name = &recording.name;
    let events: Vec<Value> = events(turn).map(|body| json!(body)).collect();
    let of_type = |kind: &str| events.iter().filter(|event| event["type"] == kind).collect::<Vec<_>>();
    if let Some(deltas) = expected.get("deltas") {
        assert_eq!(
            of_type("delta").iter().map(|delta| delta["text"].clone()).collect::<Value>(),
            *deltas,
            "{name}"
        );
    }
    if expected["text_recoverable"] != false {
        let noticed =
            ["retries", "warnings", "model_fallbacks"].iter().map(|key| expected[key].count()).sum::<u64>();
        assert!(of_type("notice").len() as u64 >= noticed, "{name}");
        assert_eq!(of_type("reset").len(), usize::from(expected["abandoned_text"].is_string()), "{name}");
    }
    let asked = turn.iter().filter(|output| matches!(output, Output::Permission(_))).count();
    assert_eq!(asked as u64, expected["permission_requests"].count(), "{name}");

    let (calls, results, expected) =
        (of_type("tool_call"), of_type("tool_result"), expected["tool_calls"].items());
    assert_eq!((calls.len(), results.len()), (expected.len(), expected.len()), "{name}");
    for ((call, result), expected) in calls.iter().zip(results).zip(expected) {
        assert_eq!((&call["name"], &call["id"]), (&expected["name"], &result["id"]), "{name}");
        assert!(call["input"].to_string().contains(expected["command"].text()), "{name}");
        assert!(result["output"].text().contains(expected["output"].text()), "{name}");
        assert_eq!(result["failed"], expected["denied"], "{name}");
    }
}

fn check_quota(name: &str, outputs: &[Output], expected: &Value) {
    let reported = outputs.iter().rev().find_map(|output| match output {
        Output::Quota(windows) => Some(windows),
        _ => None,
    });
    let read: Vec<_> = reported
        .into_iter()
        .flatten()
        .map(|window| (100.0 - window.remaining_percent, json!(window.resets_at)))
        .collect();
    let windows = expected.as_object().into_iter().flat_map(|windows| windows.values());
    let expected: Vec<_> = windows
        .map(|window| (window["used_percent"].as_f64().unwrap(), window["resets_at"].clone()))
        .collect();
    assert_eq!(read, expected, "{name}");
}
