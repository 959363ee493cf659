//! Where the edge sent a run.

use std::time::Duration;

use iop::domain::ErrorKind;

use super::evidence::{Attempt, Evidence, Moment, Spell, Story};
use super::{Finding, require};
use crate::history::Step;
use crate::plan::{Place, Trouble};

/// A CLI gives its reset in whole seconds.
const RESET_ROUNDING: Duration = Duration::from_secs(1);

pub fn goes_where_it_was_sent(evidence: &Evidence, story: &Story) -> Finding {
    for turn in &story.turns {
        let process = &evidence.processes[&turn.pid];
        let on_node = story.order.node.is_none_or(|node| process.place.node() == Some(node));
        let fits = on_node && story.order.target.includes(process.profile);
        require!(Routing, fits, "ran on {} of {}", process.profile.name(), process.place);
    }
    Ok(())
}

pub fn avoids_a_spent_account(evidence: &Evidence, story: &Story) -> Finding {
    let skews = |spell: &Spell| matches!(spell.trouble, Trouble::ClockJump(_));
    for &Attempt { stored, node, profile, .. } in &story.attempts {
        // With a wrong clock, a reset seems to have come.
        if evidence.spells.iter().any(|spell| skews(spell) && spell.began < stored) {
            continue;
        }
        for spell in
            evidence.spells_before(node, stored).filter(|spell| spell.trouble == Trouble::SpentQuota(profile))
        {
            let known = evidence.stories.iter().map(|other| known_spent(evidence, other, spell)).min();
            // The edge chooses an account before the commit that may also hold the news.
            let knew = known.is_some_and(|known| known.at < stored.at);
            let spent = knew && stored.at + RESET_ROUNDING < spell.lifted.at;
            require!(
                Routing,
                !spent,
                "went to {} on {}, known to be spent",
                profile.name(),
                Place::Node(node)
            );
        }
    }
    Ok(())
}

/// When the edge stored that this spell had turned this run away.
fn known_spent(evidence: &Evidence, story: &Story, spell: &Spell) -> Moment {
    let turned_away = story.turns.iter().find(|turn| {
        let process = &evidence.processes[&turn.pid];
        turn.request.is_none()
            && (process.place, Trouble::SpentQuota(process.profile)) == (spell.place, spell.trouble)
            && process.flaw.is_none()
            && (spell.began..spell.lifted).contains(&turn.began)
    });
    let Some(attempt) =
        turned_away.and_then(|turn| story.attempts.iter().rfind(|attempt| attempt.stored < turn.began))
    else {
        return Moment::NEVER;
    };
    let refused =
        story.first(|step| matches!(*step, Step::AttemptRefused { number } if number == attempt.number));
    let spent = story.failure().is_some_and(|failure| failure.kind == ErrorKind::Quota);
    refused.min(if spent { story.ended() } else { Moment::NEVER })
}
