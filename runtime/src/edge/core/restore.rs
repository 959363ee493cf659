//! Starting from the store: after a restart, and after a commit that failed.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::conversations::OpenConversation;
use super::run::Phase;
use super::{Core, Effects, Timer};
use crate::config::{EdgeConfig, NodeEntry, NodeSetup};
use crate::domain::{ErrorKind, Failure, NodeState};
use crate::host::Now;
use crate::store::edge::{self as stored, AccountId, NodeRecord, Snapshot};
use crate::timers::Timers;

impl Core {
    pub fn restore(now: Now, config: &EdgeConfig, snapshot: Snapshot) -> Self {
        let Snapshot {
            runs,
            conversations,
            nodes,
            accounts,
            last_change,
            tasks,
            last_task,
            tokens,
            receivers,
        } = snapshot;
        let open = |(name, record)| (name, OpenConversation::new(record));
        let mut core = Self {
            epoch: None,
            lost_after: config.lost_after,
            keep_runs: config.keep_runs,
            nodes: BTreeMap::new(),
            tokens: BTreeMap::new(),
            links: BTreeMap::new(),
            accounts: BTreeMap::new(),
            probe_errors: BTreeMap::new(),
            overtaken_probes: Default::default(),
            runs: BTreeMap::new(),
            request_bytes: 0,
            arrivals: 0,
            lanes: BTreeMap::new(),
            reroute: false,
            conversations: conversations.into_iter().map(open).collect(),
            idle_conversations: VecDeque::new(),
            uncommitted_keys: BTreeMap::new(),
            comparisons: 0,
            tasks: tasks.into_iter().map(|task| (task.id, task)).collect(),
            closed_tasks: Vec::new(),
            uncommitted_task_keys: BTreeMap::new(),
            last_task,
            api_tokens: Arc::new(tokens.into_iter().map(|token| (token.digest.clone(), token)).collect()),
            receivers: BTreeMap::new(),
            last_change,
            timers: Timers::default(),
            effects: Effects::default(),
        };
        for (AccountId { node, target }, account) in accounts {
            core.accounts.entry(node).or_default().insert(target, account);
        }
        core.restore_receivers(&config.notify, receivers);
        core.restore_nodes(now, &config.nodes, nodes);

        // Ended only once all are restored, since an ending lets the next run of its conversation go.
        let mut lost = Vec::new();
        for run in runs {
            let id = run.id.clone();
            lost.extend(core.restore_run(now, run).err().map(|why| (id, why)));
        }
        for (id, why) in lost {
            core.fail(now, &id, Failure::new(ErrorKind::Interrupted, why));
        }
        core.fail_stranded_tasks(now);
        core
    }

    fn restore_nodes(
        &mut self,
        now: Now,
        configured: &[NodeEntry],
        mut stored: BTreeMap<String, NodeRecord>,
    ) {
        for NodeEntry { alias, token, setup } in configured {
            let record = NodeRecord { token_digest: None, ..stored.remove(alias).unwrap_or_default() };
            self.enrol(now, alias, token.digest(), setup.clone(), record);
        }
        for (alias, mut record) in stored {
            match record.token_digest.as_ref().map(hex::decode) {
                Some(Ok(digest)) => self.enrol(now, &alias, digest, NodeSetup::default(), record),
                // It was taken out of the configuration file. What is known of it is kept for its return.
                _ if record.announced.is_some_and(|state| state != NodeState::Removed) => {
                    record.announced = Some(NodeState::Removed);
                    self.store_node_state(now, &alias, record);
                }
                _ => {}
            }
        }
    }

    /// Opens the run in any case. The error says why it cannot go on.
    fn restore_run(&mut self, now: Now, run: stored::OpenRun) -> Result<(), String> {
        let stored::OpenRun { id, request, created_at, cancelled, waits_long, attempt, declined, progress } =
            run;
        let request_is_lost = request.is_none();
        let run = self.open(now, &id, request.unwrap_or_default(), created_at);
        (run.declined, run.progress, run.waits_long) = (declined, progress, waits_long);
        let conversation = run.request.conversation.clone();
        let task = run.request.work.as_ref().map(|work| work.task);
        if let Some(attempt) = attempt {
            let alias = attempt.account.node.clone();
            run.phase = Phase::Dispatched { attempt, since: now.mono, cancelled };
            if !self.nodes.contains_key(&alias) {
                return Err(format!("node {alias} is no longer in the edge's configuration"));
            }
            self.occupy(&id);
            self.timers.start(Timer::Lost(alias), now.mono + self.lost_after);
        } else {
            self.enqueue(&id);
        }
        if request_is_lost
            || conversation.is_some_and(|name| !self.conversations.contains_key(&name))
            || task.is_some_and(|id| !self.knows_task(id))
        {
            return Err("the run's request, conversation or task is damaged in the edge's store".to_owned());
        }
        Ok(())
    }
}
