//! What a model API would enforce of a request, for targets that cannot be told: a schema, a forced
//! call, stop sequences and the limit on output.

mod cut;
mod demand;
mod gate;

pub(super) use gate::Gate;

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::sync::mpsc;

use self::cut::{Cut, Cutter};
use self::demand::Demand;
use self::gate::Held;
use super::{Adapter, Job, Sink};
use crate::domain::{
    Abilities, Body, Completion, ErrorKind, Failure, Finish, Outcome, Request, TokenUsage, image_type,
    split_data_url,
};
use crate::host::Random;
use crate::limits::{CHECKED_ANSWER_BYTES_MAX, MIB};

/// As [`Adapter::run`].
pub(crate) async fn run_by_the_rules(
    adapter: &dyn Adapter,
    can: Abilities,
    random: &dyn Random,
    job: Job,
    sink: &mut Sink,
) -> Outcome {
    if can.model_api {
        return adapter.run(job, sink).await;
    }
    check_images(&job.request)?;
    let request = job.request.clone();
    let demand = Demand::of(&request, can.functions, random)?;
    let (outcome, cutter) = match (demand, Cutter::new(&request.sampling)?) {
        (Some(demand), cutter) => {
            (ask_until_it_fits(adapter, &demand, cutter.as_ref(), job, sink).await, cutter)
        }
        // With tools of its own, only an agent's ending tells which text was the answer.
        (None, Some(cutter)) if !request.agentic => return run_and_cut(adapter, cutter, job, sink).await,
        (None, cutter) => (adapter.run(job, sink).await, cutter),
    };
    match cutter {
        Some(cutter) => Ok(cut_whole(cutter, outcome?, sink)),
        None => outcome,
    }
}

/// A CLI may put a line of text in the place of an image that it cannot read, and go on.
fn check_images(request: &Request) -> Result<(), Failure> {
    let is_image = |url: &String| {
        let bytes = split_data_url(url).and_then(|(_, data)| BASE64_STANDARD.decode(data).ok());
        bytes.is_some_and(|bytes| image_type(&bytes).is_some())
    };
    let message = "an image is not a PNG, JPEG, GIF or WebP file in base64; send it as one of those";
    request.images().all(is_image).then_some(()).ok_or_else(|| Failure::new(ErrorKind::Invalid, message))
}

/// Cuts the text as it comes, and stops the agent there.
async fn run_and_cut(adapter: &dyn Adapter, cutter: Cutter, job: Job, sink: &mut Sink) -> Outcome {
    let stop = job.stop.child_token();
    sink.gate = Some(Gate::Cutting(cutter, stop.clone()));
    let outcome = adapter.run(Job { stop, ..job }, sink).await;
    let Some(Gate::Cutting(mut cutter, _)) = sink.gate.take() else { return outcome };
    if let Some(cut) = cutter.cut() {
        return Ok(ended_by(
            cut,
            Completion { usage: outcome.ok().and_then(|it| it.usage), ..Completion::default() },
            sink,
        ));
    }
    sink.emit(Body::delta(cutter.take_rest())).await;
    Ok(cut_whole(cutter, outcome?, sink))
}

/// What was said before a call is left whole, since the calls have gone out after it.
fn cut_whole(mut cutter: Cutter, completion: Completion, sink: &mut Sink) -> Completion {
    if completion.finish == Finish::ToolCalls {
        return completion;
    }
    let text = cutter.whole(completion.text.as_deref().unwrap_or(sink.answer()));
    match cutter.cut() {
        Some(cut) => ended_by(cut, Completion { text: Some(text), ..completion }, sink),
        None => completion,
    }
}

fn ended_by(cut: &Cut, completion: Completion, sink: &mut Sink) -> Completion {
    let (finish, sequence) = match cut {
        Cut::Limit => (Finish::Length, None),
        Cut::Stop(sequence) => (Finish::Stop, Some(sequence.clone())),
    };
    sink.stopped_at(sequence);
    Completion { finish, ..completion }
}

/// Asks at most twice. No reader sees an answer that does not fit.
async fn ask_until_it_fits(
    adapter: &dyn Adapter,
    demand: &Demand<'_>,
    cutter: Option<&Cutter>,
    mut job: Job,
    sink: &mut Sink,
) -> Outcome {
    let (mut request, mut usage) = (demand.first_request(), None::<TokenUsage>);
    let mut is_last = false;
    loop {
        let decisions = std::mem::replace(&mut job.decisions, mpsc::unbounded_channel().1);
        let (profile, cwd, stop) = (job.profile.clone(), job.cwd.clone(), job.stop.child_token());
        sink.gate = Some(Gate::Holding(Held::default(), stop.clone()));
        let turn = Job { profile, request: Arc::new(request), cwd, resume: None, stop, decisions };
        let outcome = adapter.run(turn, sink).await;
        let Some(Gate::Holding(held, _)) = sink.gate.take() else { return outcome };
        if held.is_too_long() {
            let limit = CHECKED_ANSWER_BYTES_MAX / MIB;
            let message =
                format!("the answer is over the limit of {limit} MiB for one that is checked; ask for less");
            return Err(Failure::new(ErrorKind::Agent, message));
        }
        // The first turn has reached a model, whatever becomes of the second.
        let completion = outcome.map_err(|failure| if is_last { failure.after_start() } else { failure })?;
        usage = [usage, completion.usage].into_iter().flatten().reduce(TokenUsage::plus);
        let said = completion.text.as_deref().unwrap_or(held.answer.completed(completion.finish));
        let kept = cutter.map_or(said, |cutter| cutter.before_stop(said));
        match demand.check(kept, &held.calls) {
            Ok((text, calls)) => {
                let finish = if calls.is_empty() { Finish::Stop } else { Finish::ToolCalls };
                for call in calls {
                    sink.emit(call).await;
                }
                return Ok(Completion { text: (finish == Finish::Stop).then_some(text), finish, usage });
            }
            Err(fault) if is_last => {
                sink.count(usage);
                let message = format!(
                    "the model was asked twice, and {fault}; simplify the request, or try another target"
                );
                return Err(Failure::new(ErrorKind::Agent, message));
            }
            Err(fault) => {
                tracing::debug!(path = "asked once more");
                sink.emit(Body::notice(format!("{fault}; asking once more"))).await;
                (request, is_last) = (demand.second_request(said, &fault), true);
            }
        }
    }
}
