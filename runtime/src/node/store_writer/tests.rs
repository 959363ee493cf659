use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tempfile::TempDir;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::*;
use crate::domain::{Body, RunId};
use crate::host::{Disk, DiskWork, Host};
use crate::store::node::Held;

#[derive(Default)]
struct FillingDisk {
    is_full: AtomicBool,
}

#[async_trait::async_trait]
impl Disk for FillingDisk {
    fn database(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }

    async fn before_commit(&self) -> io::Result<()> {
        if self.is_full.load(Relaxed) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    async fn after_commit(&self) -> io::Result<()> {
        Ok(())
    }

    async fn blocking(&self, work: DiskWork) {
        work();
    }
}

struct Rig {
    disk: Arc<FillingDisk>,
    commands: mpsc::UnboundedSender<Command>,
    messages: mpsc::UnboundedReceiver<Message>,
    writing: JoinHandle<()>,
    folder: TempDir,
}

fn id(run: &str) -> AttemptId {
    AttemptId { run: RunId(run.into()), number: 1 }
}

impl Rig {
    fn new() -> Self {
        let (disk, folder) = (Arc::new(FillingDisk::default()), TempDir::new().unwrap());
        let host = Host { disk: disk.clone(), ..Host::real() };
        let (store, _) = NodeStore::open(&host, folder.path()).unwrap();
        let ((mailbox, messages), (commands, receiver)) = (Mailbox::new(), mpsc::unbounded_channel());
        let writing = tokio::spawn(StoreWriter::new(store, host.clock, mailbox).run(receiver));
        Self { disk, commands, messages, writing, folder }
    }

    async fn send(&self, command: Command) {
        self.commands.send(command).unwrap();
        sleep(Duration::from_millis(1)).await;
    }

    async fn claim(&mut self, run: &str) -> Result<bool, String> {
        self.send(Command::Claim(id(run))).await;
        match self.messages.recv().await {
            Some(Message::Core(Input::Claimed { first, .. })) => first,
            _ => panic!("the claim was not answered"),
        }
    }

    async fn save(&self, run: &str, acknowledged: u64, seq: u64) {
        let held = Held { attempt: id(run), session: None, events: vec![(seq, Body::Reset)] };
        self.send(Command::Write(Write::Save(Save { held, state: State::Running, acknowledged }))).await;
    }

    async fn release(&self, run: &str) {
        self.send(Command::Write(Write::Release { attempt: id(run), state: State::Failed })).await;
    }

    fn stored(&self, sql: &str) -> Vec<String> {
        let connection = rusqlite::Connection::open(self.folder.path().join("node.db")).unwrap();
        connection
            .prepare(sql)
            .unwrap()
            .query_map((), |row| row.get(0))
            .unwrap()
            .map(Result::unwrap)
            .collect()
    }
}

const EVENTS: &str = "SELECT run || seq FROM events ORDER BY 1";

#[tokio::test(start_paused = true)]
async fn failed_writes_are_tried_again_without_what_the_edge_has_stored() {
    let mut rig = Rig::new();
    assert_eq!([rig.claim("a").await, rig.claim("b").await], [Ok(true), Ok(true)]);
    rig.disk.is_full.store(true, Relaxed);
    for (run, acknowledged, seq) in [("a", 0, 1), ("a", 0, 2), ("a", 1, 3), ("b", 0, 1)] {
        rig.save(run, acknowledged, seq).await;
    }
    rig.release("b").await;

    rig.disk.is_full.store(false, Relaxed);
    sleep(RETRY_DELAY).await;
    assert_eq!(rig.stored(EVENTS), ["a2", "a3"]);
    assert_eq!(rig.stored("SELECT run FROM attempts WHERE released"), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn failed_writes_get_a_last_try_at_shutdown() {
    let mut rig = Rig::new();
    rig.claim("a").await.unwrap();
    rig.disk.is_full.store(true, Relaxed);
    rig.save("a", 0, 1).await;
    rig.disk.is_full.store(false, Relaxed);
    rig.commands = mpsc::unbounded_channel().0;
    (&mut rig.writing).await.unwrap();
    assert_eq!(rig.stored(EVENTS), ["a1"]);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_still_tells_a_run_that_was_made_from_a_new_one() {
    let mut rig = Rig::new();
    assert_eq!([rig.claim("a").await, rig.claim("b").await], [Ok(true), Ok(true)]);
    rig.release("a").await;
    rig.disk.is_full.store(true, Relaxed);
    rig.release("b").await;
    assert_eq!([rig.claim("a").await, rig.claim("b").await], [Ok(false), Ok(false)]);
    assert!(rig.claim("new").await.is_err());
}

#[tokio::test(start_paused = true)]
async fn rows_are_pruned_hourly_but_not_while_their_runs_could_be_queued() {
    let mut rig = Rig::new();
    let now = Host::real().clock.wall();
    let runs = [20, 10, 7, 6].map(|days| {
        let made = (now - Duration::from_hours(24 * days)).as_millisecond().cast_unsigned();
        uuid::Builder::from_unix_timestamp_millis(made, &[0; 10]).into_uuid().to_string()
    });
    rig.send(Command::KeepRuns(Some(Duration::from_hours(24)))).await;
    for run in &runs {
        rig.claim(run).await.unwrap();
        rig.release(run).await;
    }
    assert_eq!(rig.stored("SELECT run FROM attempts"), runs);
    sleep(PRUNE_INTERVAL).await;
    assert_eq!(rig.stored("SELECT run FROM attempts"), runs[1..]);
}
