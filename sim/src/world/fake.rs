//! What a fake CLI or model API finds around it, and where what it witnesses goes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use iop::host::{Clock, Connection, Files, Random};
use iop_fake_clis::{Record, Script, World, model_api};
use jiff::Timestamp;
use tokio::io::{AsyncWriteExt, duplex};

use super::checkout::{Editor, WorkTree};
use super::incarnation::Incarnation;
use super::machine::EPOCH;
use crate::history::{Fact, Pid, Stage, Step};
use crate::lock;
use crate::plan::{PlannedRun, Profile, Seam, Trouble};

pub struct Fake {
    program: Incarnation,
    pid: Pid,
    profile: Profile,
    /// The run that it was last prompted with.
    planned: Mutex<Option<usize>>,
    cwd: PathBuf,
    /// Once it has had a prompt in a checkout.
    editor: Mutex<Option<Editor>>,
}

impl Fake {
    pub fn new(program: Incarnation, pid: Pid, profile: Profile, cwd: PathBuf) -> Self {
        Self { program, pid, profile, planned: Mutex::default(), cwd, editor: Mutex::default() }
    }

    /// Called as its process goes.
    pub fn exit(&self) {
        lock(&self.editor).iter().for_each(Editor::exit);
    }

    fn tree(&self) -> Option<WorkTree> {
        WorkTree::around(&self.program, &self.cwd)
    }

    fn edit(&self, record: &Record) {
        let mut editor = lock(&self.editor);
        match record {
            Record::Request(request) => {
                *editor = self.tree().map(|tree| Editor::begin(tree, &self.cwd, &request.prompt))
            }
            Record::Answered { .. } => editor.iter().for_each(Editor::answer),
            _ => {}
        }
    }

    fn fact(&self, record: Record) -> Fact {
        let mut current = lock(&self.planned);
        if let Record::Request(iop_fake_clis::Request { prompt, .. }) | Record::Refused { prompt } = &record {
            *current = self.tree().map(|tree| tree.run().number).or(PlannedRun::named_in(prompt).last());
        }
        let of_process = |record| Fact::Process(self.pid, Stage::Witnessed(record));
        let Some(planned) = *current else { return of_process(record) };
        let step = match record {
            Record::Request(request) => Step::Prompted(self.pid, Box::new(request)),
            Record::Refused { .. } => Step::TurnedAway(self.pid),
            Record::RanOut { .. } => Step::RanOut,
            Record::Answered { answer, .. } => Step::Answered(answer),
            Record::Interrupted { .. } => Step::Interrupted,
            Record::Permission { allowed } => Step::Permission { allowed },
            Record::Tool { allowed, .. } => Step::Tool { allowed },
            record => return of_process(record),
        };
        Fact::Run(planned, step)
    }
}

#[async_trait]
impl World for Fake {
    fn now(&self) -> Timestamp {
        self.program.wall()
    }

    fn fresh_id(&self) -> u128 {
        let mut bytes = [0; 16];
        self.program.fill(&mut bytes);
        u128::from_le_bytes(bytes)
    }

    fn read(&self, path: &Path) -> Option<String> {
        self.program.drive.files.read(path).ok()
    }

    fn write(&self, path: &Path, text: &str) -> io::Result<()> {
        if self.program.is_over() { Ok(()) } else { self.program.drive.files.write(path, text) }
    }

    /// A hook of iop's is `sh -c SCRIPT`, which appends its stdin, or else its last argument, to a path.
    async fn run_hook(&self, argv: &[String], stdin: &str) -> String {
        let named = |path: &Path| argv.iter().any(|arg| arg.contains(&*path.to_string_lossy()));
        let channel =
            lock(&self.program.side_channels).iter().find(|(path, _)| named(path)).map(|(_, to)| to.clone());
        let text = if stdin.is_empty() { format!("{}\n", argv[argv.len() - 1]) } else { stdin.to_owned() };
        let _ = channel.expect("a hook names its side channel").lock().await.write_all(text.as_bytes()).await;
        String::new()
    }

    fn spent_until(&self) -> Option<Timestamp> {
        self.program.suffers_until(Trouble::SpentQuota(self.profile)).map(|until| EPOCH + until)
    }

    fn witness(&self, record: Record) {
        if self.program.is_over() || matches!(record, Record::Started { .. }) {
            return;
        }
        let prompted = matches!(record, Record::Request(_));
        self.edit(&record);
        self.program.history.record(self.fact(record));
        if prompted {
            self.program.pass(Seam::AfterPrompt);
        }
    }
}

impl Incarnation {
    /// A model API has its profile's name, and runs on the host of the node that calls it.
    pub fn call_model_api(&self, address: &str) -> Option<Connection> {
        let apis = [Profile::OpenAiApi, Profile::AnthropicApi];
        let profile = apis.into_iter().find(|api| address == format!("{}:80", api.name()))?;
        let (pid, program) = (self.history.spawned(self.place, profile, None), self.clone());
        let (ours, theirs) = duplex(64 << 10);
        tokio::spawn(async move {
            let world = Arc::new(Fake::new(program.clone(), pid, profile, PathBuf::new()));
            model_api::serve(theirs, world, Script::default()).await;
            program.halt_if_over().await;
            program.history.record(Fact::Process(pid, Stage::Gone));
        });
        Some(Connection { stream: Box::new(ours), loopback: false })
    }
}
