//! The real world, for a fake that is a real process.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use async_trait::async_trait;
use iop_fake_clis::{Entry, Record, Script, World};
use jiff::{SignedDuration, Timestamp};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub struct Machine {
    program: String,
    log: Option<PathBuf>,
    spent_file: Option<PathBuf>,
}

impl Machine {
    pub fn new(program: &str, script: &Script) -> Self {
        let log = std::env::var_os("FAKE_LOG").map(PathBuf::from);
        Self { program: program.to_owned(), log, spent_file: script.spent_file.clone() }
    }
}

#[async_trait]
impl World for Machine {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn fresh_id(&self) -> u128 {
        let random = || u128::from(RandomState::new().hash_one(()));
        random() << 64 | random()
    }

    fn read(&self, path: &Path) -> Option<String> {
        fs::read_to_string(path).ok()
    }

    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        // A kill in the middle must not leave half a conversation.
        let draft = path.with_extension(std::process::id().to_string());
        fs::write(&draft, text)?;
        fs::rename(draft, path)
    }

    async fn run_hook(&self, argv: &[String], stdin: &str) -> String {
        // As with the real CLIs, a hook that fails does not disturb the turn.
        hook_output(argv, stdin).await.unwrap_or_default()
    }

    fn spent_until(&self) -> Option<Timestamp> {
        let text = self.read(self.spent_file.as_ref()?)?;
        let given = text.trim().parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok());
        Some(given.unwrap_or_else(|| self.now() + SignedDuration::from_hours(1)))
    }

    fn witness(&self, record: Record) {
        let Some(path) = &self.log else { return };
        let entry = Entry { pid: std::process::id(), program: self.program.clone(), record };
        let line = format!("{}\n", serde_json::json!(entry));
        // One write, so that the lines of several processes do not mix.
        let log = fs::OpenOptions::new().create(true).append(true).open(path);
        if let Err(error) = log.and_then(|mut log| log.write_all(line.as_bytes())) {
            eprintln!("fake-cli: cannot append to {}: {error}", path.display());
        }
    }
}

async fn hook_output(argv: &[String], stdin: &str) -> Option<String> {
    let (program, args) = argv.split_first()?;
    let mut command = Command::new(program);
    let mut child =
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    let mut pipe = child.stdin.take()?;
    let feed = async move { pipe.write_all(stdin.as_bytes()).await };
    let (_, output) = tokio::join!(feed, child.wait_with_output());
    String::from_utf8(output.ok()?.stdout).ok()
}
