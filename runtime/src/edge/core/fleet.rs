//! Nodes and their links.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::health::Health;
use super::requests::check_name;
use super::run::attempt_id;
use super::waking::Waking;
use super::{Core, LinkId, Question, Timer};
use crate::adapter::declared_targets;
use crate::config::{Adapters, NodeSetup, Secret};
use crate::domain::{
    AttemptId, Capability, ErrorKind, Failure, News, NodeState, NodeStatus, Request, Rest, RunId, Target,
};
use crate::edge::election::EPOCH_MAX;
use crate::edge::{Refusal, RefusalKind};
use crate::host::Now;
use crate::store::edge::{Approval, NodeRecord, Write};
use crate::wire::{FromEdge, FromNode, Hello, PROTOCOL_VERSION};

pub struct Node {
    pub token_digest: Vec<u8>,
    pub setup: NodeSetup,
    pub record: NodeRecord,
    pub link: Option<Link>,
    /// The runs of its live attempts.
    pub runs: BTreeSet<RunId>,
    /// How many of those each target has.
    pub load: BTreeMap<String, usize>,
    /// The targets whose one shared process has a run.
    pub busy: BTreeMap<String, RunId>,
    /// When its link was lost, if it was online until then and did not say that it was leaving.
    pub cut_off_at: Option<Instant>,
    /// By target.
    health: BTreeMap<String, Health>,
    pub waking: BTreeMap<String, Waking>,
    error: Option<String>,
}

pub struct Link {
    id: LinkId,
    pub store_id: String,
    phase: Phase,
    capabilities: BTreeSet<Capability>,
}

#[derive(PartialEq)]
enum Phase {
    Starting,
    Ready,
    Leaving,
}

impl Node {
    pub fn ready_link(&self) -> Option<LinkId> {
        self.link.as_ref().filter(|link| link.phase != Phase::Starting).map(|link| link.id)
    }

    pub fn target(&self, name: &str) -> Option<&Target> {
        self.record.targets.iter().find(|target| target.name == name)
    }

    pub fn is_online(&self) -> bool {
        self.link.as_ref().is_some_and(|link| link.phase == Phase::Ready)
    }

    /// Each level of delegation has one place more, which the agents that wait for it cannot take.
    pub fn is_full(&self, request: &Request) -> bool {
        self.runs.len() >= (self.setup.max_runs + request.depth) as usize
    }

    pub fn can(&self, capability: Capability) -> bool {
        self.link.as_ref().is_some_and(|link| link.capabilities.contains(&capability))
    }

    pub fn health(&self, target: &str) -> &Health {
        self.health.get(target).unwrap_or(&Health::UNKNOWN)
    }

    pub fn health_mut(&mut self, target: &str) -> &mut Health {
        self.health.entry(target.to_owned()).or_insert(Health::UNKNOWN)
    }

    fn resting(&self, now: Now) -> impl Iterator<Item = Rest> {
        self.health.iter().filter_map(move |(target, health)| {
            let Health::Resting { until, failure, .. } = health else { return None };
            let until = now.wall.checked_add(until.saturating_duration_since(now.mono)).ok()?;
            Some(Rest { target: target.clone(), until, reason: failure.message.clone() })
        })
    }
}

/// Keeps half of a digest, so that the whole is still compared in constant time.
fn token_index(digest: &[u8]) -> Vec<u8> {
    digest.iter().take(16).copied().collect()
}

impl Core {
    pub(super) fn enrol(
        &mut self,
        now: Now,
        alias: &str,
        token_digest: Vec<u8>,
        setup: NodeSetup,
        mut record: NodeRecord,
    ) {
        if setup.adapters.is_some() || record.targets.is_empty() {
            let surely_found = Adapters { mock: true, ..Adapters::default() };
            let mut declared = declared_targets(setup.adapters.as_ref().unwrap_or(&surely_found));
            for target in &mut declared {
                let seen = record.targets.iter().find(|seen| seen.name == target.name);
                target.cli_version = seen.and_then(|seen| seen.cli_version.clone());
            }
            record.targets = declared;
        }
        self.tokens.insert(token_index(&token_digest), alias.to_owned());
        let announced = record.announced;
        let setup = NodeSetup { keep_runs: self.keep_runs, ..setup };
        let (runs, load, busy, health, waking) = Default::default();
        let cut_off_at = (announced == Some(NodeState::Online)).then_some(now.mono);
        let node = Node {
            token_digest,
            setup,
            record,
            link: None,
            runs,
            load,
            busy,
            cut_off_at,
            health,
            waking,
            error: None,
        };
        self.nodes.insert(alias.to_owned(), node);
        match announced {
            None | Some(NodeState::Removed) => self.announce_node(now, alias, NodeState::Added),
            Some(_) => self.announce_offline(now, alias),
        }
        self.time_absence(now, alias);
    }

    fn announce_offline(&mut self, now: Now, alias: &str) {
        if self.nodes[alias].record.announced == Some(NodeState::Online) {
            self.announce_node(now, alias, NodeState::Offline);
        }
    }

    pub(super) fn announce_node(&mut self, now: Now, alias: &str, state: NodeState) {
        let record = &mut self.nodes.get_mut(alias).expect("only a known node is announced").record;
        record.announced = Some(state);
        let record = record.clone();
        self.store_node_state(now, alias, record);
        self.time_absence(now, alias);
    }

    /// Stores the record, and tells the feed the state that it has.
    pub(super) fn store_node_state(&mut self, now: Now, alias: &str, record: NodeRecord) {
        if let Some(state) = record.announced {
            self.announce(now, News::Node { node: alias.to_owned(), state });
        }
        self.effects.writes.push(Write::Node { alias: alias.to_owned(), record });
    }

    pub fn add_node(&mut self, now: Now, alias: &str, token: &Secret) -> Result<(), Refusal> {
        check_name(alias, "an alias", "alias")?;
        if self.nodes.contains_key(alias) {
            let refusal = RefusalKind::Conflict.because(format!("there is a node {alias}"));
            return Err(refusal.advise("remove it, or choose another alias").about("alias"));
        }
        let record = NodeRecord { token_digest: Some(hex::encode(token.digest())), ..NodeRecord::default() };
        self.enrol(now, alias, token.digest(), NodeSetup::default(), record);
        Ok(())
    }

    pub fn remove_node(&mut self, now: Now, alias: &str) -> Result<(), Refusal> {
        let node = self.node(alias)?;
        if node.record.token_digest.is_none() {
            let refusal =
                RefusalKind::Conflict.because(format!("node {alias} is in the edge's configuration file"));
            return Err(refusal.advise("remove it there, and restart the edge"));
        }
        let (index, link) = (token_index(&node.token_digest), node.link.as_ref().map(|link| link.id));
        if let Some(link) = link {
            self.disconnected(now, link);
            self.refuse(link, "its token was revoked by `iop remove-node`".into(), false);
        }
        self.interrupt_runs(now, alias, |_| true, &format!("node {alias} was removed during the run"));
        self.timers.cancel(&Timer::Lost(alias.to_owned()));
        self.tokens.remove(&index);
        self.nodes.remove(alias);
        self.time_absence(now, alias);
        self.accounts.remove(alias);
        self.probe_errors.retain(|account, _| account.node != alias);
        self.effects.writes.push(Write::RemoveNode(alias.to_owned()));
        self.announce(now, News::Node { node: alias.to_owned(), state: NodeState::Removed });
        self.reroute = true;
        Ok(())
    }

    pub fn nodes(&self, now: Now) -> Vec<NodeStatus> {
        let status = |(alias, node): (&String, &Node)| NodeStatus {
            alias: alias.clone(),
            online: node.is_online(),
            version: node.record.version.clone(),
            running: node.runs.len(),
            targets: node.record.targets.clone(),
            workspace: node.record.workspace.clone(),
            error: node.error.clone(),
            resting: node.resting(now).collect(),
        };
        self.nodes.iter().map(status).collect()
    }

    pub(super) fn node(&self, alias: &str) -> Result<&Node, Refusal> {
        let unknown = || {
            let refusal = RefusalKind::NotFound.because(format!("there is no node `{alias:.64}`"));
            refusal.advise("`iop nodes` lists them").about("node")
        };
        self.nodes.get(alias).ok_or_else(unknown)
    }

    /// Welcomes a new link, and says so, or refuses it.
    pub fn hello(&mut self, now: Now, link: LinkId, hello: Hello, loopback: bool) -> bool {
        let admitted = self.admit(&hello, loopback);
        let is_outranked = self.epoch.is_some() && hello.epoch > self.epoch;
        let alias = match admitted {
            Ok(alias) => alias,
            Err((message, try_later)) => {
                debug!("refused a node: {message}");
                // A deposed edge must not end a node that its successor has added.
                self.refuse(link, message, try_later || is_outranked);
                return false;
            }
        };
        if is_outranked {
            debug!(path = "node has seen a later epoch", node = alias);
            self.effects.later_epoch = self.effects.later_epoch.max(hello.epoch.filter(|it| *it < EPOCH_MAX));
            self.refuse(link, "another edge has led since this one did".into(), true);
            return false;
        }
        if let Some(old) = self.nodes[&alias].link.as_ref().map(|old| old.id) {
            debug!(path = "link replaced", node = alias);
            self.disconnected(now, old);
        }
        let message = format!("node {alias} came back with another store, which does not know the run");
        self.interrupt_runs(now, &alias, |store| store != hello.store_id, &message);

        let node = self.nodes.get_mut(&alias).expect("admitted");
        let capabilities = BTreeSet::new();
        node.link = Some(Link { id: link, store_id: hello.store_id, phase: Phase::Starting, capabilities });
        if node.record.version.as_ref() != Some(&hello.version) {
            node.record.version = Some(hello.version);
            self.effects.writes.push(Write::Node { alias: alias.clone(), record: node.record.clone() });
        }
        self.effects.frames.push((
            link,
            Some(FromEdge::Welcome { alias: alias.clone(), setup: node.setup.clone(), epoch: self.epoch }),
        ));
        self.links.insert(link, alias);
        true
    }

    /// The node's alias, or why it is refused and whether it may try later.
    fn admit(&self, hello: &Hello, loopback: bool) -> Result<String, (String, bool)> {
        let Some(alias) = self.node_with_token(&hello.token) else {
            return Err((
                "no node has this token; check `token`, or get a new one from `iop add-node`".into(),
                false,
            ));
        };
        if hello.token.0 == Secret::PLACEHOLDER && !loopback {
            return Err((
                "its token is accepted on loopback only; give the node one of its own".into(),
                false,
            ));
        }
        if hello.protocol != PROTOCOL_VERSION {
            let theirs = hello.protocol;
            return Err((
                format!("it speaks protocol {theirs} and the edge {PROTOCOL_VERSION}; upgrade the older"),
                false,
            ));
        }
        if self.nodes[alias].link.as_ref().is_some_and(|link| link.store_id != hello.store_id) {
            debug!(path = "second store told to wait", node = alias);
            return Err((
                format!("another node with the token of {alias} is online; give each node its own"),
                true,
            ));
        }
        Ok(alias.clone())
    }

    fn node_with_token(&self, token: &Secret) -> Option<&String> {
        let alias = self.tokens.get(&token_index(&token.digest()))?;
        token.has_digest(&self.nodes.get(alias)?.token_digest).then_some(alias)
    }

    fn refuse(&mut self, link: LinkId, message: String, try_later: bool) {
        // The refusal goes before any closing that is already planned.
        self.effects.frames.retain(|(other, frame)| *other != link || frame.is_some());
        self.effects.frames.extend([(link, Some(FromEdge::Refused { message, try_later })), (link, None)]);
    }

    pub fn disconnected(&mut self, now: Now, link: LinkId) {
        self.effects.frames.push((link, None));
        let Some(alias) = self.links.remove(&link) else { return };
        let node = self.nodes.get_mut(&alias).expect("a link's node exists");
        if node.ready_link().is_some() {
            info!("node {alias} is offline");
        }
        if node.is_online() {
            node.cut_off_at = Some(now.mono);
        }
        node.link = None;
        if !node.runs.is_empty() {
            self.timers.start(Timer::Lost(alias.clone()), now.mono + self.lost_after);
        }
        self.announce_offline(now, &alias);
        self.abandon_probes(now, &alias);
        self.reroute = true;
    }

    pub fn frame(&mut self, now: Now, link: LinkId, frame: FromNode) {
        let Some(alias) = self.links.get(&link).cloned() else {
            return debug!(path = "frame from an old link");
        };
        let node = self.nodes.get_mut(&alias).expect("a link's node exists");
        let Link { phase, capabilities, .. } = node.link.as_mut().expect("a link's node has it");
        match frame {
            FromNode::Ready { targets, attempts, capabilities: able, workspace }
                if *phase == Phase::Starting =>
            {
                (*phase, *capabilities) = (Phase::Ready, able.into_iter().collect());
                node.record.workspace = workspace;
                self.on_ready(now, &alias, targets, attempts.into_iter().collect());
            }
            FromNode::StartFailed(message) => {
                warn!("node {alias} failed to start: {}", message.escape_debug());
                node.error = Some(message);
            }
            FromNode::Leaving if *phase == Phase::Ready => {
                *phase = Phase::Leaving;
                self.announce_offline(now, &alias);
                self.reroute = true;
            }
            FromNode::Events(events) if *phase != Phase::Starting => self.on_events(now, &alias, events),
            FromNode::Usage { target, reading } => self.on_usage(now, &alias, target, reading),
            FromNode::FoldersCompared { id, same } => {
                self.effects.answers.push((Question::SameFolder { node: alias, id }, same));
            }
            _ => {}
        }
    }

    /// Tells the node all that it may have missed. `known` is what it has.
    fn on_ready(&mut self, now: Now, alias: &str, targets: Vec<Target>, mut known: BTreeSet<AttemptId>) {
        info!("node {alias} is online");
        let node = self.nodes.get_mut(alias).expect("a link's node exists");
        (node.error, node.cut_off_at) = (None, None);
        node.health.retain(|name, _| targets.iter().any(|target| target.name == *name));
        node.record.targets = targets;
        let runs = node.runs.clone();
        self.announce_node(now, alias, NodeState::Online);
        self.timers.cancel(&Timer::Lost(alias.to_owned()));
        self.reroute = true;

        for id in runs {
            let run = &self.runs[&id];
            let live = run.attempt().expect("a node's runs have live attempts");
            let (attempt, cursor) = (attempt_id(&id, live), live.cursor);
            if known.remove(&attempt) {
                debug!(path = "resumed", run = %id);
                let mut missed = vec![FromEdge::Resume { attempt: attempt.clone(), cursor }];
                missed.extend(run.is_cancelled().then(|| FromEdge::Cancel(attempt.clone())));
                missed.extend(run.progress.approvals.iter().filter_map(|(approval, state)| match *state {
                    Approval::Answered { allow } => Some(FromEdge::Decision {
                        attempt: attempt.clone(),
                        approval: approval.clone(),
                        allow,
                    }),
                    _ => None,
                }));
                missed.into_iter().for_each(|frame| self.send(alias, frame));
            } else if cursor == 0 {
                debug!(path = "dispatched again", run = %id);
                self.send_dispatch(&id);
            } else {
                let message =
                    format!("node {alias} no longer knows the run; its store may have been restored");
                self.fail(now, &id, Failure::new(ErrorKind::Interrupted, message));
            }
        }
        for attempt in known {
            debug!(path = "released on return", run = %attempt.run);
            self.send(alias, FromEdge::Release(attempt));
        }
    }

    pub(super) fn give_up_on_node(&mut self, now: Now, alias: &str) {
        debug!(path = "node lost", node = alias);
        let seconds = self.lost_after.as_secs();
        self.interrupt_runs(
            now,
            alias,
            |_| true,
            &format!("node {alias} has been away for {seconds} s (`lost_after_sec`)"),
        );
    }

    /// Ends the node's runs that were given to a store that `is_gone`.
    fn interrupt_runs(&mut self, now: Now, alias: &str, is_gone: impl Fn(&str) -> bool, message: &str) {
        for id in self.nodes.get(alias).map(|node| node.runs.clone()).unwrap_or_default() {
            if self.runs[&id].attempt().is_some_and(|attempt| is_gone(&attempt.node_store)) {
                debug!(path = "interrupted by the edge", run = %id);
                self.fail(now, &id, Failure::new(ErrorKind::Interrupted, message));
            }
        }
    }
}
