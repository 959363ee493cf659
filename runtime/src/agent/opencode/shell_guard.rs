//! Stops the commands that opencode runs without asking.
//!
//! It asks only where its parser finds a program other than `cd`, so `> file` empties any file unasked.
//! A plugin could close that gap, but offline any plugin holds up its start for minutes. So its shell is
//! given a start-up file, which lets only a command through that begins like an allowed one. Such a
//! command names a program, and so iop has been asked.

use serde_json::{Value, json};

use crate::agent::{Launch, Spec};

/// Returns the keys to add to opencode's configuration.
pub(super) fn install(launch: &mut Launch, spec: &Spec) -> Value {
    let path = launch.add_file(spec.scratch.join("guard.bash"), script(&spec.allow, spec.var("BASH_ENV")));
    // Bash expands this value.
    launch.set_var("BASH_ENV", path.replace('\\', r"\\").replace('$', r"\$").replace('`', r"\`"));
    // At a lower level, and under SSH, it reads `.bashrc` instead.
    launch.set_var("SHLVL", "1");
    json!({"shell": "bash"})
}

/// opencode starts its shell by the full path. Scripts, and an MCP server's `bash -c`, are left alone.
fn script(allow: &[String], owners_file: Option<&str>) -> String {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let start = |entry: &String| {
        let words = entry.split([' ', '\t', '\n']).filter(|word| !word.is_empty());
        quote(&words.flat_map(|word| [word, " "]).collect::<String>()) + "*"
    };
    let starts = Vec::from_iter(allow.iter().map(start)).join(" | ");
    let owners_file = quote(owners_file.unwrap_or_default());
    format!(
        r#"if [[ -n $BASH_EXECUTION_STRING && $0 == /* ]]; then
  read -rd '' -a iop_words <<< "$BASH_EXECUTION_STRING"
  case "${{iop_words[*]}} " in
    {starts}) BASH_ENV={owners_file} ;;
    *) echo 'Permission was denied: this is not one of the allowed commands.' >&2; exit 126 ;;
  esac
fi
if [[ -f {owners_file} ]]; then . {owners_file}; fi
"#
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[allow(clippy::disallowed_types, reason = "the real shell is the judge")]
    fn bash_runs_only_what_begins_like_an_allowed_command() {
        let folder = tempfile::tempdir().unwrap();
        let allow = ["echo  a", "c", "cd .\nbash -c 'echo \"$0\" *'"].map(str::to_owned);
        let mut launch = crate::agent::named("acp").unwrap().launch(&Spec::default(), &[]).unwrap();
        let scratch = folder.path().join("$a `b` \\");
        install(&mut launch, &Spec { allow: allow.to_vec(), scratch: scratch.clone(), ..Spec::default() });
        std::fs::create_dir(&scratch).unwrap();
        launch.files.iter().for_each(|(path, text)| std::fs::write(path, text).unwrap());

        let printed = |command: &str| {
            let mut bash = std::process::Command::new(which::which("bash").unwrap());
            bash.envs(launch.env.iter().map(|(name, value)| (name, value.as_ref().unwrap())));
            let ran = bash.args(["-c", command]).current_dir(&scratch).output().unwrap();
            ran.status.success().then(|| String::from_utf8(ran.stdout).unwrap())
        };
        assert_eq!(printed(" echo\ta 'b  c'").unwrap(), "a b  c\n");
        assert_eq!(printed(&allow[2]).unwrap(), "bash guard.bash\n");
        for command in ["> made", "cd . > made", "echo ab"] {
            assert_eq!(printed(command), None, "{command}");
        }
        assert!(!scratch.join("made").exists());
    }
}
