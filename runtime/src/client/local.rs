//! How the commands find a local `iop up`: a file in the user's data folder.

use std::any::Any;
use std::io;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::host::Host;

type Lock = Box<dyn Any + Send + Sync>;

#[derive(Clone, Serialize, Deserialize)]
pub struct LocalEdge {
    pub pid: u32,
    pub url: String,
    pub token: String,
    /// The local node's alias, and its workspace.
    pub node: String,
    pub workspace: String,
    /// The console's target, where one is configured.
    pub target: Option<String>,
    /// Runs may work outside the workspace.
    #[serde(default)]
    pub any_folder: bool,
    /// It has no configuration file, so SIGUSR1 has it listen for other machines.
    #[serde(default)]
    pub can_listen: bool,
    /// Where it does so.
    #[serde(default)]
    pub listens_on: Option<String>,
}

/// Removes the file when dropped.
pub struct Published {
    path: PathBuf,
    _lock: Lock,
}

impl LocalEdge {
    /// The right to be the local one. `WouldBlock` if another has it.
    pub fn lock(host: &Host) -> io::Result<Lock> {
        host.files.lock(&path()?.with_extension("lock"))
    }

    /// Unlike [`LocalEdge::find`], this is not misled by a process that has a dead one's id.
    pub fn is_up(host: &Host) -> bool {
        Self::lock(host).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    pub fn publish(&self, host: &Host, lock: Lock) -> io::Result<Published> {
        self.update(host)?;
        Ok(Published { path: path()?, _lock: lock })
    }

    /// For the one that is published.
    pub fn update(&self, host: &Host) -> io::Result<()> {
        host.files.write(&path()?, &(serde_json::to_string_pretty(self)? + "\n"))
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process(self.process().ok_or(io::ErrorKind::NotFound)?, signal)?)
    }

    fn process(&self) -> Option<Pid> {
        Pid::from_raw(self.pid.try_into().ok()?)
    }

    /// The file of one that was killed does not count, since its port may be another program's by now.
    pub fn find(host: &Host) -> Option<Self> {
        let local: Self = serde_json::from_str(&host.files.read(&path().ok()?).ok()?).ok()?;
        test_kill_process(local.process()?).is_ok().then_some(local)
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        std::fs::remove_file(&self.path).ok();
    }
}

fn path() -> io::Result<PathBuf> {
    Ok(crate::config::data_home().map_err(io::Error::other)?.join("up.json"))
}
