//! Plays a recording to an emitter, or to a protocol as the driver would.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{launch, spec};
use crate::agent::json::{Lenient, parse};
use crate::agent::{Lines, Output, Protocol, Spec, format};
use crate::domain::Answer;
use crate::limits::MIB;

pub const AGENTS: [&str; 5] = ["claude", "codex", "gemini", "opencode", "cline"];

/// Every recording of headless turns.
pub static RECORDINGS: LazyLock<Vec<Recording>> = LazyLock::new(|| {
    let mut recordings = Vec::new();
    for agent in AGENTS {
        let versions =
            std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures").join(agent));
        for version in versions.unwrap().map(Result::unwrap) {
            let read = |name: &str| std::fs::read_to_string(version.path().join(name)).unwrap();
            for (file, expected) in parse(&read("expected.json"))["recordings"].as_object().unwrap() {
                if let Some(stem) = file.strip_suffix(".jsonl").filter(|_| expected["turns"].is_array()) {
                    recordings.push(Recording {
                        agent,
                        name: format!("{agent}-{}-{stem}", version.file_name().display()),
                        stdout: read(file),
                        stdin: expected["stdin"].as_str().map(|name| read(name).lines().map(parse).collect()),
                        expected: expected.clone(),
                    });
                }
            }
        }
    }
    recordings.sort_by(|a, b| a.name.cmp(&b.name));
    recordings
});

pub struct Recording {
    pub agent: &'static str,
    pub name: String,
    pub stdout: String,
    /// Absent for a one-shot.
    pub stdin: Option<Vec<Value>>,
    pub expected: Value,
}

impl Recording {
    /// The outputs, when stdout is read in pieces of these sizes, over and over.
    pub fn replay(&self, read_sizes: &[usize]) -> Vec<Output> {
        let (mut splitter, mut lines) = (Lines::new(MIB), Vec::new());
        let (mut rest, mut sizes) = (self.stdout.as_bytes(), read_sizes.iter().cycle());
        while !rest.is_empty() {
            let read = rest.split_off(..rest.len().min(*sizes.next().unwrap())).unwrap();
            splitter.feed(read, |line| lines.push(line.to_owned())).unwrap();
        }
        splitter.finish(|line| lines.push(line.to_owned()));

        match &self.stdin {
            Some(stdin) => Player::new(self, stdin).play(&lines),
            None => one_shot(&format!("{}-json", self.agent), &lines, self.expected["exit_code"] == 0),
        }
    }
}

pub fn one_shot(format_name: &str, lines: &[impl ToString], exited_well: bool) -> Vec<Output> {
    let (mut emitter, mut out) = ((format(format_name).unwrap().emitter)(), Vec::new());
    lines.iter().for_each(|line| emitter.line(&line.to_string(), &mut out));
    if !out.iter().any(|output| matches!(output, Output::End(_))) {
        out.extend(emitter.finish(exited_well).map(Output::End));
    }
    out
}

struct Player<'a> {
    recording: &'a Recording,
    stdin: &'a [Value],
    protocol: Box<dyn Protocol>,
    out: Vec<Output>,
    /// How many of the outputs have been acted on.
    seen: usize,
    turn: usize,
    answer: Answer,
}

impl<'a> Player<'a> {
    fn new(recording: &'a Recording, stdin: &'a [Value]) -> Self {
        let load = stdin.iter().find(|line| line["method"] == "session/load");
        let resume = load.map(|load| load["params"]["sessionId"].text().to_owned());
        let protocol = launch(recording.agent, &Spec { resume, ..spec() }).protocol;
        Self { recording, stdin, protocol, out: Vec::new(), seen: 0, turn: 0, answer: Answer::default() }
    }

    fn play(mut self, lines: &[String]) -> Vec<Output> {
        self.protocol.open(&mut self.out);
        if self.recording.agent == "claude" {
            // The recordings were made without waiting for start-up.
            self.feed(json!({"type": "control_response", "response": {"subtype": "success"}}));
        }
        for line in lines {
            let mut line = parse(line);
            // A response gets the id of our own latest request of the same method.
            if line["method"].is_null()
                && let Some(asked) =
                    self.stdin.iter().find(|sent| sent["id"] == line["id"] && sent["method"].is_string())
            {
                line["id"] = self.latest_id_of(&asked["method"]);
            }
            self.feed(line);
        }
        self.out
    }

    fn latest_id_of(&self, method: &Value) -> Value {
        let mut written = self.out.iter().filter_map(|output| match output {
            Output::Write(line) => Some(parse(line)),
            _ => None,
        });
        written.rfind(|line| line["method"] == *method).map_or(Value::Null, |line| line["id"].clone())
    }

    fn feed(&mut self, line: Value) {
        self.protocol.line(&line.to_string(), &mut self.out);
        while let Some(output) = self.out.get(self.seen).cloned() {
            self.seen += 1;
            self.act_on(output);
        }
    }

    fn act_on(&mut self, output: Output) {
        let expected = &self.recording.expected["turns"][self.turn];
        match output {
            Output::Ready | Output::End(_) => {
                self.turn += usize::from(output != Output::Ready);
                self.answer = Answer::default();
                if let Some(prompt) = self.recording.expected["prompts"][self.turn].as_str() {
                    self.protocol.send(&[], prompt, &mut self.out).unwrap();
                }
            }
            Output::Event(body) => {
                self.answer.apply(&body);
                if expected["outcome"] == "interrupted" && expected["partial_text"] == self.answer.so_far() {
                    self.protocol.interrupt(&mut self.out);
                }
            }
            Output::Permission(asked) => {
                self.protocol.answer(&asked.id, expected["tool_calls"][0]["denied"] == false, &mut self.out);
            }
            // No recording reads a turn back, so that request fails, and the streamed text stands.
            Output::Write(line)
                if !self.answer.so_far().is_empty() && parse(&line)["method"] == "session/load" =>
            {
                self.feed(json!({"id": parse(&line)["id"], "error": {}}));
            }
            _ => {}
        }
    }
}
