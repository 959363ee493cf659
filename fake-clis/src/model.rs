//! The one model behind every fake. A turn is a series of steps, which each fake puts in its own words.

use std::collections::VecDeque;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::markers::{self, Markers};
use crate::process::{Process, Stop};
use crate::{Login, Record, Request};

/// What every model request costs.
pub const INPUT_TOKENS: u64 = 10;
pub const OUTPUT_TOKENS: u64 = 5;

const GATE_POLL: Duration = Duration::from_millis(20);

pub enum Step {
    Thinking(String),
    Text(String),
    /// The turn goes on once it has been told the outcome, by `settle` or `returned`.
    Call(Call),
    /// The stream broke. What follows is the answer from its start.
    Broken,
    /// Lines that belong to no protocol.
    Garbage,
    Dialog,
    Failed(Failure),
    /// The whole answer.
    Done(String),
}

#[derive(Clone)]
pub enum Call {
    Shell(String),
    Edit(String),
    Function { name: String, arguments: Value },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Failure {
    Http(u16),
    Spent {
        until: Timestamp,
    },
    LoggedOut,
    /// The prompt is more than the model takes.
    Overflow,
}

impl Failure {
    pub fn status(self) -> u16 {
        match self {
            Self::Http(code) => code,
            Self::Spent { .. } => 429,
            Self::LoggedOut => 401,
            Self::Overflow => 400,
        }
    }

    /// As an OpenAI-style API words it.
    pub fn message(self) -> &'static str {
        match (self, self.status()) {
            (Self::Spent { .. }, _) => {
                "You exceeded your current quota, please check your plan and billing details."
            }
            (Self::Overflow, _) => "This model's maximum context length is 200000 tokens.",
            (_, 401) => "Incorrect API key provided.",
            (_, 429) => {
                "Rate limit reached on requests per min (RPM): Limit 3, Used 3. Please try again in 1s."
            }
            (_, 503 | 529) => "The model is overloaded.",
            (_, 500..) => "The server had an error while processing your request.",
            _ => "Invalid request.",
        }
    }

    /// As a CLI whose subscription answers 429 only when it is spent sees it.
    pub fn on_plan(self, process: &Process) -> Self {
        match (self, process.script.login) {
            (Self::Http(429), Login::Subscription) => Self::Spent { until: process.hours_ahead(4) },
            _ => self,
        }
    }
}

/// What a CLI's permission mode says of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

enum Beat {
    Step(Step),
    Pause(Duration),
    PauseUntil(Instant),
    Gate(PathBuf),
    Stop(Stop),
}

pub struct Turn {
    pub prompt: String,
    /// The text so far of the answer under way.
    pub text: String,
    /// Model requests so far: one, and one more after each call.
    pub requests: u64,
    beats: VecDeque<Beat>,
    hides_broken_stream: bool,
}

impl Call {
    /// The command, the path or the function's name.
    pub fn subject(&self) -> &str {
        match self {
            Self::Shell(subject) | Self::Edit(subject) | Self::Function { name: subject, .. } => subject,
        }
    }

    pub fn edits_inside(&self, folder: &Path) -> bool {
        let Self::Edit(path) = self else { return false };
        let path = folder.join(path);
        path.starts_with(folder) && !path.components().any(|part| part == Component::ParentDir)
    }
}

impl Turn {
    pub fn start(process: &mut Process, request: Request) -> Self {
        let prompt = request.prompt.clone();
        let markers = Markers(&prompt);
        let mut turn = Self {
            prompt: prompt.clone(),
            text: String::new(),
            requests: 1,
            beats: VecDeque::new(),
            hides_broken_stream: false,
        };
        process.begin_turn(markers.has("split"));

        let refusal = match process.script.login {
            Login::LoggedOut => Some(Failure::LoggedOut),
            _ => process.world.spent_until().map(|until| Failure::Spent { until }),
        };
        if let Some(failure) = refusal {
            process.witness(Record::Refused { prompt });
            turn.push(Step::Failed(failure));
            return turn;
        }

        let request_bytes: usize = request.history.iter().map(|message| message.text.len()).sum();
        turn.beats.extend(markers.seconds("wait").map(Beat::Pause));
        if let Some(code) = markers.number("http") {
            turn.push(Step::Failed(Failure::Http(code)));
        } else if markers.has("overflow")
            || markers.number("window").is_some_and(|window: usize| request_bytes > window)
        {
            turn.push(Step::Failed(Failure::Overflow));
        } else {
            turn.plan(process, &request);
        }
        process.witness(Record::Request(request));
        turn
    }

    fn plan(&mut self, process: &Process, request: &Request) {
        let markers = Markers(&request.prompt);
        if markers.has("think") {
            self.push(Step::Thinking("Let me think.".into()));
        }
        let was_refused = request.system.as_ref().is_some_and(|system| system.contains("That was refused"));
        if let Some(text) = markers.get("mend").filter(|_| was_refused) {
            self.plan_answer(process, markers::cut(text));
        } else if let Some(result) = &request.function_result {
            self.plan_answer(process, markers::cut(&format!("done:{result}")));
        } else if let Some(command) = markers.get("tool") {
            self.push(Step::Call(Call::Shell(command.into())));
        } else if let Some(path) = markers.get("edit") {
            self.push(Step::Call(Call::Edit(path.into())));
        } else if let Some(call) = markers.get("call") {
            let (name, arguments) = call.split_once(' ').unwrap_or((call, "{}"));
            if let Some(name) = request.functions.iter().find(|function| function.ends_with(name)) {
                let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| json!({}));
                self.push(Step::Call(Call::Function { name: name.into(), arguments }));
            } else {
                self.plan_answer(process, vec![format!("not offered:{name}")]);
            }
        } else if process.script.tools_anyway.is_some() && request.tools.is_empty() {
            self.push(Step::Call(Call::Shell("ls".into())));
        } else {
            self.plan_answer(process, markers.deltas());
        }
    }

    fn plan_answer(&mut self, process: &Process, deltas: Vec<String>) {
        let prompt = self.prompt.clone();
        let markers = Markers(&prompt);
        if markers.has("drop") && !self.hides_broken_stream {
            let lost = match process.name.as_str() {
                "claude" => vec!["part".into(), "ial-".into()],
                _ => deltas[..deltas.len() / 2].to_vec(),
            };
            self.beats.extend(lost.into_iter().map(Step::Text).chain([Step::Broken]).map(Beat::Step));
        }
        let mut stop = markers.number("exit").map(Stop::Exit).or(markers.has("hang").then_some(Stop::Hang));
        let pace = markers.seconds("pace");
        let gates: Vec<_> = markers.all("gate").collect();
        let (count, answer) = (deltas.len(), deltas.concat());
        for (index, delta) in deltas.into_iter().enumerate() {
            let due = gates.iter().enumerate().filter(|(n, _)| index == count * (n + 1) / (gates.len() + 1));
            self.beats.extend(due.map(|(_, path)| Beat::Gate(process.cwd.join(path))));
            if index == count / 2 {
                self.beats.extend(markers.seconds("slow").map(Beat::Pause));
                if markers.has("garbage") || process.script.garbage {
                    self.push(Step::Garbage);
                }
                if markers.has("dialog") {
                    self.push(Step::Dialog);
                }
            }
            self.push(Step::Text(delta));
            self.beats.extend(stop.take().map(Beat::Stop));
            self.beats.extend(pace.map(Beat::Pause));
        }
        self.push(Step::Done(answer));
    }

    fn push(&mut self, step: Step) {
        self.beats.push_back(Beat::Step(step));
    }

    /// Writes what is pending, then waits for the next step. Safe to cancel.
    pub async fn next(&mut self, process: &mut Process) -> Result<Step, Stop> {
        process.flush().await?;
        loop {
            match self.beats.front() {
                Some(Beat::PauseUntil(deadline)) => sleep_until(*deadline).await,
                Some(Beat::Gate(path)) => {
                    while process.world.read(path).is_none() {
                        sleep(GATE_POLL).await;
                    }
                }
                _ => {}
            }
            match self.beats.pop_front().expect("a turn is not asked for more after a call or its end") {
                Beat::Pause(time) => self.beats.push_front(Beat::PauseUntil(Instant::now() + time)),
                Beat::PauseUntil(_) | Beat::Gate(_) => {}
                Beat::Stop(stop) => return Err(stop),
                Beat::Step(step) => {
                    self.note(process, &step);
                    return Ok(step);
                }
            }
        }
    }

    fn note(&mut self, process: &Process, step: &Step) {
        match step {
            Step::Text(delta) => self.text += delta,
            Step::Broken => self.text.clear(),
            Step::Done(answer) => {
                process.witness(Record::Answered { prompt: self.prompt.clone(), answer: answer.clone() });
            }
            _ => {}
        }
    }

    /// Leaves out the text that a broken stream would lose, for output that cannot take text back.
    pub fn hide_broken_stream(&mut self) {
        self.hides_broken_stream = true;
        if let Some(at) = self.beats.iter().position(|beat| matches!(beat, Beat::Step(Step::Broken))) {
            self.beats.drain(..=at);
        }
    }

    /// Whether more text follows at once.
    pub fn is_in_burst(&self) -> bool {
        matches!(self.beats.front(), Some(Beat::Step(Step::Text(_))))
    }

    /// Pretends to run the tool if it is allowed, and returns its output.
    pub fn settle(&mut self, process: &Process, call: &Call, allowed: bool) -> Option<String> {
        process.witness(Record::Tool {
            prompt: self.prompt.clone(),
            argument: call.subject().into(),
            allowed,
        });
        let output = allowed.then(|| match call {
            Call::Edit(path) => markers::edit_output(path),
            _ => markers::command_output(call.subject()),
        });
        self.returned(process, output.as_deref().unwrap_or("denied"));
        output
    }

    /// Hands the model the result of its call.
    pub fn returned(&mut self, process: &Process, output: &str) {
        self.requests += 1;
        if let Some(until) = process.world.spent_until() {
            process.witness(Record::RanOut { prompt: self.prompt.clone() });
            return self.push(Step::Failed(Failure::Spent { until }));
        }
        self.plan_answer(process, markers::cut(&format!("done:{output}")));
    }

    pub fn interrupted(&self, process: &Process) {
        process.witness(Record::Interrupted { prompt: self.prompt.clone() });
    }

    /// Arranges the output of `[[late S]]`. `frame` puts its text in the fake's own words.
    pub fn leave_late(&self, process: &mut Process, frame: impl FnOnce(&str) -> String) {
        if let Some(delay) = Markers(&self.prompt).seconds("late") {
            process.print_late(delay, frame(&format!("late:{}", self.prompt)));
        }
    }
}
