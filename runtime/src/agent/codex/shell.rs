//! Codex shows a command inside its call of a shell: `/bin/bash -lc 'cargo test'`.

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// The model may choose the shell, so one that lies elsewhere could be a script of its own.
const SYSTEM_FOLDERS: [&str; 5] =
    ["/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin", "/run/current-system/sw/bin"];

/// The command that `line` hands to one of the system's shells. Any other line is a command as it is.
pub(super) fn unwrap(line: &str) -> String {
    let is_shell = |path: &str| {
        path.rsplit_once('/')
            .is_some_and(|(folder, name)| SYSTEM_FOLDERS.contains(&folder) && SHELLS.contains(&name))
    };
    match shlex::split(line).as_deref() {
        Some([shell, flag, command]) if is_shell(shell) && (flag == "-c" || flag == "-lc") => command.clone(),
        _ => line.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_system_shell_with_one_command_is_unwrapped() {
        assert_eq!(unwrap("/bin/bash -lc 'cargo test'"), "cargo test");
        assert_eq!(unwrap(r#"/usr/bin/zsh -c "echo 'a b'; "'$X'"#), "echo 'a b'; $X");
        for line in [
            "./bash -c 'cargo test'",
            "/work/bin/bash -c 'cargo test'",
            "/bin/../work/bash -c 'cargo test'",
            "/usr/bin/python3 -c 'cargo test'",
            "/bin/bash -c 'cargo test' more",
            "/bin/bash --rcfile x -ic 'cargo test'",
            "/bin/bash -c 'cargo test",
        ] {
            assert_eq!(unwrap(line), line);
        }
    }
}
