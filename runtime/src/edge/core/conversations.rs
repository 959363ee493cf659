//! Conversations: runs that follow each other on one account, where the agent remembers them.

use std::collections::VecDeque;

use super::run::OpenRun;
use super::{Core, Question};
use crate::domain::{Capability, Request, RunId};
use crate::edge::{Refusal, RefusalKind};
use crate::store::edge::{AccountId, Conversation, Write};
use crate::wire::FromEdge;

/// A conversation and its open runs, of which only the first may be dispatched.
pub struct OpenConversation {
    pub record: Conversation,
    pub runs: VecDeque<RunId>,
    /// The number of the change at which its last run ended.
    idle_since: u64,
}

impl OpenConversation {
    pub fn new(record: Conversation) -> Self {
        Self { record, runs: VecDeque::new(), idle_since: 0 }
    }
}

impl Core {
    pub fn knows_conversation(&self, name: &str) -> bool {
        self.conversations.contains_key(name)
    }

    /// Leaves all but the latest `keep` to the store, unless that may lack their last change.
    pub fn forget_idle_conversations(&mut self, keep: usize) {
        if !self.effects.writes.is_empty() {
            return;
        }
        let excess = self.idle_conversations.len().saturating_sub(keep);
        for (name, since) in self.idle_conversations.drain(..excess) {
            if self
                .conversations
                .get(&name)
                .is_some_and(|open| open.runs.is_empty() && open.idle_since == since)
            {
                self.conversations.remove(&name);
            }
        }
    }

    pub(super) fn conversation(&self, run: &OpenRun) -> Option<&OpenConversation> {
        self.conversations.get(run.request.conversation.as_ref()?)
    }

    /// The account that the run's conversation lives on.
    pub(super) fn home(&self, run: &OpenRun) -> Option<&AccountId> {
        self.conversation(run)?.record.account.as_ref()
    }

    /// Starts the request's conversation, or checks the request against it and fills in what it left out.
    pub(super) fn join_conversation(
        &mut self,
        request: &mut Request,
        stored: Option<&Conversation>,
        is_same_folder: bool,
    ) -> Result<(), Refusal> {
        let Some(name) = request.conversation.clone() else { return Ok(()) };
        let open = self.conversations.get(&name);
        let is_busy = open.is_some_and(|open| !open.runs.is_empty());
        // One whose runs all failed before the agent saw them has nothing to hold it to.
        let known = open.map(|open| &open.record).or(stored).cloned();
        let record = match known.filter(|record| is_busy || record.has_history || record.session.is_some()) {
            Some(record) => {
                if let Some((field, began)) = difference(&record, request, is_same_folder) {
                    let refusal =
                        RefusalKind::Invalid.because(format!("conversation `{name}` began {began}"));
                    return Err(refusal.advise("keep that, or start a new one").about(field));
                }
                request.system.clone_from(&record.system);
                // A `cwd` in the caller's own spelling is kept, so that a repeat of the request is known.
                if !is_same_folder {
                    request.cwd.clone_from(&record.cwd);
                }
                record
            }
            None => {
                let record = Conversation {
                    target: request.target.clone(),
                    agentic: request.agentic,
                    system: request.system.clone(),
                    cwd: request.cwd.clone(),
                    account: None,
                    session: None,
                    has_history: false,
                };
                self.effects.writes.push(Write::Conversation { name: name.clone(), record: record.clone() });
                record
            }
        };
        if !is_busy {
            self.conversations.insert(name, OpenConversation::new(record));
        }
        Ok(())
    }

    /// Asks the conversation's node whether `cwd` is another name of its folder, if it can be asked.
    pub fn compare_folder(
        &mut self,
        name: &str,
        stored: Option<&Conversation>,
        cwd: String,
    ) -> Option<Question> {
        let record = self.conversations.get(name).map(|open| &open.record).or(stored)?;
        let (alias, first) = (record.account.as_ref()?.node.clone(), record.cwd.clone());
        if !self.nodes.get(&alias)?.can(Capability::CompareFolders) {
            return None;
        }
        self.comparisons += 1;
        let id = self.comparisons;
        self.send(&alias, FromEdge::CompareFolders { id, first, second: Some(cwd) });
        Some(Question::SameFolder { node: alias, id })
    }

    /// Changes the conversation of an open run, if it has one, and stores it.
    pub(super) fn change_conversation(&mut self, id: &RunId, change: impl FnOnce(&mut Conversation)) {
        let Some(name) = self.runs.get(id).and_then(|run| run.request.conversation.as_ref()) else { return };
        let Some(OpenConversation { record, .. }) = self.conversations.get_mut(name) else { return };
        let before = record.clone();
        change(record);
        if *record != before {
            self.effects.writes.push(Write::Conversation { name: name.clone(), record: record.clone() });
        }
    }

    pub(super) fn leave_conversation(&mut self, name: &str, id: &RunId) {
        let Some(OpenConversation { runs, idle_since, .. }) = self.conversations.get_mut(name) else {
            return;
        };
        let position = runs.iter().position(|other| other == id);
        position.and_then(|position| runs.remove(position));
        match runs.front().cloned() {
            None => {
                *idle_since = self.last_change;
                self.idle_conversations.push_back((name.to_owned(), self.last_change));
            }
            Some(next) if position == Some(0) => self.enqueue(&next),
            Some(_) => {}
        }
    }
}

/// The field in which the request differs from its conversation, and how that began.
fn difference(
    record: &Conversation,
    request: &Request,
    is_same_folder: bool,
) -> Option<(&'static str, String)> {
    let node = record.account.as_ref().map(|account| &account.node);
    if record.target != request.target {
        Some(("target", format!("with the `target` {}", record.target)))
    } else if record.agentic != request.agentic {
        let began =
            if record.agentic { "as an `agentic` run, not as chat" } else { "as chat, not `agentic`" };
        Some(("agentic", began.to_owned()))
    } else if request.system.is_some() && record.system != request.system {
        Some(("system", "with another `system` prompt".to_owned()))
    } else if request.agentic && request.cwd.is_some() && record.cwd != request.cwd && !is_same_folder {
        Some(("cwd", format!("with the `cwd` {}", record.cwd.as_deref().unwrap_or("left out"))))
    } else {
        let other = node.filter(|node| request.node.as_ref().is_some_and(|asked| asked != *node))?;
        Some(("node", format!("on the `node` {other}")))
    }
}
