//! Edges that share a store.

use std::collections::BTreeMap;
use std::time::Duration;

use super::evidence::{Evidence, RECOVERY};
use super::{Finding, require};
use crate::history::{Fact, LeaseStep};
use crate::plan::{Place, Trouble};

const LEASE_TIME: Duration = Duration::from_secs(4);

pub fn only_the_leader_writes(evidence: &Evidence) -> Finding {
    let mut term = None;
    for &(moment, fact) in &evidence.facts {
        match *fact {
            Fact::Lease(edge, LeaseStep::Acquired(epoch)) => term = Some((edge, epoch)),
            Fact::Lease(edge, LeaseStep::Committed(epoch)) => require!(
                DeposedEdges,
                term == Some((edge, epoch)),
                "a commit of {edge} landed at {:?}, when its epoch {epoch} was over",
                moment.at
            ),
            _ => {}
        }
    }
    Ok(())
}

pub fn only_the_leader_serves(evidence: &Evidence) -> Finding {
    for (_, fact) in &evidence.facts {
        if let Fact::Lease(edge, LeaseStep::Served(age)) = fact {
            require!(
                DeposedEdges,
                *age <= LEASE_TIME,
                "{edge} served a client {age:?} after its last renewal"
            );
        }
    }
    Ok(())
}

/// Terms are told apart by when they began, and not by the epochs that the runtime goes by.
pub fn no_node_goes_back(evidence: &Evidence) -> Finding {
    let (mut terms, mut answered_in, mut worked_for) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for &(moment, fact) in &evidence.facts {
        match *fact {
            Fact::Lease(edge, LeaseStep::Acquired(_)) => _ = terms.insert(edge, moment),
            Fact::LinkAnswered { edge, node, .. } => {
                _ = answered_in.insert((edge, node), terms.get(&edge).copied())
            }
            // On these, a node may not keep what it has seen.
            Fact::Up(node)
                if evidence.windows.iter().any(|it| it.place == node && loses_files(it.trouble)) =>
            {
                worked_for.remove(&node);
            }
            Fact::Lease(edge, LeaseStep::Joined(node)) => {
                let term = answered_in.get(&(edge, node)).copied().flatten();
                require!(DeposedEdges, term.is_some(), "{node} joined {edge}, which had never led");
                let is_latest = worked_for.insert(node, term) <= Some(term);
                require!(
                    DeposedEdges,
                    is_latest,
                    "{node} went back to the deposed {edge} at {:?}",
                    moment.at
                );
            }
            _ => {}
        }
    }
    Ok(())
}

fn loses_files(trouble: Trouble) -> bool {
    matches!(trouble, Trouble::EmptyStore | Trouble::FailingDisk { .. })
}

/// The other rules excuse what a takeover disturbs, so each must itself have a cause.
pub fn a_term_ends_for_a_reason(evidence: &Evidence) -> Finding {
    for (began, edge) in evidence.terms().skip(1) {
        let is_caused = evidence.windows.iter().filter(|window| window.began < began).any(|window| {
            let is_recent = began.at <= window.lifted.at + RECOVERY;
            // After a restore, each node that returns may name a later epoch.
            window.trouble == Trouble::Restore
                || is_recent && (window.place == Place::Edge || window.trouble == Trouble::Removed)
        });
        require!(
            Recovers,
            is_caused || began > evidence.settled,
            "{edge} took over at {:?}, for no reason",
            began.at
        );
    }
    Ok(())
}
