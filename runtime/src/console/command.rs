//! What a line at the console means.

use crate::config::suggest;

const COMMANDS: [(&str, &str, &str); 8] = [
    ("/chat", "TEXT", "ask with no tools, files or project context"),
    ("/new", "", "start a new conversation"),
    ("/use", "TARGET [NODE]", "send prompts there from now on"),
    ("/status", "[TARGET]", "what is left of the subscription, and when it resets"),
    ("/nodes", "", "the nodes, and the targets that they offer"),
    ("/runs", "", "the latest runs"),
    ("/help", "", "this list"),
    ("/exit", "", "stop the edge, as Ctrl-D does"),
];

#[derive(Debug, PartialEq, Eq)]
pub enum Command<'a> {
    Nothing,
    Prompt { text: &'a str, agentic: bool },
    New,
    Use { target: &'a str, node: Option<&'a str> },
    Status(Option<&'a str>),
    Nodes,
    Runs,
    Help,
    Exit,
}

pub fn names() -> Vec<&'static str> {
    COMMANDS.iter().map(|(name, ..)| *name).collect()
}

pub fn help() -> String {
    let rows =
        COMMANDS.map(|(name, operands, does)| format!("  {:20}{does}\n", format!("{name} {operands}")));
    "Type a prompt, or a command:\n".to_owned()
        + &rows.concat()
        + "Ctrl-C cancels a run. To send a prompt that starts with /, type //.\n"
}

pub fn parse(line: &str) -> Result<Command<'_>, String> {
    let trimmed = line.trim();
    let (name, rest) = trimmed.split_once(char::is_whitespace).unwrap_or((trimmed, ""));
    match name.strip_prefix('/') {
        None if trimmed.is_empty() => return Ok(Command::Nothing),
        Some(word) if word.starts_with('/') => {
            return Ok(Command::Prompt { text: &trimmed[1..], agentic: true });
        }
        Some(word) if !word.contains('/') => {}
        // A path, such as /etc/hosts, starts a prompt too.
        _ => return Ok(Command::Prompt { text: line, agentic: true }),
    }
    Ok(match (name, rest.split_whitespace().take(3).collect::<Vec<_>>().as_slice()) {
        ("/chat", [_, ..]) => Command::Prompt { text: rest.trim_start(), agentic: false },
        ("/new", []) => Command::New,
        ("/use", &[target]) => Command::Use { target, node: None },
        ("/use", &[target, node]) => Command::Use { target, node: Some(node) },
        ("/status", []) => Command::Status(None),
        ("/status", &[target]) => Command::Status(Some(target)),
        ("/nodes", []) => Command::Nodes,
        ("/runs", []) => Command::Runs,
        ("/help" | "/?" | "/", _) => Command::Help,
        ("/exit" | "/quit", []) => Command::Exit,
        _ => {
            return Err(match COMMANDS.iter().find(|command| command.0 == name) {
                Some((_, operands, _)) => {
                    format!("write it as `{}`", format!("{name} {operands}").trim_end())
                }
                None => format!("{name} is not a command; {}", suggest(name, &names())),
            });
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prompt_is_kept_as_typed() {
        let prompt = |text| Ok(Command::Prompt { text, agentic: true });
        assert_eq!(parse("  indented !x "), prompt("  indented !x "));
        assert_eq!(parse("/etc/hosts is wrong"), prompt("/etc/hosts is wrong"));
        assert_eq!(parse("//exit"), prompt("/exit"));
        assert_eq!(parse("/chat  a  b"), Ok(Command::Prompt { text: "a  b", agentic: false }));
    }

    #[test]
    fn a_wrong_command_is_never_sent_as_a_prompt() {
        assert_eq!(parse("/stauts").unwrap_err(), "/stauts is not a command; did you mean `/status`?");
        assert_eq!(parse("/use").unwrap_err(), "write it as `/use TARGET [NODE]`");
        assert_eq!(parse("/exit now").unwrap_err(), "write it as `/exit`");
    }
}
