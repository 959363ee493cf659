//! The core on a real store, with the test as its driver and its nodes.

mod accounts;
mod carrying_on;
mod feed;
mod health;
mod intake;
mod model;
mod restarts;
mod routing;
mod tasks;

use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::config::{
    Adapters, ApiConfig, CliProfile, ConsoleConfig, EdgeConfig, NodeEntry, NodeSetup, Secret,
};
use crate::domain::usage::{Reading, Source, Window};
use crate::domain::{AttemptId, Body, Capability, ErrorKind, Event, Failure, Finish, Target, TokenUsage};
use crate::edge::Refusal;
use crate::host::Host;
use crate::store::edge::{History, Lookup, Snapshot, Store, sqlite};
use crate::wire::{Events, FromNode, Hello, PROTOCOL_VERSION};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const MAX_RUNS: u32 = 2;
const TARGET: &str = "cli/claude";

struct Bench {
    core: Core,
    now: Now,
    config: EdgeConfig,
    store: Box<dyn Store>,
    history: Arc<dyn History>,
    /// What was sent since the test last looked.
    sent: Vec<(LinkId, FromEdge)>,
    answers: Vec<(Question, bool)>,
    ids: u64,
    runtime: tokio::runtime::Runtime,
    _folder: TempDir,
}

impl Bench {
    /// Each node's token is its alias, and each offers [`TARGET`].
    fn new(aliases: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let profile = CliProfile { model: Some("claude-sonnet".into()), ..CliProfile::agent("claude") };
        let adapters = Some(Adapters { cli: vec![profile], ..Adapters::default() });
        let setup = NodeSetup { max_runs: MAX_RUNS, adapters, ..NodeSetup::default() };
        let entry = |alias: &&str| NodeEntry {
            alias: alias.to_string(),
            token: Secret(alias.to_string()),
            setup: setup.clone(),
        };
        let config = EdgeConfig {
            listen: String::new(),
            advertise: Vec::new(),
            store: None,
            data_dir: folder.path().into(),
            lost_after: Duration::from_secs(3600),
            keep_runs: None,
            api: ApiConfig::default(),
            notify: Vec::new(),
            console: ConsoleConfig { target: None, timeout_sec: 1 },
            nodes: aliases.iter().map(entry).collect(),
        };
        let (store, history) = sqlite::open(&Host::real(), folder.path()).unwrap();
        let now = Now { mono: Instant::now(), wall: "2030-01-01T00:00:00Z".parse().unwrap() };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let core = Core::restore(now, &config, Snapshot::default());
        Self {
            core,
            now,
            config,
            store,
            history,
            sent: Vec::new(),
            answers: Vec::new(),
            ids: 0,
            runtime,
            _folder: folder,
        }
    }

    fn commit(&mut self) {
        let effects = self.core.effects(self.now);
        self.runtime.block_on(self.store.commit(effects.writes.into())).unwrap();
        self.core.committed();
        self.answers.extend(effects.answers);
        self.sent.extend(effects.frames.into_iter().filter_map(|(link, frame)| Some((link, frame?))));
    }

    fn restart(&mut self) {
        self.core =
            Core::restore(self.now, &self.config, self.runtime.block_on(self.store.snapshot()).unwrap());
        self.commit();
    }

    fn pass(&mut self, time: Duration) {
        self.now = Now { mono: self.now.mono + time, wall: self.now.wall + time };
        self.commit();
    }

    fn hello(&mut self, alias: &str, store_id: &str) -> Option<LinkId> {
        self.ids += 1;
        let hello = Hello {
            protocol: PROTOCOL_VERSION,
            token: Secret(alias.into()),
            store_id: store_id.into(),
            version: "1".into(),
            epoch: None,
        };
        let welcomed = self.core.hello(self.now, LinkId(self.ids), hello, true);
        self.commit();
        welcomed.then_some(LinkId(self.ids))
    }

    fn connect(&mut self, alias: &str, attempts: Vec<AttemptId>) -> LinkId {
        let targets = self.core.nodes[alias].record.targets.clone();
        self.connect_with(alias, targets, Capability::ALL.into(), attempts)
    }

    fn connect_with(
        &mut self,
        alias: &str,
        targets: Vec<Target>,
        capabilities: BTreeSet<Capability>,
        attempts: Vec<AttemptId>,
    ) -> LinkId {
        let link = self.hello(alias, "store").unwrap();
        self.frame(link, FromNode::Ready { capabilities, targets, attempts, workspace: None });
        link
    }

    fn frame(&mut self, link: LinkId, frame: FromNode) {
        self.core.frame(self.now, link, frame);
        self.commit();
    }

    /// Sends an attempt's events from the first on, as a node may.
    fn report(&mut self, link: LinkId, run: &RunId, number: u32, bodies: &[Body]) {
        let attempt = AttemptId { run: run.clone(), number };
        let events =
            Events { attempt, first_seq: 1, bodies: bodies.to_vec(), session: Some("session".into()) };
        self.frame(link, FromNode::Events(events));
    }

    fn submit(&mut self, request: Request, key: Option<String>) -> Result<RunId, Refusal> {
        self.ids += 1;
        let conversations = request.conversation.iter().cloned().collect();
        let lookup = Lookup { keys: key.iter().cloned().collect(), conversations, ..Lookup::default() };
        let found = self.runtime.block_on(self.store.lookup(lookup)).unwrap();
        let id = RunId(format!("run-{:03}", self.ids));
        let result =
            self.core.submit(self.now, Submission { id, request, key, is_same_folder: false }, &found);
        self.commit();
        result
    }

    fn run(&self, id: &RunId) -> Run {
        let stored = self.runtime.block_on(self.history.run(id)).unwrap().unwrap().value;
        let run = self.core.view(self.now, id).map_or(stored.clone(), |run| run.value);
        assert_eq!((run.state, &run.node, run.started_at), (stored.state, &stored.node, stored.started_at));
        run
    }

    fn events(&self, id: &RunId) -> Vec<Event> {
        self.runtime.block_on(self.history.events(id, 0)).unwrap().value
    }
}

fn complete() -> Body {
    Body::Complete {
        text: String::new(),
        finish: Finish::Stop,
        usage: TokenUsage::counted(1, 1),
        stop_sequence: None,
    }
}

impl Bench {
    fn two_accounts() -> (Self, LinkId, LinkId) {
        let mut bench = Self::new(&["a", "b"]);
        let (a, b) = (bench.connect("a", vec![]), bench.connect("b", vec![]));
        (bench, a, b)
    }

    fn read(&mut self, link: LinkId, windows: &[(f64, Option<&str>)]) {
        let window = |&(remaining_percent, model): &(f64, Option<&str>)| Window {
            remaining_percent,
            model: model.map(Into::into),
            resets_at: Some(self.now.wall + 120 * MINUTE),
            ..Window::default()
        };
        let reading =
            Reading { source: Source::Request, windows: windows.iter().map(window).collect(), raw: None };
        self.frame(link, FromNode::Usage { target: TARGET.into(), reading: Ok(reading) });
    }

    /// Asks for the quota of all accounts, and says whether the first is being read.
    fn probe(&mut self, refresh: bool) -> bool {
        let probed = self
            .core
            .probe(
                self.now,
                &UsageQuery {
                    probe: if refresh { Probe::All } else { Probe::Stale },
                    ..UsageQuery::default()
                },
            )
            .unwrap()[0]
            .1;
        self.commit();
        probed
    }

    /// The frames that were sent since the test last looked.
    fn frames(&mut self) -> Vec<FromEdge> {
        self.sent.drain(..).map(|(_, frame)| frame).collect()
    }

    fn node_of(&self, id: &RunId) -> Option<String> {
        self.run(id).node
    }

    fn ask(&mut self, request: Request) -> Run {
        let id = self.submit(request, None).unwrap();
        self.run(&id)
    }

    fn next_node(&mut self) -> String {
        self.ask(hi()).node.unwrap()
    }
}

fn attempt(run: &RunId, number: u32) -> AttemptId {
    AttemptId { run: run.clone(), number }
}

fn failed(kind: ErrorKind) -> Body {
    Body::Error(Failure::new(kind, "it broke"))
}

fn never_started() -> Body {
    Body::Error(Failure::new(ErrorKind::Unavailable, "the disk is full").not_started())
}

fn tool_result() -> Body {
    Body::ToolResult { id: "1".into(), output: String::new(), failed: false }
}

fn approval() -> Body {
    Body::Approval { id: "p".into(), tool: "Bash".into(), input: "ls".into() }
}

fn on(node: &str) -> Request {
    Request { node: Some(node.into()), ..hi() }
}

fn hi() -> Request {
    Request::new(TARGET, "hi")
}

fn spent() -> Body {
    Body::Error(Failure::new(ErrorKind::Quota, "spent"))
}
