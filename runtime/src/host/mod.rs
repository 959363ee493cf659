//! Everything outside the program: time, sockets, processes, files and randomness.
//!
//! The simulation implements these traits too, and runs the rest of the crate unchanged. Timers are
//! tokio's own, which it controls already.

mod git;
mod process;
mod real;

pub use git::{Checkout, Git, GitError, Recorded};
pub use process::{
    Command, Control, Exit, LineMode, Process, SideChannel, Spawner, TerminalModes, TerminalSize,
};
pub(crate) use real::plumbing;
pub use real::{RealGit, guard_main_if_asked};

use std::any::Any;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::Instant;

#[derive(Clone)]
pub struct Host {
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
    pub net: Arc<dyn Net>,
    pub spawner: Arc<dyn Spawner>,
    pub files: Arc<dyn Files>,
    pub disk: Arc<dyn Disk>,
    pub git: Arc<dyn Git>,
}

impl Host {
    /// Does work on files that may take long, without holding up other tasks.
    pub async fn on_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&dyn Files) -> T + Send + 'static,
    ) -> T {
        let (files, (done, result)) = (self.files.clone(), oneshot::channel());
        self.disk.blocking(Box::new(move || _ = done.send(work(files.as_ref())))).await;
        result.await.expect("`Disk::blocking` returns once the work is done")
    }
}

/// One moment on both clocks. Deadlines use `mono`, since `wall` can jump.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub mono: Instant,
    pub wall: Timestamp,
}

pub trait Clock: Send + Sync {
    fn wall(&self) -> Timestamp;

    /// The name of this machine's time zone, in which its CLIs print their times.
    fn zone(&self) -> Option<String> {
        None
    }

    /// In whole milliseconds, as the stores keep it, so that an event is the same live and read back.
    fn now(&self) -> Now {
        let wall = self.wall();
        Now { mono: Instant::now(), wall: Timestamp::from_millisecond(wall.as_millisecond()).unwrap_or(wall) }
    }
}

pub trait Random: Send + Sync {
    /// Good enough for secrets, outside the simulation.
    fn fill(&self, bytes: &mut [u8]);

    /// 128 bits as hex digits: a token, or a name that nothing else has.
    fn token(&self) -> String {
        let mut bytes = [0; 16];
        self.fill(&mut bytes);
        hex::encode(bytes)
    }

    /// From 0 up to 1.
    fn fraction(&self) -> f64 {
        let mut bytes = [0; 2];
        self.fill(&mut bytes);
        f64::from(u16::from_le_bytes(bytes)) / 65536.0
    }
}

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Unpin>;

pub struct Connection {
    /// Small writes are sent at once.
    pub stream: Box<dyn Stream>,
    /// The peer is on this machine, so that the bytes cross no network.
    pub loopback: bool,
}

#[async_trait]
pub trait Net: Send + Sync {
    /// `address` is `host:port`.
    async fn connect(&self, address: &str) -> io::Result<Connection>;
    async fn listen(&self, address: &str) -> io::Result<Box<dyn Listener>>;
    /// Whether another program can take a port while iop is away, so that even a loopback link needs
    /// TLS. In the simulation none can, and TLS would bring real randomness into a replay.
    fn shares_ports(&self) -> bool {
        false
    }
}

#[async_trait]
pub trait Listener: Send + Sync {
    /// Safe to cancel. Errors that pass, such as a lack of descriptors, are waited out.
    async fn accept(&mut self) -> Connection;
    fn address(&self) -> SocketAddr;
    /// How many sockets and files the whole process may have open.
    fn descriptors_max(&self) -> usize {
        usize::MAX
    }
}

/// Files and folders. What these make, only the owner can read.
pub trait Files: Send + Sync {
    fn read(&self, path: &Path) -> io::Result<String>;
    /// Replaces the file whole, making its folders first.
    fn write(&self, path: &Path, text: &str) -> io::Result<()>;
    /// Likewise, and returns once a power cut would not undo it.
    fn write_durably(&self, path: &Path, text: &str) -> io::Result<()>;
    /// Fewer bytes only at the file's end.
    fn read_at(&self, path: &Path, offset: u64, length: usize) -> io::Result<Vec<u8>>;
    /// Makes the file and its folders if need be.
    fn write_at(&self, path: &Path, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Makes `link` a symbolic link to `original`, replacing what was there.
    fn link(&self, original: &Path, link: &Path) -> io::Result<()>;
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Removes a folder with all that is in it. Links are not followed. It need not be there.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
    /// The absolute path, with links resolved, of something that exists. `NotFound` means that not
    /// even a link is there.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    fn is_folder(&self, path: &Path) -> bool;
    /// The paths of what is directly inside a folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>>;
    /// Holds `path` until the result is dropped or the process ends. `WouldBlock` if another does.
    fn lock(&self, path: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
}

pub type DiskWork = Box<dyn FnOnce() + Send>;

/// What tells a file from another that has taken its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// Where SQLite meets the disk. The methods that have a default are for a disk with real files.
#[async_trait]
pub trait Disk: Send + Sync {
    /// What SQLite opens for the database at `path`: a file name or a `file:` URI.
    fn database(&self, path: &Path) -> PathBuf;
    /// Makes the database's file if there is none, and lets only the owner read it and SQLite's
    /// files beside it.
    fn make_private(&self, _database: &Path) -> io::Result<()> {
        Ok(())
    }
    /// `None` if there is no such file.
    fn file_id(&self, _path: &Path) -> Option<FileId> {
        None
    }
    /// True if the file is there, and has no bytes.
    fn is_empty(&self, _path: &Path) -> bool {
        false
    }
    /// Awaited before each write transaction. The simulation delays or fails it here.
    async fn before_commit(&self) -> io::Result<()>;
    /// Awaited between a commit and whatever follows from it. The simulation can crash here, or fail a
    /// commit that did land.
    async fn after_commit(&self) -> io::Result<()>;
    /// Runs work that may block, without holding up other tasks.
    async fn blocking(&self, work: DiskWork);
}
