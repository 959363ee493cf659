//! The edge's decisions, as a state machine: a call and the time go in, effects come out.
//!
//! The core runs ahead of the store. Its driver commits [`Effects::writes`] before it performs or
//! tells anything else, and if the commit fails it throws the core away and restores another.
//!
//! Each submodule adds the methods of one concern to [`Core`].

mod accounts;
mod conversations;
mod fleet;
mod health;
mod intake;
mod notices;
mod placement;
mod progress;
mod queue;
mod quota;
mod requests;
mod restore;
mod run;
mod tasks;
#[cfg(test)]
mod tests;
mod tokens;
mod waking;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

pub use self::accounts::{Probe, UsageQuery};
pub use self::intake::Submission;
pub use self::tasks::{TaskAction, TaskSubmission};
pub use self::tokens::Tokens;

use self::conversations::OpenConversation;
use self::fleet::Node;
use self::queue::Lane;
use self::run::{OpenRun, Phase};
use crate::domain::{Change, News, NodeState, Request, Run, RunId, State, Task, TaskId};
use crate::host::Now;
use crate::store::edge::{Abridged, Account, AccountId, Progress, Upload, Write};
use crate::timers::Timers;
use crate::wire::FromEdge;

const IDLE_CONVERSATIONS_MAX: usize = 16;

/// Links are numbered as they connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

#[derive(Debug, Default)]
pub struct Effects {
    pub writes: Vec<Write>,
    /// `None` closes the link.
    pub frames: Vec<(LinkId, Option<FromEdge>)>,
    pub answers: Vec<(Question, bool)>,
    /// A node has worked for this epoch, which is later than the edge's own.
    pub later_epoch: Option<u64>,
}

/// Something that a node is to tell, and that a client may wait for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Question {
    /// Whether a probe of the account gave a reading.
    Probe(AccountId),
    SameFolder {
        node: String,
        id: u64,
    },
    /// Whether the agent was told that it may go ahead.
    Allowed {
        run: RunId,
        approval: String,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Queued(RunId),
    Paused(RunId),
    /// Give up the node's runs.
    Lost(String),
    /// Tell the feed that the node is lost.
    Absent(String),
    Probe(AccountId),
    /// Look at the queue again, since a quota may have reset.
    ResetPoll,
    /// Look at the queue again, since an account is no longer held back.
    HoldEnds(Instant),
}

pub struct Core {
    /// That of the edge's lease, on a shared store.
    pub epoch: Option<u64>,
    lost_after: Duration,
    keep_runs: Option<Duration>,
    nodes: BTreeMap<String, Node>,
    /// Aliases, by the start of their token's digest.
    tokens: BTreeMap<Vec<u8>, String>,
    links: BTreeMap<LinkId, String>,
    /// By node, then by target.
    accounts: BTreeMap<String, BTreeMap<String, Account>>,
    probe_errors: BTreeMap<AccountId, String>,
    /// Probes under way that began before their account refused a run, so that their room is old news.
    overtaken_probes: BTreeSet<AccountId>,

    runs: BTreeMap<RunId, OpenRun>,
    request_bytes: usize,
    arrivals: u64,
    /// Runs that wait for an account, by arrival.
    lanes: BTreeMap<Lane, BTreeMap<u64, RunId>>,
    /// Something has changed that may let a waiting run go.
    reroute: bool,
    /// Those with open runs, and the idle ones below.
    conversations: BTreeMap<String, OpenConversation>,
    /// Oldest first, each with its `idle_since`. Their last change may not be committed yet, and
    /// the next turn of one needs no lookup.
    idle_conversations: VecDeque<(String, u64)>,
    uncommitted_keys: BTreeMap<String, (RunId, Arc<Request>)>,
    /// How many pairs of folders nodes have been asked to compare.
    comparisons: u64,

    /// The open ones, and the closed ones below.
    tasks: BTreeMap<TaskId, Task>,
    /// Those whose last change is not committed yet.
    closed_tasks: Vec<TaskId>,
    uncommitted_task_keys: BTreeMap<String, TaskId>,
    last_task: u32,

    api_tokens: Tokens,
    /// Their cursors, by id.
    receivers: BTreeMap<String, u64>,
    last_change: u64,
    timers: Timers<Timer>,
    effects: Effects,
}

impl Core {
    /// Fires the timers that are due, places what waits, and gives what is to be done.
    pub fn effects(&mut self, now: Now) -> Effects {
        while let Some(timer) = self.timers.pop_due(now.mono) {
            match timer {
                Timer::Queued(id) => self.give_up_waiting(now, &id),
                Timer::Paused(id) => self.end_pause(&id),
                Timer::Lost(alias) => self.give_up_on_node(now, &alias),
                Timer::Absent(alias) => self.announce_node(now, &alias, NodeState::Lost),
                Timer::Probe(account) => {
                    self.end_probe(now, account, Some("the node did not answer in time".into()))
                }
                Timer::ResetPoll | Timer::HoldEnds(_) => self.reroute = true,
            }
        }
        self.route(now);
        std::mem::take(&mut self.effects)
    }

    /// The last effects' writes are stored, so what stood in for them can go.
    pub fn committed(&mut self) {
        self.uncommitted_keys.clear();
        self.forget_closed_tasks();
        self.forget_idle_conversations(IDLE_CONVERSATIONS_MAX);
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// A run that has not ended, as clients see it.
    pub fn view(&self, now: Now, id: &RunId) -> Option<Abridged<Run>> {
        let run = self.runs.get(id)?;
        let Abridged { value: text, long_text } = run.progress.text(None);
        let value = Run {
            state: run.state(),
            node: run.latest_account().map(|account| account.node.clone()),
            served_by: run.latest_account().map(|account| account.target.clone()),
            text,
            started_at: run.progress.started_at,
            waiting_for: self.waiting_for(now, run),
            last_seq: Some(run.progress.last_seq),
            denials: run.progress.denials.clone(),
            ..Run::queued(id.clone(), &run.request, run.created_at)
        };
        Some(Abridged { value, long_text })
    }

    /// The approvals that wait for an answer, each as its run and the number of its event.
    pub fn open_approvals(&self) -> Vec<(RunId, u64)> {
        let running = self.nodes.values().flat_map(|node| &node.runs);
        running.flat_map(|id| self.runs[id].progress.open_approvals().map(|seq| (id.clone(), seq))).collect()
    }

    /// How many runs are queued, and how many running.
    pub fn load(&self) -> (usize, usize) {
        let running = self.runs.values().filter(|run| run.state() == State::Running).count();
        (self.runs.len() - running, running)
    }

    /// Nothing is decided about an artifact, but only the driver writes.
    pub fn upload(&mut self, now: Now, upload: Upload) {
        self.effects.writes.push(Write::Upload { upload, at: now.wall });
    }

    /// Opens a new run, and lets it wait.
    fn admit_run(&mut self, now: Now, id: &RunId, request: Arc<Request>) {
        self.open(now, id, request, now.wall);
        self.announce(now, News::Run { run: id.clone(), state: State::Queued, node: None });
        self.enqueue(id);
    }

    fn open(&mut self, now: Now, id: &RunId, request: Arc<Request>, created_at: Timestamp) -> &mut OpenRun {
        if let Some(open) = request.conversation.as_ref().and_then(|name| self.conversations.get_mut(name)) {
            open.runs.push_back(id.clone());
        }
        let waited = Duration::try_from(now.wall.duration_since(created_at)).unwrap_or_default();
        let request_bytes = request.size_bytes();
        self.request_bytes += request_bytes;
        self.arrivals += 1;
        let delay = request.delay_sec.and_then(|delay| Duration::from_secs(delay.into()).checked_sub(waited));
        let run = OpenRun {
            queue_deadline: now.mono + request.wait_limit().saturating_sub(waited),
            paused_until: delay.map(|delay| now.mono + delay),
            request,
            request_bytes,
            created_at,
            arrival: self.arrivals,
            waits_long: false,
            phase: Phase::Behind,
            declined: Vec::new(),
            progress: Progress::default(),
        };
        self.runs.entry(id.clone()).or_insert(run)
    }

    /// Adds to the feed, in the same commit as what it tells of.
    fn announce(&mut self, now: Now, news: News) {
        self.last_change += 1;
        self.effects.writes.push(Write::Change(Change { seq: self.last_change, at: now.wall, news }));
    }

    /// Sends to a node that has said it is ready. What another misses, it is told when it says so.
    fn send(&mut self, alias: &str, frame: FromEdge) {
        if let Some(link) = self.nodes.get(alias).and_then(Node::ready_link) {
            self.effects.frames.push((link, Some(frame)));
        }
    }
}
