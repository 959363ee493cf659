//! What an agent was denied, with the option that would allow it.

use super::text::{clip, safe};
use crate::domain::Denial;

/// A longer command is more than anyone would paste.
const COMMAND_COLUMNS_MAX: usize = 200;
const GIST_COLUMNS: usize = 60;

/// One safe line, such as `denied 2 times: cargo test (--allow 'cargo test' would allow it)`.
pub fn line(Denial { tool, command, count }: &Denial) -> String {
    let times = if *count > 1 { format!(" {count} times") } else { String::new() };
    let what = clip(command.as_ref().unwrap_or(tool), GIST_COLUMNS);
    let option = match command.as_deref().and_then(quoted) {
        Some(command) => format!("--allow {command}"),
        None => "--approvals allow".to_owned(),
    };
    format!("denied{times}: {what} ({option} would allow it)")
}

/// As a shell word, unless what is shown would not be the whole command.
fn quoted(command: &str) -> Option<String> {
    let is_shown_whole = command.chars().count() <= COMMAND_COLUMNS_MAX
        && !command.ends_with(Denial::CUT)
        && !command.contains(char::is_control)
        && safe(command) == command;
    shlex::try_quote(command).ok().filter(|_| is_shown_whole).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_names_an_option_that_can_be_pasted() {
        let of = |command: &str| line(&Denial::new("Bash", Some(command)));
        assert_eq!(of("cargo test"), "denied: cargo test (--allow 'cargo test' would allow it)");
        assert_eq!(of("a; $(b)"), "denied: a; $(b) (--allow 'a; $(b)' would allow it)");
        assert_eq!(of("a\nb\x1b[2J"), "denied: a b␛[2J (--approvals allow would allow it)");
        assert!(of(&"a".repeat(9999)).ends_with("a… (--approvals allow would allow it)"));
        assert_eq!(
            line(&Denial { count: 3, ..Denial::new("WebFetch", None) }),
            "denied 3 times: WebFetch (--approvals allow would allow it)"
        );
    }
}
