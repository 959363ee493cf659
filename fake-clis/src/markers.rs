//! The markers in a prompt, and the answer that they call for.

use std::str::FromStr;
use std::time::Duration;

/// The answer after a tool call that was refused, or of a tool that is not there.
pub const DENIED: &str = "done:denied";

const LONG_DELTA_CHARS: usize = 64 * 1024;

/// The whole answer to a prompt whose tool call, if it has one, is allowed.
///
/// `None` if the turn cannot succeed, or if the answer depends on the caller's function.
pub fn answer(prompt: &str) -> Option<String> {
    let markers = Markers(prompt);
    if ["http", "overflow", "exit", "hang", "call"].iter().any(|name| markers.has(name)) {
        return None;
    }
    Some(match (markers.get("tool"), markers.get("edit")) {
        (Some(command), _) => format!("done:{}", command_output(command)),
        (None, Some(path)) => format!("done:{}", edit_output(path)),
        (None, None) => markers.deltas().concat(),
    })
}

pub fn command_output(command: &str) -> String {
    command.strip_prefix("echo ").map_or_else(|| format!("ran {command}"), str::to_owned)
}

pub fn edit_output(path: &str) -> String {
    format!("edited {path}")
}

#[derive(Clone, Copy)]
pub struct Markers<'a>(pub &'a str);

impl<'a> Markers<'a> {
    /// The argument of each marker of that name.
    pub fn all(self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.match_indices("[[").filter_map(move |(at, _)| {
            let rest = self.0[at + 2..].strip_prefix(name).filter(|rest| rest.starts_with([' ', ']']))?;
            let end = rest.find("]]")?;
            // JSON arguments may themselves end in a bracket.
            let brackets = rest[end..].bytes().take_while(|&byte| byte == b']').count();
            Some(rest[..end + brackets - 2].trim_start())
        })
    }

    pub fn get(self, name: &'a str) -> Option<&'a str> {
        self.all(name).next()
    }

    pub fn has(self, name: &'a str) -> bool {
        self.get(name).is_some()
    }

    pub fn number<T: FromStr>(self, name: &'a str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    pub fn seconds(self, name: &'a str) -> Option<Duration> {
        Duration::try_from_secs_f32(self.number(name)?).ok().filter(|time| time.as_secs() < u32::MAX.into())
    }

    /// The arguments of `[[call F ARGS]]` as they were written, which need not be JSON.
    pub fn call_arguments(self) -> Option<&'a str> {
        Some(self.get("call")?.split_once(' ')?.1)
    }

    /// The answer of a turn that calls no tool.
    pub fn deltas(self) -> Vec<String> {
        let reply = format!("reply:{}", self.0);
        if let Some(text) = self.get("say") {
            cut(text)
        } else if let Some(count) = self.number::<u32>("flood") {
            std::iter::once(reply).chain((1..=count).map(|n| format!(" {n}"))).collect()
        } else if let Some(count) = self.number::<u32>("lines") {
            cut(&(1..=count).map(|n| format!("line {n}")).collect::<Vec<_>>().join("\n"))
        } else if let Some(count) = self.number("bytes") {
            let starts = (0..count).step_by(LONG_DELTA_CHARS);
            starts.map(|start: usize| "x".repeat(LONG_DELTA_CHARS.min(count - start))).collect()
        } else {
            cut(&reply)
        }
    }
}

/// Cuts a text into four deltas.
pub fn cut(text: &str) -> Vec<String> {
    let at = |quarter: usize| text.floor_char_boundary(text.len() * quarter / 4);
    (0..4).map(|n| text[at(n)..at(n + 1)].to_owned()).filter(|delta| !delta.is_empty()).collect()
}
