//! The host that iop runs on outside the simulation.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod checkout;
mod disk;
mod files;
mod guard;
mod net;
mod orphans;
pub mod plumbing;
mod pty;
mod spawner;

pub use checkout::RealGit;
pub use guard::guard_main_if_asked;

use std::sync::Arc;

use jiff::Timestamp;

use super::{Clock, Host, Random, Spawner};

impl Host {
    /// This machine. A program that spawns through it must call [`guard_main_if_asked`] first.
    pub fn real() -> Self {
        let machine = Arc::new(Machine);
        spawner::raise_descriptor_limit();
        Self {
            clock: machine.clone(),
            random: machine.clone(),
            net: machine.clone(),
            spawner: machine.clone(),
            git: Arc::new(RealGit::new(&machine.environment())),
            files: machine,
            disk: Arc::new(disk::RealDisk),
        }
    }
}

struct Machine;

impl Clock for Machine {
    fn zone(&self) -> Option<String> {
        jiff::tz::TimeZone::try_system().ok()?.iana_name().map(str::to_owned)
    }

    fn wall(&self) -> Timestamp {
        Timestamp::now()
    }
}

impl Random for Machine {
    fn fill(&self, bytes: &mut [u8]) {
        getrandom::fill(bytes).expect("the system gives random bytes");
    }
}
