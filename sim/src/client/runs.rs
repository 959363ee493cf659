//! A client of `/v1/runs`: it submits, reads, cancels and answers approvals.

use futures_util::future::join_all;
use iop::domain::{Body, Event, RunId};
use iop::http::{Method, escape, sse};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Clients, Failed, PATIENCE, REPLY_BYTES_MAX, RETRY_PAUSE, field, reply, response};
use crate::history::Step;
use crate::plan::{PlannedRun, Reader, Trouble};

/// What the client that reads all events has learnt so far.
#[derive(Default)]
struct Progress {
    seq: u64,
    approval: Option<String>,
}

impl Clients {
    pub(super) async fn run(&self, number: usize) {
        let planned = &self.plan.runs[number];
        let submitted = join_all((0..planned.keyed_requests.max(1)).map(|_| self.submit(number))).await;
        let Some(run) = submitted.into_iter().flatten().next() else { return };
        let (run, (tell, progress)) = (&run, watch::channel(Progress::default()));

        let own = self.read(number, run, 0, Reader::default(), move |event| {
            tell.send_modify(|progress| {
                progress.seq = event.seq;
                if let Body::Approval { id, .. } = &event.body {
                    progress.approval = Some(id.clone());
                }
            });
        });
        let others = planned.readers.iter().enumerate().map(async |(index, &reader)| {
            sleep(reader.joins_after).await;
            if progress.clone().wait_for(|progress| progress.seq > reader.cursor).await.is_ok() {
                self.read(number, run, index + 1, reader, |_| {}).await;
            }
        });
        let answers = planned.answers.iter().map(async |&(after, allow)| {
            let mut progress = progress.clone();
            let asked = progress.wait_for(|progress| progress.approval.is_some()).await;
            if let Some(approval) = asked.ok().and_then(|progress| progress.approval.clone()) {
                sleep(after).await;
                self.decide(number, run, &approval, allow).await;
            }
        });
        tokio::join!(own, join_all(others), join_all(answers), self.cancel(number, run));
    }

    async fn submit(&self, number: usize) -> Option<RunId> {
        let (asked, keyed) = (self.plan.request(number), self.plan.runs[number].keyed_requests > 0);
        let mut body = json!({
            "fallbacks": asked.fallbacks, "wait_sec": asked.wait_sec,
            "target": asked.target, "prompt": asked.prompt, "node": asked.node,
            "system": asked.system, "depth": asked.depth,
            "conversation": asked.conversation, "timeout_sec": asked.timeout_sec,
        });
        // An absent flag must mean agentic.
        if !asked.agentic {
            body["agentic"] = false.into();
        }
        loop {
            self.history.step(number, Step::Asked);
            let mut request = self.request(Method::POST, "/v1/runs").json(&body);
            if keyed {
                request = request.header("idempotency-key", &PlannedRun::word(number));
            }
            match reply(request, PATIENCE).await {
                Ok(run) => {
                    let run: RunId = field(run, "id");
                    self.history.step(number, Step::Accepted(run.clone()));
                    return Some(run);
                }
                Err(Failed::Unanswered) if !keyed => return None,
                Err(failed) => {
                    self.note_refusal(number, &failed);
                    failed.may_pass().then_some(())?;
                }
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    pub(super) fn note_refusal(&self, number: usize, failed: &Failed) {
        if let Failed::Refused { status, message } = failed {
            self.history.step(number, Step::Refused { status: *status, message: message.clone() });
        }
    }

    /// `None` if the run's ending is not after the cursor.
    pub(super) async fn events(&self, run: &RunId, cursor: u64) -> Result<Option<sse::Stream>, Failed> {
        let request = self.request(Method::GET, &format!("/v1/runs/{run}/events"));
        let response = response(request.header("last-event-id", &cursor.to_string()), PATIENCE).await?;
        Ok((response.status() != 204).then(|| response.events(REPLY_BYTES_MAX).silence_max(PATIENCE)))
    }

    /// Reads to the end of the stream that holds the run's ending, resuming as often as it takes.
    async fn read(&self, number: usize, run: &RunId, reader: usize, habits: Reader, tell: impl Fn(&Event)) {
        let (mut cursor, mut stall, mut ended) = (habits.cursor, Some(habits.stall), false);
        while !ended {
            let mut stream = match self.events(run, cursor).await {
                Ok(Some(stream)) => stream,
                Ok(None) => return self.history.step(number, Step::ToldOfEnding { cursor }),
                Err(failed) if !failed.may_pass() => return self.note_refusal(number, &failed),
                Err(_) => {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
            };
            self.history.step(number, Step::Joined { reader, cursor });
            // A flood is not worth a connection for each event.
            let most = habits.resumes_every.filter(|_| cursor < 12).unwrap_or(usize::MAX);
            for _ in 0..most {
                let Some(event) = next_event(&mut stream).await else { break };
                tell(&event);
                (cursor, ended) = (event.seq, ended || event.body.is_ending());
                self.history.step(number, Step::Saw { reader, event });
                if let Some(stall) = stall.take_if(|stall| !stall.is_zero()) {
                    sleep(stall).await;
                }
            }
        }
    }

    async fn cancel(&self, number: usize, run: &RunId) {
        let Some(after) = self.plan.runs[number].cancel_after else { return };
        sleep(after).await;
        let asked_at = self.history.now();
        self.cancel_now(number, run).await;
        // A backup may be from before the cancel, and then nothing else would stop an endless run.
        let restore = self
            .plan
            .windows()
            .find(|(time, _, trouble)| *trouble == Trouble::Restore && asked_at <= time.end + self.plan.tick);
        if let Some((time, ..)) = restore {
            sleep((time.end + RETRY_PAUSE).saturating_sub(self.history.now())).await;
            self.cancel_now(number, run).await;
        }
    }

    async fn cancel_now(&self, number: usize, run: &RunId) {
        self.history.step(number, Step::Cancelling);
        match self.insist(|| self.request(Method::POST, &format!("/v1/runs/{run}/cancel"))).await {
            Ok(_) => self.history.step(number, Step::CancelAccepted),
            Err(failed) => self.note_refusal(number, &failed),
        }
    }

    async fn decide(&self, number: usize, run: &RunId, approval: &str, allow: bool) {
        self.history.step(number, Step::Deciding { allow });
        let path = format!("/v1/runs/{run}/approvals/{}", escape(approval));
        match self.insist(|| self.request(Method::POST, &path).json(&json!({"allow": allow}))).await {
            Ok(_) => self.history.step(number, Step::DecisionAccepted { allow }),
            Err(failed) => self.note_refusal(number, &failed),
        }
    }
}

/// `None` once the stream has ended or broken.
pub async fn next_event(stream: &mut sse::Stream) -> Option<Event> {
    let sent = stream.next().await.ok()??;
    let event: Event = serde_json::from_str(&sent.data).expect("an event is JSON");
    assert_eq!(sent.id, Some(event.seq.to_string()), "an event's `id:` is its `seq`");
    Some(event)
}
