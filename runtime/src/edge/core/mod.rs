//! The edge's decisions, as a state machine: a call and the time go in, effects come out.
//!
//! The core runs ahead of the store. Its driver commits [`Effects::writes`] before it performs or
//! tells anything else, and if the commit fails it throws the core away and restores another.
//!
//! Each submodule adds the methods of one concern to [`Core`].

mod accounts;
mod fleet;
mod intake;
mod progress;
mod quota;
mod routing;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

pub use self::intake::Submission;

use self::fleet::Node;
use self::routing::Lane;
use crate::config::{EdgeConfig, Secret};
use crate::domain::{Answer, AttemptId, Body, ErrorKind, Failure, Request, Run, RunId, State};
use crate::host::Now;
use crate::store::edge::{Account, AccountId, Attempt, Conversation, Snapshot, Write};
use crate::timers::Timers;
use crate::wire::FromEdge;

/// Links are numbered as they connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LinkId(pub u64);

#[derive(Debug, Default)]
pub struct Effects {
    pub writes: Vec<Write>,
    /// `None` closes the link.
    pub frames: Vec<(LinkId, Option<FromEdge>)>,
    /// Accounts whose probe has ended.
    pub probed: Vec<AccountId>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Queued(RunId),
    Lost(String),
    Probe(AccountId),
    /// Look at the queue again, though no message has come.
    Route,
}

pub struct Core {
    lost_after: Duration,
    nodes: BTreeMap<String, Node>,
    /// Aliases, by the start of their token's digest.
    tokens: BTreeMap<Vec<u8>, String>,
    links: BTreeMap<LinkId, String>,
    /// By node, then by target.
    accounts: BTreeMap<String, BTreeMap<String, Account>>,
    probe_errors: BTreeMap<AccountId, String>,
    /// Probes under way that began before their account refused a run, so that their room is old news.
    overtaken_probes: BTreeSet<AccountId>,
    /// Accounts that have not worked since a run failed there with `auth`, and its message.
    logged_out: BTreeMap<AccountId, String>,

    runs: BTreeMap<RunId, OpenRun>,
    request_bytes: usize,
    arrivals: u64,
    /// Runs that wait for an account, by arrival.
    lanes: BTreeMap<Lane, BTreeMap<u64, RunId>>,
    /// Something has changed that may let a waiting run go.
    reroute: bool,
    /// Those with open runs, and those whose last change may not be committed.
    conversations: BTreeMap<String, Talk>,
    emptied_conversations: Vec<String>,
    uncommitted_keys: BTreeMap<String, (RunId, Arc<Request>)>,

    timers: Timers<Timer>,
    effects: Effects,
}

/// A conversation and its open runs, of which only the first may be dispatched.
struct Talk {
    record: Conversation,
    runs: VecDeque<RunId>,
}

struct OpenRun {
    request: Arc<Request>,
    request_bytes: usize,
    created_at: Timestamp,
    started_at: Option<Timestamp>,
    arrival: u64,
    /// When it stops waiting for an account.
    queue_deadline: Instant,
    lane: Option<Lane>,
    /// The latest.
    attempt: Option<Attempt>,
    cancelled: bool,
    last_seq: u64,
    answer: Answer,
    /// It has had an event that shows the agent at work.
    touched: bool,
    approvals: BTreeMap<String, Approval>,
}

#[derive(Clone, Copy, PartialEq)]
enum Approval {
    Open,
    /// By a client. The node has not confirmed it yet.
    Answered {
        allow: bool,
    },
    Closed,
}

impl OpenRun {
    /// The attempt that a node has, or is about to.
    fn live_attempt(&self) -> Option<&Attempt> {
        self.attempt.as_ref().filter(|attempt| !attempt.refused)
    }

    fn observe(&mut self, body: &Body, at: Timestamp) {
        self.last_seq += 1;
        self.answer.apply(body);
        self.touched |= !matches!(body, Body::Start | Body::Notice { .. } | Body::Reset);
        match body {
            Body::Start => self.started_at = Some(at),
            Body::Approval { id, .. } => drop(self.approvals.insert(id.clone(), Approval::Open)),
            Body::ApprovalResult { id, .. } => drop(self.approvals.insert(id.clone(), Approval::Closed)),
            _ => {}
        }
    }
}

fn attempt_id(run: &RunId, attempt: &Attempt) -> AttemptId {
    AttemptId { run: run.clone(), number: attempt.number }
}

/// Keeps half of a digest, so that the whole is still compared in constant time.
fn token_index(digest: &[u8]) -> Vec<u8> {
    digest.iter().take(16).copied().collect()
}

impl Core {
    pub fn restore(now: Now, config: &EdgeConfig, snapshot: Snapshot) -> Self {
        let talk = |(name, record)| (name, Talk { record, runs: VecDeque::new() });
        let mut core = Self {
            lost_after: config.lost_after,
            nodes: BTreeMap::new(),
            tokens: BTreeMap::new(),
            links: BTreeMap::new(),
            accounts: BTreeMap::new(),
            probe_errors: BTreeMap::new(),
            overtaken_probes: BTreeSet::new(),
            logged_out: BTreeMap::new(),
            runs: BTreeMap::new(),
            request_bytes: 0,
            arrivals: 0,
            lanes: BTreeMap::new(),
            reroute: false,
            conversations: snapshot.conversations.into_iter().map(talk).collect(),
            emptied_conversations: Vec::new(),
            uncommitted_keys: BTreeMap::new(),
            timers: Timers::default(),
            effects: Effects::default(),
        };
        for (AccountId { node, target }, account) in snapshot.accounts {
            core.accounts.entry(node).or_default().insert(target, account);
        }
        core.restore_nodes(&config.nodes, snapshot.nodes);

        let mut orphans = BTreeSet::new();
        for stored in snapshot.runs {
            let id = stored.id;
            let run = core.open(now, &id, stored.request, stored.created_at);
            stored.events.iter().for_each(|event| run.observe(&event.body, event.at));
            for (approval, allow) in stored.decisions {
                if let Some(state @ Approval::Open) = run.approvals.get_mut(&approval) {
                    *state = Approval::Answered { allow };
                }
            }
            (run.attempt, run.cancelled) = (stored.attempt, stored.cancelled);
            match run.live_attempt().map(|attempt| attempt.account.node.clone()) {
                None => core.enqueue(&id),
                Some(alias) if core.nodes.contains_key(&alias) => {
                    core.occupy(&id);
                    core.timers.start(Timer::Lost(alias), now.mono + core.lost_after);
                }
                Some(alias) => drop(orphans.insert((alias, id))),
            }
        }
        for (alias, id) in orphans {
            let message = format!("node {alias} is no longer in the edge's configuration");
            core.fail(now, &id, Failure::new(ErrorKind::Interrupted, message));
        }
        core.timers.start(Timer::Route, now.mono);
        core
    }

    /// Fires the timers that are due, places what waits, and gives what is to be done.
    pub fn effects(&mut self, now: Now) -> Effects {
        while let Some(timer) = self.timers.pop_due(now.mono) {
            match timer {
                Timer::Queued(id) => self.give_up_waiting(now, &id),
                Timer::Lost(alias) => self.give_up_on_node(now, &alias),
                Timer::Probe(account) => {
                    self.end_probe(account, Some("the node did not answer in time".into()))
                }
                Timer::Route => self.reroute = true,
            }
        }
        self.route(now);
        std::mem::take(&mut self.effects)
    }

    /// The last effects' writes are stored, so what stood in for them can go.
    pub fn committed(&mut self) {
        self.uncommitted_keys.clear();
        for name in std::mem::take(&mut self.emptied_conversations) {
            if self.conversations.get(&name).is_some_and(|talk| talk.runs.is_empty()) {
                self.conversations.remove(&name);
            }
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// A run that has not ended.
    pub fn view(&self, now: Now, id: &RunId) -> Option<Run> {
        let run = self.runs.get(id)?;
        Some(Run {
            state: if run.attempt.is_some() { State::Running } else { State::Queued },
            node: run.attempt.as_ref().map(|attempt| attempt.account.node.clone()),
            served_by: run.attempt.as_ref().map(|attempt| attempt.account.target.clone()),
            text: run.answer.so_far().to_owned(),
            started_at: run.started_at,
            waiting_for: self.waiting_for(now, run),
            ..Run::queued(id.clone(), &run.request, run.created_at)
        })
    }

    /// Each open run, with the number of its latest event.
    pub fn open_runs(&self) -> impl Iterator<Item = (RunId, u64)> {
        self.runs.iter().map(|(id, run)| (id.clone(), run.last_seq))
    }

    /// How many runs are queued, and how many running.
    pub fn load(&self) -> (usize, usize) {
        let running = self.runs.values().filter(|run| run.attempt.is_some()).count();
        (self.runs.len() - running, running)
    }

    fn open(&mut self, now: Now, id: &RunId, request: Arc<Request>, created_at: Timestamp) -> &mut OpenRun {
        if let Some(talk) = request.conversation.as_ref().and_then(|name| self.conversations.get_mut(name)) {
            talk.runs.push_back(id.clone());
        }
        let waited = Duration::try_from(now.wall.duration_since(created_at)).unwrap_or_default();
        let request_bytes = request.size_bytes();
        self.request_bytes += request_bytes;
        self.arrivals += 1;
        let run = OpenRun {
            queue_deadline: now.mono + request.time_limit().saturating_sub(waited),
            request,
            request_bytes,
            created_at,
            started_at: None,
            arrival: self.arrivals,
            lane: None,
            attempt: None,
            cancelled: false,
            last_seq: 0,
            answer: Answer::default(),
            touched: false,
            approvals: BTreeMap::new(),
        };
        self.runs.entry(id.clone()).or_insert(run)
    }

    fn talk(&self, run: &OpenRun) -> Option<&Talk> {
        self.conversations.get(run.request.conversation.as_ref()?)
    }

    /// Changes the conversation of an open run, if it has one, and stores it.
    fn change_conversation(&mut self, id: &RunId, change: impl FnOnce(&mut Conversation)) {
        let Some(name) = self.runs.get(id).and_then(|run| run.request.conversation.as_ref()) else { return };
        let Some(Talk { record, .. }) = self.conversations.get_mut(name) else { return };
        let before = record.clone();
        change(record);
        if *record != before {
            self.effects.writes.push(Write::Conversation { name: name.clone(), record: record.clone() });
        }
    }

    /// Sends to a node that has said it is ready. What another misses, it is told when it says so.
    fn send(&mut self, alias: &str, frame: FromEdge) {
        if let Some(link) = self.nodes.get(alias).and_then(Node::ready_link) {
            self.effects.frames.push((link, Some(frame)));
        }
    }

    fn node_with_token(&self, token: &Secret) -> Option<&String> {
        let alias = self.tokens.get(&token_index(&token.digest()))?;
        token.has_digest(&self.nodes.get(alias)?.token_digest).then_some(alias)
    }
}
