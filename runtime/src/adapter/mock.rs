//! `mock/mock-echo`, which answers with the prompt. In a task it also adds that to a file.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Adapter, Job, Sink};
use crate::domain::{Abilities, Body, Completion, ErrorKind, Failure, Outcome, Target};
use crate::host::Files;

const TASK_FILE: &str = "mock-echo.txt";

pub struct Mock(pub Arc<dyn Files>);

pub fn target() -> Target {
    let abilities =
        Abilities { chat: true, conversations: true, checked_answers: true, ..Abilities::default() };
    Target { name: "mock/mock-echo".to_owned(), abilities, ..Target::default() }
}

#[async_trait]
impl Adapter for Mock {
    async fn start(&self) -> Vec<Target> {
        vec![target()]
    }

    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        if job.request.work.is_some() {
            let file = job.cwd.join(TASK_FILE);
            let text = format!("{}{}\n", self.0.read(&file).unwrap_or_default(), job.request.prompt);
            let unwritable =
                |error| Failure::new(ErrorKind::Agent, format!("cannot write {TASK_FILE}: {error}"));
            self.0.write(&file, &text).map_err(unwritable)?;
            // With a session, its next run is given the reply alone.
            sink.session(job.profile);
        }
        sink.emit(Body::delta(&job.request.prompt)).await;
        Ok(Completion::default())
    }
}
