//! What the fakes were given: tools, histories, turns and answers to their requests for permission.

use std::time::Duration;

use iop::domain::Body;
use iop::limits::STOP_GRACE;
use iop_fake_clis::Role;

use super::evidence::{Evidence, Moment, RunHistory};
use super::{Finding, require};
use crate::history::{Fact, Step};
use crate::plan::{APPROVAL_TIMEOUT, Flaw, PlannedRun, Profile};

fn shares_process(run: &RunHistory, profile: Profile) -> bool {
    run.request.is_plain() && (profile.ends_in_quiet() || matches!(profile, Profile::Tui(_)))
}

pub fn its_process_goes(evidence: &Evidence, run: &RunHistory) -> Finding {
    for turn in run.turns.iter().filter(|turn| turn.over != Moment::NEVER) {
        let process = &evidence.processes[&turn.pid];
        let is_kept = shares_process(run, process.profile) || run.planned.conversation.is_some();
        let gone = process.gone.at <= turn.over.at + STOP_GRACE && process.gone < evidence.settled;
        require!(NoProcessIsLeft, is_kept || gone, "left pid {} behind", turn.pid);
    }
    Ok(())
}

pub fn chat_has_no_tools(evidence: &Evidence, run: &RunHistory) -> Finding {
    let Some((turn, request)) = run.work() else { return Ok(()) };
    let process = &evidence.processes[&turn.pid];
    if !run.planned.chat {
        let needs_tools = process.profile.agent().is_some();
        require!(ChatHasNoTools, !needs_tools || !request.tools.is_empty(), "is agentic, and lost its tools");
        return Ok(());
    }
    require!(ChatHasNoTools, process.profile.serves_chat(), "ran on a command whose tools are unknown");
    require!(
        ChatHasNoTools,
        request.context.is_empty(),
        "is a chat turn, and was given {:?}",
        request.context
    );
    let used_tool = run.first(|step| matches!(step, Step::Tool { .. })) != Moment::NEVER;
    if used_tool || !request.tools.is_empty() {
        let disobeys = process.flaw == Some(Flaw::ToolsAnyway);
        require!(ChatHasNoTools, disobeys, "is a chat turn, and reached the model with {:?}", request.tools);
        require!(ChatHasNoTools, run.text().is_none(), "is a chat turn, had tools, and completed");
    }
    Ok(())
}

/// The runs of this one's conversation that the edge stored before it, and since it last pruned that
/// conversation. `None` if one is forgotten, since the agent may then remember what the edge does not.
fn earlier<'a>(evidence: &'a Evidence, run: &RunHistory) -> Option<Vec<&'a RunHistory<'a>>> {
    let Some(name) = &run.request.conversation else { return Some(Vec::new()) };
    let same = evidence.runs.iter().filter(|other| other.request.conversation.as_ref() == Some(name));
    let mut earlier: Vec<_> = same.filter(|other| other.stored() < run.stored()).collect();
    if earlier.iter().any(|other| other.is_forgotten) {
        return None;
    }
    let prunings = evidence.when(|fact| matches!(fact, Fact::ConversationPruned(pruned) if pruned == name));
    let is_undone = |pruned: &Moment| {
        evidence.restore().is_some_and(|restore| restore.began < *pruned && *pruned < restore.lifted)
    };
    let began = prunings.filter(|pruned| *pruned < run.stored() && !is_undone(pruned)).last();
    // A conversation goes only with the last of its runs.
    earlier.retain(|other| began.is_none_or(|began| began < other.pruned()));
    earlier.sort_by_key(|other| other.stored());
    Some(earlier)
}

pub fn history_is_its_conversations(evidence: &Evidence, run: &RunHistory) -> Finding {
    let Some((turn, request)) = run.work() else { return Ok(()) };
    if shares_process(run, evidence.processes[&turn.pid].profile) {
        return Ok(());
    }
    let prompts = request.history.iter().filter(|message| message.role == Role::User);
    let known: Vec<usize> = prompts.flat_map(|message| PlannedRun::named_in(&message.text)).collect();
    let Some(earlier) = earlier(evidence, run) else { return Ok(()) };
    let own = earlier.iter().filter(|other| known.contains(&other.number)).map(|other| other.number);
    require!(Conversations, own.eq(known.iter().copied()), "reached the model after the runs {known:?}");
    for other in earlier.iter().filter(|other| other.text().is_some()) {
        require!(
            Conversations,
            known.contains(&other.number),
            "has forgotten {}",
            PlannedRun::word(other.number)
        );
    }
    Ok(())
}

pub fn a_conversation_takes_turns(evidence: &Evidence, run: &RunHistory) -> Finding {
    let Some((turn, _)) = run.work() else { return Ok(()) };
    let process = &evidence.processes[&turn.pid];
    for other in earlier(evidence, run).unwrap_or_default() {
        let word = PlannedRun::word(other.number);
        require!(Conversations, other.ended() < turn.began, "began before {word} had ended");
        let Some((before, _)) = other.work() else { continue };
        let former = &evidence.processes[&before.pid];
        let stays = (former.place.node(), former.profile) == (process.place.node(), process.profile);
        require!(Conversations, stays || other.text().is_none(), "ran on another account than {word}");
        if (former.place, former.profile) == (process.place, process.profile) {
            require!(Conversations, before.over < turn.began, "began while {word} was still running");
            let alone = before.pid == turn.pid || former.gone < turn.began;
            require!(Conversations, alone, "ran in a second process, beside that of {word}");
        }
    }
    Ok(())
}

pub fn an_approval_has_one_answer(evidence: &Evidence, run: &RunHistory) -> Finding {
    let (mut accepted, mut given, mut results, mut asked) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for &(_, step) in &run.steps {
        match step {
            Step::DecisionAccepted { allow } => accepted.push(*allow),
            Step::Permission { allowed } => given.push(*allowed),
            Step::Event(event) => match event.body {
                Body::Approval { .. } => asked += 1,
                Body::ApprovalResult { allowed, .. } => results.push(allowed),
                _ => {}
            },
            _ => {}
        }
    }
    require!(Approvals, given.len() <= 1, "had its request answered {} times", given.len());
    require!(
        Approvals,
        results.len() <= asked && asked <= 1,
        "has {asked} approvals and {} results",
        results.len()
    );
    require!(
        Approvals,
        !accepted.contains(&true) || !accepted.contains(&false),
        "was both allowed and denied"
    );
    let (allowed, ran) = (
        run.first(|step| matches!(step, Step::Deciding { allow: true })),
        run.first(|step| matches!(step, Step::Tool { allowed: true })),
    );
    let Some((turn, _)) = run.work() else { return Ok(()) };
    let process = &evidence.processes[&turn.pid];
    // The owner's own command line decides what a one-shot may do.
    if matches!(process.profile, Profile::Lines(_) | Profile::Once) && asked == 0
        || process.flaw == Some(Flaw::ToolsAnyway)
    {
        return Ok(());
    }
    require!(Approvals, allowed <= ran, "ran a command that nobody had allowed");
    require!(Approvals, ran == Moment::NEVER || !accepted.contains(&false), "ran a command that was denied");
    if run.text().is_none() || asked == 0 {
        return Ok(());
    }
    require!(
        Approvals,
        results == given && results.len() == 1,
        "has the results {results:?}; its CLI got {given:?}"
    );
    let told = run.first(|step| matches!(step, Step::Permission { .. }));
    require!(
        Approvals,
        told.at <= turn.began.at + APPROVAL_TIMEOUT + Duration::from_secs(4),
        "did not expire"
    );
    let stood = run.first(|step| matches!(step, Step::DecisionAccepted { allow: true }));
    let node = process.place.node().unwrap_or_default();
    let in_time = evidence.deadline(node, stood.at, Duration::from_secs(1)) < told.at;
    require!(Approvals, !in_time || results == [true], "was allowed in good time, and denied");
    Ok(())
}
