//! The local `iop up`, from outside: starting it in the background, opening it to other machines, and stopping it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::edge_settings::Settings;
use super::{Ending, Program, Stop};
use crate::client::{Client, LocalEdge};
use crate::config;
use crate::display::{Form, View, text};
use crate::domain::{RunFilter, State};
use crate::edge::RunsQuery;
use crate::host::Host;
use crate::limits::RUNS_PAGE_MAX;

const POLL: Duration = Duration::from_millis(20);
/// A node asks each of its agents for its version as it starts, and ends them as it stops.
const PATIENCE: Duration = Duration::from_secs(120);
const LISTEN_WAIT: Duration = Duration::from_secs(10);
/// A larger log is set aside at the next start.
const LOG_BYTES_MAX: u64 = 8 << 20;

/// That of an `iop up` with no configuration file.
pub fn data_dir() -> Result<PathBuf, Stop> {
    Ok(config::data_home()?.join("up"))
}

pub fn log_file() -> Result<PathBuf, Stop> {
    Ok(config::data_home()?.join("up.log"))
}

/// Where it listens for other machines, if its owner has ever agreed to that.
pub fn saved_address(host: &Host) -> Option<String> {
    Some(host.files.read(&data_dir().ok()?.join("listen")).ok()?.trim().to_owned())
}

pub fn save_address(host: &Host, address: &str) -> io::Result<()> {
    let folder = data_dir().map_err(|_| io::ErrorKind::NotFound)?;
    host.files.write_durably(&folder.join("listen"), &format!("{address}\n"))
}

/// Returns once its node is online. If several commands start one at once, they all get the one that won.
pub async fn start(host: &Host, settings: &Settings) -> Result<LocalEdge, Stop> {
    let (log, arguments) = (log_file()?, settings.service_arguments()?);
    let spawn = || {
        host.files.create_folder(log.parent().unwrap_or(&log))?;
        if fs::metadata(&log).is_ok_and(|log| log.len() > LOG_BYTES_MAX) {
            fs::rename(&log, log.with_extension("log.old"))?;
        }
        let output = File::options().create(true).append(true).mode(0o600).open(&log)?;
        let logged_before = output.metadata()?.len() as usize;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(&arguments)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        Ok::<_, io::Error>((command.spawn()?, logged_before))
    };
    let (mut child, logged_before) = spawn().map_err(|error| {
        Stop::Failed(format!("cannot start iop with its log in {}: {error}", log.display()))
    })?;
    let (client, failed) = (Client::of_local(host), |what: &str| {
        let logged = fs::read(&log).unwrap_or_default();
        let logged = String::from_utf8_lossy(logged.get(logged_before..).unwrap_or_default());
        Stop::Failed(format!("iop {what}. Its log, {}, says:\n{logged}", log.display()))
    });
    let online = async {
        loop {
            if let (Ok(fleet), Some(local)) = (client.nodes().await, client.local())
                && fleet.body.nodes.iter().any(|node| node.alias == local.node && node.online)
            {
                return Ok(local);
            }
            if child.try_wait().is_ok_and(|status| status.is_some()) && !LocalEdge::is_up(host) {
                return Err(failed("did not start"));
            }
            sleep(POLL).await;
        }
    };
    timeout(PATIENCE, online).await.unwrap_or_else(|_| Err(failed("is still starting")))
}

/// Gives the address.
pub async fn listen_for_others(host: &Host, local: &LocalEdge) -> Result<String, Stop> {
    local.signal(Signal::USR1).map_err(Stop::failed)?;
    let listening = poll(LISTEN_WAIT, || LocalEdge::find(host)?.listens_on).await;
    listening.ok_or_else(|| Stop::Failed("iop could not open a port; its log says why".to_owned()))
}

/// `iop down`.
pub async fn down(program: &Program, is_sure: bool) -> Ending {
    let host = &program.host;
    if !LocalEdge::is_up(host) {
        program.printer.out("iop is not up.\n");
        return Ok(());
    }
    let mut view = View::new(&program.printer, Form::Progress);
    let local = view.during("iop to start", poll(PATIENCE, || LocalEdge::find(host))).await;
    let local = local.ok_or_else(|| Stop::Failed("iop is still starting; try again".to_owned()))?;
    if !is_sure && let Some(work) = open_work(host).await? {
        match view.confirm(&work, "Stop iop?").await {
            Some(true) => {}
            Some(false) => return Err(Stop::Failed("iop is still up".to_owned())),
            None => return Err(Stop::Failed(format!("{work}\n`iop down --yes` stops it all the same."))),
        }
    }
    local.signal(Signal::TERM).map_err(Stop::failed)?;
    let stopped =
        view.during("iop to stop", poll(PATIENCE, || (!LocalEdge::is_up(host)).then_some(()))).await;
    stopped.ok_or_else(|| Stop::Failed(format!("iop has not stopped; `kill -9 {}` ends it", local.pid)))?;
    view.clear();
    program.printer.out("iop is down.\n");
    Ok(())
}

/// What a stop would disturb, in words.
async fn open_work(host: &Host) -> Result<Option<String>, Stop> {
    let (client, mut open) = (Client::of_local(host), Vec::new());
    for state in [State::Running, State::Queued] {
        let filter = RunFilter { state: Some(state), ..RunFilter::default() };
        let page = client.runs(&RunsQuery { limit: RUNS_PAGE_MAX, before: None, brief: true, filter }).await;
        let unknown =
            |error| Stop::Failed(format!("cannot tell whether work is running: {error}; add `--yes`"));
        open.extend(page.map_err(unknown)?.body.runs);
    }
    let tasks = open.iter().filter(|run| run.task.is_some()).count();
    let lines = [
        (tasks > 0).then(|| {
            format!(
                "{} open. A task keeps its work, and goes on when iop is up again.",
                text::count(tasks, "task")
            )
        }),
        (open.len() > tasks).then(|| {
            format!(
                "{} open. One that is running here is interrupted for good.",
                text::count(open.len() - tasks, "run")
            )
        }),
    ];
    Ok(lines.into_iter().flatten().reduce(|first, second| first + "\n" + &second))
}

async fn poll<T>(patience: Duration, look: impl Fn() -> Option<T>) -> Option<T> {
    let found = async {
        loop {
            match look() {
                Some(found) => return found,
                None => sleep(POLL).await,
            }
        }
    };
    timeout(patience, found).await.ok()
}
