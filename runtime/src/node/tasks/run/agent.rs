//! The agent's turn in a task's run: in the session that it had, or in a new one with a brief.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;

use tokio::sync::mpsc;
use tracing::debug;

use super::{Opening, TaskRun};
use crate::adapter::{Decision, Job, Sink};
use crate::domain::{Body, ErrorCode, ErrorKind, Outcome, Request, TargetName};
use crate::node::tasks::sessions::Session;

impl TaskRun<'_> {
    /// Also gives the session, if it knows all that has happened in the task.
    pub(super) async fn agent_turn(
        &self,
        root: &Path,
        opening: &Opening,
        session: Option<Session>,
        mut decisions: mpsc::UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> (Outcome, Option<Session>) {
        if let Some(session) = session.filter(|session| session.target == self.request.target) {
            debug!(path = "task's session resumed", run = %self.attempt.run);
            match self.turn_in(Some(session), root, opening, &mut decisions, sink).await {
                // Agents delete their old sessions, and some cannot resume one that was cut short.
                (Err(failure), _)
                    if (failure.kind, failure.code) == (ErrorKind::Agent, Some(ErrorCode::NotStarted)) =>
                {
                    sink.emit(Body::notice(
                        "the agent cannot resume its session, so it gets a brief in a new one",
                    ))
                    .await;
                }
                turn => return turn,
            }
        }
        self.turn_in(None, root, opening, &mut decisions, sink).await
    }

    async fn turn_in(
        &self,
        session: Option<Session>,
        root: &Path,
        opening: &Opening,
        decisions: &mut mpsc::UnboundedReceiver<Decision>,
        sink: &mut Sink,
    ) -> (Outcome, Option<Session>) {
        let mut request = Request::clone(self.request);
        let (conversation, resume) = match session {
            Some(Session { conversation, id, .. }) => (conversation, Some(id)),
            None => {
                request.prompt = self.work.brief.clone().unwrap_or(request.prompt);
                request.attachments.clone_from(&opening.attachments);
                (format!("task from run {}", self.attempt.run), None)
            }
        };
        if self.adapters.keeps_conversations(&request.target) {
            request.conversation = Some(conversation.clone());
            request.system = self.work.check.as_ref().map(|check| {
                format!("When you finish, your change is checked with this command, at the repository's root: {check}")
            });
            request.allow.extend(self.check_from_subfolder(root));
        }
        let target = request.target.clone();
        // A job takes its receiver with it, and a second job may need one.
        let (forward, forwarded) = mpsc::unbounded_channel();
        let forwarding = async {
            while let Some(decision) = decisions.recv().await {
                forward.send(decision).ok();
            }
            pending().await
        };
        let job = Job {
            profile: TargetName::model_of(&target).to_owned(),
            request: Arc::new(request),
            cwd: opening.cwd.clone(),
            resume: resume.clone(),
            stop: self.stop.clone(),
            decisions: forwarded,
        };
        let outcome = tokio::select! {
            biased;
            outcome = self.adapters.play(job, sink) => outcome,
            never = forwarding => never,
        };
        sink.settle(&outcome).await;
        let id = sink.take_session().or(resume).filter(|_| outcome.is_ok() || sink.has_shown_work());
        (outcome, id.map(|id| Session { target, conversation, id }))
    }

    /// The check runs at the root, where an agent in a subfolder could not go by any allowed command.
    fn check_from_subfolder(&self, root: &Path) -> Option<String> {
        let check = self.work.check.as_ref().filter(|_| !self.work.folder.is_empty())?;
        Some(format!("cd {} && {check}", shlex::try_quote(root.to_str()?).ok()?))
    }
}
