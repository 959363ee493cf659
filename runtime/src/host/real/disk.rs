//! The real disk, and which thread waits for it.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use crate::host::{Disk, DiskWork};

/// On a quick disk, the trip to another thread and back costs as much as the sync. So a commit
/// that soon follows a quick one is made in place.
const QUICK: Duration = Duration::from_millis(2);
/// Short, since every task would wait for a disk that has become slow in the meantime.
const SOON: Duration = Duration::from_millis(50);
const BLOCK: [u8; 4096] = [0; _];

#[derive(Default)]
pub struct RealDisk {
    in_place_until: Arc<Mutex<Option<Instant>>>,
}

#[async_trait]
impl Disk for RealDisk {
    fn database(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    fn lay_out(&self, file: &Path, bytes: u64) -> io::Result<()> {
        let mut file = File::options().append(true).open(file)?;
        // A block at a time, since the kernel caches one large write in units that are slow to sync.
        for _ in (file.metadata()?.len()..bytes).step_by(BLOCK.len()) {
            file.write_all(&BLOCK)?;
        }
        file.sync_data()
    }

    async fn before_commit(&self) -> io::Result<()> {
        Ok(())
    }

    async fn commit(&self, work: DiskWork) {
        let until = self.in_place_until.clone();
        let in_place = Some(Instant::now()) < *until.lock().unwrap_or_else(PoisonError::into_inner);
        let timed = move || {
            let began = Instant::now();
            work();
            *until.lock().unwrap_or_else(PoisonError::into_inner) =
                (began.elapsed() < QUICK).then(|| began + SOON);
        };
        if in_place { timed() } else { self.blocking(Box::new(timed)).await }
    }

    async fn after_commit(&self) -> io::Result<()> {
        Ok(())
    }

    async fn blocking(&self, work: DiskWork) {
        match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
            Ok(()) => {}
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and the caller must not go on as if the work were done.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    async fn commits_in_place(disk: &RealDisk, takes: Duration) -> bool {
        let (sender, committer) = mpsc::channel();
        disk.commit(Box::new(move || {
            thread::sleep(takes);
            sender.send(thread::current().id()).unwrap();
        }))
        .await;
        committer.recv().unwrap() == thread::current().id()
    }

    #[test]
    fn laying_out_a_file_only_adds_to_it() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [7; 4096]).unwrap();
        for bytes in [8192, 100] {
            RealDisk::default().lay_out(file.path(), bytes).unwrap();
            assert_eq!(std::fs::read(&file).unwrap(), [[7; 4096], [0; 4096]].concat());
        }
    }

    #[tokio::test]
    async fn a_slow_disk_holds_up_other_tasks_for_one_commit_at_most() {
        let disk = RealDisk::default();
        assert!(!commits_in_place(&disk, Duration::ZERO).await);
        *disk.in_place_until.lock().unwrap() = Some(Instant::now() + Duration::from_secs(3600));
        assert!(commits_in_place(&disk, QUICK).await);
        assert!(!commits_in_place(&disk, QUICK).await);
    }
}
