//! All that clients, stores and fakes saw, in the order in which it happened.

mod tasks;

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use iop::domain::{
    ApprovalState, Body, Change, Event, Failure, News, NodeState, NodeStatus, Run, RunId, TaskState,
};
use iop_fake_clis::{Record, Request};
use ring::digest::{Context, SHA256};

pub use self::tasks::{CheckoutStep, TaskRun, TaskStep};
use crate::lock;
use crate::plan::{Flaw, Place, PlannedRun, PlannedTask, Profile, Seam, Trouble};
use crate::repository::{Commit, Patch, Snapshot};

/// A simulated process, or a connection to a simulated model API.
pub type Pid = u32;

#[derive(Debug)]
pub struct Entry {
    /// The start of the tick. Within one, only the order of entries tells what came first.
    pub at: Duration,
    pub fact: Fact,
}

#[derive(Debug)]
pub enum Fact {
    Began(Place, Trouble),
    Lifted(Place, Trouble),
    Up(Place),
    /// A node has told the edge that it is ready.
    Online(Place),
    Down(Place, Death),
    /// An edge has written to a link for the first time.
    LinkAnswered {
        edge: Place,
        node: Place,
        end: u64,
    },
    LinkClosed {
        by: Place,
        edge: Place,
        node: Place,
        end: u64,
        silence: Duration,
    },
    /// What an edge did on a shared store.
    Lease(Place, LeaseStep),
    /// What the runtime logged. A `path` names a rare branch.
    Logged {
        path: Option<String>,
        text: String,
    },
    Panicked(String),
    Run(usize, Step),
    Task(usize, TaskStep),
    Checkout(Place, PathBuf, CheckoutStep),
    /// An owner or a node's git has made it.
    Commit(Commit),
    GitRefused(Place, String),
    Process(Pid, Stage),
    /// The end of a commit of the edge, with what it added to the feed. Its steps come just before.
    Committed(Vec<Change>),
    /// The edge has deleted the changes up to this one.
    FeedPruned(u64),
    ConversationPruned(String),
    FeedReader(usize, FeedStep),
    Notified(Notice),
    /// The receiver now gets its time to take the notices of all that has happened.
    NoticesDue,
    /// The answer to a status probe: how many accounts had a reading, of how many.
    Probed {
        read: usize,
        accounts: usize,
    },
    /// The faults are over, and the fleet has had its time to settle.
    Settled {
        clients_done: bool,
        open_runs: usize,
    },
    /// A client asks for `/v1/nodes` after that.
    FleetAsked,
    /// The reply.
    Fleet(Vec<NodeStatus>),
    /// What a node's store still holds for the edge after that.
    Unreleased {
        place: Place,
        attempts: usize,
    },
}

impl Fact {
    /// Whether an edge begins anew from its store here.
    pub fn is_restart(&self) -> bool {
        matches!(self, Self::Lease(_, LeaseStep::Acquired(_)))
            || matches!(self, Self::Up(place) if place.is_edge())
    }
}

#[derive(Debug)]
pub enum LeaseStep {
    Acquired(u64),
    /// Its commit has landed, which it sent in this epoch.
    Committed(u64),
    /// The store has turned away its commit of this epoch.
    Fenced(u64),
    /// This node is now working for it.
    Joined(Place),
    /// It has granted a request that was made this long after it last renewed its lease.
    Served(Duration),
}

/// Whether the owner is to be told of a change.
pub fn needs_notice(change: &Change) -> bool {
    use TaskState::*;
    matches!(
        change.news,
        News::Approval { state: ApprovalState::Open, .. }
            | News::Task { state: Ready | Unchanged | Failed | Cancelled, .. }
            | News::Node { state: NodeState::Lost, .. }
            | News::Wait { .. }
    )
}

#[derive(Debug)]
pub enum Death {
    Killed(Seam),
    Stopped,
    Failed(String),
}

/// One try of the edge's to tell its receiver.
#[derive(Debug)]
pub struct Notice {
    pub id: String,
    pub change: Change,
    pub is_taken: bool,
}

/// What a reader of the feed did and saw.
#[derive(Debug)]
pub enum FeedStep {
    /// With no cursor, it asks for what happens from now on.
    Asked(Option<u64>),
    Saw(Change),
    /// It was told that its cursor is gone.
    Gone,
}

/// What happens to one run.
#[derive(Debug)]
pub enum Step {
    // What its clients did and saw.
    Asked,
    Accepted(RunId),
    Refused {
        status: u16,
        message: String,
    },
    Joined {
        reader: usize,
        cursor: u64,
    },
    Saw {
        reader: usize,
        event: Event,
    },
    /// It was told that nothing follows its cursor.
    ToldOfEnding {
        cursor: u64,
    },
    Cancelling,
    CancelAccepted,
    Deciding {
        allow: bool,
    },
    DecisionAccepted {
        allow: bool,
    },
    /// A compatible route gave a whole reply.
    Replied(String),
    /// What the API says of it in the end, after one more crash of the edge.
    Audited(Box<Run>, Vec<Event>),

    // What the edge's store has committed.
    /// It is a task's, for which the edge has made this request. `Stored` follows.
    Made(Box<iop::domain::Request>),
    Stored(RunId),
    Attempt {
        number: u32,
        node: usize,
        profile: Profile,
    },
    AttemptDeclined {
        number: u32,
        failure: Failure,
    },
    CancelStored,
    Event(Event),
    Pruned,
    // What a node's store has committed.
    Claimed {
        place: Place,
        number: u32,
    },

    // What a fake saw.
    Prompted(Pid, Box<Request>),
    /// For a spent quota, or for want of a login.
    TurnedAway(Pid),
    /// Its quota ran out after a tool call.
    RanOut,
    Permission {
        allowed: bool,
    },
    Tool {
        allowed: bool,
    },
    Answered(String),
    Interrupted,

    // What happened in a task's checkout.
    /// Its agent has its prompt, and these files.
    Found {
        place: Place,
        checkout: PathBuf,
        folder: PathBuf,
        files: Snapshot,
    },
    Edited(Place, Patch),
    Checked {
        files: Snapshot,
        passed: bool,
    },
}

/// What happens to one process.
#[derive(Debug)]
pub enum Stage {
    Spawned {
        place: Place,
        profile: Profile,
        flaw: Option<Flaw>,
    },
    /// What it saw that belongs to no run.
    Witnessed(Record),
    /// By a fault, and not by its node.
    Killed,
    Gone,
}

#[derive(Default)]
pub struct History(Mutex<Trace>);

/// A finished history.
#[derive(Default)]
pub struct Trace {
    pub entries: Vec<Entry>,
    pub elapsed: Duration,
    pub task_runs: BTreeMap<RunId, TaskRun>,
    /// A checksum of how many bytes each connection read, and when.
    traffic: u64,
    pids: Pid,
}

impl History {
    pub fn now(&self) -> Duration {
        lock(&self.0).elapsed
    }

    pub fn advance_to(&self, now: Duration) {
        lock(&self.0).elapsed = now;
    }

    pub fn record(&self, fact: Fact) {
        let mut trace = lock(&self.0);
        let at = trace.elapsed;
        trace.entries.push(Entry { at, fact });
    }

    pub fn step(&self, planned: usize, step: Step) {
        self.record(Fact::Run(planned, step));
    }

    pub fn task_run(&self, id: &RunId) -> Option<TaskRun> {
        lock(&self.0).task_runs.get(id).copied()
    }

    /// Tasks' runs are numbered as the edge stores them, from `first`.
    pub fn add_task_run(&self, id: RunId, task: usize, first: usize) -> usize {
        let task_runs = &mut lock(&self.0).task_runs;
        let number = first + task_runs.len();
        task_runs.entry(id).or_insert(TaskRun { number, task }).number
    }

    pub fn spawned(&self, place: Place, profile: Profile, flaw: Option<Flaw>) -> Pid {
        let pid = {
            let mut trace = lock(&self.0);
            trace.pids += 1;
            trace.pids
        };
        self.record(Fact::Process(pid, Stage::Spawned { place, profile, flaw }));
        pid
    }

    pub fn note_traffic(&self, connection: u64, bytes: usize) {
        const FNV_PRIME: u64 = 0x100_0000_01b3;
        let mut trace = lock(&self.0);
        for word in [trace.elapsed.as_millis() as u64, connection, bytes as u64] {
            trace.traffic = (trace.traffic ^ word).wrapping_mul(FNV_PRIME);
        }
    }

    /// Whether the receiver has taken the notice of this change.
    pub fn has_notified(&self, of: &Change) -> bool {
        let is_it =
            |entry: &Entry| matches!(&entry.fact, Fact::Notified(it) if it.is_taken && it.change == *of);
        lock(&self.0).entries.iter().rev().any(is_it)
    }

    pub fn finish(&self) -> Trace {
        std::mem::take(&mut lock(&self.0))
    }
}

impl Trace {
    /// The same for the same plan, on every run and in every process.
    pub fn hash(&self) -> String {
        let mut digest = Context::new(&SHA256);
        digest.update(&self.traffic.to_le_bytes());
        let mut line = String::new();
        for entry in &self.entries {
            line.clear();
            let _ = write!(line, "{entry:?}");
            digest.update(line.as_bytes());
        }
        hex::encode(&digest.finish().as_ref()[..8])
    }

    /// The entries that a person wants to read: readers' copies of stored events and changes are left out.
    pub fn timeline(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| match &entry.fact {
            Fact::Run(_, Step::Saw { event, .. }) => event.body.is_ending(),
            Fact::Run(_, Step::Audited(..)) | Fact::FeedReader(_, FeedStep::Saw(_)) | Fact::Commit(_) => {
                false
            }
            Fact::Committed(changes) => !changes.is_empty(),
            Fact::Lease(_, LeaseStep::Committed(_)) => false,
            _ => true,
        })
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, what) = match &self.fact {
            Fact::Began(place, trouble) => (place.to_string(), format!("FAULT {trouble:?}")),
            Fact::Lifted(place, trouble) => (place.to_string(), format!("end of {trouble:?}")),
            Fact::Up(place) => (place.to_string(), "starts".to_owned()),
            Fact::Online(place) => (place.to_string(), "is ready".to_owned()),
            Fact::Down(place, Death::Killed(seam)) => (place.to_string(), format!("dies ({seam:?})")),
            Fact::Down(place, Death::Stopped) => (place.to_string(), "has stopped".to_owned()),
            Fact::Down(place, Death::Failed(error)) => (place.to_string(), format!("exits: {error}")),
            Fact::Lease(edge, step) => (edge.to_string(), format!("lease: {step:?}")),
            Fact::LinkAnswered { edge, node, .. } => (edge.to_string(), format!("answers a link of {node}")),
            Fact::LinkClosed { by, node, silence, .. } => {
                (by.to_string(), format!("closes the link of {node}, last heard {silence:?} ago"))
            }
            Fact::Logged { path: Some(path), text } => ("runtime".to_owned(), format!("[{path}] {text}")),
            Fact::Logged { path: None, text } => ("runtime".to_owned(), text.clone()),
            Fact::Panicked(message) => ("PANIC".to_owned(), message.clone()),
            Fact::Run(planned, step) => (PlannedRun::word(*planned), step.to_string()),
            Fact::Task(planned, step) => (PlannedTask::word(*planned), step.to_string()),
            Fact::Checkout(place, path, step) => (place.to_string(), format!("{}: {step:?}", path.display())),
            Fact::Commit(commit) => ("git".to_owned(), format!("makes {}", commit.id())),
            Fact::GitRefused(place, why) => (place.to_string(), format!("git fails: {why}")),
            Fact::Process(pid, stage) => (format!("pid {pid}"), stage.to_string()),
            Fact::Committed(changes) => {
                let told = changes.iter().map(|change| format!("{} {}", change.seq, change.news.name()));
                ("feed".to_owned(), format!("edge stores {}", Vec::from_iter(told).join(", ")))
            }
            Fact::FeedPruned(last) => ("feed".to_owned(), format!("edge deletes up to {last}")),
            Fact::ConversationPruned(name) => (Place::Edge.to_string(), format!("deletes {name}")),
            Fact::FeedReader(reader, step) => ("feed".to_owned(), format!("reader {reader}: {step:?}")),
            Fact::Notified(Notice { change, is_taken, .. }) => {
                let verb = if *is_taken { "takes" } else { "fails" };
                ("receiver".to_owned(), format!("{verb} the notice of change {}", change.seq))
            }
            Fact::NoticesDue => ("receiver".to_owned(), "should catch up".to_owned()),
            Fact::Probed { read, accounts } => {
                ("clients".to_owned(), format!("{read} of {accounts} quotas read"))
            }
            Fact::Settled { .. } => ("all".to_owned(), "should have settled".to_owned()),
            Fact::FleetAsked => ("clients".to_owned(), "ask for the nodes".to_owned()),
            Fact::Fleet(nodes) => {
                let online = nodes.iter().filter(|node| node.online).count();
                ("clients".to_owned(), format!("{online} of {} nodes are online", nodes.len()))
            }
            Fact::Unreleased { place, attempts } => (place.to_string(), format!("holds {attempts} attempts")),
        };
        write!(f, "{:8.3}  {subject:9} {}", self.at.as_secs_f64(), clip(&what.replace('\n', "⏎")))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = |allow: bool| if allow { "allow" } else { "deny" };
        match self {
            Self::Asked => write!(f, "client asks"),
            Self::Accepted(run) => write!(f, "client is given {run}"),
            Self::Refused { status, message } => write!(f, "client is refused with {status}: {message}"),
            Self::Joined { reader, cursor } => write!(f, "reader {reader} reads from {cursor}"),
            Self::Saw { reader, event } => {
                write!(f, "reader {reader} sees {} {}", event.seq, event.body.name())
            }
            Self::ToldOfEnding { cursor } => write!(f, "a reader is told that nothing follows {cursor}"),
            Self::Cancelling => write!(f, "client cancels, or hangs up"),
            Self::CancelAccepted => write!(f, "client's cancel is accepted"),
            Self::Deciding { allow } => write!(f, "client says {}", verb(*allow)),
            Self::DecisionAccepted { allow } => write!(f, "client's {} is accepted", verb(*allow)),
            Self::Replied(text) => write!(f, "client gets {text:?}"),
            Self::Audited(run, _) => write!(f, "is listed as {}", run.state),
            Self::Made(request) => {
                let task = request
                    .work
                    .as_ref()
                    .map(|work| format!("{} from {:.7}", work.task, work.start_commit()));
                write!(f, "edge makes it for task {}: {:?}", task.unwrap_or_default(), request.prompt)
            }
            Self::Stored(run) => write!(f, "edge stores {run}"),
            Self::Attempt { number, node, profile } => {
                write!(f, "edge stores attempt {number}, for {} on {}", profile.name(), Place::Node(*node))
            }
            Self::AttemptDeclined { number, failure } => {
                write!(f, "edge stores that attempt {number} was declined: {}", failure.message)
            }
            Self::Pruned => write!(f, "edge deletes it"),
            Self::RanOut => write!(f, "CLI runs out of quota"),
            Self::CancelStored => write!(f, "edge stores the cancel"),
            Self::Event(event) => write!(f, "edge stores {} {}", event.seq, describe(&event.body)),
            Self::Claimed { place, number } => write!(f, "{place} stores attempt {number}"),
            Self::Prompted(pid, request) => write!(f, "pid {pid} is prompted with {:?}", request.prompt),
            Self::TurnedAway(pid) => write!(f, "pid {pid} turns it away"),
            Self::Permission { allowed } => write!(f, "CLI is told to {}", verb(*allowed)),
            Self::Tool { allowed } => write!(f, "CLI {} its tool", if *allowed { "runs" } else { "skips" }),
            Self::Answered(_) => write!(f, "CLI has answered"),
            Self::Interrupted => write!(f, "CLI is interrupted"),
            Self::Found { checkout, files, .. } => {
                write!(f, "agent finds {:?} in {}", files.keys(), checkout.display())
            }
            Self::Edited(_, patch) => write!(f, "agent edits {:?}", patch.keys()),
            Self::Checked { files, passed } => {
                write!(f, "check {} on {:?}", if *passed { "passes" } else { "fails" }, files.keys())
            }
        }
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Spawned { place, profile, flaw: None } => {
                write!(f, "starts for {} on {place}", profile.name())
            }
            Self::Spawned { place, profile, flaw: Some(flaw) } => {
                write!(f, "starts for {} on {place}, with {flaw:?}", profile.name())
            }
            Self::Witnessed(record) => write!(f, "{record:?}"),
            Self::Killed => write!(f, "gets SIGKILL"),
            Self::Gone => write!(f, "is gone"),
        }
    }
}

pub fn describe(body: &Body) -> String {
    let detail = match body {
        Body::Delta { text } | Body::Complete { text, .. } | Body::Notice { message: text, .. } => {
            format!("{text:?}")
        }
        Body::Error(failure) => format!("{}: {:?}", failure.kind, failure.message),
        Body::ApprovalResult { allowed, .. } => allowed.to_string(),
        Body::Phase { phase } => format!("{phase:?}"),
        Body::Checkpoint { commit, .. } => format!("{commit:.7}"),
        Body::Check(check) => format!("{:.7} {}", check.commit, check.passed),
        _ => String::new(),
    };
    clip(format!("{} {detail}", body.name()).trim_end())
}

pub fn clip(text: &str) -> String {
    const BYTES_MAX: usize = 240;
    let kept = &text[..text.floor_char_boundary(BYTES_MAX)];
    if kept.len() < text.len() { format!("{kept}…") } else { kept.to_owned() }
}
