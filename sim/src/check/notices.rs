//! What the receiver was told, against what the edge stored.

use std::collections::BTreeMap;

use super::evidence::{Evidence, Moment};
use super::{Finding, require};
use crate::history::{Fact, Notice, needs_notice};

fn notices<'a>(evidence: &Evidence<'a>) -> impl Iterator<Item = (Moment, &'a Notice)> {
    evidence.facts.iter().filter_map(|&(moment, fact)| match fact {
        Fact::Notified(notice) => Some((moment, notice)),
        _ => None,
    })
}

pub fn each_reaches_the_receiver(evidence: &Evidence) -> Finding {
    let Some(due) = evidence.when(|fact| matches!(fact, Fact::NoticesDue)).next() else { return Ok(()) };
    let is_undone =
        |at| evidence.restore().is_some_and(|restore| (restore.began..restore.lifted).contains(&at));
    let is_owed = |&(at, change): &_| {
        evidence.plan.receiver.is_some() && at < due && !is_undone(at) && needs_notice(change)
    };
    for (_, change) in evidence.changes().filter(is_owed) {
        let is_taken = notices(evidence).any(|(_, notice)| notice.is_taken && notice.change == *change);
        require!(Notices, is_taken, "the receiver never took the notice of change {}", change.seq);
    }
    Ok(())
}

pub fn each_tells_of_one_stored_change(evidence: &Evidence) -> Finding {
    let (mut by_id, mut ids) = (BTreeMap::new(), BTreeMap::new());
    for (sent, Notice { id, change, .. }) in notices(evidence) {
        let seq = change.seq;
        let is_stored = evidence.changes().any(|(at, stored)| at < sent && stored == change);
        require!(Notices, is_stored, "a notice tells of a change {seq} that was not stored");
        require!(Notices, needs_notice(change), "a notice tells of change {seq}, which needs nobody");
        require!(Notices, *by_id.entry(id).or_insert(change) == change, "two changes have the id {id}");
        require!(Notices, *ids.entry((seq, change.at)).or_insert(id) == id, "change {seq} has two ids");
    }
    Ok(())
}
