//! Parses a command line against the real CLI's `--help`, so that a fake takes the flags that it takes.

use crate::process::{Process, Stop};

/// One command of a CLI.
pub struct Usage {
    pub help: &'static str,
    /// Options that work but are not in the help, written as it would write them.
    pub hidden: &'static str,
    pub version: &'static str,
    pub parser: Parser,
}

/// The library that the real CLI parses with, which decides how it complains.
#[derive(Clone, Copy)]
pub enum Parser {
    Commander,
    Clap,
    Yargs,
}

#[derive(Default)]
pub struct Flags {
    /// Each option as given, under its last name in the help.
    given: Vec<(&'static str, Vec<String>)>,
    pub words: Vec<String>,
}

struct Spec {
    names: Vec<&'static str>,
    values: Values,
    choices: Vec<&'static str>,
}

#[derive(PartialEq)]
enum Values {
    None,
    Optional,
    One,
    Many,
}

impl Usage {
    /// Also answers `--help` and `--version`.
    pub fn parse(&self, process: &mut Process, args: &[String]) -> Result<Flags, Stop> {
        let code = if matches!(self.parser, Parser::Clap) { 2 } else { 1 };
        let flags = self.read(args).map_err(|message| process.fail(code, message))?;
        if flags.has("--help") {
            process.print_lines(self.help);
        } else if flags.has("--version") {
            process.print_lines(&format!("{}\n", self.version));
        } else {
            return Ok(flags);
        }
        Err(Stop::Exit(0))
    }

    fn read(&self, args: &[String]) -> Result<Flags, String> {
        let specs: Vec<_> = entries(self.help).chain(entries(self.hidden)).map(Spec::new).collect();
        let is_flag = |arg: &String| arg.starts_with('-') && arg != "-";
        let mut flags = Flags::default();
        let mut args = args.iter().peekable();
        while let Some(arg) = args.next() {
            if arg == "--" {
                flags.words.extend(args.by_ref().cloned());
            } else if !is_flag(arg) {
                flags.words.push(arg.clone());
            } else {
                let (name, attached) = arg.split_once('=').map_or((&**arg, None), |(a, b)| (a, Some(b)));
                // The last one wins, so that a hidden entry can widen a listed one.
                let spec = specs
                    .iter()
                    .rfind(|spec| spec.names.contains(&name))
                    .ok_or_else(|| self.unknown(name))?;
                let mut values = Vec::from_iter(attached.map(str::to_owned));
                match spec.values {
                    _ if attached.is_some() => {}
                    Values::None => {}
                    Values::Optional => values.extend(args.next_if(|arg| !is_flag(arg)).cloned()),
                    Values::One => values.extend(args.next().cloned()),
                    Values::Many => {
                        values.extend(std::iter::from_fn(|| args.next_if(|arg| !is_flag(arg)).cloned()))
                    }
                }
                spec.check(name, &values)?;
                flags.given.push((spec.names[spec.names.len() - 1], values));
            }
        }
        Ok(flags)
    }

    fn unknown(&self, name: &str) -> String {
        match self.parser {
            Parser::Commander => format!("error: unknown option '{name}'"),
            Parser::Clap => format!("error: unexpected argument '{name}' found"),
            Parser::Yargs => format!("Unknown argument: {}", name.trim_start_matches('-')),
        }
    }
}

/// The text of each option in a help: from its first line to the next option.
fn entries(help: &'static str) -> impl Iterator<Item = &'static str> {
    let is_start = |at: &usize| help[*at..].starts_with("  -") || help[*at..].starts_with("      --");
    let lines = std::iter::once(0).chain(help.match_indices('\n').map(|(at, _)| at + 1));
    let starts: Vec<_> = lines.filter(is_start).chain([help.len()]).collect();
    (1..starts.len()).map(move |n| help[starts[n - 1]..starts[n]].trim_start())
}

impl Spec {
    fn new(entry: &'static str) -> Self {
        let head = entry.lines().next().and_then(|line| line.split("  ").next()).unwrap_or_default();
        let values = if head.contains("...") || entry.contains("[array]") {
            Values::Many
        } else if head.contains('<') || entry.contains("[string]") || entry.contains("[number]") {
            Values::One
        } else if head.contains('[') {
            Values::Optional
        } else {
            Values::None
        };
        let choices = if let Some((_, list)) = entry.split_once("choices:") {
            list.split([')', ']']).next().unwrap_or_default().split('"').skip(1).step_by(2).collect()
        } else if let Some((_, list)) = entry.split_once("[possible values:") {
            list.split(']').next().unwrap_or_default().split(',').map(str::trim).collect()
        } else if let Some((_, list)) = entry.split_once("Possible values:") {
            list.lines().filter_map(|line| line.trim().strip_prefix("- ")?.split(':').next()).collect()
        } else {
            Vec::new()
        };
        Self { names: head.split([' ', ',']).filter(|word| word.starts_with('-')).collect(), values, choices }
    }

    fn check(&self, name: &str, values: &[String]) -> Result<(), String> {
        match values.first() {
            None if matches!(self.values, Values::One | Values::Many) => {
                Err(format!("error: option '{name}' argument missing"))
            }
            Some(value) if !self.choices.is_empty() && !self.choices.contains(&value.as_str()) => {
                Err(format!(
                    "error: option '{name}' argument '{value}' is invalid. Allowed choices are {}.",
                    self.choices.join(", ")
                ))
            }
            _ => Ok(()),
        }
    }
}

impl Flags {
    pub fn has(&self, name: &str) -> bool {
        self.given.iter().any(|(given, _)| *given == name)
    }

    pub fn values(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.given
            .iter()
            .filter(move |(given, _)| *given == name)
            .flat_map(|(_, values)| values)
            .map(|v| &**v)
    }

    pub fn value(&self, name: &'static str) -> Option<&str> {
        self.values(name).last()
    }

    /// The values of an option that also takes them with commas between.
    pub fn list(&self, name: &'static str) -> Vec<String> {
        let items = self.values(name).flat_map(|value| value.split(',')).map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }
}
