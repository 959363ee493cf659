//! The feed of changes: against what the edge stored with it, and against what its readers got.

use std::collections::BTreeMap;

use iop::domain::{ApprovalState, Body, Change, News, NodeState, State};

use super::evidence::{Evidence, Moment};
use super::{Finding, require};
use crate::history::{Fact, FeedStep, Step};
use crate::plan::{Place, Trouble};

/// What the feed says of a run.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Told {
    State(State),
    Approval { allowed: Option<bool> },
}

fn to_be_told(step: &Step) -> Option<Told> {
    match step {
        Step::Stored(_) => Some(Told::State(State::Queued)),
        Step::Attempt { .. } => Some(Told::State(State::Running)),
        Step::Event(event) => match event.body {
            Body::Approval { .. } => Some(Told::Approval { allowed: None }),
            Body::ApprovalResult { allowed, .. } => Some(Told::Approval { allowed: Some(allowed) }),
            ref body => body.is_ending().then(|| Told::State(body.state())),
        },
        _ => None,
    }
}

pub fn tells_what_each_commit_did(evidence: &Evidence) -> Finding {
    let (mut numbers, mut due, mut last) = (BTreeMap::new(), Vec::new(), 0);
    let mut backed_up = 0;
    for entry in &evidence.trace.entries {
        match &entry.fact {
            Fact::Began(_, Trouble::Restore) => backed_up = last,
            Fact::Lifted(_, Trouble::Restore) => last = backed_up,
            Fact::Run(number, step) => {
                if let Step::Stored(id) = step {
                    numbers.insert(id, *number);
                }
                due.extend(to_be_told(step).map(|told| (Some(*number), told)));
            }
            Fact::Committed(changes) => {
                let mut told = Vec::new();
                for Change { seq, news, .. } in changes {
                    last += 1;
                    require!(Feed, *seq == last, "change {seq} is stored where {last} should be");
                    told.extend(match news {
                        News::Run { run, state, .. } => {
                            Some((numbers.get(run).copied(), Told::State(*state)))
                        }
                        News::Approval { run, state, .. } => {
                            let allowed =
                                (*state != ApprovalState::Open).then_some(*state == ApprovalState::Allowed);
                            Some((numbers.get(run).copied(), Told::Approval { allowed }))
                        }
                        News::Task { .. } | News::Node { .. } | News::Quota { .. } | News::Wait { .. } => {
                            None
                        }
                    });
                }
                told.sort();
                due.sort();
                require!(Feed, told == due, "the commit at {:?} did {due:?}, and told {told:?}", entry.at);
                due.clear();
            }
            _ => {}
        }
    }
    Ok(())
}

/// A node's states follow from each other, and the last is what the edge says of it in the end.
pub fn tells_of_nodes(evidence: &Evidence) -> Finding {
    use NodeState::*;
    let listed = evidence.when(|fact| matches!(fact, Fact::Fleet(_))).last().unwrap_or(Moment::NEVER);
    let asked = evidence.when(|fact| matches!(fact, Fact::FleetAsked)).last().unwrap_or(Moment::NEVER);
    let is_undone =
        |at| evidence.restore().is_some_and(|restore| (restore.began..restore.lifted).contains(&at));
    let mut states = BTreeMap::new();
    let mut was_online = BTreeMap::new();
    for (moment, change) in evidence.changes().filter(|&(moment, _)| !is_undone(moment)) {
        let News::Node { node, state } = &change.news else { continue };
        let before = states.insert(node, *state);
        let follows = match state {
            Added => matches!(before, None | Some(Removed)),
            Online => matches!(before, Some(Added | Offline | Lost)),
            Offline => before == Some(Online),
            Lost => before == Some(Offline),
            Removed => matches!(before, Some(Added | Online | Offline | Lost)),
        };
        require!(Feed, follows, "change {} says that {node} is {state:?}, after {before:?}", change.seq);
        // The edge made its list at some moment between the request and the reply.
        if moment < asked || moment < listed && *state == Online {
            was_online.insert(node.clone(), *state == Online);
        }
    }
    for node in (0..evidence.plan.nodes.len()).map(|node| Place::Node(node).to_string()) {
        require!(Feed, was_online.get(&node) == Some(&true), "it does not say that {node} is online");
    }
    Ok(())
}

pub fn readers_get_each_change_once(evidence: &Evidence) -> Finding {
    // A restored edge gives numbers out again, so one number can have two changes.
    let mut stored = BTreeMap::<u64, Vec<&Change>>::new();
    let (mut last, mut pruned, mut at_settling) = (0, 0, 0);
    let mut readers = BTreeMap::<usize, Reader>::new();
    for &(moment, fact) in &evidence.facts {
        let is_restored = evidence.restore().is_some_and(|restore| restore.lifted < moment);
        match *fact {
            Fact::Committed(ref changes) => {
                for change in changes {
                    stored.entry(change.seq).or_default().push(change);
                    last = change.seq;
                }
            }
            Fact::FeedPruned(seq) => pruned = pruned.max(seq),
            Fact::Settled { .. } => at_settling = last,
            // Readers have had their time by then.
            Fact::NoticesDue => {
                for (reader, Reader { cursor, .. }) in &readers {
                    let has_caught_up = cursor.is_none_or(|at| at >= at_settling);
                    require!(Feed, has_caught_up, "reader {reader} never got past {cursor:?}");
                }
            }
            Fact::FeedReader(reader, FeedStep::Asked(cursor)) => {
                readers.insert(reader, Reader { cursor, last_when_asked: last });
            }
            Fact::FeedReader(reader, FeedStep::Gone) => {
                let Reader { cursor, last_when_asked } = readers[&reader];
                let is_gone =
                    cursor.is_some_and(|at| at > 0 && (at < pruned || at > last_when_asked || is_restored));
                require!(Feed, is_gone, "reader {reader} was told that its cursor {cursor:?} is gone");
            }
            Fact::FeedReader(reader, FeedStep::Saw(ref change)) => {
                let seq = change.seq;
                let Reader { cursor, last_when_asked } = readers.get_mut(&reader).expect("it has asked");
                let follows = match cursor.replace(seq) {
                    None => seq > *last_when_asked || is_restored,
                    Some(0) => seq <= pruned + 1,
                    Some(before) => seq == before + 1,
                };
                require!(Feed, follows, "reader {reader} got change {seq} out of its turn");
                let is_stored = stored.get(&seq).is_some_and(|changes| changes.contains(&change));
                require!(Feed, is_stored, "reader {reader} got a change {seq} that was not stored");
            }
            _ => {}
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Reader {
    cursor: Option<u64>,
    /// The newest change that the edge had when the reader last asked.
    last_when_asked: u64,
}
