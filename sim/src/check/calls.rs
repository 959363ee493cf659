//! Stateless calls: what their models were told, and what came back.

use iop::domain::Body;

use super::evidence::{Evidence, RunHistory};
use super::{Finding, require};
use crate::history::clip;
use crate::plan::{PlannedRun, Work};

pub fn a_call_is_alone(evidence: &Evidence, run: &RunHistory) -> Finding {
    if !run.planned.chat || run.planned.conversation.is_some() {
        return Ok(());
    }
    for turn in run.turns.iter().chain(&run.unfit_turns) {
        let (Some(request), Some(_)) = (turn.request, evidence.processes[&turn.pid].profile.agent()) else {
            continue;
        };
        let system = request.system.as_deref().unwrap_or_default();
        let is_own = PlannedRun::named_in(system).all(|named| named == run.number);
        require!(CallIsAlone, is_own, "was given another's system prompt: {:?}", clip(system));
        let has_own = run.request.system.as_ref().is_none_or(|own| system.contains(own));
        require!(CallIsAlone, has_own, "lost its system prompt, and got {:?}", clip(system));
        require!(CallIsAlone, request.history.is_empty(), "was given the history {:?}", request.history);
        let others = evidence.runs.iter().filter(|other| other.number != run.number);
        let is_shared = others
            .flat_map(|other| other.turns.iter().chain(&other.unfit_turns))
            .any(|it| it.pid == turn.pid);
        require!(CallIsAlone, !is_shared, "shared pid {} with another run", turn.pid);
    }
    Ok(())
}

pub fn an_answer_keeps_the_rules(_: &Evidence, run: &RunHistory) -> Finding {
    // A stream cannot take back what the answer is later cut to.
    let streamed = String::from_iter(run.events.iter().filter_map(|(_, event)| match &event.body {
        Body::Delta { text } if run.planned.work == Work::Stops => Some(text.as_str()),
        _ => None,
    }));
    require!(
        AnswerFits,
        !streamed.contains(PlannedRun::STOP),
        "streamed its stop sequence: {:?}",
        clip(&streamed)
    );
    let Some(text) = run.text() else { return Ok(()) };
    require!(AnswerFits, !run.is_unfit(text), "completed with {:?}, which does not fit", clip(text));
    let is_cut = run.planned.work != Work::Stops || text == PlannedRun::word(run.number);
    require!(AnswerFits, is_cut, "did not end at its stop sequence: {:?}", clip(text));
    Ok(())
}
