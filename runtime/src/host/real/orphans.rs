//! Ends what a guard leaves behind when the guard itself is killed.
//!
//! On Linux the node is a subreaper too, so the descendants of a dead guard's CLI become its children.
//! They are told from the guards by their session: a CLI starts a new one, and no process can return
//! to the node's.

use std::collections::BTreeSet;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use rustix::process::{self, Pid, Signal, WaitOptions};

/// No signal tells a subreaper that it has adopted an orphan.
pub const ADOPTION_POLL: Duration = Duration::from_millis(20);
/// What outlasts this, iop has no right to kill.
pub const KILL_TIME_MAX: Duration = Duration::from_secs(3);

/// The children that this process had before its first guard, as from the shell that became it.
static INHERITED: OnceLock<BTreeSet<i32>> = OnceLock::new();

/// Call it before each guard is started.
pub fn prepare_to_adopt() {
    INHERITED.get_or_init(|| {
        #[cfg(target_os = "linux")]
        if let Err(error) = process::set_child_subreaper(Some(process::getpid())) {
            tracing::warn!("if a CLI's guard is killed, the CLI's children will be left running: {error}");
        }
        children()
    });
}

/// Kills each generation as it is adopted, and returns once none is left.
pub async fn end_adopted() {
    let end = async {
        while kill_adopted() {
            tokio::time::sleep(ADOPTION_POLL).await;
        }
    };
    let _ = tokio::time::timeout(KILL_TIME_MAX, end).await;
}

/// Says whether there were any.
fn kill_adopted() -> bool {
    // An id is free for another process once it is reaped, so nobody may reap between a look and a kill.
    static REAPING: Mutex<()> = Mutex::new(());
    let _alone = REAPING.lock();
    let (Some(inherited), Some(own)) = (INHERITED.get(), Stat::of(process::getpid().as_raw_pid())) else {
        return false;
    };
    let is_adopted = |pid: &&i32| Stat::of(**pid).is_some_and(|stat| stat.session != own.session);
    let adopted: Vec<_> = children().difference(inherited).filter(is_adopted).copied().collect();
    for pid in adopted.iter().copied().filter_map(Pid::from_raw) {
        let _ = process::kill_process(pid, Signal::KILL);
        let _ = process::waitpid(Some(pid), WaitOptions::NOHANG);
    }
    !adopted.is_empty()
}

/// The children of this process's main thread, to which Linux gives the orphans. Empty off Linux.
pub fn children() -> BTreeSet<i32> {
    let own = process::getpid().as_raw_pid();
    if let Ok(listed) = std::fs::read_to_string(format!("/proc/{own}/task/{own}/children")) {
        return listed.split_whitespace().filter_map(|pid| pid.parse().ok()).collect();
    }
    // Some kernels are built without that list.
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| Stat::of(pid).is_some_and(|stat| stat.parent == own)).collect()
}

struct Stat {
    parent: i32,
    session: i32,
}

impl Stat {
    fn of(pid: i32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // After the name, which may hold anything, come the state, parent, group and session.
        let fields: Vec<_> = stat.rsplit(')').next()?.split_whitespace().collect();
        Some(Self { parent: fields.get(1)?.parse().ok()?, session: fields.get(3)?.parse().ok()? })
    }
}
