//! One simulated machine: what outlives the programs on it.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;

use super::files::Tree;
use super::network::Network;
use super::shared_store::LeaseRow;
use super::store::{Catalogue, Store};
use crate::dice::Dice;
use crate::history::History;
use crate::lock;
use crate::plan::{Place, Plan, Trouble};

/// When every simulation starts.
pub const EPOCH: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// What all machines share.
pub struct Surroundings {
    pub plan: Plan,
    pub history: Arc<History>,
    pub network: Network,
    pub catalogue: Mutex<Catalogue>,
    pub lease: Mutex<LeaseRow>,
}

impl Surroundings {
    /// The edge that has led last.
    pub fn leader(&self) -> Place {
        lock(&self.lease).holder.unwrap_or(Place::Edge)
    }
}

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
    pub store: Arc<Store>,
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

    pub fn replace_store(&self, store: Arc<Store>) {
        let files = self.drive().files.clone();
        *lock(&self.drive) = Arc::new(Drive { files, store });
    }

    /// What `pick` makes of the first trouble that is on and that it knows.
    pub fn trouble<T>(&self, pick: impl Fn(Trouble) -> Option<T>) -> Option<T> {
        lock(&self.troubles).values().find_map(|&(trouble, _)| pick(trouble))
    }

    /// When the last of the present windows of this trouble is lifted.
    pub fn suffers_until(&self, trouble: Trouble) -> Option<Duration> {
        lock(&self.troubles).values().filter(|window| window.0 == trouble).map(|&(_, until)| until).max()
    }

    pub fn suffers(&self, test: impl Fn(Trouble) -> bool) -> bool {
        self.trouble(|trouble| test(trouble).then_some(())).is_some()
    }
}

impl Drive {
    fn blank() -> Arc<Self> {
        Arc::new(Self { files: Arc::default(), store: Arc::default() })
    }
}

impl Deref for Machine {
    type Target = Surroundings;

    fn deref(&self) -> &Surroundings {
        &self.surroundings
    }
}
