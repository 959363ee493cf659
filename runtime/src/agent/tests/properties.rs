//! What holds for any reads, and for any lines.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::replay::RECORDINGS;
use super::{launch, spec};
use crate::agent::json::parse;
use crate::agent::{AGENTS, FORMATS, Lines, Output};

fn odd_values() -> impl Strategy<Value = Value> {
    let fixed = json!([null, true, -1, 1e308, u64::MAX, i64::MIN, "", [], [[]], {}, [{}], [null]]);
    prop_oneof![4 => prop::sample::select(fixed.as_array().unwrap().clone()), 1 => ".{0,12}".prop_map(Value::from)]
}

/// Replaces the value that `path` leads to.
fn spoil(value: &mut Value, path: &[Index], odd: &Value) {
    let mut children: Vec<&mut Value> = match value {
        Value::Object(fields) if !path.is_empty() && !fields.is_empty() => fields.values_mut().collect(),
        Value::Array(items) if !path.is_empty() && !items.is_empty() => items.iter_mut().collect(),
        _ => return *value = odd.clone(),
    };
    let child = path[0].index(children.len());
    spoil(children[child], &path[1..], odd);
}

/// Gives the lines to every emitter and protocol, with interrupts and answers in between.
fn feed_all(lines: &[String], interrupt_at: usize) {
    for format in FORMATS {
        let mut emitter = (format.emitter)();
        lines.iter().for_each(|line| emitter.line(line, &mut Vec::new()));
        emitter.finish(true);
    }
    for agent in AGENTS {
        let mut protocol = launch(agent.about().name, &spec()).protocol;
        protocol.open(&mut Vec::new());
        protocol.line(r#"{"type":"control_response"}"#, &mut Vec::new());
        for (number, line) in lines.iter().enumerate() {
            let mut out = Vec::new();
            if number == 0 && agent.about().name == "claude" {
                out.push(Output::Ready);
            }
            protocol.line(line, &mut out);
            for output in out {
                match output {
                    Output::Ready | Output::End(_) => protocol.send(&[], "next", &mut Vec::new()).unwrap(),
                    Output::Permission(asked) => protocol.answer(&asked.id, number % 2 == 0, &mut Vec::new()),
                    _ => {}
                }
            }
            if number == interrupt_at {
                protocol.interrupt(&mut Vec::new());
            }
        }
        protocol.finish(false);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn events_do_not_depend_on_where_reads_split(recording: Index, sizes in prop::collection::vec(1..300usize, 1..6)) {
        let recording = recording.get(&RECORDINGS);
        prop_assert_eq!(recording.replay(&sizes), recording.replay(&[usize::MAX]), "{}", recording.name);
    }

    #[test]
    fn spoilt_recordings_cause_no_panic(
        recording: Index,
        spoils in prop::collection::vec((any::<Index>(), prop::collection::vec(any::<Index>(), 1..6), odd_values()), 1..12),
        swap: (Index, Index),
        interrupt_at: Index,
    ) {
        let mut lines: Vec<Value> = recording.get(&RECORDINGS).stdout.lines().map(parse).collect();
        for (line, path, odd) in &spoils {
            spoil(line.get_mut(&mut lines), path, odd);
        }
        let count = lines.len();
        lines.swap(swap.0.index(count), swap.1.index(count));
        feed_all(&lines.iter().map(Value::to_string).collect::<Vec<_>>(), interrupt_at.index(count));
    }

    #[test]
    fn any_bytes_cause_no_panic(bytes: Vec<u8>, text in r#"(\{["\\udD89cf:,{}\[\]é ]{0,24}\n){0,4}"#) {
        let (mut splitter, mut lines) = (Lines::new(80), Vec::new());
        for read in [text.as_bytes(), b"{", &bytes] {
            splitter.feed(read, |line| lines.push(line.to_owned())).ok();
        }
        splitter.finish(|line| lines.push(line.to_owned()));
        feed_all(&lines, 0);
    }
}

#[test]
fn every_recording_survives_reads_of_one_byte() {
    for recording in RECORDINGS.iter() {
        assert_eq!(recording.replay(&[1]), recording.replay(&[usize::MAX]), "{}", recording.name);
    }
}
