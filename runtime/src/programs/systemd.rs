//! `iop service`: systemd's user units, for the local `iop up` and for a joined node.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use etcetera::BaseStrategy;

use super::edge_settings::Settings;
use super::{Ending, Program, Stop};
use crate::client::LocalEdge;
use crate::config::{self, EdgeAccess};
use crate::display::text;

const UNIT: &str = "iop.service";
const NODE_UNIT: &str = "iop-node.service";
/// The first line of a unit, which tells it from one that its owner wrote.
const MARK: &str = "# Written by `iop service install`.";
/// A unit gets none of a shell's variables. These say where the agents, their logins and iop's data are.
const VARIABLES: [&str; 5] = ["PATH", "XDG_DATA_HOME", "XDG_CONFIG_HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME"];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Have systemd start iop at login, with your present PATH, and again if it fails
    Install {
        #[command(flatten)]
        settings: Settings,
        /// Make this machine a node of another, with the string from `iop add-node`
        #[arg(long, value_name = "STRING", conflicts_with_all = ["config", "notify", "public_url"])]
        join: Option<String>,
    },
    /// Stop what `install` set up, and delete its units. Data stays
    Remove,
}

pub fn act(program: &Program, action: Action) -> Ending {
    match action {
        Action::Install { settings, join } => install(program, &settings, join.as_deref()),
        Action::Remove => remove(program),
    }
}

fn install(program: &Program, settings: &Settings, join: Option<&str>) -> Ending {
    let name = if join.is_some() { NODE_UNIT } else { UNIT };
    let (files, path) = (&program.host.files, units_folder()?.join(name));
    if files.read(&path).is_ok_and(|unit| !unit.starts_with(MARK)) {
        return Err(Stop::Failed(format!(
            "{} is there, and iop did not write it; move it away",
            path.display()
        )));
    }
    let write = |path: &Path, text: &str| {
        files
            .write(path, text)
            .map_err(|error| Stop::Failed(format!("cannot write {}: {error}", path.display())))
    };
    let iop = std::env::current_exe().map_err(Stop::failed)?;
    let command = match join {
        Some(join) => {
            let (edge, node) =
                (join.parse::<EdgeAccess>().map_err(Stop::Usage)?, iop.with_file_name("iop-node"));
            if !node.is_file() {
                return Err(Stop::Failed(format!("{} is missing; install it beside iop", node.display())));
            }
            // In the unit or on a command line, other users could read the token.
            write(&join_file()?, &format!("IOP_JOIN={}\n", quoted(&edge.join_string())))?;
            vec![node.display().to_string()]
        }
        None => {
            settings.check(program)?;
            [vec![iop.display().to_string()], settings.service_arguments()?].concat()
        }
    };
    write(&path, &unit(&command, join.map(|_| join_file()).transpose()?))?;
    program.printer.out(text::safe(&format!("Wrote {}.\n", path.display())));

    // One that is up has the data folder, and the unit would fail again and again.
    let is_up = join.is_none() && LocalEdge::is_up(&program.host);
    systemctl(&["daemon-reload"])?;
    systemctl(&if is_up { vec!["enable", name] } else { vec!["enable", "--now", name] })?;
    let state = match is_up {
        true => format!("iop is up already. To hand it over now: iop down && systemctl --user start {name}"),
        false => format!("It is started. Its log: journalctl --user -u {name}"),
    };
    program.printer.out(format!("{state}\nTo keep it running after you log out: loginctl enable-linger\n"));
    Ok(())
}

fn remove(program: &Program) -> Ending {
    let (folder, mut has_removed) = (units_folder()?, false);
    for name in [UNIT, NODE_UNIT] {
        let path = folder.join(name);
        if !program.host.files.read(&path).is_ok_and(|unit| unit.starts_with(MARK)) {
            continue;
        }
        if let Err(Stop::Failed(why)) = systemctl(&["disable", "--now", name]) {
            program.warn(&why);
        }
        std::fs::remove_file(&path)
            .map_err(|error| Stop::Failed(format!("cannot delete {}: {error}", path.display())))?;
        program.printer.out(text::safe(&format!("Removed {}.\n", path.display())));
        has_removed = true;
    }
    std::fs::remove_file(join_file()?).ok();
    if has_removed {
        systemctl(&["daemon-reload"]).ok();
    } else {
        program.printer.out("No service is installed.\n");
    }
    Ok(())
}

fn unit(command: &[String], variables_file: Option<PathBuf>) -> String {
    // In a unit `%` starts a specifier, and in a command's arguments `$` a variable.
    let word = |word: &str| quoted(word).replace('%', "%%");
    let words = command
        .iter()
        .enumerate()
        .map(|(index, it)| if index == 0 { word(it) } else { word(it).replace('$', "$$") });
    let variable =
        |name| Some(format!("Environment={}\n", word(&format!("{name}={}", std::env::var(name).ok()?))));
    let file = variables_file.map(|file| format!("EnvironmentFile={}\n", file.display()).replace('%', "%%"));
    let variables = String::from_iter(VARIABLES.into_iter().filter_map(variable).chain(file));
    format!(
        include_str!("starter/unit.service"),
        mark = MARK,
        command = Vec::from_iter(words).join(" "),
        variables = variables
    )
}

fn quoted(word: &str) -> String {
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

fn systemctl(args: &[&str]) -> Ending {
    let why = match Command::new("systemctl").arg("--user").args(args).stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Stop::Failed(format!(
        "`systemctl --user {}` failed: {why}\nWithout systemd, `iop up --detach` keeps iop running until the machine restarts.",
        args.join(" ")
    )))
}

fn units_folder() -> Result<PathBuf, Stop> {
    Ok(etcetera::choose_base_strategy().map_err(Stop::failed)?.config_dir().join("systemd/user"))
}

fn join_file() -> Result<PathBuf, Stop> {
    Ok(config::data_home()?.join("node.env"))
}
