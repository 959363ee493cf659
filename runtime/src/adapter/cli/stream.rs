//! The one read loop for every agent's lines, one-shot or two-way.

use std::time::Duration;

use super::child::Child;
use crate::agent::{Emitter, Lines, Output};
use crate::domain::{Body, ErrorKind, Failure};

pub struct OutputStream<E: ?Sized> {
    pub child: Child,
    pub emitter: Box<E>,
    lines: Lines,
    /// An exit with code 0 may be how its turn ends.
    one_shot: bool,
    broken: bool,
}

impl<E: Emitter + ?Sized> OutputStream<E> {
    pub fn new(child: Child, emitter: Box<E>, line_bytes_max: usize, one_shot: bool) -> Self {
        Self { child, emitter, lines: Lines::new(line_bytes_max), one_shot, broken: false }
    }

    /// The process is of no more use. The outputs that told of it had an `End`.
    pub fn is_broken(&self) -> bool {
        self.broken
    }

    /// What the next read brings, with neighbouring deltas merged. `None` if the process is silent
    /// for `wait`. Safe to cancel.
    pub async fn next(&mut self, wait: Option<Duration>) -> Option<Vec<Output>> {
        let mut outputs = Vec::new();
        let read = self.child.read_within(wait).await.transpose()?;
        let each = |line: &str| self.emitter.line(line, &mut outputs);
        let ending = match read {
            Ok(bytes) => self.lines.feed(bytes, each).err().map(Err),
            Err(stopped) => {
                let failure = self.child.crash_in_turn(&stopped).await;
                self.lines.finish(each);
                let may_succeed = stopped.is_success() && self.one_shot;
                let settled = self.emitter.finish(may_succeed);
                Some(settled.filter(|outcome| may_succeed || outcome.is_err()).unwrap_or(Err(failure)))
            }
        };
        if self.child.has_refused_input() {
            // It has not been told all that it should have, so its answer is worth nothing.
            outputs.retain(|output| !matches!(output, Output::End(Ok(_))));
        }
        self.broken |= ending.is_some();
        outputs.extend(ending.map(Output::End));
        Some(merged(outputs))
    }
}

fn merged(outputs: Vec<Output>) -> Vec<Output> {
    let mut merged = Vec::new();
    for output in outputs {
        let rest = match (merged.last_mut(), output) {
            (Some(Output::Event(last)), Output::Event(next)) => last.absorb(next).map(Output::Event),
            (_, output) => Some(output),
        };
        merged.extend(rest);
    }
    merged
}

/// For a run that must have none of the agent's own tools. That they are off is checked, not assumed.
pub fn check_tools_off(output: &Output) -> Result<(), Failure> {
    let what = match output {
        Output::Tools(tools) if !tools.is_empty() => format!("lists the tools {}", tools.join(", ")),
        Output::Event(Body::ToolCall { name, caller: false, .. }) => format!("called the tool {name}"),
        Output::Permission(permission) => format!("asked to use the tool {}", permission.tool),
        _ => return Ok(()),
    };
    let message = format!(
        "the CLI was stopped: its own tools must be off in this run, but it {what}; `iop doctor` on the \
         node shows whether its version is a tested one"
    );
    Err(Failure::new(ErrorKind::Agent, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_neighbouring_text_of_one_kind_is_merged() {
        let delta = |text: &str| Output::Event(Body::delta(text));
        let thinking = || Output::Event(Body::Thinking { text: "hm".into() });
        assert_eq!(
            merged(vec![thinking(), delta("a"), delta("b"), Output::Event(Body::Reset), delta("c")]),
            [thinking(), delta("ab"), Output::Event(Body::Reset), delta("c")]
        );
    }
}
