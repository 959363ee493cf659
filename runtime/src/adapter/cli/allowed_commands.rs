//! Whether a shell command is one that a request's `allow` names.
//!
//! This is no shell parser. It knows the few forms that are one command with literal arguments in
//! every common shell, and takes anything else for more than that.

use std::sync::LazyLock;

use regex::Regex;

const BLANKS: [char; 3] = [' ', '\t', '\n'];

/// The first word of a text. Shells disagree on a backslash, unless it is in quotes and escapes nothing.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let bare = r#"[^[:cntrl:] '"\\$`;&|<>(){}]"#;
    let single_quoted = r"'(\\?[^[:cntrl:]'\\])*'";
    let double_quoted = r#""(\\?[^[:cntrl:]"\\$`])*""#;
    Regex::new(&format!("^({bare}|{single_quoted}|{double_quoted})+")).expect("the pattern is valid")
});

/// An entry allows its own text and, unless it has shell syntax, further arguments after that.
pub fn is_allowed(allow: &[String], command: &str) -> bool {
    let command = command.trim_matches(BLANKS);
    let asked = words(command);
    allow.iter().map(|entry| entry.trim_matches(BLANKS)).any(|entry| {
        // After nothing but `NAME=value`, the next word is a program and no argument.
        let names_program = |named: &Vec<&str>| named.iter().any(|word| !word.contains('='));
        let named = words(entry).filter(names_program);
        entry == command || asked.as_ref().zip(named).is_some_and(|(asked, named)| asked.starts_with(&named))
    })
}

/// The words as they are written, since `*` and `'*'` differ. `None` if the text is more than words.
fn words(mut text: &str) -> Option<Vec<&str>> {
    let mut words = Vec::new();
    while !text.is_empty() {
        let (word, rest) = text.split_at(WORD.find(text)?.end());
        words.push(word);
        text = rest.trim_start_matches([' ', '\t']);
    }
    Some(words)
}

/// For the agent's instructions. A model that is not told adds `2>&1 | tail`, is denied, and gives up.
pub fn instructions(allow: &[String]) -> String {
    let list: String = allow.iter().map(|entry| format!("\n- {entry}")).collect();
    format!(
        "You have permission to run the commands below, also outside any sandbox. Run each by itself, as it \
         is written: if you add `cd`, a pipe, a redirection such as `2>&1`, a variable or another command, \
         it is no longer covered. You may add arguments to one that is a single command.{list}"
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn allows(entry: &str, command: &str) -> bool {
        is_allowed(&["other".to_owned(), entry.to_owned()], command)
    }

    #[test]
    fn further_arguments_are_allowed() {
        for command in [
            "cargo test",
            " cargo \t test\n",
            "cargo test --workspace -- --skip=a::b tests/*.rs ~/x 안녕",
            r#"cargo test 'a; b | $(c) > "d"' "e && (f)" 'g\.h' "" --name='i j'"#,
        ] {
            assert!(allows("cargo test", command), "{command}");
        }
        assert!(allows("RUST_LOG=debug cargo test", "RUST_LOG=debug cargo test parser"));
    }

    #[test]
    fn anything_else_is_not() {
        for rest in [
            "x",
            "'x'",
            "\u{a0}x",
            "; rm -rf ~",
            " && x",
            " || x",
            " | x",
            " & x",
            " &",
            "\nx",
            "\rx",
            " \\\nx",
            " # '\nx\n'",
            " $(x)",
            " \"$(x)\"",
            " `x`",
            " \"`x`\"",
            " $X",
            " ${X:=y}",
            " $'\\''; x",
            " > x",
            " 2>&1",
            " < x",
            " <(x)",
            " *(e:x:)",
            " } always { x",
            " 'open",
            r#" \"; x; \""#,
            r#" "\\"; x; "\\""#,
            r" 'a\' '; x; ' \'",
        ] {
            assert!(!allows("cargo test", &format!("cargo test{rest}")), "{rest}");
        }
        for command in ["", "cargo", "X=1 cargo test", "x; cargo test", "./cargo test", "sh -c 'cargo test'"]
        {
            assert!(!allows("cargo test", command), "{command}");
        }
        assert!(!allows("rm '*'", "rm *"));
        assert!(!allows("X=1", "X=1 rm a") && !allows(" ", "rm a"));
    }

    #[test]
    fn an_entry_with_shell_syntax_allows_its_own_text_alone() {
        let check = "cargo fmt --check && cargo test";
        assert!(allows(&format!("{check}\n"), check));
        for command in ["cargo fmt --check", "cargo test", &format!("{check} a"), &format!("{check}; x")] {
            assert!(!allows(check, command), "{command}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// With `-x` the shell prints a line for each command that it runs.
        #[test]
        #[allow(clippy::disallowed_types, reason = "the real shell is the judge")]
        fn a_real_shell_runs_one_command_for_what_is_allowed(
            rests in prop::collection::vec(r#"( |'|'|"|"|\\|;|&|\||\n|#|\$|`|\(|\)|:|: ){1,8}"#, 8),
        ) {
            let commands = rests.iter().map(|rest| format!(": {rest}"));
            for command in commands.filter(|command| allows(":", command)) {
                let ran = std::process::Command::new("sh").args(["-xc", &command]).output().unwrap();
                let trace = String::from_utf8_lossy(&ran.stderr);
                prop_assert!(ran.status.success() && trace.lines().count() == 1, "{command}: {trace}");
            }
        }
    }
}
