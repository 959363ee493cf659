//! `iop doctor`: whether the installed CLIs are still those that iop knows.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::io::AsyncReadExt;

use super::{Ending, Program, Stop};
use crate::adapter::{agents_on_path, metered_key_warnings, version_in};
use crate::agent::{AGENTS, About};
use crate::config::CliProfile;
use crate::display::text::{self, line};
use crate::display::{Form, Paint, Stream, Table, View};
use crate::host::{Command, Host, Reader};
use crate::limits::MIB;

const ANSWER_WAIT: Duration = Duration::from_secs(60);

#[derive(Default, Serialize)]
struct Report {
    agent: &'static str,
    /// Absent where it is not installed.
    path: Option<String>,
    version: Option<String>,
    tested_version: &'static str,
    /// Flags that iop uses, and that its help no longer lists.
    missing_flags: Vec<&'static str>,
    errors: Vec<String>,
    warnings: Vec<String>,
}

impl Report {
    fn is_broken(&self) -> bool {
        !self.missing_flags.is_empty() || !self.errors.is_empty()
    }
}

pub(super) async fn doctor(program: &Program, json: bool) -> Ending {
    let found = agents_on_path(&program.host);
    let programs = AGENTS.iter().map(|agent| agent.about()).filter(|about| about.tested_version.is_some());
    let profile = |about: &About| found.iter().find(|profile| profile.name == about.name);
    let examinations = join_all(programs.map(|about| examine(&program.host, about, profile(about))));
    let reports =
        View::new(&program.printer, Form::Progress).during("the agents to answer", examinations).await;
    program.printer.out(if json {
        text::json(&serde_json::json!({"version": crate::VERSION, "agents": reports}))
    } else {
        render(&reports, Stream::Out.paint())
    });
    match reports.iter().filter(|report| report.is_broken()).count() {
        0 => Ok(()),
        broken => Err(Stop::Failed(format!("{} may not work with this iop", text::count(broken, "agent")))),
    }
}

async fn examine(host: &Host, about: &'static About, profile: Option<&CliProfile>) -> Report {
    let tested_version = about.tested_version.unwrap_or_default();
    let mut report = Report { agent: about.name, tested_version, ..Report::default() };
    let Some(profile) = profile else { return report };
    let mut env = host.spawner.environment();
    env.retain(|key, _| !key.starts_with("IOP_") && !about.nesting_markers.contains(&key.as_str()));
    let cwd = PathBuf::from("/");
    let path = host.spawner.find(about.name, env.get("PATH").map(String::as_str), &cwd);
    report.path = path.map(|path| path.display().to_string());
    report.warnings = metered_key_warnings(host, profile);

    let command = Command { program: about.name.to_owned(), env, cwd, ..Command::default() };
    match printed(host, &command, &["--version"]).await {
        Ok(printed) => report.version = version_in(&printed).map(str::to_owned),
        Err(why) => return Report { errors: vec![why], ..report },
    }
    for (args, flags) in about.help {
        match printed(host, &command, args).await {
            Ok(help) => {
                let words: BTreeSet<_> = help.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
                report.missing_flags.extend(flags.iter().filter(|flag| !words.contains(**flag)));
            }
            Err(why) => report.errors.push(why),
        }
    }
    report
}

/// Stdout and stderr together, since some CLIs print their help on the latter.
async fn printed(host: &Host, command: &Command, args: &[&str]) -> Result<String, String> {
    let read = async |reader: Reader| {
        let mut bytes = Vec::new();
        reader.take(MIB as u64).read_to_end(&mut bytes).await.ok();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let run = async {
        let command = Command { args: args.iter().map(|&arg| arg.to_owned()).collect(), ..command.clone() };
        let mut process =
            host.spawner.spawn(command).await.map_err(|error| format!("did not start: {error}"))?;
        drop(process.stdin);
        let exit = async {
            let exit = process.control.exit().await;
            // A helper that it left running would keep the pipes open.
            process.control.end().await;
            exit
        };
        match tokio::join!(read(process.stdout), read(process.stderr), exit) {
            (stdout, stderr, exit) if exit.success() => Ok(stdout + "\n" + &stderr),
            (_, stderr, exit) => Err(format!("{exit}: {}", text::clip(&stderr, 200))),
        }
    };
    let silent = || Err(format!("gave no answer in {}", text::duration(ANSWER_WAIT)));
    let printed = tokio::time::timeout(ANSWER_WAIT, run).await.unwrap_or_else(|_| silent());
    printed.map_err(|why| format!("`{} {}` {why}", command.program, args.join(" ")))
}

fn render(reports: &[Report], paint: Paint) -> String {
    let mut table = Table::new(paint, ["AGENT", "VERSION", "TESTED", "FLAGS", "PATH"]);
    let mut below = Vec::new();
    for report in reports {
        let Report { agent, tested_version, .. } = *report;
        let version = match report.version.as_deref() {
            Some(version) if version == tested_version => paint.good(version),
            Some(version) => paint.warn(line(version)),
            None => "-".to_owned(),
        };
        let flags = match report.missing_flags.len() {
            0 if report.path.is_none() || !report.errors.is_empty() => "-".to_owned(),
            0 => paint.good("all there"),
            missing => paint.bad(format!("{missing} missing")),
        };
        let path = report.path.as_deref().map_or_else(|| paint.dim("not found"), line);
        table.push([agent.to_owned(), version, tested_version.to_owned(), flags, path]);
        if !report.missing_flags.is_empty() {
            let flags = report.missing_flags.join(", ");
            below.push(format!(
                "{} its help lacks {flags}; install {tested_version}, or update iop",
                paint.bad(format!("{agent}:"))
            ));
        }
        below.extend(
            report.errors.iter().map(|why| format!("{} {}", paint.bad(format!("{agent}:")), line(why))),
        );
        below.extend(report.warnings.iter().map(|why| format!("{} {}", paint.warn("warning:"), line(why))));
    }
    if reports.iter().all(|report| report.path.is_none()) {
        below.push(
            "No agent is on PATH, so `iop up` offers only the mock. Install one, and log in to it."
                .to_owned(),
        );
    }
    table.render() + if below.is_empty() { "" } else { "\n" } + &text::ended(below.join("\n"))
}
