//! The program on a machine, with its clock, its randomness and its disk.

use std::collections::BTreeMap;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use iop::host::{Clock, Disk, DiskWork, Random};
use jiff::Timestamp;
use tokio::io::DuplexStream;
use tokio::sync::watch;
use tokio::time::{advance, sleep};
use tokio_util::sync::CancellationToken;

use super::machine::{Drive, EPOCH, Machine};
use crate::history::{Death, Fact, Pid};
use crate::lock;
use crate::plan::{Seam, Trouble};

/// The edge or a node, from its start to its death. It is all of their [`Host`](iop::host::Host).
///
/// turmoil can crash a host only between ticks. An incarnation can end at any seam within one: from then on
/// its tasks may still be polled, but nothing that they do reaches a socket, a disk or a process.
#[derive(Clone)]
pub struct Incarnation(Arc<Program>);

pub struct Program {
    machine: Arc<Machine>,
    pub drive: Arc<Drive>,
    over: AtomicBool,
    pub ready: AtomicBool,
    committing: AtomicBool,
    pub sigterm: CancellationToken,
    /// A pause that its clock has yet to show.
    pause: watch::Sender<Duration>,
    /// Each token kills its process.
    pub processes: Mutex<BTreeMap<Pid, CancellationToken>>,
    pub side_channels: Mutex<BTreeMap<PathBuf, Arc<tokio::sync::Mutex<DuplexStream>>>>,
}

impl Incarnation {
    pub fn begin(machine: &Arc<Machine>) -> Self {
        Self(Arc::new(Program {
            machine: machine.clone(),
            drive: machine.drive(),
            over: false.into(),
            ready: false.into(),
            committing: false.into(),
            sigterm: CancellationToken::new(),
            pause: watch::Sender::default(),
            processes: Mutex::default(),
            side_channels: Mutex::default(),
        }))
    }

    pub fn is_over(&self) -> bool {
        self.over.load(Relaxed)
    }

    pub fn end(&self, death: Death) {
        if !self.over.swap(true, Relaxed) {
            self.history.record(Fact::Down(self.place, death));
        }
    }

    /// Dies here, if a crash is waiting for this seam.
    pub fn pass(&self, seam: Seam) {
        if self.suffers(|trouble| trouble == Trouble::Crash(seam)) {
            self.end(Death::Killed(seam));
        }
    }

    pub fn pause_for(&self, time: Duration) {
        self.pause.send_modify(|pause| *pause += time);
    }

    /// turmoil cannot hold one host still. So a pause is what the program sees of one: its clock leaps.
    pub async fn undergo_pauses(self) {
        let mut pauses = self.pause.subscribe();
        while pauses.wait_for(|pause| !pause.is_zero()).await.is_ok() {
            advance(self.pause.send_replace(Duration::ZERO)).await;
        }
    }

    pub fn fails_commit(&self, after_it_landed: bool) -> bool {
        let failing = self.trouble(|trouble| match trouble {
            Trouble::FailingDisk { percent, lands } if lands == after_it_landed => Some(percent),
            _ => None,
        });
        failing.is_some_and(|percent| lock(&self.dice).chance(f64::from(percent) / 100.0))
    }

    /// Meets the faults that come before a commit.
    pub async fn reach_commit(&self) -> io::Result<()> {
        let slow = self.trouble(|trouble| match trouble {
            Trouble::SlowDisk(time) => Some(time),
            _ => None,
        });
        let time = slow.unwrap_or(self.plan.commit_time);
        if !time.is_zero() {
            sleep(time).await;
        }
        self.pass(Seam::BeforeCommit);
        self.halt_if_over().await;
        if self.fails_commit(false) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    /// Has the checker read the store after the next work on it.
    pub fn watch_commit(&self) {
        self.committing.store(true, Relaxed);
    }

    pub async fn halt_if_over(&self) {
        if self.is_over() {
            std::future::pending().await
        }
    }
}

impl Clock for Incarnation {
    fn wall(&self) -> Timestamp {
        let jump = self.trouble(|trouble| match trouble {
            Trouble::ClockJump(by) => Some(by),
            _ => None,
        });
        // A dead program's tasks are dropped outside their runtime, where turmoil reads the real clock.
        let elapsed = (!self.is_over()).then(turmoil::sim_elapsed).flatten();
        // After a pause, turmoil counts the leap too until the tick ends.
        let now = self.history.now();
        EPOCH + elapsed.unwrap_or(now).min(now + self.plan.tick) + jump.unwrap_or_default()
    }
}

impl Random for Incarnation {
    fn fill(&self, bytes: &mut [u8]) {
        lock(&self.dice).fill(bytes);
    }
}

#[async_trait]
impl Disk for Incarnation {
    fn database(&self, _: &Path) -> PathBuf {
        self.drive.store.uri()
    }

    async fn before_commit(&self) -> io::Result<()> {
        self.reach_commit().await.map(|()| self.watch_commit())
    }

    async fn after_commit(&self) -> io::Result<()> {
        self.pass(Seam::AfterCommit);
        self.halt_if_over().await;
        if self.fails_commit(true) { Err(io::Error::other("the sync failed")) } else { Ok(()) }
    }

    async fn blocking(&self, work: DiskWork) {
        self.halt_if_over().await;
        work();
        if self.committing.swap(false, Relaxed) {
            self.drive.store.record_news(self.place, &self.machine);
        }
    }
}

impl Deref for Incarnation {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.0
    }
}

impl Deref for Program {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}
