//! What one simulation does: a fleet, the runs and tasks that clients ask for, and the faults.
//!
//! A plan is plain data. [`Plan::from_seed`] draws one, and a scenario writes one by hand.

mod draw;
mod draw_edges;
mod draw_night;
mod draw_tasks;
mod fault;
mod fleet;
mod run;
mod task;

pub use draw_edges::two_leaders;
pub use fault::{Fault, Flaw, Quirk, Seam, Trouble};
pub use fleet::{APPROVAL_TIMEOUT, Agent, Node, Place, Profile};
pub use run::{ApiKind, PlannedRun, Reader, Target, Work};
pub use task::{Act, Edits, PlannedTask, Verdict, When};

use std::ops::Range;
use std::time::Duration;

use iop::domain::Request;

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    /// Hosts take turns of this length, so no message is faster.
    pub tick: Duration,
    /// What a healthy disk takes.
    pub commit_time: Duration,
    pub lost_after: Duration,
    /// Seconds stand for days here. The edge prunes whenever it starts.
    pub keep_runs: Option<Duration>,
    /// With any, all the edges share one store, which has a lease.
    pub standbys: usize,
    pub nodes: Vec<Node>,
    pub runs: Vec<PlannedRun>,
    pub tasks: Vec<PlannedTask>,
    /// When a client asks for fresh quota readings.
    pub probes: Vec<Duration>,
    /// Clients of the feed. A `cursor` of 0 is its oldest change, and that of [`Reader::NOW`] its end.
    pub feed_readers: Vec<Reader>,
    /// A webhook gets the edge's notices. Until the plan is calm, it fails this share of the tries.
    pub receiver: Option<f64>,
    pub faults: Vec<Fault>,
    /// Every task can be done, and only quotas, machines and the edge fail.
    pub is_night: bool,
}

impl Plan {
    /// A healthy fleet with nothing to do.
    pub fn of(nodes: impl IntoIterator<Item = Node>) -> Self {
        Self {
            seed: 0,
            tick: Duration::from_millis(50),
            commit_time: Duration::from_millis(2),
            lost_after: Duration::from_secs(3600),
            keep_runs: None,
            standbys: 0,
            nodes: nodes.into_iter().collect(),
            runs: Vec::new(),
            tasks: Vec::new(),
            probes: Vec::new(),
            feed_readers: vec![Reader::default()],
            receiver: None,
            faults: Vec::new(),
            is_night: false,
        }
    }

    pub fn edges(&self) -> impl Iterator<Item = Place> + use<> {
        [Place::Edge].into_iter().chain((1..=self.standbys).map(Place::OtherEdge))
    }

    /// The same plan with only the faults at these positions.
    pub fn keeping(&self, faults: &[usize]) -> Self {
        let kept = self.faults.iter().enumerate().filter(|(position, _)| faults.contains(position));
        Self { faults: kept.map(|(_, fault)| fault.clone()).collect(), ..self.clone() }
    }

    pub fn quirk(&self, planned: usize) -> Option<Quirk> {
        self.faults.iter().find_map(|fault| match *fault {
            Fault::Turn { run: of, quirk } if of == planned => Some(quirk),
            _ => None,
        })
    }

    pub fn task_quirk(&self, number: usize) -> Option<Quirk> {
        self.faults.iter().find_map(|fault| match *fault {
            Fault::TaskTurn { task, quirk } if task == number => Some(quirk),
            _ => None,
        })
    }

    /// What the client of this run asks for.
    pub fn request(&self, number: usize) -> Request {
        let (planned, quirk) = (&self.runs[number], self.quirk(number));
        let markers =
            [planned.work.marker(planned.target, number), quirk.map(Quirk::marker).unwrap_or_default()];
        let prompt = format!("{} 안녕 {}", PlannedRun::word(number), markers.concat());
        let time_limit = quirk.and_then(Quirk::time_limit).unwrap_or(planned.time_limit);
        let guest = planned.guest_stays.map(|_| PlannedRun::guest(number));
        let mut targets = planned.target.names();
        let plain = Request::new(targets.remove(0), prompt.trim_end());
        Request {
            fallbacks: targets,
            wait_sec: planned.wait.map(|wait| wait.as_secs() as u32),
            node: planned.node.map(|node| Place::Node(node).to_string()).or(guest),
            agentic: !planned.chat,
            system: planned.has_system.then(|| format!("You serve {}.", PlannedRun::word(number))),
            depth: planned.depth,
            conversation: planned.conversation.map(|conversation| format!("talk-{conversation}")),
            timeout_sec: (!planned.api.is_compatible()).then_some(time_limit.as_secs() as u32),
            ..plain
        }
    }

    /// The accounts that could serve a run: each a node, and a profile on it.
    pub fn accounts(&self, run: &PlannedRun) -> impl Iterator<Item = (usize, Profile)> {
        let nodes = self.nodes.iter().enumerate();
        let all =
            nodes.flat_map(|(number, node)| node.profiles.iter().map(move |&profile| (number, profile)));
        all.filter(|&(node, profile)| {
            run.target.includes(profile)
                && run.node.is_none_or(|own| own == node)
                && run.guest_stays.is_none()
        })
    }

    /// Each fault window, with its time and place.
    pub fn windows(&self) -> impl Iterator<Item = (Range<Duration>, Place, Trouble)> {
        self.faults.iter().filter_map(|fault| match *fault {
            Fault::Window { at, lasts, place, trouble } => Some((at..at + lasts, place, trouble)),
            Fault::Turn { .. } | Fault::TaskTurn { .. } => None,
        })
    }

    /// When the last client has come and the last fault has gone.
    pub fn calm_at(&self) -> Duration {
        let faults = self.windows().map(|(time, ..)| time.end);
        let runs = self.runs.iter().chain(self.tasks.iter().map(|task| &task.run)).map(|run| run.at);
        faults.chain(runs).chain(self.probes.iter().copied()).max().unwrap_or_default()
    }
}
