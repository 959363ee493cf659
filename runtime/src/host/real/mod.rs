//! The host that iop runs on outside the simulation.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod files;
mod guard;
mod net;
mod pty;
mod spawner;

pub use guard::guard_main_if_asked;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::{Clock, Disk, Host, Random};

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
            files: machine.clone(),
            disk: machine,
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

#[async_trait]
impl Disk for Machine {
    fn database(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    async fn before_commit(&self) -> io::Result<()> {
        Ok(())
    }

    async fn after_commit(&self) {}

    async fn blocking(&self, work: Box<dyn FnOnce() + Send>) {
        match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
            Ok(()) => {}
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and the caller must not go on as if the work were done.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
