//! One simulated machine, and one life of the program on it.

use std::collections::BTreeMap;
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use iop::host::{Clock, Disk, DiskWork, Host, Random};
use jiff::Timestamp;
use tokio::io::DuplexStream;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::files::Tree;
use super::net::Network;
use super::store::{Catalogue, Store};
use crate::dice::Dice;
use crate::history::{Death, Fact, History, Pid};
use crate::lock;
use crate::plan::{Place, Plan, Seam, Trouble};

/// When every simulation starts.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// What all machines share.
pub struct Surroundings {
    pub plan: Plan,
    pub history: Arc<History>,
    pub network: Network,
    pub catalogue: Mutex<Catalogue>,
}

/// What outlives a crash.
pub struct Machine {
    surroundings: Arc<Surroundings>,
    pub place: Place,
    pub dice: Mutex<Dice>,
    /// The troubles that are on, by their position in the plan, each with the time at which it ends.
    pub troubles: Mutex<BTreeMap<usize, (Trouble, Duration)>>,
    drive: Mutex<Arc<Drive>>,
}

pub struct Drive {
    pub files: Arc<Tree>,
    pub store: Store,
}

/// One life of the edge or of a node, from its start to its death. It is all of their [`Host`].
///
/// turmoil can crash a host only between ticks. A life can end at any seam within one: from then on
/// its tasks may still be polled, but nothing that they do reaches a socket, a disk or a process.
#[derive(Clone)]
pub struct Life(Arc<Program>);

pub struct Program {
    machine: Arc<Machine>,
    pub drive: Arc<Drive>,
    over: AtomicBool,
    pub ready: AtomicBool,
    committing: AtomicBool,
    pub sigterm: CancellationToken,
    /// Each token kills its process.
    pub processes: Mutex<BTreeMap<Pid, CancellationToken>>,
    pub side_channels: Mutex<BTreeMap<PathBuf, Arc<tokio::sync::Mutex<DuplexStream>>>>,
}

impl Machine {
    pub fn new(surroundings: Arc<Surroundings>, place: Place) -> Self {
        let dice = Mutex::new(Dice::new(surroundings.plan.seed, &place.to_string()));
        Self { surroundings, place, dice, troubles: Mutex::default(), drive: Mutex::new(Drive::blank()) }
    }

    pub fn drive(&self) -> Arc<Drive> {
        lock(&self.drive).clone()
    }

    pub fn replace_drive(&self) {
        *lock(&self.drive) = Drive::blank();
    }

    /// What `pick` makes of the first trouble that is on and that it knows.
    pub fn trouble<T>(&self, pick: impl Fn(Trouble) -> Option<T>) -> Option<T> {
        lock(&self.troubles).values().find_map(|&(trouble, _)| pick(trouble))
    }

    /// When the last of the present spells of this trouble is lifted.
    pub fn suffers_until(&self, trouble: Trouble) -> Option<Duration> {
        lock(&self.troubles).values().filter(|spell| spell.0 == trouble).map(|&(_, until)| until).max()
    }

    pub fn suffers(&self, test: impl Fn(Trouble) -> bool) -> bool {
        self.trouble(|trouble| test(trouble).then_some(())).is_some()
    }
}

impl Drive {
    fn blank() -> Arc<Self> {
        Arc::new(Self { files: Arc::default(), store: Store::default() })
    }
}

impl Life {
    pub fn begin(machine: &Arc<Machine>) -> Self {
        Self(Arc::new(Program {
            machine: machine.clone(),
            drive: machine.drive(),
            over: false.into(),
            ready: false.into(),
            committing: false.into(),
            sigterm: CancellationToken::new(),
            processes: Mutex::default(),
            side_channels: Mutex::default(),
        }))
    }

    pub fn host(&self) -> Host {
        let life = Arc::new(self.clone());
        Host {
            clock: life.clone(),
            random: life.clone(),
            net: life.clone(),
            spawner: life.clone(),
            files: self.drive.files.clone(),
            disk: life,
        }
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

    pub async fn halt_if_over(&self) {
        if self.is_over() {
            std::future::pending().await
        }
    }
}

impl Clock for Life {
    fn wall(&self) -> Timestamp {
        let jump = self.trouble(|trouble| match trouble {
            Trouble::ClockJump(by) => Some(by),
            _ => None,
        });
        // A dead program's tasks are dropped outside their runtime, where turmoil reads the real clock.
        let elapsed = (!self.is_over()).then(turmoil::sim_elapsed).flatten();
        EPOCH + elapsed.unwrap_or_else(|| self.history.now()) + jump.unwrap_or_default()
    }
}

impl Random for Life {
    fn fill(&self, bytes: &mut [u8]) {
        lock(&self.dice).fill(bytes);
    }
}

#[async_trait]
impl Disk for Life {
    fn database(&self, _: &Path) -> PathBuf {
        self.drive.store.uri()
    }

    async fn before_commit(&self) -> io::Result<()> {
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
        let failing = self.trouble(|trouble| match trouble {
            Trouble::FailingDisk { percent } => Some(f64::from(percent) / 100.0),
            _ => None,
        });
        if failing.is_some_and(|probability| lock(&self.dice).chance(probability)) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.committing.store(true, Relaxed);
        Ok(())
    }

    async fn after_commit(&self) -> io::Result<()> {
        self.pass(Seam::AfterCommit);
        self.halt_if_over().await;
        Ok(())
    }

    async fn blocking(&self, work: DiskWork) {
        self.halt_if_over().await;
        work();
        if self.committing.swap(false, Relaxed) {
            self.drive.store.record_news(self);
        }
    }
}

impl Deref for Life {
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

impl Deref for Machine {
    type Target = Surroundings;

    fn deref(&self) -> &Surroundings {
        &self.surroundings
    }
}
