//! Links, programs and processes, apart from any one run.

use std::time::Duration;

use iop::limits::{PROBE_TIME_MAX, STOP_GRACE};
use iop_fake_clis::Record;

use super::evidence::{Evidence, FaultWindow, Moment, Process};
use super::{Finding, require};
use crate::history::{Death, Fact};
use crate::plan::{Flaw, Place, Profile, Trouble};

const SILENCE_MAX: Duration = Duration::from_secs(15);

pub fn links_close_for_a_reason(evidence: &Evidence) -> Finding {
    for &(moment, fact) in evidence.facts.iter().filter(|&&(moment, _)| moment < evidence.settled) {
        let &Fact::LinkClosed { by, edge, node, silence, .. } = fact else { continue };
        require!(
            LostLinkLosesNothing,
            silence <= SILENCE_MAX,
            "{by} kept a link that was silent for {silence:?}"
        );
        // A node that fails to start closes its link a moment before it is gone.
        let (number, soon) = (node.node().unwrap_or_default(), moment.at + Duration::from_secs(10));
        let disturbed = evidence.stood_by(edge, moment) || evidence.is_disturbed(number, moment.at, soon);
        require!(OneLink, disturbed, "{by} closed a sound link of {node} at {:?}", moment.at);
    }
    Ok(())
}

pub fn the_newest_link_wins(evidence: &Evidence) -> Finding {
    for &(answered, fact) in &evidence.facts {
        let &Fact::LinkAnswered { edge, node, end } = fact else { continue };
        let next = evidence.when(
            |fact| matches!(*fact, Fact::LinkAnswered { edge: by, node: of, .. } if (by, of) == (edge, node)),
        );
        let Some(replaced) = next.into_iter().find(|&next| next > answered) else { continue };
        // Another store is answered too, with a refusal.
        let mut wipes =
            evidence.when(|fact| matches!(*fact, Fact::Began(at, Trouble::EmptyStore) if at == node));
        if wipes.any(|wiped| wiped < replaced) {
            continue;
        }
        let closed =
            evidence.when(|fact| matches!(*fact, Fact::LinkClosed { end: own, .. } if own == end)).next();
        let in_time = closed.is_some_and(|closed| closed.at <= replaced.at + Duration::from_secs(1));
        require!(OneLink, in_time, "the edge kept an old link of {node} beside that of {:?}", replaced.at);
    }
    Ok(())
}

pub fn a_twin_waits(evidence: &Evidence) -> Finding {
    for &(moment, fact) in &evidence.facts {
        let &Fact::Online(twin @ Place::Twin(node)) = fact else { continue };
        let (first, up) =
            (Place::Node(node), evidence.when(|fact| matches!(*fact, Fact::Up(at) if at == twin)).next());
        let online = evidence.when(|fact| matches!(*fact, Fact::Online(at) if at == first)).next();
        let away = |fact: &Fact| match *fact {
            Fact::Began(place, trouble) => {
                [first, Place::Edge].contains(&place) && trouble.disturbs_links() && trouble != Trouble::Twin
            }
            Fact::Down(place, _) => place == first || place.is_edge(),
            _ => false,
        };
        let was_there = online.is_some() && online < up && evidence.when(away).all(|away| away > moment);
        require!(OneLink, !was_there, "{twin} was let in while {first} was online");
    }
    Ok(())
}

pub fn programs_exit_for_a_reason(evidence: &Evidence) -> Finding {
    for &(moment, fact) in &evidence.facts {
        let Fact::Down(place, Death::Failed(error)) = fact else { continue };
        let up = evidence
            .when(|fact| matches!(fact, Fact::Up(at) if at == place))
            .filter(|&up| up < moment)
            .last();
        let online = evidence
            .when(|fact| matches!(fact, Fact::Online(at) if at == place))
            .any(|at| up < Some(at) && at < moment);
        let spoilt = evidence.processes.values().any(|process| {
            process.is_spoilt()
                && process.place == *place
                && up < Some(process.spawned)
                && process.spawned < moment
        });
        let failing = |window: &FaultWindow| {
            matches!(window.trouble, Trouble::FailingDisk { .. }) && window.place == *place
        };
        let no_disk = evidence
            .windows
            .iter()
            .any(|window| failing(window) && window.began < moment && up < Some(window.lifted));
        let mut windows = place.node().into_iter().flat_map(|node| evidence.windows_before(node, moment));
        let is_removed = windows.any(|window| window.trouble == Trouble::Removed)
            && error.contains("no node has this token");
        require!(Recovers, is_removed || !online && (spoilt || no_disk), "{place} exited: {error}");
    }
    Ok(())
}

/// Every prompt is some run's, and no key goes where a prompt is not text.
pub fn nothing_is_typed_astray(evidence: &Evidence) -> Finding {
    for (pid, process) in &evidence.processes {
        for record in &process.witnessed {
            let astray = match record {
                Record::DialogKey { dialog, .. } => dialog == "unknown",
                Record::Request(_) | Record::ShellEscape { .. } | Record::SlashCommand { .. } => true,
                _ => false,
            };
            require!(OutputBelongsToOneRun, !astray, "pid {pid} saw {record:?}");
        }
    }
    Ok(())
}

pub fn processes_end_with_their_node(evidence: &Evidence) -> Finding {
    for &(moment, fact) in &evidence.facts {
        let Fact::Down(place, Death::Stopped | Death::Failed(_)) = fact else { continue };
        for (pid, process) in evidence.processes.iter().filter(|(_, process)| !process.profile.is_api()) {
            require!(NoProcessIsLeft, process.gone != moment, "{place} stopped, and left pid {pid} behind");
        }
    }
    for (pid, process) in &evidence.processes {
        require!(NoProcessIsLeft, process.gone != Moment::NEVER, "pid {pid} outlived its node's SIGTERM");
    }
    Ok(())
}

pub fn nodes_keep_their_bounds(evidence: &Evidence) -> Finding {
    for (number, node) in evidence.plan.nodes.iter().enumerate() {
        let place = Place::Node(number);
        let runs = || evidence.runs.iter().filter(|run| !run.is_forgotten);
        let attempts = || {
            let all = runs().flat_map(|run| run.attempts.iter().map(|attempt| (attempt, run.planned.depth)));
            all.filter(|(attempt, _)| attempt.node == number)
        };
        for (attempt, depth) in attempts() {
            // One commit can both close an attempt and open another.
            let open = attempts().filter(|&(other, others_depth)| {
                others_depth <= depth && other.stored <= attempt.stored && attempt.stored.at < other.closed.at
            });
            require!(
                Bounded,
                open.count() <= (node.max_runs + depth) as usize,
                "{place} got more runs than its `max_runs`"
            );
        }
        let is_persistent =
            |one: &&Profile| one.ends_in_quiet() || matches!(one, Profile::Tui(_) | Profile::Warm(_));
        let most = node.profiles.iter().filter(is_persistent).count() + node.max_idle as usize;
        // A probe whose quota never loads is at work until its time limit, whoever still waits for it.
        let is_probing = |process: &Process| {
            process.flaw == Some(Flaw::UsageNeverLoads)
                && process.witnessed.iter().any(|record| matches!(record, Record::UsageProbe { .. }))
                && evidence.settled.at < process.spawned.at + PROBE_TIME_MAX + STOP_GRACE
        };
        let there =
            evidence.processes.values().filter(|process| process.place == place && !is_probing(process));
        let idle =
            there.filter(|process| (process.spawned..process.gone).contains(&evidence.settled)).count();
        require!(Bounded, idle <= most, "{place} keeps {idle} idle processes, and may keep {most}");
    }
    Ok(())
}

pub fn it_recovers(evidence: &Evidence) -> Finding {
    let mut fleet = None;
    for (_, fact) in &evidence.facts {
        match fact {
            Fact::Settled { clients_done, open_runs } => {
                require!(Recovers, clients_done, "a client still waits");
                require!(Recovers, *open_runs == 0, "{open_runs} runs are still open");
            }
            Fact::Unreleased { place, attempts } => {
                require!(Recovers, *attempts == 0, "{place} still holds {attempts} attempts for the edge");
            }
            Fact::Fleet(nodes) => fleet = Some(nodes),
            _ => {}
        }
    }
    require!(Recovers, fleet.is_some(), "the edge does not list its nodes");
    for node in fleet.into_iter().flatten() {
        require!(Recovers, node.online, "{} is not back online", node.alias);
        let broken = node.targets.iter().find(|target| target.error.is_some());
        require!(Recovers, broken.is_none(), "{} still has a broken target: {broken:?}", node.alias);
        require!(Recovers, node.running == 0, "{} is said to have {} runs", node.alias, node.running);
    }
    Ok(())
}
